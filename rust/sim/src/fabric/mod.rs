// SPDX-License-Identifier: GPL-2.0

//! A network of one or more planes, each a two-tier tree of leaves and spines.
//!
//! The fabric knows nothing of MetaRoCE. It moves frames with any cargo, and all that is random
//! in it comes from its seed.

mod link;
#[cfg(test)]
mod tests;

use fastrand::Rng;

use crate::time::{EventQueue, Nanos};
pub use link::{Faults, Link, LinkSpec, LinkStats, Policer, TRIMMED_BYTES};

/// The shape of a fabric. Every host has one port on each plane.
#[derive(Clone, Copy, Debug)]
pub struct Topology {
    /// How many disjoint copies of the network there are.
    pub planes: usize,
    /// Leaf switches in a plane.
    pub leaves: usize,
    /// Hosts on a leaf.
    pub hosts_per_leaf: usize,
    /// Spine switches in a plane, each joined to every leaf.
    pub spines: usize,
    /// The link from a host to its leaf.
    pub nic: LinkSpec,
    /// Every link that leaves a switch.
    pub switch: LinkSpec,
}

impl Topology {
    /// How many hosts there are.
    pub fn hosts(&self) -> usize {
        self.leaves * self.hosts_per_leaf
    }

    fn links_per_plane(&self) -> usize {
        2 * (self.hosts() + self.leaves * self.spines)
    }

    fn index(&self, plane: usize, hop: Hop) -> usize {
        let (hosts, trunks) = (self.hosts(), self.leaves * self.spines);
        plane * self.links_per_plane()
            + match hop {
                Hop::FromHost(host) => host,
                Hop::ToHost(host) => hosts + host,
                Hop::ToSpine { leaf, spine } => 2 * hosts + leaf * self.spines + spine,
                Hop::FromSpine { leaf, spine } => 2 * hosts + trunks + leaf * self.spines + spine,
            }
    }
}

/// Names a link within a plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop {
    /// From a host to its leaf.
    FromHost(usize),
    /// From a leaf up to a spine.
    ToSpine {
        /// The leaf.
        leaf: usize,
        /// The spine.
        spine: usize,
    },
    /// From a spine down to a leaf.
    FromSpine {
        /// The leaf.
        leaf: usize,
        /// The spine.
        spine: usize,
    },
    /// From a leaf to one of its hosts.
    ToHost(usize),
}

/// A packet as switches see it.
#[derive(Clone, Debug, Default)]
pub struct Frame<T> {
    /// The sending host.
    pub from: usize,
    /// The receiving host.
    pub to: usize,
    /// The plane that it crosses.
    pub plane: usize,
    /// The UDP source port, which picks the spine.
    pub entropy: u16,
    /// Its length on the cable.
    pub bytes: u32,
    /// Whether it is in the traffic class that skips queues.
    pub urgent: bool,
    /// Whether a switch may mark it.
    pub ecn_capable: bool,
    /// Whether a switch has marked it.
    pub congested: bool,
    /// Whether a switch has cut it to its headers.
    pub trimmed: bool,
    /// What it carries.
    pub cargo: T,
}

/// Where a frame ended.
#[derive(Debug)]
pub enum Outcome<T> {
    /// It reached its host.
    Arrived(Frame<T>),
    /// It was dropped on this link.
    Dropped(Frame<T>, Hop),
}

/// The links, and the frames that are on them.
pub struct Fabric<T> {
    topology: Topology,
    links: Vec<Link>,
    /// Each frame with the link that it enters next, or none if it is about to arrive.
    moving: EventQueue<(Box<Frame<T>>, Option<Hop>)>,
    salt: u64,
    rng: Rng,
}

impl<T: Clone> Fabric<T> {
    /// Builds a fabric without faults.
    pub fn new(topology: Topology, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let links = (0..topology.planes * topology.links_per_plane())
            .map(|index| index % topology.links_per_plane() < topology.hosts())
            .map(|nic| Link::new(if nic { topology.nic } else { topology.switch }))
            .collect();
        Self {
            topology,
            links,
            moving: EventQueue::default(),
            salt: rng.u64(..),
            rng,
        }
    }

    /// The fabric's shape.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// One link.
    pub fn link(&self, plane: usize, hop: Hop) -> &Link {
        &self.links[self.topology.index(plane, hop)]
    }

    /// One link, to change its speed or its faults.
    pub fn link_mut(&mut self, plane: usize, hop: Hop) -> &mut Link {
        &mut self.links[self.topology.index(plane, hop)]
    }

    /// The sum of some statistic over every link.
    pub fn total(&self, statistic: impl Fn(&LinkStats) -> u64) -> u64 {
        self.links.iter().map(|link| statistic(&link.stats)).sum()
    }

    /// Gives `faults` to every frame, once, on its last hop.
    pub fn impair(&mut self, faults: Faults) {
        for plane in 0..self.topology.planes {
            for host in 0..self.topology.hosts() {
                self.link_mut(plane, Hop::ToHost(host)).faults = faults;
            }
        }
    }

    /// Removes every fault. Frames that are already late stay late.
    pub fn heal(&mut self) {
        for link in &mut self.links {
            link.faults = Faults::default();
        }
    }

    /// Sends a frame from its host.
    pub fn send(&mut self, now: Nanos, frame: Frame<T>) -> Option<Outcome<T>> {
        let hop = Hop::FromHost(frame.from);
        self.enter(now, Box::new(frame), hop)
    }

    /// When [`step`](Self::step) next has something to do.
    pub fn next_time(&self) -> Option<Nanos> {
        self.moving.next_time()
    }

    /// Moves the earliest frame by one hop, and returns it if that was its last.
    pub fn step(&mut self) -> Option<Outcome<T>> {
        match self.moving.pop()? {
            (now, (frame, Some(hop))) => self.enter(now, frame, hop),
            (_, (frame, None)) => Some(Outcome::Arrived(*frame)),
        }
    }

    fn enter(&mut self, now: Nanos, mut frame: Box<Frame<T>>, hop: Hop) -> Option<Outcome<T>> {
        let next = self.route(&frame, hop);
        let link = &mut self.links[self.topology.index(frame.plane, hop)];
        let Some(arrival) = link.carry(now, &mut frame, &mut self.rng) else {
            return Some(Outcome::Dropped(*frame, hop));
        };
        if let Some(again) = link.echo(arrival, &mut self.rng) {
            self.moving.push(again, (frame.clone(), next));
        }
        self.moving.push(arrival, (frame, next));
        None
    }

    /// The link that follows `hop` on the frame's way.
    fn route(&self, frame: &Frame<T>, hop: Hop) -> Option<Hop> {
        let [leaf, far_leaf] = [frame.from, frame.to].map(|h| h / self.topology.hosts_per_leaf);
        match hop {
            Hop::FromHost(_) if leaf != far_leaf => {
                let tuple = ((frame.from as u64) << 40) | ((frame.to as u64) << 16);
                let mut hash = Rng::with_seed(self.salt ^ tuple ^ u64::from(frame.entropy));
                let spine = hash.u32(..self.topology.spines as u32) as usize;
                Some(Hop::ToSpine { leaf, spine })
            }
            Hop::ToSpine { spine, .. } => Some(Hop::FromSpine {
                leaf: far_leaf,
                spine,
            }),
            Hop::FromHost(_) | Hop::FromSpine { .. } => Some(Hop::ToHost(frame.to)),
            Hop::ToHost(_) => None,
        }
    }
}
