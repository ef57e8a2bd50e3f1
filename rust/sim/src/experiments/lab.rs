// SPDX-License-Identifier: GPL-2.0

//! The lab's scenarios, in which a router shapes, delays and drops packets with netem.

use metaroce_transport::Settings;

use super::streams::{Streams, EFFICIENCY, MIB};
use super::table::{duration, percent, Table};
use crate::fabric::{Hop, LinkSpec, Topology};
use crate::time::{Nanos, MS, SECOND, US};
use crate::world::{Nic, World};

/// A veth, which claims 10 Gb/s.
const VETH: LinkSpec = LinkSpec {
    mbps: 10_000,
    delay: 10 * US,
    buffer: u64::MAX,
    ecn: None,
    trim: false,
};

const NIC: Nic = Nic {
    budget: 64,
    backlog: SECOND,
    coalescing: 0,
    urgent_acks: false,
};

/// Hosts around a router whose every way out has this speed and a queue of 1,000 packets.
pub(super) fn routed(hosts: usize, planes: usize, mbps: u64, rtt: Nanos) -> Topology {
    Topology {
        planes,
        leaves: 1,
        hosts_per_leaf: hosts,
        spines: 0,
        nic: VETH,
        switch: LinkSpec {
            mbps,
            delay: rtt / 2,
            buffer: 1000 * 4190,
            ..VETH
        },
    }
}

pub(super) fn streams(topology: Topology, length: u32) -> Streams {
    Streams::new(World::new(topology, NIC, 0, 1), length)
}

fn one_stream(topology: Topology, settings: &Settings) -> Streams {
    let mut streams = streams(topology, MIB);
    streams.add(0, 1, settings, u32::MAX);
    streams
}

/// Drops this share of a plane's packets in both directions. Like netem, it does so before the queue.
fn lose(streams: &mut Streams, plane: usize, loss: f64) {
    for host in 0..2 {
        let fabric = &mut streams.world.fabric;
        fabric.link_mut(plane, Hop::FromHost(host)).faults.loss = loss;
    }
}

/// The share of a 200 Mb/s link that one queue pair fills in its first 5 s, and its last round trip.
pub fn lossy_link(settings: &Settings, rtt: Nanos, loss: f64) -> (f64, Nanos) {
    let mut streams = one_stream(routed(2, 1, 200, rtt), settings);
    lose(&mut streams, 0, loss);
    let share = streams.total(5 * SECOND) / (200.0 * EFFICIENCY);
    (share, streams.world.endpoint(0).status().srtt)
}

/// That share in the first 2 s over 1 ms, with the losses of `seed` and acks that come unevenly.
pub fn lossy_start(settings: &Settings, loss: f64, seed: u64) -> f64 {
    let mut streams = Streams::new(World::new(routed(2, 1, 200, MS), NIC, 0, seed), MIB);
    streams.add(0, 1, settings, u32::MAX);
    lose(&mut streams, 0, loss);
    let to_sender = streams.world.fabric.link_mut(0, Hop::ToHost(0));
    to_sender.faults.reorder = (1.0, 80 * US);
    streams.total(2 * SECOND) / (200.0 * EFFICIENCY)
}

/// The share of the sum of `planes` planes of 100 Mb/s that one queue pair fills.
pub fn planes(settings: &Settings, planes: usize) -> f64 {
    let mut streams = one_stream(routed(2, planes, 100, MS), settings);
    streams.total(2 * SECOND) / (planes as f64 * 100.0 * EFFICIENCY)
}

/// What one queue pair achieves when one of its four planes silently drops everything for 2 s.
#[derive(Debug)]
pub struct Outage {
    /// Its share of the other three.
    pub during: f64,
    /// The longest time between two completions.
    pub gap: Nanos,
    /// Its share of all four, from 1 s after the plane heals.
    pub after: f64,
}

/// Measures an [`Outage`] of one of the planes, which all have this speed.
pub fn outage(settings: &Settings, mbps: u64, plane: usize) -> Outage {
    let mut streams = one_stream(routed(2, 4, mbps, MS), settings);
    let each = mbps as f64 * EFFICIENCY;
    streams.run(SECOND);
    lose(&mut streams, plane, 1.0);
    let during = streams.total(2 * SECOND) / (3.0 * each);
    lose(&mut streams, plane, 0.0);
    streams.run(SECOND);
    let after = streams.total(SECOND / 2) / (4.0 * each);
    let gaps = streams.completions.windows(2).map(|two| two[1] - two[0]);
    Outage {
        during,
        gap: gaps.max().unwrap_or(Nanos::MAX),
        after,
    }
}

/// The share of four ECMP paths of 50, 100, 150 and 200 Mb/s that one queue pair fills in 3 s.
pub fn unequal_paths(settings: &Settings, seed: u64) -> f64 {
    let topology = Topology {
        leaves: 2,
        hosts_per_leaf: 1,
        spines: 4,
        ..routed(2, 1, VETH.mbps, MS / 3)
    };
    let mut streams = Streams::new(World::new(topology, NIC, 0, seed), MIB);
    for (spine, mbps) in [50, 100, 150, 200].into_iter().enumerate() {
        for leaf in 0..2 {
            let hop = Hop::ToSpine { leaf, spine };
            streams.world.fabric.link_mut(0, hop).spec.mbps = mbps;
        }
    }
    streams.add(0, 1, settings, u32::MAX);
    streams.total(3 * SECOND) / (500.0 * EFFICIENCY)
}

pub(super) fn table(settings: &Settings) -> Table {
    let mut table = Table::new(&["Scenario", "Of the links", "Also"]);
    let links = [(1, 0), (1, 1), (1, 5), (1, 10), (20, 0), (20, 1)];
    for (rtt, loss) in links {
        let (share, loaded) = lossy_link(settings, rtt * MS, f64::from(loss) / 100.0);
        table.row(&[
            &format!("200 Mb/s, {rtt} ms, {loss}% loss"),
            &percent(share),
            &format!("loaded round trip {}", duration(loaded)),
        ]);
    }
    for count in [4, 8] {
        let name = format!("{count} planes of 100 Mb/s");
        table.row(&[&name, &percent(planes(settings, count)), &""]);
    }
    let Outage { during, gap, after } = outage(settings, 100, 1);
    let gap = format!("longest gap {}", duration(gap));
    table.row(&[&"1 of 4 planes dead", &percent(during), &gap]);
    table.row(&[&"1 s after it heals", &percent(after), &""]);
    let shares = (0..20).map(|seed| unequal_paths(settings, seed));
    let worst = percent(shares.fold(1.0, f64::min));
    table.row(&[&"4 unequal ECMP paths", &worst, &"worst of 20 hashes"]);
    table
}
