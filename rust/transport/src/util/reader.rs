// SPDX-License-Identifier: GPL-2.0

//! Reads big-endian fields in sequence.

use crate::{Counter, Serial};

/// A packet ends before a field does.
pub(crate) struct Short;

impl From<Short> for Counter {
    #[inline]
    fn from(_: Short) -> Self {
        Self::DropShort
    }
}

/// The unread part of a packet's first bytes.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl Reader<'_> {
    /// Splits off `N` bytes, so that one length check covers all their fields.
    #[inline]
    pub(crate) fn section<const N: usize>(&mut self) -> Result<Self, Short> {
        let (section, rest) = self.0.split_first_chunk::<N>().ok_or(Short)?;
        self.0 = rest;
        Ok(Self(section))
    }

    #[inline]
    pub(crate) fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Short> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Short)?;
        self.0 = rest;
        Ok(*field)
    }

    #[inline]
    pub(crate) fn u16(&mut self) -> Result<u16, Short> {
        self.bytes().map(u16::from_be_bytes)
    }

    #[inline]
    pub(crate) fn serial(&mut self) -> Result<Serial, Short> {
        self.u16().map(Serial)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Result<u32, Short> {
        self.bytes().map(u32::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u64(&mut self) -> Result<u64, Short> {
        self.bytes().map(u64::from_be_bytes)
    }
}
