// SPDX-License-Identifier: GPL-2.0

//! A device's planes and their state (7.5.2), as the data path reads them.
//!
//! Only the [registry](super::registry) changes them.

use super::{
    interfaces::Services,
    network::{
        Network,
        Networks, //
    },
    psp::{
        Psp,
        TenantId, //
    },
    registry,
    routes::Steering,
    source_routes::SourceRoutes,
    Batch,
    Encapsulation,
    Flow,
    Membership, //
};
use crate::counters::Counters;
use core::net::Ipv6Addr;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        rcu,
        Arc,
        ArcBorrow,
        Mutex, //
    }, //
};
use metaroce_abstractions::{
    net::NetDevice,
    sync::RcuCell, //
};
use metaroce_transport::{
    auto::Protocol,
    framing,
    settings::{PSP_PORT, ROCE_PORT},
    Settings,
};

/// The most planes of a device: one for each bit of an ack's active port set.
pub(crate) const MAX_PLANES: usize = 16;

/// The device that a [`Ports`] belongs to.
pub(crate) trait Client: Send + Sync {
    /// Takes packets, in softirq context and under RCU.
    fn receive(&self, batch: &mut Batch<'_>);

    /// Learns that a plane came, went or changed. So may the netdevs above it have, and their
    /// addresses. It must not sleep.
    fn planes_changed(&self);

    /// The netdev of the first GID that is `address`. It must not sleep.
    fn netdev_of(&self, address: Ipv6Addr) -> Option<ARef<NetDevice>>;
}

/// A netdev that carries a device's packets.
pub(super) struct Plane {
    pub(super) index: u8,
    /// The cookie of the netdev's namespace. It ceases to be a plane if it leaves that.
    pub(super) netns: u64,
    pub(super) netdev: ARef<NetDevice>,
    /// The link's speed, or zero while it is unknown.
    pub(super) mbps: Atomic<u32>,
    pub(super) ports: Arc<Ports>,
    pub(super) client: Arc<dyn Client>,
}

/// A device's way to the network. Unless they say otherwise, its methods work in any context.
#[pin_data]
pub(crate) struct Ports {
    pub(super) counters: Arc<Counters>,
    /// The namespace of the planes, while there are any.
    pub(super) home: RcuCell<Network>,
    pub(super) networks: Arc<Networks>,
    pub(super) planes: [RcuCell<Plane>; MAX_PLANES],
    /// Set from [`Self::attach`] to [`Self::close`].
    #[pin]
    pub(super) client: Mutex<Option<Arc<dyn Client>>>,
    present: Atomic<u32>,
    ready: Atomic<u32>,
    pub(super) drained: Atomic<u32>,
    /// For each plane, whether its GIDs are to stay out of the table until its link is back.
    pub(super) withdrawn: [Atomic<bool>; MAX_PLANES],
    /// Whether a netdev above a plane has ever been in a VRF.
    pub(super) had_tenant: Atomic<bool>,
    gbps: Atomic<u32>,
    generation: Atomic<u32>,
    udp_port: Atomic<u32>,
    /// Whether the device or any of its profiles may use RoCEv2.
    roce: Atomic<bool>,
    /// Of the layer-2 encapsulation, or zero.
    ether_type: Atomic<u32>,
    /// Zero if switches do not trim.
    trim_dscp: Atomic<u32>,
    source_routes: SourceRoutes,
    encrypted: Atomic<bool>,
    /// Whether the protocol or the encapsulation is one that PSP cannot carry.
    pub(super) defies_psp: Atomic<bool>,
    #[pin]
    pub(crate) psp: Psp,
}

impl Ports {
    /// Creates ports with no plane, and the default settings.
    pub(crate) fn new(counters: Arc<Counters>) -> Result<Arc<Self>> {
        let networks = registry::networks()?;
        let ports = try_pin_init!(Self {
            counters,
            home: RcuCell::new(),
            networks,
            planes: [const { RcuCell::new() }; MAX_PLANES],
            client <- new_mutex!(None, "Ports::client"),
            present: Atomic::new(0),
            ready: Atomic::new(0),
            drained: Atomic::new(0),
            withdrawn: [const { Atomic::new(false) }; MAX_PLANES],
            had_tenant: Atomic::new(false),
            gbps: Atomic::new(0),
            generation: Atomic::new(0),
            udp_port: Atomic::new(0),
            roce: Atomic::new(false),
            ether_type: Atomic::new(0),
            trim_dscp: Atomic::new(0),
            source_routes: SourceRoutes::new(),
            encrypted: Atomic::new(false),
            defies_psp: Atomic::new(false),
            psp <- Psp::new(),
        });
        let ports: Arc<Self> = Arc::pin_init(ports, GFP_KERNEL)?;
        ports.apply(&Settings::DEFAULT, false);
        Ok(ports)
    }

