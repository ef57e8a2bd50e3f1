// SPDX-License-Identifier: GPL-2.0

//! Values over time, thinned to what a plot can show.

use crate::plot::Point;
use std::collections::BTreeMap;

/// The most points that a curve over time has.
const MOST_BINS: usize = 240;

/// A curve is broken where it lacks values for more than this share of the run.
const GAP: f64 = 0.05;

/// The intervals of a run. Neighbours share a bin if there are too many to draw.
#[derive(Default)]
pub(crate) struct Timeline {
    /// Sorted, positive and distinct, and never empty.
    ends: Vec<f64>,
    per_bin: usize,
}

/// Where a time lies.
#[derive(Clone, Copy)]
pub(crate) struct Interval {
    pub(crate) bin: usize,
    pub(crate) start: f64,
    pub(crate) end: f64,
}

impl Timeline {
    /// Without `ends`, which must be sorted, positive and distinct, the run is one interval.
    pub(crate) fn new(mut ends: Vec<f64>, duration: f64) -> Self {
        if ends.is_empty() {
            ends.push(duration);
        }
        Self {
            per_bin: ends.len().div_ceil(MOST_BINS),
            ends,
        }
    }

    fn start(&self, interval: usize) -> f64 {
        interval.checked_sub(1).map_or(0.0, |at| self.ends[at])
    }

    /// The interval that holds `time`, or else the last.
    pub(crate) fn at(&self, time: f64) -> Interval {
        let at = (self.ends.partition_point(|end| *end < time)).min(self.ends.len() - 1);
        Interval {
            bin: at / self.per_bin,
            start: self.start(at),
            end: self.ends[at],
        }
    }

    /// The start of the first interval that ends after `time`.
    pub(crate) fn start_after(&self, time: f64) -> f64 {
        self.start(self.ends.partition_point(|end| *end <= time))
    }

    pub(crate) fn end(&self) -> f64 {
        self.start(self.ends.len())
    }

    fn bin(&self, bin: usize) -> Interval {
        Interval {
            bin,
            start: self.start(bin * self.per_bin),
            end: self.start(((bin + 1) * self.per_bin).min(self.ends.len())),
        }
    }

    /// A curve with a point for every bin.
    pub(crate) fn curve(&self, mut value: impl FnMut(Interval) -> f64) -> Vec<Point> {
        let bins = (0..self.ends.len().div_ceil(self.per_bin)).map(|bin| self.bin(bin));
        bins.map(|bin| (bin.end, value(bin))).collect()
    }

    /// A curve through the values of some bins, which must be in order.
    pub(crate) fn sparse_curve(&self, values: impl Iterator<Item = (usize, f64)>) -> Vec<Point> {
        let mut points = Vec::<Point>::new();
        for (bin, value) in values {
            let Interval { start, end, .. } = self.bin(bin);
            if (points.last()).is_some_and(|(last, _)| start - last > GAP * self.end()) {
                points.push((start, f64::NAN));
            }
            points.push((end, value));
        }
        points
    }
}

/// Amounts, and the time or the number of samples that they stand for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Total {
    pub(crate) sum: f64,
    weight: f64,
}

impl Total {
    pub(crate) fn add(&mut self, amount: f64, weight: f64) {
        self.sum += amount;
        self.weight += weight;
    }

    pub(crate) fn mean(self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }
}

/// A total for each bin that has one.
#[derive(Default)]
pub(crate) struct Series(BTreeMap<usize, Total>);

impl Series {
    pub(crate) fn add(&mut self, at: Interval, amount: f64, weight: f64) {
        self.0.entry(at.bin).or_default().add(amount, weight);
    }

