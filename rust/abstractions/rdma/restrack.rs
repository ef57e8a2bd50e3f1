// SPDX-License-Identifier: GPL-2.0

//! The driver's own attributes of a resource, which `rdma res show -dd` prints.
//!
//! C header: `include/rdma/restrack.h`

use crate::bindings;
use core::marker::PhantomData;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// Appends named values to a netlink message. No method sleeps; all fail if the message is full.
///
/// # Invariants
///
/// `message` is a netlink message under construction, used by nobody else during `'a`.
pub struct Details<'a> {
    message: *mut bindings::sk_buff,
    _borrow: PhantomData<&'a mut ()>,
}

impl Details<'_> {
    /// Has `fill` write the message's table of driver attributes.
    ///
    /// # Safety
    ///
    /// `message` must be the argument of a running `fill_res_*_entry` callback.
    pub(super) unsafe fn append(
        message: *mut bindings::sk_buff,
        fill: impl FnOnce(&mut Details<'_>) -> Result,
    ) -> Result {
        let kind = bindings::rdma_nldev_attr_RDMA_NLDEV_ATTR_DRIVER as c_int;
        // SAFETY: By the function's contract.
        let table = unsafe { bindings::nla_nest_start_noflag(message, kind) };
        if table.is_null() {
            return Err(EMSGSIZE);
        }
        // INVARIANT: By the function's contract.
        // After an error, the core trims the whole resource from the message.
        fill(&mut Details {
            message,
            _borrow: PhantomData,
        })?;
        // SAFETY: `table` was opened in this message.
        unsafe { bindings::nla_nest_end(message, table) };
        Ok(())
    }

    /// Returns the size of the whole message, which no one resource can exceed.
    pub fn capacity(&self) -> usize {
        // SAFETY: The message is ours by the invariant.
        unsafe { bindings::skb_linear_capacity(self.message) as usize }
    }

    /// Adds a number.
    pub fn u32(&mut self, name: &CStr, value: u32) -> Result {
        // SAFETY: The message is ours by the invariant, and `name` is a C string.
        to_result(unsafe {
            bindings::rdma_nl_put_driver_u32(self.message, name.as_char_ptr(), value)
        })
    }

    /// Adds a large number.
    pub fn u64(&mut self, name: &CStr, value: u64) -> Result {
        // SAFETY: The message is ours by the invariant, and `name` is a C string.
        to_result(unsafe {
            bindings::rdma_nl_put_driver_u64(self.message, name.as_char_ptr(), value)
        })
    }

    /// Adds a string.
    pub fn string(&mut self, name: &CStr, value: &CStr) -> Result {
        let (name, value) = (name.as_char_ptr(), value.as_char_ptr());
        // SAFETY: The message is ours by the invariant, and the others are C strings.
        to_result(unsafe { bindings::rdma_nl_put_driver_string(self.message, name, value) })
    }
}
