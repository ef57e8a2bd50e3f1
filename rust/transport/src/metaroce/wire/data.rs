// SPDX-License-Identifier: GPL-2.0

//! Requests and responses: the METH and the headers that follow it (8.2 to 8.4, 8.8).

use super::{BaseHeader, Malformed, Reader};
use crate::{
    settings::Framing, Atomic, AtomicOp, Fault, Header, Payload, Platform, Reth, Run, Serial,
    Trailer,
};

const SEND: u8 = 0xc0;
const SEND_IMMEDIATE: u8 = 0xc1;
const WRITE_IMMEDIATE: u8 = 0xc2;
const SEND_INVALIDATE: u8 = 0xc3;
const SEND_LAST: u8 = 0xc4;
const WRITE: u8 = 0xc6;
const WRITE_BEFORE_IMMEDIATE: u8 = 0xc7;
const READ: u8 = 0xcc;
const READ_IMMEDIATE: u8 = 0xcd;
const READ_RESPONSE: u8 = 0xcf;
const ATOMIC_RESPONSE: u8 = 0xd2;
const FETCH_ADD: u8 = 0xd4;
const COMPARE_SWAP: u8 = 0xd5;
// Extensions.
const FLUSH: u8 = 0xce;
// The compare field chooses between each one's two operations.
const MIN_MAX: u8 = 0xd6;
const AND_OR: u8 = 0xd7;

const METH_LEN: usize = 20;
const RETH_LEN: usize = 16;

pub(super) const FSN_OFFSET: usize = 12;
pub(super) const FLAGS_OFFSET: usize = 17;
pub(super) const POSN_OFFSET: usize = 18;

pub(super) const ACK_REQUEST: u8 = 0x80;
const RETRANSMISSION: u8 = 0x40;
const TIMEOUT: u8 = 0x20;
const SOLICITED: u8 = 0x10;

/// What a packet of a write says about an immediate.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum WriteEnd {
    /// The write has none.
    Plain,
    /// Its last packet has one.
    Later,
    /// This is the last packet, and this the immediate.
    Immediate(u32),
}

impl Atomic {
    /// Whether spec 1.0 lacks it.
    pub(crate) fn is_extension(&self) -> bool {
        !matches!(self.op, AtomicOp::Add | AtomicOp::CompareSwap(_))
    }

    #[inline]
    fn parse(opcode: u8, reader: &mut Reader<'_>) -> Result<Option<Self>, Malformed> {
        let (address, key, operand) = (reader.u64()?, reader.u32()?, reader.u64()?);
        let op = match (opcode, reader.u64()?) {
            (FETCH_ADD, _) => AtomicOp::Add,
            (COMPARE_SWAP, expected) => AtomicOp::CompareSwap(expected),
            (MIN_MAX, 0) => AtomicOp::Min,
            (MIN_MAX, 1) => AtomicOp::Max,
            (AND_OR, 0) => AtomicOp::And,
            (AND_OR, 1) => AtomicOp::Or,
            _ => return Ok(None),
        };
        Ok(Some(Self {
            address,
            key,
            op,
            operand,
        }))
    }
}

impl AtomicOp {
    /// Its opcode and its compare field.
    #[inline]
    fn code(self) -> (u8, u64) {
        match self {
            Self::Add => (FETCH_ADD, 0),
            Self::CompareSwap(expected) => (COMPARE_SWAP, expected),
            Self::Min => (MIN_MAX, 0),
            Self::Max => (MIN_MAX, 1),
            Self::And => (AND_OR, 0),
            Self::Or => (AND_OR, 1),
        }
    }
}

/// The opcode of a data packet, with the headers that it implies.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum DataKind {
    /// Part of a send. The packet that says that it is the last has a trailer.
    Send(Option<Trailer>),
    /// Part of a write to this range.
    Write(Reth, WriteEnd),
    /// A request to read this range, perhaps with an immediate.
    Read(Reth, Option<u32>),
    /// Extension: a request to flush this range. It is answered like a read of no bytes.
    Flush(Reth),
    /// A request for an atomic.
    Atomic(Atomic),
    /// Part of the response to a read.
    ReadResponse,
    /// The value that an atomic found.
    AtomicResponse(u64),
}

