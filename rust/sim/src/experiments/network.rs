// SPDX-License-Identifier: GPL-2.0

//! A plan's links and events in the simulator's terms.

use metaroce_scenario::plan::{self, Properties, State, Variant};

use crate::fabric::{Faults, Link, LinkSpec, Network, Policer};
use crate::time::{Nanos, SECOND};
use crate::world::{Nic, World};

/// The module, which hands whole bursts to a netdev.
const SOFTWARE: Nic = Nic {
    budget: 64,
    backlog: SECOND,
    coalescing: 0,
    urgent_acks: false,
};

fn spec(it: &Properties) -> LinkSpec {
    LinkSpec {
        mbps: it.mbps,
        delay: it.delay_ns,
        buffer: it.queue_bytes.unwrap_or(u64::MAX),
        ecn: it.ecn_bytes,
        trim: it.trim,
    }
}

fn configure(link: &mut Link, now: Nanos, it: &Properties) {
    link.set_spec(now, spec(it));
    link.policer = (it.policer_mbps).map(|mbps| Policer::new(mbps, it.burst_bytes));
    link.faults = Faults {
        loss: if it.state == State::Up { it.loss } else { 1.0 },
        reorder: match it.jitter_ns {
            0 => (0.0, 0),
            most => (it.reorder, most),
        },
        ..Faults::default()
    };
}

pub(super) fn world(variant: &Variant) -> World {
    let link = |planned: &plan::Link| {
        let mut link = Link::new(spec(&planned.properties));
        configure(&mut link, 0, &planned.properties);
        link
    };
    let network = Network {
        graph: variant.graph(),
        links: variant.links.iter().map(link).collect(),
        spray: variant.spray,
    };
    let nic = match variant.nic {
        plan::Nic::Software => SOFTWARE,
        plan::Nic::Hardware => Nic::default(),
    };
    World::new(network, nic, 0, variant.seed)
}

pub(super) fn apply(world: &mut World, event: &plan::Event) {
    let now = world.now();
    for change in &event.links {
        configure(
            &mut world.fabric.links[change.link],
            now,
            &change.properties,
        );
        let graph = world.fabric.graph();
        let node = graph.source(change.link);
        if node < graph.hosts() {
            // A host's exits are in the order of the planes.
            let plane = graph.exits(node).partition_point(|it| *it < change.link);
            world.set_carrier(node, plane, change.properties.state != State::Down);
        }
    }
    if let Some(links) = &event.avoided {
        world.fabric.routes.avoid(links);
    }
}
