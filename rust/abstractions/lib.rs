// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over the parts of the kernel that the [`kernel`] crate does not reach.
//!
//! All of the module's `unsafe` code is here. The crate knows nothing of the MetaRoCE protocol.

#![no_std]
// For static keys. It is stable since Rust 1.87.
#![feature(asm_goto)]

use ::metaroce_bindings as bindings;

pub mod alloc;
pub mod bpf;
pub mod callback;
pub mod configfs;
pub mod crypto;
pub mod error;
pub mod module_file;
pub mod net;
pub mod percpu;
pub mod random;
pub mod rdma;
pub mod ring;
pub mod shrinker;
pub mod snapshot;
pub mod sync;
pub mod timer;
pub mod trace;
pub mod user;
pub mod work;

pub use self::bindings::uapi;

/// The prefix of this crate's log lines.
pub const __LOG_PREFIX: &[u8] = b"metaroce\0";
