// SPDX-License-Identifier: GPL-2.0

//! A requester that waits for an on-demand page.
//!
//! A response that cannot be placed is acknowledged and held, so that its sender notices nothing.

use super::{Requester, RequesterLimits};
use crate::{
    metaroce::{
        context::Cx,
        message::{outbound::Position, Incoming, Refusal},
        wire::DataKind,
    },
    util::Ring,
    Counter, Fault, Host, Platform, Source, Status,
};

enum Bytes<P: Platform> {
    Read(P::Held),
    Atomic(u64),
}

struct HeldResponse<P: Platform> {
    /// The index of its request.
    index: u32,
    /// Its offset and its length in that request's memory.
    part: (u32, u32),
    bytes: Bytes<P>,
}

/// The packets of responses that wait for a page, oldest first.
pub(super) struct HeldResponses<P: Platform> {
    packets: Ring<P, HeldResponse<P>>,
    /// Whether any packet waits, here or at the peer.
    pub(super) is_waiting: bool,
}

impl<P: Platform> Default for HeldResponses<P> {
    fn default() -> Self {
        Self {
            packets: Ring::default(),
            is_waiting: false,
        }
    }
}

impl<P: Platform> HeldResponses<P> {
    /// Keeps the current packet, for this `part` of a request, and counts it in `held`.
    #[cold]
    pub(super) fn push(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Incoming<'_>,
        (index, part): (u32, (u32, u32)),
        held: &mut u32,
    ) -> Result<(), Refusal> {
        self.is_waiting = true;
        // The specification does not provide for refusing a response.
        let refusal = match cx.peer.is_extended() {
            true => Refusal::NoReceive,
            false => Refusal::Dropped(Counter::DropHoldLimit),
        };
        // The other half is left to keep the peer's writes in order.
        if *held >= cx.config.settings.hold_packets / 2 || !self.packets.reserve_one(cx.host) {
            return Err(refusal);
        }
        let bytes = match packet.data.kind {
            DataKind::AtomicResponse(old) => Bytes::Atomic(old),
            _ => Bytes::Read(cx.host.hold(packet.offset, part.1).ok_or(refusal)?),
        };
        self.packets.push(HeldResponse { index, part, bytes });
        *held = held.saturating_add(1);
        cx.host.count(Counter::Held, 1);
        Ok(())
    }

    /// Drops them all.
    pub(super) fn clear(&mut self, held: &mut u32) {
        *held = held.saturating_sub(self.packets.len());
        *self = Self::default();
    }
}

impl<P: Platform> Requester<P> {
    /// See `Tags::take_back`.
    pub(crate) fn take_back(&mut self, host: &mut impl Host<P>, first: Position, packets: u32) {
        self.queue.take_back(host, first, packets);
        self.rnr.take_back(first.0);
    }

    /// Goes on sending, and places the held responses as far as their pages are there.
    pub(crate) fn pages_present(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        limits: &mut RequesterLimits,
        held: &mut u32,
    ) {
        self.queue.paused = false;
        if !self.held.is_waiting {
            return;
        }
        self.probe.restart(cx.now);
        while let Some(response) = self.held.packets.front() {
            let index = response.index;
            let source = match &response.bytes {
                Bytes::Read(bytes) => Source::Held(bytes, 0),
                Bytes::Atomic(old) => Source::Value(*old),
            };
            let is_live = self.is_live(index);
            let item = self.queue.items.get_mut(index);
            if let Some(item) = item.filter(|item| is_live && item.value.unanswered != 0) {
                match item.value.place(cx.host, self.tag, source, response.part) {
                    Err(Fault::NotPresent) => return,
                    Err(Fault::Denied) => self.fail(index, Status::LocalProtection),
                    Ok(()) if item.value.unanswered == 0 => self.answered(cx, index, limits),
                    Ok(()) => {}
                }
            }
            self.held.packets.pop();
            *held = held.saturating_sub(1);
        }
        self.held.clear(held);
    }
}
