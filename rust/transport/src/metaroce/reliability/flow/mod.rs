// SPDX-License-Identifier: GPL-2.0

//! One flow: its sequence of FSNs, as each end keeps it (4.4).

mod receive;
mod scoreboard;
mod send;

pub(crate) use receive::{Admission, ReceiveFlow};
pub(crate) use scoreboard::{Cause, Repairs};
pub(crate) use send::{Expired, SendFlow};
