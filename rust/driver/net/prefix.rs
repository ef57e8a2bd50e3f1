// SPDX-License-Identifier: GPL-2.0

//! Address prefixes, by which an address chooses its profile (spec 10.2) and its tenant.

use core::{
    fmt,
    net::{
        IpAddr,
        Ipv6Addr, //
    },
    str::FromStr, //
};
use kernel::prelude::*;

/// The bits that precede an IPv4 address in a GID.
const IPV4_MAPPED_BITS: u32 = Ipv6Addr::BITS - core::net::Ipv4Addr::BITS;

/// The first `length` bits of a GID. The other bits of `bits` are zero.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) struct Prefix {
    bits: u128,
    length: u32,
}

impl Prefix {
    /// Returns the prefix's length if it covers `address`. No IPv6 prefix covers an IPv4 address.
    pub(crate) fn matches(&self, address: Ipv6Addr) -> Option<u32> {
        let same_family = self.network().is_ipv4() == address.to_canonical().is_ipv4();
        (same_family && address.to_bits() & self.mask() == self.bits).then_some(self.length)
    }

    fn mask(&self) -> u128 {
        !u128::MAX.checked_shr(self.length).unwrap_or(0)
    }

    fn network(&self) -> IpAddr {
        Ipv6Addr::from_bits(self.bits).to_canonical()
    }
}

impl FromStr for Prefix {
    type Err = Error;

    /// Takes `ADDRESS/LENGTH`, or an address alone for that one host.
    fn from_str(text: &str) -> Result<Self> {
        let (address, length) = match text.split_once('/') {
            Some((address, length)) => (address, Some(length.parse::<u8>().map_err(|_| EINVAL)?)),
            None => (text, None),
        };
        let (address, skipped) = match address.parse().map_err(|_| EINVAL)? {
            IpAddr::V4(address) => (address.to_ipv6_mapped(), IPV4_MAPPED_BITS),
            IpAddr::V6(address) => (address, 0),
        };
        let prefix = Self {
            bits: address.to_bits(),
            length: length.map_or(Ipv6Addr::BITS, |length| skipped + u32::from(length)),
        };
        let valid = prefix.length <= Ipv6Addr::BITS && prefix.bits & !prefix.mask() == 0;
        valid.then_some(prefix).ok_or(EINVAL)
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.network() {
            IpAddr::V4(network) => {
                write!(
                    out,
                    "{network}/{}",
                    self.length.saturating_sub(IPV4_MAPPED_BITS)
                )
            }
            IpAddr::V6(network) => write!(out, "{network}/{}", self.length),
        }
    }
}
