// SPDX-License-Identifier: GPL-2.0

//! Turns a scenario's workloads into connections and commands.

use fastrand::Rng;
use metaroce_transport::settings::{Protocols, Scope};

use crate::document::{Entry, Value};
use crate::limits::{Backend, Budget, Resource, COUNT};
use crate::plan::{Command, Connection, Kind, Transport, Workload};
use crate::quantity::bytes;
use crate::settings::Base;
use crate::topology::Topology;
use crate::{Assignments, Result};

const MESSAGE_GIB: u64 = 1;
const BUFFER_GIB: u64 = 1024;
/// The sizes that are drawn from a distribution for one connection, and for a whole workload.
const DRAWS: (usize, usize) = (4096, 1 << 20);

const COMMON: [&str; 5] = ["kind", "name", "start", "transport", "settings"];
const TRAFFIC: [&str; 8] = [
    "size",
    "count",
    "qps",
    "depth",
    "stagger",
    "period",
    "connect",
    "extensions",
];

/// Each kind, with the keys that only it has.
const KINDS: [(&str, (Kind, &[&str])); 8] = [
    ("stream", (Kind::Stream, &["from", "to"])),
    ("incast", (Kind::Incast, &["from", "to", "senders"])),
    ("permutation", (Kind::Permutation, &["hosts", "shift"])),
    ("all-to-all", (Kind::AllToAll, COLLECTIVE)),
    ("ring-all-reduce", (Kind::RingAllReduce, COLLECTIVE)),
    ("tree-all-reduce", (Kind::TreeAllReduce, COLLECTIVE)),
    (
        "request-response",
        (Kind::RequestResponse, &["from", "to", "request"]),
    ),
    ("command", (Kind::Command, &["on", "run", "background"])),
];
const COLLECTIVE: &[&str] = &["hosts", "stride", "message"];

const TRANSPORTS: [(&str, Transport); 5] = [
    ("metaroce", Transport::MetaRoce),
    ("rocev2", Transport::RoceV2),
    ("rxe", Transport::Rxe),
    ("cubic", Transport::Cubic),
    ("bbr", Transport::Bbr),
];

/// All that a variant's hosts do.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) workloads: Vec<Workload>,
    pub(crate) connections: Vec<Connection>,
    pub(crate) commands: Vec<Command>,
}

/// Sizes of messages, each with the sum of the weights up to its own.
struct Distribution(Vec<(u32, f64)>);

impl Distribution {
    fn read(entry: Option<&Entry>, default: u32) -> Result<Self> {
        let Some(entry) = entry else {
            return Ok(Self(vec![(default, 1.0)]));
        };
        let fields = match &entry.value {
            Value::Text(_) => return Ok(Self(vec![(entry.size(MESSAGE_GIB)? as u32, 1.0)])),
            Value::Table(fields) if !fields.is_empty() => fields,
            _ => {
                let takes = "a size, or sizes with weights such as { 4KiB = 9, 1MiB = 1 }";
                return Err(entry.expected(takes));
            }
        };
        let (mut sizes, mut total) = (Vec::new(), 0.0);
        for field in fields {
            let size = bytes(&field.key, 1..=MESSAGE_GIB << 30).ok_or_else(|| {
                let takes = format!("such as 4KiB, up to the limit of {MESSAGE_GIB}GiB");
                field.error(format!("{:?} is no size {takes}", field.key))
            })?;
            total += field.convert("a weight above zero", |text| {
                text.parse::<f64>()
                    .ok()
                    .filter(|it| *it > 0.0 && *it < 1e18)
            })?;
            sizes.push((size as u32, total));
        }
        Ok(Self(sizes))
    }

    fn draw(&self, count: usize, rng: &mut Rng) -> Vec<u32> {
        let (last, others) = self.0.split_last().expect("it is not empty");
        let one = |_| {
            let weight = rng.f64() * last.1;
            self.0[others.partition_point(|it| it.1 <= weight)].0
        };
        let count = if others.is_empty() { 1 } else { count };
        (0..count).map(one).collect()
    }
}

/// Expands one workload.
struct Expander<'a> {
    table: &'a Entry,
    kind: Kind,
    topology: &'a Topology,
    budget: &'a mut Budget,
    rng: &'a mut Rng,
    connections: &'a mut Vec<Connection>,
    /// What all its connections start from.
    common: Connection,
    qps: usize,
}

