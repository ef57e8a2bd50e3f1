// SPDX-License-Identifier: GPL-2.0

//! DCQCN: the notification point, the reaction point, and both on a fabric.

use metaroce_sim::endpoint::write;
use metaroce_sim::experiments::Outcome;
use metaroce_sim::roce::{opcode::*, syndrome::ACK, Packet};
use metaroce_sim::time::{Nanos, MS, US};

use crate::bench::{ack, rdma, Bench, MTU};
use crate::scenario;

/// Eight senders at 25 Gb/s, with queues that mark and never drop.
fn incast(changes: &[&str]) -> Outcome {
    let own = ["protocol=rocev2", "link.rate=25Gb/s"];
    let changes = [&own, changes].concat();
    scenario::run("protocols/steady-incast", "8 to 1, no drops", &changes)
}

#[test]
fn marks_get_one_cnp_in_50_us() {
    let mut bench = Bench::new();
    let mut cnps = [0, 0];
    for psn in 0..2000 {
        let marked = psn >= 1000;
        let sent = bench.receive_all(&[rdma(WRITE_ONLY, psn, 0, 4)], marked);
        cnps[usize::from(marked)] += sent.iter().filter(|it| it.opcode == CNP).count();
        bench.wait(US);
    }
    assert_eq!(cnps, [0, 20]);
}

/// The rate in Gb/s over `time`, to a peer that acks every microsecond.
fn rate(bench: &mut Bench, mut sent: Vec<Packet>, time: Nanos) -> (f64, Vec<Packet>) {
    let mut packets = 0;
    for _ in 0..time / US {
        sent.extend(bench.wait(US));
        if let Some(last) = sent.last() {
            packets += sent.len() as u32;
            sent = bench.receive(ack(ACK, last.psn));
        }
    }
    (f64::from(packets * MTU) * 8.0 / time as f64, sent)
}

#[test]
fn cnps_slow_the_sender_until_they_stop() {
    let mut bench = Bench::with(|it| it.link.gbps = 10);
    let cnp = Packet {
        opcode: CNP,
        ..Packet::default()
    };
    let mut sent = bench.post(write(1 << 30));
    let mut slowed = f64::MAX;
    for _ in 0..40 {
        sent.extend(bench.receive(cnp));
        (slowed, sent) = rate(&mut bench, sent, 50 * US);
    }
    assert!(slowed < 1.0, "{slowed} Gb/s");
    for _ in 0..500 {
        let recovered;
        (recovered, sent) = rate(&mut bench, sent, MS);
        if recovered >= 9.0 {
            return;
        }
    }
    panic!("the rate stays low");
}

#[test]
fn an_incast_is_fair_and_keeps_a_marking_queue_short() {
    let result = incast(&[]);
    let figures = &result.workloads[0];
    // Every packet is marked at 384 KiB, which take 126 us.
    let is_good = figures.mbps >= 0.85 * 25_000.0 && figures.fairness >= Some(0.9);
    assert!(is_good && result.queueing < 126 * US, "{result:?}");
}

#[test]
fn senders_that_ignore_cnps_work_and_fill_the_queue() {
    let result = incast(&["workload.extensions=false", "warm_up=20ms", "duration=40ms"]);
    let figures = &result.workloads[0];
    let is_good = figures.mbps >= 0.95 * 25_000.0 && figures.fairness >= Some(0.9);
    assert!(is_good && result.queueing > 500 * US, "{result:?}");
}
