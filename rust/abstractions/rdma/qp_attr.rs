// SPDX-License-Identifier: GPL-2.0

//! Attributes of queue pairs.

use super::{
    Access,
    AhAttr,
    Mtu, //
};
use crate::{
    bindings,
    error::EOPNOTSUPP, //
};
use kernel::prelude::*;

c_enum! {
    /// The service that a queue pair gives.
    pub enum QpType {
        /// Queue pair 1, which carries management datagrams.
        Gsi = bindings::ib_qp_type_IB_QPT_GSI,
        /// Reliable connection.
        Rc = bindings::ib_qp_type_IB_QPT_RC,
        /// Unreliable connection.
        Uc = bindings::ib_qp_type_IB_QPT_UC,
        /// Unreliable datagram.
        Ud = bindings::ib_qp_type_IB_QPT_UD,
        /// Whatever the driver defines.
        Driver = bindings::ib_qp_type_IB_QPT_DRIVER,
    }
}

c_enum! {
    /// The state of a queue pair.
    #[derive(Default)]
    pub enum QpState {
        /// As created.
        #[default]
        Reset = bindings::ib_qp_state_IB_QPS_RESET,
        /// Receives may be posted.
        Init = bindings::ib_qp_state_IB_QPS_INIT,
        /// Ready to receive.
        Rtr = bindings::ib_qp_state_IB_QPS_RTR,
        /// Ready to send.
        Rts = bindings::ib_qp_state_IB_QPS_RTS,
        /// The send queue is draining or drained.
        Sqd = bindings::ib_qp_state_IB_QPS_SQD,
        /// The send queue has failed.
        Sqe = bindings::ib_qp_state_IB_QPS_SQE,
        /// Failed: every request is flushed.
        Error = bindings::ib_qp_state_IB_QPS_ERR,
    }
}

/// The sizes of a queue pair's queues.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct QpCap {
    /// Requests that the send queue holds.
    pub max_send_wr: u32,
    /// Requests that the receive queue holds.
    pub max_recv_wr: u32,
    /// Gather entries in a send.
    pub max_send_sge: u32,
    /// Scatter entries in a receive.
    pub max_recv_sge: u32,
    /// Bytes in an inline send.
    pub max_inline_data: u32,
}

impl QpCap {
    fn from_raw(raw: &bindings::ib_qp_cap) -> Self {
        Self {
            max_send_wr: raw.max_send_wr,
            max_recv_wr: raw.max_recv_wr,
            max_send_sge: raw.max_send_sge,
            max_recv_sge: raw.max_recv_sge,
            max_inline_data: raw.max_inline_data,
        }
    }

    pub(super) fn fill(&self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.max_send_wr;
        raw.max_recv_wr = self.max_recv_wr;
        raw.max_send_sge = self.max_send_sge;
        raw.max_recv_sge = self.max_recv_sge;
        raw.max_inline_data = self.max_inline_data;
    }
}

/// What is fixed when a queue pair is created.
#[derive(Clone, Copy, Debug)]
pub struct QpInit {
    /// Its service.
    pub qp_type: QpType,
    /// Its sizes.
    pub cap: QpCap,
    /// Whether every send completes, signalled or not.
    pub signal_all: bool,
    /// The number given with `IB_QP_CREATE_SOURCE_QPN`.
    pub source_qpn: Option<u32>,
}

impl QpInit {
    pub(super) fn from_raw(raw: &bindings::ib_qp_init_attr) -> Result<Self> {
        const SOURCE_QPN: u32 = bindings::ib_qp_create_flags_IB_QP_CREATE_SOURCE_QPN as u32;

        if raw.create_flags & !SOURCE_QPN != 0 || !raw.rwq_ind_tbl.is_null() {
            return Err(EOPNOTSUPP);
        }
        Ok(Self {
            qp_type: QpType::from_raw(raw.qp_type).ok_or(EOPNOTSUPP)?,
            cap: QpCap::from_raw(&raw.cap),
            signal_all: raw.sq_sig_type == bindings::ib_sig_type_IB_SIGNAL_ALL_WR,
            source_qpn: (raw.create_flags & SOURCE_QPN != 0).then_some(raw.source_qpn),
        })
    }

    pub(super) fn fill(&self, raw: &mut bindings::ib_qp_init_attr) {
        self.cap.fill(&mut raw.cap);
        raw.qp_type = self.qp_type as u32;
        raw.sq_sig_type = if self.signal_all {
            bindings::ib_sig_type_IB_SIGNAL_ALL_WR
        } else {
            bindings::ib_sig_type_IB_SIGNAL_REQ_WR
        };
    }
}

