// SPDX-License-Identifier: GPL-2.0

//! The responses to reads and atomics, until the peer has acknowledged them.

use super::{Origin, Refusal, ResponderUsage};
use crate::{
    metaroce::{
        context::Cx,
        message::{
            outbound::{Outbound, Position},
            Outgoing,
        },
        wire::DataKind,
    },
    Arrival, Config, Counter, Host, Nanos, Payload, Platform, Reth, Serial,
};

/// The most responses that may follow one that is not acknowledged.
const MAX_SPAN: u32 = 4096;

#[derive(Clone, Copy, Debug)]
pub(super) enum ResponseData {
    /// It is read from memory each time that it is sent.
    Read(Reth),
    /// It is kept, so that the atomic is applied exactly once.
    Atomic(u64),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Response {
    pub(super) origin: Origin,
    pub(super) answer: ResponseData,
    /// The receive of a read with immediate. It completes when the peer has the data.
    pub(super) receive: Option<(u32, Arrival)>,
    /// When the read fails, if its memory was revoked and the peer has still not acknowledged it.
    pub(super) ack_due: Option<Nanos>,
}

pub(super) struct Responses<P: Platform> {
    pub(super) queue: Outbound<P, Response>,
    /// The responses that have room reserved, and whose request has yet to execute.
    reserved: u32,
    /// The queued responses that have a receive to complete.
    pub(super) with_receive: u32,
    /// The end of the wait that the peer asked for when it refused a response.
    pub(super) backoff_until: Option<Nanos>,
}

impl<P: Platform> Responses<P> {
    pub(super) fn new() -> Self {
        Self {
            queue: Outbound::default(),
            reserved: 0,
            with_receive: 0,
            backoff_until: None,
        }
    }

    /// Checks the limits and reserves memory for one more response.
    ///
    /// The `next` request in order may exceed the limit if its tag has no response queued. This
    /// avoids a deadlock: those that fill the limit may all wait for such a request.
    #[inline]
    pub(super) fn make_room(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        usage: &ResponderUsage,
        next: bool,
    ) -> Result<(), Refusal> {
        let len = self.queue.items.len();
        let is_full = usage.responses >= cx.config.settings.responder_reads;
        if is_full && !(next && len == 0) || len >= MAX_SPAN {
            return Err(Refusal::NotReady);
        }
        let needed = len.saturating_add(self.reserved).saturating_add(1);
        let reserved = self.queue.items.reserve(cx.host, needed);
        reserved
            .then_some(())
            .ok_or(Refusal::Dropped(Counter::DropNoMemory))
    }

    /// Claims the room that [`Self::make_room`] made.
    #[inline]
    pub(super) fn reserve(&mut self, usage: &mut ResponderUsage) {
        self.reserved = self.reserved.saturating_add(1);
        usage.responses = usage.responses.saturating_add(1);
    }

    /// Queues a response for which room was reserved.
    #[inline]
    pub(super) fn push(&mut self, config: &Config, response: Response) {
        self.reserved = self.reserved.saturating_sub(1);
        self.with_receive = self
            .with_receive
            .saturating_add(response.receive.is_some().into());
        let packets = match response.answer {
            ResponseData::Read(remote) => config.packets(remote.length),
            ResponseData::Atomic(_) => 1,
        };
        self.queue.push(response, packets);
    }

    #[inline]
    pub(super) fn remove(&mut self, index: u32, usage: &mut ResponderUsage) -> Option<Response> {
        let response = self.queue.remove(index)?;
        usage.responses = usage.responses.saturating_sub(1);
        self.with_receive = self
            .with_receive
            .saturating_sub(response.receive.is_some().into());
        Some(response)
    }

    /// The packet at a position, unless its response is finished.
    #[inline]
    pub(super) fn packet(
        &self,
        config: &Config,
        tag: u8,
        (index, packet): Position,
    ) -> Option<Outgoing<'_, P>> {
        let response = &self.queue.items.get(index)?.value;
        let (kind, payload) = match response.answer {
            ResponseData::Atomic(old) => (DataKind::AtomicResponse(old), Payload::None),
            ResponseData::Read(Reth { length: 0, .. }) => (DataKind::ReadResponse, Payload::None),
            ResponseData::Read(whole) => {
                let (offset, length) = config.part(whole.length, packet);
                let remote = Reth {
                    address: whole.address.wrapping_add(offset.into()),
                    key: whole.key,
                    length,
                };
                (DataKind::ReadResponse, Payload::Remote { tag, remote })
            }
        };
        Some(Outgoing {
            kind,
            tag,
            posn: packet,
            csn: Serial(0),
            msn: response.origin.msn,
            solicited: false,
            payload,
        })
    }

    /// Drops every response, reserved or queued.
    pub(super) fn flush(&mut self, usage: &mut ResponderUsage) {
        for index in self.queue.items.indices_from(0) {
            self.remove(index, usage);
        }
        usage.responses = usage.responses.saturating_sub(self.reserved);
        *self = Self::new();
    }

    pub(super) fn shrink(&mut self) {
        if self.reserved == 0 {
            self.queue.shrink();
        }
    }
}
