// SPDX-License-Identifier: GPL-2.0

//! The ways to a connection's peer (spec 7.5).
//!
//! Several pairs of addresses are a path each. A single pair is a path through every plane that
//! has a route to the peer. With source routes, each of those counts once for each route.

use super::{address::Addresses, transmit};
use crate::net::{mac_address, Encapsulation, Flow, Ports, TenantId, MAX_PLANES};
use core::net::Ipv6Addr;
use kernel::prelude::*;
use metaroce_abstractions::{alloc::Account, error::ENETUNREACH, net::Mac, rdma::AhAttr};
use metaroce_transport::{
    auto::Protocol,
    framing::{CRC_LEN, MAX_PAYLOAD_HEADER},
    settings::Framing,
    Address, Class, Config, Nanos, Path, Steering, MAX_PATHS,
};

/// How often a busy connection looks for routes that came or went with no change to a plane.
const REFRESH_INTERVAL: Nanos = 100_000_000;

/// The most that a packet has beside its payload.
const OVERHEAD: u32 = (MAX_PAYLOAD_HEADER + CRC_LEN) as u32;

/// The same in RoCEv2: the BTH, a RETH, an immediate and the ICRC.
const ROCE_OVERHEAD: u32 = 12 + 16 + 4 + CRC_LEN as u32;

const ECT_0: u8 = 2;

/// Over IPv6, a hop limit above this marks a retransmission (spec 4.6).
const MAX_HOP_LIMIT: u8 = 127;

#[derive(Clone, Copy, Default)]
struct Route {
    /// With the class for data, and no source port.
    flow: Flow,
    plane: u8,
    source_route: Option<u8>,
    /// The most bytes in one of its packets, as of the last refresh.
    mtu: u32,
}

/// The paths of a connection. Each keeps its index while it is unusable.
pub(super) struct Paths {
    routes: [Route; MAX_PATHS],
    usable: [Option<Path>; MAX_PATHS],
    count: usize,
    framing: Framing,
    protocol: Protocol,
    /// That of its first addresses when it was made. It uses no other's keys.
    pub(super) tenant: TenantId,
    /// The payload of a full packet.
    payload: u32,
    data_dscp: u32,
    ack_class: u8,
    /// The [generation](Ports::generation) of the last refresh, and the time of the next.
    refreshed: (u32, Nanos),
}

/// The Ethernet address of the peer: the one in a link-local GID, or else the one resolved for it.
fn peer_mac(av: &AhAttr) -> Option<Mac> {
    match av.dgid.0 {
        [0xfe, 0x80, .., a, b, c, 0xff, 0xfe, d, e, f] => Some([a ^ 2, b, c, d, e, f]),
        _ => Some(av.dmac).filter(|mac| *mac != Mac::default()),
    }
}

/// The source addresses of this end's packets and of the peer's.
pub(super) fn ends(av: &AhAttr, framing: Framing, ports: &Ports) -> [Address; 2] {
    if framing == Framing::Udp {
        return [av.sgid.0, av.dgid.0];
    }
    [ports.mac(&flow_to(av, 0)), peer_mac(av)].map(|mac| mac_address(mac.unwrap_or_default()))
}

/// The flow that an address vector describes, over UDP and with no source port.
pub(super) fn flow_to(av: &AhAttr, dscp: u32) -> Flow {
    Flow {
        source: Ipv6Addr::from(av.sgid.0),
        destination: Ipv6Addr::from(av.dgid.0),
        ifindex: av.ifindex as u32,
        netns: av.netns,
        flow_label: av.flow_label,
        traffic_class: transmit::chosen_class(av.traffic_class, dscp),
        hop_limit: if av.hop_limit == 0 {
            transmit::HOP_LIMIT
        } else {
            av.hop_limit
        },
        ..Flow::default()
    }
}

