// SPDX-License-Identifier: GPL-2.0

//! The examples in `examples/cc`, as clang compiles them. `selftests/cc/test_governing.py` holds the
//! module to the same figures.

mod scenarios;

use metaroce_sim::experiments::Figures;
use metaroce_sim::time::MS;
use std::process::Command;

/// The payload that a link of 200 Mb/s has room for.
const LINK_MBPS: f64 = 195.5;

fn run(example: &str, changes: &[&str]) -> Figures {
    let directory = env!("CARGO_TARGET_TMPDIR");
    let object = format!("{directory}/{example}.bpf.o");
    let mut make = Command::new("make");
    make.args([
        "-sC",
        "../../examples/cc",
        &format!("O={directory}"),
        &object,
    ]);
    assert!(make.status().unwrap().success());
    let bpf = format!("bpf='{object}'");
    let mut outcome = scenarios::run("marking-link", "", &[&[&*bpf], changes].concat());
    outcome.workloads.swap_remove(0)
}

#[test]
fn fixed_moves_four_packets_in_a_round_trip() {
    let changes = ["link.path.delay=5ms", "link.path.rate=10Gb/s"];
    let figures = run("fixed", &changes);
    assert!((12.8..13.2).contains(&figures.mbps), "{figures:?}");
    // The object is only loaded, and another algorithm chosen.
    let figures = run("fixed", &["settings.cc=baseline"]);
    assert!(figures.mbps > 0.95 * LINK_MBPS, "{figures:?}");
}

#[test]
fn dctcp_fills_the_link_and_keeps_the_queue_short() {
    let figures = run("dctcp", &[]);
    assert!(
        figures.mbps > 0.95 * LINK_MBPS && figures.rtt < Some(4 * MS),
        "{figures:?}"
    );
    let unmarked = run(
        "dctcp",
        &["link.path.ecn=false", "link.path.queue=unlimited"],
    );
    assert!(unmarked.rtt > Some(20 * MS), "{unmarked:?}");
}

#[test]
fn timely_does_so_without_marks() {
    let figures = run("timely", &["link.path.ecn=false"]);
    assert!(
        figures.mbps > 0.95 * LINK_MBPS && figures.rtt < Some(5 * MS),
        "{figures:?}"
    );
}
