// SPDX-License-Identifier: GPL-2.0

//! Keeping softirqs off the current CPU.
//!
//! C header: `include/linux/bottom_half.h`

use crate::bindings;
use kernel::types::NotThreadSafe;

/// Keeps softirqs off this CPU, and the task on it. Dropping the outermost one runs those pending.
///
/// It must not be made with interrupts off.
///
/// # Invariants
///
/// This thread has called `local_bh_disable` once for each instance.
pub struct SoftirqsOff(NotThreadSafe);

impl SoftirqsOff {
    /// Turns softirqs off.
    #[inline]
    pub fn new() -> Self {
        // SAFETY: An FFI call with no requirements.
        unsafe { bindings::local_bh_disable() };
        Self(NotThreadSafe)
    }
}

impl Default for SoftirqsOff {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for SoftirqsOff {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the invariant this undoes a call made by this thread.
        unsafe { bindings::local_bh_enable() };
    }
}
