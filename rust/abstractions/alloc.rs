// SPDX-License-Identifier: GPL-2.0

//! Allocation where the caller cannot sleep.
//!
//! C headers: `include/linux/memcontrol.h`, `include/linux/sched/mm.h`

use crate::bindings;
use kernel::alloc::{
    flags::{
        GFP_ATOMIC,
        GFP_KERNEL,
        GFP_KERNEL_ACCOUNT,
        __GFP_NOWARN, //
    },
    Flags, //
};

/// The flags for an allocation that must not sleep, and whose caller recovers from failure.
#[inline]
pub fn atomic() -> Flags {
    GFP_ATOMIC | __GFP_NOWARN
}

/// A memory cgroup, kept in order to charge it for memory that is allocated later on its behalf.
///
/// # Invariants
///
/// The pointer is null, where memory cgroups are off, or holds a reference.
pub struct Account(*mut bindings::mem_cgroup);

// SAFETY: Any thread may release a reference to a cgroup.
unsafe impl Send for Account {}

// SAFETY: Any number of threads may charge a cgroup at once.
unsafe impl Sync for Account {}

impl Account {
    /// The calling task's cgroup.
    pub fn current() -> Self {
        // SAFETY: An FFI call with no requirements.
        // INVARIANT: It returns null or a new reference.
        Self(unsafe { bindings::get_current_mem_cgroup() })
    }

    /// Calls `allocate` with flags that do not sleep and that charge this cgroup, in any context.
    pub fn charge<R>(&self, allocate: impl FnOnce(Flags) -> R) -> R {
        self.enter(|| allocate(atomic() | (GFP_KERNEL_ACCOUNT & !GFP_KERNEL)))
    }

    /// Has this cgroup pay for the accounted allocations that `act` makes.
    #[inline]
    pub fn enter<R>(&self, act: impl FnOnce() -> R) -> R {
        // SAFETY: By the invariant the cgroup lives until the old one is restored below.
        let old = unsafe { bindings::set_active_memcg(self.0) };
        let result = act();
        // SAFETY: Whoever made `old` active is further up this stack, and keeps it alive.
        unsafe { bindings::set_active_memcg(old) };
        result
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        // SAFETY: By the invariant this is our reference or null, which the function accepts.
        unsafe { bindings::mem_cgroup_put(self.0) };
    }
}
