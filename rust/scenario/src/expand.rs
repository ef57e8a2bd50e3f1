// SPDX-License-Identifier: GPL-2.0

//! Expands one case of a scenario to a variant of the plan.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use metaroce_transport::settings::Scope;
use metaroce_transport::Settings;

use crate::document::Entry;
use crate::ideal::Bounds;
use crate::limits::{Backend, Budget, Resource};
use crate::links::Fabric;
use crate::plan::{Connection, Kind, Nanos, Nic, Node, Transport, Variant};
use crate::quantity::magnitude;
use crate::routes::Routes;
use crate::settings::Base;
use crate::variants::Case;
use crate::workload::Traffic;
use crate::{events, Assignments, Result};

/// The keys at the top of a file that a variant can change.
pub(crate) const KEYS: &[&str] = &[
    "seed", "duration", "warm_up", "interval", "mtu", "nic", "bpf", "topology", "link", "settings",
    "workload", "event",
];

const SECOND: Nanos = 1_000_000_000;
const MTUS: [(&str, u32); 5] = [
    ("256", 256),
    ("512", 512),
    ("1024", 1024),
    ("2048", 2048),
    ("4096", 4096),
];

pub(crate) fn variant(case: &Case, directory: &Path, budget: &mut Budget) -> Result<Variant> {
    let root = &case.root;
    root.allow(KEYS)?;
    let seed = root
        .read("seed", |it| it.number(0..=u64::MAX))?
        .unwrap_or(1);
    let mtu = root.read("mtu", |it| it.choice(&MTUS))?.unwrap_or(4096);
    let nics = [("software", Nic::Software), ("hardware", Nic::Hardware)];
    let nic = root.read("nic", |it| it.choice(&nics))?;
    if nic == Some(Nic::Hardware) {
        budget.only_on(Backend::Simulator, root.at("nic"), "nic = \"hardware\"")?;
    }
    let (bpf, algorithm) = root
        .read("bpf", |entry| object(entry, directory, budget.backend))?
        .unzip();
    let mut device = Base {
        settings: Settings::DEFAULT,
        algorithm: algorithm.as_deref(),
    };
    let settings = Assignments::read(root.get("settings"), device, Scope::Device)?;
    device.settings = settings.over(device.settings);
    let fabric = Fabric::read(root, mtu, budget)?;
    let events = events::read(root, &fabric, budget)?;

    let tables = root.get("workload").map_or(&[][..], Entry::items);
    if tables.is_empty() {
        return Err(root.error("add a [[workload]], with kind = \"stream\" perhaps"));
    }
    budget.check(
        root.at("workload"),
        Resource::Workloads,
        tables.len() as u64,
    )?;
    let (mut traffic, mut rng) = (Traffic::default(), Rng::with_seed(seed));
    for table in tables {
        traffic.add(table, &fabric.topology, device, &mut rng, budget)?;
    }
    name(&mut traffic.connections, &fabric.nodes);
    let (mbps, ideal_ns) = bound(&mut traffic, &fabric, mtu);

    let sweep = case.sweep.as_ref().map(|(_, text)| text.clone());
    let mut variant = Variant {
        name: case.name(),
        variant: case.labels.join(", "),
        sweep_value: sweep.as_deref().and_then(magnitude),
        sweep,
        seed,
        mtu,
        spray: fabric.topology.spray,
        planes: fabric.topology.planes,
        nic: nic.unwrap_or(Nic::Software),
        duration_ns: 0,
        expected_ns: 0,
        warm_up_ns: 0,
        interval_ns: 0,
        settings,
        bpf,
        ideal_bps: (mbps > 0.0).then_some(mbps * 1e6),
        ideal_ns: ideal_ns.filter(|_| traffic.commands.is_empty()),
        hosts: fabric.topology.hosts,
        nodes: fabric.nodes,
        links: fabric.links,
        routes: Vec::new(),
        workloads: traffic.workloads,
        connections: traffic.connections,
        commands: traffic.commands,
        events,
    };
    schedule(root, &mut variant, budget)?;
    check_traffic(root, &variant, budget)?;
    if budget.backend == Backend::Lab {
        check_for_lab(root, &variant, budget)?;
        let mut routes = Routes::new(fabric.graph);
        variant.routes = routes.list();
        for event in &mut variant.events {
            if let Some(links) = &event.avoided {
                let entries = variant.nodes.len() * variant.hosts;
                budget.spend(root.at("event"), Resource::Entries, entries as u64)?;
                routes.avoid(links);
                event.routes = Some(routes.list());
            }
        }
    }
    Ok(variant)
}

