// SPDX-License-Identifier: GPL-2.0

//! How queue pairs and flows take turns (7.2).

use crate::bench::{data_of, setup, Bench, MTU, RTT};
use metaroce_sim::endpoint::{write, Event, Local};
use metaroce_sim::fabric::{LinkSpec, Topology};
use metaroce_sim::time::{SECOND, US};
use metaroce_sim::world::{Nic, World};

const LENGTH: u32 = 10_000 * MTU;

/// Starts a long write on a queue pair with each of these settings, and returns how many of the
/// first `packets` to be placed belong to each.
fn shares(settings: &[&str], packets: usize) -> Vec<usize> {
    let link = LinkSpec {
        mbps: 10_000,
        delay: US,
        buffer: u64::MAX,
        ecn: None,
        trim: false,
    };
    let topology = Topology {
        planes: 1,
        leaves: 1,
        hosts_per_leaf: 2,
        spines: 1,
        nic: link,
        switch: link,
    };
    let mut world = World::new(topology, Nic::default(), SECOND, 0);
    let connect = |own| world.connect(0, 1, &setup(&format!("rate_hints=off {own}")));
    for end in settings.iter().map(connect).collect::<Vec<_>>() {
        world.act(end, |it, now| {
            it.post(now, 0, write(LENGTH), Local::new(0, LENGTH))
        });
    }
    let mut shares = vec![0; settings.len()];
    let events = std::iter::from_fn(|| world.next_event(2 * SECOND));
    let placed = events.filter(|(_, event)| matches!(event, Event::Placed(..)));
    placed
        .take(packets)
        .for_each(|(end, _)| shares[end / 2] += 1);
    shares
}

#[test]
fn more_flows_earn_no_more_turns() {
    let shares = shares(&["tx_flows=16 initial_window=512", "tx_flows=1"], 400);
    assert!(shares.iter().all(|share| *share > 160), "{shares:?}");
}

#[test]
fn each_of_many_queue_pairs_gets_its_turn() {
    let shares = shares(&[""; 200], 200 * 128);
    assert!(shares.iter().all(|share| *share >= 32), "{shares:?}");
}

#[test]
fn short_messages_in_a_row_keep_to_one_flow() {
    let changes_of_flow = |length, pause| {
        let mut bench = Bench::new("tx_flows=4 initial_window=32 fast_start_burst=8");
        let mut sent = bench.write(64);
        while !sent.is_empty() {
            sent = bench.round(&sent);
        }
        let post = |_| {
            bench.now += pause;
            data_of(bench.post(0, write(length)))[0].steering.flow
        };
        let flows = Vec::from_iter((0..6).map(post));
        flows.windows(2).filter(|it| it[0] != it[1]).count()
    };
    assert_eq!((changes_of_flow(4, 0), changes_of_flow(MTU, 0)), (1, 5));
    assert_eq!(changes_of_flow(4, 3 * RTT), 3, "with overdue acks");
}
