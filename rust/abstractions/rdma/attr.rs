// SPDX-License-Identifier: GPL-2.0

//! Attributes of devices, ports, addresses and memory.

use crate::{
    bindings,
    error::EOPNOTSUPP, //
};
use kernel::prelude::*;

/// A global identifier. On an Ethernet port it is an IPv6 or an IPv4-mapped address.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    pub(super) fn from_raw(raw: &bindings::ib_gid) -> Self {
        // SAFETY: Every member of the union is 16 bytes of plain integers.
        Self(unsafe { raw.raw })
    }
}

c_enum! {
    /// The most payload that one packet carries.
    #[derive(Default, Ord, PartialOrd)]
    pub enum Mtu {
        /// 256 bytes.
        #[default]
        Bytes256 = bindings::ib_mtu_IB_MTU_256,
        /// 512 bytes.
        Bytes512 = bindings::ib_mtu_IB_MTU_512,
        /// 1024 bytes.
        Bytes1024 = bindings::ib_mtu_IB_MTU_1024,
        /// 2048 bytes.
        Bytes2048 = bindings::ib_mtu_IB_MTU_2048,
        /// 4096 bytes.
        Bytes4096 = bindings::ib_mtu_IB_MTU_4096,
        /// 8192 bytes. A queue pair may ask for it, but programs cannot read it from a port.
        Bytes8192 = bindings::opa_mtu_OPA_MTU_8192,
    }
}

impl Mtu {
    /// Returns the size in bytes.
    #[inline]
    pub const fn bytes(self) -> u32 {
        128 << self as u32
    }
}

c_flags! {
    /// What may be done to memory, or through a queue pair.
    pub struct Access(u32) {
        /// The device may write on behalf of local work requests.
        LOCAL_WRITE = bindings::ib_access_flags_IB_ACCESS_LOCAL_WRITE,
        /// A peer may write.
        REMOTE_WRITE = bindings::ib_access_flags_IB_ACCESS_REMOTE_WRITE,
        /// A peer may read.
        REMOTE_READ = bindings::ib_access_flags_IB_ACCESS_REMOTE_READ,
        /// A peer may use atomics.
        REMOTE_ATOMIC = bindings::ib_access_flags_IB_ACCESS_REMOTE_ATOMIC,
        /// Windows may be bound to the region.
        WINDOW_BIND = bindings::ib_access_flags_IB_ACCESS_MW_BIND,
        /// Addresses count from the first byte.
        ZERO_BASED = bindings::ib_access_flags_IB_ZERO_BASED,
        /// The region's pages are not pinned, but fetched when they are needed.
        ON_DEMAND = bindings::ib_access_flags_IB_ACCESS_ON_DEMAND,
        /// A peer may ask that its writes be made visible.
        FLUSH_GLOBAL = bindings::ib_access_flags_IB_ACCESS_FLUSH_GLOBAL,
        /// A peer may ask that they be made durable. The core refuses this for a region.
        FLUSH_PERSISTENT = bindings::ib_access_flags_IB_ACCESS_FLUSH_PERSISTENT,
    }
}

impl Access {
    /// Converts a client's flags, ignoring those that are only hints.
    pub(super) fn from_raw(flags: c_int) -> Result<Self> {
        const HINTS: u32 = bindings::ib_access_flags_IB_ACCESS_OPTIONAL
            | bindings::ib_access_flags_IB_ACCESS_HUGETLB;

        Self::from_bits(flags as u32 & !HINTS).ok_or(EOPNOTSUPP)
    }

    /// Tells whether memory with these rights can come to be written.
    pub const fn is_writable(self) -> bool {
        let writing = Self::LOCAL_WRITE.0 | Self::REMOTE_WRITE.0 | Self::REMOTE_ATOMIC.0;
        self.0 & (writing | Self::WINDOW_BIND.0) != 0
    }
}

c_enum! {
    /// Which pages of an on-demand region to prefetch, as `ibv_advise_mr(3)` describes.
    pub enum Advice {
        /// All, for reading.
        Read = bindings::ib_uverbs_advise_mr_advice_IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH,
        /// All, for writing.
        Write = bindings::ib_uverbs_advise_mr_advice_IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE,
        /// Those that the program has already.
        NoFault = bindings::ib_uverbs_advise_mr_advice_IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT,
    }
}

