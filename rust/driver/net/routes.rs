// SPDX-License-Identifier: GPL-2.0

//! Choosing a flow's route, and one CPU's cache of those choices.
//!
//! The cache belongs to the CPU rather than to the queue pair: a multipath route depends on the
//! source port, so a queue pair would need an entry for each flow, and for each of its peer's.

use super::Flow;
use kernel::{
    prelude::*,
    sync::rcu, //
};
use metaroce_abstractions::net::{
    Namespace,
    Route,
    RouteKey, //
};

const SLOT_BITS: u32 = 8;

/// What the device's settings add to a flow.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Steering {
    pub(super) udp_port: u16,
    pub(super) mark: u32,
}

/// A route, and whether it leaves by the netdev that the flow asks for or stays on this host.
pub(super) struct Choice {
    pub(super) route: Route,
    pub(super) as_asked: bool,
}

/// Finds the route for `flow`, through its netdev if there is one that way.
pub(super) fn choose(
    namespace: &Namespace,
    flow: &Flow,
    steering: Steering,
    rcu: &rcu::Guard,
) -> Result<Choice> {
    let lookup = |ifindex| {
        let key = RouteKey {
            headers: flow.udp_headers(steering.udp_port),
            ifindex,
            mark: steering.mark,
        };
        Route::lookup(namespace, &key)
    };
    let as_asked = |route| Choice {
        route,
        as_asked: true,
    };
    // A netdev that is gone may have been in a VRF, whose packets must not follow other routes.
    let vrf = match flow.ifindex {
        0 => 0,
        ifindex => namespace.device(ifindex, rcu).ok_or(ENODEV)?.vrf(rcu),
    };
    // Naming a device turns multipath hashing off, so ask with only its VRF first.
    let preferred = match lookup(vrf) {
        Ok(route) => {
            let device = route.device(rcu);
            // A VRF is its own loopback device.
            if [flow.ifindex, vrf].contains(&device.index()) || device == namespace.loopback() {
                return Ok(as_asked(route));
            }
            Ok(route)
        }
        error => error,
    };
    lookup(flow.ifindex).map(as_asked).or_else(|_| {
        Ok(Choice {
            route: preferred?,
            as_asked: false,
        })
    })
}

struct Entry {
    flow: Flow,
    steering: Steering,
    route: Route,
}

/// A direct-mapped cache of routes.
pub(super) struct Routes {
    slots: KVVec<Option<Entry>>,
}

impl Routes {
    pub(super) fn new() -> Result<Self> {
        let mut slots = KVVec::with_capacity(1 << SLOT_BITS, GFP_KERNEL)?;
        for _ in 0..1 << SLOT_BITS {
            slots.push(None, GFP_KERNEL)?;
        }
        Ok(Self { slots })
    }

    /// The route for `flow`, if it has one.
    #[inline]
    pub(super) fn get(
        &mut self,
        namespace: &Namespace,
        flow: &Flow,
        steering: Steering,
        rcu: &rcu::Guard,
    ) -> Option<&Route> {
        let slot = self.slots.get_mut(slot_of(flow))?;
        let hit = slot.as_ref().is_some_and(|entry| {
            entry.flow == *flow && entry.steering == steering && entry.route.is_current(rcu)
        });
        if !hit {
            *slot = choose(namespace, flow, steering, rcu)
                .ok()
                .map(|choice| Entry {
                    flow: *flow,
                    steering,
                    route: choice.route,
                });
        }
        slot.as_ref().map(|entry| &entry.route)
    }
}

/// Source ports count up, so the flows to one peer take neighbouring slots and do not collide.
#[inline]
fn slot_of(flow: &Flow) -> usize {
    const GOLDEN_RATIO: u32 = 0x61c8_8647;

    let peer = (flow.destination.to_bits() as u32) ^ (u32::from(flow.traffic_class) << 16);
    let base = peer.wrapping_mul(GOLDEN_RATIO) >> (u32::BITS - SLOT_BITS);
    (base as usize + usize::from(flow.port)) % (1 << SLOT_BITS)
}
