// SPDX-License-Identifier: GPL-2.0

//! What a loaded algorithm can set (6.2), and what no value that it sets can do.

use crate::bench::{setup, Bench, Sent, MTU, RTT};
use metaroce_sim::{
    endpoint::{write, Endpoint, Local},
    time::{Nanos, MS},
    trial,
};
use metaroce_transport::{
    cc::{Context, Event, Program, Words, FIRST_LOADED},
    Counter, Status,
};
use std::{cell::RefCell, rc::Rc};

/// An algorithm that is called for every event.
struct Closure<F>(F);

impl<F: Fn(Event, &mut Context)> Program for Closure<F> {
    fn handles(&self, _: Event) -> bool {
        true
    }

    fn run(&self, event: Event, words: &mut Words) {
        let mut cc = Context::read(words);
        self.0(event, &mut cc);
        cc.write(words);
    }
}

fn bench(changes: &str, algorithm: impl Fn(Event, &mut Context) + 'static) -> Bench {
    let mut setup = setup(changes);
    setup.load(Closure(algorithm));
    Bench::of(&setup)
}

fn holding(changes: &str, window: u64) -> Bench {
    bench(changes, move |_, cc| cc.control.window = window)
}

/// Starts, and acknowledges some rounds. Returns what is in flight then.
fn run(bench: &mut Bench, rounds: u32) -> Vec<Sent> {
    let first = bench.start();
    (0..rounds).fold(first, |sent, _| bench.round(&sent))
}

#[test]
fn held_window_replaces_fast_start_and_the_baseline() {
    let mut bench = holding("", 4);
    let sent = run(&mut bench, 5);
    assert_eq!(sent.len(), 4);
    let mark = |packet| bench.ack_with(packet, |ack| ack.marks = 1);
    assert_eq!(sent.iter().flat_map(mark).count(), 4);
    assert!(!bench.wait(10 * MS).is_empty());
    assert_eq!(bench.window(), 4);
    assert_eq!(bench.endpoint.counter(Counter::CcLossIgnored), 0);
    assert_eq!(bench.status().cc, Some(FIRST_LOADED));
}

#[test]
fn baseline_takes_over_a_window_that_is_let_go() {
    let mut bench = bench("", |event, cc| {
        cc.control.window = if event == Event::Start { 50 } else { 0 };
    });
    run(&mut bench, 4);
    assert!((53..=54).contains(&bench.window()), "{}", bench.window());
}

#[test]
fn window_keeps_within_the_settings_and_the_rate_hint() {
    assert_eq!(holding("qwnd_min=3", 1).start().len(), 3);
    assert_eq!(holding("", 1 << 32).start().len(), 128);
    let mut bench = holding("tx_flows=3 fwnd_max=20", u64::MAX);
    let sent = bench.start();
    assert_eq!(bench.windows(), [20; 3]);
    bench.rate = 1;
    let sent = bench.round(&sent);
    assert_eq!((bench.window(), bench.round(&sent).len()), (10, 10));
}

#[test]
fn transport_uses_as_many_flows_as_the_window_fills() {
    let windows = |changes, window| holding(changes, window).windows();
    assert_eq!(windows("tx_flows=4", 4), [4, 0, 0, 0]);
    assert_eq!(windows("tx_flows=4", 25), [9, 8, 8, 0]);
    assert_eq!(windows("tx_flows=4 fwnd_max=2", 5), [2, 2, 1, 0]);

    let mut setup = setup("tx_flows=2");
    setup.link.ports = 0b11;
    setup.load(Closure(|_, cc: &mut Context| cc.control.window = 4));
    assert_eq!(Bench::of(&setup).windows(), [2, 2, 0, 0]);
}

#[test]
fn weights_divide_the_window() {
    for (weights, expected) in [
        ([1000, 3000, 0, 2000], [11, 31, 0, 21]),
        ([1, 1, 1, u64::MAX], [2, 2, 9, 50]),
        ([0; 4], [16, 16, 16, 15]),
        ([0, 0, 7, 0], [0, 0, 50, 0]),
    ] {
        let mut bench = bench("tx_flows=4 fwnd_max=50", move |event, cc| {
            (cc.control.window, cc.control.flows) = (63, 4);
            if event == Event::Flow {
                cc.control.flow_weight = weights[cc.flow.number as usize];
            }
        });
        let mut sent = bench.start();
        for _ in 0..4 {
            sent = bench.round(&sent);
            assert!(bench.status().in_flight <= 63);
        }
        assert_eq!(bench.windows(), expected, "{weights:?}");
    }
}

#[test]
fn rerouted_flow_drains_and_takes_another_port() {
    let mut bench = bench("", |event, cc| {
        cc.control.window = 4;
        cc.control.flow_reroute = (event == Event::Ack).into();
    });
    let first = bench.start();
    assert!(bench.round(&first[..3]).is_empty());
    let second = bench.ack(&first[3]);
    assert_ne!(second[0].steering.port, first[0].steering.port);
}

