// SPDX-License-Identifier: GPL-2.0

//! The receiver's record of a flow (4.4.2).

use crate::{
    metaroce::wire::{Ack, AckStatus, Backoff, Data},
    Bitmap, Serial,
};

/// The most FSNs that a UNA may skip. A longer jump is more likely a packet from before a wrap.
const LONGEST_JUMP: u32 = 8 * Bitmap::BITS;

/// What a packet's FSN says about it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Admission {
    New,
    Duplicate,
    BeyondWindow,
}

/// The FSNs that arrived. Both sets count from `next`.
#[derive(Debug, Default)]
pub(crate) struct ReceiveFlow {
    pub(crate) next: Serial,
    received: Bitmap,
    refused: Bitmap,
}

impl ReceiveFlow {
    /// Classifies a packet, and changes nothing (5.5).
    #[inline]
    pub(crate) fn admit(&self, data: &Data) -> Admission {
        let offset = data.fsn.since(self.next);
        if offset == 0 && !self.refused.contains(0) {
            Admission::New
        } else if data.fsn.before(self.next)
            || self.received.contains(offset)
            || self.refused.contains(offset)
        {
            Admission::Duplicate
        } else if offset.saturating_sub(self.abandoned(data)) < Bitmap::BITS {
            Admission::New
        } else {
            Admission::BeyondWindow
        }
    }

    /// Records that a new packet was delivered. Returns whether it arrived in order, with no gap
    /// before or after it.
    #[inline]
    pub(crate) fn accept(&mut self, data: &Data) -> bool {
        if data.fsn == self.next && self.is_in_order() {
            self.accept_next(1);
            return true;
        }
        self.apply_una(data);
        self.received.insert(data.fsn.since(self.next));
        self.advance(self.received.first_gap());
        false
    }

    /// Records that the next `packets` were delivered. The flow must have no gap.
    #[inline]
    pub(crate) fn accept_next(&mut self, packets: u32) {
        self.next = self.next.plus(packets);
    }

    /// Records that a new packet found no receive.
    pub(crate) fn refuse(&mut self, data: &Data) {
        self.apply_una(data);
        self.refused.insert(data.fsn.since(self.next));
    }

    /// Forgets the FSNs that the sender of a new packet has given up (4.9).
    pub(crate) fn apply_una(&mut self, data: &Data) {
        self.advance(self.abandoned(data));
        self.advance(self.received.first_gap());
    }

    /// An ack with the status and the FSN fields filled in (4.2.3).
    #[inline]
    pub(crate) fn report(&self, backoff: Backoff) -> Ack {
        let cumulative = self.next.previous();
        let (status, known) = if self.is_in_order() {
            (AckStatus::InOrder, 0)
        } else if self.refused.is_empty() {
            (AckStatus::Selective, self.received.end())
        } else {
            let known = self.received.end().max(self.refused.end());
            (AckStatus::Brnr(backoff), known)
        };
        Ack {
            status,
            cumulative,
            max: cumulative.plus(known),
            received: self.received,
            refused: self.refused,
            ..Ack::default()
        }
    }

    #[inline]
    fn is_in_order(&self) -> bool {
        self.received.is_empty() && self.refused.is_empty()
    }

    /// How far a packet's UNA lies ahead. An implausible UNA counts as zero.
    #[inline]
    fn abandoned(&self, data: &Data) -> u32 {
        let jump = data.una.since(self.next);
        // A sender that abandoned more than a window ends up sending with FSN equal to UNA.
        let longest = if data.una == data.fsn {
            LONGEST_JUMP
        } else {
            Bitmap::BITS
        };
        if jump <= longest && jump <= data.fsn.since(self.next) {
            jump
        } else {
            0
        }
    }

    fn advance(&mut self, steps: u32) {
        if steps != 0 {
            self.next = self.next.plus(steps);
            self.received.slide(steps);
            self.refused.slide(steps);
        }
    }
}
