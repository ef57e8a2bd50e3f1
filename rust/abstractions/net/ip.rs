// SPDX-License-Identifier: GPL-2.0

//! UDP datagrams over IPv4 and IPv6, several to a socket buffer.
//!
//! C header: `include/net/udp.h`

use super::{
    outgoing::Draft,
    Chunk,
    Outgoing,
    Route, //
};
use crate::{
    bindings,
    sync::SoftirqsOff, //
};
use core::net::{
    Ipv4Addr,
    Ipv6Addr, //
};
use kernel::{
    prelude::*,
    sync::rcu, //
};
use zerocopy::{
    byteorder::network_endian::{
        U16,
        U32, //
    },
    transmute, //
};

pub(super) const PROTOCOL_UDP: u8 = 17;
const DONT_FRAGMENT: u16 = 0x4000;
const FLOW_LABEL_MASK: u32 = 0xf_ffff;

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C, packed)]
struct Ipv4Header {
    version_and_length: u8,
    tos: u8,
    total_length: U16,
    id: U16,
    fragment: U16,
    ttl: u8,
    protocol: u8,
    checksum: [u8; 2],
    source: [u8; 4],
    destination: [u8; 4],
}

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C, packed)]
struct Ipv6Header {
    version_and_flow: U32,
    payload_length: U16,
    next_header: u8,
    hop_limit: u8,
    source: [u8; 16],
    destination: [u8; 16],
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct UdpHeader {
    source: U16,
    destination: U16,
    length: U16,
    checksum: [u8; 2],
}

/// What the IP and UDP headers of a packet say. IPv4 addresses are IPv4-mapped.
#[derive(Clone, Copy)]
pub struct UdpHeaders {
    /// The sender's address.
    pub source: Ipv6Addr,
    /// The recipient's address.
    pub destination: Ipv6Addr,
    /// The flow label, which IPv4 lacks.
    pub flow_label: u32,
    /// The sender's port.
    pub source_port: u16,
    /// The recipient's port.
    pub destination_port: u16,
    /// The DSCP and, in the low two bits, the ECN field.
    pub traffic_class: u8,
    /// The hop limit, or time to live.
    pub hop_limit: u8,
    /// IPv4's identification. In a batch that is sent, it counts up from datagram to datagram. In
    /// one that is received, it does so or stays the same.
    pub id: u16,
    /// IPv4's flag.
    pub dont_fragment: bool,
}

impl UdpHeaders {
    /// How many bytes the two headers take.
    pub const fn size(ipv4: bool) -> u32 {
        let ip = if ipv4 {
            size_of::<Ipv4Header>()
        } else {
            size_of::<Ipv6Header>()
        };
        (ip + size_of::<UdpHeader>()) as u32
    }

    /// The source and the destination, if both are IPv4.
    #[inline]
    pub fn ipv4(&self) -> Option<(Ipv4Addr, Ipv4Addr)> {
        // As whole words: `to_ipv4_mapped` compares byte by byte.
        let mapped = |address: Ipv6Addr| {
            let bits = address.to_bits();
            (bits >> u32::BITS == 0xffff).then_some(Ipv4Addr::from_bits(bits as u32))
        };
        mapped(self.source).zip(mapped(self.destination))
    }

    /// The traffic class and the flow label, as in the first word of an IPv6 header.
    pub(super) fn flow_info(&self) -> u32 {
        u32::from(self.traffic_class) << 20 | self.flow_label & FLOW_LABEL_MASK
    }

    #[inline]
    fn ipv4_header(&self, (source, destination): (Ipv4Addr, Ipv4Addr), udp_len: u16) -> Ipv4Header {
        Ipv4Header {
            version_and_length: 0x45,
            tos: self.traffic_class,
            total_length: udp_len
                .saturating_add(size_of::<Ipv4Header>() as u16)
                .into(),
            id: self.id.into(),
            fragment: if self.dont_fragment { DONT_FRAGMENT } else { 0 }.into(),
            ttl: self.hop_limit,
            protocol: PROTOCOL_UDP,
            checksum: [0; 2],
            source: source.octets(),
            destination: destination.octets(),
        }
    }

    #[inline]
    fn ipv6_header(&self, udp_len: u16) -> Ipv6Header {
        Ipv6Header {
            version_and_flow: (6 << 28 | self.flow_info()).into(),
            payload_length: udp_len.into(),
            next_header: PROTOCOL_UDP,
            hop_limit: self.hop_limit,
            source: self.source.octets(),
            destination: self.destination.octets(),
        }
    }

    /// The IP header of a datagram with `payload_len` bytes. That of IPv4 takes the last 20 bytes.
    pub fn ip_header(&self, payload_len: u16) -> [u8; 40] {
        let udp_len = payload_len.saturating_add(size_of::<UdpHeader>() as u16);
        let Some(addresses) = self.ipv4() else {
            return transmute!(self.ipv6_header(udp_len));
        };
        let mut header = self.ipv4_header(addresses, udp_len);
        let words: [u32; 5] = transmute!(header);
        // SAFETY: `words` is an aligned header of the five words that its first byte declares.
        header.checksum = unsafe { bindings::ip_fast_csum(words.as_ptr().cast(), 5) }.to_ne_bytes();
        let header: [u8; 20] = transmute!(header);
        transmute!([[0; 20], header])
    }

