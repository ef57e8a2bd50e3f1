// SPDX-License-Identifier: GPL-2.0

//! What `bindgen` makes of `bindings_helper.h` and of the C helpers.
//!
//! Only the abstractions use this crate. Its types are distinct from those of `kernel::bindings`,
//! but come from the same headers with the same settings, so a pointer may be cast between them.

#![no_std]
#![feature(cfi_encoding)]
#![allow(
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unknown_lints,
    unnecessary_transmutes,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

mod generated {
    use pin_init::{
        MaybeZeroable,
        Zeroable, //
    };

    // The kernel's `bindgen_parameters` leave these to be defined by hand.
    type __kernel_size_t = usize;
    type __kernel_ssize_t = isize;
    type __kernel_ptrdiff_t = isize;

    // SAFETY: A bit field unit is nothing but its storage.
    unsafe impl<Storage: Zeroable> Zeroable for __BindgenBitfieldUnit<Storage> {}

    // An exported function hides a helper of the same name.
    pub use super::helpers::*;

    include!(concat!(env!("METAROCE_OBJ"), "/bindings_generated.rs"));
}

mod helpers {
    use super::generated::*;

    include!(concat!(env!("METAROCE_OBJ"), "/helpers_generated.rs"));
}

pub use generated::*;

/// The interface to the provider library, `uapi/rdma/metaroce-abi.h`.
pub mod uapi {
    use zerocopy_derive::{
        FromBytes,
        Immutable,
        IntoBytes,
        KnownLayout, //
    };

    include!(concat!(env!("METAROCE_OBJ"), "/uapi_generated.rs"));
}
