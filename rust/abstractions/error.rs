// SPDX-License-Identifier: GPL-2.0

//! Error codes that [`kernel::error::code`] lacks.

use crate::bindings;
use core::num::NonZeroI32;
use kernel::error::Error;

/// [`Error::from_errno`] for constants.
const fn from_errno(errno: u32) -> Error {
    assert!(errno >= 1 && errno <= bindings::MAX_ERRNO);
    // SAFETY: An `Error` is one `NonZeroI32`, which must be a negated error number, as this is.
    unsafe { core::mem::transmute(NonZeroI32::new(-(errno as i32))) }
}

/// Address already in use.
pub const EADDRINUSE: Error = from_errno(bindings::EADDRINUSE);
/// Cannot assign requested address.
pub const EADDRNOTAVAIL: Error = from_errno(bindings::EADDRNOTAVAIL);
/// File name too long.
pub const ENAMETOOLONG: Error = from_errno(bindings::ENAMETOOLONG);
/// Network is unreachable.
pub const ENETUNREACH: Error = from_errno(bindings::ENETUNREACH);
/// Required key not available.
pub const ENOKEY: Error = from_errno(bindings::ENOKEY);
/// Operation not supported.
pub const EOPNOTSUPP: Error = from_errno(bindings::EOPNOTSUPP);
