// SPDX-License-Identifier: GPL-2.0

//! The targets for throughput and fairness. Time is simulated, so the figures are exact.

mod scenarios;

use metaroce_sim::experiments::{Figures, Outcome};
use metaroce_sim::time::MS;
use scenarios::run;

/// Those of the first workload.
fn first(mut outcome: Outcome) -> Figures {
    outcome.workloads.swap_remove(0)
}

#[test]
fn an_incast_is_busy_and_fair() {
    for variant in ["default", "rate_hints=off"] {
        let result = run("incast", variant, &[]);
        let figures = &result.workloads[0];
        let is_good = figures.of_ideal >= 0.95 && figures.fairness >= Some(0.95);
        assert!(is_good && result.dropped < 0.01, "{variant}: {result:?}");
    }
}

#[test]
fn a_first_flight_that_is_lost_is_soon_repaired() {
    let slowest = |variant| first(run("trimming", variant, &["workload.size=64KiB"])).time;
    assert!(slowest("trim") < slowest("drop"));
    assert!(slowest("drop") < Some(MS));
}

#[test]
fn random_loss_costs_little() {
    for (rtt, loss, least) in [
        ("1 ms", "1%", 0.97),
        ("1 ms", "10%", 0.9),
        ("20 ms", "0.1%", 0.9),
        ("20 ms", "1%", 0.9),
        ("20 ms", "10%", 0.8),
    ] {
        let change = format!("link.access.loss={loss}");
        let share = first(run("random-loss", rtt, &[&change])).of_ideal;
        assert!(share >= least, "{share} at {loss} and {rtt}");
    }
}

#[test]
fn no_start_takes_random_loss_for_congestion() {
    for seed in 0..100 {
        let changes = [
            &format!("seed={seed}"),
            "duration=2s",
            "link.access.loss=10%",
            "workload.connect=at-start",
            // Acks come unevenly.
            "event={ at = 0, to = 'host0', jitter = '80us' }",
        ];
        let share = first(run("random-loss", "1 ms", &changes)).of_ideal;
        assert!(share >= 0.9, "{share} with seed {seed}");
    }
}

#[test]
fn a_fast_fabric_repairs_heavy_loss_without_timeouts() {
    let changes = [
        "link.last.loss=10%",
        "workload.hosts=host0-15",
        "workload.size=32MiB",
    ];
    let result = run("loss", "all-reduce", &changes);
    assert!(result.retransmits > 10_000);
    assert_eq!(result.timeouts, 0);
}

#[test]
fn planes_add_up() {
    for planes in ["topology.planes=4", "topology.planes=8"] {
        let share = first(run("four-planes", "", &[planes])).of_ideal;
        assert!(share >= 0.92, "{share} with {planes}");
    }
}

/// The figures between two times, when a plane silently drops everything from 1 to 3 s.
fn outage(mbps: u64, plane: u64, [from, until]: [&str; 2]) -> Figures {
    let event = |at, action| format!("{{ at = '{at}', plane = {plane}, action = '{action}' }}");
    let changes = [
        format!("link.path.rate={mbps}Mb/s"),
        format!(
            "event=[{}, {}]",
            event("1s", "fail"),
            event("3s", "restore")
        ),
        format!("warm_up={from}"),
        format!("duration={until}"),
    ];
    first(run("four-planes", "", &changes.each_ref().map(|it| &**it)))
}

#[test]
fn a_dead_plane_is_left_and_used_again() {
    let during = outage(100, 1, ["1s", "3001ms"]);
    assert!(during.of_ideal >= 0.9 * 0.75, "{during:?}");
    assert!(during.of_ideal <= 0.76, "{during:?}");
    let gap = outage(100, 1, ["0s", "4500ms"]).longest_gap.unwrap();
    assert!(gap <= 50 * MS, "{gap} ns");
    let after = outage(100, 1, ["4s", "4500ms"]);
    assert!(after.of_ideal >= 0.95, "{after:?}");
}

