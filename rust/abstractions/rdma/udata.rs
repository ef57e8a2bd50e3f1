// SPDX-License-Identifier: GPL-2.0

//! The driver's own part of a program's command and of the response.

use super::{
    mmap::Mappings,
    object::Object,
    Mapping,
    SharedMemory, //
};
use crate::bindings;
use core::marker::PhantomData;
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};
use zerocopy::{
    FromBytes,
    Immutable,
    IntoBytes, //
};

/// The driver data of one command.
///
/// # Invariants
///
/// `raw` belongs to a command that the current task is executing during `'a`, on a device that
/// was registered through this module. `context` is that command's context, or null while the
/// context is being created.
pub struct Udata<'a> {
    raw: *mut bindings::ib_udata,
    context: *mut bindings::ib_ucontext,
    _command: PhantomData<&'a mut ()>,
}

impl Udata<'_> {
    /// Returns `None` for a kernel client.
    ///
    /// # Safety
    ///
    /// `raw` must be null, or the argument of a running callback other than `alloc_ucontext`.
    pub(super) unsafe fn from_raw(raw: *mut bindings::ib_udata) -> Option<Self> {
        // INVARIANT: By the function's contract.
        (!raw.is_null()).then(|| Self {
            raw,
            // SAFETY: The core's `ib_udata` is always part of the bundle that the helper reads.
            context: unsafe { bindings::rdma_udata_to_context(raw) },
            _command: PhantomData,
        })
    }

    /// # Safety
    ///
    /// `raw` must be the argument of a running `alloc_ucontext`.
    pub(super) unsafe fn without_context(raw: *mut bindings::ib_udata) -> Self {
        // INVARIANT: By the function's contract.
        Self {
            raw,
            context: core::ptr::null_mut(),
            _command: PhantomData,
        }
    }

    /// Serves a command that has no driver data, nor has its response.
    pub(super) fn unused(udata: Option<Self>) -> Result {
        udata.map_or(Ok(()), |mut udata| {
            udata.read::<()>().and_then(|()| udata.respond(&()))
        })
    }

    /// Reads the command. What an older program leaves out is zero, and if a newer one sets a byte
    /// beyond `T` the result is `EOPNOTSUPP`.
    pub fn read<T: FromBytes + IntoBytes>(&self) -> Result<T> {
        let mut command = T::new_zeroed();
        let bytes = command.as_mut_bytes();
        // SAFETY: `raw` is valid by the invariant, and `bytes` is writable for its length.
        to_result(unsafe {
            bindings::_ib_copy_validate_udata_in(
                self.raw,
                bytes.as_mut_ptr().cast(),
                bytes.len(),
                0,
            )
        })?;
        Ok(command)
    }

    /// Writes as much of the response as the program has room for, and zeroes the rest of the room.
    pub fn respond<T: Immutable + IntoBytes>(&mut self, response: &T) -> Result {
        let bytes = response.as_bytes();
        // SAFETY: `raw` is valid by the invariant, and `bytes` is readable for its length.
        to_result(unsafe {
            bindings::_ib_respond_udata(self.raw, bytes.as_ptr().cast(), bytes.len())
        })
    }

    /// Lets the program, and only it, map `memory`.
    pub fn share(&self, memory: Arc<SharedMemory>) -> Result<Mapping> {
        if self.context.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: By the invariant `alloc_ucontext` has set the context up, and the command keeps
        // it alive.
        let mappings = unsafe { Object::<_, Arc<Mappings>>::data(self.context) };
        Mappings::insert(mappings, memory)
    }
}