/// The largest payload whose packets fit every route of the planes to the peer at `av`.
pub(crate) fn largest_payload(av: &AhAttr, dscp: u32, ports: &Ports) -> Option<u32> {
    let flow = flow_to(av, dscp);
    let flows = (0..ports.source_routes().max(1)).map(|route| Flow {
        port: ports.pin(u16::MAX, route),
        ..flow
    });
    let mtus = flows.flat_map(|flow| {
        let planes = (0..MAX_PLANES as u8).filter(|plane| ports.present() & (1 << plane) != 0);
        let exits = planes.filter_map(move |plane| ports.exit(&flow, plane));
        exits.filter_map(move |ifindex| ports.route_mtu(&Flow { ifindex, ..flow }))
    });
    Some(mtus.min()?.saturating_sub(OVERHEAD))
}

impl Paths {
    /// A list that is empty until it is [refreshed](Self::refresh).
    // Its frame is large, and must be gone before a route is looked up.
    #[inline(never)]
    pub(super) fn new(
        (addresses, tenant): (&Addresses, TenantId),
        config: &Config,
        account: &Account,
    ) -> Result<KBox<Self>> {
        let framing = config.settings.framing();
        if framing != Framing::Udp && addresses.pairs().iter().any(|av| peer_mac(av).is_none()) {
            return Err(ENETUNREACH);
        }
        let paths = Self {
            routes: Default::default(),
            usable: Default::default(),
            count: 0,
            framing,
            protocol: Protocol::MetaRoce,
            tenant,
            payload: config.mtu,
            data_dscp: config.settings.data_dscp,
            ack_class: transmit::traffic_class(config.settings.ack_dscp),
            refreshed: (0, 0),
        };
        Ok(account.charge(|flags| KBox::new(paths, flags))?)
    }

    /// Has the paths carry `protocol`, from the next [refresh](Self::refresh) on.
    pub(super) fn set_protocol(&mut self, protocol: Protocol) {
        self.protocol = protocol;
    }

    #[inline]
    pub(super) fn is_stale(&self, ports: &Ports, now: Nanos) -> bool {
        self.refreshed.0 != ports.generation() || self.refreshed.1 <= now
    }

    /// Finds out which paths are usable, and tells whether that has changed.
    #[cold]
    pub(super) fn refresh(&mut self, addresses: &Addresses, ports: &Ports, now: Nanos) -> bool {
        self.refreshed = (ports.generation(), now.saturating_add(REFRESH_INTERVAL));
        let before = core::mem::take(&mut self.usable);
        self.count = 0;
        let Some(first) = addresses.pairs().first() else {
            return false;
        };
        if addresses.pairs().len() == 1 && self.framing == Framing::Udp {
            self.add_planes(first, ports);
        } else {
            for av in addresses.pairs() {
                let plane = ports.plane_of(&flow_to(av, 0));
                // A pool pairs every port with each of the peer's, which it lists in their order.
                self.add(av, (plane, addresses.pool_index(av.dgid).or(plane)), ports);
            }
        }
        // A path that takes packets only in fragments is better than none.
        let overhead = match self.protocol {
            Protocol::MetaRoce => OVERHEAD,
            Protocol::RoceV2 => ROCE_OVERHEAD,
        };
        let fits = |route: &Route| route.mtu >= self.payload + overhead;
        let paths = || self.routes.iter().zip(&self.usable);
        if paths().any(|(route, path)| path.is_some() && fits(route)) {
            let paths = self.routes.iter().zip(&mut self.usable);
            for (_, path) in paths.filter(|(route, _)| !fits(route)) {
                *path = None;
            }
        }
        if self.usable.iter().all(Option::is_none) {
            // Packets that may be lost are the quickest way to learn that the link is back.
            let own = ports.plane_of(&flow_to(first, 0)).unwrap_or(0);
            let home = self
                .routes()
                .position(|entry| entry.plane == own && entry.flow.ifindex == first.ifindex as u32);
            self.usable[home.unwrap_or(0)] = Some(Path::default());
            self.count = self.count.max(1);
        }
        if self.count == 1 {
            // The only path is used whatever the routes are.
            self.refreshed.1 = Nanos::MAX;
        }
        self.usable != before
    }