#[test]
fn round_ends_although_the_window_grows_with_each_ack() {
    let mut bench = bench("", |event, cc| match event {
        Event::Start => cc.control.window = 4,
        Event::Ack => cc.control.window += cc.event.packets,
        Event::Round => cc.control.rate = 1 << 50,
        _ => {}
    });
    run(&mut bench, 1);
    assert_eq!(
        (bench.window(), bench.status().pacing_rate),
        (8, Some(1 << 50))
    );
}

/// An algorithm with a large window, at this rate.
fn pacing(rate: u64) -> Bench {
    bench("rto_max_ms=2000 rto_min_us=1000000", move |_, cc| {
        (cc.control.window, cc.control.rate) = (100, rate);
    })
}

/// A packet in each millisecond.
const RATE: u64 = 8 * 1000 * MTU as u64;

#[test]
fn pacing_spaces_packets_by_their_payload() {
    let mut bench = pacing(RATE);
    assert_eq!(bench.start().len(), 1);
    assert_eq!(bench.wait(MS - 1).len(), 0);
    assert_eq!(bench.wait(20 * MS + 1).len(), 21);

    let mut bench = pacing(RATE);
    let (now, length) = (bench.now, MTU / 8);
    for id in 0..50 {
        bench
            .endpoint
            .post(now, 0, write(length), Local::new(id, length));
    }
    assert_eq!(bench.flight().len() + bench.wait(2 * MS).len(), 17);
}

#[test]
fn late_timer_costs_no_rate_but_a_pause_earns_none() {
    let sent_after = |posted: u32, pause: Nanos| {
        let mut bench = pacing(RATE);
        bench.write(posted);
        bench.now += pause;
        let (now, length) = (bench.now, 50 * MTU);
        bench
            .endpoint
            .post(now, 0, write(length), Local::new(1, length));
        bench.flight().len() + bench.flight().len()
    };
    assert_eq!((sent_after(2, 3 * MS), sent_after(1, 3 * MS)), (3, 1));
}

#[test]
fn no_rate_stalls_a_queue_pair() {
    let mut bench = pacing(1);
    let mut sent = bench.write(5);
    sent.extend(bench.wait(200 * MS));
    assert_eq!(sent.len(), 5);
    bench.now += RTT;
    bench.ack(&sent[4]);
    assert_eq!(bench.completions(), [Status::Success]);
}

#[test]
fn unloaded_algorithm_gives_way_to_the_default() {
    let mut setup = setup("");
    setup.config.settings.cc = FIRST_LOADED;
    assert_eq!(Bench::of(&setup).status().cc, Some(0));
}

#[test]
fn only_those_that_ask_for_the_aggregate_window_share_it() {
    let device = Rc::default();
    let connect = |number, aggregate| {
        let mut setup = setup("");
        setup.config.local_qp = number;
        setup.load(Closure(move |_, cc: &mut Context| {
            cc.control.aggregate = aggregate
        }));
        Endpoint::new(MS, &setup, Rc::clone(&device))
    };
    let is_bound = |endpoint: &Endpoint| endpoint.status().aggregate_window.is_some();
    let ends = [connect(10, 0), connect(11, 0), connect(12, 1)];
    assert_eq!(ends.each_ref().map(is_bound), [false; 3]);
    assert!(is_bound(&connect(13, 1)) && is_bound(&ends[2]));
}

/// Writes extreme and random values to everything, its signals too.
struct Hostile(RefCell<fastrand::Rng>);

impl Program for Hostile {
    fn handles(&self, _: Event) -> bool {
        true
    }

    fn run(&self, _: Event, words: &mut Words) {
        let rng = &mut *self.0.borrow_mut();
        for word in words.iter_mut() {
            *word = match rng.u8(..12) {
                0 | 1 => 0,
                2 => rng.u64(1..40),
                3 => rng.u64(..) >> rng.u32(..64),
                4 => u64::MAX >> (8 * rng.u32(..8)),
                _ => *word,
            };
        }
        // The slowest pace would outlast a trial's patience, so it is rare.
        let mut cc = Context::read(words);
        if cc.control.rate != 0 && rng.u16(..1000) != 0 {
            cc.control.rate |= 1 << 28;
        }
        cc.write(words);
    }
}

/// The trials check every packet against the wire's rules, every byte, and progress.
#[test]
fn hostile_algorithm_breaks_no_trial() {
    let failed = Vec::from_iter((0..250).filter(|&seed| {
        let hostile = || Hostile(fastrand::Rng::with_seed(seed).into());
        std::panic::catch_unwind(|| trial::run_with(seed, None, |it| it.load(hostile()))).is_err()
    }));
    assert!(failed.is_empty(), "the seeds {failed:?} failed");
}
