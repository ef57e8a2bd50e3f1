// SPDX-License-Identifier: GPL-2.0

//! DCQCN: the notification point, the reaction point, and both on a fabric.

use metaroce_sim::endpoint::write;
use metaroce_sim::experiments::protocols::Incast;
use metaroce_sim::roce::{opcode::*, syndrome::ACK, Packet};
use metaroce_sim::time::{Nanos, MS, US};

use crate::bench::{ack, rdma, settings, Bench, MTU};

const INCAST: Incast = Incast {
    senders: 8,
    gbps: 25,
    is_lossless: true,
    deaf: 0,
    warm_up: 100 * MS,
    time: 100 * MS,
};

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
    let result = INCAST.run(&settings());
    // Every packet is marked at 384 KiB, which take 126 us.
    let is_good = result.goodput() >= 0.85 && result.fairness() >= 0.9;
    assert!(is_good && result.queueing < 126 * US, "{result:?}");
}

#[test]
fn senders_that_ignore_cnps_work_and_fill_the_queue() {
    let time = 20 * MS;
    let result = Incast {
        deaf: 8,
        warm_up: time,
        time,
        ..INCAST
    }
    .run(&settings());
    let is_good = result.goodput() >= 0.95 && result.fairness() >= 0.9;
    assert!(is_good && result.queueing > 500 * US, "{result:?}");
}
