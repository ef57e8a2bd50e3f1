// SPDX-License-Identifier: GPL-2.0

//! Receive queues.

use super::{
    completion::wc_status, consumer::Consumer, Client, Data, Overflow, Producer, Sink, Srq,
};
use crate::limits::{MAX_SGE, MAX_WR};
use kernel::{alloc::AllocError, prelude::*, sync::Arc};
use metaroce_abstractions::{
    alloc::Account,
    rdma::{QpCap, Sge},
    ring::{
        abi::{self, Cqe, ReceiveWqe},
        Ring,
    },
};
use metaroce_transport::{Arrival, ArrivalKind, Status, Trailer};

/// The service levels that tell a program which header a datagram's buffer starts with.
pub(super) const SL_IPV4: u8 = 2;
const SL_IPV6: u8 = 1;

/// A receive buffer.
pub(crate) struct Receive {
    pub(crate) wr_id: u64,
    /// Never inline.
    pub(crate) data: Data,
    /// The room in `data`, saturated.
    pub(crate) length: u32,
    /// Complete only after all earlier receives.
    pub(crate) completion_fence: bool,
    /// The entry has no usable buffer, and must fail with [`Status::LocalOperation`].
    pub(crate) malformed: bool,
}

/// What the completion of a datagram's receive says beyond that of a message.
#[derive(Clone, Copy, Default)]
pub(crate) struct DatagramInfo {
    pub(crate) src_qp: u32,
    /// Whether the network header in its buffer is that of IPv4.
    pub(crate) ipv4: bool,
    /// The VLAN that it came by.
    pub(crate) vlan: Option<u16>,
}

/// A ring of receives, private or shared.
pub(super) struct Buffers {
    pub(super) consumer: Consumer,
    pub(super) max_sge: u32,
    account: Account,
}

impl Buffers {
    pub(super) fn new(max_wr: u32, max_sge: u32, flags: u32) -> Result<Self> {
        let max_sge = max_sge.max(1);
        Ok(Self {
            consumer: Consumer::new(Self::new_ring(max_wr, max_sge)?, flags),
            max_sge,
            account: Account::current(),
        })
    }

    pub(super) fn new_ring(max_wr: u32, max_sge: u32) -> Result<Arc<Ring>> {
        if max_wr > MAX_WR || max_sge > MAX_SGE {
            return Err(EINVAL);
        }
        Ring::new(
            max_wr,
            size_of::<ReceiveWqe>() + max_sge as usize * size_of::<Sge>(),
        )
    }

    #[inline]
    fn peek(&self) -> Option<(u32, ReceiveWqe)> {
        let index = self.consumer.peek()?;
        Some((index, self.consumer.ring().read(index, 0).ok()?))
    }

    #[inline]
    fn pop(&mut self) {
        self.consumer.advance();
        self.consumer.retire();
    }

    #[inline]
    pub(super) fn fetch(&mut self, least: u32) -> Result<Option<Receive>, AllocError> {
        let Some((index, wqe)) = self.peek() else {
            return Ok(None);
        };
        let malformed = u32::from(wqe.num_sge) > self.max_sge
            || wqe.flags & !abi::WQE_COMPLETION_FENCE != 0
            || wqe.reserved != 0;
        let mut data = Data::default();
        if !malformed {
            let rest = (&**self.consumer.ring(), index, size_of::<ReceiveWqe>());
            data.read_list(rest, wqe.num_sge, &self.account)?;
            if data.length() < least.into() {
                return Ok(None);
            }
        }
        self.pop();
        Ok(Some(Receive {
            wr_id: wqe.wr_id,
            length: data.length().try_into().unwrap_or(u32::MAX),
            data,
            completion_fence: wqe.flags & abi::WQE_COMPLETION_FENCE != 0,
            malformed,
        }))
    }
}

