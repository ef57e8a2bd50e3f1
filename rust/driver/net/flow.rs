// SPDX-License-Identifier: GPL-2.0

//! Where a packet goes or came from, in any encapsulation.

use super::TenantId;
use core::net::{Ipv4Addr, Ipv6Addr};
use metaroce_abstractions::net::{
    crc32,
    Mac,
    UdpHeaders, //
};
use metaroce_transport::{
    auto::Protocol,
    framing::{Esun, CRC_LEN},
    icrc::Invariant,
    psp,
    settings::{Framing, ROCE_PORT},
    Address, Outer,
};

const ECN_MASK: u8 = 3;
const ECN_CE: u8 = 3;

/// The size of the ESUN header.
pub(super) const ESUN_LEN: usize = 4;
const ESUN_REVISION: u8 = 0;
const ESUN_MAX_TTL: u8 = 15;
/// ESUN's class is the top three bits of the traffic class.
const ESUN_CLASS_SHIFT: u32 = 5;

/// What carries a packet. The layer-2 encapsulations name the peer by its Ethernet address.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Encapsulation {
    /// UDP, over IPv4 or IPv6.
    #[default]
    Udp,
    /// The same with RoCEv2's port and CRC.
    Roce,
    /// The same with PSP's port, and a key of this tenant in place of a CRC.
    Psp(TenantId),
    /// Ethernet itself.
    Ethernet(Mac),
    /// Ethernet and an ESUN header.
    Esun(Mac),
}

impl Encapsulation {
    /// The encapsulation of kind `framing` for the peer at `mac`.
    pub(crate) fn new(framing: Framing, mac: Mac) -> Self {
        match framing {
            Framing::Udp => Self::Udp,
            Framing::Ethernet => Self::Ethernet(mac),
            Framing::Esun => Self::Esun(mac),
        }
    }

    /// The protocol that it carries.
    #[inline]
    pub(crate) fn protocol(self) -> Protocol {
        match self {
            Self::Roce => Protocol::RoceV2,
            Self::Udp | Self::Psp(_) | Self::Ethernet(_) | Self::Esun(_) => Protocol::MetaRoce,
        }
    }

    /// The size of the header that it puts between the stack's headers and a packet.
    #[inline]
    pub(super) fn header_len(self) -> usize {
        match self {
            Self::Udp | Self::Roce | Self::Ethernet(_) => 0,
            Self::Psp(_) => psp::HEADER_LEN,
            Self::Esun(_) => ESUN_LEN,
        }
    }

    /// The size of what it puts after a packet.
    #[inline]
    pub(super) fn trailer_len(self) -> usize {
        match self {
            Self::Udp | Self::Roce | Self::Esun(_) => CRC_LEN,
            Self::Psp(_) => psp::ICV_LEN,
            Self::Ethernet(_) => 0,
        }
    }

    /// Its kind.
    #[inline]
    pub(crate) fn framing(self) -> Framing {
        match self {
            Self::Udp | Self::Roce | Self::Psp(_) => Framing::Udp,
            Self::Ethernet(_) => Framing::Ethernet,
            Self::Esun(_) => Framing::Esun,
        }
    }
}

/// All that steers a packet. Consecutive packets of one flow can share a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Flow {
    /// The source port, or ESUN's flow label.
    pub(crate) port: u16,
    /// The DSCP and, in the low two bits, the ECN field.
    pub(crate) traffic_class: u8,
    /// The hop limit.
    pub(crate) hop_limit: u8,
    /// The IPv6 flow label.
    pub(crate) flow_label: u32,
    /// The netdev that the packet should leave by, or arrived on.
    pub(crate) ifindex: u32,
    /// The cookie of that netdev's namespace.
    pub(crate) netns: u64,
    /// The sender's GID. IPv4 addresses are IPv4-mapped.
    pub(crate) source: Ipv6Addr,
    /// The recipient's GID.
    pub(crate) destination: Ipv6Addr,
    /// What carries the packet.
    pub(crate) encapsulation: Encapsulation,
}

impl Default for Flow {
    fn default() -> Self {
        Self {
            port: 0,
            traffic_class: 0,
            hop_limit: 0,
            flow_label: 0,
            ifindex: 0,
            netns: 0,
            source: Ipv6Addr::UNSPECIFIED,
            destination: Ipv6Addr::UNSPECIFIED,
            encapsulation: Encapsulation::Udp,
        }
    }
}

