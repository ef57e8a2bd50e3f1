// SPDX-License-Identifier: GPL-2.0

//! The setting `protocol=auto`: MetaRoCE with each peer that has it, and RoCEv2 with the rest.
//!
//! Silence proves nothing, since a probe may be lost or its peer not yet up. So a connection waits
//! for a packet from the peer's queue pair ([`Negotiation`]), and a datagram for a peer whose
//! protocol is not known goes out in both ([`PeerProtocol`]).

mod datagram;
mod negotiation;
mod probe;
#[cfg(test)]
mod tests;

pub use datagram::{Copies, PeerProtocol, COPY_PORT};
pub use negotiation::{Negotiation, Probes, Verdict};

use crate::settings::Protocols;

/// The protocol of a packet or a connection.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Protocol {
    /// MetaRoCE.
    MetaRoce,
    /// RoCEv2.
    RoceV2,
}

impl Protocols {
    /// The protocol, unless it depends on the peer.
    #[inline]
    pub fn only(self) -> Option<Protocol> {
        match self {
            Self::MetaRoce => Some(Protocol::MetaRoce),
            Self::RoceV2 => Some(Protocol::RoceV2),
            Self::Auto => None,
        }
    }

    /// Whether `protocol` is among them.
    #[inline]
    pub fn allow(self, protocol: Protocol) -> bool {
        self.only().is_none_or(|only| only == protocol)
    }
}