c_flags! {
    /// The attributes that one `modify_qp` call sets.
    pub struct QpMask(u32) {
        /// [`QpAttr::state`].
        STATE = bindings::ib_qp_attr_mask_IB_QP_STATE,
        /// [`QpAttr::current_state`].
        CUR_STATE = bindings::ib_qp_attr_mask_IB_QP_CUR_STATE,
        /// [`QpAttr::notify_drained`].
        EN_SQD_ASYNC_NOTIFY = bindings::ib_qp_attr_mask_IB_QP_EN_SQD_ASYNC_NOTIFY,
        /// [`QpAttr::access`].
        ACCESS_FLAGS = bindings::ib_qp_attr_mask_IB_QP_ACCESS_FLAGS,
        /// The partition, which has been checked to be the only one.
        PKEY_INDEX = bindings::ib_qp_attr_mask_IB_QP_PKEY_INDEX,
        /// The port, which has been checked to be the only one.
        PORT = bindings::ib_qp_attr_mask_IB_QP_PORT,
        /// [`QpAttr::qkey`].
        QKEY = bindings::ib_qp_attr_mask_IB_QP_QKEY,
        /// [`QpAttr::av`].
        AV = bindings::ib_qp_attr_mask_IB_QP_AV,
        /// [`QpAttr::path_mtu`].
        PATH_MTU = bindings::ib_qp_attr_mask_IB_QP_PATH_MTU,
        /// [`QpAttr::timeout`].
        TIMEOUT = bindings::ib_qp_attr_mask_IB_QP_TIMEOUT,
        /// [`QpAttr::retry_cnt`].
        RETRY_CNT = bindings::ib_qp_attr_mask_IB_QP_RETRY_CNT,
        /// [`QpAttr::rnr_retry`].
        RNR_RETRY = bindings::ib_qp_attr_mask_IB_QP_RNR_RETRY,
        /// [`QpAttr::rq_psn`].
        RQ_PSN = bindings::ib_qp_attr_mask_IB_QP_RQ_PSN,
        /// [`QpAttr::max_rd_atomic`].
        MAX_QP_RD_ATOMIC = bindings::ib_qp_attr_mask_IB_QP_MAX_QP_RD_ATOMIC,
        /// An alternate path, which the core refuses on an Ethernet port.
        ALT_PATH = bindings::ib_qp_attr_mask_IB_QP_ALT_PATH,
        /// [`QpAttr::min_rnr_timer`].
        MIN_RNR_TIMER = bindings::ib_qp_attr_mask_IB_QP_MIN_RNR_TIMER,
        /// [`QpAttr::sq_psn`].
        SQ_PSN = bindings::ib_qp_attr_mask_IB_QP_SQ_PSN,
        /// [`QpAttr::max_dest_rd_atomic`].
        MAX_DEST_RD_ATOMIC = bindings::ib_qp_attr_mask_IB_QP_MAX_DEST_RD_ATOMIC,
        /// The migration state, which means nothing without an alternate path.
        PATH_MIG_STATE = bindings::ib_qp_attr_mask_IB_QP_PATH_MIG_STATE,
        /// New queue sizes.
        CAP = bindings::ib_qp_attr_mask_IB_QP_CAP,
        /// [`QpAttr::dest_qp_num`].
        DEST_QPN = bindings::ib_qp_attr_mask_IB_QP_DEST_QPN,
    }
}

/// The attributes of a queue pair that change. Those that a call does not set are zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct QpAttr {
    /// The state to enter; in a query, the present one.
    pub state: QpState,
    /// The state that the caller believes it is in.
    pub current_state: QpState,
    /// Whether to raise an event once the send queue has drained.
    pub notify_drained: bool,
    /// In a query, whether the send queue is still draining.
    pub draining: bool,
    /// What the peer may do.
    pub access: Access,
    /// The key that datagrams must carry.
    pub qkey: u32,
    /// How to reach the peer.
    pub av: AhAttr,
    /// The payload of a full packet.
    pub path_mtu: Mtu,
    /// The acknowledgment timeout is 4.096 us times two to this power. At most 31.
    pub timeout: u8,
    /// Retries after a timeout. At most 7.
    pub retry_cnt: u8,
    /// Retries when the receiver is not ready. At most 7, which means for ever.
    pub rnr_retry: u8,
    /// The encoded wait to ask of a peer when not ready. At most 31.
    pub min_rnr_timer: u8,
    /// The first sequence number expected.
    pub rq_psn: u32,
    /// The first sequence number sent.
    pub sq_psn: u32,
    /// Reads and atomics that may be outstanding to the peer.
    pub max_rd_atomic: u8,
    /// Reads and atomics that the peer may have outstanding.
    pub max_dest_rd_atomic: u8,
    /// The peer's queue pair.
    pub dest_qp_num: u32,
}