impl DataKind {
    /// Whether it answers a request.
    #[inline]
    pub fn is_response(&self) -> bool {
        matches!(self, Self::ReadResponse | Self::AtomicResponse(_))
    }

    /// Whether a packet in the middle of a message may have it.
    #[inline]
    pub(crate) fn may_continue(&self) -> bool {
        matches!(
            self,
            Self::Send(None)
                | Self::Write(_, WriteEnd::Plain | WriteEnd::Later)
                | Self::ReadResponse
        )
    }

    /// The opcode.
    #[inline]
    pub fn opcode(&self) -> u8 {
        match self {
            Self::Send(None) => SEND,
            Self::Send(Some(Trailer::None)) => SEND_LAST,
            Self::Send(Some(Trailer::Immediate(_))) => SEND_IMMEDIATE,
            Self::Send(Some(Trailer::Invalidate(_))) => SEND_INVALIDATE,
            Self::Write(_, WriteEnd::Plain) => WRITE,
            Self::Write(_, WriteEnd::Later) => WRITE_BEFORE_IMMEDIATE,
            Self::Write(_, WriteEnd::Immediate(_)) => WRITE_IMMEDIATE,
            Self::Read(_, None) => READ,
            Self::Read(_, Some(_)) => READ_IMMEDIATE,
            Self::Flush(_) => FLUSH,
            Self::Atomic(atomic) => atomic.op.code().0,
            Self::ReadResponse => READ_RESPONSE,
            Self::AtomicResponse(_) => ATOMIC_RESPONSE,
        }
    }

    #[inline]
    fn parse(opcode: u8, reader: &mut Reader<'_>) -> Result<Option<Self>, Malformed> {
        Ok(Some(match opcode {
            SEND => Self::Send(None),
            SEND_LAST => Self::Send(Some(Trailer::None)),
            SEND_IMMEDIATE => Self::Send(Some(Trailer::Immediate(reader.u32()?))),
            SEND_INVALIDATE => Self::Send(Some(Trailer::Invalidate(reader.u32()?))),
            WRITE => Self::Write(remote(reader)?, WriteEnd::Plain),
            WRITE_BEFORE_IMMEDIATE => Self::Write(remote(reader)?, WriteEnd::Later),
            WRITE_IMMEDIATE => Self::Write(remote(reader)?, WriteEnd::Immediate(reader.u32()?)),
            READ => Self::Read(remote(reader)?, None),
            READ_IMMEDIATE => Self::Read(remote(reader)?, Some(reader.u32()?)),
            FLUSH => Self::Flush(remote(reader)?),
            READ_RESPONSE => Self::ReadResponse,
            ATOMIC_RESPONSE => Self::AtomicResponse(reader.u64()?),
            _ => return Ok(Atomic::parse(opcode, reader)?.map(Self::Atomic)),
        }))
    }

    #[inline]
    fn encode(&self, header: &mut Header) {
        if let Self::Write(remote, _) | Self::Read(remote, _) | Self::Flush(remote) = self {
            header
                .u64(remote.address)
                .u32(remote.key)
                .u32(remote.length);
        }
        match *self {
            Self::Send(Some(Trailer::Immediate(word) | Trailer::Invalidate(word)))
            | Self::Write(_, WriteEnd::Immediate(word))
            | Self::Read(_, Some(word)) => header.u32(word),
            Self::Atomic(atomic) => header
                .u64(atomic.address)
                .u32(atomic.key)
                .u64(atomic.operand)
                .u64(atomic.op.code().1),
            Self::AtomicResponse(old) => header.u64(old),
            _ => header,
        };
    }
}

#[inline]
fn remote(reader: &mut Reader<'_>) -> Result<Reth, Malformed> {
    let mut reader = reader.section::<RETH_LEN>()?;
    Ok(Reth {
        address: reader.u64()?,
        key: reader.u32()?,
        length: reader.u32()?,
    })
}

