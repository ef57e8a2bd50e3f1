// SPDX-License-Identifier: GPL-2.0

//! What a run has achieved since its warm-up.

use std::fmt;

use metaroce_report::rows::Completion;
use metaroce_report::Text;
use metaroce_transport::Counter;

use super::samples::Rows;
use super::table::duration;
use super::traffic::{Socket, Traffic};
use crate::fabric::LinkStats;
use crate::time::{seconds, Nanos};

/// The totals at the end of the warm-up.
pub(super) struct Baseline {
    time: Nanos,
    bytes: Vec<u64>,
    links: Vec<LinkStats>,
    packets: u64,
}

/// The data packets that receivers have accepted.
fn packets(traffic: &Traffic<'_>) -> u64 {
    let segments: u64 = traffic.world.tcp.iter().map(|tcp| tcp.delivered).sum();
    traffic.world.total(Counter::DataReceived) + segments
}

impl Baseline {
    pub(super) fn new(traffic: &Traffic<'_>) -> Self {
        let connections = 0..traffic.connections.len();
        Self {
            time: traffic.now(),
            bytes: connections.map(|index| traffic.bytes(index)).collect(),
            links: Vec::from_iter(traffic.world.fabric.links.iter().map(|link| link.stats)),
            packets: packets(traffic),
        }
    }
}

/// What a workload has achieved.
#[derive(Default)]
pub struct Figures {
    /// The payload that all its connections delivered, until the last had finished.
    pub mbps: f64,
    /// Its ideal time over [`Self::time`] if it has finished, and else its share of the ideal goodput.
    pub of_ideal: f64,
    /// How long it took, if it has finished.
    pub time: Option<Nanos>,
    /// Jain's index of its connections' goodputs, if there are several that do not wait for others.
    pub fairness: Option<f64>,
    /// The mean of its queue pairs' last smoothed round trips.
    pub rtt: Option<Nanos>,
    /// The longest time between two completions.
    pub longest_gap: Option<Nanos>,
    /// How long each message or request took, in ascending order.
    pub messages: Vec<Nanos>,
}

impl Figures {
    /// The least time that `percent` of its messages did not exceed.
    pub fn percentile(&self, percent: usize) -> Option<Nanos> {
        let rank = (self.messages.len() * percent).div_ceil(100);
        self.messages.get(rank.saturating_sub(1)).copied()
    }

    /// Those of the workload whose connections are `own`, but for its messages.
    fn new(traffic: &Traffic<'_>, baseline: &Baseline, own: &[usize]) -> Self {
        let (plans, progress) = (&traffic.variant.connections, &traffic.connections);
        let workload = &traffic.variant.workloads[plans[own[0]].workload];
        let bytes = |index: usize| traffic.bytes(index) - baseline.bytes[index];
        let mbps = |bytes: u64, start: Nanos, finish: Option<Nanos>| {
            let time = (finish.unwrap_or(traffic.now())).saturating_sub(start.max(baseline.time));
            bytes as f64 * 8000.0 / time.max(1) as f64
        };
        let finish = (own.iter()).try_fold(0, |last, &it| Some(progress[it].finish?.max(last)));
        let time = finish.map(|finish| finish - workload.start_ns);
        let total = mbps(
            own.iter().copied().map(bytes).sum(),
            workload.start_ns,
            finish,
        );
        let each = |&it: &usize| mbps(bytes(it), plans[it].start_ns, progress[it].finish);
        let compete = own.len() > 1 && plans[own[0]].after.is_empty() && total > 0.0;
        let rtts = Vec::from_iter(own.iter().filter_map(|&it| match progress[it].socket? {
            Socket::Rdma(end) => Some(traffic.world.endpoint(end).status().srtt),
            Socket::Tcp(_) => None,
        }));
        let measured = rtts.iter().filter(|rtt| **rtt > 0).count() as u64;
        Self {
            mbps: total,
            of_ideal: match workload.ideal_ns.zip(time) {
                Some((ideal, time)) => ideal as f64 / time as f64,
                None => total / workload.ideal_mbps,
            },
            time,
            fairness: compete.then(|| fairness(&Vec::from_iter(own.iter().map(each)))),
            rtt: rtts.iter().sum::<Nanos>().checked_div(measured),
            ..Self::default()
        }
    }
}

impl fmt::Debug for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Figures")
            .field("mbps", &self.mbps)
            .field("of_ideal", &self.of_ideal)
            .field("time", &self.time)
            .field("fairness", &self.fairness)
            .field("rtt", &self.rtt)
            .field("longest_gap", &self.longest_gap)
            .finish_non_exhaustive()
    }
}

/// Jain's index: 1 if all shares are equal, and 1/n if one of n has everything.
fn fairness(shares: &[f64]) -> f64 {
    let squares: f64 = shares.iter().map(|share| share * share).sum();
    shares.iter().sum::<f64>().powi(2) / (shares.len() as f64 * squares)
}

