// SPDX-License-Identifier: GPL-2.0

//! The entries of rings and their constants, as `uapi/rdma/metaroce-abi.h` describes them.

use crate::{rdma::Sge, uapi};

pub use uapi::{
    metaroce_bind as Bind, metaroce_cqe as Cqe, metaroce_recv_wqe as ReceiveWqe,
    metaroce_ring_info as RingInfo, metaroce_send_wqe as SendWqe,
};

kernel::static_assert!(size_of::<Sge>() == size_of::<uapi::metaroce_sge>());

/// Gives the values of a C enumeration their short names, and the type of the field they go in.
macro_rules! constants {
    ($enum:ident as $type:ty: $($name:ident),+ $(,)?) => {
        kernel::macros::paste! {$(
            #[doc = concat!("`METAROCE_", stringify!($name), "`.")]
            pub const $name: $type = uapi::[<$enum _METAROCE_ $name>] as $type;
        )+}
    };
}

constants! {
    metaroce_ring_flags as u32:
    RING_DOORBELL, RING_BROKEN, RING_CLOSED,
}

constants! {
    metaroce_opcode as u8:
    OP_SEND, OP_SEND_WITH_IMM, OP_SEND_WITH_INV, OP_WRITE, OP_WRITE_WITH_IMM, OP_READ,
    OP_READ_WITH_IMM, OP_COMPARE_SWAP, OP_FETCH_ADD, OP_FETCH_MIN, OP_FETCH_MAX, OP_FETCH_AND,
    OP_FETCH_OR, OP_LOCAL_INV, OP_BIND_MW, OP_ATOMIC_WRITE, OP_FLUSH,
}

constants! {
    metaroce_flush_type as u64:
    FLUSH_GLOBAL,
}

constants! {
    metaroce_wqe_flags as u16:
    WQE_FENCE, WQE_SIGNALED, WQE_SOLICITED, WQE_INLINE, WQE_COMPLETION_FENCE,
}

constants! {
    metaroce_cqe_opcode as u8:
    CQE_SEND, CQE_WRITE, CQE_READ, CQE_COMPARE_SWAP, CQE_FETCH, CQE_BIND_MW, CQE_LOCAL_INV,
    CQE_RECV, CQE_RECV_WRITE_WITH_IMM, CQE_RECV_READ_WITH_IMM, CQE_ATOMIC_WRITE, CQE_FLUSH,
}

constants! {
    metaroce_cqe_flags as u8:
    CQE_GRH, CQE_WITH_IMM, CQE_WITH_INV,
}
