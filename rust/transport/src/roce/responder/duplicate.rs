// SPDX-License-Identifier: GPL-2.0

//! The ack of a duplicate send or write.
//!
//! InfiniBand has it name the latest PSN, at once. rxe's requester survives neither:
//!
//! - If it hears twice of the end of a message that it is still sending again, it completes that
//!   early, and its send queue stalls. So the ack names the duplicate's own PSN.
//! - If it gets an old ack while a part of a read's response is missing, the rest of the response
//!   ends its connection. So the ack waits for a later read to come again, whose response implies it.

use crate::{roce::context::Cx, util::MS, Nanos};

/// How long it waits. A requester may repeat only its oldest packet.
const WAIT: Nanos = 5 * MS;

#[derive(Default)]
pub(super) struct DuplicateAck {
    /// The PSN to acknowledge now.
    due: Option<u32>,
    /// One that waits, and until when.
    waiting: Option<(u32, Nanos)>,
    /// The PSN of the latest read that was executed.
    latest_read: Option<u32>,
}

impl DuplicateAck {
    /// Takes in a duplicate. `expected` is the PSN to execute next.
    pub(super) fn receive<H>(&mut self, cx: &mut Cx<'_, H>, psn: u32, expected: u32) {
        let is_later = |read: u32| expected.wrapping_sub(read) < expected.wrapping_sub(psn);
        if self.latest_read.is_some_and(is_later) {
            let until = self.waiting.map(|(_, until)| until);
            self.waiting = Some((psn, until.unwrap_or_else(|| cx.wake_after(WAIT))));
        } else {
            (self.due, self.waiting) = (Some(psn), None);
        }
    }

    #[inline]
    pub(super) fn read_executed(&mut self, psn: u32) {
        self.latest_read = Some(psn);
    }

    /// Forgets the ack, because a response stands for it.
    #[inline]
    pub(super) fn cancel(&mut self) {
        (self.due, self.waiting) = (None, None);
    }

    pub(super) fn timer<H>(&mut self, cx: &mut Cx<'_, H>) {
        if let Some((psn, _)) = self.waiting.take_if(|(_, until)| cx.is_due(*until)) {
            self.due = Some(psn);
        }
    }

    #[inline]
    pub(super) fn is_due(&self) -> bool {
        self.due.is_some()
    }

    #[inline]
    pub(super) fn take(&mut self) -> Option<u32> {
        self.due.take()
    }
}
