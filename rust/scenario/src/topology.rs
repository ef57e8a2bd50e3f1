// SPDX-License-Identifier: GPL-2.0

//! The shapes of a fabric, and the names of its nodes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use metaroce_transport::MAX_PATHS;

use crate::document::{suggest, Entry, Value};
use crate::limits::{Budget, Resource, COUNT};
use crate::plan::Node;
use crate::Result;

#[derive(Clone, Copy)]
enum Kind {
    Star,
    LeafSpine,
    Clos,
    Torus,
    Dragonfly,
    Links,
}

pub(crate) const COMMON: [&str; 4] = ["kind", "hosts", "planes", "balance"];

/// Each kind, with the keys that only it has.
const KINDS: [(&str, (Kind, &[&str])); 6] = [
    ("star", (Kind::Star, &[])),
    ("leaf-spine", (Kind::LeafSpine, &["leaves", "spines"])),
    ("clos", (Kind::Clos, &["pods", "leaves", "spines", "cores"])),
    ("torus", (Kind::Torus, &["shape"])),
    ("dragonfly", (Kind::Dragonfly, &["groups", "switches"])),
    ("links", (Kind::Links, &["links"])),
];

/// The hosts, and one plane of a fabric.
pub(crate) struct Topology {
    pub(crate) hosts: usize,
    pub(crate) planes: usize,
    pub(crate) spray: bool,
    /// The hosts, and then the switches.
    pub(crate) nodes: Vec<Node>,
    pub(crate) cables: Vec<[usize; 2]>,
    numbers: BTreeMap<String, usize>,
}

/// The least number whose `power` is at least `value`.
fn root(value: usize, power: u32) -> usize {
    let mut candidates = 1..value;
    let found = candidates.find(|it| it.pow(power) >= value);
    found.unwrap_or(value)
}

/// Every pair of different numbers below `count`, once.
fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(move |a| (a + 1..count).map(move |b| (a, b)))
}

struct Builder<'a> {
    table: &'a Entry,
    budget: &'a Budget,
    topology: Topology,
}

