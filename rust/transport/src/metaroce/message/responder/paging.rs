// SPDX-License-Identifier: GPL-2.0

//! A responder that waits for an on-demand page.
//!
//! A packet that cannot be placed gets an HRNR, which is no sign of congestion and, unlike a BRNR,
//! uses up no RNR retry. A message that was acknowledged before it could take effect stays the
//! oldest, so nothing overtakes it. An RNR-Cancel ends the wait, and others are sent during a long
//! one so that the peer does not give up.

use super::{message::Kind, Refusal, Responder, ResponderUsage};
use crate::{
    metaroce::{context::Cx, message::outbound::Position, wire::Backoff},
    Counter, Fault, Host, Platform,
};

impl Refusal {
    /// The refusal for a fault, which is `self` unless the page may yet come.
    #[inline]
    pub(super) fn or_not_present(self, fault: Fault) -> Self {
        match fault {
            Fault::Denied => self,
            Fault::NotPresent => Self::NotPresent,
        }
    }
}

impl<P: Platform> Responder<P> {
    /// Notes that the peer is kept waiting for a page.
    #[cold]
    pub(crate) fn await_pages<H>(&mut self, cx: &mut Cx<'_, H>) {
        if self.keepalive.is_none() {
            self.keepalive = Some(cx.wake_after(cx.rto_max() / 4));
        }
    }

    /// Notes that the oldest message, all of which has arrived, waits for a page.
    ///
    /// A peer without the extensions completes a write once it and all before it are acknowledged or
    /// answered. Something of that has yet to be sent, or the write would not have been held. So
    /// nothing more is, until the write is placed. If the tag fails first, nothing ever is.
    #[cold]
    pub(super) fn stall<H>(&mut self, cx: &mut Cx<'_, H>, usage: &mut ResponderUsage) {
        self.await_pages(cx);
        let oldest = self.messages.front().map(|message| &message.kind);
        if !cx.peer.confirmed && matches!(oldest, Some(Kind::Write(_))) {
            self.set_withholding(usage, true);
            self.responses.queue.paused = true;
        }
    }

    /// Whether it keeps the whole connection from sending acks.
    pub(crate) fn is_withholding(&self) -> bool {
        self.is_withholding
    }

    fn set_withholding(&mut self, usage: &mut ResponderUsage, on: bool) {
        let was_on = core::mem::replace(&mut self.is_withholding, on);
        let others = usage.withholding.saturating_sub(was_on.into());
        usage.withholding = others.saturating_add(on.into());
    }

    /// Whether it is time to show the peer that the wait goes on.
    pub(crate) fn take_keepalive<H>(&mut self, cx: &mut Cx<'_, H>) -> bool {
        let is_due = self.keepalive.take_if(|time| cx.is_due(*time)).is_some();
        if is_due {
            self.await_pages(cx);
        }
        is_due
    }

    /// Goes on with what waited for a page, and returns whether anything did.
    pub(crate) fn pages_present(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        usage: &mut ResponderUsage,
    ) -> bool {
        let was_waiting = self.keepalive.take().is_some();
        if was_waiting {
            self.responses.queue.paused = false;
            self.set_withholding(usage, false);
            self.advance(cx, usage);
            if !cx.peer.confirmed && self.held_write_has_failed() {
                // The NAK may be lost, or discarded as stale.
                self.set_withholding(usage, true);
                self.responses.flush(usage);
            }
        }
        was_waiting
    }

    /// Whether the oldest message is a write that has failed, although all of it has arrived.
    fn held_write_has_failed(&self) -> bool {
        let oldest = self.messages.front();
        !self.precedes_failure(self.expected())
            && oldest
                .is_some_and(|it| matches!(it.kind, Kind::Write(_)) && it.is_whole(self.send_last))
    }

    /// See `Tags::take_back`.
    pub(crate) fn take_back(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        first: Position,
        packets: u32,
    ) {
        self.responses.queue.take_back(cx.host, first, packets);
        self.await_pages(cx);
    }

    /// Sends no response for a while, because the peer has refused one for want of a page.
    #[cold]
    pub(super) fn back_off<H>(&mut self, cx: &mut Cx<'_, H>, backoff: Backoff) {
        self.responses.queue.paused = true;
        self.responses.backoff_until = Some(cx.wake_after(backoff.nanos()));
    }

    /// Ends that wait, and returns whether there was one.
    pub(crate) fn end_backoff(&mut self) -> bool {
        let was_waiting = self.responses.backoff_until.take().is_some();
        self.responses.queue.paused &= !was_waiting;
        was_waiting
    }

    /// Notes a packet that is refused for a page. Those that find no room behind a missing page are
    /// refused likewise, as a drop would be taken for congestion.
    #[cold]
    pub(super) fn blame_pages<H>(&mut self, cx: &mut Cx<'_, H>, refusal: Refusal) -> Refusal {
        let is_behind =
            self.keepalive.is_some() && refusal == Refusal::Dropped(Counter::DropHoldLimit);
        if refusal != Refusal::NotPresent && !is_behind {
            return refusal;
        }
        self.await_pages(cx);
        Refusal::NotPresent
    }
}
