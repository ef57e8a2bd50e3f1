// SPDX-License-Identifier: GPL-2.0

//! State that is kept once per CPU, so that CPUs do not write to each other's cache lines.
//!
//! C header: `include/linux/percpu.h`

use crate::bindings;
use core::{
    iter,
    ptr::NonNull, //
};
use kernel::{
    cpu::{
        nr_cpu_ids,
        CpuId, //
    },
    prelude::*, //
};

/// An array of event counters, which any context may add to.
///
/// # Invariants
///
/// `base` is an owned per-CPU allocation of `len` values.
pub struct Counters {
    base: NonNull<u64>,
    len: usize,
}

// SAFETY: Any thread may free a per-CPU allocation.
unsafe impl Send for Counters {}

// SAFETY: Each CPU writes only its own values, with an operation that is safe against interrupts.
unsafe impl Sync for Counters {}

impl Counters {
    /// Creates `len` counters, all zero.
    pub fn new(len: usize) -> Result<Self> {
        // SAFETY: An FFI call with no requirements.
        let base = unsafe { bindings::alloc_percpu_u64s(len.max(1)) };
        let base = NonNull::new(base).ok_or(ENOMEM)?;
        Ok(Self { base, len })
    }

    #[inline]
    fn counter(&self, index: usize) -> Option<*mut u64> {
        (index < self.len).then(|| self.base.as_ptr().wrapping_add(index))
    }

    /// Adds `amount` to a counter, if there is one at `index`.
    #[inline]
    pub fn add(&self, index: usize, amount: u64) {
        if let Some(counter) = self.counter(index) {
            // SAFETY: By the invariant `counter` is inside a live per-CPU allocation.
            unsafe { bindings::this_cpu_add_u64(counter, amount) };
        }
    }

    /// The total of a counter over all CPUs, or zero if there is none at `index`.
    pub fn sum(&self, index: usize) -> u64 {
        self.counter(index).map_or(0, |counter| {
            (0..nr_cpu_ids())
                // SAFETY: By the invariant `counter` is inside a live per-CPU allocation, and `cpu`
                // is below `nr_cpu_ids`.
                .map(|cpu| unsafe { bindings::per_cpu_read_u64(counter, cpu) })
                .fold(0, u64::wrapping_add)
        })
    }
}

impl Drop for Counters {
    fn drop(&mut self) {
        // SAFETY: By the invariant the allocation is ours.
        unsafe { bindings::free_percpu(self.base.as_ptr().cast()) };
    }
}

/// One `T` for each CPU.
///
/// A task may move to another CPU at any time, so `T` still does its own locking; but the lock is
/// rarely contended and its cache line stays put.
pub struct PerCpu<T> {
    first: Pin<KBox<Aligned<T>>>,
    others: KVec<Pin<KBox<Aligned<T>>>>,
}

#[pin_data]
#[repr(align(64))]
struct Aligned<T> {
    #[pin]
    value: T,
}

impl<T> PerCpu<T> {
    /// Creates each CPU's value with an initialiser from `init`.
    pub fn new<I: PinInit<T>>(init: impl Fn() -> Result<I>) -> Result<Self> {
        let create = || {
            let value = init()?;
            KBox::pin_init(pin_init!(Aligned::<T> { value <- value }), GFP_KERNEL)
        };
        let mut others = KVec::new();
        for _ in 1..nr_cpu_ids() {
            others.push(create()?, GFP_KERNEL)?;
        }
        Ok(Self {
            first: create()?,
            others,
        })
    }

    /// The value of the CPU that the caller is running on.
    #[inline]
    pub fn local(&self) -> &T {
        let other = (CpuId::current().as_u32() as usize).wrapping_sub(1);
        &self.others.get(other).unwrap_or(&self.first).value
    }

    /// The values of all CPUs.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        Iterator::chain(iter::once(&self.first), &self.others).map(|aligned| &aligned.value)
    }
}
