// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{
    kernel_cq::{for_kernel, KernelCq},
    resize,
};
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
    rdma::{self, Completion, CqEvents, Mapping, Notify, QpToken, Udata, WcStatus},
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

enum Entries {
    Mapped(Mapped),
    Kernel(KernelCq),
}

struct State {
    entries: Entries,
    /// It has overflowed, and takes no more.
    broken: bool,
}

impl State {
    /// The ring of a program's queue that still takes completions.
    fn mapped(&mut self) -> Result<&mut Mapped> {
        match &mut self.entries {
            Entries::Mapped(mapped) if !self.broken => Ok(mapped),
            _ => Err(EINVAL),
        }
    }
}

/// A completion queue.
#[pin_data]
pub(crate) struct Cq {
    #[pin]
    state: IrqLock<State>,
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
    /// lock, since a kernel client's handler runs at once.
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
        let (entries, mapping) = match udata {
            Some(udata) => {
                udata.read::<()>()?;
                let ring = Ring::new(entries, size_of::<Cqe>())?;
                let (mapping, info) = ring.share(udata)?;
                udata.respond(&uapi::metaroce_create_cq_resp { ring: info })?;
                (
                    Entries::Mapped(Mapped {
                        ring,
                        producer: 0,
                        answered: (0, 0),
                    }),
                    Some(mapping),
                )
            }
            None => (Entries::Kernel(KernelCq::new(entries)?), None),
        };
        let cq = pin_init!(Self {
            state <- new_irq_lock!(State { entries, broken: false }, "Cq::state"),
            due: Atomic::new(0),
            events,
            mapping <- new_mutex!(mapping, "Cq::mapping"),
            _quota: quota,
        });
        Arc::pin_init(cq, GFP_KERNEL_ACCOUNT)
    }

    fn capacity(&self) -> u32 {
        match &self.state.lock().entries {
            Entries::Mapped(mapped) => mapped.ring.slots(),
            Entries::Kernel(kernel_cq) => kernel_cq.capacity(),
        }
    }

    fn resize(&self, entries: u32, udata: &mut Udata<'_>) -> Result {
        let mut mapping = self.mapping.lock();
        let ring = Ring::new(entries, size_of::<Cqe>())?;
        let (shared, info) = ring.share(udata)?;
        let mut state = resize::copy(&ring, entries, || {
            let mut state = self.state.lock();
            let mapped = state.mapped()?;
            let (old, end) = (mapped.ring.clone(), mapped.producer);
            let start = old.load(Word::Consumer);
            Ok((state, old, start..end))
        })?;
        let retired = state.mapped()?.move_to(&ring);
        drop(state);
        retired.set_successor(&info);
        *mapping = Some(shared);
        Ok(())
    }

    fn poll(&self, limit: usize, take: impl FnMut(Completion)) {
        if let Entries::Kernel(kernel_cq) = &mut self.state.lock().entries {
            core::iter::from_fn(|| kernel_cq.pop())
                .take(limit)
                .for_each(take);
        }
    }

    fn arm(&self, notify: Notify) -> bool {
        match &mut self.state.lock().entries {
            Entries::Kernel(kernel_cq) => kernel_cq.arm(notify),
            Entries::Mapped(_) => false,
        }
    }

    fn destroy(&self) {
        // When a device is removed, the program lives on and may be polling.
        if let Entries::Mapped(mapped) = &self.state.lock().entries {
            mapped.ring.store(Word::Flags, abi::RING_BROKEN);
        }
        *self.mapping.lock() = None;
    }
}

/// A work queue's link to its CQ. Dropping it removes the completions that a kernel client has not
/// polled, since they point to the queue pair.
pub(crate) struct Sink {
    cq: Arc<Cq>,
    pub(super) qp_num: u32,
    token: QpToken,
}

impl Sink {
    /// `qp_num` has the tag in its top byte.
    pub(crate) fn new(cq: Arc<Cq>, qp_num: u32, token: QpToken) -> Self {
        Self { cq, qp_num, token }
    }

    #[inline]
    pub(super) fn report(
        &self,
        cqe: Cqe,
        solicited: bool,
        vlan: Option<u16>,
    ) -> Result<(), Overflow> {
        let solicited = solicited || cqe.status != WcStatus::Success as u8;
        let mut state = self.cq.state.lock();
        if state.broken {
            return Err(Overflow);
        }
        let wanted = match &mut state.entries {
            Entries::Mapped(mapped) => mapped.push(
                Cqe {
                    qp_num: self.qp_num,
                    ..cqe
                },
                solicited,
            ),
            Entries::Kernel(kernel_cq) => {
                kernel_cq.push(for_kernel(&cqe, self.token, vlan), solicited)
            }
        };
        match wanted {
            Ok(false) => {}
            Ok(true) => self.cq.due.add(Cq::COMPLETION, Relaxed),
            Err(Overflow) => {
                state.broken = true;
                self.cq.due.add(Cq::ERROR, Relaxed);
            }
        }
        wanted.map(drop)
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        if let Entries::Kernel(kernel_cq) = &mut self.cq.state.lock().entries {
            kernel_cq.forget(self.token);
        }
    }
}
