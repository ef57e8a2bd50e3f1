// SPDX-License-Identifier: GPL-2.0

//! Send queues.

use super::{
    completion::wc_status,
    consumer::Consumer,
    request::{decode, REGISTER},
    Client, Data, Destination, KeyOperation, Local, Overflow, Producer, Sink, Work, WrInfo,
};
use crate::limits::{MAX_INLINE, MAX_MESSAGE, MAX_SGE, MAX_WR};
use kernel::{alloc::AllocError, prelude::*, sync::Arc};
use metaroce_abstractions::{
    alloc::Account,
    rdma::{QpCap, QpInit, QpType, Sge},
    ring::{
        abi::{self, Bind, Cqe, SendWqe},
        Ring,
    },
};
use metaroce_transport::{Operation, Request, Status};

const KNOWN_FLAGS: u16 = abi::WQE_FENCE
    | abi::WQE_SIGNALED
    | abi::WQE_SOLICITED
    | abi::WQE_INLINE
    | abi::WQE_COMPLETION_FENCE;

/// What the entries of a send queue may hold.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    qp_type: QpType,
    max_sge: u32,
    max_inline: u32,
}

impl Limits {
    /// Tells whether an entry is well formed. Its variable part then lies within its slot.
    #[inline]
    pub(super) fn admit(self, wqe: &SendWqe) -> bool {
        let sends = matches!(wqe.opcode, abi::OP_SEND | abi::OP_SEND_WITH_IMM);
        let outbound = sends
            || matches!(
                wqe.opcode,
                abi::OP_SEND_WITH_INV | abi::OP_WRITE | abi::OP_WRITE_WITH_IMM
            );
        let local = matches!(wqe.opcode, abi::OP_LOCAL_INV | abi::OP_BIND_MW | REGISTER);
        let allowed = match self.qp_type {
            QpType::Gsi | QpType::Ud => sends,
            QpType::Uc => outbound || local,
            QpType::Rc | QpType::Driver => true,
        };
        let fits = if wqe.flags & abi::WQE_INLINE != 0 {
            (outbound || wqe.opcode == abi::OP_ATOMIC_WRITE) && wqe.inline_length <= self.max_inline
        } else {
            u32::from(wqe.num_sge) <= self.max_sge
        };
        allowed && fits && wqe.flags & !KNOWN_FLAGS == 0 && wqe.reserved == 0
    }
}

/// The device's end of a send queue.
pub(crate) struct SendQueue {
    consumer: Consumer,
    producer: Option<Arc<Producer>>,
    sink: Sink,
    account: Account,
    limits: Limits,
    signal_all: bool,
}

impl SendQueue {
    /// Creates a queue that is closed, with its doorbell armed.
    pub(crate) fn new(init: &QpInit, client: Client, sink: Sink) -> Result<Self> {
        let QpCap {
            max_send_wr,
            max_send_sge,
            max_inline_data,
            ..
        } = init.cap;
        if max_send_wr > MAX_WR || max_send_sge > MAX_SGE || max_inline_data > MAX_INLINE {
            return Err(EINVAL);
        }
        let max_sge = max_send_sge.max(1);
        let room = (max_sge as usize * size_of::<Sge>())
            .max(max_inline_data as usize)
            .next_multiple_of(size_of::<Bind>());
        let limits = Limits {
            qp_type: init.qp_type,
            max_sge,
            max_inline: room as u32,
        };
        let ring = Ring::new(max_send_wr, size_of::<SendWqe>() + room)?;
        let producer = match client {
            Client::User => None,
            Client::Kernel => Some(Producer::for_sends(ring.clone(), limits)?),
        };
        Ok(Self {
            consumer: Consumer::new(ring, abi::RING_CLOSED | abi::RING_DOORBELL),
            producer,
            sink,
            account: Account::current(),
            limits,
            // A kernel client's request lets go of its memory only when it is reported.
            signal_all: init.signal_all || client == Client::Kernel,
        })
    }