#[test]
fn a_dead_spine_is_not_taken_for_congestion() {
    for seed in 0..5 {
        let it = first(run("spine-failure", "MetaRoCE", &[&format!("seed={seed}")]));
        assert!(it.of_ideal >= 0.55, "{} with seed {seed}", it.of_ideal);
    }
}

#[test]
fn a_healed_plane_gets_a_share_of_a_small_window() {
    for (mbps, plane) in (0..16).map(|case| (8 + 4 * (case / 4), case % 4)) {
        let after = outage(mbps, plane, ["4s", "4500ms"]).of_ideal;
        assert!(after >= 0.9, "{mbps} Mb/s, plane {plane}: {after}");
    }
}

#[test]
fn unequal_paths_are_filled() {
    for seed in 0..5 {
        let share = first(run("unequal-paths", "", &[&format!("seed={seed}")])).of_ideal;
        assert!(share >= 0.85, "{share} with seed {seed}");
    }
}

#[test]
fn swift_keeps_a_deep_queue_short() {
    let it = first(run("algorithms/lossy-path", "no loss, 1 ms", &["cc=swift"]));
    assert!(it.of_ideal >= 0.9 && it.rtt.unwrap() <= 5 * MS, "{it:?}");
}

#[test]
fn the_default_takes_no_more_than_its_share_from_the_baseline() {
    for (bottleneck, least) in [
        ("400 Gb/s with ECN", 0.45),
        ("200 Mb/s with ECN", 0.45),
        ("50-packet queue", 0.05),
        ("1,000-packet queue", 0.1),
    ] {
        let both = run("algorithms/beside-baseline", bottleneck, &["cc=tolerant"]).workloads;
        let share = both[0].mbps / (both[0].mbps + both[1].mbps);
        assert!((least..0.55).contains(&share), "{bottleneck}: {share}");
    }
}

#[test]
fn one_destination_does_not_delay_another() {
    let healthy = &run("sharing/dark-host", "", &[]).workloads[1];
    assert!(healthy.percentile(100).unwrap() < 2 * MS);
    let alone = &run("sharing/slow-host", "", &[]).workloads[1];
    assert!(alone.of_ideal >= 0.95, "{alone:?}");
}

#[test]
fn a_long_path_is_filled() {
    let figures = |variant| first(run("sharing/long-path", variant, &[]));
    let [few, many] = ["48 QPs", "480 QPs"].map(|it| figures(it).messages.len());
    assert!(few > 0 && many >= 9 * few, "{few} and {many}");
    let mbps = figures("300 ms").mbps;
    assert!(mbps >= 6.0, "{mbps}");
}

#[test]
fn cubic_keeps_its_share() {
    for variant in [
        "1 beside 1",
        "8 beside 1",
        "1 beside 1, MTU 1024",
        "8 beside 1, MTU 1024",
    ] {
        let result = run("cubic/crowds", variant, &[]);
        let is_fair = result.workloads.iter().all(|it| it.of_ideal >= 0.25);
        assert!(is_fair && result.dropped <= 0.05, "{variant}: {result:?}");
    }
}

fn assert_uses(name: &str, variant: &str, least: f64) {
    let result = run(name, variant, &[]);
    let is_good = result.workloads[0].of_ideal >= least && result.dropped <= 0.05;
    assert!(is_good, "{variant}: {result:?}");
}

#[test]
fn a_policer_is_obeyed() {
    for rtt in ["100 us", "1 ms", "4 ms"] {
        assert_uses("sharing/policer", rtt, 0.85);
    }
}

#[test]
fn many_senders_share_a_shallow_queue() {
    for variant in [
        "8 x 1, queue of 20",
        "8 x 1, queue of 32",
        "1 x 4000, queue of 20",
    ] {
        assert_uses("sharing/converging", variant, 0.9);
    }
}
