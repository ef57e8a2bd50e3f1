// SPDX-License-Identifier: GPL-2.0

//! The device's end of a work queue's ring.

use core::ops::Range;
use kernel::sync::Arc;
use metaroce_abstractions::{
    ring::{abi, Ring, Word},
    sync::barrier::smp_mb,
};

/// The indices and flags of a ring that a client fills. The header has only copies of them.
pub(super) struct Consumer {
    ring: Arc<Ring>,
    /// The next entry to fetch: at most a ring's length past `retired`.
    next: u32,
    /// The number of entries whose slots were returned to the client.
    retired: u32,
    flags: u32,
}

impl Consumer {
    pub(super) fn new(ring: Arc<Ring>, flags: u32) -> Self {
        ring.store(Word::Flags, flags);
        Self {
            ring,
            next: 0,
            retired: 0,
            flags,
        }
    }

    #[inline]
    pub(super) fn ring(&self) -> &Arc<Ring> {
        &self.ring
    }

    /// The number of entries that were fetched and have not been retired.
    #[inline]
    pub(super) fn outstanding(&self) -> u32 {
        self.next.wrapping_sub(self.retired)
    }

    /// The number of entries that wait to be fetched. A producer index that claims more than
    /// there is room for counts as none.
    #[inline]
    pub(super) fn pending(&self) -> u32 {
        let pending = self.ring.load(Word::Producer).wrapping_sub(self.next);
        if pending <= self.ring.slots().saturating_sub(self.outstanding()) {
            pending
        } else {
            0
        }
    }

    /// The index of the next entry, if there is one.
    #[inline]
    pub(super) fn peek(&self) -> Option<u32> {
        (self.pending() != 0).then_some(self.next)
    }

    /// Moves past the entry that [`Self::peek`] named.
    #[inline]
    pub(super) fn advance(&mut self) {
        self.next = self.next.wrapping_add(1);
    }

    /// Undoes the last [`Self::advance`], whose entry has not been retired.
    pub(super) fn step_back(&mut self) {
        if self.outstanding() != 0 {
            self.next = self.next.wrapping_sub(1);
        }
    }

    /// Returns the slot of one fetched entry to the client.
    #[inline]
    pub(super) fn retire(&mut self) {
        if self.outstanding() != 0 {
            self.retired = self.retired.wrapping_add(1);
            self.ring.store(Word::Consumer, self.retired);
        }
    }

    /// Forgets every entry, fetched or not.
    pub(super) fn discard(&mut self) {
        self.next = self.ring.load(Word::Producer);
        self.retired = self.next;
        self.ring.store(Word::Consumer, self.retired);
    }

    #[inline]
    pub(super) fn has_flag(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub(super) fn set_flag(&mut self, flag: u32, set: bool) {
        let flags = if set {
            self.flags | flag
        } else {
            self.flags & !flag
        };
        if flags != self.flags {
            self.flags = flags;
            self.ring.store(Word::Flags, flags);
        }
    }

    /// Asks for a doorbell at the next post. Returns false if an entry is already waiting, since
    /// its doorbell may never come.
    #[inline]
    pub(super) fn arm_doorbell(&mut self) -> bool {
        self.set_flag(abi::RING_DOORBELL, true);
        // Pairs with the client's barrier between storing its index and loading the flags.
        smp_mb();
        self.pending() == 0
    }

    /// The indices of the entries that wait to be fetched.
    pub(super) fn waiting(&self) -> Range<u32> {
        self.next..self.next.wrapping_add(self.pending())
    }

    /// Switches to `ring`, which has those entries. Returns the old one, marked as broken.
    pub(super) fn move_to(&mut self, ring: Arc<Ring>) -> Arc<Ring> {
        ring.store(Word::Flags, self.flags);
        self.ring
            .store(Word::Flags, abi::RING_BROKEN | abi::RING_CLOSED);
        core::mem::replace(&mut self.ring, ring)
    }
}
