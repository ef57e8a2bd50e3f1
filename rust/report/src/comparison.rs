// SPDX-License-Identifier: GPL-2.0

//! The plots that show several runs together.

use crate::{
    distinct,
    plot::{colour, Axis, Curve, Mark, Plot, Point, Stroke, GREY, MOST_COLOURS},
    results::{Results, Run},
    series::{by_bin, distribution, fairness},
    spread,
    summary::Column,
    unit::Unit,
    Text,
};
use std::collections::{BTreeMap, BTreeSet};

/// The most plots among which the runs are divided.
const MOST_GROUPS: usize = 8;

/// A sweep of more runs than this gets a plot for each variant.
const MOST_TOGETHER: usize = 4;

/// The runs that share a plot.
struct Group<'a> {
    /// What tells it from the other groups, for the end of a title.
    suffix: String,
    runs: Vec<&'a Run>,
}

/// All runs if they are few, or else those of each variant of a sweep.
fn groups(results: &Results) -> Vec<Group<'_>> {
    let (all, variants) = (results.measured(), results.variants());
    let mut parts = vec![(String::new(), all.clone())];
    if all.len() > MOST_TOGETHER && (2..all.len()).contains(&variants.len()) {
        let part = |variant: &Text| {
            let runs = all.iter().filter(|run| run.row.variant == *variant);
            (format!(": {variant}"), Vec::from_iter(runs.copied()))
        };
        parts = variants.into_iter().map(part).collect();
    }
    let groups = parts.iter().flat_map(|(suffix, runs)| {
        runs.chunks(MOST_COLOURS).map(|runs| Group {
            suffix: suffix.clone(),
            runs: runs.into(),
        })
    });
    groups.take(MOST_GROUPS).collect()
}

/// How many runs the plots over time show.
pub(crate) fn shown(results: &Results) -> usize {
    groups(results).iter().map(|group| group.runs.len()).sum()
}

impl Group<'_> {
    fn curves(&self, points: fn(&Run) -> Vec<Point>) -> Vec<Curve> {
        let curve =
            |(at, run): (_, &&Run)| Curve::new(&run.name, colour(at), Stroke::Line, points(run));
        self.runs.iter().enumerate().map(curve).collect()
    }

    fn seconds(&self) -> f64 {
        (self.runs.iter().map(|run| run.timeline.end())).fold(0.0, f64::max)
    }

    fn over_time(&self, title: &str, unit: Unit, curves: Vec<Curve>) -> Plot {
        let mut marks: Vec<Mark> = self.runs.iter().flat_map(|run| run.marks()).collect();
        marks.sort_by(|a, b| a.at.total_cmp(&b.at));
        let title = format!("{title}{}", self.suffix);
        Plot::over_time(&title, (self.seconds(), &marks), unit, curves)
    }

    fn goodput(&self) -> Plot {
        let mut ideals = Vec::from_iter(self.runs.iter().filter_map(|run| run.row.ideal_bps));
        // Protocols differ a little in their headers.
        ideals.sort_by(|a, b| b.total_cmp(a));
        ideals.dedup_by(|next, last| *next > 0.98 * *last);
        let level = |rate| vec![(0.0, rate), (self.seconds(), rate)];
        let ideal = |rate| Curve::new("ideal", GREY, Stroke::Thin, level(rate));
        let mut curves = self.curves(|run| match run.goodput.is_empty() {
            true => Vec::new(),
            false => run.goodput.rates(&run.timeline),
        });
        curves.extend(ideals.into_iter().map(ideal));
        let mut plot = self.over_time("Goodput of all connections", Unit::BitRate, curves);
        plot.is_wide = true;
        plot
    }

    fn fairness(&self) -> Plot {
        let curves = self.curves(|run| {
            let mut least = BTreeMap::<usize, f64>::new();
            let groups = run.groups().into_iter();
            for (bin, rates) in groups.flat_map(|all| by_bin(all.iter().map(|it| &it.goodput))) {
                if let Some(index) = fairness(&rates) {
                    let least = least.entry(bin).or_insert(index);
                    *least = least.min(index);
                }
            }
            run.timeline.sparse_curve(least.into_iter())
        });
        (self.over_time("Fairness (Jain's index)", Unit::Plain, curves)).up_to_one()
    }

    fn slowdowns(&self) -> Plot {
        let mut curves = self.curves(|run| distribution(&run.completions(|it| &it.slowdowns)));
        if curves.iter().any(|curve| !curve.points.is_empty()) {
            curves.push(Curve::new(
                "ideal",
                GREY,
                Stroke::Thin,
                distribution(&[1.0]),
            ));
        }
        let title = format!("Completion time over the ideal{}", self.suffix);
        Plot::distributions(&title, Unit::Times, curves)
    }
}

