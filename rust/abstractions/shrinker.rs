// SPDX-License-Identifier: GPL-2.0

//! Caches that give their memory back when the machine runs short.
//!
//! C header: `include/linux/shrinker.h`

use crate::bindings;
use core::{
    ops::Deref,
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// A cache of objects that can be freed at any time.
///
/// The methods are called from inside any allocation that may sleep, on many CPUs at once. They
/// must not take a lock under which such an allocation is made. Numbers beyond [`isize::MAX`] have
/// special meanings to reclaim, and must not be returned.
pub trait Shrink: Send + Sync + 'static {
    /// About how many objects there are. Reclaim weighs each like one page.
    fn count(&self) -> usize;

    /// Frees about `wanted` objects, and returns how many it freed.
    fn shrink(&self, wanted: usize) -> usize;
}

/// A cache that memory reclaim knows of. Dropping it sleeps.
///
/// # Invariants
///
/// `raw` is an owned, registered shrinker. Its callbacks are those of `Self`, and its private data
/// is the `T` of `cache`.
pub struct Shrinker<T: Shrink> {
    raw: NonNull<bindings::shrinker>,
    cache: Arc<T>,
}

// SAFETY: Any thread may free a shrinker, and `Arc<T>` is `Send` since `T` is `Send` and `Sync`.
unsafe impl<T: Shrink> Send for Shrinker<T> {}

// SAFETY: `&self` gives only a `&T`, and `T` is `Sync`.
unsafe impl<T: Shrink> Sync for Shrinker<T> {}

impl<T: Shrink> Shrinker<T> {
    /// Registers `cache`, under a `name` that debugfs shows. Sleeps.
    pub fn register(name: &CStr, cache: T) -> Result<Self> {
        let cache = Arc::new(cache, GFP_KERNEL)?;
        // SAFETY: The format takes one string, which is copied before the call returns.
        let raw = unsafe { bindings::shrinker_alloc(0, c"%s".as_char_ptr(), name.as_char_ptr()) };
        let raw = NonNull::new(raw).ok_or(ENOMEM)?;
        let shrinker = raw.as_ptr();
        // SAFETY: The shrinker is valid, and ours alone until it is registered.
        unsafe {
            (*shrinker).count_objects = Some(Self::count_objects);
            (*shrinker).scan_objects = Some(Self::scan_objects);
            (*shrinker).private_data = Arc::as_ptr(&cache).cast_mut().cast();
            bindings::shrinker_register(shrinker);
        }
        // INVARIANT: Established just above.
        Ok(Self { raw, cache })
    }

    /// # Safety
    ///
    /// Only the shrinker core calls this, with the `raw` of a `Self`.
    unsafe extern "C" fn count_objects(
        shrinker: *mut bindings::shrinker,
        _: *mut bindings::shrink_control,
    ) -> c_ulong {
        // SAFETY: By the invariant this is the cache, and `drop` waits for this function.
        unsafe { &*(*shrinker).private_data.cast::<T>() }.count()
    }

    /// # Safety
    ///
    /// Only the shrinker core calls this, with the `raw` of a `Self` and a valid `control`.
    unsafe extern "C" fn scan_objects(
        shrinker: *mut bindings::shrinker,
        control: *mut bindings::shrink_control,
    ) -> c_ulong {
        // SAFETY: By the invariant this is the cache, and `drop` waits for this function.
        let cache = unsafe { &*(*shrinker).private_data.cast::<T>() };
        // SAFETY: The caller passes a valid `control`.
        cache.shrink(unsafe { (*control).nr_to_scan })
    }
}

impl<T: Shrink> Deref for Shrinker<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.cache
    }
}

impl<T: Shrink> Drop for Shrinker<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the shrinker is ours. The call returns when no callback runs or
        // can start, and only then is `cache` dropped.
        unsafe { bindings::shrinker_free(self.raw.as_ptr()) };
    }
}