impl Expander<'_> {
    fn hosts(&self, key: &str) -> Result<Option<Vec<usize>>> {
        self.table.read(key, |it| self.topology.select_hosts(it))
    }

    /// The hosts of a permutation or a collective, in the order of their ranks.
    fn ranks(&self) -> Result<Vec<usize>> {
        let all = || Vec::from_iter(0..self.topology.hosts);
        let hosts = self.hosts("hosts")?.unwrap_or_else(all);
        if hosts.len() < 2 {
            return Err(self.table.at("hosts").expected("at least 2 hosts"));
        }
        let stride = self.table.read("stride", |it| it.count(COUNT))?;
        let stride = stride.unwrap_or(1);
        let places = (0..stride).flat_map(|first| (first..hosts.len()).step_by(stride));
        Ok(places.map(|place| hosts[place]).collect())
    }

    /// Checks that there is room for this many more connections on each of the `qps`.
    fn reserve(&mut self, count: usize) -> Result<()> {
        let more = (count * self.qps) as u64;
        let total = self.connections.len() as u64 + more;
        self.budget
            .check(self.table, Resource::Connections, total)?;
        self.budget.spend(self.table, Resource::Entries, more)
    }

    fn add(&mut self, from: usize, to: usize, after: Vec<usize>, lead: u64) {
        self.connections.push(Connection {
            from,
            to,
            after,
            lead,
            ..self.common.clone()
        });
    }

    fn permutation(&mut self) -> Result<Vec<(usize, usize)>> {
        let from = self.ranks()?;
        let mut to = from.clone();
        match self.table.read("shift", |it| it.count(from.len() - 1))? {
            Some(shift) => to.rotate_left(shift),
            // Sattolo's shuffle leaves no host in its place.
            None => (1..to.len()).rev().for_each(|last| {
                to.swap(last, self.rng.u32(..last as u32) as usize);
            }),
        }
        Ok(from.into_iter().zip(to).collect())
    }

    /// Who writes to whom, in any workload but a collective.
    fn pairs(&mut self) -> Result<Vec<(usize, usize)>> {
        let (table, hosts) = (self.table, self.topology.hosts);
        let (from, to) = match (self.kind, self.hosts("from")?, self.hosts("to")?) {
            (Kind::Permutation, ..) => return self.permutation(),
            (Kind::Incast, from, to) => {
                let to = to.unwrap_or(vec![0]);
                if to.len() > 1 {
                    return Err(table.at("to").expected("one host in an incast"));
                }
                let mut from = from.unwrap_or_else(|| (0..hosts).collect());
                if from.len() > 1 {
                    from.retain(|host| *host != to[0]);
                }
                let senders = table.read("senders", |it| it.count(from.len()))?;
                from.drain(..from.len() - senders.unwrap_or(from.len()));
                (from, to)
            }
            (_, from, to) => (from.unwrap_or(vec![0]), to.unwrap_or(vec![hosts - 1])),
        };
        if from.len() != to.len() && from.len().min(to.len()) > 1 {
            let counts = format!("from has {} hosts and to has {}", from.len(), to.len());
            let right = "they must be equally many, or one must be a single host";
            return Err(table.at("to").error(format!("{counts}; {right}")));
        }
        let pair = |n: usize| (from[n % from.len()], to[n % to.len()]);
        let pairs = Vec::from_iter((0..from.len().max(to.len())).map(pair));
        if let Some(&(host, _)) = pairs.iter().find(|(from, to)| from == to) {
            let name = &self.topology.nodes[host].name;
            let message = format!("{name:?} would send to itself; from and to must differ");
            return Err(table.at("to").error(message));
        }
        Ok(pairs)
    }

    fn streams(&mut self) -> Result<()> {
        let (table, pairs) = (self.table, self.pairs()?);
        let is_answered = self.kind == Kind::RequestResponse;
        self.reserve(pairs.len() * (1 + usize::from(is_answered)))?;
        let sizes = Distribution::read(table.get("size"), 1 << 20)?;
        let requests = Distribution::read(table.get("request"), 64)?;
        let count = self.common.count.map_or(usize::MAX, |count| count as usize);
        let draws = (DRAWS.1 / (pairs.len() * self.qps)).min(DRAWS.0).min(count);
        let varying = [&sizes, &requests].into_iter().filter(|it| it.0.len() > 1);
        // An entry takes the memory of some sixteen sizes.
        let drawn = varying.count() * pairs.len() * self.qps * draws / 16;
        self.budget.spend(table, Resource::Entries, drawn as u64)?;
        let stagger = table.read("stagger", Entry::time)?.unwrap_or(0);
        for (mut from, mut to) in (0..self.qps).flat_map(|_| pairs.iter().copied()) {
            let mut after = Vec::new();
            if is_answered {
                let request = self.connections.len();
                self.common.sizes = requests.draw(draws, self.rng);
                self.add(from, to, vec![request + 1], self.common.depth);
                (from, to, after) = (to, from, vec![request]);
            }
            self.common.sizes = sizes.draw(draws, self.rng);
            self.add(from, to, after, 0);
            self.common.start_ns += stagger;
        }
        Ok(())
    }

    fn collective(&mut self) -> Result<()> {
        let (table, ranks) = (self.table, self.ranks()?);
        let buffer = table.need("size", "\"16MiB\"")?.size(BUFFER_GIB)?;
        let longest = table.read("message", |it| it.size(MESSAGE_GIB))?;
        let n = ranks.len();
        // The parts that a buffer is cut into, how many a connection carries, and the connections.
        let (parts, steps, connections) = match self.kind {
            Kind::AllToAll => (n, 1, n * (n - 1)),
            Kind::RingAllReduce => (n, 2 * (n - 1), n),
            _ => (1, 1, 2 * (n - 1)),
        };
        self.reserve(connections)?;
        let part = buffer.div_ceil((parts * self.qps) as u64);
        let slices = part.div_ceil(longest.unwrap_or(512 << 10));
        let rounds = self.common.count.unwrap_or(1);
        self.common.sizes = vec![part.div_ceil(slices) as u32];
        self.common.count = Some((slices * steps as u64).saturating_mul(rounds));

        for _ in 0..self.qps {
            let first = self.connections.len();
            match self.kind {
                Kind::AllToAll => {
                    for (distance, rank) in (n..n * n).map(|it| (it / n, it % n)) {
                        self.add(ranks[rank], ranks[(rank + distance) % n], Vec::new(), 0);
                    }
                }
                Kind::RingAllReduce => {
                    for rank in 0..n {
                        let previous = first + (rank + n - 1) % n;
                        self.add(ranks[rank], ranks[(rank + 1) % n], vec![previous], slices);
                    }
                }
                _ => self.tree(&ranks, slices),
            }
        }
        Ok(())
    }

    /// Rank r is the parent of 2r + 1 and 2r + 2.
    fn tree(&mut self, ranks: &[usize], slices: u64) {
        let first = self.connections.len();
        let up = |rank: usize| first + 2 * (rank - 1);
        let down = |rank: usize| up(rank) + 1;
        let children = |rank: usize| (2 * rank + 1..ranks.len()).take(2).map(up).collect();
        for rank in 1..ranks.len() {
            let parent = (rank - 1) / 2;
            // A leaf begins the next round as the results of this one come.
            let (after, lead) = if 2 * rank + 1 < ranks.len() {
                (children(rank), 0)
            } else {
                (vec![down(rank)], slices)
            };
            self.add(ranks[rank], ranks[parent], after, lead);
            let after = match parent {
                0 => children(0),
                _ => vec![down(parent)],
            };
            self.add(ranks[parent], ranks[rank], after, 0);
        }
    }
}

