// SPDX-License-Identifier: GPL-2.0

//! Send requests, and how they are decoded from a ring's entries.

use super::Data;
use metaroce_abstractions::{
    rdma::{FastRegistration, Remote, WcStatus},
    ring::abi::{self, Bind, SendWqe},
};

/// The opcode of a fast registration, and of its completion. Only kernel clients have it.
pub(super) const REGISTER: u8 = u8::MAX;

/// What a request asks for. Immediate data is in network byte order, as the client gave it.
pub(crate) enum Operation {
    Send,
    SendWithImm(u32),
    /// Send, and invalidate this key at the peer.
    SendWithInvalidate(u32),
    Write(Remote),
    WriteWithImm(Remote, u32),
    Read(Remote),
    ReadWithImm(Remote, u32),
    /// If the word equals the first value, replace it with the second.
    CompareSwap(Remote, u64, u64),
    FetchAdd(Remote, u64),
    FetchMin(Remote, u64),
    FetchMax(Remote, u64),
    FetchAnd(Remote, u64),
    FetchOr(Remote, u64),
    LocalInvalidate(u32),
    /// Bind the window that has this key now.
    BindWindow(u32, Bind),
    Register(FastRegistration),
    /// The entry is malformed, and must fail with this status when its turn comes.
    Invalid(WcStatus),
}

impl Operation {
    /// Decodes the operations that an entry's fixed part describes in full.
    #[inline]
    pub(super) fn decode(wqe: &SendWqe) -> Self {
        let remote = Remote {
            addr: wqe.remote_addr,
            rkey: wqe.rkey,
        };
        match wqe.opcode {
            abi::OP_SEND => Self::Send,
            abi::OP_SEND_WITH_IMM => Self::SendWithImm(wqe.imm_data),
            abi::OP_SEND_WITH_INV => Self::SendWithInvalidate(wqe.rkey),
            abi::OP_WRITE => Self::Write(remote),
            abi::OP_WRITE_WITH_IMM => Self::WriteWithImm(remote, wqe.imm_data),
            abi::OP_READ => Self::Read(remote),
            abi::OP_READ_WITH_IMM => Self::ReadWithImm(remote, wqe.imm_data),
            abi::OP_COMPARE_SWAP => Self::CompareSwap(remote, wqe.compare, wqe.operand),
            abi::OP_FETCH_ADD => Self::FetchAdd(remote, wqe.operand),
            abi::OP_FETCH_MIN => Self::FetchMin(remote, wqe.operand),
            abi::OP_FETCH_MAX => Self::FetchMax(remote, wqe.operand),
            abi::OP_FETCH_AND => Self::FetchAnd(remote, wqe.operand),
            abi::OP_FETCH_OR => Self::FetchOr(remote, wqe.operand),
            // A packet is placed in whole words.
            abi::OP_ATOMIC_WRITE if remote.addr % 8 == 0 => Self::Write(remote),
            // An empty write completes once the peer has placed all that came before it.
            abi::OP_FLUSH if wqe.operand == abi::FLUSH_GLOBAL => Self::Write(remote),
            abi::OP_FLUSH => Self::Invalid(WcStatus::RemoteAccess),
            abi::OP_LOCAL_INV => Self::LocalInvalidate(wqe.rkey),
            _ => Self::Invalid(WcStatus::LocalQpOperation),
        }
    }
}

/// Where a datagram goes.
#[derive(Clone, Copy)]
pub(crate) struct Destination {
    /// The number of an address handle, which has not been checked.
    pub(crate) ah_num: u32,
    pub(crate) qpn: u32,
    pub(crate) qkey: u32,
}

/// What it takes to complete a request.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub(super) wr_id: u64,
    pub(super) length: u32,
    pub(super) opcode: u8,
    pub(super) signalled: bool,
}

impl Ticket {
    /// The opcode of the completion.
    #[inline]
    pub(super) fn completion_opcode(self) -> u8 {
        match self.opcode {
            abi::OP_WRITE | abi::OP_WRITE_WITH_IMM => abi::CQE_WRITE,
            abi::OP_READ | abi::OP_READ_WITH_IMM => abi::CQE_READ,
            abi::OP_COMPARE_SWAP => abi::CQE_COMPARE_SWAP,
            abi::OP_FETCH_ADD..=abi::OP_FETCH_OR => abi::CQE_FETCH,
            abi::OP_LOCAL_INV => abi::CQE_LOCAL_INV,
            abi::OP_BIND_MW => abi::CQE_BIND_MW,
            abi::OP_ATOMIC_WRITE => abi::CQE_ATOMIC_WRITE,
            abi::OP_FLUSH => abi::CQE_FLUSH,
            REGISTER => REGISTER,
            _ => abi::CQE_SEND,
        }
    }
}

/// A request whose form has been checked: the queue pair's type allows its operation, only
/// outgoing data is inline, and an atomic has room for exactly one word.
pub(crate) struct Request {
    pub(crate) ticket: Ticket,
    pub(crate) operation: Operation,
    pub(crate) data: Data,
    /// The number of bytes in `data`: at most [`crate::limits::MAX_MESSAGE`].
    pub(crate) length: u32,
    /// Wait for earlier reads and atomics.
    pub(crate) fence: bool,
    /// Complete only after all earlier requests.
    pub(crate) completion_fence: bool,
    pub(crate) solicited: bool,
    /// Means something only on a datagram queue pair.
    pub(crate) destination: Destination,
}
