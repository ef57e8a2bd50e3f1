// SPDX-License-Identifier: GPL-2.0

//! Reference-counted values that readers reach under RCU, with no lock and no shared write.
//!
//! The type parameter `G` is the kind of read-side critical section.
//!
//! C headers: `include/linux/rcupdate.h`, `include/linux/xarray.h`

use super::ReadGuard;
use crate::bindings;
use core::{
    marker::PhantomData,
    ops::Deref,
    ptr, //
};
use kernel::{
    bindings::{
        xa_err,
        xa_init_flags,
        xa_lock,
        xa_unlock,
        GFP_KERNEL_ACCOUNT,
        XA_FLAGS_ALLOC, //
    },
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Relaxed,
            Release, //
        },
        rcu::Guard,
        Arc,
        ArcBorrow, //
    },
    types::{
        ForeignOwnable,
        Opaque, //
    }, //
};

/// A value that new readers can no longer find, but that earlier readers may still be using.
///
/// Dropping it sleeps until they have all finished.
pub struct Retired<T, G: ReadGuard = Guard>(Arc<T>, PhantomData<fn() -> G>);

impl<T: 'static, G: ReadGuard> Retired<T, G> {
    /// # Safety
    ///
    /// `entry` is null, or comes from [`Arc::into_foreign`] and the caller gives up its reference.
    unsafe fn from_entry(entry: *mut c_void) -> Option<Self> {
        // SAFETY: By this function's requirements, as `entry` is not null.
        (!entry.is_null()).then(|| Self(unsafe { Arc::from_foreign(entry) }, PhantomData))
    }
}

impl<T, G: ReadGuard> Deref for Retired<T, G> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T, G: ReadGuard> Drop for Retired<T, G> {
    fn drop(&mut self) {
        G::synchronize();
    }
}

/// # Safety
///
/// `entry` is null, or comes from [`Arc::into_foreign`] with a reference that lasts for `'a`.
#[inline]
unsafe fn borrow_entry<'a, T: 'static>(entry: *mut c_void) -> Option<ArcBorrow<'a, T>> {
    // SAFETY: By this function's requirements, as `entry` is not null.
    (!entry.is_null()).then(|| unsafe { <Arc<T> as ForeignOwnable>::borrow(entry) })
}

/// A replaceable `Option<Arc<T>>`.
///
/// # Invariants
///
/// `entry` is null, or owns a reference from [`Arc::into_foreign`]. While the cell is shared, that
/// reference leaves only inside a [`Retired`].
pub struct RcuCell<T: 'static, G = Guard> {
    entry: Atomic<*mut c_void>,
    _owns: PhantomData<Arc<T>>,
    _guard: PhantomData<fn() -> G>,
}

// SAFETY: The cell is an `Option<Arc<T>>`, which is `Send` under these bounds.
unsafe impl<T: Send + Sync, G> Send for RcuCell<T, G> {}

// SAFETY: `&self` lets a thread borrow or take the `Arc<T>`, which these bounds allow.
unsafe impl<T: Send + Sync, G> Sync for RcuCell<T, G> {}

impl<T, G: ReadGuard> RcuCell<T, G> {
    /// Creates an empty cell.
    pub const fn new() -> Self {
        Self {
            entry: Atomic::new(ptr::null_mut()),
            _owns: PhantomData,
            _guard: PhantomData,
        }
    }

    /// Borrows the current value.
    #[inline]
    pub fn get<'a>(&'a self, _rcu: &'a G) -> Option<ArcBorrow<'a, T>> {
        // SAFETY: By the invariant the reference lasts until the cell is dropped or a grace period
        // has passed, and `'a` ends before either.
        unsafe { borrow_entry(self.entry.load(Acquire)) }
    }

    /// Publishes `value` in place of the current one.
    pub fn replace(&self, value: Option<Arc<T>>) -> Option<Retired<T, G>> {
        let entry = value.map_or(ptr::null_mut(), Arc::into_foreign);
        // SAFETY: The exchange moves the old entry's reference out of the cell.
        unsafe { Retired::from_entry(self.entry.xchg(entry, Full)) }
    }
}

