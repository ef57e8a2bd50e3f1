// SPDX-License-Identifier: GPL-2.0

//! What a back end is to do. The simulator takes these types, and the lab reads them as JSON.
//!
//! An index is a position in one of the variant's lists. Times count from the start of the run.

use std::path::PathBuf;

use serde::Serialize;

use crate::routes::Graph;
use crate::{Assignments, Error};

/// A time or a duration in nanoseconds.
pub type Nanos = u64;

/// An expanded scenario.
#[derive(Debug, Serialize)]
pub struct Plan {
    /// [`crate::VERSION`].
    pub version: u64,
    /// The name of its file, without the extension.
    pub name: String,
    /// It may be empty.
    pub title: String,
    /// It may be empty.
    pub description: String,
    /// What the lab must install.
    pub packages: Vec<String>,
    /// Where its file is.
    pub directory: PathBuf,
    /// The swept key that a report has on its axis.
    pub sweep: Option<String>,
    /// The runs. There is at least one.
    pub variants: Vec<Variant>,
    /// Why each of the others is left to the other back end.
    #[serde(skip)]
    pub skipped: Vec<Error>,
}

/// One run.
#[derive(Debug, Serialize)]
pub struct Variant {
    /// All that tells it from the others.
    pub name: String,
    /// The same without [`Plan::sweep`].
    pub variant: String,
    /// The value of [`Plan::sweep`], as it was written.
    pub sweep: Option<String>,
    /// That value in its base unit.
    pub sweep_value: Option<f64>,
    /// The source of all that is random.
    pub seed: u64,
    /// The payload of a full packet.
    pub mtu: u32,
    /// Whether switches choose a next hop for each packet, and not by a hash of its flow.
    pub spray: bool,
    /// How many ports a host has.
    pub planes: usize,
    /// How hosts send.
    pub nic: Nic,
    /// When it ends at the latest. It also ends once there has been finite work, and all is done.
    pub duration_ns: Nanos,
    /// How long it would last on an ideal fabric.
    pub expected_ns: Nanos,
    /// The time that its summary leaves out.
    pub warm_up_ns: Nanos,
    /// The time between samples.
    pub interval_ns: Nanos,
    /// The settings of every device.
    pub settings: Assignments,
    /// The object file of a congestion control algorithm.
    pub bpf: Option<PathBuf>,
    /// A bound on the goodput of all connections together.
    pub ideal_bps: Option<f64>,
    /// A bound on the time of the whole run, if it is of finite work alone.
    pub ideal_ns: Option<Nanos>,
    /// How many of the first nodes are hosts.
    pub hosts: usize,
    /// The hosts, and then the switches of each plane in turn.
    pub nodes: Vec<Node>,
    /// The links 2k and 2k + 1 are the directions of one cable.
    pub links: Vec<Link>,
    /// Only a plan for the lab has them.
    pub routes: Vec<Route>,
    /// Each groups some connections or commands.
    pub workloads: Vec<Workload>,
    /// The traffic.
    pub connections: Vec<Connection>,
    /// The programs to run.
    pub commands: Vec<Command>,
    /// In the order of their times.
    pub events: Vec<Event>,
}

impl Variant {
    /// Its nodes and links, for routing.
    pub fn graph(&self) -> Graph {
        graph(self.hosts, self.planes, &self.nodes, &self.links)
    }
}

pub(crate) fn graph(hosts: usize, planes: usize, nodes: &[Node], links: &[Link]) -> Graph {
    let cables = links.iter().step_by(2).map(|link| [link.from, link.to]);
    Graph::new(hosts, planes, (nodes.len() - hosts) / planes, cables)
}

/// How hosts send.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Nic {
    /// As the module does: in long bursts, with acks in the same queues as data.
    Software,
    /// In short bursts at the pace of the link, with acks that skip queues.
    Hardware,
}