impl Builder<'_> {
    fn count(&self, key: &str, default: usize) -> Result<usize> {
        let count = self.table.read(key, |entry| entry.count(COUNT))?;
        Ok(count.unwrap_or(default))
    }

    fn add(&mut self, name: String) -> usize {
        let Topology { nodes, numbers, .. } = &mut self.topology;
        numbers.insert(name.clone(), nodes.len());
        nodes.push(Node {
            name,
            ..Node::default()
        });
        nodes.len() - 1
    }

    /// Adds `count` nodes with numbered names, and returns the first.
    fn add_all(&mut self, prefix: &str, count: usize) -> usize {
        let first = self.topology.nodes.len();
        (0..count).for_each(|number| _ = self.add(format!("{prefix}{number}")));
        first
    }

    fn add_hosts(&mut self, count: usize) -> Result<usize> {
        let blamed = self.table.at("hosts");
        if count < 2 {
            return Err(blamed.error("a fabric needs at least 2 hosts"));
        }
        self.budget.check(blamed, Resource::Hosts, count as u64)?;
        self.add_all("host", count);
        self.topology.hosts = count;
        Ok(count)
    }

    fn read_hosts(&mut self) -> Result<usize> {
        self.add_hosts(self.table.need("hosts", "16")?.count(COUNT)?)
    }

    /// Checks that a plane may have these switches, and these cables between them.
    fn reserve(&self, switches: usize, trunks: usize) -> Result<()> {
        let Topology { hosts, planes, .. } = self.topology;
        let check = |resource, each| {
            self.budget
                .check(self.table, resource, (planes * each) as u64)
        };
        check(Resource::Switches, switches)?;
        check(Resource::Cables, hosts + trunks)
    }

    fn join(&mut self, a: usize, b: usize) {
        self.topology.cables.push([a, b]);
    }

    /// Adds the switches that hosts are cabled to, evenly and in order. Returns the first.
    fn add_edge(&mut self, prefix: &str, count: usize) -> usize {
        let (first, hosts) = (self.add_all(prefix, count), self.topology.hosts);
        (0..hosts).for_each(|host| self.join(host, first + host * count / hosts));
        first
    }

    fn star(&mut self) -> Result<()> {
        self.read_hosts()?;
        self.reserve(1, 0)?;
        self.add_edge("switch", 1);
        Ok(())
    }

    fn leaf_spine(&mut self) -> Result<()> {
        let hosts = self.read_hosts()?;
        let leaves = self.count("leaves", root(hosts, 2))?;
        let spines = self.count("spines", hosts.div_ceil(leaves))?;
        self.reserve(leaves + spines, leaves * spines)?;
        let (leaf, spine) = (self.add_edge("leaf", leaves), self.add_all("spine", spines));
        (0..leaves * spines).for_each(|n| self.join(leaf + n / spines, spine + n % spines));
        Ok(())
    }

    fn clos(&mut self) -> Result<()> {
        let hosts = self.read_hosts()?;
        let pods = self.count("pods", root(hosts, 3))?;
        let leaves = self.count("leaves", root(hosts.div_ceil(pods), 2))?;
        let spines = self.count("spines", hosts.div_ceil(pods * leaves))?;
        let cores = self.count("cores", leaves * spines)?;
        self.reserve(
            pods * (leaves + spines) + cores,
            pods * (leaves * spines + cores),
        )?;
        let first_leaf = self.add_edge("leaf", pods * leaves);
        let first_spine = self.add_all("spine", pods * spines);
        let core = self.add_all("core", cores);
        for pod in 0..pods {
            let (leaf, spine) = (first_leaf + pod * leaves, first_spine + pod * spines);
            (0..leaves * spines).for_each(|n| self.join(leaf + n / spines, spine + n % spines));
            (0..cores).for_each(|n| self.join(spine + n * spines / cores, core + n));
        }
        Ok(())
    }

    fn torus(&mut self) -> Result<()> {
        let entry = self.table.need("shape", "[4, 4]")?;
        let lengths = entry.items().iter().map(|length| length.count(COUNT));
        let shape = lengths.collect::<Result<Vec<_>>>()?;
        if !(1..=3).contains(&shape.len()) {
            return Err(entry.expected("the lengths of 1 to 3 dimensions, such as [4, 4]"));
        }
        let switches: usize = shape.iter().product();
        // Two switches are each other's neighbours both ways round, but have one cable.
        let ring = |length: usize| if length > 2 { length } else { length - 1 };
        let trunks = shape.iter().map(|&length| switches / length * ring(length));
        self.add_hosts(self.count("hosts", switches)?)?;
        self.reserve(switches, trunks.sum())?;

        let first = self.add_edge("switch", switches);
        let (width, height) = (shape[0], shape.get(1).copied().unwrap_or(1));
        for number in 0..switches {
            let x = number % width + number / (width * height) * (width + 1);
            let y = number / width % height;
            self.topology.nodes[first + number].position = Some([x as u32, y as u32]);
            let mut stride = 1;
            for &length in &shape {
                let place = number / stride % length;
                if place < ring(length) {
                    let next = number - place * stride + (place + 1) % length * stride;
                    self.join(first + number, first + next);
                }
                stride *= length;
            }
        }
        Ok(())
    }

    fn dragonfly(&mut self) -> Result<()> {
        let hosts = self.read_hosts()?;
        let groups = self.count("groups", root(hosts, 2))?;
        let each = self.count("switches", root(hosts.div_ceil(groups), 2))?;
        let mesh = |count: usize| count * (count - 1) / 2;
        self.reserve(groups * each, groups * mesh(each) + mesh(groups))?;
        let first = self.add_edge("switch", groups * each);
        let switch = |group: usize, number: usize| first + group * each + number % each;
        for group in 0..groups {
            for number in 0..each {
                self.topology.nodes[switch(group, number)].group = Some(group as u32);
            }
            pairs(each).for_each(|(a, b)| self.join(switch(group, a), switch(group, b)));
        }
        // A group's switches take its cables to the other groups in turn.
        pairs(groups).for_each(|(a, b)| self.join(switch(a, b - 1), switch(b, a)));
        Ok(())
    }

    fn named_hosts(&mut self, names: &[Entry]) -> Result<()> {
        let blamed = self.table.at("hosts");
        (self.budget).check(blamed, Resource::Hosts, names.len() as u64)?;
        for entry in names {
            let name = entry.name()?;
            if self.topology.numbers.contains_key(name) {
                return Err(entry.error(format!("another host is named {name:?} already")));
            }
            self.add(name.into());
        }
        self.topology.hosts = names.len();
        Ok(())
    }

    fn links(&mut self) -> Result<()> {
        match &self.table.need("hosts", "[\"a\", \"b\"]")?.value {
            Value::List(names) if names.len() >= 2 => self.named_hosts(names)?,
            _ => _ = self.read_hosts()?,
        }
        let hosts = self.topology.hosts;
        let list = self
            .table
            .need("links", "[[\"a\", \"s\"], [\"s\", \"b\"]]")?;
        let mut is_cabled = vec![false; hosts];
        for item in list.items() {
            let [a, b] = item.at("between").items() else {
                let takes = "pairs such as [\"a\", \"s\"], or { between = [\"a\", \"s\"], ... }";
                return Err(item.expected(takes));
            };
            let mut node = |name: &str| match self.topology.numbers.get(name) {
                Some(&node) => node,
                None => self.add(name.into()),
            };
            let (a, b) = (node(a.name()?), node(b.name()?));
            if a == b || a.max(b) < hosts {
                return Err(item.error("a link joins a switch to a host or to another switch"));
            }
            let host = is_cabled.get_mut(a.min(b));
            if host.is_some_and(|is_cabled| std::mem::replace(is_cabled, true)) {
                let name = &self.topology.nodes[a.min(b)].name;
                let hint = "give it a switch of its own, or set planes = 2";
                return Err(item.error(format!("the host {name:?} has a link already; {hint}")));
            }
            self.join(a, b);
        }
        let distances = self.topology.distances(1);
        if let Some(node) = distances.iter().position(Option::is_none) {
            let [from, to] = [0, node].map(|node| &self.topology.nodes[node].name);
            return Err(list.error(format!("no links lead from {from:?} to {to:?}")));
        }
        let switches = self.topology.nodes.len() - hosts;
        self.reserve(switches, self.topology.cables.len() - hosts)
    }
}

