// SPDX-License-Identifier: GPL-2.0

//! What the tags do about memory that refuses an access, or whose on-demand page is missing.

use super::Tags;
use crate::{
    metaroce::{context::Cx, message::PacketId},
    Event, Host, Platform, Serial, Status,
};

impl<P: Platform> Tags<P> {
    /// Whether a packet that can no longer be read from memory may yet prove to have arrived.
    #[cold]
    pub(crate) fn may_be_delivered<H>(&mut self, cx: &Cx<'_, H>, packet_id: PacketId) -> bool {
        let tag = self.list.get_mut(usize::from(packet_id.queue.slot));
        packet_id.queue.responses
            && tag.is_some_and(|tag| tag.responder.awaits_ack(cx, packet_id.item))
    }

    /// Fails the message of a packet whose memory refused the access.
    #[cold]
    pub(crate) fn denied<H>(&mut self, cx: &mut Cx<'_, H>, packet_id: PacketId) {
        self.dirty.insert(packet_id.queue.slot.into());
        match self.list.get_mut(usize::from(packet_id.queue.slot)) {
            Some(tag) if packet_id.queue.responses => {
                tag.responder
                    .fail_response(cx, packet_id.item, &mut self.usage)
            }
            Some(tag) => tag.requester.fail(packet_id.item, Status::LocalProtection),
            None => {}
        }
    }

    /// Undoes the latest [`Tags::advance`] for its last `packets`, from `first` on. Their queue
    /// then waits for [`Tags::pages_present`].
    #[cold]
    pub(crate) fn take_back(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        first: PacketId,
        packets: u32,
    ) {
        let position = (first.item, first.packet);
        match self.list.get_mut(usize::from(first.queue.slot)) {
            Some(tag) if first.queue.responses => tag.responder.take_back(cx, position, packets),
            Some(tag) => tag.requester.take_back(cx.host, position, packets),
            None => {}
        }
    }

    /// Notes that the retransmission of a packet waits for a page.
    #[cold]
    pub(crate) fn delay_retransmission<H>(&mut self, cx: &mut Cx<'_, H>, packet_id: PacketId) {
        let tag = self.list.get_mut(usize::from(packet_id.queue.slot));
        if let Some(tag) = tag.filter(|_| packet_id.queue.responses) {
            tag.responder.await_pages(cx);
        }
    }

    /// Whether an ack could make the peer complete a write that still waits for a page.
    #[inline]
    pub(crate) fn withholds_acks(&self) -> bool {
        self.usage.withholding != 0
    }

    /// Fails every tag if one that withholds acks has failed, since none can be sent again.
    pub(crate) fn close_if_withheld(&mut self, host: &mut impl Host<P>) {
        if self
            .iter()
            .any(|tag| tag.failed && tag.responder.is_withholding())
        {
            for slot in self.slots() {
                self.close(host, slot, Some(Event::Fatal));
            }
        }
    }

    /// Tries again what a tag left for a page. Returns the tag if its peer is owed an RNR-Cancel.
    pub(crate) fn pages_present(&mut self, cx: &mut Cx<'_, impl Host<P>>, slot: u8) -> Option<u8> {
        let tag = self
            .list
            .get_mut(usize::from(slot))
            .filter(|tag| !tag.failed)?;
        self.dirty.insert(slot.into());
        self.requests.ready = self.all;
        tag.requester
            .pages_present(cx, &mut self.limits, &mut self.usage.held);
        tag.responder
            .pages_present(cx, &mut self.usage)
            .then_some(tag.id)
    }

    /// Returns a tag whose peer has waited so long for a page that it is due another RNR-Cancel.
    pub(crate) fn take_keepalive<H>(&mut self, cx: &mut Cx<'_, H>, slot: u8) -> Option<u8> {
        let tag = self.list.get_mut(usize::from(slot))?;
        (!tag.failed && tag.responder.take_keepalive(cx)).then_some(tag.id)
    }

    /// Takes in an RNR-Cancel, and returns whether the tag was waiting for its peer.
    pub(crate) fn cancel<H>(&mut self, cx: &mut Cx<'_, H>, id: u8, posted: Serial) -> bool {
        let Some(tag) = self.slot(id).and_then(|slot| self.mark_dirty(slot)) else {
            return false;
        };
        let is_awaiting = tag.requester.awaited().is_some();
        if is_awaiting {
            // The timer then plans the next probe.
            tag.requester.probe.restart(cx.now);
            cx.wake_after(1);
        }
        tag.requester.cancel_rnr(posted) | tag.responder.end_backoff() | is_awaiting
    }
}
