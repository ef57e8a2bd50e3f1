// SPDX-License-Identifier: GPL-2.0

//! A request, as packets.

use crate::{
    roce::wire::{Body, Bth, Position},
    AtomicOp, Config, Header, Operation, Payload, Platform, Rdma, Request, Reth, Status, Trailer,
};

/// The most packets that one read request asks for. Nothing acknowledges a response, so a longer
/// read is split, and the window bounds its segments.
pub(super) const SEGMENT: u32 = u128::BITS;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum State {
    /// It has not passed its fence.
    Waiting,
    Started,
    /// Nothing from it on is sent, and it ends the connection once it is the oldest.
    Failed(Status),
}

/// A request that has its PSNs.
pub(super) struct Work<P: Platform> {
    pub(super) request: Request,
    pub(super) local: P::Work,
    pub(super) state: State,
    /// The first PSN, and their number. A read has one for each packet of its response.
    pub(super) psn: u32,
    pub(super) packets: u32,
}

/// Why the wire cannot carry `request`, if it cannot.
#[inline]
fn refusal(config: &Config, request: &Request) -> Option<Status> {
    let is_supported = match request.operation {
        Operation::Invalid(status) => return Some(status),
        Operation::Send(Trailer::Invalidate(_)) | Operation::Flush(_) => config.reliable,
        Operation::Send(_) | Operation::Write(_) | Operation::Local => true,
        Operation::Read(rdma) => config.reliable && rdma.immediate.is_none(),
        Operation::Atomic(_) if request.length < 8 => return Some(Status::LocalLength),
        Operation::Atomic(atomic) => {
            config.reliable && matches!(atomic.op, AtomicOp::Add | AtomicOp::CompareSwap(_))
        }
        Operation::AtomicWrite(_) if request.length != 8 => return Some(Status::LocalLength),
        Operation::AtomicWrite(_) => config.reliable,
    };
    (!is_supported).then_some(Status::LocalOperation)
}

impl<P: Platform> Work<P> {
    #[inline]
    pub(super) fn new(config: &Config, request: Request, local: P::Work, psn: u32) -> Self {
        let refusal = refusal(config, &request);
        let packets = match request.operation {
            _ if refusal.is_some() => 0,
            Operation::Local | Operation::Invalid(_) => 0,
            Operation::Send(_) | Operation::Write(_) | Operation::Read(_) => {
                config.packets(request.length)
            }
            Operation::Atomic(_) | Operation::AtomicWrite(_) | Operation::Flush(_) => 1,
        };
        Self {
            request,
            local,
            state: refusal.map_or(State::Waiting, State::Failed),
            psn,
            packets,
        }
    }

    /// How many of its PSNs precede `psn`, which is not before its first.
    #[inline]
    pub(super) fn index(&self, psn: u32) -> u32 {
        psn.wrapping_sub(self.psn)
    }

    /// How many of its PSNs there are from `psn` on.
    #[inline]
    pub(super) fn left(&self, psn: u32) -> u32 {
        self.packets.saturating_sub(self.index(psn))
    }

    /// The same, within the segment of `psn`.
    #[inline]
    pub(super) fn left_in_segment(&self, psn: u32) -> u32 {
        let room = SEGMENT.saturating_sub(self.index(psn) % SEGMENT);
        self.left(psn).min(room)
    }

    /// Whether it has a response, and so counts against `max_rd_atomic`.
    #[inline]
    pub(super) fn is_answered(&self) -> bool {
        !matches!(
            self.request.operation,
            Operation::Send(_) | Operation::Write(_)
        )
    }

    /// Whether that response has data, so that no later ack can stand in for it.
    #[inline]
    pub(super) fn needs_response(&self) -> bool {
        matches!(
            self.request.operation,
            Operation::Read(_) | Operation::Atomic(_)
        )
    }

    /// Whether rxe, once it has executed this, may be unable to repeat the response to an earlier read.
    /// It tells an empty read from another by the length of its latest request, not by the read's own.
    #[inline]
    pub(super) fn upsets_repeated_reads(&self, previous: Option<&Self>) -> bool {
        let is_empty_write =
            self.request.length == 0 && matches!(self.request.operation, Operation::Write(_));
        is_empty_write || self.is_empty_read() || previous.is_some_and(Self::is_empty_read)
    }

    #[inline]
    fn is_empty_read(&self) -> bool {
        self.request.length == 0 && matches!(self.request.operation, Operation::Read(_))
    }

    /// The payload of the packet at `psn`, and how many from it on have one as long.
    #[inline]
    pub(super) fn payload(&self, config: &Config, tag: u8, psn: u32) -> (Payload<'_, P>, u32) {
        let (offset, length) = config.part(self.request.length, self.index(psn));
        let has_payload = matches!(
            self.request.operation,
            Operation::Send(_) | Operation::Write(_) | Operation::AtomicWrite(_)
        );
        if !has_payload || length == 0 {
            return (Payload::None, 1);
        }
        let payload = Payload::Work {
            tag,
            work: &self.local,
            offset,
            length,
        };
        let rest = self.request.length.saturating_sub(offset);
        (payload, config.whole_packets(rest.into()).max(1))
    }

    /// The headers of the packet at `bth.psn`, whose payload has `length` bytes.
    #[inline]
    pub(super) fn header(&self, config: &Config, mut bth: Bth, length: u32) -> Header {
        let (index, total) = (self.index(bth.psn), self.request.length);
        let at = Position::new(index == 0, self.left(bth.psn) == 1);
        let range = |rdma: Rdma, offset: u32, length| Reth {
            address: rdma.address.wrapping_add(offset.into()),
            key: rdma.key,
            length,
        };
        let body = match self.request.operation {
            Operation::Send(trailer) => Body::Send(at, trailer),
            Operation::Write(rdma) => Body::Write(at, range(rdma, 0, total), rdma.immediate),
            // No responder checks its key, and rxe answers it a second time only if that is zero.
            Operation::Read(rdma) if total == 0 => Body::Read(range(Rdma { key: 0, ..rdma }, 0, 0)),
            Operation::Read(rdma) => {
                let (offset, _) = config.part(total, index);
                let most = self.left_in_segment(bth.psn).saturating_mul(config.mtu);
                Body::Read(range(rdma, offset, total.saturating_sub(offset).min(most)))
            }
            Operation::Atomic(atomic) => Body::Atomic(atomic),
            Operation::AtomicWrite(rdma) => Body::AtomicWrite(range(rdma, 0, total)),
            Operation::Flush(range) => Body::Flush {
                range,
                persistent: false,
            },
            Operation::Local | Operation::Invalid(_) => return Header::new(),
        };
        let takes_receive = matches!(body, Body::Send(..) | Body::Write(_, _, Some(_)));
        bth.solicited = self.request.solicited && takes_receive && at.last;
        body.encode(&bth, length)
    }
}
