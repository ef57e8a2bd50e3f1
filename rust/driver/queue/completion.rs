// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{kernel_cq::for_kernel, resize};
use crate::limits::{Charge, Quotas};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc, Mutex,
    },
};
use metaroce_abstractions::{
    new_irq_lock,
    rdma::{self, CqEvents, KernelQueue, KernelRequest, Mapping, Udata, WcStatus},
    ring::{
        abi::{self, Cqe},
        Ring, Word,
    },
    sync::{barrier::smp_mb, IrqLock},
    uapi,
};
use metaroce_transport::Status;

#[inline]
pub(super) fn wc_status(status: Status) -> u8 {
    let status = match status {
        Status::Success => WcStatus::Success,
        Status::LocalLength => WcStatus::LocalLength,
        Status::LocalOperation => WcStatus::LocalQpOperation,
        Status::LocalProtection => WcStatus::LocalProtection,
        Status::LocalAccess => WcStatus::LocalAccess,
        Status::Bind => WcStatus::WindowBind,
        Status::BadResponse => WcStatus::BadResponse,
        Status::RemoteInvalidRequest => WcStatus::RemoteInvalidRequest,
        Status::RemoteAccess => WcStatus::RemoteAccess,
        Status::RemoteOperation => WcStatus::RemoteOperation,
        Status::RetryExceeded => WcStatus::RetryExceeded,
        Status::RnrRetryExceeded => WcStatus::RnrRetryExceeded,
        Status::Timeout => WcStatus::ResponseTimeout,
        Status::Flushed | Status::FlushedComplete => WcStatus::Flushed,
    };
    status as u8
}

/// A completion was lost, so its queue pair must fail.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overflow;

/// The completions of a program, which polls and arms the ring by itself.
struct Mapped {
    ring: Arc<Ring>,
    producer: u32,
    /// The values of the two arming counters that the last event answered.
    answered: (u32, u32),
    /// It has overflowed, and takes no more.
    broken: bool,
}

impl Mapped {
    /// Adds a completion, and tells whether it is to raise an event.
    #[inline]
    fn push(&mut self, cqe: Cqe, solicited: bool) -> Result<bool, Overflow> {
        let ring = &*self.ring;
        if self.producer.wrapping_sub(ring.load(Word::Consumer)) >= ring.slots() {
            ring.store(Word::Flags, abi::RING_BROKEN);
            return Err(Overflow);
        }
        ring.write(self.producer, 0, &[cqe]).map_err(|_| Overflow)?;
        self.producer = self.producer.wrapping_add(1);
        ring.store(Word::Producer, self.producer);

        // Pairs with the program's barrier between arming and polling.
        smp_mb();
        let asked = (ring.load(Word::ArmNext), ring.load(Word::ArmSolicited));
        let wanted = asked.0 != self.answered.0 || solicited && asked.1 != self.answered.1;
        if wanted {
            self.answered = asked;
        }
        Ok(wanted)
    }

    /// Switches to `ring`, which already has the entries, and returns the old ring.
    fn move_to(&mut self, ring: &Arc<Ring>) -> Arc<Ring> {
        for word in [Word::ArmNext, Word::ArmSolicited] {
            ring.store(word, self.ring.load(word));
        }
        self.ring.store(Word::Flags, abi::RING_BROKEN);
        core::mem::replace(&mut self.ring, ring.clone())
    }
}

/// A completion queue.
#[pin_data]
pub(crate) struct Cq {
    /// Present for a program's queue.
    #[pin]
    state: IrqLock<Option<Mapped>>,
    /// The events that [`Self::notify`] is to raise: [`Self::COMPLETION`] for each completion
    /// event, and [`Self::ERROR`] at most once.
    due: Atomic<u32>,
    events: CqEvents,
    /// Present for a program's queue. The lock also serialises changes of size.
    #[pin]
    mapping: Mutex<Option<Mapping>>,
    _quota: Charge,
}

impl Cq {
    const ERROR: u32 = 1;
    const COMPLETION: u32 = 2;

    /// Raises the pending events. Whoever adds completions calls this after releasing the queue's
    /// lock.
    #[inline]
    pub(crate) fn notify(&self) {
        if self.due.load(Relaxed) == 0 {
            return;
        }
        let due = self.due.xchg(0, Full);
        for _ in 0..due / Self::COMPLETION {
            self.events.completion();
        }
        if due & Self::ERROR != 0 {
            self.events.error();
        }
    }
}

