// SPDX-License-Identifier: GPL-2.0

//! Containers, a reader of packets, sequence numbers and time.

mod bitmap;
mod reader;
mod ring;
mod rtt;
mod serial;
mod time;

pub use bitmap::Bitmap;
pub(crate) use reader::{Reader, Short};
pub(crate) use ring::{collect, lengthen, Ring};
pub(crate) use rtt::{blend, Rtt};
pub use serial::Serial;
pub use time::Nanos;
pub(crate) use time::{nanos, MS, US};
