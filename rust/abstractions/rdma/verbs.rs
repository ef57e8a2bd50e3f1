// SPDX-License-Identifier: GPL-2.0

//! What a driver implements: one trait for each kind of object.
//!
//! A method may sleep unless it says otherwise. A [`Udata`] is present exactly when the caller is a
//! program, and such an object is never given a kernel client's calls, nor the reverse.

use super::{
    Access,
    Advice,
    AhAttr,
    CqEvents,
    Details,
    DeviceAttr,
    FastRegion,
    Gid,
    KernelQueue,
    PortAttr,
    PortCounters,
    QpAttr,
    QpCap,
    QpEvents,
    QpInit,
    QpMask,
    RecvWr,
    SendWr,
    Sge,
    SrqAttr,
    SrqEvents,
    Udata,
    UserMemory,
    WindowType, //
};
use crate::net::NetDevice;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    }, //
};

/// A device.
pub trait Operations: Send + Sync + Sized + 'static {
    /// Its protection domains.
    type Pd: ProtectionDomain<Self>;
    /// Its address handles.
    type Ah: AddressHandle<Self>;
    /// Its memory regions.
    type Mr: MemoryRegion<Self>;
    /// Its memory windows.
    type Mw: MemoryWindow<Self>;
    /// Its completion queues.
    type Cq: CompletionQueue<Self>;
    /// Its shared receive queues.
    type Srq: SharedReceiveQueue<Self>;
    /// Its queue pairs.
    type Qp: QueuePair<Self>;

    /// The number by which a provider library recognises the driver. Not zero.
    const DRIVER_ID: u32;
    /// The version of the interface to that library.
    const ABI_VERSION: u32;
    /// What the device can do.
    const ATTR: DeviceAttr;
    /// The names of the port's counters, and then of the device's.
    const COUNTERS: &'static [&'static CStr];
    /// How many of them are the port's.
    const COUNTERS_ON_PORT: usize;

    /// Returns the state of the port.
    fn query_port(&self) -> PortAttr;

    /// Returns the network device whose addresses, with those of the devices above it, the core
    /// puts in the port's table. Must not sleep.
    fn netdev(&self) -> Option<ARef<NetDevice>>;

    /// Learns that an entry is leaving the port's table, which is locked.
    fn gid_removed(&self);

    /// Returns the counter that has the place `index` in [`Self::COUNTERS`].
    fn counter(&self, index: usize) -> u64;

    /// Returns the counters that every InfiniBand port has.
    fn port_counters(&self) -> PortCounters;

    /// Answers a program that opens the device.
    fn open(&self, udata: &mut Udata<'_>) -> Result;

    /// Tells that the device is gone, or that it failed to register. Its objects are all destroyed.
    fn removed(&self);
}

/// A protection domain.
pub trait ProtectionDomain<D: Operations>: Send + Sync + Sized + 'static {
    /// Creates one.
    fn create(device: &Arc<D>) -> Result<Arc<Self>>;

    /// Prefetches a range of one of its on-demand regions: before returning if `wait`.
    fn advise(&self, range: &Sge, advice: Advice, wait: bool) -> Result;
}

/// An address handle. Dropping it destroys it; a kernel client may do that in any context.
pub trait AddressHandle<D: Operations>: Send + Sync + Sized + 'static {
    /// Creates one. Must not sleep unless there is `udata`.
    fn create(pd: &Arc<D::Pd>, attr: AhAttr, udata: Option<&mut Udata<'_>>) -> Result<Self>;

    /// Returns the address. Must not sleep.
    fn query(&self) -> AhAttr;
}

/// What `ibv_rereg_mr(3)` changes.
pub struct RegionChange<'a, Pd> {
    /// The domain to move to.
    pub pd: Option<&'a Arc<Pd>>,
    /// The new rights.
    pub access: Option<Access>,
    /// The new memory.
    pub memory: Option<UserMemory<'a>>,
}

/// A memory region. Dropping it deregisters it.
pub trait MemoryRegion<D: Operations>: Send + Sync + Sized + 'static {
    /// Registers memory of the calling program.
    fn register(pd: &Arc<D::Pd>, memory: UserMemory<'_>, access: Access) -> Result<Self>;

    /// Creates a kernel client's region for fast registration. The upper 24 bits of its key must be
    /// unique in the domain, and not zero.
    fn create_fast(pd: &Arc<D::Pd>, region: Arc<FastRegion>) -> Result<Self>;

    /// Returns the local and remote key that it was created with.
    fn key(&self) -> u32;

    /// Changes a program's region, but not its key. Changes nothing if it fails.
    fn reregister(&mut self, change: RegionChange<'_, D::Pd>) -> Result;

    /// Prepares to be dropped, or refuses to.
    fn retire(&self) -> Result;
}

/// A memory window. Dropping it deallocates it.
pub trait MemoryWindow<D: Operations>: Send + Sync + Sized + 'static {
    /// Creates an unbound window.
    fn create(pd: &Arc<D::Pd>, kind: WindowType) -> Result<Self>;

    /// Returns the key that it was created with.
    fn key(&self) -> u32;
}

