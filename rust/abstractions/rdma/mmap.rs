// SPDX-License-Identifier: GPL-2.0

//! Memory that the kernel shares with a program.
//!
//! A mapping holds a reference to each of its pages and to nothing else. It needs no callbacks, so
//! it may outlive its queue, the device and the module, and the program can still read the last
//! thing that the kernel wrote.

use crate::bindings;
use core::ptr::NonNull;
use kernel::{
    error::to_result,
    new_spinlock,
    page::PAGE_SIZE,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        Arc,
        SpinLock, //
    },
};

/// Zeroed whole pages, charged to the caller's cgroup. Dropping them may sleep.
///
/// # Invariants
///
/// `base` is an owned `vmalloc` allocation of `size` bytes, a multiple of the page size.
pub struct SharedMemory {
    base: NonNull<u8>,
    size: usize,
}

// SAFETY: Any thread may free the allocation.
unsafe impl Send for SharedMemory {}

// SAFETY: `&self` gives out only a raw pointer.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Allocates at least `size` bytes.
    pub fn new(size: usize) -> Result<Arc<Self>> {
        let size = size
            .max(1)
            .checked_next_multiple_of(PAGE_SIZE)
            .ok_or(ENOMEM)?;
        // SAFETY: An FFI call with no requirements.
        let base = unsafe { bindings::vzalloc_account(size) };
        // INVARIANT: The allocation is new.
        let memory = Self {
            base: NonNull::new(base.cast()).ok_or(ENOMEM)?,
            size,
        };
        Ok(Arc::new(memory, GFP_KERNEL_ACCOUNT)?)
    }

    /// Returns the first byte, which is page-aligned. A program may change any byte at any time.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.base.as_ptr()
    }

    /// Returns the size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: By the invariant the allocation is ours. Mapped pages hold their own references.
        unsafe { bindings::vfree(self.as_ptr().cast()) };
    }
}

/// What one context may map, by page offset.
#[pin_data]
pub(super) struct Mappings {
    #[pin]
    table: SpinLock<Table>,
}

struct Table {
    entries: RBTree<u32, Arc<SharedMemory>>,
    next: u32,
}

impl Mappings {
    pub(super) fn new() -> Result<Arc<Self>> {
        let table = Table {
            entries: RBTree::new(),
            next: 0,
        };
        Arc::pin_init(
            pin_init!(Self { table <- new_spinlock!(table) }),
            GFP_KERNEL_ACCOUNT,
        )
    }

    pub(super) fn insert(this: &Arc<Self>, memory: Arc<SharedMemory>) -> Result<Mapping> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut table = this.table.lock();
        // An offset is only a name, so neighbours need not be a mapping's length apart.
        while table.entries.get(&table.next).is_some() {
            table.next = table.next.wrapping_add(1);
        }
        let page = table.next;
        table.next = page.wrapping_add(1);
        table.entries.insert(node.into_node(page, memory));
        Ok(Mapping {
            mappings: this.clone(),
            page,
        })
    }

    /// # Safety
    ///
    /// `vma` must be the argument of a running `mmap` callback.
    pub(super) unsafe fn map(&self, vma: *mut bindings::vm_area_struct) -> Result {
        // SAFETY: By the function's contract the area is being set up, under the mmap write lock.
        let area = unsafe { kernel::mm::virt::VmaNew::from_raw(vma.cast()) };
        // SAFETY: As above.
        let page = u32::try_from(unsafe { (*vma).vm_pgoff })?;
        let memory = self
            .table
            .lock()
            .entries
            .get(&page)
            .cloned()
            .ok_or(EINVAL)?;
        if area.flags() & kernel::mm::virt::flags::SHARED == 0
            || area.end() - area.start() != memory.size
        {
            return Err(EINVAL);
        }
        area.set_dontexpand();
        area.set_mixedmap();

        for offset in (0..memory.size).step_by(PAGE_SIZE) {
            // SAFETY: `offset` is inside both the allocation and the area. The page is whole,
            // initialised and meant for this program, and the area takes a reference to it.
            to_result(unsafe {
                let page = bindings::vmalloc_to_page(memory.as_ptr().add(offset).cast());
                bindings::vm_insert_page(vma, area.start() + offset, page)
            })?;
        }
        Ok(())
    }
}

/// A program's right to map some [`SharedMemory`]. Dropping it may sleep.
pub struct Mapping {
    mappings: Arc<Mappings>,
    page: u32,
}

impl Mapping {
    /// Returns the offset to give to `mmap(2)`.
    pub fn offset(&self) -> u64 {
        u64::from(self.page) * PAGE_SIZE as u64
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let node = self.mappings.table.lock().entries.remove_node(&self.page);
        drop(node);
    }
}
