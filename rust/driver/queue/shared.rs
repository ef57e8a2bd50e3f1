// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{producer::append_receive, receive::Buffers, resize, Receive};
use crate::{
    limits::{Charge, Quotas},
    memory::Pd,
    queue::Wake,
};
use kernel::{
    alloc::AllocError,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use metaroce_abstractions::{
    alloc, new_irq_lock,
    rdma::{self, Mapping, RecvWr, SrqAttr, SrqEvents, Udata},
    ring::abi,
    sync::IrqLock,
    uapi,
};

struct State {
    buffers: Buffers,
    /// Raise an event when fewer receives than this remain. Zero disarms it.
    limit: u32,
    /// The queue pairs that found no receive, to be woken at the next post.
    waiters: KVec<u32>,
    /// The number of times that `waiters` was emptied.
    round: u64,
}

/// A shared receive queue.
#[pin_data]
pub(crate) struct Srq {
    /// The domain of the keys in its receives.
    pub(crate) pd: Arc<Pd>,
    device: Arc<dyn Wake>,
    events: SrqEvents,
    #[pin]
    state: IrqLock<State>,
    /// Present for a program's queue. The lock also serialises changes of size.
    #[pin]
    mapping: Mutex<Option<Mapping>>,
    _quota: Charge,
}

impl Srq {
    pub(super) fn pending(&self) -> u32 {
        self.state.lock().buffers.consumer.pending()
    }

    pub(super) fn fetch(&self, least: u32) -> Result<Option<Receive>, AllocError> {
        let mut state = self.state.lock();
        let receive = state.buffers.fetch(least)?;
        if receive.is_some() && state.limit != 0 && state.buffers.consumer.pending() < state.limit {
            state.limit = 0;
            drop(state);
            self.events.limit_reached();
        }
        Ok(receive)
    }

    /// Adds a queue pair to the wait list, or returns false if the queue is not empty. `joined`
    /// remembers the list's `round`, so that it is added only once.
    pub(super) fn join_waiters(&self, qp_num: u32, joined: &mut Option<u64>) -> bool {
        let mut state = self.state.lock();
        if !state.buffers.consumer.arm_doorbell() {
            return false;
        }
        // Without memory it is not woken, and its peer finds the receive by probing.
        if *joined != Some(state.round) && state.waiters.push(qp_num, alloc::atomic()).is_ok() {
            *joined = Some(state.round);
        }
        true
    }

    pub(super) fn leave_waiters(&self, qp_num: u32) {
        self.state.lock().waiters.retain(|waiter| *waiter != qp_num);
    }

    fn wake_waiters(&self) {
        let mut state = self.state.lock();
        state.buffers.consumer.set_flag(abi::RING_DOORBELL, false);
        state.round = state.round.wrapping_add(1);
        let waiters = core::mem::take(&mut state.waiters);
        drop(state);
        for qp_num in waiters {
            self.device.wake(qp_num);
        }
    }
}

impl<D: rdma::Operations<Pd = Pd> + AsRef<Quotas> + Wake> rdma::SharedReceiveQueue<D> for Srq {
    fn create(
        device: &Arc<D>,
        pd: &Arc<Pd>,
        attr: SrqAttr,
        events: SrqEvents,
        udata: Option<&mut Udata<'_>>,
    ) -> Result<Arc<Self>> {
        if attr.max_wr == 0 {
            return Err(EINVAL);
        }
        let quota = (**device).as_ref().srq.take()?;
        let buffers = Buffers::new(attr.max_wr, attr.max_sge, 0)?;
        let mut mapping = None;
        if let Some(udata) = udata {
            udata.read::<()>()?;
            let (shared, ring) = buffers.consumer.ring().share(udata)?;
            udata.respond(&uapi::metaroce_create_srq_resp { ring })?;
            mapping = Some(shared);
        }
        let state = State {
            buffers,
            limit: 0,
            waiters: KVec::new(),
            round: 0,
        };
        let srq = pin_init!(Self {
            pd: pd.clone(),
            device: device.clone() as Arc<dyn Wake>,
            events,
            state <- new_irq_lock!(state, "Srq::state"),
            mapping <- new_mutex!(mapping, "Srq::mapping"),
            _quota: quota,
        });
        Arc::pin_init(srq, GFP_KERNEL_ACCOUNT)
    }

    fn modify(
        &self,
        max_wr: Option<u32>,
        limit: Option<u32>,
        udata: Option<&mut Udata<'_>>,
    ) -> Result {
        let mut mapping = self.mapping.lock();
        let old = rdma::SharedReceiveQueue::<D>::query(self);
        if max_wr == Some(0) || limit.unwrap_or(old.limit) > max_wr.unwrap_or(old.max_wr) {
            return Err(EINVAL);
        }
        if let Some(max_wr) = max_wr {
            let ring = Buffers::new_ring(max_wr, old.max_sge)?;
            let shared = udata.map(|udata| ring.share(udata)).transpose()?;
            let mut state = resize::copy(&ring, u32::MAX, || {
                let state = self.state.lock();
                let consumer = &state.buffers.consumer;
                let (old, waiting) = (consumer.ring().clone(), consumer.waiting());
                Ok((state, old, waiting))
            })?;
            let retired = state.buffers.consumer.move_to(ring);
            drop(state);
            if let Some((shared, info)) = shared {
                retired.set_successor(&info);
                *mapping = Some(shared);
            }
        }
        if let Some(limit) = limit {
            self.state.lock().limit = limit;
        }
        Ok(())
    }

    fn query(&self) -> SrqAttr {
        let state = self.state.lock();
        SrqAttr {
            max_wr: state.buffers.consumer.ring().slots(),
            max_sge: state.buffers.max_sge,
            limit: state.limit,
        }
    }

    fn post_kernel_recv(&self, wr: &RecvWr<'_>) -> Result {
        let state = self.state.lock();
        append_receive(state.buffers.consumer.ring(), wr)?;
        if !state.waiters.is_empty() {
            drop(state);
            self.wake_waiters();
        }
        Ok(())
    }

    fn doorbell(&self) -> Result {
        self.wake_waiters();
        Ok(())
    }

    fn destroy(&self) {
        self.state
            .lock()
            .buffers
            .consumer
            .set_flag(abi::RING_BROKEN | abi::RING_CLOSED, true);
        *self.mapping.lock() = None;
    }
}
