// SPDX-License-Identifier: GPL-2.0

//! Ring all-reduce and all-to-all among 64 hosts.

use metaroce_transport::{Operation, Rdma, Settings, Status};

use super::datacentre::{topology, HOSTS};
use super::streams::{EFFICIENCY, MIB};
use super::table::{duration, percent, percentile, Table};
use crate::endpoint::{request, Event, Local, Setup};
use crate::fabric::{Faults, Topology};
use crate::time::{Nanos, SECOND};
use crate::world::{End, Nic, World};

/// Each message is a write with immediate of this length.
const SLICE: u32 = MIB / 2;

/// The slices in a sixty-fourth of a rank's buffer, which is thus 256 MiB.
const SLICES: u32 = 8;

/// A pattern of traffic.
#[derive(Clone, Copy, Debug)]
pub enum Collective {
    /// Each rank passes its own part to the next, and then each slice that reaches it.
    AllReduce,
    /// Each rank sends a part to every other.
    AllToAll,
}

/// What a collective achieves.
pub struct Timing {
    /// The bytes that a rank sent, over the time until the last had all of its own, in Gb/s.
    pub gbps: f64,
    /// The time from posting to completion of each message.
    pub messages: Vec<Nanos>,
    /// The hosts and the fabric afterwards.
    pub world: World,
}

struct Run {
    world: World,
    /// When each message was posted.
    posted: Vec<Nanos>,
    /// How many each queue pair has posted.
    counts: Vec<u32>,
}

impl Run {
    fn connect(&mut self, from: usize, to: usize, setup: &Setup, slices: u32) {
        let end = self.world.connect(from, to, setup);
        self.counts.push(0);
        (0..slices).for_each(|_| self.send(end));
    }

    fn send(&mut self, end: End) {
        let slot = Rdma {
            address: u64::from(self.counts[end / 2]) * u64::from(SLICE),
            key: 0,
            immediate: Some(0),
        };
        let local = Local::new(self.posted.len() as u32, SLICE);
        self.counts[end / 2] += 1;
        self.posted.push(self.world.now());
        self.world.act(end ^ 1, |it, now| {
            it.post_receive(now, 0, Local::new(0, 0), false);
        });
        self.world.act(end, |it, now| {
            it.post(now, 0, request(Operation::Write(slot), SLICE), local);
        });
    }
}

impl Collective {
    fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all-reduce",
            Self::AllToAll => "all-to-all",
        }
    }

    /// Runs it, but has no queue pair send more than `limit` slices.
    pub fn run(self, topology: Topology, loss: f64, settings: &Settings, limit: u32) -> Timing {
        let mut run = Run {
            world: World::new(topology, Nic::default(), 0, 1),
            posted: Vec::new(),
            counts: Vec::new(),
        };
        run.world.fabric.impair(Faults {
            loss,
            ..Faults::default()
        });
        // Neighbours in the ring are on different leaves, so every packet crosses a spine.
        let host = |rank: usize| rank % 8 * 8 + rank / 8 % 8;
        let (peers, per_pair) = match self {
            Self::AllReduce => (1, 2 * (HOSTS as u32 - 1) * SLICES),
            Self::AllToAll => (HOSTS - 1, SLICES),
        };
        let per_pair = per_pair.min(limit);
        for distance in 1..=peers {
            for rank in 0..HOSTS {
                run.connect(
                    host(rank),
                    host(rank + distance),
                    &Setup::new(*settings),
                    per_pair.min(SLICES),
                );
            }
        }

        let (mut messages, mut finish) = (Vec::new(), 0);
        while let Some((end, event)) = run.world.next_event(10 * SECOND) {
            match event {
                Event::RequestDone(_, id, status) => {
                    assert_eq!(status, Status::Success, "a write failed");
                    messages.push(run.world.now() - run.posted[id as usize]);
                }
                Event::ReceiveDone(..) => {
                    finish = run.world.now();
                    let onward = (end / 2 + 1) % HOSTS;
                    if run.counts[onward] < per_pair {
                        run.send(2 * onward);
                    }
                }
                _ => {}
            }
        }
        let per_rank = peers * per_pair as usize;
        assert_eq!(messages.len(), HOSTS * per_rank, "a write is stuck");
        Timing {
            gbps: per_rank as f64 * f64::from(SLICE) * 8.0 / finish as f64,
            messages,
            world: run.world,
        }
    }
}

/// Runs both collectives on each of `fabrics`: its name, planes, speed and loss. The share in a
/// row is its use of the links over that of the first.
fn compare(
    settings: &Settings,
    heading: [&str; 2],
    fabrics: [(&str, usize, u64, f64); 3],
) -> Table {
    let [varied, share] = heading;
    let mut table = Table::new(&[
        "Collective",
        varied,
        "Gb/s",
        "Of the link",
        share,
        "p50",
        "p99",
    ]);
    for collective in [Collective::AllReduce, Collective::AllToAll] {
        let mut first = None;
        for (name, planes, gbps, loss) in fabrics {
            let timing = collective.run(topology(planes, gbps), loss, settings, u32::MAX);
            let used = timing.gbps / (planes as f64 * gbps as f64 * EFFICIENCY);
            table.row(&[
                &collective.name(),
                &name,
                &format!("{:.0}", timing.gbps),
                &percent(used),
                &percent(used / *first.get_or_insert(used)),
                &duration(percentile(&timing.messages, 50)),
                &duration(percentile(&timing.messages, 99)),
            ]);
        }
    }
    table
}

pub(super) fn loss_table(settings: &Settings) -> Table {
    let losses = [("0%", 0.0), ("1%", 0.01), ("10%", 0.1)];
    let fabrics = losses.map(|(name, loss)| (name, 1, 400, loss));
    compare(settings, ["Loss", "Of loss-free"], fabrics)
}

pub(super) fn planes_table(settings: &Settings) -> Table {
    let fabrics = [("1", 1), ("4", 4), ("8", 8)].map(|(name, planes)| (name, planes, 100, 0.0));
    compare(settings, ["Planes", "Of linear"], fabrics)
}