/// What a variant has achieved.
pub struct Outcome {
    /// For each workload.
    pub workloads: Vec<Figures>,
    /// What full queues and policers dropped, as a share of that and the data packets that arrived.
    pub dropped: f64,
    /// The mean wait in that queue of a switch in which packets waited longest in all.
    pub queueing: Nanos,
    /// How long it ran. This and the rest include the warm-up.
    pub duration: Nanos,
    /// The data packets that arrived.
    pub packets: u64,
    /// The packets that were sent again.
    pub retransmits: u64,
    /// The expiries of retransmission timers.
    pub timeouts: u64,
    /// What failed, or did not finish.
    pub error: Option<String>,
    pub(super) rows: Rows,
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcome")
            .field("workloads", &self.workloads)
            .field("dropped", &self.dropped)
            .field("queueing", &self.queueing)
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}

impl Outcome {
    pub(super) fn new(traffic: Traffic<'_>, baseline: &Baseline, mut rows: Rows) -> Self {
        let (variant, world) = (traffic.variant, &traffic.world);
        let of = |connection: usize| variant.connections[connection].workload;
        let indices = Vec::from_iter(0..variant.connections.len());
        let groups = indices.chunk_by(|&a, &b| of(a) == of(b));
        let mut workloads = Vec::from_iter(groups.map(|it| Figures::new(&traffic, baseline, it)));
        let mut latest = vec![None; workloads.len()];
        for message in traffic.messages.iter().filter(|it| it.end >= baseline.time) {
            let index = of(message.connection as usize);
            let figures = &mut workloads[index];
            let gap = latest[index]
                .replace(message.end)
                .map(|it| message.end - it);
            figures.longest_gap = figures.longest_gap.max(gap);
            figures.messages.push(message.end - message.start);
        }
        (workloads.iter_mut()).for_each(|figures| figures.messages.sort_unstable());
        rows.completions = completions(&traffic, &workloads);

        let links = world.fabric.links.iter().zip(&baseline.links);
        let drops = (links.clone()).map(|(link, old)| link.stats.overflowed - old.overflowed);
        let (drops, packets) = (drops.sum::<u64>(), packets(&traffic));
        let of_switches = (links.zip(&variant.links)).filter(|(_, it)| it.from >= variant.hosts);
        let waits = of_switches.map(|((link, old), _)| {
            let stats = link.stats;
            (stats.waited - old.waited, stats.queued - old.queued)
        });
        let (waited, queued) = waits.max().unwrap_or_default();
        Self {
            dropped: drops as f64 / (drops + packets - baseline.packets).max(1) as f64,
            queueing: (waited / u128::from(queued.max(1))) as Nanos,
            duration: traffic.now(),
            packets,
            retransmits: world.total(Counter::Retransmits),
            timeouts: world.total(Counter::Timeouts),
            error: error(&traffic, &workloads),
            workloads,
            rows,
        }
    }
}

fn error(traffic: &Traffic<'_>, figures: &[Figures]) -> Option<String> {
    if let Some(&(index, time, status)) = traffic.failures.first() {
        let (name, time) = (&traffic.variant.connections[index].name, duration(time));
        let (failed, all) = (traffic.failures.len(), traffic.connections.len());
        return Some(format!(
            "{failed} of {all} queue pairs failed, first {name} after {time}: {status:?}"
        ));
    }
    let mut all = traffic.variant.workloads.iter().zip(figures);
    let (late, _) = all.find(|(plan, it)| plan.ideal_ns.is_some() && it.time.is_none())?;
    let time = duration(traffic.now());
    Some(format!("{} did not finish in {time}", late.name))
}

/// A row for each collective, and for each message of another workload.
fn completions(traffic: &Traffic<'_>, figures: &[Figures]) -> Vec<Completion> {
    let (workloads, plans) = (&traffic.variant.workloads, &traffic.variant.connections);
    let names = Vec::from_iter(workloads.iter().map(|it| Text::from(it.name.as_str())));
    let row = |workload: usize, bytes, start, time, ideal: Option<Nanos>| Completion {
        workload: names[workload].clone(),
        bytes,
        start_s: seconds(start),
        time_s: seconds(time),
        ideal_s: ideal.map(seconds),
        ..Completion::default()
    };
    let (mut rows, mut totals) = (Vec::new(), vec![0; workloads.len()]);
    for it in &traffic.messages {
        let plan = &plans[it.connection as usize];
        let bytes = u64::from(plan.size(it.number));
        totals[plan.workload] += bytes;
        if !workloads[plan.workload].kind.is_collective() {
            let request = plan.after.first().map_or(0, |&request| {
                let request = &plans[request];
                request.ideal_ns(request.size(it.number).into()) - request.rtt_ns
            });
            let (time, ideal) = (it.end - it.start, request + plan.ideal_ns(bytes));
            rows.push(row(plan.workload, bytes, it.start, time, Some(ideal)));
        }
    }
    for (index, it) in workloads.iter().enumerate() {
        let time = figures[index].time.filter(|_| it.kind.is_collective());
        rows.extend(time.map(|time| row(index, totals[index], it.start_ns, time, it.ideal_ns)));
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_match_their_definitions() {
        let figures = Figures {
            messages: (1..=200).collect(),
            ..Figures::default()
        };
        let percentiles = [50, 99, 100].map(|percent| figures.percentile(percent));
        assert_eq!(percentiles, [100, 198, 200].map(Some));
        assert_eq!(fairness(&[3.0, 3.0]), 1.0);
        assert_eq!(fairness(&[8.0, 0.0, 0.0, 0.0]), 0.25);
    }
}
