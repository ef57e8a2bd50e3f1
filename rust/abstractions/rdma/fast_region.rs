// SPDX-License-Identifier: GPL-2.0

//! A kernel client's regions for fast registration.
//!
//! The client keeps the pages mapped from its request to register them until it hears that the key
//! is invalid, or deregisters the region. Only such a request makes them reachable, and each of the
//! others first ends all access. Since some clients do not wait, a valid region holds
//! [references](PageRefs) to its pages too.

use super::{
    page_refs::PageRefs,
    Access,
    FastRegistration,
    Pages,
    DMA_KEY, //
};
use crate::{
    bindings, new_bh_lock, new_irq_lock,
    sync::{
        BhLock,
        IrqLock, //
    },
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::Arc,
};

/// The part of a key that stays the same from one registration to the next.
fn index(key: u32) -> u32 {
    key >> u8::BITS
}

/// The pages of a region. Its methods must not be called with interrupts off.
#[pin_data]
pub struct FastRegion {
    #[pin]
    current: BhLock<Current>,
    /// The pages of the next registration. A client may list them while the last is still valid,
    /// and a peer that holds the old key must not reach them. Nests inside `current`.
    #[pin]
    next: IrqLock<Pages>,
}

struct Current {
    /// `pages` may be used only while this is present.
    registration: Option<FastRegistration>,
    pages: Pages,
    /// Empty unless there is a `registration`.
    references: KVVec<PageRefs>,
    /// The key of the latest registration, valid or not.
    last_key: Option<u32>,
}

impl FastRegion {
    pub(super) fn new(max_pages: usize) -> Result<Arc<Self>> {
        let current = Current {
            registration: None,
            pages: Pages::with_capacity(max_pages)?,
            references: KVVec::with_capacity(max_pages, GFP_KERNEL_ACCOUNT)?,
            last_key: None,
        };
        let next = Pages::with_capacity(max_pages)?;
        let region = pin_init!(Self {
            current <- new_bh_lock!(current, "FastRegion::current"),
            next <- new_irq_lock!(next, "FastRegion::next"),
        });
        Arc::pin_init(region, GFP_KERNEL)
    }

    /// Lists the pages of the next registration. Works in any context.
    ///
    /// # Safety
    ///
    /// The arguments must be those of a running `map_mr_sg` callback for this region.
    pub(super) unsafe fn map(
        &self,
        mr: *mut bindings::ib_mr,
        list: *mut bindings::scatterlist,
        entries: c_int,
        offset: *mut c_uint,
    ) -> Result<u32> {
        // SAFETY: By the function's contract. Only `register` lets the pages be used.
        unsafe { self.next.lock().map(mr, list, entries, offset) }
    }

    /// Makes the region valid, unless it is.
    ///
    /// # Safety
    ///
    /// The client's request for `registration` must be outstanding.
    pub(super) unsafe fn register(&self, registration: FastRegistration) -> Result {
        let current = &mut *self.current.lock();
        if current.registration.is_some() {
            return Err(EBUSY);
        }
        let writes = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        (current.pages).copy_from(&self.next.lock(), registration.access.intersects(writes))?;
        current.pages.for_each_page(|address, length| {
            if let Some(pages) = PageRefs::new(address, length) {
                // It has the capacity of the list.
                let _ = current.references.push_within_capacity(pages);
            }
        });
        (current.registration, current.last_key) = (Some(registration), Some(registration.key));
        Ok(())
    }

    /// Calls `action` if the region is valid, and keeps it so meanwhile.
    pub fn with<R>(&self, action: impl FnOnce(&FastRegistration, &Pages) -> R) -> Option<R> {
        let current = self.current.lock();
        Some(action(current.registration.as_ref()?, &current.pages))
    }

    /// Invalidates the region if it is valid and `admit` agrees, and tells whether it did.
    pub fn invalidate_if(&self, admit: impl FnOnce(&FastRegistration) -> bool) -> bool {
        let mut current = self.current.lock();
        let ended = current.registration.take_if(|valid| admit(valid)).is_some();
        if ended {
            current.references.clear();
        }
        ended
    }
}

/// The regions of a protection domain, by the index of their keys.
#[pin_data]
pub(super) struct FastRegions {
    #[pin]
    table: BhLock<RBTree<u32, Arc<FastRegion>>>,
}

impl FastRegions {
    pub(super) fn new() -> Result<Arc<Self>> {
        let this = pin_init!(Self { table <- new_bh_lock!(RBTree::new(), "FastRegions::table") });
        Arc::pin_init(this, GFP_KERNEL_ACCOUNT)
    }

    pub(super) fn get(&self, key: u32) -> Option<Arc<FastRegion>> {
        self.table.lock().get(&index(key)).cloned()
    }

    /// Invalidates exactly `key`, and tells whether it has ever been valid.
    pub(super) fn end(&self, key: u32) -> bool {
        self.get(key).is_some_and(|region| {
            let registered = region.current.lock().last_key == Some(key);
            region.invalidate_if(|valid| valid.key == key);
            registered
        })
    }

    /// Calls [`FastRegion::invalidate_if`] on the region of `key`, if there is one.
    pub(super) fn invalidate_if(&self, key: u32, admit: impl FnOnce(&FastRegistration) -> bool) {
        if let Some(region) = self.get(key) {
            region.invalidate_if(admit);
        }
    }
}

/// A region's place in its domain. Dropping it ends all access to the region's pages.
pub(super) struct Listing {
    regions: Arc<FastRegions>,
    index: u32,
    region: Arc<FastRegion>,
}

impl Listing {
    /// Fails if `key` could be taken for that of another region, or for [`DMA_KEY`].
    pub(super) fn new(
        regions: &Arc<FastRegions>,
        key: u32,
        region: Arc<FastRegion>,
    ) -> Result<Self> {
        let node = RBTreeNode::new(index(key), region.clone(), GFP_KERNEL)?;
        let mut table = regions.table.lock();
        if index(key) == index(DMA_KEY) || table.get(&index(key)).is_some() {
            return Err(EEXIST);
        }
        table.insert(node);
        Ok(Self {
            regions: regions.clone(),
            index: index(key),
            region,
        })
    }

    pub(super) fn region(&self) -> &FastRegion {
        &self.region
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.regions.table.lock().remove(&self.index);
        // A request that has found the region already can then register no pages.
        self.region.next.lock().clear();
        self.region.invalidate_if(|_| true);
    }
}
