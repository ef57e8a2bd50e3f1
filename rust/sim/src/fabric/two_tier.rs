// SPDX-License-Identifier: GPL-2.0

//! The fabric of the trials, and of the tests that drive a world themselves.

use metaroce_scenario::routes::Graph;

use super::{Link, LinkSpec, Network};
use crate::time::US;

/// Planes of leaves and spines. In a [`Hop`](super::Hop), the spines are numbered after the leaves.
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
    /// 64 hosts without oversubscription. The round trip across the spines is 8 us when idle.
    pub fn datacentre(planes: usize, gbps: u64) -> Self {
        // 10 us at 400 Gb/s.
        let buffer = 512 << 10;
        let switch = LinkSpec {
            mbps: gbps * 1000,
            delay: US,
            buffer,
            ecn: Some((buffer / 4, buffer * 3 / 4)),
            trim: false,
        };
        Self {
            planes,
            leaves: 8,
            hosts_per_leaf: 8,
            spines: 8,
            nic: LinkSpec {
                buffer: u64::MAX,
                ..switch
            },
            switch,
        }
    }

    /// A host's ports, all up.
    pub fn link(&self) -> metaroce_transport::Link {
        metaroce_transport::Link {
            gbps: (self.nic.mbps * self.planes as u64).div_ceil(1000) as u16,
            ports: ((1u32 << self.planes) - 1) as u16,
        }
    }
}

impl From<Topology> for Network {
    fn from(it: Topology) -> Self {
        let (hosts, switches) = (it.leaves * it.hosts_per_leaf, it.leaves + it.spines);
        let mut cables = Vec::new();
        for plane in 0..it.planes {
            let leaf = hosts + plane * switches;
            let trunk = |n| [leaf + n / it.spines, leaf + it.leaves + n % it.spines];
            cables.extend((0..hosts).map(|host| [host, leaf + host / it.hosts_per_leaf]));
            cables.extend((0..it.leaves * it.spines).map(trunk));
        }
        let link = |&from: &usize| Link::new(if from < hosts { it.nic } else { it.switch });
        Self {
            links: cables.iter().flatten().map(link).collect(),
            graph: Graph::new(hosts, it.planes, switches, cables),
            spray: false,
        }
    }
}