/// The path of a BPF object, and the name of its algorithm.
fn object(entry: &Entry, directory: &Path, backend: Backend) -> Result<(PathBuf, String)> {
    let path = directory.join(entry.text()?);
    if !path.is_file() {
        let hint = "a path starts at the scenario's directory, and `make -C examples/cc` builds the examples";
        return Err(entry.error(format!("there is no file {path:?}; {hint}")));
    }
    let name = match backend {
        Backend::Simulator => metaroce_bpf::Object::load(&path).map(|it| it.name().into()),
        Backend::Lab => metaroce_bpf::name_of(&path),
    };
    Ok((path, name.map_err(|why| entry.error(why))?))
}

fn name(connections: &mut [Connection], nodes: &[Node]) {
    let mut counts = BTreeMap::<_, usize>::new();
    for it in &*connections {
        *counts.entry((it.from, it.to)).or_default() += 1;
    }
    for (index, it) in connections.iter_mut().enumerate() {
        it.name = format!("{}>{}", nodes[it.from].name, nodes[it.to].name);
        if counts[&(it.from, it.to)] > 1 {
            it.name += &format!("#{index}");
        }
    }
}

/// Fills in the bounds of each connection and workload, and returns those of all together.
fn bound(traffic: &mut Traffic, fabric: &Fabric, mtu: u32) -> (f64, Option<Nanos>) {
    let (mut bounds, workloads) = (Bounds::new(fabric, mtu), &mut traffic.workloads);
    for own in (traffic.connections).chunk_by_mut(|a, b| a.workload == b.workload) {
        let index = own[0].workload;
        for connection in &mut *own {
            bounds.connection(connection, &workloads[index]);
        }
        let (mbps, end) = bounds.together(own, workloads);
        let workload = &mut workloads[index];
        workload.ideal_mbps = mbps;
        workload.ideal_ns = end.map(|end| end - workload.start_ns);
    }
    bounds.together(&traffic.connections, workloads)
}

/// The greatest of 1, 2 and 5 times a power of ten that `time` reaches.
fn round_down(time: Nanos) -> Nanos {
    let power = Nanos::pow(10, time.max(1).ilog10());
    let mut steps = [5, 2].into_iter().map(|step| step * power);
    steps.find(|step| *step <= time).unwrap_or(power)
}

/// Fills in a variant's times.
fn schedule(root: &Entry, variant: &mut Variant, budget: &Budget) -> Result<()> {
    let (patience, shortest_interval) = match budget.backend {
        Backend::Simulator => (3600 * SECOND, 1),
        Backend::Lab => (600 * SECOND, SECOND / 200),
    };
    let finite = variant.workloads.iter();
    let end = (finite.filter_map(|it| Some(it.start_ns.saturating_add(it.ideal_ns?)))).max();
    let has_commands = variant.commands.iter().any(|it| !it.background);
    let latest_start = variant.workloads.iter().map(|it| it.start_ns).max();
    let duration = match (root.read("duration", Entry::positive_time)?, end) {
        (Some(duration), _) => duration,
        (None, _) if has_commands => patience,
        (None, Some(end)) => {
            budget.check(root.at("workload"), Resource::Seconds, end.div_ceil(SECOND))?;
            let last_event = variant.events.last().map_or(0, |event| event.at_ns);
            let latest = last_event.max(latest_start.unwrap_or(0));
            (100 * end + latest + 10 * SECOND).min(patience)
        }
        (None, None) => {
            let hint = "give it a count, or the scenario a duration = \"1s\" above its first table";
            return Err((root.at("workload")).error(format!("this workload never ends; {hint}")));
        }
    };
    let seconds = duration.div_ceil(SECOND);
    budget.check(root.at("duration"), Resource::Seconds, seconds)?;

    let listed = |key| root.get(key).map_or(&[][..], Entry::items).iter();
    let times = (listed("event").filter_map(|it| it.get("at")))
        .chain(listed("workload").filter_map(|it| it.get("start")))
        .chain(root.get("warm_up"));
    for entry in times {
        if entry.time()? >= duration {
            let seconds = duration as f64 / 1e9;
            return Err(entry.expected(format!("a time within the duration of {seconds}s")));
        }
    }
    variant.events.retain(|event| event.at_ns < duration);

    let expected = match end {
        _ if has_commands => duration.min(20 * SECOND),
        Some(end) => duration.min(end.max(1)),
        None => duration,
    };
    let interval = root.read("interval", Entry::positive_time)?;
    if let Some(interval) = interval {
        if interval < shortest_interval {
            return Err(root.at("interval").expected("at least 5ms in the lab"));
        }
        budget.check(root.at("interval"), Resource::Samples, expected / interval)?;
    }
    (variant.duration_ns, variant.expected_ns) = (duration, expected);
    variant.warm_up_ns = root.read("warm_up", Entry::time)?.unwrap_or(0);
    variant.interval_ns = interval.unwrap_or(round_down(expected / 100).max(shortest_interval));
    Ok(())
}

