// SPDX-License-Identifier: GPL-2.0

//! Numbers with units.

use std::ops::RangeInclusive;

use crate::document::Entry;
use crate::plan::Nanos;
use crate::Result;

type Units = &'static [(&'static str, f64)];

const TIMES: Units = &[
    ("ns", 1e-9),
    ("us", 1e-6),
    ("\u{b5}s", 1e-6),
    ("\u{3bc}s", 1e-6),
    ("ms", 1e-3),
    ("s", 1.0),
    ("min", 60.0),
];

/// A capital B would stand for bytes, so case matters.
const RATES: Units = &[
    ("Mb/s", 1e6),
    ("Mbps", 1e6),
    ("Mbit/s", 1e6),
    ("Mbit", 1e6),
    ("mbit", 1e6),
    ("Gb/s", 1e9),
    ("Gbps", 1e9),
    ("Gbit/s", 1e9),
    ("Gbit", 1e9),
    ("gbit", 1e9),
    ("Tb/s", 1e12),
    ("Tbps", 1e12),
];

const SIZES: Units = &[
    ("", 1.0),
    ("B", 1.0),
    ("kB", 1e3),
    ("KB", 1e3),
    ("MB", 1e6),
    ("GB", 1e9),
    ("KiB", 1024.0),
    ("MiB", 1_048_576.0),
    ("GiB", 1_073_741_824.0),
];

const PACKETS: Units = &[("packets", 1.0), ("packet", 1.0)];
const SHARES: Units = &[("%", 0.01)];

/// Sixteen planes of this many Mb/s still fit a rate hint.
const FASTEST: f64 = 3_200_000.0;
const LONGEST_SECONDS: f64 = 3600.0;

/// Zero needs no unit.
fn scaled(text: &str, units: Units) -> Option<f64> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (number, unit) = text.split_at(text.find(|c| !is_numeric(c)).unwrap_or(text.len()));
    let number: f64 = number.parse().ok()?;
    match units.iter().find(|it| it.0 == unit.trim_start()) {
        Some((_, scale)) => Some(number * scale),
        None => (number == 0.0 && unit.is_empty()).then_some(0.0),
    }
}

/// Any quantity in its base unit, to place it on an axis.
pub(crate) fn magnitude(text: &str) -> Option<f64> {
    let kinds = [SIZES, TIMES, RATES, PACKETS, SHARES];
    kinds.into_iter().find_map(|units| scaled(text, units))
}

/// A number of bytes, if it lies in `range`.
pub(crate) fn bytes(text: &str, range: RangeInclusive<u64>) -> Option<u64> {
    Some(scaled(text, SIZES)?.round() as u64).filter(|it| range.contains(it))
}

impl Entry {
    pub(crate) fn time(&self) -> Result<Nanos> {
        let takes = "a time such as \"50us\", \"10ms\" or \"2s\", up to the limit of an hour";
        self.convert(takes, |text| {
            let seconds = scaled(text, TIMES).filter(|it| *it <= LONGEST_SECONDS)?;
            Some((seconds * 1e9).round() as Nanos)
        })
    }

    pub(crate) fn positive_time(&self) -> Result<Nanos> {
        match self.time()? {
            0 => Err(self.expected("a time above zero")),
            time => Ok(time),
        }
    }

    /// In Mb/s.
    pub(crate) fn rate(&self) -> Result<u64> {
        let takes = "a rate in whole Mb/s, such as \"100Mb/s\" or \"2.5Gb/s\", \
                     up to the limit of 3.2Tb/s";
        self.convert(takes, |text| {
            let mbps = scaled(text, RATES)? / 1e6;
            let is_whole = (mbps - mbps.round()).abs() < 1e-6;
            (is_whole && (1.0..=FASTEST).contains(&mbps.round())).then(|| mbps.round() as u64)
        })
    }

    /// From 0 to 1. A bare number could mean either a share or a percentage.
    pub(crate) fn share(&self) -> Result<f64> {
        self.convert("a percentage from \"0%\" to \"100%\"", |text| {
            scaled(text, SHARES).filter(|it| *it <= 1.0)
        })
    }

    /// In bytes, up to this many GiB.
    pub(crate) fn size(&self, gib: u64) -> Result<u64> {
        let takes = format!("a size such as \"64KiB\", from 1B to the limit of {gib}GiB");
        self.convert(takes, |text| bytes(text, 1..=gib << 30))
    }

    /// The depth of a queue in bytes, where a packet has `frame` of them. A bare number could mean either.
    pub(crate) fn depth(&self, frame: u32) -> Result<u64> {
        let takes = "a depth such as \"64 packets\" or \"512KiB\", up to the limit of 1024GiB";
        self.convert(takes, |text| {
            let packets = scaled(text, PACKETS).map(|packets| packets * f64::from(frame));
            let bytes = packets.or(scaled(text, &SIZES[1..]))?.round() as u64;
            (bytes <= 1 << 40).then_some(bytes)
        })
    }
}
