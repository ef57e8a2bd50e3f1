// SPDX-License-Identifier: GPL-2.0

//! Source routing: a packet's source port selects its firewall mark, and so its routing table.
//!
//! An ack has the source port of the packet that it answers (7.1.1). It therefore comes back by the
//! route with the same number, although the responder keeps no state for it.

use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};
use metaroce_transport::{framing::FIRST_SOURCE_PORT, Settings};

const PORTS: u32 = (1 << u16::BITS) - FIRST_SOURCE_PORT as u32;

/// The settings `source_routes` and `source_route_mark`.
pub(super) struct SourceRoutes {
    count: Atomic<u32>,
    first_mark: Atomic<u32>,
}

impl SourceRoutes {
    pub(super) const fn new() -> Self {
        Self {
            count: Atomic::new(0),
            first_mark: Atomic::new(0),
        }
    }

    pub(super) fn apply(&self, settings: &Settings) {
        self.first_mark.store(settings.source_route_mark, Relaxed);
        self.count.store(settings.source_routes, Relaxed);
    }

    /// How many routes there are, or zero for ordinary routing.
    #[inline]
    pub(super) fn count(&self) -> u32 {
        self.count.load(Relaxed)
    }

    /// A source port that selects `route`, and that changes when `port` does.
    #[inline]
    pub(super) fn pin(&self, port: u16, route: u8) -> u16 {
        let count = self.count();
        match PORTS.checked_div(count) {
            None | Some(0) => port,
            Some(choices) => {
                let offset = u32::from(port) % choices * count + u32::from(route) % count;
                FIRST_SOURCE_PORT | offset as u16
            }
        }
    }

    /// The mark for packets from `port`.
    #[inline]
    pub(super) fn mark(&self, port: u16) -> u32 {
        let route = u32::from(port & !FIRST_SOURCE_PORT).checked_rem(self.count());
        route.map_or(0, |route| self.first_mark.load(Relaxed).wrapping_add(route))
    }
}
