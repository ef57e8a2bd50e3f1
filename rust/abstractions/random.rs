// SPDX-License-Identifier: GPL-2.0

//! Random numbers.
//!
//! C header: `include/linux/random.h`

use crate::bindings;
use kernel::error::{
    to_result,
    Result, //
};

/// Returns a number that nobody can predict. Works in any context.
#[inline]
pub fn u32() -> u32 {
    // SAFETY: An FFI call with no requirements.
    unsafe { bindings::get_random_u32() }
}

/// Returns bytes that nobody can predict. Works in any context.
pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // SAFETY: The function writes exactly the bytes of the array.
    unsafe { bindings::get_random_bytes(bytes.as_mut_ptr().cast(), N) };
    bytes
}

/// Sleeps until the generator is seeded, which early in a boot it may not be.
pub fn wait_until_seeded() -> Result {
    // SAFETY: An FFI call with no requirements.
    to_result(unsafe { bindings::wait_for_random_bytes() })
}
