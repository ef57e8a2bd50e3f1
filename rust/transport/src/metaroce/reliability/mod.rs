// SPDX-License-Identifier: GPL-2.0

//! The reliability layer: flows, FSNs, acks, windows and paths (chapters 4, 6 and 7).

mod delayed_ack;
pub(crate) mod fast_start;
pub(crate) mod flow;
mod receiver;
mod sender;
pub(crate) mod window;

pub(crate) use receiver::{finish_ack, reply, Prediction, Receiver};
pub(crate) use sender::{retry_bound, Sender, Verdict};