/// What carries a workload, and its own settings.
fn transport(table: &Entry, device: Base<'_>, budget: &Budget) -> Result<(Transport, Assignments)> {
    let mut settings = Assignments::read(table.get("settings"), device, Scope::Profile)?;
    let is_roce = settings.over(device.settings).protocols() == Protocols::RoceV2;
    let transport = match table.read("transport", |it| it.choice(&TRANSPORTS))? {
        Some(transport) => transport,
        None if is_roce => Transport::RoceV2,
        None => Transport::MetaRoce,
    };
    let entry = table.at("transport");
    match transport {
        Transport::MetaRoce if is_roce => settings.set_protocol("metaroce"),
        Transport::RoceV2 => settings.set_protocol("rocev2"),
        Transport::Rxe | Transport::Bbr => budget.only_on(Backend::Lab, entry, entry.text()?)?,
        _ => {}
    }
    Ok((transport, settings))
}

impl Traffic {
    pub(crate) fn add(
        &mut self,
        table: &Entry,
        topology: &Topology,
        device: Base<'_>,
        rng: &mut Rng,
        budget: &mut Budget,
    ) -> Result<()> {
        if table.get("kind").is_none() {
            let any = KINDS.iter().flat_map(|(_, (_, keys))| keys.iter().copied());
            table.allow(&Vec::from_iter(
                COMMON.into_iter().chain(TRAFFIC).chain(any),
            ))?;
        }
        let kind_entry = table.need("kind", "\"stream\"")?;
        let (kind, keys) = kind_entry.choice(&KINDS)?;
        let traffic = TRAFFIC.into_iter().filter(|key| match kind {
            Kind::Command => false,
            _ => *key != "stagger" || !kind.is_collective(),
        });
        table.allow(&[keys, &COMMON, &Vec::from_iter(traffic)].concat())?;

        let (transport, settings) = transport(table, device, budget)?;
        let times = [("before", false), ("at-start", true)];
        let workload = Workload {
            name: self.name(table, kind_entry.text()?)?,
            kind,
            transport,
            settings,
            connects_late: table.read("connect", |it| it.choice(&times))? == Some(true),
            extensions: table.read("extensions", Entry::flag)?.unwrap_or(true),
            start_ns: table.read("start", Entry::time)?.unwrap_or(0),
            ideal_mbps: 0.0,
            ideal_ns: None,
        };
        if workload.connects_late {
            let what = "connect = \"at-start\"";
            budget.only_on(Backend::Simulator, table.at("connect"), what)?;
        }
        if !workload.extensions {
            let what = "extensions = false";
            budget.only_on(Backend::Simulator, table.at("extensions"), what)?;
        }
        let (index, start_ns) = (self.workloads.len(), workload.start_ns);
        self.workloads.push(workload);
        if kind == Kind::Command {
            return self.add_commands(table, topology, budget);
        }

        let count = table.read("count", |it| it.number(1..=1_000_000_000))?;
        if transport.is_tcp() && (!kind.is_stream() || count.is_some()) {
            let why = "TCP runs only a stream, an incast or a permutation, and has no count";
            return Err(table.at("transport").error(why));
        }
        let depth = table.read("depth", |it| it.number(1..=1024))?;
        let mut expander = Expander {
            table,
            kind,
            topology,
            budget,
            rng,
            connections: &mut self.connections,
            common: Connection {
                workload: index,
                count,
                depth: depth.unwrap_or(if kind == Kind::RequestResponse { 1 } else { 8 }),
                start_ns,
                period_ns: table.read("period", Entry::time)?.unwrap_or(0),
                ..Connection::default()
            },
            qps: table.read("qps", |it| it.count(1 << 16))?.unwrap_or(1),
        };
        if kind.is_collective() {
            expander.collective()
        } else {
            expander.streams()
        }
    }