    fn routes(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().take(self.count)
    }

    /// Ports are paired one to one (7.5.2).
    fn add_planes(&mut self, av: &AhAttr, ports: &Ports) {
        let flow = Flow {
            port: ports.pin(u16::MAX, 0),
            encapsulation: ports.udp(self.protocol, || self.tenant),
            ..flow_to(av, self.data_dscp)
        };
        for plane in 0..(u16::BITS - ports.present().leading_zeros()) as u8 {
            let exit = ports.exit(&flow, plane);
            let ifindex = exit.map_or(av.ifindex, |exit| exit as i32);
            let plane = exit.and(Some(plane));
            self.add(&AhAttr { ifindex, ..*av }, (plane, plane), ports);
        }
    }

    /// Appends the paths of `av`, which lead from `plane` to the peer's `remote_port`.
    fn add(&mut self, av: &AhAttr, (plane, remote_port): (Option<u8>, Option<u8>), ports: &Ports) {
        let mut flow = flow_to(av, self.data_dscp);
        flow.traffic_class |= ECT_0;
        flow.hop_limit = flow.hop_limit.min(MAX_HOP_LIMIT);
        flow.encapsulation = match self.framing {
            Framing::Udp => ports.udp(self.protocol, || self.tenant),
            framing => Encapsulation::new(framing, peer_mac(av).unwrap_or_default()),
        };
        let ready = plane.is_some_and(|plane| ports.ready() & (1 << plane) != 0);
        let source_routes = if self.framing == Framing::Udp {
            ports.source_routes()
        } else {
            0
        };

        for route in 0..source_routes.max(1) {
            let (Some(entry), Some(usable)) = (
                self.routes.get_mut(self.count),
                self.usable.get_mut(self.count),
            ) else {
                return;
            };
            *entry = Route {
                flow,
                plane: plane.unwrap_or(0),
                source_route: (source_routes != 0).then_some(route),
                mtu: 0,
            };
            let mtu = ready.then(|| ports.route_mtu(&entry.flow(u16::MAX, ports)));
            entry.mtu = mtu.flatten().unwrap_or(0);
            *usable = (entry.mtu != 0).then_some(Path { remote_port });
            self.count += 1;
        }
    }

    /// The list that the transport takes.
    pub(super) fn usable(&self) -> &[Option<Path>] {
        self.usable.get(..self.count).unwrap_or_default()
    }

    /// What waits in this host's queues on `path`, or else the least on any usable one.
    pub(super) fn backlog(&self, path: Option<u8>, ports: &Ports) -> Option<u32> {
        if let Some(path) = path {
            return ports.backlog(&self.routes.get(usize::from(path))?.flow);
        }
        let usable = self
            .routes()
            .zip(self.usable())
            .filter(|(_, path)| path.is_some());
        usable
            .filter_map(|(route, _)| ports.backlog(&route.flow))
            .min()
    }

    /// Where the packets with `steering` go.
    #[inline]
    pub(super) fn flow(&self, steering: Steering, ports: &Ports) -> Option<Flow> {
        let mut flow = self
            .routes
            .get(usize::from(steering.path))?
            .flow(steering.port, ports);
        if steering.class == Class::Ack {
            flow.traffic_class = self.ack_class;
        }
        Some(flow)
    }

    /// The plane of `path`, and the source port that stands for `port` on it.
    pub(super) fn locate(&self, path: u8, port: u16, ports: &Ports) -> (u8, u16) {
        let entry = self.routes.get(usize::from(path));
        entry.map_or((0, port), |entry| {
            (entry.plane, entry.flow(port, ports).port)
        })
    }
}

impl Route {
    #[inline]
    fn flow(&self, port: u16, ports: &Ports) -> Flow {
        Flow {
            port: self
                .source_route
                .map_or(port, |route| ports.pin(port, route)),
            ..self.flow
        }
    }
}
