// SPDX-License-Identifier: GPL-2.0

//! Which of a device's netdevs have an address, and which lead to a peer.

use super::{
    interfaces::Interface,
    routes,
    Flow,
    Origin,
    Ports, //
};
use core::{
    net::Ipv6Addr,
    ptr, //
};
use kernel::sync::{
    atomic::Relaxed,
    rcu, //
};
use metaroce_abstractions::net::Mac;
use metaroce_transport::{psp, settings::Framing};

/// The most netdevs above one plane that are asked for a route. A trunk may have thousands.
const MAX_CANDIDATES: usize = 8;

/// These work in any context with interrupts on.
impl Ports {
    pub(super) fn owns(&self, interface: &Interface) -> bool {
        ptr::eq(&*interface.plane.ports, self)
    }

    /// The plane that is the netdev of `flow`, or lies below it.
    pub(crate) fn plane_of(&self, flow: &Flow) -> Option<u8> {
        let rcu = rcu::read_lock();
        let network = self.network(flow.netns, &rcu)?;
        let interface = network.demux.interfaces.get(flow.ifindex, &rcu)?;
        self.owns(&interface).then_some(interface.plane.index)
    }

    /// The index of a netdev of the device that has `address`, and the cookie of its namespace.
    /// There is none if several tenants have the address.
    pub(crate) fn interface_with(&self, address: Ipv6Addr) -> Option<(u32, u64)> {
        let rcu = rcu::read_lock();
        let mut found = None;
        for network in self.home(&rcu).into_iter().chain(self.networks.iter(&rcu)) {
            let interfaces = &network.demux.interfaces;
            let mut holders = (interfaces.iter(&rcu).map(|(_, it)| it))
                .filter(|it| self.owns(it) && it.netdev.has_address(address, &rcu));
            let Some(first) = holders.next() else {
                continue;
            };
            let this = (first.ifindex, network.netns);
            if *found.get_or_insert(this) != this
                || !holders.all(|it| it.serves(Some(&first), address, &rcu))
            {
                return None;
            }
        }
        found
    }

    /// Whether packets that arrive as `flow` can be for an address of the netdev `own`.
    pub(crate) fn delivers(&self, flow: &Flow, own: u32) -> bool {
        let rcu = rcu::read_lock();
        self.network(flow.netns, &rcu).is_some_and(|network| {
            let get = |ifindex| network.demux.interfaces.get(ifindex, &rcu);
            get(flow.ifindex)
                .is_some_and(|it| it.serves(get(own).as_deref(), flow.destination, &rcu))
        })
    }

    /// The Ethernet address of the netdev of `flow`.
    pub(crate) fn mac(&self, flow: &Flow) -> Option<Mac> {
        let rcu = rcu::read_lock();
        let network = self.network(flow.netns, &rcu)?;
        Some(network.namespace.device(flow.ifindex, &rcu)?.mac())
    }

    /// The most bytes that a packet on `flow` may have, if the destination is on this host or
    /// can be reached through the flow's netdev. That includes a CRC, even where PSP replaces it.
    pub(crate) fn route_mtu(&self, flow: &Flow) -> Option<u32> {
        let rcu = rcu::read_lock();
        let network = self.network(flow.netns, &rcu)?;
        let namespace = &network.namespace;
        if flow.encapsulation.framing() != Framing::Udp {
            let mtu = namespace.device(flow.ifindex, &rcu)?.mtu();
            return mtu.checked_sub(flow.encapsulation.header_len() as u32);
        }
        let choice = routes::choose(namespace, flow, self.steering(flow), &rcu).ok()?;
        let expansion = if self.is_encrypted() {
            psp::EXPANSION
        } else {
            0
        };
        let limit = choice.route.payload_limit(&rcu).saturating_sub(expansion);
        choice.as_asked.then_some(limit)
    }

    /// The netdev by which `flow` can cross `plane`: its own if that is on the plane, or else one
    /// in its namespace that has a route to its destination. It must [serve](Interface::serves)
    /// the flow.
    pub(crate) fn exit(&self, flow: &Flow, plane: u8) -> Option<u32> {
        let rcu = rcu::read_lock();
        let network = self.network(flow.netns, &rcu)?;
        let interfaces = &network.demux.interfaces;
        let is_on_plane =
            |it: &Interface| self.owns(it) && it.plane.index == plane && it.vrf != it.ifindex;
        let own = interfaces.get(flow.ifindex, &rcu);
        if own.is_some_and(|own| is_on_plane(&own)) {
            return Some(flow.ifindex);
        }
        let candidates = interfaces
            .iter(&rcu)
            .filter(|(_, it)| is_on_plane(it) && it.serves(own.as_deref(), flow.source, &rcu));
        let mut candidates = candidates.map(|(ifindex, _)| ifindex).take(MAX_CANDIDATES);
        candidates.find(|&ifindex| self.route_mtu(&Flow { ifindex, ..*flow }).is_some())
    }

    /// The VLAN under which the RDMA core will find the GID that a datagram is for. That is not the
    /// one that it arrived on if it came by another plane.
    pub(crate) fn vlan_of(&self, origin: &Origin) -> Option<u16> {
        let (rcu, flow) = (rcu::read_lock(), &origin.flow);
        let network = self.network(flow.netns, &rcu)?;
        let interfaces = &network.demux.interfaces;
        let arrival = interfaces.get(flow.ifindex, &rcu)?;
        if arrival.netdev.has_address(flow.destination, &rcu) {
            return origin.vlan;
        }
        let holder = arrival.plane.client.netdev_of(flow.destination);
        let holder = holder.and_then(|netdev| interfaces.get(netdev.index(), &rcu));
        holder.map_or(origin.vlan, |holder| holder.vlan)
    }

    /// Has a failed plane's GIDs removed if they hide the GID that a request arrived for, and tells
    /// whether they do.
    ///
    /// A listener gets the first GID with the request's address, and rdma_cm refuses the request if
    /// the netdev of that has no route back. Removing GIDs disturbs the programs that use them, so
    /// it waits for such a request.
    pub(crate) fn withdraw_hiding_gids(&self, origin: &Origin) -> Option<()> {
        let (rcu, flow) = (rcu::read_lock(), &origin.flow);
        let network = self.network(flow.netns, &rcu)?;
        let interfaces = &network.demux.interfaces;
        let arrival = interfaces.get(flow.ifindex, &rcu)?;
        let netdev = arrival.plane.client.netdev_of(flow.destination)?;
        let first = interfaces.get(netdev.index(), &rcu)?;
        let back = Flow {
            ifindex: first.ifindex,
            ..origin.reply()
        };
        let hides = *first.netdev == *netdev
            && self.owns(&first)
            && first.vlan == arrival.vlan
            && !first.plane.netdev.is_up()
            && arrival.plane.netdev.is_up()
            && arrival.netdev.has_address(flow.destination, &rcu)
            && self.route_mtu(&back).is_none();
        hides.then_some(())?;
        (self.withdrawn.get(usize::from(first.plane.index))?).store(true, Relaxed);
        first.plane.client.planes_changed();
        Some(())
    }
}
