// SPDX-License-Identifier: GPL-2.0

//! Rate hints, in both directions (6.3, 8.2.1, 8.5.8).

use std::rc::Rc;

use crate::bench::{setup, Bench, Sent, LINK_GBPS, RTT};
use metaroce_sim::endpoint::Endpoint;
use metaroce_sim::time::{MS, US};
use metaroce_transport::Counter;

/// A connection with a full window, whose limit is ten packets for each Gb/s of `rate`. Its first
/// packet has been acknowledged, with no effect on the window.
fn limited(settings: &str, rate: u16) -> (Bench, Vec<Sent>) {
    let mut bench = Bench::new(settings);
    bench.rate = rate;
    let first = bench.write(1);
    bench.ack(&first[0]);
    let sent = bench.start();
    (bench, sent)
}

/// The same, with a window that fast start has filled to `window` before the hint comes.
fn overshot(settings: &str, window: u32, rate: u16) -> (Bench, Vec<Sent>) {
    let (mut bench, sent) = limited(&format!("{settings} initial_window={window}"), 0);
    bench.rate = rate;
    // An ack that covers nothing new, and so carries only the hint.
    bench.ack_with(&sent[0], |ack| ack.cumulative = ack.cumulative.previous());
    assert_eq!(bench.window(), window);
    (bench, sent)
}

fn limit(bench: &Bench) -> Option<u32> {
    bench.status().window_max
}

#[test]
fn limit_is_gamma_times_the_rate_times_the_delay() {
    assert_eq!(limit(&limited("", 0).0), None);
    assert_eq!(limit(&limited("", 3).0), Some(30));
    assert_eq!(limit(&limited("gamma=2", 3).0), Some(60));
    assert_eq!(limit(&limited("gamma=1.5 omega_us=65.536", 3).0), Some(54));
}

#[test]
fn limit_is_at_least_the_minimum_window() {
    assert_eq!(limit(&limited("qwnd_min=15", 1).0), Some(15));
}

#[test]
fn hint_is_lowered_to_the_own_link() {
    assert_eq!(
        limit(&limited("", 4 * LINK_GBPS).0),
        Some(10 * u32::from(LINK_GBPS))
    );
}

#[test]
fn hint_of_zero_keeps_the_limit() {
    let (mut bench, mut sent) = limited("initial_window=4 epsilon=100", 2);
    bench.rate = 0;
    for _ in 0..5 {
        sent = bench.round(&sent);
    }
    assert_eq!((limit(&bench), sent.len()), (Some(20), 20));
}

#[test]
fn window_grows_up_to_the_hint() {
    let (mut bench, mut sent) = limited("initial_window=4 epsilon=100", 2);
    for _ in 0..5 {
        sent = bench.round(&sent);
    }
    assert_eq!((bench.window(), sent.len()), (20, 20));
    assert!(bench.endpoint.counter(Counter::QwndAtMax) > 0);
}

#[test]
fn window_above_the_limit_is_halved() {
    let (mut bench, sent) = overshot("", 20, 1);
    bench.round(&sent[..12]);
    assert_eq!(
        (
            bench.window(),
            bench.endpoint.counter(Counter::RcnReductions)
        ),
        (14, 6)
    );
}

#[test]
fn window_above_twice_the_limit_waits() {
    let (mut bench, sent) = overshot("", 50, 1);
    for (acked, packet) in (1..).zip(&sent[..30]) {
        assert!(bench.round(&[*packet]).is_empty());
        assert_eq!(bench.window(), 50 - acked);
    }
    bench.round(&sent[30..32]);
    assert_eq!(bench.window(), 19);
}

#[test]
fn window_settles_at_the_limit() {
    for window in [4, 100] {
        let (mut bench, mut sent) = overshot("gamma=1.5", window, 2);
        for _ in 0..40 {
            sent = bench.round(&sent);
        }
        assert_eq!(sent.len(), 30);
    }
}

#[test]
fn marks_add_nothing_to_a_reduction() {
    let (mut bench, sent) = overshot("beta=1", 20, 1);
    bench.ack_with(&sent[3], |ack| ack.marks = 4);
    assert_eq!(bench.window(), 18);
}

#[test]
fn round_trip_enters_the_limit_after_the_reduction() {
    let (mut bench, sent) = overshot("rtt_gain_qp=0", 20, 1);
    bench.rtt = 4 * RTT;
    bench.ack(&sent[3]);
    assert_eq!((bench.window(), limit(&bench)), (18, Some(40)));
    bench.rtt = RTT;
    bench.ack(&sent[7]);
    assert_eq!((bench.window(), limit(&bench)), (18, Some(10)));
}

#[test]
fn low_flows_keep_the_floor() {
    let (mut bench, sent) = overshot("fwnd_floor=15", 20, 1);
    bench.round(&sent);
    assert_eq!(bench.window(), 15);

    // Flow 3 is protected while the window exceeds 15, and flow 4 is not at 20.
    let (mut bench, mut sent) = overshot("tx_flows=8 fwnd_floor=5", 32, 1);
    for _ in 0..20 {
        sent = bench.round(&sent);
    }
    assert_eq!(bench.windows(), [4, 4, 4, 4, 0, 0, 0, 0]);
    assert_eq!(bench.endpoint.counter(Counter::RcnFlowsClosed), 4);
}

/// The desired rates during fast start and after it, with 30 packets in `rtt`.
fn desired(rtt: u64) -> (u32, u32) {
    let mut bench = Bench::new("initial_window=30");
    let sent = bench.start();
    bench.rtt = rtt;
    (sent[0].data.rate, bench.round(&sent[..20])[0].data.rate)
}

#[test]
fn desired_rate_follows_the_window() {
    assert_eq!(desired(RTT), (LINK_GBPS.into(), 3));
}

#[test]
fn desired_rate_is_clamped() {
    assert_eq!(
        [US, 10 * MS].map(|rtt| desired(rtt).1),
        [LINK_GBPS.into(), 1]
    );
}

#[test]
fn senders_share_the_link() {
    let mut benches = [(); 3].map(|()| Bench::new(""));
    let device = Rc::default();
    let shares = benches.each_mut().map(|bench| {
        bench.endpoint = Endpoint::new(bench.now, &setup(""), Rc::clone(&device));
        bench.answer(0, 1).rate
    });
    assert_eq!(shares, [100, 50, 34]);
    benches[2].answer(1, 0);
    assert_eq!(benches[0].answer(1, 1).rate, 50);
    benches[0].wait(10 * MS);
    assert_eq!(benches[0].answer(2, 1).rate, 100);
}
