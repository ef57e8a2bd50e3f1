// SPDX-License-Identifier: GPL-2.0

//! Work requests and their completions, as far as the protocol sees them.

use crate::wire::{Atomic, Trailer};

/// A request from a send queue.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Request {
    /// What to do.
    pub operation: Operation,
    /// The total length of its local memory.
    pub length: u32,
    /// Start only when every earlier request has completed (3.1).
    pub fence: bool,
    /// Complete only after every earlier request, even on an unordered queue (3.3.3).
    pub completion_fence: bool,
    /// Ask for a solicited event.
    pub solicited: bool,
}

/// What a request does. An immediate is the number that its four bytes spell in network order.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Operation {
    /// A send.
    Send(Trailer),
    /// An RDMA write.
    Write(Rdma),
    /// An RDMA read.
    Read(Rdma),
    /// An atomic.
    Atomic(Atomic),
    /// A registration, binding or invalidation, for [`Host::execute`](crate::Host::execute).
    ///
    /// One that takes rights away needs the fence, because retransmissions read memory again.
    Local,
    /// A request that the host could not accept. It fails in its turn.
    Invalid(Status),
}

/// The remote half of a write or a read.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Rdma {
    /// The address at the peer.
    pub address: u64,
    /// The peer's key.
    pub key: u32,
    /// An immediate, which consumes one of the peer's receives.
    pub immediate: Option<u32>,
}

/// A request from a receive queue.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Receive {
    /// The total length of its memory.
    pub length: u32,
    /// Complete only after every earlier message, even on an unordered queue (3.3.3).
    pub completion_fence: bool,
}

/// The message that consumed a receive.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Arrival {
    /// Its kind.
    pub kind: ArrivalKind,
    /// The bytes sent, written or read.
    pub length: u32,
    /// Its immediate, or the key that it invalidated.
    pub trailer: Trailer,
    /// Whether it should raise a solicited event.
    pub solicited: bool,
}

/// The kinds of message that consume a receive.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ArrivalKind {
    /// A send.
    Send,
    /// A write with immediate.
    Write,
    /// A read with immediate.
    Read,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Status {
    /// It succeeded.
    Success,
    /// It is too long for the wire, or the message for the buffer.
    LocalLength,
    /// It is malformed, or not enabled.
    LocalOperation,
    /// A local key refused the access.
    LocalProtection,
    /// The key that a send was to invalidate does not allow that.
    LocalAccess,
    /// A window could not be bound.
    Bind,
    /// The response does not fit the request.
    BadResponse,
    /// The peer found the request invalid.
    RemoteInvalidRequest,
    /// The peer's key refused the access.
    RemoteAccess,
    /// The peer could not carry it out.
    RemoteOperation,
    /// The peer did not answer in time (10.4).
    RetryExceeded,
    /// The peer posted no receive in time.
    RnrRetryExceeded,
    /// It took longer than the setting `wqe_timeout_ms`.
    Timeout,
    /// Its queue failed first.
    Flushed,
    /// Its queue failed after it was executed, but before its turn to complete (5.3.3).
    FlushedComplete,
}
