// SPDX-License-Identifier: GPL-2.0

//! Paths that are shared: with other queue pairs, with other hosts and with TCP.

use metaroce_transport::{Counter, Settings};

use super::lab::{lossy_link, routed, streams};
use super::streams::{Streams, EFFICIENCY, MIB};
use super::table::{duration, percent, Table};
use crate::fabric::{Hop, Policer};
use crate::time::{Nanos, MS, SECOND, US};

/// A full frame at the MTU of 4096.
const FRAME: u32 = 4190;

/// What became of a bottleneck's capacity, and of the packets that came to it.
#[derive(Debug)]
pub struct Usage {
    /// The share of the capacity that carried our new data.
    pub ours: f64,
    /// That which carried TCP's.
    pub tcp: f64,
    /// The share of all data packets that it dropped.
    pub dropped: f64,
}

/// Runs for `time`, counted from the first packet.
fn usage(streams: &mut Streams, mbps: u64, time: Nanos) -> Usage {
    let frame = f64::from(streams.mtu + FRAME - 4096);
    let ours = streams.total(time) * frame / f64::from(streams.mtu) / mbps as f64;
    let world = &streams.world;
    let tcp_bytes = world.tcp.iter().map(|tcp| tcp.delivered).sum::<u64>() as f64;
    let dropped = world.fabric.total(|stats| stats.overflowed) as f64;
    let delivered = world.total(Counter::DataReceived) as f64 + tcp_bytes / frame;
    Usage {
        ours,
        tcp: tcp_bytes * 8000.0 / (mbps * time) as f64,
        dropped: dropped / (dropped + delivered),
    }
}

/// A bottleneck that only drops, and those who share it.
#[derive(Clone, Copy, Debug)]
pub struct BesideCubic {
    /// Its speed.
    pub mbps: u64,
    /// The idle round trip.
    pub rtt: Nanos,
    /// Its queue, in packets.
    pub queue: u32,
    /// Their payload.
    pub mtu: u32,
    /// The queue pairs, all of one host.
    pub qps: usize,
    /// The CUBIC flows, which begin a second earlier.
    pub flows: usize,
}

impl BesideCubic {
    /// The case that the lab has too.
    pub const LAB: Self = Self {
        mbps: 50,
        rtt: 4 * MS,
        queue: 20,
        mtu: 4096,
        qps: 1,
        flows: 1,
    };

    /// Measures 20 s.
    pub fn run(&self, settings: &Settings) -> Usage {
        let (mut topology, frame) = (routed(3, 1, self.mbps, self.rtt), self.mtu + FRAME - 4096);
        topology.switch.buffer = (self.queue * frame).into();
        let mut streams = streams(topology, MIB).with_jitter(u64::from(frame) * 8000 / self.mbps);
        streams.mtu = self.mtu;
        (0..self.flows).for_each(|_| streams.world.add_tcp(2, 0, frame));
        streams.run(SECOND);
        streams
            .world
            .tcp
            .iter_mut()
            .for_each(|tcp| tcp.delivered = 0);
        (0..self.qps).for_each(|_| _ = streams.add(1, 0, settings, u32::MAX));
        usage(&mut streams, self.mbps, 20 * SECOND)
    }
}

/// One queue pair behind a policer of 50 Mb/s with a burst of 128 KB, for 10 s.
pub fn policed(settings: &Settings, rtt: Nanos) -> Usage {
    let mut streams = streams(routed(2, 1, 10_000, rtt), MIB);
    streams.world.fabric.link_mut(0, Hop::ToHost(0)).policer = Some(Policer::new(50, 128_000));
    streams.add(1, 0, settings, u32::MAX);
    usage(&mut streams, 50, 10 * SECOND)
}

/// `hosts` with `qps` each write to one through 100 Mb/s and a `queue` of packets, for 10 s.
pub fn converging(settings: &Settings, hosts: usize, qps: usize, queue: u32) -> Usage {
    let mut topology = routed(hosts + 1, 1, 100, MS);
    topology.switch.buffer = (queue * FRAME).into();
    let mut streams = streams(topology, 64 << 10).with_jitter(330 * US);
    streams.depth = 4;
    // Each host but the first begins behind a full queue, and never sees the idle round trip.
    for host in 1..=hosts {
        streams.add_many(std::iter::repeat_n(host, qps), settings);
        streams.run(75 * MS);
    }
    usage(&mut streams, 100, 10 * SECOND)
}

/// The time that a small write to a healthy host takes at worst, once 500 queue pairs of the same
/// device have lost their peer.
pub fn beside_a_dark_host(settings: &Settings) -> Nanos {
    let mut streams = streams(routed(3, 1, 100, MS), 64);
    streams.depth = 16;
    streams.world.fabric.link_mut(0, Hop::ToHost(1)).faults.loss = 1.0;
    // They must not give up before the measurement ends.
    let patient = super::with(settings, "qp_timeout_min=22");
    (0..500).for_each(|_| _ = streams.add(0, 1, &patient, 16));
    let write = |_| {
        let start = streams.world.now();
        streams.add(0, 2, settings, 1);
        streams.run(50 * MS);
        streams
            .completions
            .pop()
            .map_or(Nanos::MAX, |end| end - start)
    };
    (0..20).map(write).fold(0, Nanos::max)
}