impl Topology {
    pub(crate) fn read(table: &Entry, budget: &Budget) -> Result<Self> {
        if table.get("kind").is_none() {
            let any = KINDS.iter().flat_map(|(_, (_, keys))| keys.iter().copied());
            table.allow(&Vec::from_iter(COMMON.into_iter().chain(any)))?;
        }
        let (kind, keys) = table.need("kind", "\"leaf-spine\"")?.choice(&KINDS)?;
        table.allow(&[&COMMON[..], keys].concat())?;
        let spray = table.read("balance", |it| {
            it.choice(&[("hash", false), ("spray", true)])
        })?;
        let mut builder = Builder {
            table,
            budget,
            topology: Self {
                hosts: 0,
                planes: table.read("planes", |it| it.count(MAX_PATHS))?.unwrap_or(1),
                spray: spray.unwrap_or(false),
                nodes: Vec::new(),
                cables: Vec::new(),
                numbers: BTreeMap::new(),
            },
        };
        match kind {
            Kind::Star => builder.star(),
            Kind::LeafSpine => builder.leaf_spine(),
            Kind::Clos => builder.clos(),
            Kind::Torus => builder.torus(),
            Kind::Dragonfly => builder.dragonfly(),
            Kind::Links => builder.links(),
        }?;
        let mut topology = builder.topology;
        let tiers = topology.distances(topology.hosts);
        for (node, tier) in topology.nodes.iter_mut().zip(tiers) {
            node.tier = tier.unwrap_or_default();
        }
        Ok(topology)
    }

