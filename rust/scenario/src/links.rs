// SPDX-License-Identifier: GPL-2.0

//! The properties of links, and the rules that select links and set them.

use std::collections::BTreeSet;

use crate::document::Entry;
use crate::limits::{Budget, Resource};
use crate::plan::{graph, Link, Node, Properties, State, Transport};
use crate::routes::Graph;
use crate::topology::Topology;
use crate::Result;

pub(crate) const SELECTORS: [&str; 5] = ["between", "from", "to", "node", "plane"];
pub(crate) const PROPERTIES: [&str; 10] = [
    "rate", "delay", "queue", "ecn", "loss", "trim", "jitter", "reorder", "policer", "burst",
];

/// The properties that a rule or an event gives.
pub(crate) struct Update {
    mbps: Option<u64>,
    delay_ns: Option<u64>,
    queue_bytes: Option<Option<u64>>,
    ecn_bytes: Option<Option<(u64, u64)>>,
    loss: Option<f64>,
    trim: Option<bool>,
    jitter_ns: Option<u64>,
    reorder: Option<f64>,
    policer_mbps: Option<Option<u64>>,
    burst_bytes: Option<u64>,
    /// Whether it reaches a host's own queue, which otherwise holds the host back instead.
    reaches_hosts: bool,
}

/// Reads a property that can be turned off.
fn optional<T>(entry: &Entry, read: impl FnOnce(&Entry) -> Result<T>) -> Result<Option<T>> {
    match entry.text() {
        Ok("false" | "off" | "unlimited") => Ok(None),
        _ => read(entry).map(Some),
    }
}

impl Update {
    pub(crate) fn read(table: &Entry, frame: u32) -> Result<Self> {
        let room = |entry: &Entry| match entry.depth(frame)? {
            bytes if bytes >= frame.into() => Ok(bytes),
            _ => Err(entry.expected(format!("at least \"1 packet\", which is {frame}B"))),
        };
        let ecn = |entry: &Entry| match entry.items() {
            [only] => only.depth(frame).map(|depth| (depth, depth)),
            [low, high] if low.depth(frame)? <= high.depth(frame)? => {
                Ok((low.depth(frame)?, high.depth(frame)?))
            }
            _ => Err(entry.expected("a depth, a lower and a higher one in a list, or false")),
        };
        Ok(Self {
            mbps: table.read("rate", Entry::rate)?,
            delay_ns: table.read("delay", Entry::time)?,
            queue_bytes: table.read("queue", |it| optional(it, room))?,
            ecn_bytes: table.read("ecn", |it| optional(it, ecn))?,
            loss: table.read("loss", Entry::share)?,
            trim: table.read("trim", Entry::flag)?,
            jitter_ns: table.read("jitter", Entry::time)?,
            reorder: table.read("reorder", Entry::share)?,
            policer_mbps: table.read("policer", |it| optional(it, Entry::rate))?,
            burst_bytes: table.read("burst", room)?,
            reaches_hosts: table.get("from").is_some(),
        })
    }

    pub(crate) fn apply(&self, link: &mut Properties, leaves_host: bool) {
        link.mbps = self.mbps.unwrap_or(link.mbps);
        link.delay_ns = self.delay_ns.unwrap_or(link.delay_ns);
        link.loss = self.loss.unwrap_or(link.loss);
        link.jitter_ns = self.jitter_ns.unwrap_or(link.jitter_ns);
        link.reorder = self.reorder.unwrap_or(link.reorder);
        link.policer_mbps = self.policer_mbps.unwrap_or(link.policer_mbps);
        link.burst_bytes = self.burst_bytes.unwrap_or(link.burst_bytes);
        if self.reaches_hosts || !leaves_host {
            link.queue_bytes = self.queue_bytes.unwrap_or(link.queue_bytes);
            link.ecn_bytes = self.ecn_bytes.unwrap_or(link.ecn_bytes);
            link.trim = self.trim.unwrap_or(link.trim);
        }
    }
}

/// Every plane of a topology.
pub(crate) struct Fabric {
    pub(crate) topology: Topology,
    pub(crate) nodes: Vec<Node>,
    pub(crate) links: Vec<Link>,
    pub(crate) graph: Graph,
    /// The bytes of a full frame.
    pub(crate) frame: u32,
}

