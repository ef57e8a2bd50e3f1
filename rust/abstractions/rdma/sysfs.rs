// SPDX-License-Identifier: GPL-2.0

//! The files that name an adapter in `/sys/class/infiniband/DEVICE`. The core leaves them to each
//! driver, but `ibstat` and inventory tools read them from all.
//!
//! C header: `include/linux/device.h`

use super::DeviceAttr;
use crate::bindings;
use core::ptr::null_mut;
use kernel::{
    prelude::*,
    types::Opaque, //
};

const FILES: usize = 3;

/// A group of files with constant text.
///
/// # Invariants
///
/// After [`init`], `group` points to `list`, and that to each of `files` and then to null.
struct Identity {
    files: [Opaque<bindings::dev_ext_attribute>; FILES],
    list: Opaque<[*mut bindings::attribute; FILES + 1]>,
    group: Opaque<bindings::attribute_group>,
}

// SAFETY: Only `init` writes to it, while nothing else uses it.
unsafe impl Sync for Identity {}

/// It must outlive every device: a network namespace that exits can still be removing its copy of the
/// files after `dealloc_driver`.
static IDENTITY: Identity = Identity {
    files: [const { Opaque::zeroed() }; FILES],
    list: Opaque::zeroed(),
    group: Opaque::zeroed(),
};

/// Fills in the files.
///
/// # Safety
///
/// No other call may be under way, and no device may have the [`group`].
pub(super) unsafe fn init(attr: &DeviceAttr) {
    let texts: [(&'static CStr, &'static CStr); FILES] = [
        (c"hca_type", attr.hca_type),
        (c"board_id", attr.board_id),
        // The device's `hw_ver`.
        (c"hw_rev", c"0"),
    ];
    let mut list = [null_mut(); FILES + 1];
    for ((file, entry), (name, text)) in IDENTITY.files.iter().zip(&mut list).zip(texts) {
        // SAFETY: Nothing else uses the file, by the caller's promise, and both strings are static.
        *entry = unsafe {
            bindings::device_string_attr_init(file.get(), name.as_char_ptr(), text.as_char_ptr())
        };
    }
    // SAFETY: Nothing else uses either, by the caller's promise.
    // INVARIANT: All three are static.
    unsafe {
        IDENTITY.list.get().write(list);
        bindings::attribute_group_init(IDENTITY.group.get(), IDENTITY.list.get().cast());
    }
}

/// Returns the group for a device of the module's [`Registration`](super::Registration).
pub(super) fn group() -> *const bindings::attribute_group {
    IDENTITY.group.get()
}
