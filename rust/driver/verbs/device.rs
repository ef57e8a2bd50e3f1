// SPDX-License-Identifier: GPL-2.0

//! A device: one verbs port over one or more planes.

use super::{
    gids::{self, Gids},
    link::Devices,
    qp::QueuePair,
};
use crate::{
    counters::{self, Counter, PortCounter},
    limits::{self, Quotas},
    memory::{self, Ah, PagingUsers, Pd},
    net,
    qp::{Doorbells, QueuePairs},
    queue::{self, Wake},
};
use core::net::Ipv6Addr;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, ArcBorrow,
    },
};
use metaroce_abstractions::{
    net::NetDevice,
    rdma::{
        self,
        Capabilities,
        DeviceAttr,
        Mtu,
        OnDemandCaps,
        PortAttr,
        PortCounters,
        Udata, //
    },
    uapi,
    work::{
        Context,
        Work, //
    },
};

/// Programs take 0 and 0xffffff for rxe. This one is locally administered, so no vendor has it.
const VENDOR_ID: u32 = 0x02_0000 | uapi::METAROCE_DRIVER_ID;

#[pin_data]
pub(crate) struct Device {
    pub(crate) ib: rdma::Handle,
    pub(crate) quotas: Quotas,
    pub(crate) ports: Arc<net::Ports>,
    pub(crate) qps: Arc<QueuePairs>,
    pub(super) doorbells: Doorbells,
    devices: Arc<Devices>,
    gids: Gids,
    /// Tells the core of changes to the planes, which cannot be done under the RTNL lock.
    #[pin]
    report: Work<Device>,
    /// What the core was last told: the index of the port's network device, and its state.
    reported_netdev: Atomic<u32>,
    reported_active: Atomic<bool>,
}

impl Device {
    /// Creates and registers a device whose first plane is `netdev`.
    pub(crate) fn create(
        module: &'static ThisModule,
        name: &CStr,
        netdev: &NetDevice,
        devices: Arc<Devices>,
    ) -> Result<Arc<Self>> {
        // Not the usual ff:fe in the middle, which would give rxe on this link the same GUID.
        let ([a, b, c, d, e, f], [.., high, low]) = (netdev.mac(), VENDOR_ID.to_be_bytes());
        let ib = rdma::NewDevice::new(netdev, [a ^ 2, b, c, high, low, d, e, f])?;
        let qps = QueuePairs::new()?;
        let handle = ib.handle();
        let device = try_pin_init!(Self {
            ib: handle,
            quotas: Quotas::new()?,
            ports: qps.shared.ports.clone(),
            doorbells: Doorbells::new(&qps)?,
            qps,
            devices,
            gids: Gids::new(),
            report <- Work::new(Context::Process),
            reported_netdev: Atomic::new(netdev.index()),
            reported_active: Atomic::new(netdev.is_up()),
        });
        let device = Arc::pin_init(device, GFP_KERNEL)?;

        Self::connect(&device, netdev).inspect_err(|_| rdma::Operations::removed(&*device))?;
        ib.register(module, name, device.clone())?;
        // The core could not be told of anything that happened until now.
        device.report.schedule();
        Ok(device)
    }

    fn connect(this: &Arc<Self>, netdev: &NetDevice) -> Result {
        this.report.attach(this.clone(), Self::report)?;
        this.ports.attach(this.clone())?;
        this.ports.add_plane(netdev)
    }

    /// Queues the device's removal.
    pub(crate) fn remove(&self) {
        // This fails only during removal, or during registration, after which `report` checks
        // again.
        let _ = self.ib.unregister_queued();
    }

    fn report(this: ArcBorrow<'_, Self>) {
        let Some(first) = this.ports.first() else {
            return this.remove();
        };
        // This fails for want of memory, or during removal. Any later change makes up for it.
        let _ = this.gids.update(&this.ib, &this.ports);
        if this.reported_netdev.load(Relaxed) != first.index() && this.ib.set_netdev(&first).is_ok()
        {
            this.reported_netdev.store(first.index(), Relaxed);
        }
        let active = this.is_active();
        if this.reported_active.load(Relaxed) != active && this.ib.port_changed(active).is_ok() {
            this.reported_active.store(active, Relaxed);
            if !active {
                this.qps.shared.counters.inc(PortCounter::LinkDowned);
            }
        }
    }

    fn is_active(&self) -> bool {
        self.ports.ready() != 0
    }
}

impl AsRef<Quotas> for Device {
    fn as_ref(&self) -> &Quotas {
        &self.quotas
    }
}

impl AsRef<Arc<PagingUsers>> for Device {
    fn as_ref(&self) -> &Arc<PagingUsers> {
        &self.devices.paging
    }
}

impl Wake for Device {
    fn wake(&self, qp_num: u32) {
        self.qps.wake(qp_num);
    }
}

impl net::Client for Device {
    fn receive(&self, batch: &mut net::Batch<'_>) {
        self.qps.receive(batch);
    }

