// SPDX-License-Identifier: GPL-2.0

//! Finding the device that a received buffer is for.

use super::{
    flow::ESUN_LEN,
    ports::Plane,
    rx::{
        Batch,
        Scratch, //
    },
    Encapsulation,
    Flow,
    Origin, //
};
use crate::counters::Counter;
use core::net::Ipv6Addr;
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
        NetDevice,
        Receiver, //
    },
    percpu::PerCpu,
    sync::RcuTable, //
};
use metaroce_transport::settings::Framing;

/// Takes everything that the listeners of a namespace receive.
#[pin_data]
pub(super) struct Demux {
    namespace: Namespace,
    /// By interface index.
    #[pin]
    pub(super) planes: RcuTable<Plane>,
    scratch: PerCpu<Scratch>,
}

impl Demux {
    pub(super) fn new(namespace: Namespace) -> Result<Arc<Self>> {
        let demux = try_pin_init!(Self {
            namespace,
            planes <- RcuTable::new(),
            scratch: PerCpu::new(Batch::new_scratch)?,
        });
        Arc::pin_init(demux, GFP_KERNEL)
    }

    /// The plane that is the netdev `ifindex`, or lies below it.
    #[inline]
    pub(super) fn plane<'a>(
        &'a self,
        ifindex: u32,
        rcu: &'a rcu::Guard,
    ) -> Option<ArcBorrow<'a, Plane>> {
        let plane = self.planes.get(ifindex, rcu);
        plane.or_else(|| self.plane_below(self.namespace.device(ifindex, rcu)?, rcu))
    }

    fn plane_below<'a>(
        &'a self,
        upper: &NetDevice,
        rcu: &'a rcu::Guard,
    ) -> Option<ArcBorrow<'a, Plane>> {
        let mut planes = self.planes.iter(rcu).map(|(_, plane)| plane);
        planes.find(|plane| plane.netdev.is_below(upper, rcu))
    }

    /// The index of the netdev that has `address`, and its plane.
    pub(super) fn owner<'a>(
        &'a self,
        address: Ipv6Addr,
        rcu: &'a rcu::Guard,
    ) -> Option<(u32, ArcBorrow<'a, Plane>)> {
        let ifindex = self.namespace.owner(address, rcu)?.index();
        Some((ifindex, self.plane(ifindex, rcu)?))
    }
}

impl Receiver for Demux {
    fn receive(&self, envelope: Envelope, buffer: &Incoming, rcu: &rcu::Guard) {
        let ifindex = buffer.ifindex();
        let mut flow = match envelope {
            Envelope::Udp(headers) => Flow::from_udp(&headers, ifindex),
            Envelope::Ethernet { source, ethertype } => {
                let esun = Framing::Esun.ether_type() == Some(ethertype);
                let framing = if esun {
                    Framing::Esun
                } else {
                    Framing::Ethernet
                };
                Flow {
                    ifindex,
                    encapsulation: Encapsulation::new(framing, source),
                    ..Flow::default()
                }
            }
        };
        let plane = match self.plane(ifindex, rcu) {
            Some(plane) => plane,
            None => {
                // The packet is from this very host, or a route brought it in by another netdev.
                let Some((ifindex, plane)) = self.owner(flow.destination, rcu) else {
                    return;
                };
                flow.ifindex = ifindex;
                plane
            }
        };
        let ports = &plane.ports;
        let wanted = match envelope {
            Envelope::Udp(headers) => headers.destination_port == ports.udp_port(),
            Envelope::Ethernet { ethertype, .. } => Some(ethertype) == ports.ether_type(),
        };
        let mut esun = [0; ESUN_LEN];
        let start = flow.encapsulation.header_len();
        if !wanted || (start != 0 && buffer.copy_to(0, &mut esun).is_err()) {
            return ports.counters.inc(Counter::DropEncapsulation);
        }
        if start != 0 {
            flow.read_esun(esun);
        }
        // With IPV6_FREEBIND, any user's socket can name the peer as its source.
        if matches!(envelope, Envelope::Udp(_))
            && ifindex == self.namespace.loopback().index()
            && self.namespace.owner(flow.source, rcu).is_none()
        {
            return ports
                .counters
                .inc(metaroce_transport::Counter::DropSourceAddress);
        }
        let origin = Origin {
            flow,
            vlan: (flow.ifindex != plane.ifindex)
                .then(|| self.namespace.device(flow.ifindex, rcu)?.vlan_id())
                .flatten(),
        };
        let mut batch = Batch::new(ports, origin, buffer, start, &self.scratch);
        plane.client.receive(&mut batch);
    }
}
