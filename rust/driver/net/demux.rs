// SPDX-License-Identifier: GPL-2.0

//! Finding the device that a received buffer is for.

use super::{
    flow::ESUN_LEN,
    interfaces::Interface,
    rx::{
        Batch,
        Scratch, //
    },
    Encapsulation,
    Flow,
    Origin, //
};
use crate::counters::Counter;
use kernel::{
    prelude::*,
    sync::{
        rcu,
        Arc,
        ArcBorrow, //
    }, //
};
use metaroce_abstractions::{
    net::{
        Envelope,
        Incoming,
        Namespace,
        Receiver, //
    },
    percpu::PerCpu,
    sync::RcuTable, //
};
use metaroce_transport::settings::{Framing, PSP_PORT};

/// Takes everything that the listeners of a namespace receive.
#[pin_data]
pub(super) struct Demux {
    namespace: Namespace,
    netns: u64,
    /// By index.
    #[pin]
    pub(super) interfaces: RcuTable<Interface>,
    scratch: PerCpu<Scratch>,
}

impl Demux {
    pub(super) fn new(namespace: Namespace) -> Result<Arc<Self>> {
        let demux = try_pin_init!(Self {
            netns: namespace.cookie(),
            namespace,
            interfaces <- RcuTable::new(),
            scratch: PerCpu::new(Batch::new_scratch)?,
        });
        Arc::pin_init(demux, GFP_KERNEL)
    }

    /// The interface for a datagram that came by the loopback device, a VRF, or a netdev that is no
    /// interface. `member` is the netdev that the first two stand for.
    fn indirect<'a>(
        &'a self,
        (flow, member): (&Flow, u32),
        buffer: &Incoming,
        rcu: &'a rcu::Guard,
    ) -> Option<ArcBorrow<'a, Interface>> {
        let netdev = self.namespace.device(buffer.ifindex(), rcu)?;
        let vrf = netdev.vrf(rcu);
        let (is_loopback, is_vrf) = (netdev == self.namespace.loopback(), vrf == netdev.index());
        let interface = (is_loopback || is_vrf).then(|| self.interfaces.get(member, rcu));
        let interface = interface.flatten().or_else(|| {
            let mut all = self.interfaces.iter(rcu).map(|(_, interface)| interface);
            all.find(|it| it.vrf == vrf && it.netdev.has_address(flow.destination, rcu))
        })?;
        // With IPV6_FREEBIND, any user's socket can name the peer as its source.
        let is_from_here = is_loopback || (is_vrf && buffer.source_mac() == Some(netdev.mac()));
        if is_from_here && !self.namespace.is_local(flow.source, netdev, rcu) {
            let counters = &interface.plane.ports.counters;
            counters.inc(metaroce_transport::Counter::DropSourceAddress);
            return None;
        }
        Some(interface)
    }
}

/// Whether a datagram that came by a container's `interface` has come by its plane too. A macvlan
/// gets a copy of each frame for a group, and the device joins groups on its lowest plane.
#[cold]
fn is_copy(interface: &Interface, flow: &Flow, broadcast: bool) -> bool {
    let plane = &interface.plane;
    (broadcast || flow.destination.to_canonical().is_multicast())
        && interface.vlan.is_none()
        && u32::from(plane.index) == plane.ports.present().trailing_zeros()
        // What this host sends does not come back in by the plane.
        && plane.client.netdev_of(flow.source).is_none()
}

impl Receiver for Demux {
    fn receive(&self, envelope: Envelope, buffer: &Incoming, rcu: &rcu::Guard) {
        let mut flow = match envelope {
            Envelope::Udp(headers, _) => Flow::from_udp(&headers),
            Envelope::Ethernet { source, ethertype } => {
                let esun = Framing::Esun.ether_type() == Some(ethertype);
                let framing = if esun {
                    Framing::Esun
                } else {
                    Framing::Ethernet
                };
                Flow {
                    encapsulation: Encapsulation::new(framing, source),
                    ..Flow::default()
                }
            }
        };
        let direct = self.interfaces.get(buffer.ifindex(), rcu);
        let interface = match (direct.filter(|it| !it.is_proxy), &envelope) {
            (Some(it), Envelope::Udp(_, delivery)) if it.is_foreign => {
                Some(it).filter(|it| !is_copy(it, &flow, delivery.broadcast))
            }
            (None, Envelope::Udp(_, delivery)) => {
                self.indirect((&flow, delivery.ifindex), buffer, rcu)
            }
            (direct, _) => direct,
        };
        let Some(interface) = interface else { return };
        (flow.ifindex, flow.netns) = (interface.ifindex, self.netns);
        let plane = &interface.plane;
        let ports = &plane.ports;
        if ports.is_encrypted() {
            let origin = Origin {
                flow,
                vlan: interface.vlan,
            };
            return match envelope {
                Envelope::Udp(headers, delivery) if headers.destination_port == PSP_PORT => {
                    ports.receive_encrypted((origin, &interface), delivery.broadcast, buffer, rcu)
                }
                _ => ports.refuse_plaintext(&origin, buffer),
            };
        }
        let (wanted, ipv4) = match envelope {
            Envelope::Udp(headers, _) => (
                ports.receives_on(headers.destination_port),
                (headers.id, headers.dont_fragment),
            ),
            Envelope::Ethernet { ethertype, .. } => (
                Some(ethertype) == ports.services().ether_type,
                Default::default(),
            ),
        };
        let mut esun = [0; ESUN_LEN];
        let start = flow.encapsulation.header_len();
        if !wanted || (start != 0 && buffer.copy_to(0, &mut esun).is_err()) {
            return ports.counters.inc(Counter::DropEncapsulation);
        }
        if start != 0 {
            flow.read_esun(esun);
        }
        let origin = Origin {
            flow,
            vlan: interface.vlan,
        };
        let mut batch = Batch::new(ports, (origin, ipv4), buffer, start, &self.scratch);
        plane.client.receive(&mut batch);
    }
}
