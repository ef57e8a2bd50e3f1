// SPDX-License-Identifier: GPL-2.0

//! Deferred work that, unlike that of [`kernel::workqueue`], can be cancelled and waited for.
//!
//! C header: `include/linux/workqueue.h`

use crate::{
    bindings,
    callback::{
        Callback,
        Handler, //
    }, //
};
use core::{
    ops::Deref,
    ptr::NonNull, //
};
use kernel::{
    bindings::work_struct,
    container_of,
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        Arc, //
    },
    types::Opaque,
    workqueue, //
};

/// A queue for items that may take long, and so must not fill the system's.
///
/// Dropping it waits for them all, so none of them may do that.
///
/// # Invariants
///
/// It owns the workqueue.
pub struct Queue(NonNull<bindings::workqueue_struct>);

// SAFETY: Any thread may destroy a workqueue.
unsafe impl Send for Queue {}

// SAFETY: The workqueue core does its own locking.
unsafe impl Sync for Queue {}

impl Queue {
    /// Creates a queue that runs at most `max_active` items at once.
    pub fn new(name: &CStr, max_active: u16) -> Result<Self> {
        // SAFETY: `name` is a string, which the function copies.
        let raw =
            unsafe { bindings::alloc_unbound_workqueue(name.as_char_ptr(), max_active.into()) };
        // INVARIANT: It is new.
        Ok(Self(NonNull::new(raw).ok_or(ENOMEM)?))
    }

    /// Sleeps until no item is left. Meanwhile only the items themselves may add others.
    pub fn drain(&self) {
        // SAFETY: By the invariant the queue is alive.
        unsafe { bindings::drain_workqueue(self.0.as_ptr()) };
    }
}

impl Deref for Queue {
    type Target = workqueue::Queue;

    fn deref(&self) -> &workqueue::Queue {
        // SAFETY: By the invariant the queue lives as long as `self`.
        unsafe { workqueue::Queue::from_raw(self.0.as_ptr().cast()) }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is ours, and nothing borrows it to add an item.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) };
    }
}

/// Where a [`Work`] runs.
pub enum Context {
    /// In a softirq, on the CPU that scheduled it. The handler must not sleep.
    Softirq,
    /// In a kernel thread, on any CPU.
    Process,
}

/// A work item that calls a handler with its owner.
///
/// The item holds a reference to its owner from [`Self::attach`] to [`Self::shutdown`]. An owner
/// that contains its work item is therefore freed only after a shutdown.
///
/// # Invariants
///
/// `work` is set up to call [`Self::run`], and is queued only while `callback` is attached. If
/// `live` is false, it is neither queued nor running.
#[pin_data(PinnedDrop)]
pub struct Work<T> {
    #[pin]
    work: Opaque<work_struct>,
    #[pin]
    callback: Callback<T>,
    context: Context,
    live: Atomic<bool>,
}

// SAFETY: A work item belongs to no thread, and `Arc<T>` is `Send` under these bounds.
unsafe impl<T: Send + Sync> Send for Work<T> {}

// SAFETY: The workqueue core and `Callback` do their own locking.
unsafe impl<T: Send + Sync> Sync for Work<T> {}

impl<T: Send + Sync + 'static> Work<T> {
    /// Creates a work item with no handler.
    pub fn new(context: Context) -> impl PinInit<Self> {
        // Lockdep takes a running item for a lock, which must keep to one context.
        let class = match context {
            Context::Softirq => static_lock_class!(),
            Context::Process => static_lock_class!(),
        };
        pin_init!(Self {
            // SAFETY: `work` is valid for writes, and the name and the lock class are static.
            work <- Opaque::ffi_init(|work| unsafe {
                kernel::bindings::init_work_with_key(
                    work,
                    Some(Self::run),
                    false,
                    c"Work".as_char_ptr(),
                    class.as_ptr(),
                )
            }),
            callback <- Callback::new(),
            context,
            live: Atomic::new(false),
        })
    }

    /// Sets the handler. Fails with `EBUSY` if there has been one, or a shutdown.
    pub fn attach(&self, owner: Arc<T>, handler: Handler<T>) -> Result {
        self.callback.attach(owner, handler)
    }

    /// Has the handler called soon. Requests made before it starts count as one.
    ///
    /// Works in any context, the handler included. Does nothing unless a handler is attached.
    pub fn schedule(&self) {
        let queue = match self.context {
            // SAFETY: The system queues are set during boot and never change.
            Context::Softirq => unsafe { bindings::system_bh_wq },
            // SAFETY: As above.
            Context::Process => unsafe { bindings::system_dfl_wq },
        };
        self.callback.if_attached(|| {
            self.live.store(true, Relaxed);
            let cpu = bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int;
            // SAFETY: By the invariant the item is set up, and dropping `self` cancels it.
            unsafe { bindings::queue_work_on(cpu, queue, self.work.get().cast()) };
        });
    }

    /// # Safety
    ///
    /// Only the workqueue core calls this, with the `work` field of a live `Self`.
    unsafe extern "C" fn run(work: *mut work_struct) {
        // SAFETY: `work` is that field, and `drop` waits for this function.
        let this = unsafe { &*container_of!(Opaque::cast_from(work), Self, work) };
        // SAFETY: `shutdown` is the only caller of `stop`, and waits for this function.
        unsafe { this.callback.call() };
    }
}

impl<T> Work<T> {
    /// Cancels the item for good, sleeps until the handler has returned and releases the owner.
    ///
    /// The caller must not be the handler, nor hold a lock that the handler takes. Afterwards the
    /// item may be dropped in atomic context.
    pub fn shutdown(&self) {
        self.callback.stop(|| {
            if self.live.load(Acquire) {
                // SAFETY: By the invariant the item is set up.
                unsafe { bindings::cancel_work_sync(self.work.get().cast()) };
                // INVARIANT: The item is idle, and the stopping callback keeps it so.
                self.live.store(false, Release);
            }
        });
    }
}

#[pinned_drop]
impl<T> PinnedDrop for Work<T> {
    fn drop(self: Pin<&mut Self>) {
        self.shutdown();
    }
}