/// A host or a switch.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Node {
    /// Its name in the file, which a switch shares with its copies in other planes.
    pub name: String,
    /// A host is in every plane.
    pub plane: Option<usize>,
    /// How many links lie between it and the nearest host.
    pub tier: u32,
    /// Its group in a dragonfly.
    pub group: Option<u32>,
    /// Its place in a drawing of a torus.
    pub position: Option<[u32; 2]>,
}

/// One direction of a cable, with the queue that feeds it.
#[derive(Clone, Debug, Serialize)]
pub struct Link {
    /// The node that sends.
    pub from: usize,
    /// The node that receives.
    pub to: usize,
    /// Its plane.
    pub plane: usize,
    /// How it starts.
    #[serde(flatten)]
    pub properties: Properties,
}

/// Whether a link works.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It does.
    Up,
    /// It drops everything.
    Silent,
    /// It has no carrier, in either direction.
    Down,
}

/// All that can change about a link.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Properties {
    /// Whether it works.
    pub state: State,
    /// Its rate.
    pub mbps: u64,
    /// Its delay.
    pub delay_ns: Nanos,
    /// The capacity of its queue, unless that never overflows.
    pub queue_bytes: Option<u64>,
    /// The depths between which the chance of a mark rises from 0 to 1.
    pub ecn_bytes: Option<(u64, u64)>,
    /// The chance that a packet is lost, after it has taken its share of the link.
    pub loss: f64,
    /// Whether a full queue trims packets.
    pub trim: bool,
    /// The most by which a packet is late.
    pub jitter_ns: Nanos,
    /// The chance that it is late.
    pub reorder: f64,
    /// The rate of a token bucket before the queue.
    pub policer_mbps: Option<u64>,
    /// The size of that bucket.
    pub burst_bytes: u64,
}

/// The links of equal cost from a switch toward some hosts.
#[derive(Debug, PartialEq, Serialize)]
pub struct Route {
    /// The switch.
    pub switch: usize,
    /// The hosts.
    pub hosts: Vec<usize>,
    /// The links.
    pub via: Vec<usize>,
}

/// A pattern of traffic.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Between given pairs of hosts.
    Stream,
    /// From many hosts to one.
    Incast,
    /// From each host to one other.
    Permutation,
    /// From each host to every other.
    AllToAll,
    /// Twice round a ring.
    RingAllReduce,
    /// Up a binary tree, and down again.
    TreeAllReduce,
    /// Each message is answered.
    RequestResponse,
    /// Whatever a program does.
    Command,
}

impl Kind {
    /// Whether its connections are independent, and write one buffer over and over.
    pub fn is_stream(self) -> bool {
        matches!(self, Self::Stream | Self::Incast | Self::Permutation)
    }

    /// Whether it moves a buffer among all its hosts.
    pub fn is_collective(self) -> bool {
        matches!(
            self,
            Self::AllToAll | Self::RingAllReduce | Self::TreeAllReduce
        )
    }
}

/// What carries a workload.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// This module's MetaRoCE.
    MetaRoce,
    /// This module's RoCEv2, with DCQCN.
    RoceV2,
    /// The kernel's soft RoCEv2.
    Rxe,
    /// TCP with CUBIC.
    Cubic,
    /// TCP with BBR.
    Bbr,
}

impl Transport {
    /// Whether it is TCP.
    pub fn is_tcp(self) -> bool {
        matches!(self, Self::Cubic | Self::Bbr)
    }

    /// The bytes of a full frame that are not payload, from its Ethernet header on.
    pub fn overhead(self) -> u32 {
        match self {
            Self::MetaRoce => 94,
            Self::RoceV2 | Self::Rxe => 58,
            Self::Cubic | Self::Bbr => 66,
        }
    }
}

