// SPDX-License-Identifier: GPL-2.0

//! A driver's way to a kernel client's requests: to their memory, and to their completion.
//!
//! A client follows the `wr_id` and the queue pair in a completion, and frees a request's memory
//! once it has ended. So the driver names requests by their ids alone. With a wrong id it can mix up
//! the data of outstanding requests, but it cannot reach other memory, nor complete one twice.
//!
//! Nothing here may be called with interrupts off.

use super::{
    fast_region::FastRegions,
    kernel_cq::{
        Entry,
        KernelCq, //
    },
    outstanding::{
        KeyChange,
        Outstanding,
        Request, //
    },
    Completion,
    FastRegistration,
    QpCap,
    SendFlags,
    SendOp,
    SendWr,
    Sge,
    Span,
    WcFlags,
    WcOpcode,
    WcStatus, //
};
use crate::bindings;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
    },
};

/// The local key of the entries that name memory by its DMA address. No region may have it.
pub const DMA_KEY: u32 = 1;

/// The sends or the receives of a kernel client's queue pair.
///
/// # Invariants
///
/// While `open`, `qp` is the address of a live queue pair, whose `requests` complete on `cq`.
pub struct KernelQueue {
    /// Those of a shared receive queue belong to its other queue pairs too.
    requests: Arc<Outstanding>,
    cq: Arc<KernelCq>,
    regions: Arc<FastRegions>,
    qp: usize,
    /// Used with `requests` locked.
    open: Atomic<bool>,
}

impl KernelQueue {
    /// Returns the outstanding request that has `id`.
    pub fn request(this: &Arc<Self>, id: u32) -> Option<KernelRequest> {
        Some(KernelRequest {
            length: this.requests.length(id)?,
            queue: this.clone(),
            id,
        })
    }

    /// Ends a request, and tells the client unless it succeeded and was not signalled.
    ///
    /// Fails if the completion queue has overflowed, if the request is not outstanding, or if it is
    /// a send and an earlier one is.
    pub fn complete(&self, id: u32, mut completion: Completion, solicited: bool) -> Result {
        let mut requests = self.requests.lock();
        if !self.open.load(Relaxed) {
            return Err(EINVAL);
        }
        if completion.opcode == WcOpcode::Receive {
            let room = self.requests.length(id).ok_or(EINVAL)?;
            completion.byte_len = room.min(completion.byte_len.into()) as u32;
        }
        let request = requests.remove(id).ok_or(EINVAL)?;

        // The client frees a registration's pages when it hears of either kind of invalidation.
        if let Some(KeyChange::Invalidate(key)) = request.change {
            self.regions.invalidate_if(key, |_| true);
        }
        // A registration that has yet to be carried out would outlive the report.
        if completion.flags.contains(WcFlags::WITH_INVALIDATE)
            && !self.regions.end(completion.extra)
        {
            completion.status = WcStatus::General;
        }

        if !request.signalled && completion.status == WcStatus::Success {
            return Ok(());
        }
        let entry = Entry {
            wr_id: request.wr_id,
            qp: self.qp,
            completion,
        };
        // SAFETY: The request was outstanding until now, and the queue is open. `KernelQp` closes
        // it under the same lock, and then has the completion queue forget the queue pair.
        unsafe { self.cq.push(entry, solicited) }
    }
}

/// A request of a kernel client. Once it has ended, the methods fail or apply to a later one.
pub struct KernelRequest {
    queue: Arc<KernelQueue>,
    id: u32,
    length: u64,
}

impl KernelRequest {
    /// Returns the number of bytes in its list.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Returns the bytes of its list from `offset` to the end of their entry.
    pub fn part(&self, offset: u32) -> Option<Sge> {
        Some(self.queue.requests.part(self.id, offset)?.0)
    }

