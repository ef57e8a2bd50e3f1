// SPDX-License-Identifier: GPL-2.0

//! The protocol of each peer's datagrams, and the plane by which they leave.

use super::{device::Io, paths, transmit, MetaRoce};
use crate::net::{Clearance, Flow, Origin, Ports, MAX_PLANES};
use core::net::Ipv6Addr;
use kernel::{prelude::*, rbtree::RBTree};
use metaroce_abstractions::{new_bh_lock, rdma::AhAttr, sync::BhLock};
use metaroce_transport::{
    auto::{Copies, PeerProtocol, Protocol},
    framing::FIRST_SOURCE_PORT,
    settings::Protocols,
    Counter, Nanos, Probe, Reachability,
};

/// With one more, all are forgotten and probed again.
const MAX_PEERS: usize = 8192;

/// The plane in a probe that asks only for the protocol.
const NO_PLANE: u8 = u8::MAX;

/// A namespace, a local address and a remote one; and the netdev of the first address, since VRFs
/// and links can have the same ones.
type Key = ((u64, Ipv6Addr, Ipv6Addr), u32);

struct Peer {
    protocol: PeerProtocol,
    reachability: Reachability,
    /// The [generation](Ports::generation) that it was learned in.
    generation: u32,
    /// For each plane that is ready and has a route to the peer, the netdev to leave by.
    exits: [Option<u32>; MAX_PLANES],
}

#[derive(Default)]
struct Table {
    peers: RBTree<Key, Peer>,
    count: usize,
}

/// The peers that datagrams were sent to.
#[pin_data]
pub(crate) struct Peers {
    #[pin]
    table: BhLock<Table>,
}

impl Table {
    fn entry(&mut self, av: &AhAttr, generation: u32) -> Option<&mut Peer> {
        let ends = (av.netns, av.sgid.0.into(), av.dgid.0.into());
        let key: Key = (ends, av.ifindex as u32);
        let unknown = || Peer {
            protocol: PeerProtocol::default(),
            reachability: Reachability::default(),
            generation,
            exits: [None; MAX_PLANES],
        };
        if self.peers.get(&key).is_none() {
            if self.count >= MAX_PEERS {
                *self = Self::default();
            }
            let flags = GFP_ATOMIC | kernel::alloc::flags::__GFP_NOWARN;
            (self.peers.try_create_and_insert(key, unknown(), flags)).ok()?;
            self.count += 1;
        }
        let peer = self.peers.get_mut(&key)?;
        if peer.generation != generation {
            *peer = unknown();
        }
        Some(peer)
    }
}

impl Peer {
    /// Looks the routes up again, and returns the planes to probe.
    #[cold]
    fn prepare(&mut self, probe: Probe, flow: &Flow, ports: &Ports, now: Nanos) -> u16 {
        let mut routed = 0u16;
        for (plane, exit) in (0..).zip(&mut self.exits) {
            let has_route = |&ifindex: &u32| ports.route_mtu(&Flow { ifindex, ..*flow }).is_some();
            let ready = ports.ready() & (1 << plane) != 0;
            *exit = ready
                .then(|| ports.exit(flow, plane))
                .flatten()
                .filter(has_route);
            routed |= u16::from(exit.is_some()) << plane;
        }
        if routed.count_ones() <= 1 {
            // There is nothing to choose.
            self.reachability
                .answered(routed.trailing_zeros() as u8, now);
            return 0;
        }
        match probe {
            Probe::One(plane) if routed & (1 << plane) != 0 => 1 << plane,
            _ => routed,
        }
    }

    /// The netdev of the plane that answered last, or else the GID's own, or else any.
    fn exit(&self, own: u32) -> u32 {
        let exits = || self.exits.iter().flatten().copied();
        (self.reachability.plane())
            .and_then(|plane| *self.exits.get(usize::from(plane))?)
            .or_else(|| exits().find(|&exit| exit == own))
            .or_else(|| exits().next())
            .unwrap_or(own)
    }
}

