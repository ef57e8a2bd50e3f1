// SPDX-License-Identifier: GPL-2.0

//! Work queues and completion queues.
//!
//! A work queue is a ring, which a program fills through its mapping and a kernel client through a
//! [`Producer`]. Either way the queue pair fetches each entry once, as a checked value that no
//! longer depends on the ring. The indices that matter are kept here, so a program that scribbles
//! on its rings only garbles its own requests.
//!
//! In a kernel client's rings, `wr_id` is the id that the request has in its
//! [`KernelQueue`](metaroce_abstractions::rdma::KernelQueue), which keeps its list and completes it.
//!
//! The locks in this module mask interrupts, nest inside a queue pair's lock and are never held
//! together. Queues may sleep when they are dropped.

mod completion;
mod consumer;
mod kernel_cq;
mod list;
mod producer;
mod receive;
mod request;
mod resize;
mod send;
mod shared;
mod work_queues;

pub(crate) use self::{
    completion::{Cq, Overflow, Sink},
    list::{Data, List},
    producer::Producer,
    receive::{DatagramInfo, Receive, ReceiveQueue},
    request::{Destination, KeyOperation, Local, Work, WrInfo},
    send::SendQueue,
    shared::Srq,
    work_queues::{QueueSet, Room, TagQueues},
};

const TAG_SHIFT: u32 = 24;

/// The number by which a program knows a tag of a queue pair.
#[inline]
pub(crate) fn full_number(number: u32, tag: u8) -> u32 {
    number | (u32::from(tag) << TAG_SHIFT)
}

/// The reverse of [`full_number`].
pub(crate) fn split_number(full: u32) -> (u32, u8) {
    (full % (1 << TAG_SHIFT), (full >> TAG_SHIFT) as u8)
}

/// A way to reach a device's queue pairs by number.
pub(crate) trait Wake: Send + Sync {
    /// Schedules the deferred work of a queue pair. Works in any context.
    fn wake(&self, qp_num: u32);
}

/// Who is at the other end of a queue.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Client {
    /// A program, which maps the ring.
    User,
    /// A kernel client, which calls the verbs in any context.
    Kernel,
}
