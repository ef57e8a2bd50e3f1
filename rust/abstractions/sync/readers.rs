// SPDX-License-Identifier: GPL-2.0

//! The read-side critical sections that guard an [`RcuTable`](super::RcuTable) or an
//! [`RcuCell`](super::RcuCell), and how a writer waits for them.
//!
//! C header: `include/linux/rcupdate.h`

use super::barrier::smp_mb;
use crate::bindings;
use core::hint;
use kernel::{
    cpu::{
        nr_cpu_ids,
        CpuId, //
    },
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Release, //
        },
        rcu,
    },
};

/// A read-side critical section.
///
/// # Safety
///
/// If a section has not seen a store that precedes [`Self::synchronize`], that call returns only
/// after the section's end.
pub unsafe trait ReadGuard {
    /// Begins a section, which must not sleep.
    fn lock() -> Self;

    /// Waits for the sections under way. Sleeps.
    fn synchronize();
}

// SAFETY: That is RCU's guarantee.
unsafe impl ReadGuard for rcu::Guard {
    #[inline]
    fn lock() -> Self {
        Self::new()
    }

    fn synchronize() {
        // An ordinary grace period takes several ticks, which a program that destroys thousands of
        // objects would pay for each.
        //
        // SAFETY: An FFI call with no requirements.
        unsafe { bindings::synchronize_rcu_expedited() };
    }
}

/// The readers that began on some CPUs, in a cache line of their own.
#[repr(align(64))]
struct Count(Atomic<u32>);

const COUNTS: usize = 256;

static READERS: [[Count; COUNTS]; 2] = [const { [const { Count(Atomic::new(0)) }; COUNTS] }; 2];

/// How often a writer looks at a count before it leaves the wait to RCU: some microseconds.
const SPINS: u32 = 256;

/// An RCU section that is also counted, at the cost of two atomic operations on its CPU's own cache
/// line. A writer that finds no reader then needs no grace period, which would interrupt every CPU.
///
/// # Invariants
///
/// It has added one to `count`, within the RCU section.
pub struct Counted<const SET: usize> {
    count: &'static Atomic<u32>,
    _rcu: rcu::Guard,
}

/// For sections that last a copy or less.
pub type CountedGuard = Counted<0>;

/// For those that last a batch of packets. Writers that wait for the others do not wait for these.
pub type BatchGuard = Counted<1>;

// SAFETY: A reader counts itself and then loads, and a writer stores and then loads the counts, each
// with a full barrier in between. So a section that has missed the store keeps its count above zero
// until its end, which the writer's acquiring load then follows. Otherwise RCU's guarantee applies.
unsafe impl<const SET: usize> ReadGuard for Counted<SET> {
    #[inline]
    fn lock() -> Self {
        let _rcu = rcu::read_lock();
        // The task may move to another CPU, which costs only time.
        let count = &READERS[SET][CpuId::current().as_u32() as usize % COUNTS].0;
        count.fetch_add(1, Full);
        Self { count, _rcu }
    }

    fn synchronize() {
        kernel::task::might_sleep();
        smp_mb();
        let empties = |count: &Count| {
            let is_empty = || count.0.load(Acquire) == 0;
            is_empty() || (0..SPINS).map(|_| hint::spin_loop()).any(|()| is_empty())
        };
        if !READERS[SET].iter().take(nr_cpu_ids() as usize).all(empties) {
            rcu::Guard::synchronize();
        }
    }
}

impl<const SET: usize> Drop for Counted<SET> {
    #[inline]
    fn drop(&mut self) {
        self.count.fetch_sub(1, Release);
    }
}