impl<T, G: ReadGuard> Default for RcuCell<T, G> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, G> Drop for RcuCell<T, G> {
    fn drop(&mut self) {
        let entry = *self.entry.get_mut();
        if !entry.is_null() {
            // SAFETY: The cell owns the reference, and every reader's borrow of the cell is over.
            drop(unsafe { Arc::<T>::from_foreign(entry) });
        }
    }
}

/// A copy of one of a table's entries, which spares readers the walk down a deep and sparse tree.
struct Shortcut {
    index: Atomic<u32>,
    entry: Atomic<*mut c_void>,
}

impl Shortcut {
    const fn new() -> Self {
        Self {
            index: Atomic::new(0),
            entry: Atomic::new(ptr::null_mut()),
        }
    }

    /// The entry if it is that of `index`, or else null.
    #[inline]
    fn get(&self, index: u32) -> *mut c_void {
        let entry = self.entry.load(Acquire);
        // Whoever changed the index in between has changed the entry first.
        if self.index.load(Acquire) == index && self.entry.load(Relaxed) == entry {
            entry
        } else {
            ptr::null_mut()
        }
    }

    /// Callers exclude each other.
    fn set(&self, index: u32, entry: *mut c_void) {
        self.entry.store(ptr::null_mut(), Relaxed);
        self.index.store(index, Release);
        self.entry.store(entry, Release);
    }
}

const SHORTCUTS: usize = 64;

/// A sparse map from `u32` to `Arc<T>`.
///
/// Lookups work in any context. Changes need process context, and may sleep. An index can be
/// reserved before its value exists; lookups do not see a reservation.
///
/// # Invariants
///
/// `array` is an allocating XArray. Each of its entries owns a reference from
/// [`Arc::into_foreign`], which leaves only inside a [`Retired`] while the table is shared. A
/// shortcut is null or an entry of `array`; both change together, under the array's lock.
#[pin_data(PinnedDrop)]
pub struct RcuTable<T: 'static, G = Guard> {
    #[pin]
    array: Opaque<bindings::xarray>,
    /// For each remainder of an index, the entry that was published last.
    shortcuts: [Shortcut; SHORTCUTS],
    _owns: PhantomData<Arc<T>>,
    _guard: PhantomData<fn() -> G>,
}

// SAFETY: The table is a collection of `Arc<T>`, which is `Send` under these bounds.
unsafe impl<T: Send + Sync, G> Send for RcuTable<T, G> {}

// SAFETY: The XArray synchronises its users, who may borrow or take an `Arc<T>`, which these bounds
// allow.
unsafe impl<T: Send + Sync, G> Sync for RcuTable<T, G> {}