    fn planes_changed(&self) {
        self.report.schedule();
    }

    fn netdev_of(&self, address: Ipv6Addr) -> Option<ARef<NetDevice>> {
        Some(self.ib.find_gid(rdma::Gid(address.octets())).ok()?.netdev)
    }
}

impl rdma::Operations for Device {
    type Pd = Pd;
    type Ah = Ah;
    type Mr = memory::Region;
    type Mw = memory::Window;
    type Cq = queue::Cq;
    type Srq = queue::Srq;
    type Qp = QueuePair;

    const DRIVER_ID: u32 = uapi::METAROCE_DRIVER_ID;
    const ABI_VERSION: u32 = uapi::METAROCE_ABI_VERSION;
    const COUNTERS: &'static [&'static CStr] = &counters::NAMES;
    const COUNTERS_ON_PORT: usize = counters::ON_PORT;
    const ATTR: DeviceAttr = DeviceAttr {
        vendor_id: VENDOR_ID,
        vendor_part_id: 1,
        // The version of MetaRoCE, then that of the interface to the provider.
        fw_ver: [1, 0, uapi::METAROCE_ABI_VERSION as u16],
        hca_type: c"metaroce",
        board_id: c"software",
        capabilities: Capabilities::CURRENT_QP_STATE
            .union(Capabilities::PORT_ACTIVE_EVENT)
            .union(Capabilities::SYSTEM_IMAGE_GUID)
            .union(Capabilities::RNR_NAK)
            .union(Capabilities::SRQ_RESIZE)
            .union(Capabilities::WINDOWS)
            .union(Capabilities::WINDOWS_TYPE_2B)
            .union(Capabilities::MEMORY_EXTENSIONS)
            .union(Capabilities::FLUSH_GLOBAL)
            .union(Capabilities::ATOMIC_WRITE),
        rc_odp_caps: OnDemandCaps::SEND
            .union(OnDemandCaps::RECV)
            .union(OnDemandCaps::SRQ_RECV)
            .union(OnDemandCaps::WRITE)
            .union(OnDemandCaps::READ)
            .union(OnDemandCaps::ATOMIC)
            .union(OnDemandCaps::FLUSH)
            .union(OnDemandCaps::ATOMIC_WRITE),
        // Nothing sends an unreliable message again, so one that arrives for a missing page is lost.
        uc_odp_caps: OnDemandCaps::SEND,
        ud_odp_caps: OnDemandCaps::SEND,
        max_qp: limits::MAX_QP,
        max_wr: limits::MAX_WR,
        max_sge: limits::MAX_SGE,
        max_cq: limits::MAX_CQ,
        max_cqe: limits::MAX_CQE,
        max_mr: limits::MAX_MR,
        max_mw: limits::MAX_MW,
        max_pd: limits::MAX_PD,
        max_ah: limits::MAX_AH,
        max_srq: limits::MAX_SRQ,
        max_rd_atomic: limits::MAX_RD_ATOMIC,
        max_multicast_groups: limits::MAX_MULTICAST_GROUPS,
        max_multicast_qps: limits::MAX_MULTICAST_QPS,
        max_fast_reg_pages: limits::MAX_FAST_PAGES,
        max_message: limits::MAX_MESSAGE,
        gid_table_len: gids::TABLE_LEN as u32,
        // 4.096 us << 12 is 17 ms: a softirq can be put off for a few ticks.
        ack_delay: 12,
    };

    fn query_port(&self) -> PortAttr {
        let room = self.ports.mtu().saturating_sub(self.ports.overhead());
        let mut sizes = [
            Mtu::Bytes4096,
            Mtu::Bytes2048,
            Mtu::Bytes1024,
            Mtu::Bytes512,
        ]
        .into_iter();
        let mtu = sizes
            .find(|mtu| mtu.bytes() <= room)
            .unwrap_or(Mtu::Bytes256);
        PortAttr {
            active: self.is_active(),
            mtu,
            qkey_violations: self.qps.shared.counters.get(Counter::DropQkey),
        }
    }

    fn netdev(&self) -> Option<ARef<NetDevice>> {
        self.gids.netdev(&self.ports)
    }

    fn gid_removed(&self) {
        self.report.schedule();
    }

    fn counter(&self, index: usize) -> u64 {
        self.qps.shared.counters.read(index)
    }

    fn port_counters(&self) -> PortCounters {
        self.qps.shared.counters.of_port()
    }

    fn open(&self, udata: &mut Udata<'_>) -> Result {
        udata.read::<()>()?;
        udata.respond(&uapi::metaroce_alloc_context_resp {
            max_tags: limits::MAX_TAGS,
            max_paths: limits::MAX_PATHS,
            max_inline_data: limits::MAX_INLINE,
            ..Default::default()
        })
    }

    fn removed(&self) {
        self.devices.remove(self);
        self.ports.close();
        self.report.shutdown();
    }
}
