// SPDX-License-Identifier: GPL-2.0

//! The addresses that a connection sends from, and those that it takes packets from.

use crate::{
    metaroce::wire::{Greeting, Packet},
    util::collect,
    Address, Host, Payload, Platform, MAX_PATHS,
};

/// The addresses of both ends.
pub(super) struct Addresses<P: Platform> {
    /// Empty unless there are several.
    pub(super) local: P::Array<Address>,
    /// Those that the program gave, and then those that the peer did.
    pub(super) remote: P::Array<Address>,
    given: usize,
}

impl<P: Platform> Addresses<P> {
    pub(super) fn new(host: &mut impl Host<P>, pairs: &[[Address; 2]]) -> Option<Self> {
        // A peer that has any address of this end has its only one.
        let is_single = pairs
            .windows(2)
            .all(|two| two.first().map(|it| it[0]) == two.last().map(|it| it[0]));
        let local = if is_single { &[] } else { pairs };
        Some(Self {
            local: collect(host, local.len(), local.iter().map(|[local, _]| *local))?,
            remote: collect(host, pairs.len(), pairs.iter().map(|[_, remote]| *remote))?,
            given: pairs.len(),
        })
    }

    /// What follows the fixed part of this end's greeting.
    pub(super) fn payload(&self) -> Payload<'_, P> {
        match self.local.as_flattened() {
            [] => Payload::None,
            bytes => Payload::Bytes(bytes),
        }
    }

    /// Adds the addresses in the current packet, a greeting, to those that the program gave.
    pub(super) fn learn(&mut self, host: &mut impl Host<P>, packet: &Packet) -> Option<()> {
        let mut listed = [Address::default(); MAX_PATHS];
        let (_, bytes) = Greeting::parse(packet.payload(host.peek()?))?;
        let count = bytes
            .chunks_exact(size_of::<Address>())
            .len()
            .min(MAX_PATHS);
        listed
            .as_flattened_mut()
            .iter_mut()
            .zip(bytes)
            .for_each(|(to, from)| *to = *from);
        if count != 0 {
            let Self { remote, given, .. } = self;
            let all = remote.iter().take(*given).chain(&listed).copied();
            *remote = collect(host, given.saturating_add(count), all)?;
        }
        Some(())
    }
}