impl<T, G: ReadGuard> RcuTable<T, G> {
    /// Creates an empty table.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            array <- Opaque::ffi_init(|array: *mut bindings::xarray| {
                // SAFETY: `array` is valid for writes.
                unsafe { xa_init_flags(array.cast(), XA_FLAGS_ALLOC) }
            }),
            shortcuts <- pin_init::init_array_from_fn(|_| Shortcut::new()),
            _owns: PhantomData,
            _guard: PhantomData,
        })
    }

    #[inline]
    fn shortcut(&self, index: u32) -> &Shortcut {
        &self.shortcuts[index as usize % SHORTCUTS]
    }

    /// Runs `change` under the array's lock, which the XArray drops while it allocates.
    fn locked<R>(&self, change: impl FnOnce(*mut bindings::xarray) -> R) -> R {
        let array = self.array.get();
        // SAFETY: By the invariant `array` is initialised.
        unsafe { xa_lock(array.cast()) };
        let result = change(array);
        // SAFETY: The lock was taken above.
        unsafe { xa_unlock(array.cast()) };
        result
    }

    /// Reserves `index`. Fails with `EBUSY` if it is reserved or in use.
    pub fn reserve(&self, index: u32) -> Result {
        // SAFETY: The array is locked, and a null entry makes a reservation.
        to_result(self.locked(|array| unsafe {
            bindings::__xa_insert(array, index as c_ulong, ptr::null_mut(), GFP_KERNEL_ACCOUNT)
        }))
    }

    /// Shows `value` to readers at `index`, which must be free or reserved (else `EBUSY`).
    pub fn publish(&self, index: u32, value: Arc<T>) -> Result {
        if self.get(index, &G::lock()).is_some() {
            return Err(EBUSY);
        }
        let entry = value.into_foreign();
        let stored = self.locked(|array| {
            // SAFETY: The array is locked. `entry` is aligned to at least four bytes, for the sake
            // of its reference count, so the XArray takes it for a plain pointer.
            let old =
                unsafe { bindings::__xa_store(array, index as c_ulong, entry, GFP_KERNEL_ACCOUNT) };
            // SAFETY: `old` is the result of an XArray operation.
            to_result(unsafe { xa_err(old) })?;
            self.shortcut(index).set(index, entry);
            Ok(old)
        });
        let old = stored.inspect_err(|_: &Error| {
            // SAFETY: The store failed, so the reference is still ours.
            drop(unsafe { Arc::<T>::from_foreign(entry) });
        })?;
        // SAFETY: If another caller published here since the check, the store took its entry out.
        drop(unsafe { Retired::<T, G>::from_entry(old) });
        Ok(())
    }

    /// Frees `index`, and returns its value if it had one.
    pub fn remove(&self, index: u32) -> Option<Retired<T, G>> {
        let entry = self.locked(|array| {
            if !self.shortcut(index).get(index).is_null() {
                self.shortcut(index).set(index, ptr::null_mut());
            }
            // SAFETY: The array is locked.
            unsafe { bindings::__xa_erase(array, index as c_ulong) }
        });
        // SAFETY: Erasing moved the entry's reference out of the array.
        unsafe { Retired::from_entry(entry) }
    }

    /// Borrows the value at `index`.
    #[inline]
    pub fn get<'a>(&'a self, index: u32, _rcu: &'a G) -> Option<ArcBorrow<'a, T>> {
        let mut entry = self.shortcut(index).get(index);
        if entry.is_null() {
            // SAFETY: By the invariant the array is initialised.
            entry = unsafe { bindings::xa_load(self.array.get(), index as c_ulong) };
        }
        // SAFETY: By the invariant the reference lasts until the table is dropped or a grace
        // period has passed, and `'a` ends before either.
        unsafe { borrow_entry(entry) }
    }

    /// Borrows the first value at or after `start`, with its index.
    pub fn find<'a>(&'a self, start: u32, _rcu: &'a G) -> Option<(u32, ArcBorrow<'a, T>)> {
        let (index, entry) = self.find_entry(start);
        // SAFETY: As in `get`.
        Some((index, unsafe { borrow_entry(entry) }?))
    }

    /// Borrows each value in turn, with its index, in ascending order.
    pub fn iter<'a>(&'a self, rcu: &'a G) -> impl Iterator<Item = (u32, ArcBorrow<'a, T>)> {
        core::iter::successors(self.find(0, rcu), move |(index, _)| {
            self.find(index.checked_add(1)?, rcu)
        })
    }
}

impl<T, G> RcuTable<T, G> {
    fn find_entry(&self, start: u32) -> (u32, *mut c_void) {
        let mut index = start as c_ulong;
        // SAFETY: By the invariant the array is initialised, and `index` is valid for writes.
        let entry = unsafe {
            bindings::xa_find(
                self.array.get(),
                &mut index,
                u32::MAX as c_ulong,
                kernel::bindings::XA_PRESENT,
            )
        };
        (index as u32, entry)
    }
}

#[pinned_drop]
impl<T, G> PinnedDrop for RcuTable<T, G> {
    fn drop(self: Pin<&mut Self>) {
        let mut next = Some(0);
        while let Some(start) = next {
            let (index, entry) = self.find_entry(start);
            if entry.is_null() {
                break;
            }
            // SAFETY: The table owns the reference, every reader's borrow of the table is over, and
            // the loop visits each entry once.
            drop(unsafe { Arc::<T>::from_foreign(entry) });
            next = index.checked_add(1);
        }
        // SAFETY: By the invariant the array is initialised, and it is not used again.
        unsafe { bindings::xa_destroy(self.array.get()) };
    }
}