    /// Names the device, which must come before its first plane. May sleep.
    pub(crate) fn attach(self: &Arc<Self>, client: Arc<dyn Client>) -> Result {
        *self.client.lock() = Some(client);
        self.psp.start(self)
    }

    pub(super) fn apply(&self, settings: &Settings, roce: bool) {
        let ether_type = settings.framing().ether_type().unwrap_or(0);
        self.udp_port.store(settings.udp_port, Relaxed);
        self.roce.store(roce, Relaxed);
        self.ether_type.store(ether_type.into(), Relaxed);
        self.trim_dscp.store(settings.trim_dscp, Relaxed);
        self.source_routes.apply(settings);
        let obstacle = settings.obstacle_to_psp();
        self.defies_psp.store(obstacle.is_some(), Relaxed);
        self.encrypted.store(settings.is_encrypted(), Relaxed);
    }

    /// Whether a plane that is up has a routable address that `netdev` has too.
    fn has_stand_in(&self, netdev: &NetDevice) -> bool {
        let rcu = rcu::read_lock();
        let mut routable = (netdev.addresses(&rcu)).filter(|it| !it.is_unicast_link_local());
        routable.any(|address| {
            let mut planes = self.planes(&rcu);
            planes.any(|plane| plane.netdev.is_up() && plane.netdev.has_address(address, &rcu))
        })
    }

    /// Works the sets of planes out again.
    pub(super) fn refresh(&self) {
        let drained = self.drained.load(Relaxed);
        let (mut present, mut ready, mut mbps) = (0, 0, 0u32);
        for plane in self.planes(&rcu::read_lock()) {
            let bit = 1 << plane.index;
            present |= bit;
            if plane.netdev.is_up() && drained & bit == 0 {
                ready |= bit;
                mbps = mbps.saturating_add(plane.mbps.load(Relaxed));
            }
        }
        for (plane, withdrawn) in (0..).zip(&self.withdrawn) {
            match self.netdev(plane).filter(|netdev| !netdev.is_up()) {
                None => withdrawn.store(false, Relaxed),
                // The core can use no GID of a link that was taken down, yet it may come first.
                Some(netdev) if !netdev.lacks_carrier() && self.has_stand_in(&netdev) => {
                    withdrawn.store(true, Relaxed)
                }
                Some(_) => {}
            }
        }
        self.present.store(present, Relaxed);
        self.drained.store(drained & present, Relaxed);
        self.ready.store(ready, Relaxed);
        self.gbps.store(mbps.div_ceil(1000), Relaxed);
        self.generation
            .store(self.generation().wrapping_add(1), Release);
    }

    #[inline]
    pub(super) fn home<'a>(&'a self, rcu: &'a rcu::Guard) -> Option<ArcBorrow<'a, Network>> {
        self.home.get(rcu)
    }

