// SPDX-License-Identifier: GPL-2.0

//! The first few hundred seeds. `make sim-trials` runs many more.

use metaroce_sim::trial::{campaign, run, WRAPS};

/// The rare branches that these seeds must reach, lest a change to the plans make them tame.
const COUNTERS: [&str; 18] = [
    "ack_stale",
    "ack_too_old",
    "brnr_probes",
    "cnp_received",
    "drop_hold_limit",
    "drop_no_memory",
    "held",
    "hrnr_received",
    "nak_access_received",
    "nak_flow_received",
    "nak_invalid_received",
    "path_failovers",
    "path_recoveries",
    "rcn_reductions",
    "retransmits_tail",
    "retransmits_timeout",
    "retransmits_trim",
    "rnr_cancels_received",
];

#[test]
fn seeds_pass_and_cross_every_wrap() {
    let report = campaign(0..600, 2, 5);
    assert!(report.failures.is_empty(), "{:#?}", report.failures);
    for name in WRAPS.iter().chain(&COUNTERS) {
        assert!(report.reached.contains_key(name), "{name} was not reached");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert_eq!(run(seed, None), run(seed, None));
        assert_ne!(run(seed, None), run(seed + 1, None));
    }
}

/// A taste of what `make fuzz` does, without its guidance.
#[test]
fn random_tampering_harms_no_connection() {
    for seed in 0..2000 {
        let mut input = [0; 2000];
        fastrand::Rng::with_seed(seed).fill(&mut input);
        let result = std::panic::catch_unwind(|| metaroce_sim::tamper::run(&input));
        assert!(result.is_ok(), "seed {seed}");
    }
}
