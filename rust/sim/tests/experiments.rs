// SPDX-License-Identifier: GPL-2.0

//! What a scenario asks for happens in the simulator, and reaches the report.

mod scenarios;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use metaroce_report::read;
use metaroce_report::rows::{Completion, Event, Goodput, Queue, Run};
use metaroce_scenario::{Backend, Options};
use metaroce_sim::experiments::{self, Outcome};
use metaroce_sim::time::{MS, SECOND};

fn simulate(text: &str) -> Outcome {
    let (text, options) = (format!("version = 1\n{text}"), Options::default());
    let plan =
        metaroce_scenario::parse(text.as_bytes(), "x".as_ref(), Backend::Simulator, &options);
    experiments::run(&plan.unwrap().variants[0], |_| {}).unwrap()
}

#[test]
fn every_workload_finishes_on_every_topology_and_never_beats_its_ideal() {
    // Each workload, with the messages that it makes among 12 hosts.
    let workloads = [
        ("'stream', count = 3, qps = 2", 6),
        ("'incast', count = 2", 22),
        ("'permutation', count = 2", 24),
        ("'request-response', count = 5, depth = 2", 5),
        ("'all-to-all'", 12 * 11),
        ("'ring-all-reduce', message = '4KiB'", 12 * 22 * 2),
        (
            "'tree-all-reduce', message = '32KiB', count = 2",
            22 * 3 * 2,
        ),
    ];
    for topology in [
        "'star', planes = 2",
        "'leaf-spine', balance = 'spray'",
        "'clos'",
        "'torus', shape = [3, 2, 2]",
        "'dragonfly'",
    ] {
        for (workload, messages) in workloads {
            let outcome = simulate(&format!(
                "topology = {{ hosts = 12, kind = {topology} }}
                 workload = {{ size = '96KiB', kind = {workload} }}"
            ));
            let (figures, case) = (&outcome.workloads[0], (topology, workload));
            assert_eq!(outcome.error, None, "{case:?}");
            assert_eq!(figures.messages.len(), messages, "{case:?}");
            assert!(figures.of_ideal <= 1.0, "{case:?}: {figures:?}");
        }
    }
}

#[test]
fn a_message_waits_for_those_that_it_depends_on() {
    // Each hop between hosts takes 20 ms, and the last ack one more.
    for (workload, hops) in [
        ("'ring-all-reduce'", 12),
        ("'tree-all-reduce'", 4),
        ("'request-response', count = 3", 6),
        ("'stream', count = 3, period = '100ms'", 11),
    ] {
        let outcome = simulate(&format!(
            "topology = {{ kind = 'star', hosts = 7 }}
             link = {{ delay = '10ms', rate = '10Gb/s' }}
             workload = {{ size = '700B', kind = {workload} }}"
        ));
        let time = outcome.workloads[0].time.unwrap();
        assert_eq!(time / (20 * MS), hops + 1, "{workload}: {time}");
    }
}

#[test]
fn a_slower_link_shows_in_the_goodput() {
    let outcome = simulate(
        "duration = '2s'
         warm_up = '1500ms'
         topology = { kind = 'star', hosts = 2 }
         workload.kind = 'stream'
         event = { at = '1s', to = 'host1', rate = '20Mb/s' }",
    );
    let mbps = outcome.workloads[0].mbps;
    assert!((18.0..20.0).contains(&mbps), "{mbps}");
}

#[test]
fn rocev2_survives_dead_spines_only_if_switches_route_round_them() {
    let run = |reroute| {
        simulate(&format!(
            "topology = {{ kind = 'leaf-spine', hosts = 8, leaves = 2, spines = 4 }}
             workload = {{ kind = 'ring-all-reduce', size = '1MiB', stride = 4, transport = 'rocev2' }}
             event = {{ at = '10ms', node = 'spine1-3', action = 'fail'{reroute} }}"
        ))
    };
    assert_eq!(run(", reroute = '50ms'").error, None);
    let failed = run("");
    assert!(failed.error.unwrap().contains("RetryExceeded"));
    assert!(failed.duration < 5 * SECOND, "the ring waits for the dead");
}

#[test]
fn a_lost_carrier_is_noticed_sooner_than_a_silent_failure() {
    let changes = ["duration=1600ms"];
    let timeouts = |variant| scenarios::run("plane-failure", variant, &changes).timeouts;
    assert!(timeouts("links go down") < timeouts("drops everything"));
}