    /// Fills in the queue's true sizes, which may be more than was asked for.
    pub(crate) fn describe(&self, cap: &mut QpCap) {
        cap.max_send_wr = self.consumer.ring().slots();
        cap.max_send_sge = self.limits.max_sge;
        cap.max_inline_data = self.limits.max_inline;
    }

    /// The ring, if it is for a program to map.
    pub(crate) fn ring(&self) -> Option<Arc<Ring>> {
        self.producer
            .is_none()
            .then(|| self.consumer.ring().clone())
    }

    /// The other end, if it is for a kernel client.
    pub(crate) fn producer(&self) -> Option<Arc<Producer>> {
        self.producer.clone()
    }

    /// The number of requests that wait to be fetched.
    #[inline]
    pub(crate) fn pending(&self) -> u32 {
        self.consumer.pending()
    }

    /// The number of requests that were fetched and have not completed.
    #[inline]
    pub(crate) fn outstanding(&self) -> u32 {
        self.consumer.outstanding()
    }

    /// Builds the next request in `slot`, for it is too large to move about. If there is no memory for
    /// a long list, it stays in the queue.
    ///
    /// Its form has been checked: the queue pair's type allows its operation, only outgoing data is
    /// inline, and an atomic has room for exactly one word.
    #[inline(always)]
    pub(crate) fn fetch(&mut self, slot: &mut Option<(Request, Work)>) -> Option<Destination> {
        let (index, wqe) = self.peek()?;
        let request = Request {
            operation: Operation::Invalid(Status::LocalOperation),
            length: 0,
            // A retransmission reads memory again, so a key must outlive all earlier requests.
            fence: wqe.flags & abi::WQE_FENCE != 0 || wqe.opcode == abi::OP_LOCAL_INV,
            completion_fence: wqe.flags & abi::WQE_COMPLETION_FENCE != 0,
            solicited: wqe.flags & abi::WQE_SOLICITED != 0,
        };
        let work = Work {
            wr: self.wr_info(&wqe),
            local: Local::Data(Data::default()),
        };
        let (request, work) = slot.insert((request, work));
        if self.limits.admit(&wqe) && self.decode(index, &wqe, request, &mut work.local).is_err() {
            *slot = None;
            return None;
        }
        work.wr.length = request.length;
        self.consumer.advance();
        Some(Destination {
            ah_num: wqe.ah_num,
            qpn: wqe.remote_qpn,
            qkey: wqe.remote_qkey,
        })
    }

    /// Leaves the request that was fetched last, and has not completed, to be fetched again.
    pub(super) fn put_back(&mut self) {
        self.consumer.step_back();
    }

    /// Whether the next request is for a key, and sends nothing. A program may yet change it.
    pub(crate) fn next_is_local(&self) -> bool {
        let opcode = self.peek().map(|(_, wqe)| wqe.opcode);
        matches!(opcode, Some(abi::OP_LOCAL_INV | abi::OP_BIND_MW | REGISTER))
    }

    #[inline]
    fn peek(&self) -> Option<(u32, SendWqe)> {
        let index = self.consumer.peek()?;
        Some((index, self.consumer.ring().read(index, 0).ok()?))
    }

    #[inline]
    fn wr_info(&self, wqe: &SendWqe) -> WrInfo {
        WrInfo {
            wr_id: wqe.wr_id,
            length: 0,
            opcode: wqe.opcode,
            signalled: self.signal_all || wqe.flags & abi::WQE_SIGNALED != 0,
        }
    }

