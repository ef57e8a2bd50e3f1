// SPDX-License-Identifier: GPL-2.0

//! The fabric of the published figures, and incasts on it.

use metaroce_transport::{settings::Key, Counter, Settings};

use super::streams::{Streams, EFFICIENCY, MIB};
use super::table::{duration, fairness, percent, percentile, Table};
use super::Options;
use crate::fabric::{Hop, LinkSpec, Topology};
use crate::time::{Nanos, MS, SECOND, US};
use crate::world::{Nic, World};

pub(super) const HOSTS: usize = 64;

/// Two tiers without oversubscription. The round trip across the spines is 8 us when idle.
pub fn topology(planes: usize, gbps: u64) -> Topology {
    // 10 us at 400 Gb/s.
    let buffer = 512 << 10;
    let switch = LinkSpec {
        mbps: gbps * 1000,
        delay: US,
        buffer,
        ecn: Some((buffer / 4, buffer * 3 / 4)),
        trim: false,
    };
    Topology {
        planes,
        leaves: 8,
        hosts_per_leaf: HOSTS / 8,
        spines: 8,
        nic: LinkSpec {
            buffer: u64::MAX,
            ..switch
        },
        switch,
    }
}

/// Has every other host make `count` writes of `length` bytes to the first.
fn converge(topology: Topology, settings: &Settings, length: u32, count: u32) -> Streams {
    let mut streams = Streams::new(World::new(topology, Nic::default(), 0, 1), length);
    for host in 1..HOSTS {
        streams.add(host, 0, settings, count);
    }
    streams
}

/// What a lasting incast achieves.
#[derive(Debug)]
pub struct Incast {
    /// The share of the receiver's link that carries new data.
    pub busy: f64,
    /// Jain's index of the senders' goodputs.
    pub fairness: f64,
    /// The share of packets that a full queue dropped.
    pub dropped: f64,
    /// The mean time in the receiver's queue.
    pub queueing: Nanos,
}

/// Runs a 63-to-1 incast at 400 Gb/s for 50 ms, measured from its first packet.
pub fn incast(settings: &Settings) -> Incast {
    const SAMPLES: u64 = 500;

    let mut streams = converge(topology(1, 400), settings, MIB, u32::MAX);
    let (mut shares, mut queueing) = (vec![0.0; HOSTS - 1], 0);
    for _ in 0..SAMPLES {
        for (share, mbps) in shares.iter_mut().zip(streams.run(100 * US)) {
            *share += mbps / SAMPLES as f64 / (400_000.0 * EFFICIENCY);
        }
        let world = &streams.world;
        queueing += world.fabric.link(0, Hop::ToHost(0)).wait(world.now());
    }
    let world = &streams.world;
    let dropped = world.fabric.total(|stats| stats.overflowed);
    Incast {
        busy: shares.iter().sum(),
        fairness: fairness(&shares),
        dropped: dropped as f64 / world.total(Counter::DataSent) as f64,
        queueing: queueing / SAMPLES,
    }
}

pub(super) fn incast_table(options: &Options) -> Table {
    let mut table = Table::new(&["Settings", "Link busy", "Fairness", "Dropped", "Queueing"]);
    let (names, all) = options.variants(&[
        "rate_hints=on",
        "rate_hints=on omega_us=1",
        "rate_hints=off",
    ]);
    for (change, settings) in names.iter().zip(&all) {
        let result = incast(settings);
        table.row(&[
            &change,
            &percent(result.busy),
            &format!("{:.3}", result.fairness),
            &percent(result.dropped),
            &duration(result.queueing),
        ]);
    }
    table
}

/// The completion times when 63 new queue pairs each write `length` bytes to one host at once.
pub fn burst(settings: &Settings, length: u32) -> Vec<Nanos> {
    let mut topology = topology(1, 400);
    topology.switch.trim = settings.trimming != 0;
    let mut streams = converge(topology, settings, length, 1);
    streams.run(SECOND + MS);
    assert_eq!(streams.completions.len(), HOSTS - 1, "a write is stuck");
    streams.completions
}

pub(super) fn trimming_table(options: &Options) -> Table {
    let mut table = Table::new(&["Write", "Ideal", "Trimming", "p50", "p99"]);
    for kib in [64, 1024] {
        let ideal = f64::from(kib << 10) * (HOSTS - 1) as f64 * 8.0 / (400.0 * EFFICIENCY);
        for settings in options.variants(&["trimming=off", "trimming=on"]).1 {
            let times = burst(&settings, kib << 10);
            table.row(&[
                &format!("{kib} KiB"),
                &duration(ideal as Nanos),
                &settings.get(Key::Trimming),
                &duration(percentile(&times, 50)),
                &duration(percentile(&times, 99)),
            ]);
        }
    }
    table
}
