// SPDX-License-Identifier: GPL-2.0

//! The memory behind a region, and access to it.
//!
//! Its owner may read and write it at any time, as with a real device's DMA, so no reference to it
//! is ever made: every access is volatile, atomic, or made by code outside Rust.
//!
//! A program's memory is pinned for as long as it can be reached, unless it is [`OnDemandMemory`].
//! A kernel client names its memory by DMA address, and keeps it mapped until the request completes
//! or the key is invalidated.
//! [`KernelRequest`](super::KernelRequest) and [`FastRegion`](super::FastRegion) end all access
//! before the client hears of either.
//!
//! C header: `include/rdma/ib_umem.h`

mod copy;
mod on_demand;

pub use self::on_demand::{
    Fetch,
    OnDemandMemory, //
};

use self::copy::{
    copy_ascending,
    copy_unordered,
    WORD, //
};
use super::Handle;
use crate::bindings;
use core::{
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    error::from_err_ptr,
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*,
    sync::atomic::{
        Atomic,
        Full,
        Relaxed, //
    },
};

/// A run of bytes in pages that lie anywhere.
///
/// # Invariants
///
/// Each of `addresses` is the kernel address of a page of `1 << shift` bytes. Of the bytes that
/// those pages hold in that order, `length` from `start` on may be read, and written if `writable`.
pub struct Pages {
    addresses: KVVec<usize>,
    shift: u32,
    start: usize,
    length: usize,
    writable: bool,
}

impl Pages {
    /// Creates an empty list with room for `capacity` pages.
    pub(super) fn with_capacity(capacity: usize) -> Result<Self> {
        let addresses = KVVec::with_capacity(capacity, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
        // INVARIANT: No byte may be accessed.
        Ok(Self {
            addresses,
            shift: PAGE_SHIFT as u32,
            start: 0,
            length: 0,
            writable: false,
        })
    }

    /// Makes this list the same as `other`, without allocating. It is empty if that fails.
    pub(super) fn copy_from(&mut self, other: &Self, writable: bool) -> Result {
        self.clear();
        for &address in &other.addresses {
            self.push(address)?;
        }
        // INVARIANT: That of `other`.
        (self.shift, self.start, self.length) = (other.shift, other.start, other.length);
        self.writable = writable;
        Ok(())
    }

    /// Calls `visit` with the address and the length of its part of each page.
    pub(super) fn for_each_page(&self, mut visit: impl FnMut(usize, usize)) {
        if let Some(span) = self.span(0, self.length) {
            span.for_each_piece(|_, address, length| visit(address as usize, length));
        }
    }

    pub(super) fn clear(&mut self) {
        self.length = 0;
        self.addresses.clear();
    }

    fn push(&mut self, address: usize) -> Result {
        self.addresses
            .push_within_capacity(address)
            .map_err(|_| ENOMEM)
    }

    /// Returns `length` bytes from `offset` on, if the list has them.
    #[inline]
    pub fn span(&self, offset: u64, length: usize) -> Option<Span<'_>> {
        let offset = usize::try_from(offset).ok()?;
        // INVARIANT: The range is checked to be one that may be accessed.
        (offset.checked_add(length)? <= self.length).then(|| Span {
            pages: Some(self),
            start: self.start.wrapping_add(offset),
            length,
            writable: self.writable,
        })
    }

    /// Lists the pages of a scatterlist, as `ib_sg_to_pages` does, and tells `mr` their extent.
    ///
    /// # Safety
    ///
    /// The arguments must be those of a running `map_mr_sg` callback. No span of this list, or of a
    /// copy, may be used except while the client has these pages registered.
    pub(super) unsafe fn map(
        &mut self,
        mr: *mut bindings::ib_mr,
        list: *mut bindings::scatterlist,
        entries: c_int,
        offset: *mut c_uint,
    ) -> Result<u32> {
        /// A stand-in `ib_mr`, through which `set_page` finds the list.
        #[repr(C)]
        struct Proxy<'a>(bindings::ib_mr, &'a mut Pages);

