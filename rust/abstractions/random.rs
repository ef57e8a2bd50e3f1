// SPDX-License-Identifier: GPL-2.0

//! Random numbers.
//!
//! C header: `include/linux/random.h`

use crate::bindings;

/// Returns a number that nobody can predict. Works in any context.
#[inline]
pub fn u32() -> u32 {
    // SAFETY: An FFI call with no requirements.
    unsafe { bindings::get_random_u32() }
}
