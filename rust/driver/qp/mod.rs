// SPDX-License-Identifier: GPL-2.0

//! Queue pair contexts: their states, their lock, their timers, and the packets that are for them.
//!
//! ```text
//!   doorbell, received batch, timer or deferred work
//!        `--> QpContext::run --> State --+-- QueueSet: the work queues of each tag
//!                                        `-- Endpoint: the protocol engine and its paths
//! ```
//!
//! Lock order: a queue pair's lock comes before every spinlock that the module waits for, except that
//! of a CPU's [`Doorbells`]. No two are held at once.

mod cm;
mod context;
mod datagram;
mod describe;
mod doorbell;
mod modify;
mod multicast;
mod paging;
mod receive;
mod table;
mod transition;

pub(crate) use self::{
    context::{is_datagram, QpContext},
    doorbell::Doorbells,
    multicast::MULTICAST_QP,
    table::QueuePairs,
};
