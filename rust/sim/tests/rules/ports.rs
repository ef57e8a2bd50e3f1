// SPDX-License-Identifier: GPL-2.0

//! Several ports: the first assignment of flows, and failover (7.5).

use crate::bench::{on_flow, setup, Bench, Sent};
use metaroce_sim::time::{MS, US};
use metaroce_transport::Counter;

/// How many packets took each of four paths.
fn by_path(sent: &[Sent]) -> [usize; 4] {
    [0, 1, 2, 3].map(|path| {
        sent.iter()
            .filter(|packet| packet.steering.path == path)
            .count()
    })
}

fn with_paths(settings: &str, paths: u8, qp: u32) -> Bench {
    let mut setup = setup(settings);
    (setup.link.ports, setup.config.local_qp) = ((1 << paths) - 1, qp);
    Bench::of(&setup)
}

#[test]
fn flows_are_spread_evenly() {
    assert_eq!(by_path(&with_paths("tx_flows=7", 4, 1).start()), [8; 4]);
}

#[test]
fn first_port_differs_between_queue_pairs() {
    let firsts = (0..400).flat_map(|qp| with_paths("", 4, qp).write(1));
    let counts = by_path(&Vec::from_iter(firsts));
    assert!(
        counts.iter().all(|count| (70..130).contains(count)),
        "{counts:?}"
    );
}

/// A connection on four paths, whose path 1 fails with a flight outstanding on each.
fn without_path_1(qp: u32) -> (Bench, Vec<Sent>) {
    let mut bench = with_paths("tx_flows=1", 4, qp);
    let sent = bench.start();
    let now = bench.now;
    bench.endpoint.set_ports(now, 0b1101);
    (bench, sent)
}

#[test]
fn flows_leave_a_local_port_that_fails() {
    let (mut bench, sent) = without_path_1(1);
    let moved = sent
        .iter()
        .find(|packet| packet.steering.path == 1)
        .unwrap()
        .steering
        .flow;
    let next = bench.round(&sent);
    assert!(by_path(&next)[1] == 0 && !on_flow(&next, moved).is_empty());
    assert_eq!(bench.endpoint.counter(Counter::PathFailovers), 1);
}

#[test]
fn failover_spreads_over_the_other_ports() {
    let mut counts = [0; 4];
    for qp in 0..300 {
        let (bench, sent) = without_path_1(qp);
        let moved = sent
            .iter()
            .find(|packet| packet.steering.path == 1)
            .unwrap()
            .steering
            .flow;
        counts[usize::from(bench.flow(moved).path)] += 1;
    }
    assert!(
        [0, 2, 3]
            .iter()
            .all(|path| (70..130).contains(&counts[*path])),
        "{counts:?}"
    );
}

#[test]
fn remote_port_goes_down_at_once_and_up_after_the_debounce() {
    let mut bench = with_paths("tx_flows=1 port_debounce_us=1000", 2, 1);
    let mut sent = bench.start();
    // The pause before each round, the ports that its acks report, and whether port 1 is then used.
    let steps = [
        (0, 0b11, true),
        (0, 0b01, false),
        (0, 0b11, false),
        (900, 0b11, false),
        (200, 0b11, true),
    ];
    for (pause, ports, used) in steps {
        assert!(bench.wait(pause * US).is_empty());
        bench.ports = ports;
        sent = bench.round(&sent);
        if used {
            // A flow comes back once it is empty.
            sent = bench.round(&sent);
        }
        assert_eq!(by_path(&sent)[1] != 0, used, "{pause} {ports}");
    }
}

#[test]
fn silent_flow_tries_new_ports_and_then_another_path() {
    let mut bench = with_paths("port_migration_limit=2 default_rtt_us=100", 2, 1);
    let first = bench.write(1)[0].steering;
    let tries = Vec::from_iter(bench.wait(7 * MS).iter().map(|packet| packet.steering));
    assert_eq!(
        Vec::from_iter(tries.iter().map(|t| t.path == first.path)),
        [true, true, false]
    );
    assert!(first.port != tries[0].port && tries[0].port != tries[1].port);
}
