// SPDX-License-Identifier: GPL-2.0

//! What the algorithms beside the baseline read and set (6.2).

use crate::bench::{Bench, Sent, RTT};
use metaroce_sim::time::MS;
use metaroce_transport::{metaroce::wire::AckStatus, Counter};

/// Acknowledges a flight, with a mark on each packet.
fn marked_round(bench: &mut Bench, sent: &[Sent]) -> Vec<Sent> {
    let mark = |packet| bench.ack_with(packet, |ack| ack.marks = 1);
    sent.iter().flat_map(mark).collect()
}

/// The growth of the window over `rounds`.
fn growth(bench: &mut Bench, sent: &mut Vec<Sent>, rounds: u32) -> u32 {
    let before = bench.window();
    for _ in 0..rounds {
        *sent = bench.round(sent);
    }
    bench.window() - before
}

#[test]
fn startup_raises_epsilon_until_congestion() {
    let mut bench = Bench::new("cc=tolerant initial_window=16");
    let mut sent = bench.start();
    assert!(growth(&mut bench, &mut sent, 4) > 16);
    sent = marked_round(&mut bench, &sent);
    growth(&mut bench, &mut sent, 2);
    assert!(growth(&mut bench, &mut sent, 4) <= 4);
}

/// The window, and the losses ignored, after the first `percent` of each flight are lost.
fn after_losses(cc: &str, percent: usize) -> (u32, u64) {
    let mut bench = Bench::new(&format!("cc={cc} initial_window=40 fwnd_max=40"));
    let mut sent = bench.start();
    for _ in 0..12 {
        let (lost, last) = (sent.len() * percent / 100, sent[sent.len() - 1]);
        let released = bench.ack_with(&last, |ack| {
            (ack.status, ack.cumulative) = (AckStatus::Selective, sent[0].data.fsn.previous());
            (lost..sent.len()).for_each(|offset| ack.received.insert(offset as u32));
        });
        sent = released
            .into_iter()
            .filter(|packet| !packet.data.retransmission)
            .collect();
        bench.now += RTT;
        sent.extend(bench.ack(&last));
    }
    (
        bench.window(),
        bench.endpoint.counter(Counter::CcLossIgnored),
    )
}

#[test]
fn tolerant_ignores_loss_unless_it_is_heavy() {
    assert!(matches!(after_losses("tolerant", 10), (40, 12..)));
    assert!(after_losses("baseline", 10).0 < 30);
    assert!(after_losses("tolerant", 50).0 < 20);
}

/// The window after rounds whose acks take turns at these round trips, in ms. The least is 1 ms.
fn after_delays(rtts: [u64; 2]) -> u32 {
    let mut bench = Bench::new("cc=tolerant initial_window=64 fwnd_max=128");
    bench.rtt = MS;
    let mut sent = bench.start();
    sent = bench.round(&sent);
    for _ in 0..16 {
        let ack = |(packet, rtt)| {
            bench.rtt = rtt * MS;
            bench.ack(packet)
        };
        sent = sent.iter().zip(rtts.iter().cycle()).flat_map(ack).collect();
    }
    bench.window()
}

#[test]
fn tolerant_yields_to_a_queue_and_not_to_jitter() {
    assert!(after_delays([6, 6]) <= 48);
    assert!(after_delays([3, 9]) >= 64);
}

#[test]
fn swift_ignores_marks() {
    let mut bench = Bench::new("cc=swift");
    let sent = bench.start();
    marked_round(&mut bench, &sent);
    assert!(bench.window() >= sent.len() as u32);
}

#[test]
fn swift_follows_delay() {
    let mut bench = Bench::new("cc=swift target_delay_us=1000");
    bench.rtt = 2 * MS;
    let mut sent = bench.start();
    assert!(growth(&mut bench, &mut sent, 3) > 0);
    let before = bench.window();
    bench.rtt = 6 * MS;
    let next = bench.round(&sent).len() as u32;
    assert!(
        (before / 2 - 1..before * 3 / 4).contains(&next),
        "{before} became {next}"
    );
}

#[test]
fn a_packet_that_was_only_late_costs_no_window() {
    for (is_late, window) in [(true, 32), (false, 31)] {
        let mut bench = Bench::new("fwnd_max=32 sack=immediate");
        let sent = bench.start();
        bench.now += RTT;
        let repair = bench.ack_with(&sent[1], |ack| {
            (ack.status, ack.cumulative) = (AckStatus::Selective, sent[0].data.fsn.previous());
            ack.received.insert(1);
        });
        assert!(repair[0].data.retransmission);
        bench.now += RTT;
        let arrived = if is_late { sent[0] } else { repair[0] };
        bench.ack_with(&sent[1], |ack| ack.timestamp = arrived.data.timestamp);
        assert_eq!(bench.window(), window);
        assert_eq!(
            bench.endpoint.counter(Counter::RetransmitsSpurious),
            is_late.into()
        );
    }
}