impl<D: rdma::Operations + AsRef<Quotas>> rdma::CompletionQueue<D> for Cq {
    fn create(
        device: &Arc<D>,
        entries: u32,
        events: CqEvents,
        udata: Option<&mut Udata<'_>>,
    ) -> Result<Arc<Self>> {
        let quota = (**device).as_ref().cq.take()?;
        let (mapped, mapping) = match udata {
            Some(udata) => {
                udata.read::<()>()?;
                let ring = Ring::new(entries, size_of::<Cqe>())?;
                let (mapping, info) = ring.share(udata)?;
                udata.respond(&uapi::metaroce_create_cq_resp { ring: info })?;
                (
                    Some(Mapped {
                        ring,
                        producer: 0,
                        answered: (0, 0),
                        broken: false,
                    }),
                    Some(mapping),
                )
            }
            None => (None, None),
        };
        let cq = pin_init!(Self {
            state <- new_irq_lock!(mapped, "Cq::state"),
            due: Atomic::new(0),
            events,
            mapping <- new_mutex!(mapping, "Cq::mapping"),
            _quota: quota,
        });
        Arc::pin_init(cq, GFP_KERNEL_ACCOUNT)
    }

    fn capacity(&self) -> u32 {
        self.state
            .lock()
            .as_ref()
            .map_or(0, |mapped| mapped.ring.slots())
    }

    fn resize(&self, entries: u32, udata: &mut Udata<'_>) -> Result {
        let mut mapping = self.mapping.lock();
        let ring = Ring::new(entries, size_of::<Cqe>())?;
        let (shared, info) = ring.share(udata)?;
        let mut state = resize::copy(&ring, entries, || {
            let state = self.state.lock();
            let mapped = state.as_ref().filter(|it| !it.broken).ok_or(EINVAL)?;
            let (old, end) = (mapped.ring.clone(), mapped.producer);
            let start = old.load(Word::Consumer);
            Ok((state, old, start..end))
        })?;
        let retired = (*state).as_mut().ok_or(EINVAL)?.move_to(&ring);
        drop(state);
        retired.set_successor(&info);
        *mapping = Some(shared);
        Ok(())
    }

    fn destroy(&self) {
        // When a device is removed, the program lives on and may be polling.
        if let Some(mapped) = &*self.state.lock() {
            mapped.ring.store(Word::Flags, abi::RING_BROKEN);
        }
        *self.mapping.lock() = None;
    }
}

/// A work queue's link to its CQ.
pub(crate) struct Sink {
    cq: Arc<Cq>,
    pub(super) qp_num: u32,
    /// Takes a kernel client's completions, in place of `cq`.
    kernel: Option<Arc<KernelQueue>>,
}

impl Sink {
    /// `qp_num` has the tag in its top byte.
    pub(crate) fn new(cq: Arc<Cq>, qp_num: u32, kernel: Option<Arc<KernelQueue>>) -> Self {
        Self { cq, qp_num, kernel }
    }

    /// The request behind an entry of a kernel client's ring.
    #[inline]
    pub(super) fn request(&self, wr_id: u64) -> Option<KernelRequest> {
        KernelQueue::request(self.kernel.as_ref()?, wr_id as u32)
    }

    #[inline]
    pub(super) fn report(
        &self,
        cqe: Cqe,
        solicited: bool,
        vlan: Option<u16>,
    ) -> Result<(), Overflow> {
        let solicited = solicited || cqe.status != WcStatus::Success as u8;
        if let Some(kernel) = &self.kernel {
            let completion = for_kernel(&cqe, vlan);
            return kernel
                .complete(cqe.wr_id as u32, completion, solicited)
                .or(Err(Overflow));
        }
        let mut state = self.cq.state.lock();
        let mapped = (*state).as_mut().filter(|it| !it.broken).ok_or(Overflow)?;
        let qp_num = self.qp_num;
        let wanted = mapped.push(Cqe { qp_num, ..cqe }, solicited);
        match wanted {
            Ok(false) => {}
            Ok(true) => self.cq.due.add(Cq::COMPLETION, Relaxed),
            Err(Overflow) => {
                mapped.broken = true;
                self.cq.due.add(Cq::ERROR, Relaxed);
            }
        }
        wanted.map(drop)
    }
}
