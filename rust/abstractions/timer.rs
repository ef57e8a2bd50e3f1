// SPDX-License-Identifier: GPL-2.0

//! A high-resolution timer that runs in softirq context and is moved through a shared reference.
//!
//! [`kernel::time::hrtimer`] ties each start to a handle whose drop waits for the handler, which
//! rules out moving the deadline under a lock that the handler takes.
//!
//! C header: `include/linux/hrtimer.h`

use crate::{
    bindings,
    callback::{
        Callback,
        Handler, //
    }, //
};
use kernel::{
    container_of,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

const MODE: bindings::hrtimer_mode = bindings::hrtimer_mode_HRTIMER_MODE_ABS_SOFT;

/// The monotonic clock, in nanoseconds.
#[inline]
pub fn now() -> u64 {
    // SAFETY: An FFI call with no requirements.
    (unsafe { bindings::ktime_get() }) as u64
}

/// The same, but it goes on while the machine is suspended.
#[inline]
pub fn since_boot() -> u64 {
    // SAFETY: An FFI call with no requirements.
    (unsafe { bindings::ktime_get_with_offset(bindings::tk_offsets_TK_OFFS_BOOT) }) as u64
}

/// A one-shot timer that calls a handler with its owner.
///
/// The timer holds a reference to its owner from [`Self::attach`] to [`Self::shutdown`]. An owner
/// that contains its timer is therefore freed only after a shutdown.
///
/// # Invariants
///
/// `timer` is set up to call [`Self::expire`], and is started only while `callback` is attached.
#[pin_data(PinnedDrop)]
pub struct Timer<T> {
    #[pin]
    timer: Opaque<bindings::hrtimer>,
    #[pin]
    callback: Callback<T>,
}

// SAFETY: An hrtimer belongs to no thread, and `Arc<T>` is `Send` under these bounds.
unsafe impl<T: Send + Sync> Send for Timer<T> {}

// SAFETY: The hrtimer core and `Callback` do their own locking.
unsafe impl<T: Send + Sync> Sync for Timer<T> {}

impl<T: Send + Sync + 'static> Timer<T> {
    /// Creates a timer with no handler.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `timer` is valid for writes.
            timer <- Opaque::ffi_init(|timer| unsafe {
                let clock = bindings::CLOCK_MONOTONIC as bindings::clockid_t;
                bindings::hrtimer_setup(timer, Some(Self::expire), clock, MODE)
            }),
            callback <- Callback::new(),
        })
    }

    /// Sets the handler. Fails with `EBUSY` if there has been one, or a shutdown.
    pub fn attach(&self, owner: Arc<T>, handler: Handler<T>) -> Result {
        self.callback.attach(owner, handler)
    }

    /// Has the handler called once [`now`] reaches `deadline`, in place of any earlier request.
    ///
    /// Works in any context, the handler included. Does nothing unless a handler is attached.
    pub fn arm(&self, deadline: u64) {
        let deadline = i64::try_from(deadline).unwrap_or(i64::MAX);
        // SAFETY: By the invariant the timer is set up, and dropping `self` cancels it.
        self.callback.if_attached(|| unsafe {
            bindings::hrtimer_start_range_ns(self.timer.get(), deadline, 0, MODE)
        });
    }

    /// Withdraws the request, unless the handler has begun. Works in any context.
    pub fn cancel(&self) {
        // SAFETY: By the invariant the timer is set up.
        unsafe { bindings::hrtimer_try_to_cancel(self.timer.get()) };
    }

    /// # Safety
    ///
    /// Only the hrtimer core calls this, with the `timer` field of a live `Self`.
    unsafe extern "C" fn expire(timer: *mut bindings::hrtimer) -> bindings::hrtimer_restart {
        // SAFETY: `timer` is that field, and `drop` waits for this function.
        let this = unsafe { &*container_of!(Opaque::cast_from(timer), Self, timer) };
        // SAFETY: `shutdown` is the only caller of `stop`, and waits for this function.
        unsafe { this.callback.call() };
        bindings::hrtimer_restart::HRTIMER_NORESTART
    }
}

impl<T> Timer<T> {
    /// Stops the timer for good, waits for the handler and releases the owner.
    ///
    /// The caller must not be the handler, nor hold a lock that the handler takes.
    pub fn shutdown(&self) {
        self.callback.stop(|| {
            // SAFETY: By the invariant the timer is set up.
            unsafe { bindings::hrtimer_cancel(self.timer.get()) };
        });
    }
}

#[pinned_drop]
impl<T> PinnedDrop for Timer<T> {
    fn drop(self: Pin<&mut Self>) {
        self.shutdown();
    }
}
