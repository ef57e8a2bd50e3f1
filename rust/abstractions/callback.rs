// SPDX-License-Identifier: GPL-2.0

//! The handler of a timer or a work item, and its owner.

use crate::{
    new_irq_lock,
    sync::IrqLock, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    }, //
};

/// The function that a [`Timer`](crate::timer::Timer) or a [`Work`](crate::work::Work) runs.
pub type Handler<T> = fn(ArcBorrow<'_, T>);

enum State<T> {
    Unattached,
    Attached(Arc<T>, Handler<T>),
    /// Takes no new requests, but the handler may still be running.
    Stopping(Arc<T>),
    Stopped,
}

/// A handler and the reference that keeps its argument alive. It is attached once and stopped once.
#[pin_data]
pub(crate) struct Callback<T> {
    #[pin]
    state: IrqLock<State<T>>,
}

impl<T> Callback<T> {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_irq_lock!(State::Unattached, "Callback::state"),
        })
    }

    pub(crate) fn attach(&self, owner: Arc<T>, handler: Handler<T>) -> Result {
        let mut state = self.state.lock();
        if !matches!(*state, State::Unattached) {
            return Err(EBUSY);
        }
        *state = State::Attached(owner, handler);
        Ok(())
    }

    /// Runs `request` if the handler is attached, and keeps [`Self::stop`] out meanwhile.
    #[inline]
    pub(crate) fn if_attached(&self, request: impl FnOnce()) {
        let state = self.state.lock();
        if matches!(*state, State::Attached(..)) {
            request();
        }
    }

    /// Calls the handler, if it is attached.
    ///
    /// # Safety
    ///
    /// The `wait` of every call to [`Self::stop`] returns only after this call has.
    pub(crate) unsafe fn call(&self) {
        let (owner, handler) = match &*self.state.lock() {
            State::Attached(owner, handler) => (Arc::as_ptr(owner), *handler),
            _ => return,
        };
        // SAFETY: `owner` points into an `Arc` that `stop` releases only after `wait`, and so, by
        // this function's requirements, after the handler has returned.
        handler(unsafe { ArcBorrow::from_raw(owner) });
    }

    /// Refuses further requests, has `wait` dispose of the earlier ones, and releases the owner.
    pub(crate) fn stop(&self, wait: impl FnOnce()) {
        let mut state = self.state.lock();
        *state = match core::mem::replace(&mut *state, State::Stopped) {
            State::Attached(owner, _) | State::Stopping(owner) => State::Stopping(owner),
            State::Unattached | State::Stopped => State::Stopped,
        };
        drop(state);
        wait();
        let released = core::mem::replace(&mut *self.state.lock(), State::Stopped);
        drop(released);
    }
}
