// SPDX-License-Identifier: GPL-2.0

//! Completion events and asynchronous events.
//!
//! A driver may raise events under its own locks and within a verb, but not with interrupts off.
//!
//! A kernel client's handler must not be called from within a verb, nor twice at once
//! (`Documentation/infiniband/core_locking.rst`). So it runs later, from a work item: in a softirq,
//! with interrupts on, and under no lock that posting, polling or arming takes. Events of one kind
//! that wait together count as one.
//!
//! A program's handlers are those of uverbs, which only add to a list. They are called at once.

use crate::{
    bindings, new_bh_lock,
    sync::BhLock,
    work::{
        Context,
        Work, //
    },
};
use core::ptr::NonNull;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        Arc,
        ArcBorrow, //
    },
};

/// The number of a completion event. The others are those of `enum ib_event_type`.
const COMPLETION: u32 = u32::BITS - 1;

kernel::static_assert!(bindings::ib_event_type_IB_EVENT_QP_LAST_WQE_REACHED < COMPLETION);

/// One of the core's objects that has event handlers.
pub(super) trait Source: 'static {
    /// Calls the handler of `event`.
    ///
    /// # Safety
    ///
    /// `raw` must be alive, and `event` one that such an object has.
    unsafe fn deliver(raw: *mut Self, event: u32);
}

/// A pointer to one of the core's objects.
struct Target<R>(NonNull<R>);

// SAFETY: The core lets any thread call an object's handlers.
unsafe impl<R> Send for Target<R> {}

/// Access to an object's event handlers, until the object is destroyed.
///
/// # Invariants
///
/// A `Target` in the lock is alive.
#[pin_data]
pub(super) struct Channel<R> {
    /// Held while a handler runs.
    #[pin]
    target: BhLock<Option<Target<R>>>,
    /// Whether the object is a kernel client's.
    deferred: bool,
    /// A bit for each event that waits for `work`.
    pending: Atomic<u32>,
    /// A bit for each event that is dropped instead. It changes under `target`.
    masked: Atomic<u32>,
    #[pin]
    work: Work<Channel<R>>,
}

impl<R: Source> Channel<R> {
    /// # Safety
    ///
    /// `raw` must be null, or stay alive until [`Self::close`] has returned.
    pub(super) unsafe fn open(raw: *mut R, deferred: bool) -> Result<Arc<Self>> {
        // INVARIANT: By the function's contract.
        let channel = pin_init!(Self {
            target <- new_bh_lock!(NonNull::new(raw).map(Target), "rdma::Channel"),
            deferred,
            pending: Atomic::new(0),
            masked: Atomic::new(0),
            work <- Work::new(Context::Softirq),
        });
        let channel: Arc<Self> = Arc::pin_init(channel, GFP_KERNEL_ACCOUNT)?;
        if deferred {
            channel
                .work
                .attach(channel.clone(), Self::deliver_pending)?;
        }
        Ok(channel)
    }

    fn raise(&self, event: u32) {
        if self.deferred {
            self.update_pending(|pending| pending | 1 << event);
            self.work.schedule();
        } else if let Some(target) = &*self.target.lock() {
            // SAFETY: By the invariant the object is alive. Only its own events are raised.
            unsafe { R::deliver(target.0.as_ptr(), event) };
        }
    }

    fn deliver_pending(this: ArcBorrow<'_, Self>) {
        if let Some(target) = &*this.target.lock() {
            let mut pending = this.pending.xchg(0, Full) & !this.masked.load(Relaxed);
            while pending != 0 {
                // SAFETY: By the invariant the object is alive. Only its own events are raised.
                unsafe { R::deliver(target.0.as_ptr(), pending.trailing_zeros()) };
                pending &= pending - 1;
            }
        }
    }
}

impl<R> Channel<R> {
    fn update_pending(&self, change: impl Fn(u32) -> u32) {
        let mut old = self.pending.load(Relaxed);
        while let Err(now) = self.pending.cmpxchg(old, change(old), Full) {
            old = now;
        }
    }