    /// # Safety
    ///
    /// `skb` is ours, and IP and UDP have accepted it: their headers are in its linear area.
    #[inline]
    pub(super) unsafe fn read(skb: *mut bindings::sk_buff) -> Self {
        // SAFETY: The headers are there, and the types that read them need no alignment.
        unsafe {
            let udp = bindings::skb_transport_header(skb)
                .cast::<UdpHeader>()
                .read();
            let (source_port, destination_port) = (udp.source.get(), udp.destination.get());
            let ip = bindings::skb_network_header(skb);
            if ip.read() >> 4 == 4 {
                let ip = ip.cast::<Ipv4Header>().read();
                return Self {
                    source: Ipv4Addr::from(ip.source).to_ipv6_mapped(),
                    destination: Ipv4Addr::from(ip.destination).to_ipv6_mapped(),
                    flow_label: 0,
                    source_port,
                    destination_port,
                    traffic_class: ip.tos,
                    hop_limit: ip.ttl,
                    id: ip.id.get(),
                    dont_fragment: ip.fragment.get() & DONT_FRAGMENT != 0,
                };
            }
            let ip = ip.cast::<Ipv6Header>().read();
            Self {
                source: ip.source.into(),
                destination: ip.destination.into(),
                flow_label: ip.version_and_flow.get() & FLOW_LABEL_MASK,
                source_port,
                destination_port,
                traffic_class: (ip.version_and_flow.get() >> 20) as u8,
                hop_limit: ip.hop_limit,
                id: 0,
                dont_fragment: false,
            }
        }
    }
}

/// The payloads of one or more UDP datagrams with the same headers, back to back.
///
/// # Invariants
///
/// `draft` has a route, which is for IPv4 if and only if `ipv4`, and no header yet.
pub struct Datagram {
    draft: Draft,
    ipv4: bool,
    may_fragment: bool,
}

impl Datagram {
    /// The most bytes of payload in all. It leaves room for a tunnel's headers within 64 KiB.
    pub const MAX_BYTES: usize = 65_000;

    /// The most datagrams in one buffer.
    pub const MAX_SEGMENTS: usize = bindings::UDP_SEGMENTS_MAX as usize;

    /// Starts an empty buffer that will take `route` and carry the firewall mark `mark`.
    #[inline]
    pub fn new(route: &Route, mark: u32, softirqs: &SoftirqsOff) -> Result<Self> {
        let draft = Draft::new(softirqs)?;
        // SAFETY: The buffer is ours and has no route yet. It takes its own reference to this one.
        unsafe { bindings::skb_set_route(draft.as_raw(), route.as_raw(), mark) };
        let ipv4 = route.is_ipv4();
        Ok(Self {
            draft,
            ipv4,
            may_fragment: false,
        })
    }

    /// Lets IP cut the datagram into fragments if it exceeds the route's MTU.
    pub fn allow_fragments(&mut self) {
        self.may_fragment = true;
    }

    /// Whether [`Self::attach`] would succeed.
    #[inline]
    pub fn can_attach(&self) -> bool {
        self.draft.free_fragments() > 0
    }

    /// Appends the bytes of `chunk` that are ready.
    #[inline]
    pub fn attach(&mut self, chunk: &mut Chunk) -> Result {
        self.draft.attach(chunk)
    }

    /// Adds the headers. Each datagram has `segment` bytes, except that the last may have fewer.
    #[inline]
    pub fn finish(self, headers: &UdpHeaders, segment: u16) -> Result<Outgoing> {
        let (skb, len) = (self.draft.as_raw(), self.draft.len());
        let addresses = headers.ipv4();
        if len > Self::MAX_BYTES || segment == 0 || addresses.is_some() != self.ipv4 {
            return Err(EINVAL);
        }
        if len > segment.into() {
            let segments = len.div_ceil(segment.into());
            if segments > Self::MAX_SEGMENTS {
                return Err(EINVAL);
            }
            // SAFETY: The buffer is ours alone.
            let shared = unsafe { &mut *bindings::skb_shinfo(skb) };
            shared.gso_type = bindings::SKB_GSO_TYPE_UDP_L4;
            shared.gso_size = segment;
            shared.gso_segs = segments as u16;
        }

        let udp_len = (len + size_of::<UdpHeader>()) as u16;
        let pseudo_sum = match addresses {
            // SAFETY: An FFI call with no requirements.
            Some((source, destination)) => unsafe {
                let (source, destination) = (source.to_bits(), destination.to_bits());
                bindings::udp_v4_check(udp_len.into(), source.to_be(), destination.to_be())
            },
            // SAFETY: Both addresses outlive the call.
            None => unsafe {
                let [source, destination] =
                    [headers.source, headers.destination].map(super::device::in6_addr);
                bindings::udp_v6_check(udp_len.into(), &source, &destination)
            },
        };
        let udp = UdpHeader {
            source: headers.source_port.into(),
            destination: headers.destination_port.into(),
            length: udp_len.into(),
            checksum: (!pseudo_sum).to_ne_bytes(),
        };
        // SAFETY: By the invariant all of the headroom is free, and the headers take at most 48
        // bytes.
        unsafe {
            let at = bindings::skb_push_transport_header(skb, size_of::<UdpHeader>() as c_uint);
            at.cast::<UdpHeader>().write(udp);
            bindings::skb_offload_udp_checksum(skb);
            match addresses {
                Some(pair) => self.draft.push_network_header(
                    bindings::ETH_P_IP as u16,
                    headers.ipv4_header(pair, udp_len),
                ),
                None => self
                    .draft
                    .push_network_header(bindings::ETH_P_IPV6 as u16, headers.ipv6_header(udp_len)),
            }
        }
        if self.may_fragment {
            let _rcu = rcu::read_lock();
            // SAFETY: The buffer is ours, and has a route and the header of its family. RCU keeps
            // the namespace of the route's device.
            unsafe {
                bindings::skb_ignore_df(skb);
                if self.ipv4 {
                    bindings::skb_clear_ip_df(skb);
                }
            }
        }
        // SAFETY: The buffer has a route, and starts with the IP header of its family.
        Ok(unsafe { self.draft.into_outgoing() })
    }
}