#[test]
fn spraying_reorders_one_flow_over_all_spines() {
    let mbps = |balance| {
        let text = format!(
            "duration = '1s'
             topology = {{ kind = 'leaf-spine', hosts = 2, spines = 4, balance = '{balance}' }}
             link = [{{ rate = '10Mb/s' }}, {{ node = 'host*', rate = '100Mb/s' }}]
             settings = {{ tx_flows = 1, sack = 'off' }}
             workload.kind = 'stream'"
        );
        simulate(&text).workloads[0].mbps
    };
    let (hashed, sprayed) = (mbps("hash"), mbps("spray"));
    assert!(hashed < 15.0 && sprayed > 25.0, "{hashed} and {sprayed}");
}

#[test]
fn the_hashes_of_two_tiers_are_independent_and_reach_every_core() {
    let outcome = simulate(
        "duration = '1s'
         warm_up = '500ms'
         topology = { kind = 'clos', hosts = 2, pods = 2, leaves = 1, spines = 4, cores = 16 }
         link = [{ rate = '1Gb/s' }, { to = 'core*', rate = '10Mb/s' }]
         workload = { kind = 'stream', transport = 'cubic', qps = 200 }",
    );
    assert!(outcome.workloads[0].mbps > 150.0, "{outcome:?}");
}

/// Runs a command on a scenario in a new directory, and returns where the results are.
fn command(name: &str, verb: &str, text: &str) -> (Output, PathBuf) {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("case.toml"), text).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_metaroce-sim"));
    let output = command.args([verb, "case.toml"]).current_dir(&directory);
    (
        output.output().unwrap(),
        directory.join("build/experiments/case"),
    )
}

const HOSTILE: &str = "version = 1
    title = '<script>alert(1)</script>'
    topology = { kind = 'links', hosts = ['=a', '<b>'], links = [['=a', 's'], ['s', '<b>']] }
    workload = { kind = 'stream', size = '100kB', count = 10 }
    event = { at = '10ms', between = ['s', '<b>'], loss = '5%' }
    sweep.seed = [1, 2]";

#[test]
fn a_run_is_recorded_whole_and_repeats_exactly() {
    let (output, directory) = command("recorded", "run", HOSTILE);
    assert!(output.status.success(), "{output:?}");
    let (mut bytes, mut messages, mut drops, mut events) = ([0; 2], 0, 0, Vec::new());
    read(&directory, |it: Goodput| bytes[it.run as usize] += it.bytes).unwrap();
    read(&directory, |_: Completion| messages += 1).unwrap();
    read(&directory, |it: Queue| drops += it.drops).unwrap();
    read(&directory, |it: Event| events.push(it.action.to_string())).unwrap();
    assert_eq!((bytes, messages), ([1_000_000; 2], 20));
    assert!(drops > 0);
    assert_eq!(events, ["gets loss 5%"; 2]);

    let file = |directory: &Path, name| fs::read_to_string(directory.join(name)).unwrap();
    let page = file(&directory, "report.html");
    assert!(page.contains("<svg") && !page.contains("<script>alert") && !page.contains("<b>"));
    assert!(!file(&directory, "goodput.csv").contains(",=a"));
    let (_, again) = command("recorded-again", "run", HOSTILE);
    assert!(file(&directory, "flows.csv") == file(&again, "flows.csv"));
}

#[test]
fn the_lab_gets_a_plan_with_routes() {
    let (output, directory) = command("planned", "plan", HOSTILE);
    assert!(output.status.success(), "{output:?}");
    let plan = fs::read(directory.join("plan.json")).unwrap();
    let plan: serde_json::Value = serde_json::from_slice(&plan).unwrap();
    let route = serde_json::json!({ "switch": 2, "hosts": [1], "via": [2] });
    assert_eq!(plan["variants"][1]["routes"][1], route);
    assert_eq!(plan["variants"][1]["events"][0]["links"][0]["loss"], 0.05);
    let mut runs = 0;
    read(&directory, |_: Run| runs += 1).unwrap();
    assert_eq!(runs, 2);
}

#[test]
fn a_mistake_ends_the_command_before_it_writes_anything() {
    let (output, directory) = command("mistaken", "run", &HOSTILE.replace("count", "cont"));
    let expected = "case.toml:4: \"cont\" is no key of workload; did you mean count?";
    assert!(output.stderr.starts_with(expected.as_bytes()), "{output:?}");
    assert_eq!((output.status.code(), directory.exists()), (Some(2), false));
}