    /// Makes a bin's sum at least `value`.
    pub(crate) fn raise(&mut self, at: Interval, value: f64) {
        let total = self.0.entry(at.bin).or_default();
        total.sum = total.sum.max(value);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The sum of all bins.
    pub(crate) fn sum(&self) -> f64 {
        self.0.values().map(|total| total.sum).sum()
    }

    pub(crate) fn sum_at(&self, at: Interval) -> f64 {
        self.0.get(&at.bin).map_or(0.0, |total| total.sum)
    }

    pub(crate) fn means(&self) -> impl Iterator<Item = (usize, f64)> + '_ {
        (self.0.iter()).filter_map(|(bin, total)| Some((*bin, total.mean()?)))
    }

    /// The sums, for each second.
    pub(crate) fn rates(&self, timeline: &Timeline) -> Vec<Point> {
        timeline.curve(|bin| self.sum_at(bin) / (bin.end - bin.start))
    }
}

/// The means of some series, sorted, for each bin in which one of them has a value.
pub(crate) fn by_bin<'a>(all: impl Iterator<Item = &'a Series>) -> BTreeMap<usize, Vec<f64>> {
    let mut bins = BTreeMap::<_, Vec<_>>::new();
    for (bin, mean) in all.flat_map(Series::means) {
        bins.entry(bin).or_default().push(mean);
    }
    bins.values_mut().for_each(|values| sort(values));
    bins
}

pub(crate) fn sort(values: &mut [f64]) {
    values.sort_unstable_by(f64::total_cmp);
}

/// The least of the `sorted` values that is no less than `share` of them.
pub(crate) fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let rank = (share * sorted.len() as f64).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied()
}

/// The share of the `sorted` values that is at or below each, in steps. The tail has more of them.
pub(crate) fn distribution(sorted: &[f64]) -> Vec<Point> {
    let count = sorted.len();
    let thousandths = (0..990).step_by(10).chain(990..=1000);
    let mut ranks = Vec::from_iter(thousandths.map(|share| (count * share).div_ceil(1000)));
    ranks.dedup();
    let share = |rank: usize| rank as f64 / count as f64;
    let steps = ranks.into_iter().filter_map(|rank| {
        let below = rank.saturating_sub(1);
        let value = *sorted.get(below)?;
        Some([(value, share(below)), (value, share(rank))])
    });
    steps.flatten().collect()
}

/// Jain's index: 1 if all `rates` are equal, and 1/n if one of n has everything.
pub(crate) fn fairness(rates: &[f64]) -> Option<f64> {
    let sum: f64 = rates.iter().sum();
    let squares: f64 = rates.iter().map(|rate| rate * rate).sum();
    (rates.len() > 1 && squares > 0.0).then(|| sum * sum / (rates.len() as f64 * squares))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_the_rate() {
        let timeline = Timeline::new(Vec::from_iter((1..=1001).map(f64::from)), 1001.0);
        let mut series = Series::default();
        (1..=1001).for_each(|time| series.add(timeline.at(time.into()), 7.0, 1.0));
        let rates = series.rates(&timeline);
        assert_eq!(rates.len(), 201);
        assert_eq!(rates.last(), Some(&(1001.0, 7.0)));
        assert!(rates.iter().all(|(_, rate)| *rate == 7.0));
    }

    #[test]
    fn a_curve_is_broken_at_a_long_gap_only() {
        let timeline = Timeline::new(Vec::from_iter((1..=100).map(f64::from)), 100.0);
        let curve = timeline.sparse_curve([0, 2, 50].into_iter().map(|bin| (bin, 1.0)));
        let broken = Vec::from_iter(curve.iter().map(|(_, value)| value.is_nan()));
        assert_eq!(broken, [false, false, true, false]);
    }

    #[test]
    fn a_distribution_spans_its_values() {
        let steps = distribution(&Vec::from_iter((1..=100_000).map(f64::from)));
        assert_eq!(steps.first(), Some(&(1.0, 0.0)));
        assert_eq!(steps.last(), Some(&(100_000.0, 1.0)));
        assert!(steps.len() < 250);
        assert!(distribution(&[]).is_empty());
    }
}
