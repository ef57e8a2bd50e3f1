// SPDX-License-Identifier: GPL-2.0

//! Spinlocks for data that softirqs or interrupts also use.
//!
//! C header: `include/linux/spinlock.h`

use crate::bindings;
use kernel::{
    bindings::{
        lock_class_key,
        spinlock_t, //
    },
    prelude::*,
    sync::lock::{
        spinlock::SpinLockBackend,
        Backend,
        Guard,
        Lock, //
    }, //
};

/// Creates a [`BhLock`] initialiser with a lock class of its own.
#[macro_export]
macro_rules! new_bh_lock {
    ($inner:expr $(, $name:literal)? $(,)?) => {
        $crate::sync::BhLock::new(
            $inner, ::kernel::optional_name!($($name)?), ::kernel::static_lock_class!())
    };
}

/// Creates an [`IrqLock`] initialiser with a lock class of its own.
#[macro_export]
macro_rules! new_irq_lock {
    ($inner:expr $(, $name:literal)? $(,)?) => {
        $crate::sync::IrqLock::new(
            $inner, ::kernel::optional_name!($($name)?), ::kernel::static_lock_class!())
    };
}

/// A spinlock that keeps softirqs off this CPU while it is held.
///
/// It must not be taken with interrupts off. Releasing the outermost one runs pending softirqs.
pub type BhLock<T> = Lock<T, BhBackend>;

/// Holds a [`BhLock`].
pub type BhGuard<'a, T> = Guard<'a, T, BhBackend>;

/// A spinlock that keeps interrupts off this CPU while it is held, for use in any context.
///
/// Nested guards must be dropped in the reverse order of their creation.
pub type IrqLock<T> = Lock<T, IrqBackend>;

/// The backend of [`BhLock`].
pub struct BhBackend;

// SAFETY: `spinlock_t` ensures mutual exclusion, and the default `relock` calls `lock`.
unsafe impl Backend for BhBackend {
    type State = spinlock_t;
    type GuardState = ();

    unsafe fn init(lock: *mut spinlock_t, name: *const c_char, key: *mut lock_class_key) {
        // SAFETY: The two functions have the same requirements.
        unsafe { SpinLockBackend::init(lock, name, key) }
    }

    #[inline]
    unsafe fn lock(lock: *mut spinlock_t) {
        // SAFETY: The caller has initialised the lock.
        unsafe { bindings::spin_lock_bh(lock.cast()) }
    }

    #[inline]
    unsafe fn try_lock(lock: *mut spinlock_t) -> Option<()> {
        // SAFETY: The caller has initialised the lock.
        (unsafe { bindings::spin_trylock_bh(lock.cast()) } != 0).then_some(())
    }

    #[inline]
    unsafe fn unlock(lock: *mut spinlock_t, (): &()) {
        // SAFETY: The caller owns the lock, which it took with `spin_lock_bh`.
        unsafe { bindings::spin_unlock_bh(lock.cast()) }
    }

    #[inline]
    unsafe fn assert_is_held(lock: *mut spinlock_t) {
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: The two functions have the same requirements.
            unsafe { SpinLockBackend::assert_is_held(lock) }
        }
    }
}

/// The backend of [`IrqLock`].
pub struct IrqBackend;

// SAFETY: `spinlock_t` ensures mutual exclusion, and the default `relock` calls `lock`.
unsafe impl Backend for IrqBackend {
    type State = spinlock_t;
    type GuardState = c_ulong;

    unsafe fn init(lock: *mut spinlock_t, name: *const c_char, key: *mut lock_class_key) {
        // SAFETY: The two functions have the same requirements.
        unsafe { SpinLockBackend::init(lock, name, key) }
    }

    #[inline]
    unsafe fn lock(lock: *mut spinlock_t) -> c_ulong {
        // SAFETY: The caller has initialised the lock.
        unsafe { bindings::spin_lock_irqsave(lock.cast()) }
    }

    #[inline]
    unsafe fn try_lock(lock: *mut spinlock_t) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: The caller has initialised the lock, and `flags` is valid for writes.
        (unsafe { bindings::spin_trylock_irqsave(lock.cast(), &mut flags) } != 0).then_some(flags)
    }

    #[inline]
    unsafe fn unlock(lock: *mut spinlock_t, flags: &c_ulong) {
        // SAFETY: The caller owns the lock, and `flags` are those that taking it saved.
        unsafe { bindings::spin_unlock_irqrestore(lock.cast(), *flags) }
    }

    #[inline]
    unsafe fn assert_is_held(lock: *mut spinlock_t) {
        // SAFETY: The two functions have the same requirements.
        unsafe { BhBackend::assert_is_held(lock) }
    }
}
