// SPDX-License-Identifier: GPL-2.0

//! Packet headers (chapter 8).
//!
//! The mCRC is the host's to check and to add, with the fastest routine that it has: zlib's CRC-32
//! over the headers, the payload and the padding, stored low byte first (4.1).

mod ack;
mod control;
mod data;
mod greeting;
mod prediction;
mod unreliable;

use crate::{
    util::{Reader, Short},
    Counter, Frame, Header,
};

pub use ack::{Ack, AckStatus, Backoff, Cancel, Nak};
pub use control::{Control, ControlKind, Deth, Echo, EchoError};
pub(crate) use data::DataRun;
pub use data::{Data, DataKind, WriteEnd};
pub use greeting::Greeting;
pub use prediction::PredictedHeader;
pub use unreliable::Unreliable;
pub(crate) use unreliable::{Successor, UnreliableRun};

/// The most packets in a message (2.3).
pub const MAX_PACKETS: u32 = 1 << 16;

const BASE_LEN: usize = 12;

const TRANSPORT: u8 = 0b110;
const CANCEL: u8 = 0xd0;
const ACK: u8 = 0xd1;
const CONTROL: u8 = 0xdf;

/// The queue pair that a packet is for, if it is long enough to say.
#[inline]
pub(crate) fn destination(packet: &[u8]) -> Option<u32> {
    packet
        .get(4..)?
        .first_chunk()
        .copied()
        .map(u32::from_be_bytes)
}

/// Why a packet cannot be read (8.1.5).
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Malformed {
    /// It is shorter than its headers say.
    Short,
    /// Its opcode belongs to another transport.
    Transport,
    /// Its version is not zero.
    Version,
}

impl From<Short> for Malformed {
    #[inline]
    fn from(_: Short) -> Self {
        Self::Short
    }
}

impl Malformed {
    /// The counter for such packets.
    pub fn counter(self) -> Counter {
        match self {
            Self::Short => Counter::DropShort,
            Self::Transport => Counter::DropTransport,
            Self::Version => Counter::DropVersion,
        }
    }
}

/// The base header (8.1), less its opcode.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct BaseHeader {
    /// The reserved byte. With the extensions it carries the connection id.
    pub connection_id: u8,
    /// The flow: twelve bits.
    pub flow: u16,
    /// The queue pair that it is for.
    pub destination: u32,
    /// The queue pair that sent it.
    pub source: u32,
}

impl BaseHeader {
    /// The base header of a stateless reply.
    #[inline]
    #[must_use]
    pub fn reversed(&self) -> Self {
        Self {
            connection_id: 0,
            flow: self.flow,
            destination: self.source,
            source: self.destination,
        }
    }

    #[inline]
    fn encode(&self, opcode: u8) -> Header {
        let mut header = Header::new();
        header
            .put([opcode, self.connection_id])
            .u16(self.flow & 0xfff)
            .u32(self.destination)
            .u32(self.source);
        header
    }
}

/// What follows the base header.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Body {
    /// A request or a response.
    Data(Data),
    /// An ack or a NAK.
    Ack(Ack),
    /// An RNR-Cancel.
    Cancel(Cancel),
    /// An unreliable control packet.
    Control(Control),
    /// Extension: part of a message of an unreliable connection.
    Unreliable(Unreliable),
    /// This opcode, which is reserved or not implemented.
    Unknown(u8),
}

/// A received packet.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Packet {
    /// The base header.
    pub base: BaseHeader,
    /// The other headers.
    pub body: Body,
    /// Where the payload begins.
    pub offset: u32,
    /// The payload's length, less any padding that the headers disclose.
    pub length: u32,
}

impl Packet {
    /// Decodes a packet of `length` bytes, not counting its mCRC.
    ///
    /// `head` holds at least its first [`MAX_HEADER`] bytes, or all of it.
    #[inline(never)]
    pub fn parse(head: &[u8], length: usize) -> Result<Self, Malformed> {
        let head = head.get(..length).unwrap_or(head);
        let mut reader = Reader(head);
        let mut fields = reader.section::<BASE_LEN>()?;
        let [opcode, connection_id] = fields.bytes()?;
        let flow = fields.u16()?;
        let base = BaseHeader {
            connection_id,
            flow: flow & 0xfff,
            destination: fields.u32()?,
            source: fields.u32()?,
        };
        if opcode >> 5 != TRANSPORT {
            return Err(Malformed::Transport);
        }
        if flow >> 12 != 0 {
            return Err(Malformed::Version);
        }

        match Data::parse(opcode, &mut reader)? {
            Some((data, pad)) => Self::new(base, Body::Data(data), (head, &reader), length, pad),
            None => Self::parse_other(opcode, base, (head, reader), length),
        }
    }

    /// Its payload, as far as the `frame` that it was parsed from has it.
    pub(crate) fn payload<'a>(&self, frame: Frame<'a>) -> &'a [u8] {
        let rest = frame.head.get(self.offset as usize..).unwrap_or_default();
        rest.get(..self.length as usize).unwrap_or(rest)
    }

    /// Its headers, if it is an echo request.
    pub(crate) fn echo_request(&self) -> Option<(&Control, &Echo)> {
        match &self.body {
            Body::Control(
                control @ Control {
                    kind: ControlKind::EchoRequest(echo),
                    ..
                },
            ) => Some((control, echo)),
            _ => None,
        }
    }

    /// Parses a packet that is not data. Its bodies are large, and would slow the data path.
    #[inline(never)]
    fn parse_other(
        opcode: u8,
        base: BaseHeader,
        (head, mut reader): (&[u8], Reader<'_>),
        length: usize,
    ) -> Result<Self, Malformed> {
        let body = match opcode {
            ACK => {
                let ack = Body::Ack(Ack::parse(&mut reader)?);
                return Self::new(base, ack, (head, &reader), length, 0);
            }
            CANCEL => Body::Cancel(Cancel::parse(&mut reader)?),
            CONTROL => match Unreliable::parse(&mut reader)? {
                Some((headers, pad)) => {
                    let body = Body::Unreliable(headers);
                    return Self::new(base, body, (head, &reader), length, pad);
                }
                None => Body::Control(Control::parse(&mut reader)?),
            },
            _ => Body::Unknown(opcode),
        };
        let mut packet = Self::new(base, body, (head, &reader), length, 0)?;
        if let Body::Control(Control {
            kind: ControlKind::Datagram(datagram),
            ..
        }) = body
        {
            if packet.length < datagram.length.into() {
                return Err(Malformed::Short);
            }
            packet.length = datagram.length.into();
        }
        Ok(packet)
    }

    /// Builds a packet whose headers end at `reader`'s position in `head`.
    #[inline]
    fn new(
        base: BaseHeader,
        body: Body,
        (head, reader): (&[u8], &Reader<'_>),
        length: usize,
        pad: u8,
    ) -> Result<Self, Malformed> {
        let offset = head.len().wrapping_sub(reader.0.len());
        let rest = length.checked_sub(offset.wrapping_add(pad.into()));
        Ok(Self {
            base,
            body,
            offset: offset as u32,
            length: rest.ok_or(Malformed::Short)? as u32,
        })
    }
}
