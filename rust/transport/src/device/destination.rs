// SPDX-License-Identifier: GPL-2.0

//! The destinations that a device has connections to. Congestion belongs to a path, so connections to
//! one destination share their state, and those to different ones never wait for each other.

use super::arbiter::Arbiter;
use crate::{cc::Sharing, util::lengthen, Address, Allocator, Platform, Settings};

/// What connections must have in common to share. A switch queues each class apart, and one that the
/// aggregate window does not bind would starve one that it does.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) struct DestinationKey {
    address: Address,
    dscp: u32,
    algorithm: Sharing,
}

impl DestinationKey {
    pub(crate) fn new(address: Address, settings: &Settings, algorithm: Sharing) -> Self {
        Self {
            address,
            dscp: settings.data_dscp,
            algorithm,
        }
    }
}

struct Entry<P: Platform> {
    key: DestinationKey,
    connections: u32,
    arbiter: P::Shared<Arbiter<P>>,
}

/// The table, which is searched only when a connection begins or ends.
pub struct Destinations<P: Platform>(P::Array<Option<Entry<P>>>);

impl<P: Platform> Default for Destinations<P> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<P: Platform> Destinations<P> {
    /// Counts a connection until [`Self::leave`], if there is memory.
    pub(crate) fn join(
        &mut self,
        host: &mut impl Allocator<P>,
        key: DestinationKey,
    ) -> Option<P::Shared<Arbiter<P>>> {
        if let Some(entry) = self.0.iter_mut().flatten().find(|entry| entry.key == key) {
            entry.connections = entry.connections.saturating_add(1);
            return Some(entry.arbiter.clone());
        }
        let (arbiter, len) = (host.share(Arbiter::default())?, self.0.len());
        if self.0.iter().all(Option::is_some) {
            lengthen(host, &mut self.0, len.saturating_mul(2).max(1))?;
        }
        let free = self.0.iter_mut().find(|slot| slot.is_none())?;
        Some(
            free.insert(Entry {
                key,
                connections: 1,
                arbiter,
            })
            .arbiter
            .clone(),
        )
    }

    pub(crate) fn leave(&mut self, key: DestinationKey) {
        for slot in self.0.iter_mut() {
            slot.take_if(|entry| {
                entry.connections = entry.connections.saturating_sub((entry.key == key).into());
                entry.connections == 0
            });
        }
        if self.0.iter().all(Option::is_none) {
            *self = Self::default();
        }
    }
}