c_enum! {
    /// How a memory window is bound.
    pub enum WindowType {
        /// Usable through any queue pair of its domain, and rebound at will.
        One = bindings::ib_mw_type_IB_MW_TYPE_1,
        /// Tied to the queue pair that bound it, until invalidated.
        Two = bindings::ib_mw_type_IB_MW_TYPE_2,
    }
}

/// Returns the address in an entry of a port's table, with the index of its network device and
/// the cookie of that device's namespace.
///
/// # Safety
///
/// `entry` must be in a port's table, not a copy.
pub(super) unsafe fn source_address(entry: &bindings::ib_gid_attr) -> Result<(Gid, i32, u64)> {
    let rcu = kernel::sync::rcu::read_lock();
    // SAFETY: By the function's contract, and the RCU read lock is held.
    let netdev = unsafe { bindings::rdma_read_gid_attr_ndev_rcu(entry) };
    let netdev = kernel::error::from_err_ptr(netdev)?;
    // SAFETY: The RCU read lock keeps the network device alive.
    let netdev = unsafe { crate::net::NetDevice::from_raw(netdev) };
    let netns = netdev.namespace(&rcu).ok_or(ENODEV)?.cookie();
    Ok((Gid::from_raw(&entry.gid), netdev.index() as i32, netns))
}

/// An address vector: how to reach a peer.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct AhAttr {
    /// The peer's address.
    pub dgid: Gid,
    /// The local address.
    pub sgid: Gid,
    /// The index of the network device that holds `sgid`: the port's own, or one above it.
    pub ifindex: i32,
    /// The cookie of that network device's namespace.
    pub netns: u64,
    /// The IPv6 flow label.
    pub flow_label: u32,
    /// The place of `sgid` in the port's table.
    pub sgid_index: u8,
    /// The hop limit or time to live.
    pub hop_limit: u8,
    /// The traffic class or type of service.
    pub traffic_class: u8,
    /// The service level.
    pub sl: u8,
    /// The Ethernet address of the next hop, as the core resolved it.
    pub dmac: [u8; 6],
}

impl AhAttr {
    /// # Safety
    ///
    /// `raw.grh.sgid_attr` must be null or valid.
    pub(super) unsafe fn from_raw(raw: &bindings::rdma_ah_attr) -> Result<Self> {
        let (sgid, ifindex, netns) =
            // SAFETY: By the function's contract.
            unsafe { source_address(raw.grh.sgid_attr.as_ref().ok_or(EINVAL)?) }?;
        Ok(Self {
            dgid: Gid::from_raw(&raw.grh.dgid),
            sgid,
            ifindex,
            netns,
            flow_label: raw.grh.flow_label,
            sgid_index: raw.grh.sgid_index,
            hop_limit: raw.grh.hop_limit,
            traffic_class: raw.grh.traffic_class,
            sl: raw.sl,
            // SAFETY: On a RoCE port the core fills in this member of the union.
            dmac: unsafe { raw.__bindgen_anon_1.roce.dmac },
        })
    }

    pub(super) fn to_raw(self) -> bindings::rdma_ah_attr {
        bindings::rdma_ah_attr {
            grh: bindings::ib_global_route {
                dgid: bindings::ib_gid { raw: self.dgid.0 },
                flow_label: self.flow_label,
                sgid_index: self.sgid_index,
                hop_limit: self.hop_limit,
                traffic_class: self.traffic_class,
                ..Default::default()
            },
            sl: self.sl,
            port_num: super::PORT,
            ah_flags: bindings::ib_ah_flags_IB_AH_GRH as u8,
            type_: bindings::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_ROCE,
            __bindgen_anon_1: bindings::rdma_ah_attr__bindgen_ty_1 {
                roce: bindings::roce_ah_attr { dmac: self.dmac },
            },
            ..Default::default()
        }
    }
}

/// The size of a shared receive queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct SrqAttr {
    /// Work requests that it holds.
    pub max_wr: u32,
    /// Scatter entries in each.
    pub max_sge: u32,
    /// An event is raised when fewer requests than this remain. Zero disarms it.
    pub limit: u32,
}