    /// A workload without a name has that of its kind, with a number if that is taken.
    fn name(&self, table: &Entry, kind: &str) -> Result<String> {
        let is_taken = |name: &str| self.workloads.iter().any(|it| it.name == name);
        match table.read("name", Entry::name)? {
            Some(name) if is_taken(name) => {
                Err((table.at("name")).error(format!("another workload is named {name:?} already")))
            }
            Some(name) => Ok(name.into()),
            None if is_taken(kind) => Ok(format!("{kind} {}", self.workloads.len() + 1)),
            None => Ok(kind.into()),
        }
    }

    /// Adds those of the last workload.
    fn add_commands(&mut self, table: &Entry, topology: &Topology, budget: &Budget) -> Result<()> {
        let run = table.need("run", "\"ibv_devinfo\"")?.text()?;
        let hosts = table.read("on", |it| topology.select_hosts(it))?;
        let background = table.read("background", Entry::flag)?.unwrap_or(false);
        budget.only_on(Backend::Lab, table.at("kind"), "a command")?;
        let workload = self.workloads.len() - 1;
        for host in hosts.unwrap_or(vec![0]) {
            self.commands.push(Command {
                workload,
                host,
                run: run.into(),
                start_ns: self.workloads[workload].start_ns,
                background,
            });
        }
        budget.check(table, Resource::Commands, self.commands.len() as u64)
    }
}
