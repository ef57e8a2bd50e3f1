// SPDX-License-Identifier: GPL-2.0

//! A file in the module's own directory of sysfs, `/sys/module/NAME`.
//!
//! C header: `include/linux/module.h`

use crate::bindings;
use core::fmt::{
    self,
    Write, //
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*,
    str::Formatter,
    types::Opaque, //
};

/// What a file holds.
pub trait Text {
    /// The file's name.
    const NAME: &'static CStr;

    /// Writes out at most a page. It may sleep.
    fn show(out: &mut dyn Write) -> fmt::Result;
}

/// A file that anyone may read. Dropping it removes it, and waits for its readers.
///
/// # Invariants
///
/// `attribute` has been added to the directory of `module`.
pub struct ModuleFile {
    module: &'static ThisModule,
    attribute: KBox<Opaque<bindings::module_attribute>>,
}

// SAFETY: Any thread may remove a file of sysfs.
unsafe impl Send for ModuleFile {}

// SAFETY: It has no shared operations.
unsafe impl Sync for ModuleFile {}

impl ModuleFile {
    /// Adds the file.
    pub fn new<T: Text>(module: &'static ThisModule) -> Result<Self> {
        let mut attribute = bindings::module_attribute {
            show: Some(show::<T>),
            ..Default::default()
        };
        (attribute.attr.name, attribute.attr.mode) = (T::NAME.as_char_ptr(), 0o444);
        let attribute = KBox::new(Opaque::new(attribute), GFP_KERNEL)?;
        // SAFETY: The module is live, and the attribute stays in its box until it is removed.
        to_result(unsafe {
            bindings::module_create_file(module.as_ptr().cast(), attribute.get())
        })?;
        // INVARIANT: It was just added.
        Ok(Self { module, attribute })
    }
}

impl Drop for ModuleFile {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::module_remove_file(self.module.as_ptr().cast(), self.attribute.get()) }
    }
}

/// # Safety
///
/// `page` must be [`PAGE_SIZE`] initialised bytes that nothing else uses.
unsafe extern "C" fn show<T: Text>(
    _: *const bindings::module_attribute,
    _: *mut bindings::module_kobject,
    page: *mut c_char,
) -> isize {
    // SAFETY: By the function's contract. sysfs wants the last byte left over.
    let mut out = Formatter::new(unsafe { &mut *page.cast::<[u8; PAGE_SIZE - 1]>() });
    from_result(|| {
        T::show(&mut out)?;
        Ok(out.bytes_written() as isize)
    })
}
