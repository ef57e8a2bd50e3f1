// SPDX-License-Identifier: GPL-2.0

//! The callbacks of the port's table of addresses. All have the core's contract.

use super::driver;
use crate::{
    bindings,
    rdma::Operations, //
};
use core::ptr;
use kernel::{
    prelude::*,
    sync::aref::ARef, //
};

/// The core takes over the reference.
pub(super) unsafe extern "C" fn get_netdev<T: Operations>(
    device: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::net_device {
    // SAFETY: By the core's contract.
    let netdev = unsafe { driver::<T>(device) }.netdev();
    netdev.map_or(ptr::null_mut(), |it| ARef::into_raw(it).as_ptr().cast())
}

/// The core calls `del_gid` only if this exists too.
pub(super) extern "C" fn add_gid(
    _entry: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    0
}

pub(super) unsafe extern "C" fn del_gid<T: Operations>(
    entry: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: By the core's contract. It empties the table before `dealloc_driver`.
    unsafe { driver::<T>((*entry).device) }.gid_removed();
    0
}