/// A completion queue. The entries of a kernel client's are kept by this crate: see [`KernelQueue`].
pub trait CompletionQueue<D: Operations>: Send + Sync + Sized + 'static {
    /// Creates a queue of at least `entries` entries, which is between 1 and the device's limit.
    fn create(
        device: &Arc<D>,
        entries: u32,
        events: CqEvents,
        udata: Option<&mut Udata<'_>>,
    ) -> Result<Arc<Self>>;

    /// Returns how many entries a program's queue holds.
    fn capacity(&self) -> u32;

    /// Gives a program's queue room for at least `entries`, which is bounded as at creation.
    fn resize(&self, entries: u32, udata: &mut Udata<'_>) -> Result;

    /// Destroys the queue. No queue pair uses it any more.
    fn destroy(&self);
}

/// A shared receive queue.
pub trait SharedReceiveQueue<D: Operations>: Send + Sync + Sized + 'static {
    /// Creates one.
    fn create(
        device: &Arc<D>,
        pd: &Arc<D::Pd>,
        attr: SrqAttr,
        events: SrqEvents,
        udata: Option<&mut Udata<'_>>,
    ) -> Result<Arc<Self>>;

    /// Changes its limit, the size of a program's queue, or both.
    fn modify(
        &self,
        max_wr: Option<u32>,
        limit: Option<u32>,
        udata: Option<&mut Udata<'_>>,
    ) -> Result;

    /// Returns its true size, and its limit.
    fn query(&self) -> SrqAttr;

    /// Adds a kernel client's request, as [`QueuePair::post_kernel_recv`] does.
    fn post_kernel_recv(&self, wr: &RecvWr<'_>) -> Result;

    /// Tells that a program has added requests to its ring.
    fn doorbell(&self) -> Result;

    /// Destroys the queue. No queue pair uses it any more.
    fn destroy(&self);
}

/// What a queue pair is made of.
pub struct CreateQp<'a, D: Operations> {
    /// Its fixed attributes.
    pub init: QpInit,
    /// Its protection domain.
    pub pd: &'a Arc<D::Pd>,
    /// Where sends complete.
    pub send_cq: &'a Arc<D::Cq>,
    /// Where receives complete.
    pub recv_cq: &'a Arc<D::Cq>,
    /// Where receives come from, if it has no queue of its own.
    pub srq: Option<&'a Arc<D::Srq>>,
    /// Where its asynchronous events go.
    pub events: QpEvents,
    /// For a kernel client, what takes the completions of its sends and of its receives.
    pub kernel: Option<[&'a Arc<KernelQueue>; 2]>,
}

/// A queue pair.
pub trait QueuePair<D: Operations>: Send + Sync + Sized + 'static {
    /// Creates one, and returns it with its true sizes.
    fn create(
        device: &Arc<D>,
        parts: CreateQp<'_, D>,
        udata: Option<&mut Udata<'_>>,
    ) -> Result<(Arc<Self>, QpCap)>;

    /// Returns the 24-bit number that the core knows it by.
    fn number(&self) -> u32;

    /// Sets the attributes that `mask` names.
    fn modify(
        this: &Arc<Self>,
        attr: &QpAttr,
        mask: QpMask,
        udata: Option<&mut Udata<'_>>,
    ) -> Result;

    /// Returns its attributes.
    fn query(&self) -> (QpAttr, QpInit);

    /// Adds a kernel client's send request. Called with interrupts off and its [`KernelQueue`]
    /// locked. A program's requests do not pass here: see [`Self::send_doorbell`].
    fn post_kernel_send(&self, wr: &SendWr<'_, D::Ah>) -> Result;

    /// Adds a kernel client's receive request, likewise.
    fn post_kernel_recv(&self, wr: &RecvWr<'_>) -> Result;

    /// Tells that a program has added requests to its send ring.
    fn send_doorbell(this: &Arc<Self>) -> Result;

    /// Tells that a program has added requests to its receive ring.
    fn recv_doorbell(this: &Arc<Self>) -> Result;

    /// Joins a multicast group. The core has checked the address and the queue pair's type.
    fn attach_multicast(this: &Arc<Self>, group: Gid) -> Result;

    /// Leaves a multicast group.
    fn detach_multicast(&self, group: Gid) -> Result;

    /// Adds to what `rdma res show qp -dd` prints.
    fn describe(&self, details: &mut Details<'_>) -> Result;

    /// Destroys the queue pair. Afterwards it touches neither its queues nor any memory region.
    fn destroy(&self);
}