    /// Calls `action` on at most `most` bytes of [`Self::part`], if that has [`DMA_KEY`].
    ///
    /// No request of the queue can complete meanwhile.
    pub fn with_dma<R>(
        &self,
        offset: u32,
        most: usize,
        action: impl FnOnce(Span<'_>) -> R,
    ) -> Option<R> {
        let requests = self.queue.requests.lock();
        requests.span(self.id, offset, most).map(action)
    }

    /// Carries out a [`SendOp::Register`], if `admit` agrees and the region is not valid already.
    pub fn register(&self, admit: impl FnOnce(&FastRegistration) -> bool) -> Result {
        let requests = self.queue.requests.lock();
        match requests.take_change(self.id, |change| matches!(change, KeyChange::Register(_))) {
            Some(KeyChange::Register(registration)) if admit(&registration) => {
                let region = self.queue.regions.get(registration.key).ok_or(EINVAL)?;
                // SAFETY: The client has asked for this, and its request cannot end meanwhile.
                unsafe { region.register(registration) }
            }
            _ => Err(EINVAL),
        }
    }

    /// Carries out a [`SendOp::LocalInvalidate`]. The lowest byte of its key does not matter: the
    /// client may have advanced it already.
    pub fn invalidate(&self) -> Result {
        let requests = self.queue.requests.lock();
        match requests.take_change(self.id, |change| matches!(change, KeyChange::Invalidate(_))) {
            Some(KeyChange::Invalidate(key)) => {
                let region = self.queue.regions.get(key).ok_or(EINVAL)?;
                region.invalidate_if(|_| true);
                Ok(())
            }
            _ => Err(EINVAL),
        }
    }
}

/// The queues of a kernel client's queue pair. Dropping it closes them.
pub(super) struct KernelQp {
    send: Arc<KernelQueue>,
    receive: Arc<KernelQueue>,
    shares_receives: bool,
    signal_all: bool,
}

impl KernelQp {
    /// # Safety
    ///
    /// The arguments must be those of `qp`, which must outlive the result.
    pub(super) unsafe fn new(
        qp: *mut bindings::ib_qp,
        signal_all: bool,
        regions: &Arc<FastRegions>,
        (send_cq, recv_cq): (&Arc<KernelCq>, &Arc<KernelCq>),
        srq: Option<&Arc<Outstanding>>,
    ) -> Result<Self> {
        let queue = |requests, cq: &Arc<KernelCq>| {
            // INVARIANT: By the function's contract.
            let queue = KernelQueue {
                requests,
                cq: cq.clone(),
                regions: regions.clone(),
                qp: qp as usize,
                open: Atomic::new(true),
            };
            Arc::new(queue, GFP_KERNEL)
        };
        let receives = srq.cloned().map_or_else(Outstanding::for_receives, Ok)?;
        Ok(Self {
            send: queue(Outstanding::for_sends()?, send_cq)?,
            receive: queue(receives, recv_cq)?,
            shares_receives: srq.is_some(),
            signal_all,
        })
    }

    pub(super) fn queues(&self) -> [&Arc<KernelQueue>; 2] {
        [&self.send, &self.receive]
    }

    /// Returns its receives, unless they are those of a shared queue.
    pub(super) fn receives(&self) -> Option<&Outstanding> {
        (!self.shares_receives).then_some(&*self.receive.requests)
    }

    /// Makes room for the requests of a queue pair with these sizes.
    pub(super) fn allocate(&self, cap: &QpCap) -> Result {
        self.send
            .requests
            .allocate(cap.max_send_wr, cap.max_send_sge)?;
        self.receives().map_or(Ok(()), |receives| {
            receives.allocate(cap.max_recv_wr, cap.max_recv_sge)
        })
    }

    /// Like [`Outstanding::post`], for a send.
    ///
    /// # Safety
    ///
    /// `wr` and `wr_id` must be of a request that the client is posting to this queue pair.
    pub(super) unsafe fn post_send<Ah>(
        &self,
        wr_id: u64,
        mut wr: SendWr<'_, Ah>,
        enqueue: impl FnOnce(&SendWr<'_, Ah>) -> Result,
    ) -> Result {
        let request = Request {
            wr_id,
            signalled: self.signal_all || wr.flags.contains(SendFlags::SIGNALED),
            writable: matches!(
                wr.op,
                SendOp::Read(_) | SendOp::FetchAdd(..) | SendOp::CompareSwap(..)
            ),
            change: match wr.op {
                SendOp::Register(registration) => Some(KeyChange::Register(registration)),
                SendOp::LocalInvalidate(key) => Some(KeyChange::Invalidate(key)),
                _ => None,
            },
        };
        // The client may reuse inline data as soon as it has posted.
        let inline = wr.flags.contains(SendFlags::INLINE);
        let list = if inline { &[] } else { wr.sges };
        let enqueue = |id| {
            wr.id = id;
            enqueue(&wr)
        };
        // SAFETY: By the function's contract.
        unsafe { self.send.requests.post(request, list, enqueue) }
    }

    /// Drops its requests and its completions.
    pub(super) fn reset(&self) {
        self.send.requests.lock().clear();
        if let Some(receives) = self.receives() {
            receives.lock().clear();
        }
        for queue in self.queues() {
            queue.cq.forget(queue.qp);
        }
    }
}

impl Drop for KernelQp {
    fn drop(&mut self) {
        for queue in self.queues() {
            let _requests = queue.requests.lock();
            queue.open.store(false, Relaxed);
        }
        self.reset();
    }
}
