// SPDX-License-Identifier: GPL-2.0

//! Receive queues.

use super::{consumer::Consumer, Client, Data, Overflow, Poster, Sink, Srq};
use crate::limits::{MAX_SGE, MAX_WR};
use kernel::{alloc::AllocError, prelude::*, sync::Arc};
use metaroce_abstractions::{
    alloc::Account,
    rdma::{QpCap, Sge, WcStatus},
    ring::{
        abi::{self, Cqe, ReceiveWqe},
        Ring,
    },
};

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
    /// The entry has no usable buffer, and must fail with [`WcStatus::LocalQpOperation`].
    pub(crate) malformed: bool,
}

/// What consumed a receive. Immediate data is in network byte order.
#[derive(Clone, Copy, Default)]
pub(crate) enum ArrivalKind {
    #[default]
    Send,
    SendWithImm(u32),
    /// A send that invalidated this key.
    SendWithInvalidate(u32),
    WriteWithImm(u32),
    ReadWithImm(u32),
}

/// How a receive ended.
#[derive(Clone, Copy, Default)]
pub(crate) struct Arrival {
    pub(crate) status: WcStatus,
    pub(crate) kind: ArrivalKind,
    /// The length of the message, with a datagram's network header.
    pub(crate) length: u32,
    pub(crate) solicited: bool,
    pub(crate) src_qp: u32,
    /// Set for a datagram: whether the network header in its buffer is that of IPv4.
    pub(crate) ipv4: Option<bool>,
    /// The VLAN that a datagram came by.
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
    pub(super) fn fetch(&mut self) -> Result<Option<Receive>, AllocError> {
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
    Private(Buffers, Option<Arc<Poster>>),
    /// With the round of waiters that this queue pair last joined.
    Shared(Arc<Srq>, Option<u64>),
}

/// Where a queue pair gets its receive buffers, and where it reports them.
pub(crate) struct ReceiveQueue {
    source: Source,
    sink: Sink,
}

impl ReceiveQueue {
    /// Creates a private queue that is closed.
    pub(crate) fn new(cap: &QpCap, client: Client, sink: Sink) -> Result<Self> {
        let buffers = Buffers::new(cap.max_recv_wr, cap.max_recv_sge, abi::RING_CLOSED)?;
        let poster = match client {
            Client::User => None,
            Client::Kernel => Some(Poster::for_receives(buffers.consumer.ring().clone())?),
        };
        Ok(Self {
            source: Source::Private(buffers, poster),
            sink,
        })
    }

    /// Creates a queue that draws on `shared`.
    pub(crate) fn shared(shared: Arc<Srq>, sink: Sink) -> Self {
        Self {
            source: Source::Shared(shared, None),
            sink,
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
    pub(crate) fn poster(&self) -> Option<Arc<Poster>> {
        match &self.source {
            Source::Private(_, poster) => poster.clone(),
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

    /// Takes the next receive. If there is no memory for a long list, it stays in the queue.
    #[inline]
    pub(crate) fn fetch(&mut self) -> Result<Option<Receive>, AllocError> {
        match &mut self.source {
            Source::Private(buffers, _) => buffers.fetch(),
            Source::Shared(shared, _) => shared.fetch(),
        }
    }

    /// Ends a fetched receive.
    #[inline]
    pub(crate) fn complete(&self, wr_id: u64, arrival: Arrival) -> Result<(), Overflow> {
        let (opcode, flags, data) = match arrival.kind {
            ArrivalKind::Send => (abi::CQE_RECV, 0, 0),
            ArrivalKind::SendWithImm(imm) => (abi::CQE_RECV, abi::CQE_WITH_IMM, imm),
            ArrivalKind::SendWithInvalidate(key) => (abi::CQE_RECV, abi::CQE_WITH_INV, key),
            ArrivalKind::WriteWithImm(imm) => {
                (abi::CQE_RECV_WRITE_WITH_IMM, abi::CQE_WITH_IMM, imm)
            }
            ArrivalKind::ReadWithImm(imm) => (abi::CQE_RECV_READ_WITH_IMM, abi::CQE_WITH_IMM, imm),
        };
        let (header, sl) = match arrival.ipv4 {
            None => (0, 0),
            Some(true) => (abi::CQE_GRH, SL_IPV4),
            Some(false) => (abi::CQE_GRH, SL_IPV6),
        };
        let cqe = Cqe {
            wr_id,
            status: arrival.status as u8,
            opcode,
            flags: flags | header,
            sl,
            byte_len: arrival.length,
            data,
            src_qp: arrival.src_qp,
            ..Default::default()
        };
        self.sink.report(cqe, arrival.solicited, arrival.vlan)
    }

    /// Fails at most `most` of the receives that have not been fetched, and returns their number.
    /// Asks for a doorbell at the next post. Those of a shared queue stay for its other users.
    pub(crate) fn flush(&mut self, most: u32) -> u32 {
        let Source::Private(buffers, _) = &mut self.source else {
            return 0;
        };
        buffers.consumer.sleep();
        let count = buffers.consumer.pending().min(most);
        for _ in 0..count {
            let Some((_, wqe)) = buffers.peek() else {
                break;
            };
            buffers.pop();
            let cqe = Cqe {
                wr_id: wqe.wr_id,
                status: WcStatus::Flushed as u8,
                opcode: abi::CQE_RECV,
                ..Default::default()
            };
            // An overflow raises its own event, and the queue pair has failed already.
            let _ = self.sink.report(cqe, false, None);
        }
        count
    }

    /// Asks for a doorbell at the next post, or for a place among a shared queue's waiters.
    /// Returns false if there is a receive already, for which none may come.
    pub(crate) fn sleep(&mut self) -> bool {
        match &mut self.source {
            Source::Private(buffers, _) => buffers.consumer.sleep(),
            Source::Shared(shared, round) => shared.join_waiters(self.sink.qp_num, round),
        }
    }

    /// Spares the client of a private queue its doorbells.
    #[inline]
    pub(crate) fn wake(&mut self) {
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
        self.set_open(false);
        self.wake();
        match &mut self.source {
            Source::Private(buffers, Some(poster)) => poster.discard(&mut buffers.consumer),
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
