// SPDX-License-Identifier: GPL-2.0

//! What a file expands to, and how a wrong one is refused.

use std::fs;
use std::path::Path;

use metaroce_scenario::plan::{State, Transport, Variant};
use metaroce_scenario::routes::Routes;
use metaroce_scenario::{load, parse, Backend, Error, Options, Plan};
use metaroce_transport::{settings::CcAlgorithm, Settings};

const FILE: &str = r#"version = 1
duration = "1s"

[topology]
kind = "leaf-spine"
hosts = 8
leaves = 2
spines = 2

[link]
rate = "100Mb/s"

[workload]
name = "bulk"
kind = "stream"
"#;

fn read(bytes: &[u8], backend: Backend, set: &[&str]) -> Result<Plan, Error> {
    let options = Options {
        set: set.iter().map(|it| it.to_string()).collect(),
        ..Options::default()
    };
    parse(bytes, Path::new("/case.toml"), backend, &options)
}

/// `FILE` with `more` at its end.
fn plan(more: &str, set: &[&str]) -> Plan {
    read(format!("{FILE}{more}").as_bytes(), Backend::Simulator, set).unwrap()
}

fn variant(more: &str) -> Variant {
    plan(more, &[]).variants.remove(0)
}

fn shaped(topology: &str) -> Variant {
    let text = format!(
        "version = 1\nworkload = {{ kind = 'stream', count = 1 }}\ntopology = {{ {topology} }}"
    );
    let plan = read(text.as_bytes(), Backend::Simulator, &[]);
    plan.unwrap().variants.remove(0)
}

#[test]
fn topologies_have_their_switches_cables_and_paths() {
    // With the first and the last host: the next hops of the first switch, and the links on the way.
    for (topology, expected) in [
        ("kind = 'star', hosts = 5, planes = 3", (3, 15, 1, 2)),
        ("kind = 'leaf-spine', hosts = 16", (8, 32, 4, 4)),
        ("kind = 'clos', hosts = 16, pods = 4", (20, 48, 2, 6)),
        ("kind = 'torus', shape = [4, 4]", (16, 48, 2, 4)),
        ("kind = 'torus', shape = [2, 2, 2]", (8, 20, 3, 5)),
        (
            "kind = 'dragonfly', hosts = 6, groups = 3, switches = 2",
            (6, 12, 2, 5),
        ),
    ] {
        let it = shaped(topology);
        let routes = Routes::new(it.graph());
        let hops = routes.next_hops(it.hosts, 0, it.hosts - 1).len();
        let length = it.connections[0].rtt_ns / 200_000;
        let found = (it.nodes.len() - it.hosts, it.links.len() / 2, hops, length);
        assert_eq!(found, expected, "{topology}");
    }
}

#[test]
fn a_listed_link_has_its_own_properties_in_every_plane() {
    let it = shaped(
        "kind = 'links', planes = 2, hosts = ['a', 'b'], \
         links = [['a', 's'], { between = ['s', 'b'], rate = '2.5 Gb/s' }]",
    );
    let rates = Vec::from_iter(it.links.iter().map(|link| link.properties.mbps));
    assert_eq!(rates, [100, 100, 2500, 2500, 100, 100, 2500, 2500]);
    assert_eq!(it.connections[0].mbps.round(), 196.0);
}

#[test]
fn rules_select_links_and_spare_the_queues_of_hosts() {
    let rules = "link=[{ queue = '2 packets' }, { between = ['leaf0', 'spine*'], loss = '1%' }, \
                 { from = 'host1-2', queue = '10kB' }]";
    let it = plan("", &[rules]).variants.remove(0);
    let lossy = it.links.iter().filter(|link| link.properties.loss == 0.01);
    assert_eq!(lossy.count(), 4);
    let queues = Vec::from_iter(it.links[..4].iter().map(|link| link.properties.queue_bytes));
    assert_eq!(queues, [None, Some(8380), Some(10_000), Some(8380)]);
}