/// Estimates the messages and the packets of a run, and refuses too many.
fn check_traffic(root: &Entry, variant: &Variant, budget: &mut Budget) -> Result<()> {
    let (mtu, time) = (f64::from(variant.mtu), variant.expected_ns as f64);
    let (mut all_messages, mut all_packets) = (0.0, 0.0);
    for own in (variant.connections).chunk_by(|a, b| a.workload == b.workload) {
        let workload = &variant.workloads[own[0].workload];
        let (mut messages, mut bytes) = (0.0, 0.0);
        for it in own {
            let size = it.mean_size();
            let pace = f64::max(it.rtt_ns as f64 / it.depth as f64, it.period_ns as f64);
            let count = match it.count {
                _ if workload.transport.is_tcp() => time * it.mbps / 8000.0 / size,
                Some(count) if variant.duration_ns > variant.expected_ns => count as f64,
                count => (time / pace.max(1.0)).min(count.unwrap_or(u64::MAX) as f64),
            };
            messages += count;
            bytes += count * size;
        }
        let carried = (time * workload.ideal_mbps / 8000.0 / bytes).min(1.0);
        all_messages += carried * messages;
        all_packets += carried * f64::max(messages, bytes / mtu);
    }
    let blamed = root.get("duration").unwrap_or(root.at("workload"));
    budget.spend(blamed, Resource::Packets, all_packets as u64)?;
    budget.check(blamed, Resource::Messages, all_messages as u64)
}

fn check_for_lab(root: &Entry, variant: &Variant, budget: &Budget) -> Result<()> {
    let (blamed, connections) = (root.at("workload"), variant.connections.iter());
    let mbps = variant.ideal_bps.unwrap_or(0.0) / 1e6;
    budget.check(blamed, Resource::Mbps, mbps as u64)?;
    let tcp = (connections.clone()).filter(|it| variant.workloads[it.workload].transport.is_tcp());
    budget.check(blamed, Resource::TcpConnections, tcp.count() as u64)?;
    let longest = connections.filter_map(|it| it.sizes.iter().max());
    let bytes: u64 = longest.copied().map(u64::from).sum();
    budget.check(blamed, Resource::BufferMib, bytes >> 20)?;

    let rdma = (variant.workloads.iter().zip(blamed.items())).filter(|it| !it.0.transport.is_tcp());
    for ((a, table), (b, _)) in rdma.clone().flat_map(|a| rdma.clone().map(move |b| (a, b))) {
        if a.transport == Transport::Rxe && b.transport != Transport::Rxe {
            return Err(table.error("rxe cannot run beside this module; give it a variant"));
        }
        if a.kind == Kind::Command && !a.settings.are_among(&b.settings) {
            let why = "a command's settings are its device's, so every workload must have them";
            return Err(table.error(why));
        }
    }
    Ok(())
}
