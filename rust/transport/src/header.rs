// SPDX-License-Identifier: GPL-2.0

//! A buffer for the headers of an outgoing packet.

use crate::{
    framing::{MAX_HEADER, MAX_PAYLOAD_HEADER},
    settings::Framing,
};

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
    pub(crate) fn new() -> Self {
        Self {
            bytes: [0; MAX_HEADER],
            len: 0,
            pad: 0,
        }
    }

    #[inline]
    pub(crate) fn put<const N: usize>(&mut self, field: [u8; N]) -> &mut Self {
        let rest = self.bytes.get_mut(self.len..);
        if let Some(room) = rest.and_then(|rest| rest.first_chunk_mut()) {
            *room = field;
            self.len = self.len.wrapping_add(N);
        }
        self
    }

    #[inline]
    pub(crate) fn u16(&mut self, field: u16) -> &mut Self {
        self.put(field.to_be_bytes())
    }

    #[inline]
    pub(crate) fn u32(&mut self, field: u32) -> &mut Self {
        self.put(field.to_be_bytes())
    }

    #[inline]
    pub(crate) fn u64(&mut self, field: u64) -> &mut Self {
        self.put(field.to_be_bytes())
    }

    /// Works out the padding, once the headers are complete.
    #[inline]
    pub(crate) fn finish(&mut self, payload: u32, framing: Framing) {
        self.pad = framing.pad(payload.saturating_add(self.len as u32));
    }

    #[inline]
    pub(crate) fn set_pad(&mut self, pad: u8) {
        self.pad = pad;
    }

    /// Adds one to the 16-bit field at `offset`.
    #[inline]
    pub(crate) fn increment(&mut self, offset: usize) {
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
    pub(crate) fn disclose_pad(&mut self, offset: usize) {
        self.set_bits(offset, self.pad & 0xf);
    }

    #[inline]
    pub(crate) fn set_bits(&mut self, offset: usize, bits: u8) {
        if let Some(byte) = self.bytes.get_mut(offset) {
            *byte |= bits;
        }
    }
}
