// SPDX-License-Identifier: GPL-2.0

//! The netdevs that devices send and receive on: the planes, and all that is stacked on them.
//!
//! A macvlan or a VLAN may be in a container's namespace, and any netdev in a VRF. Each of those
//! needs sockets of its own, which are open for as long as it has an interface.

use super::{
    demux::Demux,
    network::{
        Network,
        Networks, //
    },
    ports::Plane, //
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
        rcu,
        Arc, //
    }, //
};
use metaroce_abstractions::{
    error::EADDRINUSE,
    net::{
        EthernetListener,
        Namespace,
        NetDevice,
        UdpListener, //
    }, //
};
use metaroce_transport::settings::{PSP_PORT, ROCE_PORT};

/// The most namespaces with an interface. A container can make more of both.
const MAX_NETWORKS: usize = 1024;

/// A plane, or a netdev above one. It is replaced when any of this changes.
pub(super) struct Interface {
    pub(super) netdev: ARef<NetDevice>,
    pub(super) ifindex: u32,
    /// The index of its VRF, or zero.
    pub(super) vrf: u32,
    /// The VLAN that the RDMA core takes its GIDs to be in.
    pub(super) vlan: Option<u16>,
    /// Whether it is the loopback device or a VRF, whose packets are those of other netdevs.
    pub(super) is_proxy: bool,
    /// Whether it is in another namespace than its plane.
    pub(super) is_foreign: bool,
    pub(super) plane: Arc<Plane>,
    /// The last [update](Interfaces::update) that found it.
    seen: Atomic<u32>,
}

impl Interface {
    /// Whether the traffic of an `address` of `own`, which is `None` if it is no interface any
    /// more, may use this netdev. Planes can each have a VRF; other VRFs are tenants'.
    pub(super) fn serves(&self, own: Option<&Self>, address: Ipv6Addr, rcu: &rcu::Guard) -> bool {
        let is_plane = |it: &Self| *it.netdev == *it.plane.netdev;
        let may_cross = match own {
            Some(own) if own.vrf == self.vrf => return true,
            Some(own) => is_plane(own) && is_plane(self),
            // It may have been a tenant's.
            None if self.plane.ports.had_tenant.load(Relaxed) => false,
            None => self.vrf == 0 || is_plane(self),
        };
        may_cross && self.netdev.has_address(address, rcu)
    }
}

/// What a device receives.
#[derive(Clone, Copy)]
pub(super) struct Services {
    /// MetaRoCE's. Datagram queue pairs use UDP whatever the encapsulation.
    pub(super) udp_port: u16,
    pub(super) roce: bool,
    /// The others stay open beside it, so that plaintext is counted.
    pub(super) psp: bool,
    pub(super) ether_type: Option<u16>,
}

/// What a listener receives.
#[derive(Clone, Copy, PartialEq)]
enum Service {
    Udp { port: u16, vrf: u32 },
    EtherType(u16),
}

/// An open service of a namespace, which its devices share.
struct Listener {
    network: Arc<Network>,
    service: Service,
    /// The last [update](Interfaces::update) that needed it.
    seen: u32,
    _udp: Option<UdpListener<Demux>>,
    _ethernet: Option<Pin<KBox<EthernetListener<Demux>>>>,
}

/// Every interface, with the namespaces and listeners that they need.
pub(super) struct Interfaces {
    /// What the data path reads of `networks`.
    published: Arc<Networks>,
    networks: KVec<Arc<Network>>,
    interfaces: KVec<(Arc<Interface>, Arc<Network>)>,
    listeners: KVec<Listener>,
    updates: u32,
}

impl Interfaces {
    pub(super) fn new(published: Arc<Networks>) -> Self {
        Self {
            published,
            networks: KVec::new(),
            interfaces: KVec::new(),
            listeners: KVec::new(),
            updates: 0,
        }
    }

    pub(super) fn contains(&self, netdev: &NetDevice) -> bool {
        self.interfaces.iter().any(|(it, _)| *it.netdev == *netdev)
    }