impl Fabric {
    /// Reads a scenario's topology and its rules for links.
    pub(crate) fn read(root: &Entry, mtu: u32, budget: &mut Budget) -> Result<Self> {
        let missing = || root.error("add a [topology], with kind = \"star\" and hosts = 2 perhaps");
        let table = root.get("topology").ok_or_else(missing)?;
        let mut fabric = Self::new(Topology::read(table, budget)?, mtu);
        budget.spend(table, Resource::Entries, fabric.links.len() as u64)?;
        budget.spend(table, Resource::Routing, fabric.routing_steps())?;

        for rule in root.get("link").map_or(&[][..], Entry::items) {
            rule.allow(&[&PROPERTIES[..], &SELECTORS, &["name"]].concat())?;
            let update = Update::read(rule, fabric.frame)?;
            let selected = fabric.select(rule, budget)?;
            fabric.update(selected, &update);
        }
        let listed = table.get("links").map_or(&[][..], Entry::items).iter();
        for (cable, item) in listed.enumerate().filter(|(_, it)| it.fields().is_ok()) {
            item.allow(&[&PROPERTIES[..], &["between"]].concat())?;
            let update = Update::read(item, fabric.frame)?;
            let firsts = (2 * cable..fabric.links.len()).step_by(2 * fabric.topology.cables.len());
            fabric.update(firsts.flat_map(|link| [link, link + 1]), &update);
        }
        Ok(fabric)
    }

    fn new(topology: Topology, mtu: u32) -> Self {
        let frame = mtu + Transport::MetaRoce.overhead();
        let mut links = Vec::new();
        for plane in 0..topology.planes {
            for cable in &topology.cables {
                let [a, b] = cable.map(|node| topology.in_plane(plane, node));
                links.extend([(a, b), (b, a)].map(|(from, to)| Link {
                    from,
                    to,
                    plane,
                    properties: Properties {
                        state: State::Up,
                        mbps: 100,
                        delay_ns: 100_000,
                        queue_bytes: (from >= topology.hosts).then_some(100 * u64::from(frame)),
                        ecn_bytes: None,
                        loss: 0.0,
                        trim: false,
                        jitter_ns: 0,
                        reorder: 1.0,
                        policer_mbps: None,
                        burst_bytes: 128_000,
                    },
                }));
            }
        }
        let nodes = topology.all_nodes();
        Self {
            graph: graph(topology.hosts, topology.planes, &nodes, &links),
            topology,
            nodes,
            links,
            frame,
        }
    }

    fn update(&mut self, links: impl IntoIterator<Item = usize>, update: &Update) {
        for link in links {
            let link = &mut self.links[link];
            update.apply(&mut link.properties, link.from < self.topology.hosts);
        }
    }

    /// The work of finding every route once.
    pub(crate) fn routing_steps(&self) -> u64 {
        let topology = &self.topology;
        let edges = topology.nodes.iter().filter(|node| node.tier == 1).count();
        (topology.planes * edges * 2 * (topology.cables.len() - topology.hosts)) as u64
    }

    /// The links that a rule or an event selects. There is at least one.
    pub(crate) fn select(&self, table: &Entry, budget: &mut Budget) -> Result<BTreeSet<usize>> {
        let topology = &self.topology;
        let nodes = |entry: &Entry| topology.select(entry).map(Some);
        let side = |key| table.get(key).map_or(Ok(None), nodes);
        let is_one_way = table.get("from").or(table.get("to")).is_some();
        let (near, far) = match (table.get("between"), table.get("node"), is_one_way) {
            (Some(between), None, false) => match between.items() {
                [a, b] => (nodes(a)?, nodes(b)?),
                _ => return Err(between.expected("two ends, such as [\"leaf0\", \"spine*\"]")),
            },
            (None, Some(node), false) => (nodes(node)?, None),
            (None, None, _) => (side("from")?, side("to")?),
            _ => return Err(table.error("select links with between, or node, or from and to")),
        };
        let number = |plane: &Entry| Ok(plane.number(0..=topology.planes as u64 - 1)? as usize);
        let planes: BTreeSet<_> = match table.get("plane") {
            Some(planes) => planes.items().iter().map(number).collect::<Result<_>>()?,
            None => (0..topology.planes).collect(),
        };

        let near = near.unwrap_or_else(|| (0..topology.nodes.len()).collect());
        let mut selected = BTreeSet::new();
        for plane in planes {
            let place = |&node: &usize| topology.in_plane(plane, node);
            let far = (far.as_ref()).map(|far| BTreeSet::from_iter(far.iter().map(place)));
            let exits = near.iter().flat_map(|node| self.graph.exits(place(node)));
            let exits = Vec::from_iter(exits.filter(|&&link| self.links[link].plane == plane));
            budget.spend(table, Resource::Entries, exits.len() as u64)?;
            for &link in exits {
                if (far.as_ref()).is_none_or(|far| far.contains(&self.links[link].to)) {
                    selected.insert(link);
                    selected.extend((!is_one_way).then_some(link ^ 1));
                }
            }
        }
        if selected.is_empty() {
            return Err(table.error("this selects no link; the two ends must be neighbours"));
        }
        Ok(selected)
    }
}
