// SPDX-License-Identifier: GPL-2.0

//! The completions of a kernel client, which no program maps.

use super::{receive::SL_IPV4, request::REGISTER, Overflow};
use kernel::prelude::*;
use metaroce_abstractions::{
    rdma::{Completion, Notify, QpToken, WcFlags, WcOpcode, WcStatus},
    ring::abi::{self, Cqe},
};

/// The completions of a kernel client.
pub(super) struct KernelCq {
    /// A power of two of them.
    slots: KVVec<Completion>,
    first: usize,
    count: usize,
    armed: Option<Notify>,
}

impl KernelCq {
    pub(super) fn new(entries: u32) -> Result<Self> {
        let slots = entries.checked_next_power_of_two().ok_or(EINVAL)? as usize;
        let slots = KVVec::from_elem(Completion::default(), slots, GFP_KERNEL)?;
        Ok(Self {
            slots,
            first: 0,
            count: 0,
            armed: None,
        })
    }

    pub(super) fn capacity(&self) -> u32 {
        self.slots.len() as u32
    }

    /// Asks for an event, and tells whether a completion waits already.
    pub(super) fn arm(&mut self, notify: Notify) -> bool {
        if self.armed != Some(Notify::Next) {
            self.armed = Some(notify);
        }
        self.count != 0
    }

    fn slot(&mut self, position: usize) -> Option<&mut Completion> {
        let mask = self.slots.len().wrapping_sub(1);
        self.slots.get_mut(self.first.wrapping_add(position) & mask)
    }

    fn append(&mut self, completion: Completion) -> Result<(), Overflow> {
        if self.count == self.slots.len() {
            return Err(Overflow);
        }
        *self.slot(self.count).ok_or(Overflow)? = completion;
        self.count += 1;
        Ok(())
    }

    /// Adds a completion, and tells whether it is to raise an event.
    pub(super) fn push(
        &mut self,
        completion: Completion,
        solicited: bool,
    ) -> Result<bool, Overflow> {
        self.append(completion)?;
        Ok(self
            .armed
            .take_if(|armed| solicited || *armed == Notify::Next)
            .is_some())
    }

    pub(super) fn pop(&mut self) -> Option<Completion> {
        self.count = self.count.checked_sub(1)?;
        let completion = self.slot(0).copied();
        self.first = self.first.wrapping_add(1);
        completion
    }

    pub(super) fn forget(&mut self, qp: QpToken) {
        for _ in 0..self.count {
            if let Some(completion) = self.pop().filter(|completion| completion.qp != qp) {
                // There is room, since one was just taken.
                let _ = self.append(completion);
            }
        }
    }
}

/// Translates a completion for a kernel client.
pub(super) fn for_kernel(cqe: &Cqe, qp: QpToken, vlan: Option<u16>) -> Completion {
    let flag = |ours, theirs| {
        if cqe.flags & ours != 0 {
            theirs
        } else {
            WcFlags::NONE
        }
    };
    Completion {
        wr_id: cqe.wr_id,
        qp,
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
