// SPDX-License-Identifier: GPL-2.0

//! Work queues and completion queues.
//!
//! A work queue is a ring, which a program fills through its mapping and a kernel client through
//! a poster. Either way the queue pair fetches each entry once, as a checked value that no longer
//! depends on the ring. The indices that matter are kept here, so a program that scribbles on its
//! rings only garbles its own requests.
//!
//! The locks in this module mask interrupts, nest inside a queue pair's lock and are never held
//! together. Queues may sleep when they are dropped.

mod completion;
mod consumer;
mod list;
mod poster;
mod private;
mod receive;
mod request;
mod resize;
mod send;
mod shared;

pub(crate) use self::{
    completion::{Cq, Overflow, Sink},
    list::Data,
    poster::Poster,
    receive::{Arrival, ArrivalKind, Receive, ReceiveQueue},
    request::{Destination, Operation, Request, Ticket},
    send::SendQueue,
    shared::Srq,
};

/// Who is at the other end of a queue.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Client {
    /// A program, which maps the ring.
    User,
    /// A kernel client, which calls the verbs in any context.
    Kernel,
}
