// SPDX-License-Identifier: GPL-2.0

//! A queue of requests or responses, read out packet by packet.

use crate::{
    metaroce::wire::{DataKind, MAX_PACKETS},
    util::Ring,
    Host, Payload, Platform, Serial,
};

/// A packet's message-level headers and payload, without its flow's fields.
pub(crate) struct Outgoing<'a, P: Platform> {
    pub(crate) kind: DataKind,
    pub(crate) tag: u8,
    pub(crate) posn: u32,
    pub(crate) csn: Serial,
    pub(crate) msn: Serial,
    pub(crate) solicited: bool,
    pub(crate) payload: Payload<'a, P>,
}

/// A request or a response, and its progress.
pub(crate) struct Item<T> {
    pub(crate) value: T,
    pub(crate) packets: u32,
    pub(crate) delivered: u32,
    /// Whether one of its packets was resent after a refusal.
    pub(crate) retried: bool,
}

/// A packet: the index of its item, and its number there.
pub(crate) type Position = (u32, u32);

/// Items in the order in which they are sent.
pub(crate) struct Outbound<P: Platform, T> {
    pub(crate) items: Ring<P, Item<T>>,
    /// The first packet that was never sent.
    cursor: Position,
    /// The refused packets to resend, ascending.
    refused: Ring<P, Position>,
    /// The packets from the cursor on.
    backlog: u32,
    /// Whether the packets that were sent last came from the cursor.
    sent_new: bool,
    /// Nothing is sent while a page is missing, at this end or at the peer.
    pub(crate) paused: bool,
}

impl<P: Platform, T> Default for Outbound<P, T> {
    fn default() -> Self {
        Self {
            items: Ring::default(),
            cursor: (0, 0),
            refused: Ring::default(),
            backlog: 0,
            sent_new: false,
            paused: false,
        }
    }
}

impl<P: Platform, T> Outbound<P, T> {
    /// Appends an item, for which room was reserved.
    #[inline]
    pub(crate) fn push(&mut self, value: T, packets: u32) {
        self.backlog = self.backlog.saturating_add(packets);
        self.items.push(Item {
            value,
            packets,
            delivered: 0,
            retried: false,
        });
        self.skip_sent();
    }

    /// Removes an item and leaves a gap.
    #[inline]
    pub(crate) fn remove(&mut self, index: u32) -> Option<T> {
        let item = self.items.take(index)?;
        self.removed(index, item.packets);
        Some(item.value)
    }

    /// The same, without moving the item.
    #[inline]
    pub(crate) fn discard(&mut self, index: u32) {
        if let Some(packets) = self.items.get(index).map(|item| item.packets) {
            self.items.clear(index);
            self.removed(index, packets);
        }
    }

    #[inline]
    fn removed(&mut self, index: u32, packets: u32) {
        let unsent = packets.saturating_sub(self.sent(index));
        self.backlog = self.backlog.saturating_sub(unsent);
        self.skip_sent();
        while !self.items.is_empty() && self.items.front().is_none() {
            self.items.discard_front();
        }
    }

    /// How many of an item's packets have been sent at least once.
    #[inline]
    fn sent(&self, index: u32) -> u32 {
        let (item, packet) = self.cursor;
        match self.items.offset(index).cmp(&self.items.offset(item)) {
            core::cmp::Ordering::Less => u32::MAX,
            core::cmp::Ordering::Equal => packet,
            core::cmp::Ordering::Greater => 0,
        }
    }

    /// The packets that wait to be sent.
    #[inline]
    pub(crate) fn backlog(&self) -> u32 {
        self.backlog.saturating_add(self.refused.len())
    }

    /// The oldest refused packet that waits to be resent.
    #[inline]
    pub(crate) fn first_refused(&mut self) -> Option<Position> {
        while let Some(&(item, packet)) = self.refused.front() {
            if self.items.get(item).is_some() {
                return Some((item, packet));
            }
            self.refused.pop();
        }
        None
    }

    /// The packet to send next.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<Position> {
        self.first_refused()
            .or((self.backlog != 0).then_some(self.cursor))
            .filter(|_| !self.paused)
    }

    /// How many packets from [`Outbound::peek`] on are new, and not the last of their message.
    #[inline]
    pub(crate) fn middle(&self) -> u32 {
        let (index, packet) = self.cursor;
        let item = self.items.get(index).filter(|_| self.refused.is_empty());
        let last = item.map_or(0, |item| item.packets.saturating_sub(1));
        last.min(packet | (MAX_PACKETS - 1)).saturating_sub(packet)
    }

    /// Notes that `packets` from [`Outbound::peek`] on were sent: one, or at most
    /// [`Outbound::middle`]. Returns whether this was their first transmission.
    #[inline]
    pub(crate) fn advance(&mut self, packets: u32) -> bool {
        let first = self.refused.is_empty();
        if first {
            self.cursor.1 = self.cursor.1.saturating_add(packets);
            self.backlog = self.backlog.saturating_sub(packets);
            self.skip_sent();
        } else if let Some(item) = self
            .refused
            .pop()
            .and_then(|(index, _)| self.items.get_mut(index))
        {
            item.retried = true;
        }
        self.sent_new = first;
        first
    }

    /// Undoes the latest [`Outbound::advance`] for its last `packets`, from `first` on, and pauses.
    pub(crate) fn take_back(&mut self, host: &mut impl Host<P>, first: Position, packets: u32) {
        if self.sent_new {
            (self.cursor, self.backlog) = (first, self.backlog.saturating_add(packets));
        } else {
            // This needs no memory, as its slot is still free.
            self.refuse(host, first);
        }
        self.paused = true;
    }

    /// Notes the delivery of some of an item's packets. Returns whether those were the last.
    #[inline]
    pub(crate) fn deliver(&mut self, index: u32, packets: u32) -> bool {
        self.items.get_mut(index).is_some_and(|item| {
            item.delivered = item.delivered.saturating_add(packets);
            item.delivered == item.packets
        })
    }

    /// Queues a refused packet to be resent, if memory allows.
    pub(crate) fn refuse(&mut self, host: &mut impl Host<P>, position: Position) -> bool {
        if !self.refused.reserve_one(host) {
            return false;
        }
        let rank = |(item, packet): Position| (self.items.offset(item), packet);
        self.refused.push(position);
        for index in self.refused.indices_from(1).rev() {
            let earlier = index.wrapping_sub(1);
            if self
                .refused
                .get(earlier)
                .is_none_or(|other| rank(*other) <= rank(position))
            {
                break;
            }
            self.refused.swap(earlier, index);
        }
        true
    }

    pub(crate) fn shrink(&mut self) {
        self.items.shrink();
        self.refused.shrink();
    }

    #[inline]
    fn skip_sent(&mut self) {
        while self.cursor.0 != self.items.end() {
            let (index, sent) = self.cursor;
            if self
                .items
                .get(index)
                .is_some_and(|item| sent < item.packets)
            {
                break;
            }
            self.cursor = (index.wrapping_add(1), 0);
        }
    }
}