        /// # Safety
        ///
        /// `mr` must be the start of a `Proxy` that nothing else is using.
        unsafe extern "C" fn set_page(mr: *mut bindings::ib_mr, address: u64) -> c_int {
            // SAFETY: By the function's contract.
            let pages = unsafe { &mut *(*mr.cast::<Proxy<'_>>()).1 };
            pages
                .push(address as usize)
                .map_or_else(Error::to_errno, |()| 0)
        }

        // SAFETY: The caller of the verb owns the region.
        let page_size = unsafe { (*mr).page_size };
        if !page_size.is_power_of_two() {
            return Err(EINVAL);
        }
        self.clear();
        let mut proxy = Proxy(
            bindings::ib_mr {
                page_size,
                ..Default::default()
            },
            self,
        );
        // SAFETY: The list and the offset are the client's. Of the region, the function uses only
        // the page size and the extent, and passes it on to `set_page`.
        let mapped = unsafe {
            bindings::ib_sg_to_pages(
                (&raw mut proxy).cast(),
                list,
                entries,
                offset,
                Some(set_page),
            )
        };
        let mapped = u32::try_from(mapped).map_err(|_| Error::from_errno(mapped))?;
        let (iova, length) = (proxy.0.iova, proxy.0.length);
        // SAFETY: The caller of the verb owns the region.
        unsafe { ((*mr).iova, (*mr).length) = (iova, length) };

        // INVARIANT: The client has mapped this extent for the device's use.
        self.shift = page_size.trailing_zeros();
        self.start = iova as usize & (page_size as usize - 1);
        self.length = usize::try_from(length)?;
        Ok(mapped)
    }
}

/// Memory that the calling program asks to register.
///
/// # Invariants
///
/// `device` is alive during `'a`.
pub struct UserMemory<'a> {
    device: NonNull<bindings::ib_device>,
    /// The program's address of the first byte.
    pub start: u64,
    /// The number of bytes.
    pub length: u64,
    /// The address by which work requests and peers are to name the first of them.
    pub iova: u64,
    _call: PhantomData<&'a ()>,
}

impl UserMemory<'_> {
    /// # Safety
    ///
    /// `device` must be alive for as long as the result.
    pub(super) unsafe fn new(
        device: *mut bindings::ib_device,
        start: u64,
        length: u64,
        iova: u64,
    ) -> Result<Self> {
        let device = NonNull::new(device).ok_or(ENODEV)?;
        // INVARIANT: By the function's contract.
        Ok(Self {
            device,
            start,
            length,
            iova,
            _call: PhantomData,
        })
    }

    /// Pins the memory, within the program's `RLIMIT_MEMLOCK`.
    pub fn pin(&self, writable: bool) -> Result<PinnedMemory> {
        let (start, length) = (usize::try_from(self.start)?, usize::try_from(self.length)?);
        let access = if writable {
            super::Access::LOCAL_WRITE.bits() as c_int
        } else {
            0
        };
        // SAFETY: By the invariant the device is alive.
        let device = unsafe { Handle::new(self.device) };
        // SAFETY: As above. The function checks the range.
        let umem = from_err_ptr(unsafe {
            bindings::ib_umem_get_va(device.as_raw(), start, length, access)
        })?;
        let umem = Umem {
            raw: umem,
            _device: device,
        };

        let start = start % PAGE_SIZE;
        let mut pages = Pages::with_capacity(start.saturating_add(length).div_ceil(PAGE_SIZE))?;
        // SAFETY: The pinning is ours.
        let table = unsafe { &(*umem.raw).sgt_append.sgt };
        let mut entry = table.sgl;
        for _ in 0..table.orig_nents {
            // SAFETY: The table has that many entries. They are whole pages, all mapped, since
            // `INFINIBAND_VIRT_DMA` rules out high memory.
            let (address, size) = unsafe { (bindings::sg_virt(entry) as usize, (*entry).length) };
            for offset in (0..size as usize).step_by(PAGE_SIZE) {
                pages.push(address + offset)?;
            }
            // SAFETY: `entry` is in the table.
            entry = unsafe { bindings::scatterlist_next(entry) };
        }
        // INVARIANT: These are the bytes that were pinned, and `umem` stays with the list.
        (pages.start, pages.length, pages.writable) = (start, length, writable);
        Ok(PinnedMemory { pages, _umem: umem })
    }
}

/// # Invariants
///
/// `raw` is an owned result of `ib_umem_get_va` for the device.
struct Umem {
    raw: *mut bindings::ib_umem,
    _device: Handle,
}

// SAFETY: Any thread may release a pinning.
unsafe impl Send for Umem {}

// SAFETY: `&self` gives access to nothing.
unsafe impl Sync for Umem {}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: By the invariant the pinning is ours, and its device is still there.
        unsafe { bindings::ib_umem_release(self.raw) };
    }
}

/// Pinned memory of a program. Dropping it sleeps.
pub struct PinnedMemory {
    pages: Pages,
    _umem: Umem,
}

impl PinnedMemory {
    /// Tells whether it was pinned for writing.
    pub fn is_writable(&self) -> bool {
        self.pages.writable
    }

    /// Returns the number of bytes.
    pub fn length(&self) -> u64 {
        self.pages.length as u64
    }

    /// Returns `length` bytes from `offset` on, if it has them.
    #[inline]
    pub fn span(&self, offset: u64, length: usize) -> Option<Span<'_>> {
        self.pages.span(offset, length)
    }
}

