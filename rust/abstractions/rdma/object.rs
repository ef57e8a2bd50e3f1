// SPDX-License-Identifier: GPL-2.0

//! A structure of the core with the driver's data behind it.

use kernel::types::Opaque;

/// The layout of an object whose C part is `R`.
///
/// The core allocates [`Self::SIZE`] zeroed bytes for it. The data is there from a successful
/// `create` callback until the `destroy` callback.
#[repr(C)]
pub(super) struct Object<R, D> {
    pub(super) raw: Opaque<R>,
    pub(super) data: D,
}

impl<R, D> Object<R, D> {
    /// The size for the core to allocate.
    pub(super) const SIZE: usize = {
        // `kmalloc` promises no more than this.
        assert!(align_of::<D>() <= align_of::<u64>());
        size_of::<Self>()
    };

    /// Returns the place of the data, without touching it.
    pub(super) fn slot(raw: *mut R) -> *mut D {
        raw.wrapping_byte_add(core::mem::offset_of!(Self, data))
            .cast()
    }

    /// # Safety
    ///
    /// `raw` must be the start of a `Self` that has no data yet, and that nobody else is using.
    pub(super) unsafe fn init(raw: *mut R, data: D) {
        // SAFETY: By the function's contract.
        unsafe { Self::slot(raw).write(data) }
    }

    /// # Safety
    ///
    /// `raw` must be the start of a `Self` that has its data during all of `'a`.
    #[inline]
    pub(super) unsafe fn data<'a>(raw: *mut R) -> &'a D {
        // SAFETY: By the function's contract.
        unsafe { &*Self::slot(raw) }
    }

    /// # Safety
    ///
    /// `raw` must be the start of a `Self` that has its data, which nobody uses from now on.
    pub(super) unsafe fn take(raw: *mut R) -> D {
        // SAFETY: By the function's contract.
        unsafe { Self::slot(raw).read() }
    }
}