#[test]
fn events_change_links_and_then_routes() {
    let text = format!(
        "{FILE}[[event]]\nat = '300ms'\nnode = 'spine0'\naction = 'restore'
         [[event]]\nat = '100ms'\nnode = 'spine0'\naction = 'fail'\nreroute = '50ms'"
    );
    let it = read(text.as_bytes(), Backend::Lab, &[])
        .unwrap()
        .variants
        .remove(0);
    let labels = Vec::from_iter(it.events.iter().map(|event| &event.label));
    assert_eq!(
        labels,
        ["spine0 fails", "spine0 is routed round", "spine0 returns"]
    );
    let states = it.events[0].links.iter().map(|it| it.properties.state);
    assert_eq!(Vec::from_iter(states), [State::Silent; 4]);
    assert!(it.events[0].routes.is_none());
    assert!(it.events[1]
        .routes
        .as_ref()
        .unwrap()
        .iter()
        .all(|route| route.via.len() == 1));
    assert_eq!(it.events[2].routes, Some(it.routes));
}

#[test]
fn variants_and_sweeps_multiply_and_the_command_line_wins() {
    let more =
        "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\nworkload.bulk.transport = 'rocev2'
                [sweep]\nlink.loss = ['0%', '1%']\ncc = ['swift', 'baseline']";
    let all = plan(more, &[]);
    assert_eq!(
        (all.variants.len(), all.sweep.as_deref()),
        (8, Some("loss"))
    );
    let last = &all.variants[7];
    assert_eq!(
        (&*last.name, last.sweep_value),
        ("b, cc=baseline, loss=1%", Some(0.01))
    );
    assert_eq!(last.workloads[0].transport, Transport::RoceV2);

    let fixed = plan(more, &["cc=baseline", "link.rate=1Gb/s"]);
    assert_eq!(fixed.variants.len(), 4);
    for it in &fixed.variants {
        assert_eq!(
            it.settings.over(Settings::DEFAULT).cc,
            CcAlgorithm::Baseline as u32
        );
        assert_eq!(it.links[0].properties.mbps, 1000);
    }
}

#[test]
fn a_variant_may_change_the_kind_of_topology() {
    let it = variant("[[variant]]\nname = 'one switch'\ntopology.kind = 'star'");
    assert_eq!((it.hosts, it.nodes.len()), (8, 9));
}

#[test]
fn the_ideal_counts_round_trips_and_the_servers_link() {
    let requests =
        "workload=[{ kind = 'request-response', from = 'host1-3', to = 'host0', count = 1000 }]";
    let ideal = |size| {
        let it = plan("", &[requests, size]).variants.remove(0);
        (it.ideal_ns.unwrap(), it.ideal_bps.unwrap())
    };
    assert_eq!(ideal("workload.size=64").0, 1000 * 400_000);
    assert!((97e6..98e6).contains(&ideal("workload.size=1MiB").1));
}

#[test]
fn settings_may_come_in_any_order() {
    let it = variant("[settings]\nqwnd_min = 64\ninitial_window = 128");
    assert_eq!(it.settings.over(Settings::DEFAULT).qwnd_min, 64);
}

#[test]
fn sizes_follow_their_weights() {
    let sizes = &variant("size = { 1KiB = 3, 1MiB = 1 }").connections[0].sizes;
    let large = sizes.iter().filter(|size| **size == 1 << 20).count();
    assert!((0.22..0.28).contains(&(large as f64 / sizes.len() as f64)));
}

#[test]
fn a_back_end_skips_what_only_the_other_can_run() {
    let it = plan("[sweep]\nworkload.transport = ['metaroce', 'rxe']", &[]);
    assert_eq!((it.variants.len(), it.skipped.len()), (1, 1));
    let error = read(FILE.as_bytes(), Backend::Lab, &["nic=hardware"]).unwrap_err();
    assert!(error.message.contains("ON=sim"), "{error:?}");
    let error = read(FILE.as_bytes(), Backend::Lab, &["topology.hosts=65"]).unwrap_err();
    assert!(
        error.message.contains("limit in the lab is 64"),
        "{error:?}"
    );
}

