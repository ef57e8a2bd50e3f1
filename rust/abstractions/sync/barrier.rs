// SPDX-License-Identifier: GPL-2.0

//! Memory barriers. Those of [`kernel::sync::barrier`] differ between Linux 7.2 and 7.3.

/// Orders earlier accesses before later ones.
#[inline]
pub fn smp_mb() {
    // SAFETY: A barrier has no preconditions.
    unsafe { kernel::bindings::smp_mb() }
}

/// Orders earlier loads before later ones.
#[inline]
pub(crate) fn smp_rmb() {
    // SAFETY: A barrier has no preconditions.
    unsafe { kernel::bindings::smp_rmb() }
}

/// Orders earlier stores before later ones.
#[inline]
pub(crate) fn smp_wmb() {
    // SAFETY: A barrier has no preconditions.
    unsafe { kernel::bindings::smp_wmb() }
}
