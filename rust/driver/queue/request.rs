// SPDX-License-Identifier: GPL-2.0

//! Send requests, and how they are decoded from a ring's entries.

use super::Data;
use metaroce_abstractions::{
    rdma::KernelRequest,
    ring::abi::{self, Bind, SendWqe},
};
use metaroce_transport::{Atomic, AtomicOp, Operation, Rdma, Reth, Status, Trailer};

/// The opcode of a fast registration, and of its completion. Only kernel clients have it.
pub(super) const REGISTER: u8 = u8::MAX;

/// An operation on a key, which sends nothing.
pub(crate) enum KeyOperation {
    /// Invalidate the window that has this key.
    Invalidate(u32),
    /// Bind the window that has this key now.
    BindWindow(u32, Bind),
    /// A kernel client's fast registration.
    Register(KernelRequest),
    /// The invalidation of one.
    InvalidateFast(KernelRequest),
}

/// Decodes the operations that an entry's fixed part describes in full. Verbs keep an immediate in
/// network byte order, and the transport takes the number that it spells.
#[inline]
pub(super) fn decode(wqe: &SendWqe) -> Operation {
    let (address, key, immediate) = (wqe.remote_addr, wqe.rkey, u32::from_be(wqe.imm_data));
    let rdma = |immediate| Rdma {
        address,
        key,
        immediate,
    };
    let atomic = |op| {
        Operation::Atomic(Atomic {
            address,
            key,
            op,
            operand: wqe.operand,
        })
    };
    match wqe.opcode {
        abi::OP_SEND => Operation::Send(Trailer::None),
        abi::OP_SEND_WITH_IMM => Operation::Send(Trailer::Immediate(immediate)),
        abi::OP_SEND_WITH_INV => Operation::Send(Trailer::Invalidate(key)),
        abi::OP_WRITE => Operation::Write(rdma(None)),
        abi::OP_WRITE_WITH_IMM => Operation::Write(rdma(Some(immediate))),
        abi::OP_READ => Operation::Read(rdma(None)),
        abi::OP_READ_WITH_IMM => Operation::Read(rdma(Some(immediate))),
        abi::OP_COMPARE_SWAP => atomic(AtomicOp::CompareSwap(wqe.compare)),
        abi::OP_FETCH_ADD => atomic(AtomicOp::Add),
        abi::OP_FETCH_MIN => atomic(AtomicOp::Min),
        abi::OP_FETCH_MAX => atomic(AtomicOp::Max),
        abi::OP_FETCH_AND => atomic(AtomicOp::And),
        abi::OP_FETCH_OR => atomic(AtomicOp::Or),
        abi::OP_ATOMIC_WRITE if address % 8 == 0 => Operation::AtomicWrite(rdma(None)),
        abi::OP_FLUSH if wqe.operand == abi::FLUSH_GLOBAL => {
            u32::try_from(wqe.compare).map_or(Operation::Invalid(Status::LocalLength), |length| {
                Operation::Flush(Reth {
                    address,
                    key,
                    length,
                })
            })
        }
        abi::OP_FLUSH => Operation::Invalid(Status::RemoteAccess),
        _ => Operation::Invalid(Status::LocalOperation),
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
pub(crate) struct WrInfo {
    pub(super) wr_id: u64,
    pub(super) length: u32,
    pub(super) opcode: u8,
    pub(super) signalled: bool,
}

impl WrInfo {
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

/// The part of a request that stays on this host.
pub(crate) struct Work {
    pub(crate) wr: WrInfo,
    pub(crate) local: Local,
}

pub(crate) enum Local {
    Data(Data),
    Key(KeyOperation),
}

impl Work {
    #[inline]
    pub(crate) fn data(&self) -> Option<&Data> {
        match &self.local {
            Local::Data(data) => Some(data),
            Local::Key(_) => None,
        }
    }
}
