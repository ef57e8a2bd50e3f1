// SPDX-License-Identifier: GPL-2.0

//! Which flow's window changes, and when none does (6.1.2, 7.4).

use crate::bench::{on_flow, Bench, RTT};
use metaroce_transport::Counter;

#[test]
fn ack_ends_fast_start_if_data_waits() {
    let mut bench = Bench::new("");
    let sent = bench.start_slowly(8);
    assert!(bench.status().fast_start);
    assert!(bench.ack(&sent[7]).len() <= 9);
    assert!(!bench.status().fast_start);
}

#[test]
fn window_that_is_not_full_does_not_grow() {
    let mut bench = Bench::new("initial_window=8 epsilon=4");
    let sent = bench.write(8);
    bench.round(&sent);
    let window = bench.window();
    for _ in 0..100 {
        let sent = bench.write(2);
        bench.round(&sent);
    }
    assert_eq!(bench.window(), window);
}

#[test]
fn last_flow_stays_open_at_the_minimum() {
    let mut bench = Bench::new("tx_flows=2 initial_window=8 beta=1");
    let sent = bench.start();
    let released = [7, 3].map(|last| bench.ack_with(&sent[last], |ack| ack.marks = 4).len());
    assert_eq!(bench.windows(), [1, 0]);
    assert_eq!(bench.endpoint.counter(Counter::QwndAtMin), 1);
    assert_eq!(released, [0, 1]);
}

#[test]
fn slow_flow_passes_up_the_increase() {
    for (skip, grown) in [("on", 4), ("off", 5)] {
        let shape = "tx_flows=2 initial_window=8 epsilon=100";
        let mut bench = Bench::new(&format!("{shape} skip_slow_flows={skip}"));
        let sent = bench.start();
        bench.ack(&sent[0]);
        bench.rtt = 2 * RTT;
        bench.ack(&sent[4]);
        assert_eq!(bench.windows(), [5, grown]);
    }
}

#[test]
fn new_flow_takes_the_increases_up_to_a_burst() {
    let mut bench = Bench::new("tx_flows=2 initial_window=4 epsilon=100 average_window=3");
    let mut sent = bench.start();
    for expected in [
        [5, 0],
        [6, 0],
        [7, 0],
        [7, 1],
        [7, 2],
        [7, 3],
        [7, 4],
        [8, 4],
    ] {
        let released = bench.ack(&sent.remove(0));
        assert_eq!(bench.windows(), expected);
        sent.extend(on_flow(&released, 0));
    }
}

#[test]
fn reopened_flow_takes_a_new_port() {
    let mut bench = Bench::new("tx_flows=2 initial_window=8 beta=1 epsilon=100 average_window=2");
    let sent = bench.start();
    bench.ack_with(&sent[7], |ack| ack.marks = 4);
    assert_eq!(bench.windows(), [4, 0]);
    let reopened = on_flow(&bench.round(&sent[..4]), 1);
    assert_ne!(reopened[0].steering.port, sent[7].steering.port);
}