    /// How many links lie between each node and the nearest of the `first` nodes.
    fn distances(&self, first: usize) -> Vec<Option<u32>> {
        let mut neighbours = vec![Vec::new(); self.nodes.len()];
        for &[a, b] in &self.cables {
            neighbours[a].push(b);
            neighbours[b].push(a);
        }
        let mut distances = vec![None; self.nodes.len()];
        let mut queue = VecDeque::from_iter((0..first).map(|node| (node, 0)));
        while let Some((node, distance)) = queue.pop_front() {
            if distances[node].is_none() {
                distances[node] = Some(distance);
                queue.extend(neighbours[node].iter().map(|&next| (next, distance + 1)));
            }
        }
        distances
    }

    /// The node in `plane` that has this number here.
    pub(crate) fn in_plane(&self, plane: usize, number: usize) -> usize {
        if number < self.hosts {
            number
        } else {
            number + plane * (self.nodes.len() - self.hosts)
        }
    }

    /// The hosts, and the switches of every plane.
    pub(crate) fn all_nodes(&self) -> Vec<Node> {
        let (hosts, switches) = self.nodes.split_at(self.hosts);
        let hosts = hosts.iter().map(|host| (host, None));
        let planes = (0..self.planes).map(Some);
        let switches = planes.flat_map(|plane| switches.iter().map(move |it| (it, plane)));
        let place = |(node, plane): (&Node, Option<usize>)| Node {
            plane,
            ..node.clone()
        };
        hosts.chain(switches).map(place).collect()
    }

    fn named(&self, entry: &Entry, name: &str) -> Result<usize> {
        self.numbers.get(name).copied().ok_or_else(|| {
            let (stem, _) = numbered(name).unwrap_or((name, 0));
            let names = self.nodes.iter().map(|node| node.name.as_str());
            let mut alike =
                (names.clone()).filter(|it| numbered(it).is_some_and(|it| it.0 == stem));
            let hint = match (alike.next(), alike.next_back()) {
                (Some(first), Some(last)) => format!("there are {first} to {last}"),
                _ => suggest(name, names),
            };
            entry.error(format!("nothing is named {name:?}; {hint}"))
        })
    }

    /// The nodes that a name, a range, a prefix with a star or a list of those stands for, in order.
    pub(crate) fn select(&self, entry: &Entry) -> Result<Vec<usize>> {
        let mut nodes = Vec::new();
        for item in entry.items() {
            let pattern = item.name()?;
            if let Some(&node) = self.numbers.get(pattern) {
                nodes.push(node);
            } else if let Some(prefix) = pattern.strip_suffix('*') {
                let later = self.numbers.range(prefix.to_string()..);
                let matching = later.take_while(|(name, _)| name.starts_with(prefix));
                let matching = BTreeSet::from_iter(matching.map(|(_, &node)| node));
                if matching.is_empty() {
                    self.named(item, pattern)?;
                }
                nodes.extend(matching);
            } else if let Some((stem, first, last)) = range(pattern) {
                for number in first..=last {
                    nodes.push(self.named(item, &format!("{stem}{number}"))?);
                }
            } else {
                self.named(item, pattern)?;
            }
            if nodes.len() > self.nodes.len() {
                break;
            }
        }
        if nodes.is_empty() || BTreeSet::from_iter(&nodes).len() < nodes.len() {
            return Err(entry.expected("at least one name, and each node only once"));
        }
        Ok(nodes)
    }

    /// The same where only hosts will do.
    pub(crate) fn select_hosts(&self, entry: &Entry) -> Result<Vec<usize>> {
        let nodes = self.select(entry)?;
        match nodes.iter().find(|&&node| node >= self.hosts) {
            Some(&node) => {
                let (key, name) = (&entry.key, &self.nodes[node].name);
                Err(entry.error(format!("{key} takes hosts, and {name:?} is a switch")))
            }
            None => Ok(nodes),
        }
    }
}

/// Splits `host12`.
fn numbered(name: &str) -> Option<(&str, usize)> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((stem, name[stem.len()..].parse().ok()?))
}

/// Splits `host1-8` or `host1-host8`.
fn range(pattern: &str) -> Option<(&str, usize, usize)> {
    let (head, tail) = pattern.rsplit_once('-')?;
    let ((stem, first), (again, last)) = (numbered(head)?, numbered(tail)?);
    ((again.is_empty() || again == stem) && first <= last).then_some((stem, first, last))
}