impl QpAttr {
    /// Takes over the attributes of `new` that `mask` names.
    pub fn update(&mut self, new: &Self, mask: QpMask) {
        macro_rules! take {
            ($($flag:ident => $field:ident),*) => {
                $(if mask.contains(QpMask::$flag) {
                    self.$field = new.$field;
                })*
            };
        }
        take!(
            STATE => state, CUR_STATE => current_state, EN_SQD_ASYNC_NOTIFY => notify_drained,
            ACCESS_FLAGS => access, QKEY => qkey, AV => av, PATH_MTU => path_mtu,
            TIMEOUT => timeout, RETRY_CNT => retry_cnt, RNR_RETRY => rnr_retry,
            MIN_RNR_TIMER => min_rnr_timer, RQ_PSN => rq_psn, SQ_PSN => sq_psn,
            MAX_QP_RD_ATOMIC => max_rd_atomic, MAX_DEST_RD_ATOMIC => max_dest_rd_atomic,
            DEST_QPN => dest_qp_num
        );
    }

    /// Converts and checks the attributes that `mask` names. The others may hold anything.
    ///
    /// # Safety
    ///
    /// If `mask` has [`QpMask::AV`], `raw.ah_attr.grh.sgid_attr` must be null or valid.
    pub(super) unsafe fn from_raw(raw: &bindings::ib_qp_attr, mask: QpMask) -> Result<Self> {
        let mut attr = Self::default();
        attr.update(&Self::scalars(raw), mask);

        if mask.contains(QpMask::STATE) {
            attr.state = QpState::from_raw(raw.qp_state).ok_or(EINVAL)?;
        }
        if mask.contains(QpMask::CUR_STATE) {
            attr.current_state = QpState::from_raw(raw.cur_qp_state).ok_or(EINVAL)?;
        }
        if mask.contains(QpMask::ACCESS_FLAGS) {
            attr.access = Access::from_raw(raw.qp_access_flags)?;
        }
        if mask.contains(QpMask::PATH_MTU) {
            attr.path_mtu = Mtu::from_raw(raw.path_mtu).ok_or(EINVAL)?;
        }
        if mask.contains(QpMask::AV) {
            // SAFETY: By the function's contract.
            attr.av = unsafe { AhAttr::from_raw(&raw.ah_attr) }?;
        }

        let valid = attr.timeout.max(attr.min_rnr_timer) <= 31
            && attr.retry_cnt.max(attr.rnr_retry) <= 7
            && (!mask.contains(QpMask::PORT) || raw.port_num == super::PORT)
            && (!mask.contains(QpMask::PKEY_INDEX) || raw.pkey_index == 0);
        valid.then_some(attr).ok_or(EINVAL)
    }

    fn scalars(raw: &bindings::ib_qp_attr) -> Self {
        Self {
            notify_drained: raw.en_sqd_async_notify != 0,
            qkey: raw.qkey,
            timeout: raw.timeout,
            retry_cnt: raw.retry_cnt,
            rnr_retry: raw.rnr_retry,
            min_rnr_timer: raw.min_rnr_timer,
            rq_psn: raw.rq_psn,
            sq_psn: raw.sq_psn,
            max_rd_atomic: raw.max_rd_atomic,
            max_dest_rd_atomic: raw.max_dest_rd_atomic,
            dest_qp_num: raw.dest_qp_num,
            ..Self::default()
        }
    }

    pub(super) fn to_raw(self) -> bindings::ib_qp_attr {
        bindings::ib_qp_attr {
            qp_state: self.state as u32,
            cur_qp_state: self.state as u32,
            en_sqd_async_notify: self.notify_drained.into(),
            sq_draining: self.draining.into(),
            qp_access_flags: self.access.bits() as c_int,
            qkey: self.qkey,
            ah_attr: self.av.to_raw(),
            path_mtu: self.path_mtu as u32,
            timeout: self.timeout,
            retry_cnt: self.retry_cnt,
            rnr_retry: self.rnr_retry,
            min_rnr_timer: self.min_rnr_timer,
            rq_psn: self.rq_psn,
            sq_psn: self.sq_psn,
            max_rd_atomic: self.max_rd_atomic,
            max_dest_rd_atomic: self.max_dest_rd_atomic,
            dest_qp_num: self.dest_qp_num,
            port_num: super::PORT,
            ..Default::default()
        }
    }
}
