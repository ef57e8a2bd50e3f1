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
/// `group` points to `list`, and that to each of `files` and then to null.
pub(super) struct Identity {
    files: [Opaque<bindings::dev_ext_attribute>; FILES],
    list: Opaque<[*mut bindings::attribute; FILES + 1]>,
    group: Opaque<bindings::attribute_group>,
}

impl Identity {
    pub(super) fn new(attr: &DeviceAttr) -> Result<Pin<KBox<Self>>> {
        let texts: [(&'static CStr, &'static CStr); FILES] = [
            (c"hca_type", attr.hca_type),
            (c"board_id", attr.board_id),
            // The device's `hw_ver`.
            (c"hw_rev", c"0"),
        ];
        let this = Self {
            files: [const { Opaque::zeroed() }; FILES],
            list: Opaque::zeroed(),
            group: Opaque::zeroed(),
        };
        let this = KBox::pin(this, GFP_KERNEL)?;
        let mut list = [null_mut(); FILES + 1];
        for ((file, entry), (name, text)) in this.files.iter().zip(&mut list).zip(texts) {
            // SAFETY: The file is zeroed and not yet shared, and both strings are static.
            *entry = unsafe {
                bindings::device_string_attr_init(
                    file.get(),
                    name.as_char_ptr(),
                    text.as_char_ptr(),
                )
            };
        }
        // SAFETY: Neither is shared yet.
        // INVARIANT: All three are pinned.
        unsafe {
            this.list.get().write(list);
            bindings::attribute_group_init(this.group.get(), this.list.get().cast());
        }
        Ok(this)
    }

    /// Returns the group, which is valid for as long as `self` is.
    pub(super) fn group(&self) -> *const bindings::attribute_group {
        self.group.get()
    }
}
