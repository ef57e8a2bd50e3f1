// SPDX-License-Identifier: GPL-2.0

//! Reads big-endian fields in sequence.

use super::Malformed;
use crate::Serial;

/// The unread part of a packet's first bytes.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl Reader<'_> {
    /// Splits off `N` bytes, so that one length check covers all their fields.
    #[inline]
    pub(super) fn section<const N: usize>(&mut self) -> Result<Self, Malformed> {
        let (section, rest) = self.0.split_first_chunk::<N>().ok_or(Malformed::Short)?;
        self.0 = rest;
        Ok(Self(section))
    }

    #[inline]
    pub(super) fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Malformed::Short)?;
        self.0 = rest;
        Ok(*field)
    }

    #[inline]
    pub(super) fn u16(&mut self) -> Result<u16, Malformed> {
        self.bytes().map(u16::from_be_bytes)
    }

    #[inline]
    pub(super) fn serial(&mut self) -> Result<Serial, Malformed> {
        self.u16().map(Serial)
    }

    #[inline]
    pub(super) fn u32(&mut self) -> Result<u32, Malformed> {
        self.bytes().map(u32::from_be_bytes)
    }

    #[inline]
    pub(super) fn u64(&mut self) -> Result<u64, Malformed> {
        self.bytes().map(u64::from_be_bytes)
    }
}