/// Some bytes of a region.
///
/// # Invariants
///
/// `length` bytes from `start` on may be read during `'a`, and written if `writable`. `start`
/// counts from the beginning of the first of `pages`, or else is a kernel address.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pages: Option<&'a Pages>,
    start: usize,
    length: usize,
    writable: bool,
}

impl Span<'_> {
    /// Returns `length` bytes at a DMA address, if they are ordinary memory.
    ///
    /// # Safety
    ///
    /// For as long as the result lives, a client must have those bytes mapped for the device to
    /// read, and if `writable` to write.
    pub(super) unsafe fn from_dma(address: u64, length: usize, writable: bool) -> Option<Self> {
        let start = usize::try_from(address).ok()?;
        let last = start.checked_add(length.saturating_sub(1))?;
        // SAFETY: An FFI call with no requirements.
        let valid = |address| unsafe { bindings::virt_addr_valid(address) };
        // INVARIANT: By the function's contract; under `INFINIBAND_VIRT_DMA`, a DMA address is a
        // kernel address.
        (valid(start) && valid(last)).then_some(Self {
            pages: None,
            start,
            length,
            writable,
        })
    }

    /// Returns the number of bytes.
    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }

    /// Splits off the first `length` bytes, if it has them.
    #[inline]
    pub fn take_front(&mut self, length: usize) -> Option<Self> {
        let front = Self { length, ..*self };
        // INVARIANT: Both are parts of the old range.
        self.length = self.length.checked_sub(length)?;
        self.start = self.start.wrapping_add(length);
        Some(front)
    }

    /// Returns the address of the byte at `offset`, and how many of the span's bytes lie there.
    #[inline]
    fn piece(&self, offset: usize) -> Option<(*mut u8, usize)> {
        let rest = self.length.checked_sub(offset)?;
        let position = self.start.wrapping_add(offset);
        let Some(pages) = self.pages else {
            return Some((position as *mut u8, rest));
        };
        let size = 1usize.wrapping_shl(pages.shift);
        let page = pages.addresses.get(position.wrapping_shr(pages.shift))?;
        let within = position & size.wrapping_sub(1);
        Some((
            page.wrapping_add(within) as *mut u8,
            rest.min(size.wrapping_sub(within)),
        ))
    }

    /// Calls `visit` with the offset, address and length of each contiguous piece, in order.
    #[inline]
    fn for_each_piece(&self, mut visit: impl FnMut(usize, *mut u8, usize)) -> Option<()> {
        let mut offset = 0;
        while offset < self.length {
            let (address, length) = self.piece(offset)?;
            visit(offset, address, length);
            offset = offset.wrapping_add(length);
        }
        Some(())
    }

    /// Copies the span to `buffer`. Returns `None` unless that has the same length.
    #[inline]
    #[must_use]
    pub fn read(&self, buffer: &mut [u8]) -> Option<()> {
        (buffer.len() == self.length).then_some(())?;
        // SAFETY: The piece is readable by the invariant, and `buffer` has room for the whole span.
        self.for_each_piece(|offset, address, length| unsafe {
            copy_unordered(buffer.as_mut_ptr().add(offset), address, length);
        })
    }

    /// Copies `data` to the span. Returns `None` unless that is writable and has the same length.
    ///
    /// Programs poll memory for the arrival of data. So aligned words are stored whole, whoever sees
    /// any byte also sees all earlier writes, and whoever sees the last word sees all of this one.
    /// Below 1 KiB, each word comes after all before it.
    #[inline]
    #[must_use]
    pub fn write(&self, data: &[u8]) -> Option<()> {
        (self.writable && data.len() == self.length).then_some(())?;
        // SAFETY: The piece is writable by the invariant, and `data` covers the whole span.
        self.for_each_piece(|offset, address, length| unsafe {
            copy_ascending(address, data.as_ptr().add(offset), length);
        })
    }

    /// Replaces the span with `change` of its value, atomically, and returns the old value.
    ///
    /// Returns `None` unless the span is one aligned and writable word.
    pub fn update(&self, change: impl Fn(u64) -> u64) -> Option<u64> {
        let (address, length) = self.piece(0)?;
        let whole = self.length == WORD && length == WORD && address as usize % WORD == 0;
        (self.writable && whole).then_some(())?;
        // SAFETY: The word is aligned, and writable by the invariant. Other accesses to it are
        // volatile or atomic, or come from outside the kernel.
        let word = unsafe { Atomic::<u64>::from_ptr(address.cast()) };
        let mut old = word.load(Relaxed);
        while let Err(now) = word.cmpxchg(old, change(old), Full) {
            old = now;
        }
        Some(old)
    }
}