/// The headers of a data packet.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Data {
    /// Its opcode.
    pub kind: DataKind,
    /// Its number in its flow.
    pub fsn: Serial,
    /// The flow's oldest FSN that the sender still cares about (4.9).
    pub una: Serial,
    /// Its tag.
    pub tag: u8,
    /// The A bit.
    pub ack_request: bool,
    /// The R bit.
    pub retransmission: bool,
    /// The T bit.
    pub timeout: bool,
    /// The reserved bit, which an extension uses.
    pub solicited: bool,
    /// Its number in its message.
    pub posn: u16,
    /// The receive that its message consumes, if it consumes one.
    pub csn: Serial,
    /// Its message.
    pub msn: Serial,
    /// The rate that the sender would like, in Gb/s. With a connection id, the upper half is that
    /// of the POSN.
    pub rate: u32,
    /// The time of this transmission.
    pub timestamp: u32,
}

impl Data {
    /// Encodes the headers for a payload of `payload` bytes.
    #[inline]
    pub fn encode(&self, base: &BaseHeader, payload: u32, framing: Framing) -> Header {
        let flag = |set, bit| if set { bit } else { 0 };
        let flags = flag(self.ack_request, ACK_REQUEST)
            | flag(self.retransmission, RETRANSMISSION)
            | flag(self.timeout, TIMEOUT)
            | flag(self.solicited, SOLICITED);
        let mut header = base.encode(self.kind.opcode());
        header
            .u16(self.fsn.0)
            .u16(self.una.0)
            .put([self.tag, flags])
            .u16(self.posn)
            .u16(self.csn.0)
            .u16(self.msn.0)
            .u32(self.rate)
            .u32(self.timestamp);
        self.kind.encode(&mut header);
        header.finish(payload, framing);
        header.disclose_pad(FLAGS_OFFSET);
        header
    }

    /// Decodes the headers and their padding count, unless the opcode is unknown.
    #[inline]
    pub(super) fn parse(
        opcode: u8,
        reader: &mut Reader<'_>,
    ) -> Result<Option<(Self, u8)>, Malformed> {
        let known = matches!(
            opcode,
            SEND..=SEND_LAST
                | WRITE..=WRITE_BEFORE_IMMEDIATE
                | READ..=READ_RESPONSE
                | ATOMIC_RESPONSE
                | FETCH_ADD..=AND_OR
        );
        if !known {
            return Ok(None);
        }
        let mut meth = reader.section::<METH_LEN>()?;
        let Some(kind) = DataKind::parse(opcode, reader)? else {
            return Ok(None);
        };
        let (fsn, una) = (meth.serial()?, meth.serial()?);
        let [tag, flags] = meth.bytes()?;
        let data = Self {
            kind,
            fsn,
            una,
            tag,
            ack_request: flags & ACK_REQUEST != 0,
            retransmission: flags & RETRANSMISSION != 0,
            timeout: flags & TIMEOUT != 0,
            solicited: flags & SOLICITED != 0,
            posn: meth.u16()?,
            csn: meth.serial()?,
            msn: meth.serial()?,
            rate: meth.u32()?,
            timestamp: meth.u32()?,
        };
        Ok(Some((data, flags & 0xf)))
    }
}

/// Data packets that follow each other in a flow and in a message.
pub(crate) struct DataRun<'a, P: Platform> {
    /// The first one's headers.
    pub(crate) header: &'a mut Header,
    pub(crate) payload: Payload<'a, P>,
    pub(crate) packets: u32,
    /// Whether the last has the A bit even if the others lack it.
    pub(crate) ack_request: bool,
}

impl<'a, P: Platform> Run<'a, P> for DataRun<'a, P> {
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
            if sent.wrapping_add(1) == self.packets && self.ack_request {
                self.header.set_bits(FLAGS_OFFSET, ACK_REQUEST);
            }
            send(self.header, self.payload).map_err(|fault| (sent, fault))?;
            self.header.increment(FSN_OFFSET);
            self.header.increment(POSN_OFFSET);
            self.payload.step();
        }
        Ok(())
    }
}
