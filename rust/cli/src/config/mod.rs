// SPDX-License-Identifier: GPL-2.0

//! `get`, `set` and `apply`.
//!
//! The last two work alike: each builds the [layout] that it wants, [plans](plan) the steps to it
//! from the present one, and [commits](commit) them.

mod apply;
mod commit;
mod file;
mod get;
mod keys;
mod layout;
mod plan;
mod set;

pub use apply::Apply;
pub use get::Get;
pub use layout::Layout;
pub use set::Set;