#[test]
fn a_mistake_names_its_line_and_what_is_right() {
    let stream = "kind = \"stream\"";
    for (from, to, line, right) in [
        ("version = 1", "", 1, "version = 1"),
        ("version = 1", "version = 2", 1, "only version = 1"),
        ("duration = \"1s\"", "", 13, "never ends"),
        ("\"1s\"", "1", 2, "such as \"50us\""),
        (
            "\"1s\"",
            "\"1s\"\ninterval = \"1us\"",
            3,
            "limit in the simulator is 10000",
        ),
        ("leaf-spine", "fat-tree", 5, "one of star, leaf-spine, clos"),
        ("hosts = 8", "hosts = 1000000", 6, "limit of 4096"),
        (
            "leaves = 2\nspines = 2",
            "leaves = 4096\nspines = 4096",
            4,
            "cables",
        ),
        ("leaves", "seed", 7, "above the first table"),
        ("spines", "spine", 8, "did you mean spines?"),
        ("\"100Mb/s\"", "100Mb/s", 11, "rate = \"100Mb/s\""),
        ("100Mb/s", "100MB/s", 11, "whole Mb/s"),
        ("rate = \"100Mb/s\"", "loss = 0.1", 11, "a percentage"),
        ("rate = \"100Mb/s\"", "queue = 64", 11, "\"64 packets\""),
        (
            "rate = \"100Mb/s\"",
            "node = 'spine2'",
            11,
            "spine0 to spine1",
        ),
        (
            "rate = \"100Mb/s\"",
            "between = ['host0', 'spine0']",
            10,
            "neighbours",
        ),
        (stream, "kind = 'stream'\nto = 'leaf0'", 16, "is a switch"),
        (stream, "kind = 'stream'\nto = 'host0'", 16, "itself"),
        (stream, "kind = 'all-to-all'", 13, "needs size"),
        (stream, "kind = 'incast'\nqps = 60000", 13, "is 65536"),
        (stream, "kind = 'command'\nrun = 'true'", 15, "ON=lab"),
        (
            stream,
            "kind = 'stream'\n[settings]\ncc = 'reno'",
            17,
            "tolerant or",
        ),
        (
            stream,
            "kind = 'stream'\n[event]\nat = '2s'\nloss = '1%'",
            17,
            "duration",
        ),
        (
            stream,
            "kind = 'stream'\n[sweep]\nlink.los = ['1%']",
            17,
            "mean loss?",
        ),
    ] {
        let error = read(FILE.replace(from, to).as_bytes(), Backend::Simulator, &[]).unwrap_err();
        let is_good = error.line == Some(line) && error.message.contains(right);
        assert!(is_good, "{to}: {error:?}");
    }
    let huge = ["duration=1000s", "link.rate=400Gb/s"];
    let error = read(FILE.as_bytes(), Backend::Simulator, &huge).unwrap_err();
    assert!(error.message.contains("packets in all"), "{error:?}");
}

#[test]
fn a_file_from_windows_gives_the_same_plan() {
    let text = format!("\u{feff}{}", FILE.replace('\n', "\r\n\r\n"));
    let wide = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [text.as_bytes(), &wide] {
        let found = read(bytes, Backend::Simulator, &[]).unwrap();
        assert_eq!(format!("{found:?}"), format!("{:?}", plan("", &[])));
    }
}

#[test]
fn every_shipped_scenario_is_valid() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/scenarios");
    let (mut pending, mut count) = (vec![examples], 0);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|it| it.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "toml") {
            let on = |backend| load(&path, backend, &Options::default());
            let plan = on(Backend::Simulator).or_else(|error| match error.is_unsupported {
                true => on(Backend::Lab),
                false => Err(error),
            });
            plan.unwrap_or_else(|error| panic!("{}", error.in_file(&path)));
            count += 1;
        }
    }
    assert!(count >= 20);
}