impl Flow {
    /// The flow of a datagram, but for where it arrived.
    #[inline]
    pub(super) fn from_udp(headers: &UdpHeaders) -> Self {
        Self {
            port: headers.source_port,
            traffic_class: headers.traffic_class,
            hop_limit: headers.hop_limit,
            flow_label: headers.flow_label,
            source: headers.source,
            destination: headers.destination,
            encapsulation: match headers.destination_port {
                ROCE_PORT => Encapsulation::Roce,
                _ => Encapsulation::Udp,
            },
            ..Self::default()
        }
    }

    /// The headers of a datagram to `destination_port`.
    #[inline]
    pub(super) fn udp_headers(&self, destination_port: u16) -> UdpHeaders {
        UdpHeaders {
            source: self.source,
            destination: self.destination,
            flow_label: self.flow_label,
            source_port: self.port,
            destination_port,
            traffic_class: self.traffic_class,
            hop_limit: self.hop_limit,
            // RFC 6864: a datagram that cannot be fragmented needs no identifier.
            id: 0,
            dont_fragment: true,
        }
    }

    /// The ICRC of a `packet` on this flow, whose IPv4 header has that `id` and flag.
    // It must not grow the frames of MetaRoCE's path.
    #[inline(never)]
    pub(super) fn icrc(
        &self,
        (id, dont_fragment): (u16, bool),
        packet: &[u8],
    ) -> Option<[u8; CRC_LEN]> {
        let invariant = Invariant {
            source: self.source,
            destination: self.destination,
            source_port: self.port,
            id,
            dont_fragment,
        };
        invariant.icrc(packet, crc32)
    }

    /// Takes in what an ESUN header says.
    pub(super) fn read_esun(&mut self, header: [u8; ESUN_LEN]) {
        let header = Esun::parse(header);
        self.port = header.label;
        self.traffic_class = (header.class << ESUN_CLASS_SHIFT) | header.ecn;
        self.hop_limit = header.ttl;
    }

    /// The ESUN header.
    pub(super) fn esun_header(&self) -> [u8; ESUN_LEN] {
        let header = Esun {
            revision: ESUN_REVISION,
            label_valid: true,
            class: self.traffic_class >> ESUN_CLASS_SHIFT,
            ecn: self.traffic_class & ECN_MASK,
            label: self.port,
            ttl: self.hop_limit.min(ESUN_MAX_TTL),
            user: 0,
        };
        header.encode()
    }

    /// Whether it is for a group. `to_canonical` would tell too, but compares byte by byte.
    #[inline]
    pub(super) fn is_multicast(&self) -> bool {
        let bits = self.destination.to_bits();
        match bits >> u32::BITS {
            0xffff => Ipv4Addr::from_bits(bits as u32).is_multicast(),
            _ => self.destination.is_multicast(),
        }
    }

    /// The DSCP.
    #[inline]
    pub(super) fn dscp(&self) -> u8 {
        self.traffic_class >> 2
    }
}

/// How a batch arrived.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    /// The headers as they were received: the source is the peer. Layer 2 has no GIDs.
    pub(crate) flow: Flow,
    /// The VLAN of the netdev that they arrived on.
    pub(crate) vlan: Option<u16>,
}

impl Origin {
    /// The protocol of the packets.
    #[inline]
    pub(crate) fn protocol(&self) -> Protocol {
        self.flow.encapsulation.protocol()
    }

    /// Whose key the packets were under, if they were encrypted.
    #[inline]
    pub(crate) fn tenant(&self) -> Option<TenantId> {
        match self.flow.encapsulation {
            Encapsulation::Psp(tenant) => Some(tenant),
            _ => None,
        }
    }

    /// What an engine needs of the headers.
    #[inline]
    pub(crate) fn outer(&self) -> Outer {
        Outer {
            source: match self.flow.encapsulation {
                Encapsulation::Ethernet(mac) | Encapsulation::Esun(mac) => mac_address(mac),
                _ => self.flow.source.octets(),
            },
            framing: self.flow.encapsulation.framing(),
            congested: self.flow.traffic_class & ECN_MASK == ECN_CE,
            multicast: self.flow.is_multicast(),
        }
    }

    /// The way back, with the same source port (7.1.1). The caller sets the class and hop limit.
    #[inline]
    pub(crate) fn reply(&self) -> Flow {
        Flow {
            source: self.flow.destination,
            destination: self.flow.source,
            ..self.flow
        }
    }

    /// The 40 bytes with which a datagram's receive starts, for a packet of `len` bytes and a CRC.
    pub(crate) fn network_header(&self, len: usize) -> [u8; 40] {
        let len = u16::try_from(len + CRC_LEN).unwrap_or(u16::MAX);
        self.flow.udp_headers(0).ip_header(len)
    }
}

/// An Ethernet address in the form that an engine compares.
pub(crate) fn mac_address([a, b, c, d, e, f]: Mac) -> Address {
    [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, a, b, c, d, e, f]
}
