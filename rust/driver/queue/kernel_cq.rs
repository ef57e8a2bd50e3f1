// SPDX-License-Identifier: GPL-2.0

//! Completions in the form that a kernel client is given.

use super::{receive::SL_IPV4, request::REGISTER};
use metaroce_abstractions::{
    rdma::{Completion, WcFlags, WcOpcode, WcStatus},
    ring::abi::{self, Cqe},
};

/// Translates a completion for a kernel client.
pub(super) fn for_kernel(cqe: &Cqe, vlan: Option<u16>) -> Completion {
    let flag = |ours, theirs| {
        if cqe.flags & ours != 0 {
            theirs
        } else {
            WcFlags::NONE
        }
    };
    Completion {
        status: WcStatus::from_raw(cqe.status.into()).unwrap_or(WcStatus::General),
        opcode: match cqe.opcode {
            abi::CQE_SEND => WcOpcode::Send,
            abi::CQE_WRITE => WcOpcode::Write,
            abi::CQE_READ => WcOpcode::Read,
            abi::CQE_COMPARE_SWAP => WcOpcode::CompareSwap,
            abi::CQE_FETCH => WcOpcode::FetchAdd,
            abi::CQE_BIND_MW => WcOpcode::BindWindow,
            abi::CQE_LOCAL_INV => WcOpcode::LocalInvalidate,
            REGISTER => WcOpcode::Register,
            abi::CQE_RECV => WcOpcode::Receive,
            // The kernel has no opcode for a read with immediate, which also fills no buffer.
            _ => WcOpcode::ReceiveWriteWithImm,
        },
        flags: flag(abi::CQE_GRH, WcFlags::GRH)
            | flag(abi::CQE_WITH_IMM, WcFlags::WITH_IMM)
            | flag(abi::CQE_WITH_INV, WcFlags::WITH_INVALIDATE),
        byte_len: cqe.byte_len,
        extra: cqe.data,
        src_qp: cqe.src_qp,
        ipv4: cqe.sl == SL_IPV4,
        vlan,
    }
}