impl SrqAttr {
    pub(super) fn from_raw(raw: &bindings::ib_srq_attr) -> Self {
        Self {
            max_wr: raw.max_wr,
            max_sge: raw.max_sge,
            limit: raw.srq_limit,
        }
    }

    pub(super) fn to_raw(self) -> bindings::ib_srq_attr {
        bindings::ib_srq_attr {
            max_wr: self.max_wr,
            max_sge: self.max_sge,
            srq_limit: self.limit,
        }
    }
}

c_flags! {
    /// Optional features of a device.
    pub struct Capabilities(u64) {
        /// `modify_qp` accepts the current state.
        CURRENT_QP_STATE = bindings::ib_device_cap_flags_IB_DEVICE_CURR_QP_STATE_MOD,
        /// The port reports becoming active.
        PORT_ACTIVE_EVENT = bindings::ib_device_cap_flags_IB_DEVICE_PORT_ACTIVE_EVENT,
        /// The device has a system image GUID.
        SYSTEM_IMAGE_GUID = bindings::ib_device_cap_flags_IB_DEVICE_SYS_IMAGE_GUID,
        /// A responder with no receive posted tells the requester so.
        RNR_NAK = bindings::ib_device_cap_flags_IB_DEVICE_RC_RNR_NAK_GEN,
        /// Shared receive queues can be resized.
        SRQ_RESIZE = bindings::ib_device_cap_flags_IB_DEVICE_SRQ_RESIZE,
        /// Memory windows of type 1.
        WINDOWS = bindings::ib_device_cap_flags_IB_DEVICE_MEM_WINDOW,
        /// Memory windows of type 2, checked against both domain and queue pair.
        WINDOWS_TYPE_2B = bindings::ib_device_cap_flags_IB_DEVICE_MEM_WINDOW_TYPE_2B,
        /// Fast registration, and local and remote invalidation.
        MEMORY_EXTENSIONS = bindings::ib_device_cap_flags_IB_DEVICE_MEM_MGT_EXTENSIONS,
        /// Flushes that make earlier writes visible.
        FLUSH_GLOBAL = bindings::ib_device_cap_flags_IB_DEVICE_FLUSH_GLOBAL,
        /// Writes of one word that land whole.
        ATOMIC_WRITE = bindings::ib_device_cap_flags_IB_DEVICE_ATOMIC_WRITE,
    }
}

c_flags! {
    /// The operations of a transport that work on on-demand regions.
    pub struct OnDemandCaps(u32) {
        /// Sends.
        SEND = bindings::ib_odp_transport_cap_bits_IB_ODP_SUPPORT_SEND,
        /// Receives from a queue pair's own queue.
        RECV = bindings::ib_odp_transport_cap_bits_IB_ODP_SUPPORT_RECV,
        /// Writes, at either end.
        WRITE = bindings::ib_odp_transport_cap_bits_IB_ODP_SUPPORT_WRITE,
        /// Reads, at either end.
        READ = bindings::ib_odp_transport_cap_bits_IB_ODP_SUPPORT_READ,
        /// Atomics, at either end.
        ATOMIC = bindings::ib_odp_transport_cap_bits_IB_ODP_SUPPORT_ATOMIC,
        /// Receives from a shared queue.
        SRQ_RECV = bindings::ib_odp_transport_cap_bits_IB_ODP_SUPPORT_SRQ_RECV,
        /// Flushes.
        FLUSH = bindings::ib_odp_transport_cap_bits_IB_ODP_SUPPORT_FLUSH,
        /// Atomic writes.
        ATOMIC_WRITE = bindings::ib_odp_transport_cap_bits_IB_ODP_SUPPORT_ATOMIC_WRITE,
    }
}

