// SPDX-License-Identifier: GPL-2.0

//! Work requests, completions and events, in the form that every protocol shares.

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
    /// A write of eight aligned bytes, which take effect at once. It has no immediate.
    AtomicWrite(Rdma),
    /// Makes every earlier write visible, if the key allows that for this range. An empty range
    /// stands for the key's whole region.
    Flush(Reth),
    /// A registration, binding or invalidation, for [`Memory::execute`](crate::Memory::execute).
    ///
    /// One that revokes access needs the fence, because retransmissions read memory again.
    Local,
    /// A request that the host could not accept. It completes in order, with this error.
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
    /// Its queue failed after it was executed, but before it could complete in order (5.3.3).
    FlushedComplete,
}

/// A range of the responder's memory: the RDMA extended transport header.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Reth {
    /// Its first address.
    pub address: u64,
    /// The key that grants access.
    pub key: u32,
    /// Its length.
    pub length: u32,
}

/// What the last packet of a message adds to it.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Trailer {
    /// Nothing.
    #[default]
    None,
    /// An immediate.
    Immediate(u32),
    /// A key to invalidate.
    Invalidate(u32),
}

/// An atomic operation on 64 bits.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Atomic {
    /// The address of its target.
    pub address: u64,
    /// The key that grants access.
    pub key: u32,
    /// The operation.
    pub op: AtomicOp,
    /// The value to store, or to combine with the old one.
    pub operand: u64,
}

/// The atomic operations. InfiniBand has only the first two.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum AtomicOp {
    /// Wrapping addition.
    Add,
    /// Replacement, if the old value is this one.
    CompareSwap(u64),
    /// The unsigned minimum.
    Min,
    /// The unsigned maximum.
    Max,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
}

impl Atomic {
    /// The value that replaces `old`.
    #[inline]
    pub fn apply(&self, old: u64) -> u64 {
        match self.op {
            AtomicOp::Add => old.wrapping_add(self.operand),
            AtomicOp::CompareSwap(expected) if old == expected => self.operand,
            AtomicOp::CompareSwap(_) => old,
            AtomicOp::Min => old.min(self.operand),
            AtomicOp::Max => old.max(self.operand),
            AtomicOp::And => old & self.operand,
            AtomicOp::Or => old | self.operand,
        }
    }
}

/// The right that a peer's request needs.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Access {
    /// To read.
    Read,
    /// To write.
    Write,
    /// To apply atomics.
    Atomic,
    /// To flush.
    Flush,
}

/// Why a tag failed, when no completion says so.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Event {
    /// The peer used a key that does not grant what it asked for.
    Access,
    /// The peer sent a request that it should not have.
    InvalidRequest,
    /// The peer is unreachable, or another tag's error concerns the whole queue pair.
    Fatal,
}

/// An unreliable datagram, less its payload.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Datagram {
    /// The queue pair that it is for.
    pub destination: u32,
    /// The queue pair that sends it.
    pub source: u32,
    /// The Q_Key.
    pub qkey: u32,
    /// The payload's length.
    pub length: u16,
    /// An immediate.
    pub immediate: Option<u32>,
    /// Whether it asks for a solicited event.
    pub solicited: bool,
}