enum Source {
    Private(Buffers, Option<Arc<Producer>>),
    /// With the generation of the SRQ's wait list that this queue pair last joined.
    Shared(Arc<Srq>, Option<u64>),
}

/// Where a queue pair gets its receive buffers, and where it reports them.
pub(crate) struct ReceiveQueue {
    source: Source,
    sink: Sink,
    /// Fetched for a datagram that was then dropped, and kept for the next.
    unused: Option<Receive>,
}

impl ReceiveQueue {
    /// Creates a private queue that is closed.
    pub(crate) fn new(cap: &QpCap, client: Client, sink: Sink) -> Result<Self> {
        let buffers = Buffers::new(cap.max_recv_wr, cap.max_recv_sge, abi::RING_CLOSED)?;
        let producer = match client {
            Client::User => None,
            Client::Kernel => Some(Producer::for_receives(buffers.consumer.ring().clone())?),
        };
        Ok(Self {
            source: Source::Private(buffers, producer),
            sink,
            unused: None,
        })
    }

    /// Creates a queue that takes its receives from `shared`.
    pub(crate) fn shared(shared: Arc<Srq>, sink: Sink) -> Self {
        Self {
            source: Source::Shared(shared, None),
            sink,
            unused: None,
        }
    }

    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.source, Source::Shared(..))
    }

    /// Fills in the queue's true sizes, which may be more than was asked for.
    pub(crate) fn describe(&self, cap: &mut QpCap) {
        (cap.max_recv_wr, cap.max_recv_sge) = match &self.source {
            Source::Private(buffers, _) => (buffers.consumer.ring().slots(), buffers.max_sge),
            Source::Shared(..) => (0, 0),
        };
    }

    /// The ring, if it is private and for a program to map.
    pub(crate) fn ring(&self) -> Option<Arc<Ring>> {
        match &self.source {
            Source::Private(buffers, None) => Some(buffers.consumer.ring().clone()),
            _ => None,
        }
    }

    /// The other end, if the queue is private and for a kernel client.
    pub(crate) fn producer(&self) -> Option<Arc<Producer>> {
        match &self.source {
            Source::Private(_, producer) => producer.clone(),
            Source::Shared(..) => None,
        }
    }

    /// The number of receives that wait to be fetched.
    #[inline]
    pub(crate) fn pending(&self) -> u32 {
        match &self.source {
            Source::Private(buffers, _) => buffers.consumer.pending(),
            Source::Shared(shared, _) => shared.pending(),
        }
    }

    /// Takes the next receive, unless it holds under `least` bytes or its list cannot be allocated.
    #[inline]
    pub(crate) fn fetch(&mut self, least: u32) -> Result<Option<Receive>, AllocError> {
        let mut fetched = match &mut self.source {
            Source::Private(buffers, _) => buffers.fetch(least),
            Source::Shared(shared, _) => shared.fetch(least),
        };
        if let Ok(Some(receive)) = &mut fetched {
            if let Some(request) = self.sink.request(receive.wr_id) {
                receive.data = request.into();
            }
        }
        fetched
    }

    /// Takes the receive for a datagram of `length` bytes, if the next has room for it.
    pub(crate) fn fetch_for_datagram(&mut self, length: u32) -> Option<Receive> {
        match self.unused {
            Some(_) => self.unused.take_if(|receive| receive.length >= length),
            None => self.fetch(length).ok()?,
        }
    }

    /// Keeps what [`Self::fetch_for_datagram`] gave for its next call.
    pub(super) fn put_back(&mut self, receive: Receive) {
        self.unused = Some(receive);
    }

    /// Ends a fetched receive.
    #[inline]
    pub(crate) fn complete(
        &self,
        wr_id: u64,
        outcome: Result<Arrival, Status>,
        datagram: Option<DatagramInfo>,
    ) -> Result<(), Overflow> {
        let mut cqe = Cqe {
            wr_id,
            status: wc_status(outcome.err().unwrap_or(Status::Success)),
            opcode: abi::CQE_RECV,
            ..Default::default()
        };
        if let Ok(arrival) = outcome {
            cqe.byte_len = arrival.length;
            cqe.opcode = match arrival.kind {
                ArrivalKind::Send => abi::CQE_RECV,
                ArrivalKind::Write => abi::CQE_RECV_WRITE_WITH_IMM,
                ArrivalKind::Read => abi::CQE_RECV_READ_WITH_IMM,
            };
            (cqe.flags, cqe.data) = match arrival.trailer {
                Trailer::None => (0, 0),
                Trailer::Immediate(immediate) => (abi::CQE_WITH_IMM, immediate.to_be()),
                Trailer::Invalidate(key) => (abi::CQE_WITH_INV, key),
            };
        }
        if let Some(datagram) = datagram {
            cqe.flags |= abi::CQE_GRH;
            cqe.sl = if datagram.ipv4 { SL_IPV4 } else { SL_IPV6 };
            cqe.src_qp = datagram.src_qp;
        }
        let solicited = outcome.is_ok_and(|arrival| arrival.solicited);
        self.sink
            .report(cqe, solicited, datagram.and_then(|it| it.vlan))
    }

    /// Fails at most `most` of the receives that have not been fetched, and returns their number.
    /// Asks for a doorbell at the next post. Those of a shared queue stay for its other users.
    pub(crate) fn flush(&mut self, most: u32) -> u32 {
        if let Some(receive) = self.unused.take() {
            // An overflow raises its own event, and the queue pair has failed already.
            let _ = self.complete(receive.wr_id, Err(Status::Flushed), None);
        }
        let Source::Private(buffers, _) = &mut self.source else {
            return 0;
        };
        buffers.consumer.arm_doorbell();
        let count = buffers.consumer.pending().min(most);
        for _ in 0..count {
            let Some((_, wqe)) = buffers.peek() else {
                break;
            };
            buffers.pop();
            // An overflow raises its own event, and the queue pair has failed already.
            let _ = self.sink.report(
                Cqe {
                    wr_id: wqe.wr_id,
                    status: wc_status(Status::Flushed),
                    opcode: abi::CQE_RECV,
                    ..Default::default()
                },
                false,
                None,
            );
        }
        count
    }

    /// Asks for a doorbell at the next post, or joins a shared queue's wait list. Returns false if
    /// a receive is already waiting, since its doorbell may never come.
    pub(crate) fn arm_doorbell(&mut self) -> bool {
        match &mut self.source {
            Source::Private(buffers, _) => buffers.consumer.arm_doorbell(),
            Source::Shared(shared, round) => shared.join_waiters(self.sink.qp_num, round),
        }
    }

    /// Tells the client of a private queue to skip its doorbells.
    #[inline]
    pub(crate) fn suppress_doorbell(&mut self) {
        if let Source::Private(buffers, _) = &mut self.source {
            buffers.consumer.set_flag(abi::RING_DOORBELL, false);
        }
    }

    /// Sets whether the client may post to a private queue.
    pub(crate) fn set_open(&mut self, open: bool) {
        if let Source::Private(buffers, _) = &mut self.source {
            buffers.consumer.set_flag(abi::RING_CLOSED, !open);
        }
    }

    /// Forgets the receives of a private queue without completing them, and closes it.
    pub(crate) fn reset(&mut self) {
        self.unused = None;
        self.set_open(false);
        self.suppress_doorbell();
        match &mut self.source {
            Source::Private(buffers, Some(producer)) => producer.discard(&mut buffers.consumer),
            Source::Private(buffers, None) => buffers.consumer.discard(),
            Source::Shared(..) => {}
        }
    }
}

impl Drop for ReceiveQueue {
    fn drop(&mut self) {
        if let Source::Shared(shared, Some(_)) = &self.source {
            shared.leave_waiters(self.sink.qp_num);
        }
    }
}
