// SPDX-License-Identifier: GPL-2.0

//! Noticing that memory may go back to an earlier state, or be in several machines.
//!
//! C headers: `include/linux/random.h`, `include/linux/suspend.h`

use crate::bindings::{
    self,
    notifier_block, //
};
use kernel::{
    container_of,
    error::to_result,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    types::Opaque, //
};

/// Registers a block on a notifier chain, or unregisters it and waits for its last call.
type Change = unsafe extern "C" fn(*mut notifier_block) -> c_int;

/// A count that the events of one chain advance.
///
/// # Invariants
///
/// `block` is on the chain that `unregister` is for, and calls [`Self::notify`].
#[pin_data(PinnedDrop)]
struct Events {
    count: Atomic<u32>,
    /// The count that follows another at an event.
    advance: fn(u32, c_ulong) -> u32,
    unregister: Change,
    #[pin]
    block: Opaque<notifier_block>,
}

// SAFETY: Any thread may unregister a notifier.
unsafe impl Send for Events {}

// SAFETY: `&Events` offers only an atomic.
unsafe impl Sync for Events {}

impl Events {
    /// # Safety
    ///
    /// `register` and `unregister` are those of one blocking notifier chain.
    unsafe fn new(
        register: Change,
        unregister: Change,
        advance: fn(u32, c_ulong) -> u32,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            count: Atomic::new(0),
            advance,
            unregister,
            // SAFETY: `block` is valid for writes and pinned, the other fields are in place, and
            // `drop` unregisters the block.
            block <- Opaque::try_ffi_init(|block: *mut notifier_block| unsafe {
                block.write(notifier_block {
                    notifier_call: Some(Self::notify),
                    ..Default::default()
                });
                to_result(register(block))
            }),
        })
    }

    /// # Safety
    ///
    /// Only the chain calls this, with the `block` field of a `Self`.
    unsafe extern "C" fn notify(
        block: *mut notifier_block,
        event: c_ulong,
        _data: *mut c_void,
    ) -> c_int {
        // SAFETY: `block` is that field, and the others were set before it was registered.
        let this = unsafe { &*container_of!(Opaque::cast_from(block), Self, block) };
        let count = (this.advance)(this.count.load(Relaxed), event);
        this.count.store(count, Relaxed);
        bindings::NOTIFY_DONE as c_int
    }
}

#[pinned_drop]
impl PinnedDrop for Events {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant the block is on that chain.
        unsafe { (self.unregister)(self.block.get()) };
    }
}

fn count_fork(count: u32, _event: c_ulong) -> u32 {
    count.wrapping_add(1)
}

/// The count is odd from before an image is made until the machine runs on without it, or from it.
fn count_hibernation(count: u32, event: c_ulong) -> u32 {
    match event as u32 {
        bindings::PM_HIBERNATION_PREPARE => count | 1,
        bindings::PM_POST_HIBERNATION => (count | 1).wrapping_add(1),
        _ => count,
    }
}

/// Follows hibernation, and a virtual machine's snapshots if its hypervisor reports them. Making
/// and dropping one sleep.
#[pin_data]
pub struct Snapshots {
    #[pin]
    forks: Events,
    #[pin]
    hibernations: Events,
}

impl Snapshots {
    /// Starts following them.
    pub fn new() -> impl PinInit<Self, Error> {
        // SAFETY: Each pair of functions is that of a blocking notifier chain.
        let (forks, hibernations) = unsafe {
            use bindings::{
                pm_notifier_register,
                pm_notifier_unregister,
                vmfork_notifier_register,
                vmfork_notifier_unregister, //
            };
            (
                Events::new(
                    vmfork_notifier_register,
                    vmfork_notifier_unregister,
                    count_fork,
                ),
                Events::new(
                    pm_notifier_register,
                    pm_notifier_unregister,
                    count_hibernation,
                ),
            )
        };
        try_pin_init!(Self {
            forks <- forks,
            hibernations <- hibernations,
        })
    }

    /// A number that changes with each. There is none during a hibernation, when the machine does
    /// what its image will not remember.
    #[inline]
    pub fn generation(&self) -> Option<u32> {
        let hibernations = self.hibernations.count.load(Relaxed);
        (hibernations & 1 == 0).then(|| hibernations.wrapping_add(self.forks.count.load(Relaxed)))
    }
}
