// SPDX-License-Identifier: GPL-2.0

//! Completion events and asynchronous events.
//!
//! Events may be raised in any context, but not from within a kernel client's call that posts or
//! polls: the client's handler runs at once, and may take the locks that it made the call under.

use crate::{
    bindings,
    new_irq_lock,
    sync::IrqLock, //
};
use core::ptr::NonNull;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// A pointer to one of the core's objects.
struct Target<R>(NonNull<R>);

// SAFETY: The core lets any thread call an object's handlers.
unsafe impl<R> Send for Target<R> {}

/// Access to an object's event handlers, until the object is destroyed.
///
/// The lock also keeps an object's handlers from running twice at once, as the core demands.
///
/// # Invariants
///
/// A `Target` in the lock is alive.
pub(super) struct Channel<R>(Arc<IrqLock<Option<Target<R>>>>);

impl<R> Channel<R> {
    /// # Safety
    ///
    /// `raw` must stay alive until [`Self::close`] has returned.
    pub(super) unsafe fn open(raw: *mut R) -> Result<Self> {
        let lock = new_irq_lock!(NonNull::new(raw).map(Target), "rdma::Channel");
        // INVARIANT: By the function's contract.
        Ok(Self(Arc::pin_init(lock, GFP_KERNEL_ACCOUNT)?))
    }

    /// Waits for a running handler, and silences this channel and its clones.
    pub(super) fn close(&self) {
        *self.0.lock() = None;
    }

    /// Calls `deliver` with the object, which is alive meanwhile.
    fn with(&self, deliver: impl FnOnce(*mut R)) {
        if let Some(target) = &*self.0.lock() {
            deliver(target.0.as_ptr());
        }
    }
}

impl<R> Clone for Channel<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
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

/// Raises the events of a completion queue.
#[derive(Clone)]
pub struct CqEvents(pub(super) Channel<bindings::ib_cq>);

impl CqEvents {
    /// Calls the client's completion handler.
    pub fn completion(&self) {
        // SAFETY: The queue is alive, and its handler is given the arguments that it expects.
        self.0.with(|cq| unsafe {
            if let Some(handler) = (*cq).comp_handler {
                handler(cq, (*cq).cq_context);
            }
        });
    }

    /// Tells the client that the queue has overflowed.
    pub fn error(&self) {
        let kind = bindings::ib_event_type_IB_EVENT_CQ_ERR;
        self.0.with(|cq| {
            // SAFETY: The queue is alive.
            unsafe { raise!(cq, cq, cq_context, kind) }
        });
    }
}

/// Raises the events of a shared receive queue.
#[derive(Clone)]
pub struct SrqEvents(pub(super) Channel<bindings::ib_srq>);

impl SrqEvents {
    /// Tells the client that fewer requests than its limit remain.
    pub fn limit_reached(&self) {
        let kind = bindings::ib_event_type_IB_EVENT_SRQ_LIMIT_REACHED;
        self.0.with(|srq| {
            // SAFETY: The queue is alive.
            unsafe { raise!(srq, srq, srq_context, kind) }
        });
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
pub struct QpEvents {
    channel: Channel<bindings::ib_qp>,
    token: QpToken,
}

impl QpEvents {
    pub(super) fn new(channel: Channel<bindings::ib_qp>) -> Self {
        let mut token = QpToken::default();
        channel.with(|qp| token.0 = qp as usize);
        Self { channel, token }
    }

    /// Tells the client of `event`.
    pub fn raise(&self, event: QpEvent) {
        self.channel.with(|qp| {
            // SAFETY: The queue pair is alive.
            unsafe { raise!(qp, qp, qp_context, event as u32) }
        });
    }

    /// Returns the name of the queue pair in a kernel client's completions.
    pub fn token(&self) -> QpToken {
        self.token
    }
}

/// Names a queue pair in a [`Completion`](super::Completion).
///
/// It is only handed back to the client. A driver discards the completions of a queue pair that it
/// destroys, since a client may follow the name.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct QpToken(usize);

impl QpToken {
    pub(super) fn as_raw(self) -> *mut bindings::ib_qp {
        self.0 as *mut bindings::ib_qp
    }
}
