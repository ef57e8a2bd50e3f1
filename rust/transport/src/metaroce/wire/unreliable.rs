// SPDX-License-Identifier: GPL-2.0

//! Extension: the packets of an unreliable connection. They are control packets, which any other
//! implementation drops without an error.

use super::{BaseHeader, Malformed, Reader, CONTROL};
use crate::{settings::Framing, Fault, Frame, Header, Payload, Platform, Reth, Run, Trailer};

const TYPE: u16 = 0x8002;

const WRITE: u8 = 1 << 0;
const IMMEDIATE: u8 = 1 << 1;
const INVALIDATE: u8 = 1 << 2;
const SOLICITED: u8 = 1 << 3;

const PAD_OFFSET: usize = 15;
const PACKET_OFFSET: usize = 16;
const LEN: usize = 48;

/// The headers of a packet of an unreliable connection. Those of a message differ only in `packet`.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Unreliable {
    /// Its message. A queue pair's numbers only grow, from one connection to the next too.
    pub message: u64,
    /// Its number in that message.
    pub packet: u32,
    /// Whether the message is a write rather than a send.
    pub write: bool,
    /// The message's length and, for a write, its target.
    pub remote: Reth,
    /// The message's immediate, or the key that a send invalidates.
    pub trailer: Trailer,
    /// Whether the message asks for a solicited event.
    pub solicited: bool,
}

impl Unreliable {
    /// Encodes the headers for a payload of `payload` bytes.
    #[inline]
    pub fn encode(&self, base: &BaseHeader, payload: u32, framing: Framing) -> Header {
        let (flag, word) = match self.trailer {
            Trailer::None => (0, 0),
            Trailer::Immediate(immediate) => (IMMEDIATE, immediate),
            Trailer::Invalidate(key) => (INVALIDATE, key),
        };
        let flags =
            flag | if self.write { WRITE } else { 0 } | if self.solicited { SOLICITED } else { 0 };
        let mut header = base.encode(CONTROL);
        header
            .u16(TYPE)
            .put([flags, 0])
            .u32(self.packet)
            .u64(self.message)
            .u32(word)
            .u64(self.remote.address)
            .u32(self.remote.key)
            .u32(self.remote.length);
        header.finish(payload, framing);
        header.disclose_pad(PAD_OFFSET);
        header
    }

    /// Decodes a control packet's headers and their padding count. For another type, or for flags
    /// that mean nothing, it leaves `reader` where it is.
    #[inline]
    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Option<(Self, u8)>, Malformed> {
        let mut fields = Reader(reader.0);
        if fields.u16()? != TYPE {
            return Ok(None);
        }
        let [flags, pad] = fields.bytes()?;
        let (packet, message, word) = (fields.u32()?, fields.u64()?, fields.u32()?);
        let remote = Reth {
            address: fields.u64()?,
            key: fields.u32()?,
            length: fields.u32()?,
        };
        let write = flags & WRITE != 0;
        let trailer = match flags & !(WRITE | SOLICITED) {
            0 => Trailer::None,
            IMMEDIATE => Trailer::Immediate(word),
            INVALIDATE if !write => Trailer::Invalidate(word),
            _ => return Ok(None),
        };
        let headers = Self {
            message,
            packet,
            write,
            remote,
            trailer,
            solicited: flags & SOLICITED != 0,
        };
        *reader = fields;
        Ok(Some((headers, pad & 0xf)))
    }
}

/// Header prediction: matches the full packets that follow one in its message by their bytes.
pub(crate) struct Successor {
    bytes: [u8; LEN],
    length: usize,
}

impl Successor {
    /// Where the payload begins.
    pub(crate) const OFFSET: u32 = LEN as u32;

    /// Predicts what follows `frame`.
    #[inline]
    pub(crate) fn of(frame: Frame<'_>) -> Option<Self> {
        Some(Self {
            bytes: *frame.head.first_chunk()?,
            length: frame.length,
        })
    }

    /// Whether `frame` is the next. Each call moves on by one packet.
    #[inline]
    pub(crate) fn take(&mut self, frame: Frame<'_>) -> bool {
        let rest = self.bytes.get_mut(PACKET_OFFSET..);
        if let Some(packet) = rest.and_then(<[u8]>::first_chunk_mut) {
            *packet = u32::from_be_bytes(*packet).wrapping_add(1).to_be_bytes();
        }
        frame.head.first_chunk() == Some(&self.bytes)
            && frame.length == self.length
            && !frame.trimmed
    }
}

/// Packets that follow each other in a message, and whose numbers have the same upper half.
pub(crate) struct UnreliableRun<'a, P: Platform> {
    /// The first one's headers.
    pub(crate) header: &'a mut Header,
    pub(crate) payload: Payload<'a, P>,
    pub(crate) packets: u32,
}

impl<'a, P: Platform> Run<'a, P> for UnreliableRun<'a, P> {
    #[inline]
    fn shape(&self) -> (Payload<'a, P>, u32) {
        (self.payload, self.packets)
    }

    #[inline]
    fn each(
        &mut self,
        mut send: impl FnMut(&Header, Payload<'a, P>) -> Result<(), Fault>,
    ) -> Result<(), (u32, Fault)> {
        for sent in 0..self.packets {
            send(self.header, self.payload).map_err(|fault| (sent, fault))?;
            self.header.increment(PACKET_OFFSET + 2);
            self.payload.step();
        }
        Ok(())
    }
}