impl Peers {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { table <- new_bh_lock!(Table::default(), "Peers::table") })
    }

    /// Takes in a datagram or, with its `plane`, the answer to a probe.
    pub(super) fn heard(&self, ports: &Ports, origin: &Origin, plane: Option<u8>, now: Nanos) {
        let plane = plane.filter(|&plane| usize::from(plane) < MAX_PLANES);
        let flow = &origin.flow;
        let ends = (flow.netns, flow.destination, flow.source);
        let mut table = self.table.lock();
        let mut next = table.peers.cursor_lower_bound_mut(&(ends, 0));
        while let Some(mut cursor) = next.filter(|it| it.current().0 .0 == ends) {
            let (&(_, own), peer) = cursor.current_mut();
            if own == flow.ifindex || ports.delivers(flow, own) {
                peer.protocol.heard(origin.protocol(), now);
                if let Some(plane) = plane {
                    peer.reachability.answered(plane, now);
                }
            }
            next = cursor.move_next();
        }
    }
}

fn send_probe(io: &mut Io<'_, '_>, flow: &Flow, plane: u8) {
    let ports = &io.shared.ports;
    let flow = Flow {
        port: FIRST_SOURCE_PORT,
        encapsulation: ports.udp(Protocol::MetaRoce, || {
            ports.tenant_of(flow, Clearance::KERNEL)
        }),
        ..*flow
    };
    transmit::send_header(io, &flow, &MetaRoce::encode_probe(plane));
}

/// Under `protocol=auto`, tells how to send a datagram to `av`, and probes on `flow` if that is due.
#[inline(never)]
pub(super) fn choose_copies(io: &mut Io<'_, '_>, av: &AhAttr, flow: &Flow) -> Copies {
    if flow.destination.to_canonical().is_multicast() {
        return Copies::Both;
    }
    let mut table = io.shared.peers.table.lock();
    let peer = table.entry(av, io.shared.ports.generation());
    let (copies, is_due) = peer.map_or((Copies::Both, false), |it| it.protocol.poll(io.now));
    drop(table);
    if is_due {
        io.shared.counters.inc(Counter::AutoProbes);
        send_probe(io, flow, NO_PLANE);
    }
    copies
}

/// Sends the probes that are due for a datagram to `av`. Returns the netdev that it is to leave by,
/// and whether that is known to reach the peer.
pub(crate) fn choose_exit(io: &mut Io<'_, '_>, av: &AhAttr) -> (u32, bool) {
    let (ports, own) = (&io.shared.ports, av.ifindex as u32);
    let flow = Flow {
        port: FIRST_SOURCE_PORT,
        ..paths::flow_to(av, io.shared.settings.data_dscp())
    };
    if flow.destination.to_canonical().is_multicast() {
        return (own, true);
    }
    let protocols = io.shared.settings.protocols(flow.destination);
    let mut table = io.shared.peers.table.lock();
    let Some(peer) = table.entry(av, ports.generation()) else {
        return (own, true);
    };
    let probe = peer.reachability.poll(io.now);
    let planes = probe.map_or(0, |probe| peer.prepare(probe, &flow, ports, io.now));
    let (exits, exit) = (peer.exits, peer.exit(own));
    let is_confirmed = peer.reachability.is_confirmed(io.now);
    // RoCEv2 has no probe, so only the routes tell.
    let answers = match protocols {
        Protocols::Auto => peer.protocol.copies(io.now) != Copies::One(Protocol::RoceV2),
        fixed => fixed == Protocols::MetaRoce,
    };
    drop(table);
    if !answers {
        return (exit, true);
    }

    for (plane, exit) in (0..).zip(exits) {
        if let Some(ifindex) = exit.filter(|_| planes & (1 << plane) != 0) {
            send_probe(io, &Flow { ifindex, ..flow }, plane);
        }
    }
    (exit, is_confirmed)
}