/// What a device is and how much it holds, as `ibv_query_device(3)` describes.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are those of the manual page")]
pub struct DeviceAttr {
    pub vendor_id: u32,
    pub vendor_part_id: u32,
    /// Major, minor and subminor.
    pub fw_ver: [u16; 3],
    /// The kind of adapter, as sysfs shows it. It is the first node description too.
    pub hca_type: &'static CStr,
    /// Its model, as sysfs shows it.
    pub board_id: &'static CStr,
    pub capabilities: Capabilities,
    pub rc_odp_caps: OnDemandCaps,
    pub uc_odp_caps: OnDemandCaps,
    pub ud_odp_caps: OnDemandCaps,
    pub max_qp: u32,
    pub max_wr: u32,
    pub max_sge: u32,
    pub max_cq: u32,
    pub max_cqe: u32,
    pub max_mr: u32,
    pub max_mw: u32,
    pub max_pd: u32,
    pub max_ah: u32,
    pub max_srq: u32,
    pub max_rd_atomic: u32,
    pub max_multicast_groups: u32,
    pub max_multicast_qps: u32,
    pub max_fast_reg_pages: u32,
    pub max_message: u32,
    pub gid_table_len: u32,
    pub ack_delay: u8,
}

impl DeviceAttr {
    /// Fills in the core's structure, which comes zeroed.
    pub(super) fn fill(&self, raw: &mut bindings::ib_device_attr) {
        /// The limits are signed in Linux 7.2, and unsigned from 7.3.
        fn int<T: TryFrom<u32> + Default>(value: u32) -> T {
            T::try_from(value.min(c_int::MAX.unsigned_abs())).unwrap_or_default()
        }

        raw.vendor_id = self.vendor_id;
        raw.vendor_part_id = self.vendor_part_id;
        let [major, minor, subminor] = self.fw_ver.map(u64::from);
        raw.fw_ver = (major << 32) | (minor << 16) | subminor;
        raw.device_cap_flags = self.capabilities.bits();
        raw.kernel_cap_flags = u64::from(
            bindings::ib_kernel_cap_flags_IBK_ALLOW_USER_UNREG
                | bindings::ib_kernel_cap_flags_IBK_LOCAL_DMA_LKEY
                | bindings::ib_kernel_cap_flags_IBK_ON_DEMAND_PAGING,
        );
        raw.odp_caps.general_caps = bindings::ib_odp_general_cap_bits_IB_ODP_SUPPORT.into();
        raw.odp_caps.per_transport_caps.rc_odp_caps = self.rc_odp_caps.bits();
        raw.odp_caps.per_transport_caps.uc_odp_caps = self.uc_odp_caps.bits();
        raw.odp_caps.per_transport_caps.ud_odp_caps = self.ud_odp_caps.bits();
        raw.max_mr_size = u64::MAX;
        raw.page_size_cap = 0xffff_f000;
        raw.max_qp = int(self.max_qp);
        raw.max_qp_wr = int(self.max_wr);
        raw.max_send_sge = int(self.max_sge);
        raw.max_recv_sge = int(self.max_sge);
        raw.max_sge_rd = int(self.max_sge);
        raw.max_cq = int(self.max_cq);
        raw.max_cqe = int(self.max_cqe);
        raw.max_mr = int(self.max_mr);
        raw.max_mw = int(self.max_mw);
        raw.max_pd = int(self.max_pd);
        raw.max_ah = int(self.max_ah);
        raw.max_srq = int(self.max_srq);
        raw.max_srq_wr = int(self.max_wr);
        raw.max_srq_sge = int(self.max_sge);
        raw.max_qp_rd_atom = int(self.max_rd_atomic);
        raw.max_qp_init_rd_atom = int(self.max_rd_atomic);
        raw.max_res_rd_atom = int(self.max_rd_atomic.saturating_mul(self.max_qp));
        raw.atomic_cap = bindings::ib_atomic_cap_IB_ATOMIC_HCA;
        raw.max_mcast_grp = int(self.max_multicast_groups);
        raw.max_mcast_qp_attach = int(self.max_multicast_qps);
        raw.max_total_mcast_qp_attach = int(self
            .max_multicast_groups
            .saturating_mul(self.max_multicast_qps));
        raw.max_fast_reg_page_list_len = self.max_fast_reg_pages;
        raw.max_pkeys = 1;
        raw.local_ca_ack_delay = self.ack_delay;
    }
}

/// The changing attributes of a port.
#[derive(Clone, Copy, Debug)]
pub struct PortAttr {
    /// Whether the port can carry traffic.
    pub active: bool,
    /// The largest MTU whose packets fit the link.
    pub mtu: Mtu,
    /// Datagrams that were dropped for their Q_Key.
    pub qkey_violations: u64,
}