/// Goodput over time.
pub(crate) fn goodput(results: &Results) -> Vec<Plot> {
    let plots = groups(results).into_iter().map(|group| group.goodput());
    plots.filter(|plot| !plot.is_empty()).collect()
}

/// Completion times against the ideal, and fairness over time.
pub(crate) fn quality(results: &Results) -> Vec<Plot> {
    let groups = groups(results).into_iter();
    groups
        .flat_map(|it| [it.slowdowns(), it.fairness()])
        .collect()
}

/// The swept values, each with its place on an axis. That is the value itself, unless one is no
/// number or two would crowd each other. Then they are evenly spaced.
fn places(results: &Results) -> Vec<(f64, &str)> {
    let rows = results.runs.iter().map(|run| &run.row);
    let values =
        distinct(rows.map(|row| (row.sweep_value.filter(|it| it.is_finite()), &*row.sweep)));
    let numbers = values.iter().map(|(value, name)| Some(((*value)?, *name)));
    let Some(mut places) = numbers.collect::<Option<Vec<_>>>() else {
        return (0u32..)
            .map(f64::from)
            .zip(values.iter().map(|(_, name)| *name))
            .collect();
    };
    places.sort_by(|a, b| a.0.total_cmp(&b.0));
    let gaps = Vec::from_iter(places.windows(2).map(|pair| pair[1].0 - pair[0].0));
    let range: f64 = gaps.iter().sum();
    if gaps.iter().any(|gap| *gap <= range / 12.0) {
        (places.iter_mut().zip(0u32..)).for_each(|(place, at)| place.0 = at.into());
    }
    places
}

/// Each figure that varies, against the swept value, with a curve for each variant.
pub(crate) fn sweep(results: &Results, columns: &[Column]) -> Vec<Plot> {
    let (places, variants) = (places(results), results.variants());
    if places.len() < 2 {
        return Vec::new();
    }
    let plot = |column: &Column| {
        let curve = |(at, variant): (usize, &&Text)| {
            let points = places.iter().filter_map(|(x, name)| {
                let is_it = |run: &Run| run.row.variant == **variant && *run.row.sweep == **name;
                Some((*x, column.values[results.runs.iter().position(is_it)?]?))
            });
            Curve::new(variant, colour(at), Stroke::Dotted, points.collect())
        };
        let curves = spread(&variants, MOST_COLOURS).enumerate().map(curve);
        let title = format!("{}, by {}", column.heading, results.about.sweep);
        Plot::new(&title, Axis::named(&places), column.unit, curves.collect())
    };
    // A collective's duration, median time and p99 time are one figure.
    let cells = |it: &Column| Vec::from_iter((0..it.values.len()).map(|row| it.cell(row)));
    let varies = |column: &&Column| distinct(column.values.iter().flatten()).len() > 1;
    let mut seen = BTreeSet::new();
    let shown = (columns.iter().filter(varies)).filter(|column| seen.insert(cells(column)));
    shown.map(plot).collect()
}
