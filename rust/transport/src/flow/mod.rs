// SPDX-License-Identifier: GPL-2.0

//! One flow: its sequence of FSNs, as each end keeps it (4.4).

mod receive;
mod send;
mod tracker;

pub(crate) use receive::{Admission, ReceiveFlow};
pub(crate) use send::{Alarm, SendFlow};
pub(crate) use tracker::{Cause, Fate, Piece, Queue};