    /// Copies the rest of an entry whose fixed part is well formed. `request` stays invalid if that
    /// is not.
    #[inline(always)]
    fn decode(
        &self,
        index: u32,
        wqe: &SendWqe,
        request: &mut Request,
        local: &mut Local,
    ) -> Result<(), AllocError> {
        if matches!(wqe.opcode, abi::OP_LOCAL_INV | abi::OP_BIND_MW | REGISTER) {
            if let Some(operation) = self.key_operation(index, *wqe) {
                (request.operation, *local) = (Operation::Local, Local::Key(operation));
            }
            return Ok(());
        }
        let Local::Data(data) = local else {
            return Ok(());
        };
        let rest = (&**self.consumer.ring(), index, size_of::<SendWqe>());
        match wqe.opcode {
            abi::OP_FLUSH => {}
            _ if wqe.flags & abi::WQE_INLINE != 0 => {
                data.read_inline(rest, wqe.inline_length as u16, &self.account)?
            }
            _ => match self.sink.request(wqe.wr_id) {
                Some(request) => *data = request.into(),
                None => data.read_list(rest, wqe.num_sge.into(), &self.account)?,
            },
        }
        let length = data.length();
        let fits = match wqe.opcode {
            abi::OP_COMPARE_SWAP..=abi::OP_FETCH_OR | abi::OP_ATOMIC_WRITE => {
                length == size_of::<u64>() as u64
            }
            _ => length <= MAX_MESSAGE.into(),
        };
        request.operation = match fits {
            true => decode(wqe),
            false => Operation::Invalid(Status::LocalLength),
        };
        if !matches!(request.operation, Operation::Invalid(_)) {
            request.length = length as u32;
        }
        Ok(())
    }

    #[inline(never)]
    fn key_operation(&self, index: u32, wqe: SendWqe) -> Option<KeyOperation> {
        let fast = self.sink.request(wqe.wr_id);
        match wqe.opcode {
            abi::OP_LOCAL_INV => Some(fast.map_or(
                KeyOperation::Invalidate(wqe.rkey),
                KeyOperation::InvalidateFast,
            )),
            abi::OP_BIND_MW => {
                let bind = self
                    .consumer
                    .ring()
                    .read::<Bind>(index, size_of::<SendWqe>());
                let bind = bind.ok().filter(|bind| bind.reserved == 0)?;
                Some(KeyOperation::BindWindow(wqe.rkey, bind))
            }
            _ => fast.map(KeyOperation::Register),
        }
    }

    /// Ends a fetched request. A failure is reported whether it was signalled or not.
    #[inline]
    pub(crate) fn complete(&mut self, wr: WrInfo, status: Status) -> Result<(), Overflow> {
        // A client that sees the completion must find room to post again.
        self.consumer.retire();
        if !wr.signalled && status == Status::Success {
            return Ok(());
        }
        let cqe = Cqe {
            wr_id: wr.wr_id,
            status: wc_status(status),
            opcode: wr.completion_opcode(),
            byte_len: wr.length,
            ..Default::default()
        };
        self.sink.report(cqe, false, None)
    }

    /// Fails at most `most` of the requests that have not been fetched, and returns their number.
    /// Asks for a doorbell at the next post.
    pub(crate) fn flush(&mut self, most: u32) -> u32 {
        self.consumer.arm_doorbell();
        let count = self.pending().min(most);
        for _ in 0..count {
            let Some((_, wqe)) = self.peek() else { break };
            self.consumer.advance();
            // An overflow raises its own event, and the queue pair has failed already.
            let _ = self.complete(self.wr_info(&wqe), Status::Flushed);
        }
        count
    }

    /// Asks for a doorbell at the next post. Returns false if a request is already waiting, since
    /// its doorbell may never come.
    #[inline]
    pub(crate) fn arm_doorbell(&mut self) -> bool {
        self.consumer.arm_doorbell()
    }

    /// Tells the client to skip its doorbells. The caller must poll the queue again. Returns whether
    /// they were asked for until now.
    #[inline]
    pub(crate) fn suppress_doorbell(&mut self) -> bool {
        let was_armed = self.consumer.has_flag(abi::RING_DOORBELL);
        self.consumer.set_flag(abi::RING_DOORBELL, false);
        was_armed
    }

    /// Sets whether the client may post. A program can ignore this, so check before fetching.
    pub(crate) fn set_open(&mut self, open: bool) {
        self.consumer.set_flag(abi::RING_CLOSED, !open);
    }

    /// Discards every request without completing it, closes the queue and arms its doorbell.
    pub(crate) fn reset(&mut self) {
        self.consumer
            .set_flag(abi::RING_CLOSED | abi::RING_DOORBELL, true);
        match &self.producer {
            Some(producer) => producer.discard(&mut self.consumer),
            None => self.consumer.discard(),
        }
    }
}
