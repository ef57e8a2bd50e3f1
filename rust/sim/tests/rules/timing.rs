// SPDX-License-Identifier: GPL-2.0

//! Round trips and timers (4.2.3, 4.5, 6.1.3, 8.5.6, 10.4).

use crate::bench::{on_flow, setup, Bench};
use metaroce_sim::time::{MS, US};
use metaroce_transport::{
    metaroce::wire::{Ack, AckStatus, Backoff, Nak},
    Counter, Nanos, Serial, Status,
};

/// Has flow 0 measure these round trips.
fn measured(settings: &str, samples: &[Nanos]) -> Bench {
    let mut bench = Bench::new(settings);
    for &sample in samples {
        bench.rtt = sample;
        let sent = bench.write(1);
        bench.ack(&sent[0]);
    }
    bench
}

/// The next packet must be sent again after exactly `rto`.
#[track_caller]
fn assert_timeout(mut bench: Bench, rto: Nanos) {
    bench.write(1);
    assert!(bench.wait(rto - 1).is_empty());
    assert!(bench.wait(1)[0].data.timeout);
}

#[test]
fn first_sample_sets_the_estimate() {
    let bench = measured("rto_offset_us=700", &[4 * MS]);
    assert_eq!((bench.status().srtt, bench.flow(0).srtt), (4 * MS, 4 * MS));
    assert_timeout(bench, 4 * MS + 4 * 2 * MS + 700 * US);
}

#[test]
fn samples_are_smoothed_by_the_gains() {
    let bench = measured("rtt_gain_qp=3 rtt_gain_flow=1", &[8 * MS, 16 * MS]);
    assert_eq!((bench.status().srtt, bench.flow(0).srtt), (9 * MS, 12 * MS));
    // The deviation moves a quarter of the way from 4 to 8.
    assert_timeout(bench, 12 * MS + 4 * 5 * MS + MS);
}

#[test]
fn timeout_stays_within_its_bounds() {
    assert_timeout(measured("rto_min_us=10 rto_offset_us=0", &[US]), 10 * US);
    assert_timeout(measured("rto_min_us=5000", &[US]), 5 * MS);
    assert_timeout(measured("rto_min_us=10 rto_max_ms=1", &[MS / 2]), MS);
    assert_timeout(measured("rto_max_ms=100", &[70 * MS]), 100 * MS);
    // But never below the round trip.
    assert_timeout(measured("rto_max_ms=100", &[120 * MS]), 150 * MS);
}

#[test]
fn first_timeout_is_within_the_queue_pairs() {
    let mut setup = setup("rto_max_ms=2000 default_rtt_us=1000000");
    setup.limits.timeout = 16;
    let mut bench = Bench::of(&setup);
    bench.write(1);
    assert!(!bench.wait(4096 << 16).is_empty());
}

#[test]
fn flows_have_their_own_estimates() {
    let mut bench = Bench::new("tx_flows=2");
    let sent = bench.write(8);
    for (flow, rtt) in [(0, 2 * MS), (1, 6 * MS)] {
        bench.rtt = rtt;
        bench.ack(&on_flow(&sent, flow)[3]);
    }
    let estimates = [0, 1].map(|flow| (bench.flow(flow).srtt, bench.flow(flow).rto));
    assert_eq!(estimates, [(2 * MS, 7 * MS), (6 * MS, 19 * MS)]);
}

#[test]
fn unmeasured_flow_uses_the_queue_pairs_estimate() {
    let mut bench = Bench::new("tx_flows=2");
    let sent = bench.write(8);
    bench.rtt = 2 * MS;
    bench.ack(&sent[3]);
    assert_eq!(bench.flow(1).rto, 2 * MS + 4 * MS + MS);
}

#[test]
fn ack_brings_the_timer_forward() {
    let mut bench = Bench::new("default_rtt_us=50000");
    let sent = bench.write(2);
    bench.wait(2 * MS);
    bench.rtt = 2 * MS;
    bench.ack(&sent[0]);
    assert_eq!(bench.wait(7 * MS).len(), 1);
}

#[test]
fn old_ack_is_discarded() {
    let mut bench = measured("max_ack_age=10", &[2 * MS]);
    let sent = bench.write(1);
    let limit = 10 * (2 * MS + MS);
    for (age, completions) in [(limit + 1, 1), (limit, 2)] {
        bench.rtt = age;
        bench.ack(&sent[0]);
        assert_eq!(bench.completions().len(), completions);
    }
    assert_eq!(bench.endpoint.counter(Counter::AckTooOld), 1);
}

#[test]
fn fast_start_ends_after_the_default_round_trip() {
    for (pause, rest) in [(3 * MS - 1, 28), (3 * MS + 1, 0)] {
        let mut bench = Bench::new("default_rtt_us=3000");
        bench.start_slowly(4);
        bench.now += pause;
        assert_eq!(bench.flight().len(), rest);
    }
}

#[test]
fn estimate_outlasts_a_new_fast_start() {
    for (pause, window) in [(99 * MS, 2), (101 * MS, 32)] {
        let mut bench = Bench::new("fast_start_idle_ms=100");
        let sent = bench.write(4);
        bench.ack_with(&sent[3], |ack| ack.marks = 4);
        let estimate = |bench: &Bench| (bench.flow(0).srtt, bench.flow(0).rto);
        let before = estimate(&bench);
        bench.wait(pause);
        assert_eq!(bench.start().len(), window);
        assert_eq!(estimate(&bench), before);
    }
}

#[test]
fn backoff_codes_double_from_10_us() {
    for code in 1..=15 {
        let mut bench = Bench::new("");
        let sent = bench.write(1);
        let at_once = bench.ack_with(&sent[0], |ack| {
            ack.status = AckStatus::Brnr(Backoff::new(code));
            ack.cumulative = ack.max.previous();
            ack.refused.insert(0);
        });
        assert!(at_once.is_empty() && bench.wait(((5 * US) << code) - 1).is_empty());
        assert_eq!(bench.wait(1).len(), 1);
    }
}

#[test]
fn silent_peer_gets_the_timeout_times_the_attempts() {
    let mut setup = setup("");
    (setup.limits.timeout, setup.limits.retry_count) = (20, 2);
    let mut bench = Bench::of(&setup);
    bench.write(1);
    bench.wait(3 * (4096 << 20) - 1);
    assert_eq!(bench.completions(), []);
    bench.wait(500 * MS);
    assert_eq!(bench.completions(), [Status::RetryExceeded]);
}

#[test]
fn nak_is_discarded_like_an_ack() {
    let mut bench = measured("", &[MS]);
    let sent = bench.write(1);
    let nak = |ack: &mut Ack| (ack.status, ack.msn) = (AckStatus::Nak(Nak::Access), Serial(1));
    bench.ack_with(&sent[0], |ack| {
        nak(ack);
        (ack.cumulative, ack.max) = (Serial(2), Serial(2));
    });
    bench.rtt = 500 * MS;
    bench.ack_with(&sent[0], nak);
    assert_eq!(bench.completions(), [Status::Success]);
    bench.rtt = MS;
    bench.ack_with(&sent[0], nak);
    assert_eq!(bench.completions(), [Status::Success, Status::RemoteAccess]);
}

#[test]
fn new_hrnr_replaces_the_backoff() {
    let mut bench = Bench::new("");
    let sent = bench.write(2);
    for (packet, code) in sent.iter().zip([15, 1]) {
        bench.ack_with(packet, |ack| {
            (ack.status, ack.msn) = (AckStatus::Hrnr(Backoff::new(code)), Serial(0));
        });
    }
    assert!(!bench.wait(10 * US).is_empty());
}