    /// Sleeps until no handler runs, and drops every event from then on.
    pub(super) fn close(&self) {
        *self.target.lock() = None;
        self.work.shutdown();
    }
}

impl Channel<bindings::ib_qp> {
    /// Waits for a running handler, and from then on drops a kernel client's `event`, if there is
    /// one, and no other.
    pub(super) fn mask(&self, event: Option<QpEvent>) {
        let _target = self.target.lock();
        let masked = event.map_or(0, |event| 1 << event as u32);
        let before = self.masked.xchg(masked, Relaxed);
        self.update_pending(|pending| pending & !before);
    }
}

/// Calls the asynchronous event handler of the object `$raw`, which must be alive.
macro_rules! raise {
    ($raw:ident, $element:ident, $context:ident, $kind:expr) => {
        if let Some(handler) = (*$raw).event_handler {
            let mut event = bindings::ib_event {
                device: (*$raw).device,
                event: $kind,
                ..Default::default()
            };
            event.element.$element = $raw;
            handler(&mut event, (*$raw).$context);
        }
    };
}

impl Source for bindings::ib_cq {
    unsafe fn deliver(cq: *mut Self, event: u32) {
        // SAFETY: The queue is alive, and its handlers are given the arguments that they expect.
        unsafe {
            if event != COMPLETION {
                raise!(cq, cq, cq_context, event);
            } else if let Some(handler) = (*cq).comp_handler {
                handler(cq, (*cq).cq_context);
            }
        }
    }
}

impl Source for bindings::ib_srq {
    unsafe fn deliver(srq: *mut Self, event: u32) {
        // SAFETY: The queue is alive.
        unsafe { raise!(srq, srq, srq_context, event) }
    }
}

impl Source for bindings::ib_qp {
    unsafe fn deliver(qp: *mut Self, event: u32) {
        // SAFETY: The queue pair is alive.
        unsafe { raise!(qp, qp, qp_context, event) }
    }
}

/// Raises the events of a completion queue.
#[derive(Clone)]
pub struct CqEvents(pub(super) Arc<Channel<bindings::ib_cq>>);

impl CqEvents {
    /// Tells the client of the completion that it has asked to hear of.
    pub fn completion(&self) {
        self.0.raise(COMPLETION);
    }

    /// Tells the client that the queue has overflowed.
    pub fn error(&self) {
        self.0.raise(bindings::ib_event_type_IB_EVENT_CQ_ERR);
    }
}

/// Raises the events of a shared receive queue.
#[derive(Clone)]
pub struct SrqEvents(pub(super) Arc<Channel<bindings::ib_srq>>);

impl SrqEvents {
    /// Tells the client that fewer requests than its limit remain.
    pub fn limit_reached(&self) {
        self.0
            .raise(bindings::ib_event_type_IB_EVENT_SRQ_LIMIT_REACHED);
    }
}

/// What can happen to a queue pair.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u32)]
pub enum QpEvent {
    /// It failed, and no completion can say why.
    Fatal = bindings::ib_event_type_IB_EVENT_QP_FATAL,
    /// It failed on an invalid request of the peer.
    InvalidRequest = bindings::ib_event_type_IB_EVENT_QP_REQ_ERR,
    /// It failed on a request of the peer that broke a protection rule.
    AccessError = bindings::ib_event_type_IB_EVENT_QP_ACCESS_ERR,
    /// Its first packet came while it was only ready to receive.
    Established = bindings::ib_event_type_IB_EVENT_COMM_EST,
    /// Its send queue has drained.
    SendQueueDrained = bindings::ib_event_type_IB_EVENT_SQ_DRAINED,
    /// It has failed, and takes nothing more from its shared receive queue.
    LastWqeReached = bindings::ib_event_type_IB_EVENT_QP_LAST_WQE_REACHED,
}

/// Raises the events of a queue pair.
#[derive(Clone)]
pub struct QpEvents(pub(super) Arc<Channel<bindings::ib_qp>>);

impl QpEvents {
    /// Tells the client of `event`.
    pub fn raise(&self, event: QpEvent) {
        self.0.raise(event as u32);
    }
}