    /// Serves `planes` and the netdevs above them, and nothing else. It waits until the data path
    /// has let go of the rest. What cannot be served now is tried again the next time.
    pub(super) fn update<'a>(&mut self, planes: impl Iterator<Item = &'a Arc<Plane>> + Clone) {
        self.updates = self.updates.wrapping_add(1);
        // A plane may itself be above another, and must not count as part of that.
        for plane in planes.clone() {
            let _ = self.serve(plane, &plane.netdev);
        }
        for plane in planes {
            for upper in plane.netdev.uppers().unwrap_or_default() {
                let _ = self.serve(plane, &upper);
            }
        }

        let now = self.updates;
        self.listeners.retain(|listener| listener.seen == now);
        self.interfaces.retain(|(interface, network)| {
            let keep = interface.seen.load(Relaxed) == now;
            if !keep {
                network.demux.interfaces.remove(interface.ifindex);
            }
            keep
        });
        self.networks.retain(|network| {
            let keep = (network.demux.interfaces.find(0, &rcu::read_lock())).is_some();
            if !keep {
                self.published.remove(network);
            }
            keep
        });
    }

    /// Opens what `netdev` needs to receive `services`, until the next update.
    pub(super) fn listen(
        &mut self,
        netdev: &NetDevice,
        services: Services,
    ) -> Result<Arc<Network>> {
        let namespace = netdev.namespace(&rcu::read_lock()).ok_or(ENODEV)?;
        let network = self.network(namespace)?;
        let (port, vrf) = (services.udp_port, netdev.vrf(&rcu::read_lock()));
        for port in [Some(port), services.psp.then_some(PSP_PORT)]
            .into_iter()
            .flatten()
        {
            self.open(&network, Service::Udp { port, vrf })
                .inspect_err(|error| pr_warn!("cannot open UDP port {port}: {error:?}\n"))?;
        }
        if let Some(ether_type) = services.ether_type {
            self.open(&network, Service::EtherType(ether_type))?;
        }
        if services.roce {
            let port = ROCE_PORT;
            self.open(&network, Service::Udp { port, vrf }).inspect_err(|&error| match error {
                EADDRINUSE => pr_warn!(
                    "cannot use RoCEv2: UDP port {port} is in use, by an rxe device or another socket\n"
                ),
                _ => pr_warn!("cannot open UDP port {port}: {error:?}\n"),
            })?;
        }
        Ok(network)
    }

    /// Makes `netdev` an interface of `plane`, unless this update has given it to another.
    fn serve(&mut self, plane: &Arc<Plane>, netdev: &NetDevice) -> Result {
        let services = plane.ports.services();
        let network = match self.listen(netdev, services) {
            // A container that has RoCEv2's port in use can still have MetaRoCE.
            Err(EADDRINUSE) if services.roce => self.listen(
                netdev,
                Services {
                    roce: false,
                    ..services
                },
            ),
            result => result,
        }?;
        let (table, ifindex) = (&network.demux.interfaces, netdev.index());

        let rcu = rcu::read_lock();
        let vrf = netdev.vrf(&rcu);
        let vlan = (netdev.vlan_id()).or_else(|| netdev.first_lower(&rcu)?.vlan_id());
        if let Some(old) = table.get(ifindex, &rcu) {
            let same = *old.netdev == *netdev && (old.vrf, old.vlan) == (vrf, vlan);
            if old.seen.load(Relaxed) == self.updates || (same && Arc::ptr_eq(&old.plane, plane)) {
                old.seen.store(self.updates, Relaxed);
                return Ok(());
            }
        }
        drop(rcu);

        if vrf != 0 && vrf != ifindex && *netdev != *plane.netdev {
            plane.ports.had_tenant.store(true, Relaxed);
        }
        let interface = Interface {
            netdev: netdev.into(),
            ifindex,
            vrf,
            vlan,
            is_proxy: vrf == ifindex || netdev == network.namespace.loopback(),
            is_foreign: network.netns != plane.netns,
            plane: plane.clone(),
            seen: Atomic::new(self.updates),
        };
        let interface = Arc::new(interface, GFP_KERNEL)?;
        self.interfaces.reserve(1, GFP_KERNEL)?;
        let old = table.remove(ifindex);
        if let Some(old) = &old {
            self.interfaces
                .retain(|(it, _)| !core::ptr::eq(&**it, &**old));
        }
        table.publish(ifindex, interface.clone())?;
        Ok(self
            .interfaces
            .push((interface, network.clone()), GFP_KERNEL)?)
    }

    fn network(&mut self, namespace: Namespace) -> Result<Arc<Network>> {
        if let Some(network) = self.networks.iter().find(|it| it.namespace == namespace) {
            return Ok(network.clone());
        }
        if self.networks.len() >= MAX_NETWORKS {
            return Err(ENOSPC);
        }
        let network = Network::new(namespace)?;
        self.networks.reserve(1, GFP_KERNEL)?;
        self.published.insert(&network)?;
        self.networks.push(network.clone(), GFP_KERNEL)?;
        Ok(network)
    }

    fn open(&mut self, network: &Arc<Network>, service: Service) -> Result {
        let is_here = |listener: &Listener| Arc::ptr_eq(&listener.network, network);
        let mut listeners = self.listeners.iter_mut();
        if let Some(listener) = listeners.find(|it| is_here(it) && it.service == service) {
            listener.seen = self.updates;
            return Ok(());
        }

        let (namespace, demux) = (&network.namespace, &network.demux);
        let (udp, ethernet) = match service {
            Service::Udp { port, vrf } => {
                // The sockets outside all VRFs overlap with those in each.
                let overlaps = |listener: &Listener| match listener.service {
                    Service::Udp { port: p, vrf: v } => p == port && (v == 0 || vrf == 0),
                    Service::EtherType(_) => false,
                };
                if !self.listeners.iter().any(|it| is_here(it) && overlaps(it)) {
                    UdpListener::<Demux>::check_unused(namespace, vrf, port)?;
                }
                (Some(UdpListener::new(namespace, vrf, port, demux)?), None)
            }
            Service::EtherType(ether_type) => {
                let listener = EthernetListener::new(namespace, ether_type, demux);
                (None, Some(KBox::pin_init(listener, GFP_KERNEL)?))
            }
        };
        let listener = Listener {
            network: network.clone(),
            service,
            seen: self.updates,
            _udp: udp,
            _ethernet: ethernet,
        };
        Ok(self.listeners.push(listener, GFP_KERNEL)?)
    }
}
