// SPDX-License-Identifier: GPL-2.0

//! A network of one or more planes, whose switches forward along the shortest paths.
//!
//! The fabric knows nothing of MetaRoCE. It moves frames with any cargo, and all that is random
//! in it comes from its seed.

mod link;
#[cfg(test)]
mod tests;
mod two_tier;

use fastrand::Rng;
use metaroce_scenario::routes::{Graph, Routes};

use crate::time::{EventQueue, Nanos};
pub use link::{Faults, Link, LinkSpec, LinkStats, Policer, TRIMMED_BYTES};
pub use two_tier::Topology;

/// What a fabric is built from.
pub struct Network {
    /// Its nodes, and the ends of its links.
    pub graph: Graph,
    /// Each of those links.
    pub links: Vec<Link>,
    /// Whether switches choose a next hop at random, and not by a hash of addresses and ports.
    pub spray: bool,
}

/// Names a link within a plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop {
    /// From a host to its switch.
    FromHost(usize),
    /// From the switch with the first number to that with the second.
    Between(usize, usize),
    /// From a switch to one of its hosts.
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
    /// The UDP source port, which picks the path.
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

/// A frame on a link.
#[derive(Clone)]
struct Moving<T> {
    frame: Frame<T>,
    link: usize,
    /// The switches that it has passed. Their hashes differ by this, or they would all choose alike.
    switches: u8,
}

/// The links, and the frames that are on them.
pub struct Fabric<T> {
    /// The ways that switches know.
    pub routes: Routes,
    /// In the order of the graph.
    pub links: Vec<Link>,
    spray: bool,
    /// By the time at which each reaches the far end of its link.
    moving: EventQueue<Moving<T>>,
    salt: u64,
    rng: Rng,
}

impl<T: Clone> Fabric<T> {
    /// Builds a fabric that is idle.
    pub fn new(network: impl Into<Network>, seed: u64) -> Self {
        let (network, mut rng) = (network.into(), Rng::with_seed(seed));
        Self {
            routes: Routes::new(network.graph),
            links: network.links,
            spray: network.spray,
            moving: EventQueue::default(),
            salt: rng.u64(..),
            rng,
        }
    }

    /// The fabric's shape.
    pub fn graph(&self) -> &Graph {
        self.routes.graph()
    }

    fn index(&self, plane: usize, hop: Hop) -> usize {
        let graph = self.graph();
        match hop {
            Hop::FromHost(host) => graph.port(host, plane),
            Hop::ToHost(host) => graph.port(host, plane) ^ 1,
            Hop::Between(from, to) => {
                let mut exits = graph.exits(graph.switch(plane, from)).iter();
                let link = exits.find(|&&link| graph.target(link) == graph.switch(plane, to));
                *link.expect("the switches are neighbours")
            }
        }
    }

    /// One link.
    pub fn link(&self, plane: usize, hop: Hop) -> &Link {
        &self.links[self.index(plane, hop)]
    }

    /// One link, to change its speed or its faults.
    pub fn link_mut(&mut self, plane: usize, hop: Hop) -> &mut Link {
        let index = self.index(plane, hop);
        &mut self.links[index]
    }

    /// The sum of some statistic over every link.
    pub fn total(&self, statistic: impl Fn(&LinkStats) -> u64) -> u64 {
        self.links.iter().map(|link| statistic(&link.stats)).sum()
    }

    /// Gives `faults` to every frame, once, on its last hop.
    pub fn impair(&mut self, faults: Faults) {
        for plane in 0..self.graph().planes() {
            for host in 0..self.graph().hosts() {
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
    pub fn send(&mut self, now: Nanos, frame: Frame<T>) {
        let moving = Moving {
            link: self.graph().port(frame.from, frame.plane),
            frame,
            switches: 0,
        };
        self.enter(now, moving);
    }

    /// When [`step`](Self::step) next has something to do.
    pub fn next_time(&self) -> Option<Nanos> {
        self.moving.next_time()
    }

    /// Moves the earliest frame by one hop, and returns it if it has reached its host.
    pub fn step(&mut self) -> Option<Frame<T>> {
        let (now, mut moving) = self.moving.pop()?;
        let (node, frame) = (self.graph().target(moving.link), &moving.frame);
        if node == frame.to {
            return Some(moving.frame);
        }
        let hops = self.routes.next_hops(node, frame.plane, frame.to);
        let choice = match hops.len() as u32 {
            0 => {
                self.links[moving.link].stats.lost += 1;
                return None;
            }
            1 => 0,
            count if self.spray => self.rng.u32(..count),
            count => {
                let tuple = ((frame.from as u64) << 40) | ((frame.to as u64) << 16);
                let mut hash = Rng::with_seed(self.salt ^ tuple ^ u64::from(frame.entropy));
                (0..moving.switches).for_each(|_| _ = hash.u64(..));
                hash.u32(..count)
            }
        };
        moving.link = hops[choice as usize] as usize;
        moving.switches = moving.switches.wrapping_add(1);
        self.enter(now, moving);
        None
    }

    fn enter(&mut self, now: Nanos, mut moving: Moving<T>) {
        let link = &mut self.links[moving.link];
        let Some(arrival) = link.carry(now, &mut moving.frame, &mut self.rng) else {
            return;
        };
        if let Some(again) = link.echo(arrival, &mut self.rng) {
            self.moving.push(again, moving.clone());
        }
        self.moving.push(arrival, moving);
    }
}
