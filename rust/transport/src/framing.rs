// SPDX-License-Identifier: GPL-2.0

//! The encapsulations, as far as they shape a packet (4.1).

use crate::settings::Framing;

/// The length of the longest headers: those of a BRNR.
pub const MAX_HEADER: usize = 96;

/// The length of the longest headers that a payload follows: those of a write with immediate.
pub const MAX_PAYLOAD_HEADER: usize = 52;

/// The length of the mCRC.
pub const CRC_LEN: usize = 4;

/// The lowest UDP source port (7.1). All above it are used.
pub const FIRST_SOURCE_PORT: u16 = 0xc000;

/// The most that a link must carry beside a payload: IPv6, UDP, the headers and the mCRC. A source
/// route adds another IPv6 header and up to eight segments.
pub const fn overhead(source_routed: bool, encrypted: bool) -> u32 {
    const PLAIN: u32 = 40 + 8 + (MAX_PAYLOAD_HEADER + CRC_LEN) as u32;
    const ROUTED: u32 = PLAIN + 40 + 8 + 8 * 16;
    let clear = if source_routed { ROUTED } else { PLAIN };
    clear.saturating_add(if encrypted { crate::psp::EXPANSION } else { 0 })
}

impl Framing {
    /// The EtherType of a layer-2 framing.
    pub const fn ether_type(self) -> Option<u16> {
        match self {
            Self::Udp => None,
            Self::Ethernet => Some(0x88b6),
            Self::Esun => Some(0xfc0e),
        }
    }

    /// Whether packets end with the mCRC.
    #[inline]
    pub const fn has_crc(self) -> bool {
        !matches!(self, Self::Ethernet)
    }

    /// The padding for headers and payload of this length, so that no NIC adds its own.
    #[inline]
    pub(crate) fn pad(self, length: u32) -> u8 {
        let shortest: u32 = match self {
            Self::Udp => 0,
            Self::Ethernet => 46,
            Self::Esun => 40,
        };
        match shortest.checked_sub(length) {
            Some(missing) => missing as u8,
            None => (length.wrapping_neg() % 4) as u8,
        }
    }

    /// The padding that a peer may add without saying so (5.2.5).
    #[inline]
    pub(crate) fn undisclosed_pad(self) -> u32 {
        match self {
            Self::Ethernet => 0,
            Self::Udp | Self::Esun => 3,
        }
    }
}

/// The ESUN header. The mCRC does not cover it.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Esun {
    /// Two bits.
    pub revision: u8,
    /// Whether switches may hash on the label.
    pub label_valid: bool,
    /// The class of service: three bits.
    pub class: u8,
    /// The ECN code point: two bits.
    pub ecn: u8,
    /// The flow label.
    pub label: u16,
    /// The hop limit: four bits.
    pub ttl: u8,
    /// Two bits for the user.
    pub user: u8,
}

impl Esun {
    /// Decodes it.
    pub fn parse([first, high, low, last]: [u8; 4]) -> Self {
        Self {
            revision: first >> 6,
            label_valid: first & 0x20 != 0,
            class: (first >> 2) & 7,
            ecn: first & 3,
            label: u16::from_be_bytes([high, low]),
            ttl: last >> 4,
            user: (last >> 2) & 3,
        }
    }

    /// Encodes it.
    pub fn encode(&self) -> [u8; 4] {
        let [high, low] = self.label.to_be_bytes();
        let first = (self.revision << 6)
            | (u8::from(self.label_valid) << 5)
            | ((self.class & 7) << 2)
            | (self.ecn & 3);
        [first, high, low, (self.ttl << 4) | ((self.user & 3) << 2)]
    }
}
