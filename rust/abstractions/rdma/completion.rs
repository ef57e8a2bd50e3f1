// SPDX-License-Identifier: GPL-2.0

//! Completions of kernel clients.

use crate::bindings;
use kernel::prelude::*;

c_enum! {
    /// How a request ended. User space uses the same numbers.
    #[derive(Default)]
    pub enum WcStatus {
        /// It succeeded.
        #[default]
        Success = bindings::ib_wc_status_IB_WC_SUCCESS,
        /// The message does not fit.
        LocalLength = bindings::ib_wc_status_IB_WC_LOC_LEN_ERR,
        /// The request is malformed.
        LocalQpOperation = bindings::ib_wc_status_IB_WC_LOC_QP_OP_ERR,
        /// A local key does not cover the data.
        LocalProtection = bindings::ib_wc_status_IB_WC_LOC_PROT_ERR,
        /// The queue pair is in the error state.
        Flushed = bindings::ib_wc_status_IB_WC_WR_FLUSH_ERR,
        /// A window could not be bound, or a key registered or invalidated.
        WindowBind = bindings::ib_wc_status_IB_WC_MW_BIND_ERR,
        /// The peer's response made no sense.
        BadResponse = bindings::ib_wc_status_IB_WC_BAD_RESP_ERR,
        /// The peer's write with immediate data broke a protection rule.
        LocalAccess = bindings::ib_wc_status_IB_WC_LOC_ACCESS_ERR,
        /// The peer found the request invalid.
        RemoteInvalidRequest = bindings::ib_wc_status_IB_WC_REM_INV_REQ_ERR,
        /// The remote key does not allow it.
        RemoteAccess = bindings::ib_wc_status_IB_WC_REM_ACCESS_ERR,
        /// The peer could not carry it out.
        RemoteOperation = bindings::ib_wc_status_IB_WC_REM_OP_ERR,
        /// The peer did not answer.
        RetryExceeded = bindings::ib_wc_status_IB_WC_RETRY_EXC_ERR,
        /// The peer never became ready.
        RnrRetryExceeded = bindings::ib_wc_status_IB_WC_RNR_RETRY_EXC_ERR,
        /// A response came too late.
        ResponseTimeout = bindings::ib_wc_status_IB_WC_RESP_TIMEOUT_ERR,
        /// Anything else.
        General = bindings::ib_wc_status_IB_WC_GENERAL_ERR,
    }
}

c_enum! {
    /// What a completed request did. User space uses the same numbers, and has no `Register`.
    #[derive(Default)]
    pub enum WcOpcode {
        /// Any send.
        #[default]
        Send = bindings::ib_wc_opcode_IB_WC_SEND,
        /// Any write.
        Write = bindings::ib_wc_opcode_IB_WC_RDMA_WRITE,
        /// A read.
        Read = bindings::ib_wc_opcode_IB_WC_RDMA_READ,
        /// A compare and swap.
        CompareSwap = bindings::ib_wc_opcode_IB_WC_COMP_SWAP,
        /// A fetch and add.
        FetchAdd = bindings::ib_wc_opcode_IB_WC_FETCH_ADD,
        /// The binding of a window.
        BindWindow = bindings::ib_wc_opcode_IB_WC_BIND_MW,
        /// A local invalidation.
        LocalInvalidate = bindings::ib_wc_opcode_IB_WC_LOCAL_INV,
        /// A fast registration.
        Register = bindings::ib_wc_opcode_IB_WC_REG_MR,
        /// A receive that took a send.
        Receive = bindings::ib_wc_opcode_IB_WC_RECV,
        /// A receive that took a write's immediate data.
        ReceiveWriteWithImm = bindings::ib_wc_opcode_IB_WC_RECV_RDMA_WITH_IMM,
    }
}

c_flags! {
    /// What a completion carries.
    pub struct WcFlags(u32) {
        /// The buffer starts with 40 bytes of network header.
        GRH = bindings::ib_wc_flags_IB_WC_GRH,
        /// [`Completion::extra`] is immediate data.
        WITH_IMM = bindings::ib_wc_flags_IB_WC_WITH_IMM,
        /// [`Completion::extra`] is a key that was invalidated.
        WITH_INVALIDATE = bindings::ib_wc_flags_IB_WC_WITH_INVALIDATE,
    }
}

/// What a kernel client is told of a request that has ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Completion {
    /// How the request ended.
    pub status: WcStatus,
    /// What it did.
    pub opcode: WcOpcode,
    /// What else is present.
    pub flags: WcFlags,
    /// The length of the message.
    pub byte_len: u32,
    /// Immediate data in network byte order, or an invalidated key.
    pub extra: u32,
    /// The queue pair that sent a datagram.
    pub src_qp: u32,
    /// With [`WcFlags::GRH`], whether the header is that of IPv4.
    pub ipv4: bool,
    /// The VLAN that a datagram came by.
    pub vlan: Option<u16>,
}

impl Completion {
    pub(super) fn to_raw(self, wr_id: u64, qp: *mut bindings::ib_qp) -> bindings::ib_wc {
        let mut raw = bindings::ib_wc {
            qp,
            status: self.status as u32,
            opcode: self.opcode as u32,
            byte_len: self.byte_len,
            src_qp: self.src_qp,
            port_num: super::PORT,
            ..Default::default()
        };
        let mut flags = self.flags.bits();
        if self.flags.contains(WcFlags::GRH) {
            flags |= bindings::ib_wc_flags_IB_WC_WITH_NETWORK_HDR_TYPE;
            raw.network_hdr_type = if self.ipv4 {
                bindings::rdma_network_type_RDMA_NETWORK_IPV4
            } else {
                bindings::rdma_network_type_RDMA_NETWORK_IPV6
            } as u8;
        }
        if let Some(vlan) = self.vlan {
            flags |= bindings::ib_wc_flags_IB_WC_WITH_VLAN;
            raw.vlan_id = vlan;
        }
        raw.__bindgen_anon_1.wr_id = wr_id;
        raw.ex.imm_data = self.extra;
        raw.wc_flags = flags as c_int;
        raw
    }
}
