// SPDX-License-Identifier: GPL-2.0

//! Packets that leave in one socket buffer. This is where the encapsulations differ on the way out.

use super::{
    network::Network,
    routes::{
        Routes,
        Steering, //
    },
    Encapsulation,
    Flow, //
};
use crate::counters::{Counter, Counters};
use kernel::{
    prelude::*,
    sync::rcu, //
};
use metaroce_abstractions::{
    net::{
        Chunk,
        Datagram,
        EthernetFrame,
        Mac,
        Outgoing, //
    },
    sync::SoftirqsOff, //
};

enum Buffer {
    Udp(Datagram, u16),
    Ethernet(EthernetFrame, Mac),
}

/// Packets of one flow. All have the size of the first, except that the last may be shorter.
pub(super) struct Burst {
    flow: Flow,
    buffer: Buffer,
    segment: u16,
    bytes: usize,
    /// The most that `bytes` may become.
    limit: usize,
}

impl Burst {
    /// Starts a burst of packets of `segment` bytes, or says how to count the failure.
    #[inline]
    pub(super) fn open(
        network: &Network,
        routes: &mut Routes,
        flow: &Flow,
        steering: Steering,
        segment: u16,
        (rcu, softirqs): (&rcu::Guard, &SoftirqsOff),
    ) -> Result<Self, Counter> {
        let mut most = 1;
        let buffer = match flow.encapsulation {
            Encapsulation::Udp | Encapsulation::Roce | Encapsulation::Psp(_) => {
                let route = routes.get(&network.namespace, flow, steering, rcu);
                let route = route.ok_or(Counter::TxNoRoute)?;
                let mut datagram = Datagram::new(route, steering.mark, softirqs)
                    .map_err(|_| Counter::TxNoMemory)?;
                if u32::from(segment) <= route.payload_limit(rcu) {
                    most = Datagram::MAX_SEGMENTS;
                } else if u32::from(segment) <= route.device(rcu).mtu()
                    && flow.encapsulation != Encapsulation::Roce
                {
                    // The path's MTU has shrunk, and a connection cannot change its own. RoCEv2
                    // forbids fragments.
                    datagram.allow_fragments();
                } else {
                    return Err(Counter::TxTooBig);
                }
                Buffer::Udp(datagram, steering.udp_port)
            }
            Encapsulation::Ethernet(peer) | Encapsulation::Esun(peer) => {
                let netdev = network.namespace.device(flow.ifindex, rcu);
                let frame = EthernetFrame::new(netdev.ok_or(Counter::TxNoRoute)?, softirqs);
                let reason = |error| match error {
                    ENOMEM => Counter::TxNoMemory,
                    _ => Counter::TxNoRoute,
                };
                Buffer::Ethernet(frame.map_err(reason)?, peer)
            }
        };
        Ok(Self {
            flow: *flow,
            buffer,
            segment,
            bytes: 0,
            limit: Datagram::MAX_BYTES.min(most * usize::from(segment)),
        })
    }

    #[inline]
    pub(super) fn flow(&self) -> &Flow {
        &self.flow
    }

    /// Whether a packet of `len` bytes can join.
    #[inline]
    pub(super) fn takes(&self, len: usize) -> bool {
        len <= self.segment.into() && self.bytes.wrapping_add(len) <= self.limit
    }

    /// The size of its packets.
    #[inline]
    pub(super) fn segment(&self) -> u16 {
        self.segment
    }

    /// The size of all of them.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Records that a packet of `len` bytes was written to the chunk.
    #[inline]
    pub(super) fn add(&mut self, len: usize) {
        self.bytes = self.bytes.wrapping_add(len);
        if len < self.segment.into() {
            self.limit = 0;
        }
    }

    /// Takes in the packets that are in `chunk`, and says whether it could take another chunk's.
    #[inline]
    pub(super) fn attach(&mut self, chunk: &mut Chunk) -> bool {
        match &mut self.buffer {
            Buffer::Udp(datagram, _) => datagram.attach(chunk).is_ok() && datagram.can_attach(),
            Buffer::Ethernet(frame, _) => frame.attach(chunk).is_ok(),
        }
    }

    /// Adds the outer headers, once every packet is attached.
    #[inline]
    pub(super) fn close(self, counters: &Counters) -> Option<Outgoing> {
        if self.bytes == 0 {
            return None;
        }
        let packets = self.bytes.div_ceil(self.segment.max(1).into()) as u64;
        let outgoing = match self.buffer {
            Buffer::Udp(datagram, port) => {
                datagram.finish(&self.flow.udp_headers(port), self.segment)
            }
            Buffer::Ethernet(frame, peer) => {
                frame.finish(peer, self.flow.encapsulation.framing().ether_type()?)
            }
        };
        if outgoing.is_ok() {
            counters.inc(Counter::TxBatches);
            counters.sent(packets, self.flow.is_multicast());
            counters.add(Counter::TxBytes, self.bytes as u64);
        } else {
            counters.add(Counter::TxTooBig, packets);
        }
        outgoing.ok()
    }
}
