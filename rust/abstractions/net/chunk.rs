// SPDX-License-Identifier: GPL-2.0

//! Pages that packets are written into, lent to socket buffers and used again.

use crate::bindings;
use core::{
    ptr::NonNull,
    slice, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// Contiguous memory that is filled from front to back.
///
/// ```text
/// 0            lent            filled            size
/// | in buffers  | ready to lend  |      spare      |
/// ```
///
/// # Invariants
///
/// `page` owns a reference to `size` initialised bytes, mapped at `base`. `lent <= filled <= size`,
/// and nobody else uses the bytes from `lent` on.
pub struct Chunk {
    page: NonNull<bindings::page>,
    base: *mut u8,
    lent: usize,
    filled: usize,
    size: usize,
}

// SAFETY: Pages belong to no thread.
unsafe impl Send for Chunk {}

impl Chunk {
    /// Allocates at least `size` bytes, without sleeping.
    pub fn new(size: u16) -> Result<Self> {
        let pages = usize::from(size).div_ceil(PAGE_SIZE).next_power_of_two();
        // SAFETY: An FFI call with no requirements.
        let page = NonNull::new(unsafe { bindings::alloc_net_pages(pages.ilog2()) });
        let page = page.ok_or(ENOMEM)?;
        // INVARIANT: The pages are new, zeroed and in low memory.
        Ok(Self {
            page,
            // SAFETY: The page is valid.
            base: unsafe { bindings::net_page_address(page.as_ptr()) }.cast(),
            lent: 0,
            filled: 0,
            size: pages * PAGE_SIZE,
        })
    }

    /// How many bytes the chunk has in all.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many bytes are still to be filled.
    #[inline]
    pub fn spare(&self) -> usize {
        self.size.wrapping_sub(self.filled)
    }

    /// Has `write` fill the next `len` bytes, which hold old data, and keeps them if it succeeds.
    ///
    /// Returns `None` if there is no room.
    #[inline]
    pub fn fill<E>(
        &mut self,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Option<Result<(), E>> {
        if len > self.spare() {
            return None;
        }
        // SAFETY: By the invariant the spare bytes are initialised and ours alone.
        let bytes = unsafe { slice::from_raw_parts_mut(self.base.add(self.filled), len) };
        // INVARIANT: `len` is at most `size - filled`.
        Some(write(bytes).map(|()| self.filled = self.filled.wrapping_add(len)))
    }

    /// Makes the whole chunk spare if no buffer uses it any more, and says whether it did.
    #[inline]
    pub fn recycle(&mut self) -> bool {
        // SAFETY: By the invariant the page is valid.
        let unused = unsafe { bindings::net_page_ref_count(self.page.as_ptr()) } == 1;
        if unused {
            // INVARIANT: The only reference is ours. The others were put with a full barrier, and
            // our next stores depend on the load above.
            (self.lent, self.filled) = (0, 0);
        }
        unused
    }

    /// Gives up the bytes filled since the last call: their page, offset and length.
    #[inline]
    pub(super) fn lend(&mut self) -> (*mut bindings::page, usize, usize) {
        let start = core::mem::replace(&mut self.lent, self.filled);
        (self.page.as_ptr(), start, self.filled.wrapping_sub(start))
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: By the invariant the reference is ours.
        unsafe { bindings::net_page_put(self.page.as_ptr()) };
    }
}
