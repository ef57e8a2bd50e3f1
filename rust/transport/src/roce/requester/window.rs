// SPDX-License-Identifier: GPL-2.0

//! How many PSNs may be outstanding.
//!
//! InfiniBand has no congestion window. But a loss costs all that was sent after it, so the window
//! halves with each, and grows back by a packet in a round trip.

use crate::Trace;

const LARGEST: u32 = 256;
const SMALLEST: u32 = 8;

#[derive(Debug)]
pub(super) struct Window {
    size: u32,
    /// The packets acknowledged since it last changed.
    acknowledged: u32,
    /// It is one packet until the peer takes one.
    probing: bool,
    /// Its size when that was last traced.
    traced: u32,
}

impl Window {
    pub(super) fn new() -> Self {
        Self {
            size: LARGEST,
            acknowledged: 0,
            probing: false,
            traced: 0,
        }
    }

    #[inline]
    pub(super) fn size(&self) -> u32 {
        if self.probing {
            1
        } else {
            self.size
        }
    }

    /// Whether it has yet to recover from a loss.
    #[inline]
    pub(super) fn is_reduced(&self) -> bool {
        self.size < LARGEST
    }

    /// How many of `wanted` packets may join those `in_flight`. A sliver of the window is not used,
    /// or acks would clock out ever smaller batches.
    #[inline]
    pub(super) fn room(&self, in_flight: u32, wanted: u32) -> u32 {
        let room = self.size().saturating_sub(in_flight).min(wanted);
        if room < wanted.min(self.size() / 8) {
            0
        } else {
            room
        }
    }

    #[inline]
    pub(super) fn delivered(&mut self, packets: u32) {
        self.probing = false;
        self.acknowledged = self.acknowledged.saturating_add(packets);
        if self.acknowledged >= self.size {
            (self.size, self.acknowledged) = (self.size.saturating_add(1).min(LARGEST), 0);
        }
    }

    pub(super) fn lost(&mut self) {
        if !self.probing {
            (self.size, self.acknowledged) = ((self.size / 2).max(SMALLEST), 0);
        }
    }

    pub(super) fn probe(&mut self) {
        self.probing = true;
    }

    /// The event to trace, if its size has changed since the last.
    #[cold]
    pub(super) fn trace(&mut self) -> Option<Trace> {
        let (flow, own, total) = (0, self.size(), self.size());
        (core::mem::replace(&mut self.traced, own) != own).then_some(Trace::Window {
            flow,
            own,
            total,
        })
    }
}
