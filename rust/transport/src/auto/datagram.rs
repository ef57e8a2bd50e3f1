// SPDX-License-Identifier: GPL-2.0

//! Choosing the protocol of datagrams, which never wait for the choice.

use super::Protocol;
use crate::util::{Nanos, MS};

/// The UDP source port of the RoCEv2 copy of a datagram that is sent in both protocols. A receiver
/// that has both drops that copy. Any other RoCEv2 packet has a source port of 49152 or more.
pub const COPY_PORT: u16 = 2766;

/// For how long a packet from a peer shows which protocol it takes.
pub(super) const LIFETIME: Nanos = 1000 * MS;

/// The least time between two probes.
pub(super) const PROBE_INTERVAL: Nanos = 250 * MS;

/// The unanswered probes after which a peer is taken to lack MetaRoCE, unless it last spoke that.
pub(super) const MAX_UNANSWERED: u8 = 4;

/// The time without a probe after which those are forgotten.
pub(super) const IDLE: Nanos = 10_000 * MS;

/// The protocols in which to send a datagram.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Copies {
    /// This one.
    One(Protocol),
    /// MetaRoCE, and RoCEv2 from [`COPY_PORT`]. Any receiver takes just one of the two, so this
    /// suits a multicast group too.
    Both,
}

/// What is known of one peer's protocol.
#[derive(Debug, Default)]
pub struct PeerProtocol {
    /// The protocol that it last spoke, and until when that holds.
    heard: Option<(Protocol, Nanos)>,
    next_probe: Nanos,
    unanswered: u8,
}

impl PeerProtocol {
    /// Tells how to send a datagram, and whether a MetaRoCE probe is to go with it.
    pub fn poll(&mut self, now: Nanos) -> (Copies, bool) {
        if now.saturating_sub(self.next_probe) >= IDLE {
            self.unanswered = 0;
        }
        let (copies, is_due) = (self.copies(now), now >= self.next_probe);
        if is_due {
            self.next_probe = now.saturating_add(PROBE_INTERVAL);
            self.unanswered = self.unanswered.saturating_add(1);
        }
        (copies, is_due)
    }

    /// How a datagram would be sent.
    pub fn copies(&self, now: Nanos) -> Copies {
        match self.heard {
            Some((protocol, until)) if now < until => Copies::One(protocol),
            Some((Protocol::MetaRoce, _)) => Copies::Both,
            _ if self.unanswered >= MAX_UNANSWERED => Copies::One(Protocol::RoceV2),
            _ => Copies::Both,
        }
    }

    /// Takes in the answer to a probe, or a datagram that is no copy.
    pub fn heard(&mut self, protocol: Protocol, now: Nanos) {
        self.heard = Some((protocol, now.saturating_add(LIFETIME)));
        self.unanswered = 0;
        if protocol == Protocol::MetaRoce {
            self.next_probe = now.saturating_add(LIFETIME / 2);
        }
    }
}
