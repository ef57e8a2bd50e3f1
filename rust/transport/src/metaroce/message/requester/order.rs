// SPDX-License-Identifier: GPL-2.0

//! Sender-side ordering, for a peer that is not known to have the extensions.
//!
//! Another implementation places packets as they arrive. On an RC queue pair this end then keeps
//! the order by itself: it sends nothing that could overtake what must come first.

use super::{is_finished, Requester};
use crate::{
    metaroce::{context::Cx, message::outbound::Position, peer::Dialect},
    Host, Operation, Platform, Request,
};

impl<P: Platform> Requester<P> {
    /// Whether the packet at this position may go to a peer that has not used the connection id.
    /// Fails a request that the peer could never take.
    #[inline(never)]
    pub(crate) fn suits_peer(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        (index, packet): Position,
    ) -> bool {
        let work = self.queue.items.get(index).map(|item| &item.value);
        let without_extensions =
            work.and_then(|work| work.request.status_without_extensions(cx.config));
        match without_extensions {
            Some(status) if cx.peer.dialect == Dialect::Plain => self.fail(index, status),
            None if !cx.peer.verifying => {
                return cx.peer.is_extended()
                    || !cx.config.ordered_placement
                    || self.keeps_order(index, packet);
            }
            _ => cx.peer.awaited = true,
        }
        false
    }

    fn keeps_order(&self, index: u32, packet: u32) -> bool {
        let items = &self.queue.items;
        let Some(item) = items.get(index) else {
            return true;
        };
        let earlier = (0..items.offset(index)).filter_map(|offset| items.get(items.index(offset)));
        let mut earlier = earlier
            .filter(|item| !is_finished(item))
            .map(|item| &item.value.request);
        let is_read = |request: &Request| matches!(request.operation, Operation::Read(_));
        let (request, is_last) = (
            &item.value.request,
            packet.saturating_add(1) == item.packets,
        );
        match request.operation {
            // A program may poll the last byte.
            Operation::Write(_) if is_last => item.delivered >= packet && earlier.all(is_read),
            Operation::Write(own) => !earlier.any(|other| match other.operation {
                // Two keys may name the same bytes by different addresses.
                Operation::Write(rdma) => {
                    rdma.key != own.key
                        || rdma.address.wrapping_sub(own.address) < request.length.into()
                        || own.address.wrapping_sub(rdma.address) < other.length.into()
                }
                _ => false,
            }),
            // Its receive completion implies that earlier writes have been placed.
            Operation::Send(_) => {
                !is_last || !earlier.any(|it| matches!(it.operation, Operation::Write(_)))
            }
            _ => earlier.all(is_read),
        }
    }
}
