// SPDX-License-Identifier: GPL-2.0

//! Work requests of kernel clients.

use super::{
    object::Object,
    Access, //
};
use crate::bindings;
use kernel::prelude::*;

/// One entry of a scatter or gather list.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    Eq,
    PartialEq,
    zerocopy_derive::FromBytes,
    zerocopy_derive::Immutable,
    zerocopy_derive::IntoBytes,
)]
#[repr(C)]
pub struct Sge {
    /// The address of the first byte, as the region counts.
    pub addr: u64,
    /// The number of bytes.
    pub length: u32,
    /// The region's local key.
    pub lkey: u32,
}

kernel::static_assert!(size_of::<Sge>() == size_of::<bindings::ib_sge>());

/// # Safety
///
/// If `count` is positive, `list` must point to that many entries, unchanged during `'a`.
pub(super) unsafe fn sge_list<'a>(
    list: *const bindings::ib_sge,
    count: c_int,
) -> Result<&'a [Sge]> {
    match usize::try_from(count)? {
        0 => Ok(&[]),
        // SAFETY: By the function's contract, and `Sge` has the layout of `ib_sge`.
        count => Ok(unsafe { core::slice::from_raw_parts(list.cast(), count) }),
    }
}

c_flags! {
    /// Options of a send request.
    pub struct SendFlags(u32) {
        /// Wait for earlier reads and atomics.
        FENCE = bindings::ib_send_flags_IB_SEND_FENCE,
        /// Post a completion.
        SIGNALED = bindings::ib_send_flags_IB_SEND_SIGNALED,
        /// Wake a receiver that waits for solicited completions.
        SOLICITED = bindings::ib_send_flags_IB_SEND_SOLICITED,
        /// Copy the data while posting.
        INLINE = bindings::ib_send_flags_IB_SEND_INLINE,
    }
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    /// The address, as the region counts.
    pub addr: u64,
    /// The key of the region or window.
    pub rkey: u32,
}

/// Makes a fast-registration region valid, with the pages that were last mapped to it.
#[derive(Clone, Copy, Debug)]
pub struct FastRegistration {
    /// The region's new key, which differs from its earlier ones in the lowest byte alone.
    pub key: u32,
    /// Its rights.
    pub access: Access,
    /// The address of its first byte.
    pub iova: u64,
    /// Its length.
    pub length: u64,
}

/// What a send request asks for. Immediate data is in network byte order, as the client gave it.
#[derive(Clone, Copy)]
pub enum SendOp {
    /// Send.
    Send,
    /// Send with immediate data.
    SendWithImm(u32),
    /// Send, and invalidate this key at the peer.
    SendWithInvalidate(u32),
    /// Write.
    Write(Remote),
    /// Write with immediate data.
    WriteWithImm(Remote, u32),
    /// Read.
    Read(Remote),
    /// Add to a word.
    FetchAdd(Remote, u64),
    /// If a word equals the first value, replace it with the second.
    CompareSwap(Remote, u64, u64),
    /// Invalidate this local key.
    LocalInvalidate(u32),
    /// Give a fast-registration region its pages.
    Register(FastRegistration),
}

/// Where a datagram goes.
pub struct Destination<'a, Ah> {
    /// The address handle.
    pub ah: &'a Ah,
    /// The peer's queue pair.
    pub qpn: u32,
    /// The key that it expects.
    pub qkey: u32,
}

/// A kernel client's send request.
///
/// # Invariants
///
/// `inline` lists kernel memory that is readable during `'a`.
pub struct SendWr<'a, Ah> {
    /// Names it to its [`KernelQueue`](super::KernelQueue).
    pub id: u32,
    /// What to do.
    pub op: SendOp,
    /// How to do it.
    pub flags: SendFlags,
    /// The local data.
    pub sges: &'a [Sge],
    /// Present on datagram queue pairs, for the operations that send a datagram.
    pub destination: Option<Destination<'a, Ah>>,
    inline: &'a [Sge],
}

impl<'a, Ah> SendWr<'a, Ah> {
    /// Copies the data of a request that has [`SendFlags::INLINE`], and returns its length.
    pub fn copy_inline(&self, buffer: &mut [u8]) -> Result<usize> {
        let mut length = 0;
        for sge in self.inline {
            let part = buffer
                .get_mut(length..)
                .and_then(|rest| rest.get_mut(..sge.length as usize))
                .ok_or(EINVAL)?;
            let source = sge.addr as *const u8;
            // SAFETY: The source is readable by the type's invariant, and cannot overlap `part`,
            // which is borrowed exclusively.
            unsafe { core::ptr::copy_nonoverlapping(source, part.as_mut_ptr(), part.len()) };
            length += part.len();
        }
        Ok(length)
    }

