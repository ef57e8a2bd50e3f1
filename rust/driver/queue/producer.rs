// SPDX-License-Identifier: GPL-2.0

//! A kernel client's end of a work queue. It does what the provider does for a program.

use super::{consumer::Consumer, request::REGISTER, send::Limits};
use crate::limits::MAX_INLINE;
use kernel::{prelude::*, sync::Arc};
use metaroce_abstractions::{
    new_irq_lock,
    rdma::{RecvWr, Remote, SendFlags, SendOp, SendWr, Sge},
    ring::{
        abi::{self, ReceiveWqe, SendWqe},
        Ring, Word,
    },
    sync::{barrier::smp_mb, IrqLock},
};

/// Appends the entry that `fill` writes to a ring that only the kernel sees. The caller keeps
/// other producers out.
fn append(ring: &Ring, fill: impl FnOnce(u32) -> Result) -> Result {
    if ring.load(Word::Flags) & abi::RING_CLOSED != 0 {
        return Err(EINVAL);
    }
    let index = ring.load(Word::Producer);
    if index.wrapping_sub(ring.load(Word::Consumer)) >= ring.slots() {
        return Err(ENOMEM);
    }
    fill(index)?;
    ring.store(Word::Producer, index.wrapping_add(1));
    Ok(())
}

/// Appends a receive, as [`append`] does. A slot has room for just the allowed scatter list.
pub(super) fn append_receive(ring: &Ring, wr: &RecvWr<'_>) -> Result {
    let wqe = ReceiveWqe {
        wr_id: wr.id.into(),
        num_sge: wr.sges.len().try_into()?,
        ..Default::default()
    };
    append(ring, |index| {
        ring.write(index, 0, &[wqe])?;
        ring.write(index, size_of::<ReceiveWqe>(), wr.sges)
    })
}

/// Encodes all of a request but its data and its address handle.
fn encode<Ah>(wr: &SendWr<'_, Ah>) -> SendWqe {
    let key = |rkey| Remote { addr: 0, rkey };
    let (opcode, remote, imm_data, operand, compare) = match wr.op {
        SendOp::Send => (abi::OP_SEND, key(0), 0, 0, 0),
        SendOp::SendWithImm(imm) => (abi::OP_SEND_WITH_IMM, key(0), imm, 0, 0),
        SendOp::SendWithInvalidate(rkey) => (abi::OP_SEND_WITH_INV, key(rkey), 0, 0, 0),
        SendOp::Write(remote) => (abi::OP_WRITE, remote, 0, 0, 0),
        SendOp::WriteWithImm(remote, imm) => (abi::OP_WRITE_WITH_IMM, remote, imm, 0, 0),
        SendOp::Read(remote) => (abi::OP_READ, remote, 0, 0, 0),
        SendOp::FetchAdd(remote, addend) => (abi::OP_FETCH_ADD, remote, 0, addend, 0),
        SendOp::CompareSwap(remote, old, new) => (abi::OP_COMPARE_SWAP, remote, 0, new, old),
        SendOp::LocalInvalidate(rkey) => (abi::OP_LOCAL_INV, key(rkey), 0, 0, 0),
        SendOp::Register(_) => (REGISTER, key(0), 0, 0, 0),
    };
    let flag = |theirs, ours| if wr.flags.contains(theirs) { ours } else { 0 };
    SendWqe {
        wr_id: wr.id.into(),
        opcode,
        flags: flag(SendFlags::FENCE, abi::WQE_FENCE)
            | flag(SendFlags::SIGNALED, abi::WQE_SIGNALED)
            | flag(SendFlags::SOLICITED, abi::WQE_SOLICITED)
            | flag(SendFlags::INLINE, abi::WQE_INLINE),
        imm_data,
        rkey: remote.rkey,
        remote_addr: remote.addr,
        operand,
        compare,
        remote_qpn: wr.destination.as_ref().map_or(0, |to| to.qpn),
        remote_qkey: wr.destination.as_ref().map_or(0, |to| to.qkey),
        ..Default::default()
    }
}

/// Posts to one work queue, in any context and without its queue pair's lock.
#[pin_data]
pub(crate) struct Producer {
    ring: Arc<Ring>,
    /// Present for a send queue.
    limits: Option<Limits>,
    /// Covers the ring's vacant slots and its producer index.
    #[pin]
    posting: IrqLock<()>,
}

impl Producer {
    fn new(ring: Arc<Ring>, limits: Option<Limits>) -> Result<Arc<Self>> {
        let producer = pin_init!(Self {
            ring,
            limits,
            posting <- new_irq_lock!((), "Producer::posting"),
        });
        Arc::pin_init(producer, GFP_KERNEL)
    }

    pub(super) fn for_sends(ring: Arc<Ring>, limits: Limits) -> Result<Arc<Self>> {
        Self::new(ring, Some(limits))
    }

    pub(super) fn for_receives(ring: Arc<Ring>) -> Result<Arc<Self>> {
        Self::new(ring, None)
    }

    /// Enqueues a request. `ah_num` is the number of a datagram's address handle.
    pub(crate) fn post_send<Ah>(&self, wr: &SendWr<'_, Ah>, ah_num: u32) -> Result {
        let mut wqe = SendWqe {
            ah_num,
            ..encode(wr)
        };
        let mut buffer;
        let inline = if wr.flags.contains(SendFlags::INLINE) {
            buffer = [Sge::default(); MAX_INLINE as usize / size_of::<Sge>()];
            let length = wr.copy_inline(buffer.as_mut_bytes())?;
            wqe.inline_length = length.try_into()?;
            buffer
                .get(..length.div_ceil(size_of::<Sge>()))
                .ok_or(EINVAL)?
        } else {
            &[]
        };
        if !self.limits.is_some_and(|limits| limits.admit(&wqe)) {
            return Err(EINVAL);
        }

        let _posting = self.posting.lock();
        append(&self.ring, |index| {
            self.ring.write(index, 0, &[wqe])?;
            self.ring.write(index, size_of::<SendWqe>(), inline)
        })
    }

    /// Enqueues a receive.
    pub(crate) fn post_receive(&self, wr: &RecvWr<'_>) -> Result {
        let _posting = self.posting.lock();
        append_receive(&self.ring, wr)
    }

    /// Tells whether the consumer has asked for a doorbell.
    pub(crate) fn wants_doorbell(&self) -> bool {
        // Pairs with the barrier in `Consumer::arm_doorbell`.
        smp_mb();
        self.ring.load(Word::Flags) & abi::RING_DOORBELL != 0
    }

    /// Forgets every entry of a closed queue, once any post that found it open has ended.
    pub(super) fn discard(&self, consumer: &mut Consumer) {
        drop(self.posting.lock());
        consumer.discard();
    }
}
