// SPDX-License-Identifier: GPL-2.0

//! The targets for throughput and fairness. Time is simulated, so the figures are exact.

use metaroce_sim::experiments::algorithms::{against_baseline, Bottleneck};
use metaroce_sim::experiments::collectives::Collective;
use metaroce_sim::experiments::datacentre::{burst, incast, topology};
use metaroce_sim::experiments::lab::{lossy_link, lossy_start, outage, planes, unequal_paths};
use metaroce_sim::experiments::sharing::{self, BesideCubic};
use metaroce_sim::experiments::with;
use metaroce_sim::time::{MS, US};
use metaroce_transport::{Counter, Settings};

const DEFAULT: &Settings = &Settings::DEFAULT;

#[test]
fn an_incast_is_busy_and_fair() {
    for hints in ["rate_hints=on", "rate_hints=off"] {
        let result = incast(&with(DEFAULT, hints));
        let is_good = result.busy >= 0.95 && result.fairness >= 0.95 && result.dropped < 0.01;
        assert!(is_good, "{hints}: {result:?}");
    }
}

#[test]
fn a_first_flight_that_is_lost_is_soon_repaired() {
    let slowest = |change| burst(&with(DEFAULT, change), 64 << 10).into_iter().max();
    assert!(slowest("trimming=on") < slowest("trimming=off"));
    assert!(slowest("trimming=off") < Some(MS));
}

#[test]
fn random_loss_costs_little() {
    for (rtt, loss, least) in [
        (MS, 0.01, 0.97),
        (MS, 0.1, 0.9),
        (20 * MS, 0.001, 0.9),
        (20 * MS, 0.01, 0.9),
        (20 * MS, 0.1, 0.8),
    ] {
        let (share, _) = lossy_link(DEFAULT, rtt, loss);
        assert!(share >= least, "{share} at {loss} and {rtt} ns");
    }
}

#[test]
fn no_start_takes_random_loss_for_congestion() {
    for seed in 0..100 {
        let share = lossy_start(DEFAULT, 0.1, seed);
        assert!(share >= 0.9, "{share} with seed {seed}");
    }
}

#[test]
fn a_fast_fabric_repairs_heavy_loss_without_timeouts() {
    let timing = Collective::AllReduce.run(topology(1, 400), 0.1, DEFAULT, 24);
    assert!(timing.world.total(Counter::Retransmits) > 10_000);
    assert_eq!(timing.world.total(Counter::Timeouts), 0);
}

#[test]
fn planes_add_up() {
    for count in [4, 8] {
        assert!(planes(DEFAULT, count) >= 0.92, "{count} planes");
    }
}

#[test]
fn a_dead_plane_is_left_and_used_again() {
    let result = outage(DEFAULT, 100, 1);
    let is_good = result.during >= 0.9 && result.gap <= 50 * MS && result.after >= 0.95;
    assert!(is_good, "{result:?}");
}

#[test]
fn a_healed_plane_gets_a_share_of_a_small_window() {
    for (mbps, plane) in (0..16).map(|case| (8 + 4 * (case / 4), case as usize % 4)) {
        let result = outage(DEFAULT, mbps, plane);
        assert!(
            result.after >= 0.9,
            "{mbps} Mb/s, plane {plane}: {result:?}"
        );
    }
}

#[test]
fn unequal_paths_are_filled() {
    for seed in 0..5 {
        assert!(unequal_paths(DEFAULT, seed) >= 0.85, "seed {seed}");
    }
}

#[test]
fn swift_keeps_a_deep_queue_short() {
    let (share, rtt) = lossy_link(&with(DEFAULT, "cc=swift"), MS, 0.0);
    assert!(share >= 0.9 && rtt <= 5 * MS, "{share} at {rtt} ns");
}

#[test]
fn the_default_takes_no_more_than_its_share_from_the_baseline() {
    use Bottleneck::*;

    for (bottleneck, least) in [
        (Datacentre, 0.45),
        (Marking, 0.45),
        (Shallow, 0.05),
        (Deep, 0.1),
    ] {
        let share = against_baseline(DEFAULT, bottleneck);
        assert!((least..0.55).contains(&share), "{bottleneck:?}: {share}");
    }
}

#[test]
fn one_destination_does_not_delay_another() {
    assert!(sharing::beside_a_dark_host(DEFAULT) < 2 * MS);
    assert!(sharing::beside_a_slow_host(DEFAULT) >= 0.95);
}

#[test]
fn a_long_path_is_filled() {
    let rate = |qps| sharing::write_rate(DEFAULT, 20 * MS, qps, (1, 64));
    assert!(rate(480) >= 9.0 * rate(48));
    let bits = sharing::write_rate(DEFAULT, 300 * MS, 1, (4, 64 << 10)) * f64::from(8 << 16);
    assert!(bits >= 6e6, "{bits}");
}

#[test]
fn cubic_keeps_its_share() {
    for (qps, mtu) in [(1, 4096), (8, 4096), (1, 1024), (8, 1024)] {
        let usage = BesideCubic {
            qps,
            mtu,
            ..BesideCubic::LAB
        }
        .run(DEFAULT);
        assert!(
            usage.ours.min(usage.tcp) >= 0.25 && usage.dropped <= 0.05,
            "{qps} at {mtu}: {usage:?}"
        );
    }
}

#[test]
fn a_policer_is_obeyed() {
    for rtt in [100 * US, MS, 4 * MS] {
        let usage = sharing::policed(DEFAULT, rtt);
        assert!(
            usage.ours >= 0.85 && usage.dropped <= 0.05,
            "{rtt} ns: {usage:?}"
        );
    }
}

#[test]
fn many_senders_share_a_shallow_queue() {
    for (hosts, qps, queue) in [(8, 1, 20), (8, 1, 32), (1, 4000, 20)] {
        let usage = sharing::converging(DEFAULT, hosts, qps, queue);
        assert!(
            usage.ours >= 0.9 && usage.dropped <= 0.05,
            "{hosts} x {qps}, queue of {queue}: {usage:?}"
        );
    }
}