/// The share of its own 100 Mb/s that a queue pair gets while 200 others fill another host's.
pub fn beside_a_slow_host(settings: &Settings) -> f64 {
    let mut streams = streams(routed(3, 1, 100, MS), MIB);
    streams.depth = 2;
    (0..200).for_each(|_| _ = streams.add(0, 1, settings, u32::MAX));
    streams.add(0, 2, settings, u32::MAX);
    streams.run(2 * SECOND)[200] / (100.0 * EFFICIENCY)
}

/// The writes that complete in a second, over 100 round trips, when `qps` keep `depth` of `length` posted.
pub fn write_rate(settings: &Settings, rtt: Nanos, qps: usize, (depth, length): (u32, u32)) -> f64 {
    let mut streams = streams(routed(2, 1, 1000, rtt), length);
    streams.depth = depth;
    let seconds = (100 * rtt).div_ceil(SECOND);
    (0..qps).for_each(|_| _ = streams.add(0, 1, settings, u32::MAX));
    streams.run(seconds * SECOND);
    streams.completions.len() as f64 / seconds as f64
}

pub(super) fn table(settings: &Settings) -> Table {
    let mut table = Table::new(&["Scenario", "Result", "Dropped"]);
    table.row(&[
        &"Worst write beside 500 QPs to a dark host",
        &duration(beside_a_dark_host(settings)),
        &"",
    ]);
    table.row(&[
        &"Own link, beside 200 QPs to a slow host",
        &percent(beside_a_slow_host(settings)),
        &"",
    ]);
    for qps in [48, 480] {
        let rate = write_rate(settings, 20 * MS, qps, (1, 64));
        table.row(&[
            &format!("64 B writes on {qps} QPs, 20 ms"),
            &format!("{rate:.0}/s"),
            &"",
        ]);
    }
    let mbps = write_rate(settings, 300 * MS, 1, (4, 64 << 10)) * 0.524_288;
    table.row(&[
        &"64 KiB writes, 4 deep, 300 ms",
        &format!("{mbps:.1} Mb/s"),
        &"",
    ]);
    let mut row = |name: String, usage: Usage| {
        table.row(&[&name, &percent(usage.ours), &percent(usage.dropped)])
    };
    for rtt in [100 * US, MS, 4 * MS, 20 * MS] {
        row(
            format!("Policer, {}", duration(rtt)),
            policed(settings, rtt),
        );
    }
    for (hosts, qps, queue) in [
        (8, 1, 8),
        (8, 1, 20),
        (8, 1, 32),
        (32, 1, 20),
        (1, 4000, 20),
        (1, 4000, 1000),
        (1, 40_000, 1000),
    ] {
        row(
            format!("{hosts} x {qps} QPs, queue of {queue}"),
            converging(settings, hosts, qps, queue),
        );
    }
    table
}

pub(super) fn cubic_table(settings: &Settings) -> Table {
    let mut table = Table::new(&[
        "Round trip",
        "Queue",
        "MTU",
        "QPs",
        "Flows",
        "Ours",
        "CUBIC",
        "Dropped",
    ]);
    let lab = BesideCubic::LAB;
    let paths = [MS, 4 * MS, 20 * MS, 100 * MS]
        .into_iter()
        .flat_map(|rtt| [5, 20, 100, 500].map(|queue| BesideCubic { rtt, queue, ..lab }));
    let crowds =
        [(8, 1), (1, 4), (8, 4), (64, 8)].map(|(qps, flows)| BesideCubic { qps, flows, ..lab });
    let small = [1, 8].map(|qps| BesideCubic {
        mtu: 1024,
        qps,
        ..lab
    });
    for case in paths.chain(crowds).chain(small) {
        let usage = case.run(settings);
        table.row(&[
            &duration(case.rtt),
            &case.queue,
            &case.mtu,
            &case.qps,
            &case.flows,
            &percent(usage.ours),
            &percent(usage.tcp),
            &percent(usage.dropped),
        ]);
    }
    table
}

pub(super) fn random_loss_table(settings: &Settings) -> Table {
    let mut table = Table::new(&["Round trip", "0.01%", "0.1%", "1%", "5%", "10%", "20%"]);
    for rtt in [100 * US, MS, 5 * MS, 20 * MS] {
        let [a, b, c, d, e, f] = [0.0001, 0.001, 0.01, 0.05, 0.1, 0.2]
            .map(|loss| percent(lossy_link(settings, rtt, loss).0));
        table.row(&[&duration(rtt), &a, &b, &c, &d, &e, &f]);
    }
    table
}
