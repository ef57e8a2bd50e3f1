// SPDX-License-Identifier: GPL-2.0

//! The congestion control algorithms, side by side and against each other.

use metaroce_transport::Settings;

use super::datacentre::{incast, topology};
use super::lab::{lossy_link, routed, streams};
use super::streams::{Streams, EFFICIENCY, MIB};
use super::table::{duration, percent, Table};
use super::{with, Options};
use crate::fabric::{Hop, Topology};
use crate::time::{Nanos, MS, SECOND, US};
use crate::world::{Nic, World};

const ALGORITHMS: [&str; 3] = ["cc=tolerant", "cc=baseline", "cc=swift"];

/// The shares of a 10 Gb/s link with ECN that go to a round trip of 10 us and to one of 10 ms.
fn near_and_far(settings: &Settings) -> [f64; 2] {
    let mut topology = routed(3, 1, 10_000, 4 * US);
    (topology.nic.delay, topology.switch.ecn) = (US, Some((1 << 20, 3 << 20)));
    let mut streams = streams(topology, MIB);
    for hop in [Hop::FromHost(2), Hop::ToHost(2)] {
        streams.world.fabric.link_mut(0, hop).spec.delay = 5 * MS;
    }
    for host in [1, 2] {
        streams.add(host, 0, settings, u32::MAX);
    }
    streams.run(SECOND);
    let mbps = streams.run(SECOND);
    [0, 1].map(|pair| mbps[pair] / (10_000.0 * EFFICIENCY))
}

/// A bottleneck that two algorithms share.
#[derive(Clone, Copy, Debug)]
pub enum Bottleneck {
    /// The last hop of the 400 Gb/s fabric.
    Datacentre,
    /// 200 Mb/s and 1 ms, with a queue of 1,000 packets that marks from 20 on.
    Marking,
    /// The same with a queue of 50 packets that only drops.
    Shallow,
    /// The same with a queue of 1,000 packets that only drops.
    Deep,
}

/// The share of the goodput that four queue pairs take from four that use the baseline.
pub fn against_baseline(settings: &Settings, bottleneck: Bottleneck) -> f64 {
    let slow = |change: fn(&mut Topology)| {
        let mut topology = routed(9, 1, 200, MS);
        change(&mut topology);
        (streams(topology, MIB).with_jitter(160 * US), 10 * SECOND)
    };
    let (mut streams, time): (_, Nanos) = match bottleneck {
        Bottleneck::Datacentre => {
            let world = World::new(topology(1, 400), Nic::default(), 0, 1);
            (Streams::new(world, MIB), 10 * MS)
        }
        Bottleneck::Marking => slow(|it| it.switch.ecn = Some((20 * 4190, 60 * 4190))),
        Bottleneck::Shallow => slow(|it| it.switch.buffer = 50 * 4190),
        Bottleneck::Deep => slow(|_| {}),
    };
    let (baseline, hosts) = (
        with(settings, "cc=baseline"),
        streams.world.fabric.topology().hosts(),
    );
    for pair in 0..8 {
        let settings = if pair % 2 == 0 { settings } else { &baseline };
        streams.add(hosts - 1 - pair, 0, settings, u32::MAX);
    }
    streams.run(time);
    let mbps = streams.run(time);
    mbps.iter().step_by(2).sum::<f64>() / mbps.iter().sum::<f64>()
}

pub(super) fn table(options: &Options) -> Table {
    let (names, all) = options.variants(&ALGORITHMS);
    let mut table = Table::with_columns("Measure", &names);
    let mut row = |name: &str, cell: &dyn Fn(usize) -> String| {
        table.named_row(name, (0..all.len()).map(cell));
    };

    let incasts = Vec::from_iter(all.iter().map(incast));
    row("Incast: link busy", &|at| percent(incasts[at].busy));
    row("Incast: fairness", &|at| {
        format!("{:.3}", incasts[at].fairness)
    });
    row("Incast: dropped", &|at| percent(incasts[at].dropped));
    row("Incast: queueing", &|at| duration(incasts[at].queueing));
    let alone = Vec::from_iter(all.iter().map(|it| lossy_link(it, MS, 0.0)));
    row("No loss: link busy", &|at| percent(alone[at].0));
    row("No loss: round trip", &|at| duration(alone[at].1));
    for (rtt, loss) in [(1, 1), (1, 10), (20, 1)] {
        row(&format!("{loss}% loss, {rtt} ms: link busy"), &|at| {
            percent(lossy_link(&all[at], rtt * MS, f64::from(loss) / 100.0).0)
        });
    }
    let mixed = Vec::from_iter(all.iter().map(near_and_far));
    row("Shared link: 10 us gets", &|at| percent(mixed[at][0]));
    row("Shared link: 10 ms gets", &|at| percent(mixed[at][1]));
    for (name, bottleneck) in [
        ("400 Gb/s with ECN", Bottleneck::Datacentre),
        ("200 Mb/s with ECN", Bottleneck::Marking),
        ("50-packet queue", Bottleneck::Shallow),
        ("1,000-packet queue", Bottleneck::Deep),
    ] {
        row(&format!("Beside baseline, {name}"), &|at| {
            percent(against_baseline(&all[at], bottleneck))
        });
    }
    table
}