/// What some connections or commands have in common.
#[derive(Debug, Serialize)]
pub struct Workload {
    /// It is unique.
    pub name: String,
    /// Its pattern.
    pub kind: Kind,
    /// What carries it.
    pub transport: Transport,
    /// What its queue pairs have on top of [`Variant::settings`].
    pub settings: Assignments,
    /// Whether its queue pairs are made only when they start. Otherwise that is before the run.
    pub connects_late: bool,
    /// Whether its queue pairs have the extensions or, on RoCEv2, DCQCN.
    pub extensions: bool,
    /// When it begins.
    pub start_ns: Nanos,
    /// A bound on its goodput.
    pub ideal_mbps: f64,
    /// A bound on its time from its start, if it is finite.
    pub ideal_ns: Option<Nanos>,
}

/// An RC queue pair or a TCP connection that writes one way.
///
/// Message `i` is posted once fewer than `depth` are outstanding, the time is `start_ns + i * period_ns`,
/// and each connection in `after` has delivered `i + 1 - lead` messages.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Connection {
    /// Its unique name in a report.
    pub name: String,
    /// What it belongs to.
    pub workload: usize,
    /// The host that writes.
    pub from: usize,
    /// The host that is written to.
    pub to: usize,
    /// The lengths of its messages, over and over.
    pub sizes: Vec<u32>,
    /// How many messages it has, unless it is endless.
    pub count: Option<u64>,
    /// How many may be outstanding.
    pub depth: u64,
    /// When it begins.
    pub start_ns: Nanos,
    /// The least mean time between two messages.
    pub period_ns: Nanos,
    /// The connections that it waits for.
    pub after: Vec<usize>,
    /// How many messages it may be ahead of them.
    pub lead: u64,
    /// A bound on its goodput.
    pub mbps: f64,
    /// The least delay there and back.
    pub rtt_ns: Nanos,
    /// The part of that which is on the way there.
    pub delay_ns: Nanos,
}

impl Connection {
    /// The length of a message.
    pub fn size(&self, message: u64) -> u32 {
        self.sizes[(message % self.sizes.len() as u64) as usize]
    }

    pub(crate) fn mean_size(&self) -> f64 {
        self.sizes.iter().copied().map(f64::from).sum::<f64>() / self.sizes.len() as f64
    }

    /// The payload of all its messages, unless it is endless.
    pub fn bytes(&self) -> Option<u64> {
        let sum = |count: u64| -> u64 {
            let first = self.sizes[..count as usize].iter();
            first.copied().map(u64::from).sum()
        };
        let (count, cycle) = (self.count?, self.sizes.len() as u64);
        Some(((count / cycle).saturating_mul(sum(cycle))).saturating_add(sum(count % cycle)))
    }

    /// The time from posting `bytes` to their completion, alone on the idle fabric.
    pub fn ideal_ns(&self, bytes: u64) -> Nanos {
        (self.rtt_ns).saturating_add((bytes as f64 * 8000.0 / self.mbps) as Nanos)
    }
}

/// A program on a host of the lab.
#[derive(Debug, Serialize)]
pub struct Command {
    /// What it belongs to.
    pub workload: usize,
    /// Where it runs.
    pub host: usize,
    /// A line for the shell.
    pub run: String,
    /// When it begins.
    pub start_ns: Nanos,
    /// Whether the run may end before it does.
    pub background: bool,
}

/// A change of the fabric.
#[derive(Debug, Serialize)]
pub struct Event {
    /// When.
    pub at_ns: Nanos,
    /// The target and the action in words.
    pub label: String,
    /// The name of a node, or any words for the links.
    pub target: String,
    /// The name of the other node, if the target is one cable.
    pub peer: Option<String>,
    /// The target's plane, unless it is in several.
    pub plane: Option<usize>,
    /// What happens to the target.
    pub action: String,
    /// The links that change.
    pub links: Vec<Change>,
    /// If routes change, the links that they avoid from now on.
    #[serde(skip)]
    pub avoided: Option<Vec<usize>>,
    /// All routes from now on, if they change and the plan is for the lab.
    pub routes: Option<Vec<Route>>,
}

/// What becomes of a link.
#[derive(Debug, Serialize)]
pub struct Change {
    /// The link.
    pub link: usize,
    /// All its properties from now on.
    #[serde(flatten)]
    pub properties: Properties,
}
