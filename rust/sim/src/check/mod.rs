// SPDX-License-Identifier: GPL-2.0

//! The checkers. Each watches endpoints' events, and panics at the first that is wrong.

mod ranges;
mod stream;
mod windows;
mod wire;

pub use stream::{Message, Stream, StreamRules};
pub use windows::check_windows;
pub use wire::WireChecker;
