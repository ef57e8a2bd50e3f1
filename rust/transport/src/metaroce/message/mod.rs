// SPDX-License-Identifier: GPL-2.0

//! The message layer: work requests, MSNs and their order, for each tag (chapters 2 and 3).

mod outbound;
mod requester;
mod responder;
mod tags;

use crate::{
    metaroce::wire::{Backoff, Data},
    Serial,
};

pub(crate) use outbound::Outgoing;
pub(crate) use requester::{Awaited, LOOKAHEAD};
pub(crate) use responder::Refusal;
pub(crate) use tags::{Tag, Tags};

/// A tag's queue of requests or of responses.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct QueueId {
    /// The position of its tag among the connection's.
    pub(crate) slot: u8,
    /// Whether it holds the tag's responses rather than its requests.
    pub(crate) responses: bool,
}

/// Identifies a packet by its queue and its position there.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct PacketId {
    pub(crate) queue: QueueId,
    /// The index of its request or response in the queue.
    pub(crate) item: u32,
    /// Its number among that item's packets.
    pub(crate) packet: u32,
}

impl PacketId {
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        let items = self.item.wrapping_sub(other.item) as i32;
        self.queue == other.queue && (items, self.packet) < (0, other.packet)
    }
}

/// What the peer did with a packet.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Outcome {
    /// It acknowledged it, and others of the same item: this many in all.
    Delivered(u32),
    /// It must be resent under a new FSN, after this backoff if there is one (4.10).
    Refused(Option<Backoff>),
}

/// The current packet.
pub(crate) struct Incoming<'a> {
    pub(crate) flow: u16,
    pub(crate) data: &'a Data,
    /// Its POSN, with the upper half that a long message has.
    pub(crate) posn: u32,
    /// Whether its sender has more to send (6.3.1).
    pub(crate) has_more: bool,
    /// Where its payload begins.
    pub(crate) offset: u32,
    /// The length of its payload.
    pub(crate) length: u32,
}

/// The packet of a message that header prediction expects.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Expected {
    pub(crate) tag: u8,
    pub(crate) response: bool,
    pub(crate) msn: Serial,
    pub(crate) posn: u32,
}

/// The address of an empty read that stands for an empty write.
pub(crate) const EMPTY_WRITE: u64 = u64::MAX;
