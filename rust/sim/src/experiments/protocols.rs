// SPDX-License-Identifier: GPL-2.0

//! MetaRoCE beside RoCEv2 with DCQCN, under incast and under random loss. The fabric has no PFC.

use metaroce_transport::{Counter, Settings};

use super::datacentre::{self, HOSTS};
use super::lab::{self, routed};
use super::streams::{Streams, MIB};
use super::table::{duration, fairness, percent, Table};
use super::Options;
use crate::fabric::{Hop, Topology};
use crate::time::{Nanos, MS, SECOND};
use crate::world::{Nic, World};

/// Several hosts that write to one, on the fabric of [`datacentre::topology`].
#[derive(Clone, Copy, Debug)]
pub struct Incast {
    /// How many write.
    pub senders: usize,
    /// The speed of every link.
    pub gbps: u64,
    /// Whether queues never overflow. They mark at the usual depths.
    pub is_lossless: bool,
    /// How many of the senders, the first ones, ignore CNPs.
    pub deaf: usize,
    /// The time before the measurement.
    pub warm_up: Nanos,
    /// The length of the measurement.
    pub time: Nanos,
}

/// What an [`Incast`] achieves.
#[derive(Debug)]
pub struct Sharing {
    /// Each sender's goodput, as a share of the receiver's link.
    pub shares: Vec<f64>,
    /// The share of packets that a full queue dropped.
    pub dropped: f64,
    /// The mean time in the receiver's queue.
    pub queueing: Nanos,
}

impl Sharing {
    /// The goodput of all senders.
    pub fn goodput(&self) -> f64 {
        self.shares.iter().sum()
    }

    /// Jain's index.
    pub fn fairness(&self) -> f64 {
        fairness(&self.shares)
    }
}

impl Incast {
    /// Has each sender begin `writes` of 1 MiB.
    fn start(self, settings: &Settings, writes: u32) -> Streams {
        let mut topology = datacentre::topology(1, self.gbps);
        if self.is_lossless {
            topology.switch.buffer = u64::MAX;
        }
        let mut streams = Streams::new(World::new(topology, Nic::default(), 0, 1), MIB);
        for sender in 0..self.senders {
            streams.extended = sender >= self.deaf;
            streams.add(HOSTS - 1 - sender, 0, settings, writes);
        }
        streams
    }

    /// The time until every sender has completed one write.
    fn burst(self, settings: &Settings) -> Nanos {
        let mut streams = self.start(settings, 1);
        streams.run(10 * SECOND);
        streams.completions[self.senders - 1]
    }

    /// Runs it with senders that never stop.
    pub fn run(self, settings: &Settings) -> Sharing {
        const SAMPLES: u64 = 200;

        let mut streams = self.start(settings, u32::MAX);
        streams.run(self.warm_up);
        let totals = |world: &World| {
            let sent = world.total(Counter::DataSent) + world.total(Counter::Retransmits);
            (world.fabric.total(|stats| stats.overflowed), sent)
        };
        let before = totals(&streams.world);
        let (mut shares, mut queueing) = (vec![0.0; self.senders], 0);
        for _ in 0..SAMPLES {
            for (share, mbps) in shares.iter_mut().zip(streams.run(self.time / SAMPLES)) {
                *share += mbps / (SAMPLES * self.gbps * 1000) as f64;
            }
            let world = &streams.world;
            queueing += world.fabric.link(0, Hop::ToHost(0)).wait(world.now());
        }
        let after = totals(&streams.world);
        Sharing {
            shares,
            dropped: (after.0 - before.0) as f64 / (after.1 - before.1) as f64,
            queueing: queueing / SAMPLES,
        }
    }
}

/// One queue pair's goodput as a share of its link, with this loss in each direction.
fn under_loss(mut streams: Streams, settings: &Settings, loss: f64, time: Nanos) -> f64 {
    let Topology { switch, .. } = *streams.world.fabric.topology();
    let last = streams.world.fabric.topology().hosts() - 1;
    for host in [0, last] {
        let link = streams.world.fabric.link_mut(0, Hop::FromHost(host));
        link.faults.loss = loss;
    }
    streams.add(last, 0, settings, u32::MAX);
    streams.total(time) / switch.mbps as f64
}

pub(super) fn table(options: &Options) -> Table {
    let (names, all) = options.variants(&["protocol=metaroce", "protocol=rocev2"]);
    let mut table = Table::with_columns("Measure", &names);
    for (senders, is_lossless) in [(8, false), (63, false), (8, true), (63, true)] {
        let incast = Incast {
            senders,
            gbps: 100,
            is_lossless,
            deaf: 0,
            // A RoCEv2 sender that has lost its whole first flight waits for its timeout of 268 ms.
            warm_up: if is_lossless || senders == 8 {
                100 * MS
            } else {
                400 * MS
            },
            time: 100 * MS,
        };
        let results = Vec::from_iter(all.iter().map(|settings| incast.run(settings)));
        let queues = if is_lossless { ", no drops" } else { "" };
        let bursts = all.iter().map(|settings| duration(incast.burst(settings)));
        table.named_row(&format!("{senders} to 1{queues}: first MiB"), bursts);
        let mut row = |name, cell: fn(&Sharing) -> String| {
            let name = format!("{senders} to 1{queues}: {name}");
            table.named_row(&name, results.iter().map(cell));
        };
        row("goodput", |it| percent(it.goodput()));
        row("fairness", |it| format!("{:.3}", it.fairness()));
        row("queueing", |it| duration(it.queueing));
        if !is_lossless {
            row("dropped", |it| percent(it.dropped));
        }
    }
    let fast = || {
        let world = World::new(datacentre::topology(1, 100), Nic::default(), 0, 1);
        (Streams::new(world, MIB), 100 * MS)
    };
    let slow = || (lab::streams(routed(2, 1, 200, MS), MIB), 10 * SECOND);
    let paths: [(_, fn() -> _); 2] = [("100 Gb/s, 8 us", fast), ("200 Mb/s, 1 ms", slow)];
    for (path, make) in paths {
        for loss in [0.0, 0.1, 1.0, 10.0] {
            let goodput = |settings| {
                let (streams, time) = make();
                percent(under_loss(streams, settings, loss / 100.0, time))
            };
            let name = format!("{path}, {loss}% loss: goodput");
            table.named_row(&name, all.iter().map(goodput));
        }
    }
    table
}
