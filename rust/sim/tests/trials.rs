// SPDX-License-Identifier: GPL-2.0

//! The first thousand seeds. `make sim-trials` runs many more.

use metaroce_sim::trial::{campaign, run, WRAPS};

/// The rare branches that these seeds must reach, lest a change to the plans make them tame.
const COUNTERS: [&str; 27] = [
    "ack_stale",
    "ack_too_old",
    "brnr_probes",
    "cnp_received",
    "drop_hold_limit",
    "drop_no_memory",
    "drop_uc_no_receive",
    "drop_uc_not_present",
    "drop_uc_sequence",
    "duplicates",
    "held",
    "hrnr_received",
    "implied_nak_seq_err",
    "nak_access_received",
    "nak_flow_received",
    "nak_invalid_received",
    "packet_seq_err",
    "page_fault",
    "path_failovers",
    "path_recoveries",
    "rcn_reductions",
    "retransmits_tail",
    "retransmits_timeout",
    "retransmits_trim",
    "rnr_cancels_received",
    "rnr_nak_retry_err",
    "rp_cnp_handled",
];

#[test]
fn seeds_pass_and_cross_every_wrap() {
    let report = campaign(0..1000, 2, 5);
    assert!(report.failures.is_empty(), "{:#?}", report.failures);
    for name in WRAPS.iter().chain(&COUNTERS) {
        assert!(report.reached.contains_key(name), "{name} was not reached");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in (0..1000).step_by(100) {
        assert_eq!(run(seed, None), run(seed, None));
        assert_ne!(run(seed, None), run(seed + 1, None));
    }
}

/// A taste of what `make fuzz` does, without its guidance.
#[test]
fn random_tampering_harms_no_connection() {
    for seed in 0..5000 {
        let mut input = [0; 2000];
        fastrand::Rng::with_seed(seed).fill(&mut input);
        let result = std::panic::catch_unwind(|| metaroce_sim::tamper::run(&input));
        assert!(result.is_ok(), "seed {seed}");
    }
}
