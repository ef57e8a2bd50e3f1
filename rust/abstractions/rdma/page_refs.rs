// SPDX-License-Identifier: GPL-2.0

//! References to the pages that a kernel client has mapped.
//!
//! Clients free pages earlier than the verbs allow. iSER leaves a key valid, SRP does not wait for
//! its invalidation, and both end a command on the peer's reply, when its send may yet be
//! retransmitted. With a reference, such a page is not given to anybody else meanwhile.
//!
//! That does not protect slab memory, a mempool's pages, or the tail of an allocation that is not
//! compound. For those the client is trusted, as it is by any device.

use crate::bindings;
use core::ops::Range;
use kernel::page::{
    PAGE_MASK,
    PAGE_SIZE, //
};

/// # Invariants
///
/// It owns a reference to each page of the linear mapping in the range, whose start is aligned.
pub(super) struct PageRefs(Range<usize>);

impl PageRefs {
    /// Takes a reference to each page of `length` bytes at a DMA address, if all can have one.
    /// This and dropping it work in any context.
    pub(super) fn new(address: usize, length: usize) -> Option<Self> {
        let (start, end) = (address & PAGE_MASK, address.checked_add(length)?);
        let mut this = Self(start..start);
        for page in (start..end).step_by(PAGE_SIZE) {
            get_page(page).then_some(())?;
            // INVARIANT: The reference was just taken.
            this.0.end = page + PAGE_SIZE;
        }
        Some(this)
    }
}

/// Takes a reference to the page at `address`, whatever state that is in, if it has a count.
fn get_page(address: usize) -> bool {
    // SAFETY: Only an address in the linear mapping is looked up, and only a reference that was
    // taken is dropped. With one, the page stays in its folio.
    unsafe {
        if !bindings::virt_addr_valid(address) {
            return false;
        }
        let folio = bindings::virt_to_folio(address);
        let taken = bindings::folio_try_get(folio);
        if taken && bindings::virt_to_folio(address) != folio {
            bindings::folio_put(folio);
            return false;
        }
        taken
    }
}

impl Drop for PageRefs {
    fn drop(&mut self) {
        for page in self.0.clone().step_by(PAGE_SIZE) {
            // SAFETY: By the invariant the reference is ours.
            unsafe { bindings::folio_put(bindings::virt_to_folio(page)) };
        }
    }
}
