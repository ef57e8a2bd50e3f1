// SPDX-License-Identifier: GPL-2.0

//! Reads and writes big-endian fields in sequence.

use super::{Framing, Malformed, MAX_HEADER, MAX_PAYLOAD_HEADER};
use crate::Serial;

/// The unread part of a packet's first bytes.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl Reader<'_> {
    /// Takes `N` bytes off to be read apart, so that one check of the length covers all their fields.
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

/// The encoded headers of a packet.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    bytes: [u8; MAX_HEADER],
    len: usize,
    pad: u8,
}

impl Header {
    /// The bytes that precede the payload.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or(&[])
    }

    /// Writes them at the start of `packet`, if it has room. Bytes after them may be overwritten.
    #[inline]
    pub fn write_to(&self, packet: &mut [u8]) {
        // A copy of fixed size is a few moves, where any other is a call.
        match (
            packet.first_chunk_mut::<MAX_PAYLOAD_HEADER>(),
            self.bytes.first_chunk(),
        ) {
            (Some(room), Some(bytes)) if self.len <= MAX_PAYLOAD_HEADER => *room = *bytes,
            _ => {
                if let Some(room) = packet.get_mut(..self.bytes().len()) {
                    room.copy_from_slice(self.bytes());
                }
            }
        }
    }

    /// How many zeros follow the payload.
    #[inline]
    pub fn pad(&self) -> usize {
        self.pad.into()
    }

    #[inline]
    pub(super) fn new() -> Self {
        Self {
            bytes: [0; MAX_HEADER],
            len: 0,
            pad: 0,
        }
    }

    #[inline]
    pub(super) fn put<const N: usize>(&mut self, field: [u8; N]) -> &mut Self {
        let rest = self.bytes.get_mut(self.len..);
        if let Some(room) = rest.and_then(|rest| rest.first_chunk_mut()) {
            *room = field;
            self.len = self.len.wrapping_add(N);
        }
        self
    }

    #[inline]
    pub(super) fn u16(&mut self, field: u16) -> &mut Self {
        self.put(field.to_be_bytes())
    }

    #[inline]
    pub(super) fn u32(&mut self, field: u32) -> &mut Self {
        self.put(field.to_be_bytes())
    }

    #[inline]
    pub(super) fn u64(&mut self, field: u64) -> &mut Self {
        self.put(field.to_be_bytes())
    }

    /// Works out the padding, once the headers are complete.
    #[inline]
    pub(super) fn finish(&mut self, payload: u32, framing: Framing) {
        self.pad = framing.pad(payload.saturating_add(self.len as u32));
    }

    /// Adds one to the 16-bit field at `offset`.
    #[inline]
    pub(super) fn increment(&mut self, offset: usize) {
        if let Some(field) = self
            .bytes
            .get_mut(offset..)
            .and_then(<[u8]>::first_chunk_mut)
        {
            *field = u16::from_be_bytes(*field).wrapping_add(1).to_be_bytes();
        }
    }

    /// Records the padding in the low bits of the byte at `offset`.
    #[inline]
    pub(super) fn disclose_pad(&mut self, offset: usize) {
        self.set_bits(offset, self.pad & 0xf);
    }

    #[inline]
    pub(super) fn set_bits(&mut self, offset: usize, bits: u8) {
        if let Some(byte) = self.bytes.get_mut(offset) {
            *byte |= bits;
        }
    }
}
