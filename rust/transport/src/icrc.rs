// SPDX-License-Identifier: GPL-2.0

//! RoCEv2's invariant CRC, which covers the IP and UDP headers too, but for what routers change.

use crate::{framing::CRC_LEN, settings::ROCE_PORT, Header};
use core::net::Ipv6Addr;

const IPV4_LEN: u16 = 20;
const UDP_LEN: usize = 8;
const BTH_LEN: usize = 12;

/// The byte of the BTH that has FECN and BECN.
const BTH_VARIANT: usize = 4;

const PROTOCOL_UDP: u8 = 17;
const DONT_FRAGMENT: u16 = 0x4000;

/// The fields of a packet's IP and UDP headers on which its ICRC depends.
#[derive(Clone, Copy, Debug)]
pub struct Invariant {
    /// The sender's address. IPv4 addresses are IPv4-mapped.
    pub source: Ipv6Addr,
    /// The recipient's.
    pub destination: Ipv6Addr,
    /// The UDP source port.
    pub source_port: u16,
    /// IPv4's identification.
    pub id: u16,
    /// IPv4's flag.
    pub dont_fragment: bool,
}

/// The IPv4 address in an IPv4-mapped one. `to_ipv4_mapped` compares byte by byte.
#[inline]
fn mapped(address: Ipv6Addr) -> Option<u32> {
    let bits = address.to_bits();
    (bits >> 32 == 0xffff).then_some(bits as u32)
}

impl Invariant {
    /// The ICRC of `packet`, which runs from the BTH to the padding, unless no packet has its length.
    ///
    /// `crc32` continues a CRC as zlib's function does.
    #[inline]
    pub fn icrc(&self, packet: &[u8], crc32: impl Fn(u32, &[u8]) -> u32) -> Option<[u8; CRC_LEN]> {
        let (&(mut bth), rest) = packet.split_first_chunk::<BTH_LEN>()?;
        *bth.get_mut(BTH_VARIANT)? = u8::MAX;
        let udp_len = u16::try_from(packet.len().checked_add(UDP_LEN + CRC_LEN)?).ok()?;

        // Ones stand for InfiniBand's local route header, and for each field that may change.
        let mut masked = Header::new();
        masked.u64(u64::MAX);
        match mapped(self.source).zip(mapped(self.destination)) {
            Some((source, destination)) => masked
                .put([0x45, u8::MAX])
                .u16(udp_len.checked_add(IPV4_LEN)?)
                .u16(self.id)
                .u16(if self.dont_fragment { DONT_FRAGMENT } else { 0 })
                .put([u8::MAX, PROTOCOL_UDP])
                .u16(u16::MAX)
                .u32(source)
                .u32(destination),
            None => masked
                .u32(0x6fff_ffff)
                .u16(udp_len)
                .put([PROTOCOL_UDP, u8::MAX])
                .put(self.source.octets())
                .put(self.destination.octets()),
        };
        masked.u16(self.source_port).u16(ROCE_PORT);
        masked.u16(udp_len).u16(u16::MAX).put(bth);
        Some(crc32(crc32(0, masked.bytes()), rest).to_le_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::net::Ipv4Addr;

    /// The BTH and AETH of an ack.
    const ACK: [u8; 16] = [0x11, 0, 0xff, 0xff, 0, 0, 0, 17, 0, 0, 0, 9, 0x1f, 0, 0, 1];

    fn crc32(crc: u32, bytes: &[u8]) -> u32 {
        let shift = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 0 { 0 } else { 0xedb8_8320 };
        let add = |crc, &byte: &u8| (0..8).fold(crc ^ u32::from(byte), shift);
        !bytes.iter().fold(!crc, add)
    }

    fn ipv4() -> Invariant {
        Invariant {
            source: Ipv4Addr::new(10, 0, 0, 1).to_ipv6_mapped(),
            destination: Ipv4Addr::new(10, 0, 0, 2).to_ipv6_mapped(),
            source_port: 0xc001,
            id: 7,
            dont_fragment: true,
        }
    }

    #[test]
    fn agrees_with_scapy() {
        assert_eq!(ipv4().icrc(&ACK, crc32), Some([0x2c, 0xb0, 0xf3, 0x94]));
    }

    #[test]
    fn congestion_bits_are_left_out() {
        let mut marked = ACK;
        marked[BTH_VARIANT] = 0xc0;
        assert_eq!(ipv4().icrc(&marked, crc32), ipv4().icrc(&ACK, crc32));
    }

    #[test]
    fn packet_without_a_bth_has_none() {
        assert_eq!(ipv4().icrc(&[0; BTH_LEN - 1], crc32), None);
    }
}