    /// Reads a request, which has no `id` yet.
    ///
    /// # Safety
    ///
    /// `raw` must be a request that a kernel client is posting, during all of `'a`, to a queue
    /// pair of a device whose address handles hold an `Ah`. `datagram` must tell whether that is a
    /// datagram queue pair.
    pub(super) unsafe fn from_raw(
        raw: *const bindings::ib_send_wr,
        datagram: bool,
    ) -> Result<Self> {
        // SAFETY: By the function's contract.
        let (wr, op) = unsafe { (&*raw, SendOp::from_raw(raw)?) };
        let flags = SendFlags::from_bits(wr.send_flags as u32).ok_or(EINVAL)?;
        let sges = match op {
            // Clients leave the list of these unset.
            SendOp::LocalInvalidate(_) | SendOp::Register(_) => &[],
            // SAFETY: The list is part of the request.
            _ => unsafe { sge_list(wr.sg_list, wr.num_sge) }?,
        };
        let destination = if datagram && matches!(op, SendOp::Send | SendOp::SendWithImm(_)) {
            // SAFETY: A send on a datagram queue pair is the start of an `ib_ud_wr`.
            let ud = unsafe { &*raw.cast::<bindings::ib_ud_wr>() };
            if ud.ah.is_null() {
                return Err(EINVAL);
            }
            Some(Destination {
                // SAFETY: The client keeps the handle, which this device made, while it posts.
                ah: unsafe { Object::<_, Ah>::data(ud.ah) },
                qpn: ud.remote_qpn,
                qkey: ud.remote_qkey,
            })
        } else {
            None
        };
        // INVARIANT: The entries of an inline request hold kernel addresses.
        Ok(Self {
            id: 0,
            op,
            flags,
            sges,
            destination,
            inline: if flags.contains(SendFlags::INLINE) {
                sges
            } else {
                &[]
            },
        })
    }
}

impl SendOp {
    /// # Safety
    ///
    /// `raw` must be a request that a kernel client is posting.
    unsafe fn from_raw(raw: *const bindings::ib_send_wr) -> Result<Self> {
        // SAFETY: `raw` is valid, and both members of `ex` are 32-bit integers.
        let (opcode, extra) = unsafe { ((*raw).opcode, (*raw).ex.imm_data) };
        let remote = || {
            // SAFETY: Called for the opcodes whose requests are the start of an `ib_rdma_wr`.
            let wr = unsafe { &*raw.cast::<bindings::ib_rdma_wr>() };
            Remote {
                addr: wr.remote_addr,
                rkey: wr.rkey,
            }
        };
        let atomic = || {
            // SAFETY: Called for the opcodes whose requests are the start of an `ib_atomic_wr`.
            let wr = unsafe { &*raw.cast::<bindings::ib_atomic_wr>() };
            (
                Remote {
                    addr: wr.remote_addr,
                    rkey: wr.rkey,
                },
                wr.compare_add,
                wr.swap,
            )
        };

        Ok(match opcode {
            bindings::ib_wr_opcode_IB_WR_SEND => Self::Send,
            bindings::ib_wr_opcode_IB_WR_SEND_WITH_IMM => Self::SendWithImm(extra),
            bindings::ib_wr_opcode_IB_WR_SEND_WITH_INV => Self::SendWithInvalidate(extra),
            bindings::ib_wr_opcode_IB_WR_RDMA_WRITE => Self::Write(remote()),
            bindings::ib_wr_opcode_IB_WR_RDMA_WRITE_WITH_IMM => Self::WriteWithImm(remote(), extra),
            bindings::ib_wr_opcode_IB_WR_RDMA_READ => Self::Read(remote()),
            bindings::ib_wr_opcode_IB_WR_ATOMIC_FETCH_AND_ADD => {
                let (remote, addend, _) = atomic();
                Self::FetchAdd(remote, addend)
            }
            bindings::ib_wr_opcode_IB_WR_ATOMIC_CMP_AND_SWP => {
                let (remote, compare, swap) = atomic();
                Self::CompareSwap(remote, compare, swap)
            }
            bindings::ib_wr_opcode_IB_WR_LOCAL_INV => Self::LocalInvalidate(extra),
            bindings::ib_wr_opcode_IB_WR_REG_MR => {
                // SAFETY: This opcode's request is the start of an `ib_reg_wr`.
                let wr = unsafe { &*raw.cast::<bindings::ib_reg_wr>() };
                // SAFETY: The client keeps the region while it posts.
                let (iova, length) = unsafe { ((*wr.mr).iova, (*wr.mr).length) };
                let access = Access::from_raw(wr.access)?;
                Self::Register(FastRegistration {
                    key: wr.key,
                    access,
                    iova,
                    length,
                })
            }
            _ => return Err(EINVAL),
        })
    }
}

/// A kernel client's receive request.
pub struct RecvWr<'a> {
    /// Names it to a [`KernelQueue`](super::KernelQueue).
    pub id: u32,
    /// Where the data goes.
    pub sges: &'a [Sge],
}

impl<'a> RecvWr<'a> {
    /// Reads a request, which has no `id` yet.
    ///
    /// # Safety
    ///
    /// `raw` must be a request that a kernel client is posting.
    pub(super) unsafe fn from_raw(raw: &'a bindings::ib_recv_wr) -> Result<Self> {
        Ok(Self {
            id: 0,
            // SAFETY: The list is part of the request.
            sges: unsafe { sge_list(raw.sg_list, raw.num_sge) }?,
        })
    }
}