    /// The namespace with the cookie `netns`, if it has an interface.
    #[inline]
    pub(super) fn network<'a>(
        &'a self,
        netns: u64,
        rcu: &'a rcu::Guard,
    ) -> Option<ArcBorrow<'a, Network>> {
        let home = self.home(rcu).filter(|home| home.netns == netns);
        home.or_else(|| self.networks.get(netns, rcu))
    }

    pub(super) fn planes<'a>(
        &'a self,
        rcu: &'a rcu::Guard,
    ) -> impl Iterator<Item = ArcBorrow<'a, Plane>> {
        self.planes.iter().filter_map(|plane| plane.get(rcu))
    }

    #[inline]
    fn udp_port(&self) -> u16 {
        self.udp_port.load(Relaxed) as u16
    }

    /// Whether the device sends and takes nothing but PSP.
    #[inline]
    pub(crate) fn is_encrypted(&self) -> bool {
        self.encrypted.load(Relaxed)
    }

    /// What carries `protocol` over UDP. It asks for the `tenant` only if that is PSP.
    #[inline]
    pub(crate) fn udp(
        &self,
        protocol: Protocol,
        tenant: impl FnOnce() -> TenantId,
    ) -> Encapsulation {
        match protocol {
            Protocol::MetaRoce if self.is_encrypted() => Encapsulation::Psp(tenant()),
            Protocol::MetaRoce => Encapsulation::Udp,
            Protocol::RoceV2 => Encapsulation::Roce,
        }
    }

    /// The most that a plane must carry beside a payload.
    pub(crate) fn overhead(&self) -> u32 {
        framing::overhead(self.source_routes() != 0, self.is_encrypted())
    }

    /// Whether the device takes plaintext that is sent to that UDP port, if it takes any.
    #[inline]
    pub(super) fn receives_on(&self, port: u16) -> bool {
        port == self.udp_port() || (port == ROCE_PORT && self.roce.load(Relaxed))
    }

    pub(super) fn services(&self) -> Services {
        Services {
            udp_port: self.udp_port(),
            roce: self.roce.load(Relaxed),
            psp: self.is_encrypted(),
            ether_type: Some(self.ether_type.load(Relaxed) as u16).filter(|&it| it != 0),
        }
    }

    /// Whether `dscp` is the one that switches give to the packets that they trim.
    pub(super) fn means_trimmed(&self, dscp: u8) -> bool {
        dscp != 0 && u32::from(dscp) == self.trim_dscp.load(Relaxed)
    }

    #[inline]
    pub(super) fn steering(&self, flow: &Flow) -> Steering {
        Steering {
            udp_port: match flow.encapsulation {
                Encapsulation::Roce => ROCE_PORT,
                Encapsulation::Psp(_) => PSP_PORT,
                _ => self.udp_port(),
            },
            mark: self.source_routes.mark(flow.port),
        }
    }

    /// How many source routes lead to each peer, or zero for ordinary routing.
    pub(crate) fn source_routes(&self) -> u8 {
        self.source_routes.count() as u8
    }

    /// The source port that stands for `port` on a source route. With none, that is `port`.
    #[inline]
    pub(crate) fn pin(&self, port: u16, route: u8) -> u16 {
        self.source_routes.pin(port, route)
    }

    /// One bit for each plane.
    #[inline]
    pub(crate) fn present(&self) -> u16 {
        self.present.load(Relaxed) as u16
    }

    /// One bit for each plane that is up and not drained.
    #[inline]
    pub(crate) fn ready(&self) -> u16 {
        self.ready.load(Relaxed) as u16
    }

    /// One bit for each plane that is drained.
    pub(crate) fn drained(&self) -> u16 {
        self.drained.load(Relaxed) as u16
    }

    /// Whether the GIDs of `plane` are to stay out of the table.
    pub(crate) fn is_withdrawn(&self, plane: u8) -> bool {
        (self.withdrawn.get(usize::from(plane))).is_some_and(|it| it.load(Relaxed))
            && self.netdev(plane).is_some_and(|netdev| !netdev.is_up())
    }

    /// Whether there is more than one plane.
    #[inline]
    pub(crate) fn is_multi_plane(&self) -> bool {
        self.present().count_ones() > 1
    }

    /// The sum of the ready planes' speeds in Gb/s, rounded up. Zero if it is unknown.
    #[inline]
    pub(crate) fn gbps(&self) -> u16 {
        self.gbps.load(Relaxed).try_into().unwrap_or(u16::MAX)
    }

    /// A number that changes whenever a plane does.
    #[inline]
    pub(crate) fn generation(&self) -> u32 {
        self.generation.load(Acquire)
    }

    /// The netdev of a plane.
    pub(crate) fn netdev(&self, plane: u8) -> Option<ARef<NetDevice>> {
        let rcu = rcu::read_lock();
        let plane = self.planes.get(usize::from(plane))?.get(&rcu)?;
        Some(plane.netdev.clone())
    }

    /// The netdev of the lowest plane.
    pub(crate) fn first(&self) -> Option<ARef<NetDevice>> {
        let rcu = rcu::read_lock();
        let plane = self.planes(&rcu).next()?;
        Some(plane.netdev.clone())
    }

    /// The least MTU of the planes, or zero if there is none.
    pub(crate) fn mtu(&self) -> u32 {
        let rcu = rcu::read_lock();
        let least = self.planes(&rcu).map(|plane| plane.netdev.mtu()).min();
        least.unwrap_or(0)
    }

    /// The bytes for the destination of `flow` that wait in this host's queues.
    pub(crate) fn backlog(&self, flow: &Flow) -> Option<u32> {
        let rcu = rcu::read_lock();
        Some(self.network(flow.netns, &rcu)?.send_buffer(flow)?.queued())
    }

    /// Receives a multicast group on the lowest plane, until the result is dropped. Takes the RTNL.
    pub(crate) fn join(&self, group: Ipv6Addr) -> Result<Membership> {
        let netdev = self.first().ok_or(ENODEV)?;
        let namespace = netdev.with_namespace(Ok)?;
        Membership::new(&namespace, netdev.index(), group)
    }
}
