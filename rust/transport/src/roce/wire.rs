// SPDX-License-Identifier: GPL-2.0

//! Packet formats, from the base transport header to the padding.

use crate::{
    util::{Reader, US},
    Atomic, AtomicOp, Counter, Frame, Header, Nanos, Reth, Trailer,
};

/// The length of the base transport header.
pub const BTH_LEN: u32 = 12;

/// The bits of a PSN, an MSN or a queue pair number.
pub const MASK: u32 = 0xff_ffff;

/// The only partition, with full membership.
const DEFAULT_PKEY: u16 = 0xffff;
const FULL_MEMBER: u16 = 0x8000;

// In the second byte.
const SOLICITED: u8 = 0x80;
const MIGRATED: u8 = 0x40;
const PAD_SHIFT: u8 = 4;
const VERSION: u8 = 0x0f;

// Beside the queue pair number and the PSN.
const BECN: u32 = 1 << 30;
const ACK_REQUEST: u32 = 1 << 31;

// In the flush extended transport header.
const FLUSH_GLOBAL: u32 = 1;
const FLUSH_PERSISTENT: u32 = 2;
const FLUSH_LEVEL: u32 = 0x30;
const FLUSH_REGION: u32 = 0x10;

/// The low five bits of an opcode.
mod op {
    pub(super) const MASK: u8 = 0x1f;

    pub(super) const CNP: u8 = 0x01;

    pub(super) const SEND_FIRST: u8 = 0x00;
    pub(super) const SEND_MIDDLE: u8 = 0x01;
    pub(super) const SEND_LAST: u8 = 0x02;
    pub(super) const SEND_LAST_IMMEDIATE: u8 = 0x03;
    pub(super) const SEND_ONLY: u8 = 0x04;
    pub(super) const SEND_ONLY_IMMEDIATE: u8 = 0x05;
    pub(super) const WRITE_FIRST: u8 = 0x06;
    pub(super) const WRITE_MIDDLE: u8 = 0x07;
    pub(super) const WRITE_LAST: u8 = 0x08;
    pub(super) const WRITE_LAST_IMMEDIATE: u8 = 0x09;
    pub(super) const WRITE_ONLY: u8 = 0x0a;
    pub(super) const WRITE_ONLY_IMMEDIATE: u8 = 0x0b;
    pub(super) const READ: u8 = 0x0c;
    pub(super) const RESPONSE_FIRST: u8 = 0x0d;
    pub(super) const RESPONSE_MIDDLE: u8 = 0x0e;
    pub(super) const RESPONSE_LAST: u8 = 0x0f;
    pub(super) const RESPONSE_ONLY: u8 = 0x10;
    pub(super) const ACK: u8 = 0x11;
    pub(super) const ATOMIC_ACK: u8 = 0x12;
    pub(super) const COMPARE_SWAP: u8 = 0x13;
    pub(super) const FETCH_ADD: u8 = 0x14;
    pub(super) const SEND_LAST_INVALIDATE: u8 = 0x16;
    pub(super) const SEND_ONLY_INVALIDATE: u8 = 0x17;
    pub(super) const FLUSH: u8 = 0x1c;
    pub(super) const ATOMIC_WRITE: u8 = 0x1d;
}

/// The high three bits of an opcode.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Service {
    /// A reliable connection.
    Rc = 0x00,
    /// An unreliable connection.
    Uc = 0x20,
    /// Unreliable datagrams.
    Ud = 0x60,
    /// Congestion notification.
    Cnp = 0x80,
}

/// The base transport header, less what follows from the [`Body`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Bth {
    /// The transport service.
    pub service: Service,
    /// The queue pair that the packet is for.
    pub destination: u32,
    /// The packet sequence number.
    pub psn: u32,
    /// Whether it asks for a solicited event.
    pub solicited: bool,
    /// Whether it asks for an ack.
    pub ack_request: bool,
}

/// A packet's place in its message.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Position {
    /// It begins the message.
    pub first: bool,
    /// It ends the message.
    pub last: bool,
}

impl Position {
    /// The first of several.
    pub const FIRST: Self = Self::new(true, false);
    /// Neither the first nor the last.
    pub const MIDDLE: Self = Self::new(false, false);
    /// The last of several.
    pub const LAST: Self = Self::new(false, true);
    /// The whole message.
    pub const ONLY: Self = Self::new(true, true);

    /// The place of a packet that is the `first`, the `last`, both or neither.
    pub const fn new(first: bool, last: bool) -> Self {
        Self { first, last }
    }
}

/// A wait that an RNR NAK asks for, as `min_rnr_timer` encodes it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct RnrTimer(pub u8);

impl RnrTimer {
    /// The shortest that lasts for `wait`, or else the longest.
    pub fn at_least(wait: Nanos) -> Self {
        let mut timers = (1..32).map(Self);
        timers.find(|it| it.duration() >= wait).unwrap_or(Self(0))
    }

    /// Codes from 1 on stand for 1, 2, 3, 4, 6, 8, 12 and so on times 10 us. Zero follows the last.
    pub fn duration(self) -> Nanos {
        let steps = match u32::from(self.0 % 32) {
            0 => 1 << 16,
            code => u64::from(2 | (code % 2)).wrapping_shl(code / 2) / 2,
        };
        steps.saturating_mul(10 * US)
    }
}

/// An error that ends a connection.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Nak {
    /// The request is malformed or not enabled.
    InvalidRequest,
    /// Its key does not allow it.
    Access,
    /// The responder could not carry it out.
    Operational,
    /// This syndrome, which is reserved.
    Unknown(u8),
}

/// What an ack says.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Syndrome {
    /// This PSN and all before it were executed. No end-to-end credits are given or taken.
    Ack,
    /// This PSN found no receive.
    Rnr(RnrTimer),
    /// This PSN is missing.
    Sequence,
    /// This PSN failed.
    Nak(Nak),
}

impl Syndrome {
    #[inline]
    fn parse(aeth: u32) -> Self {
        match (aeth >> 24) as u8 {
            ..0x20 => Self::Ack,
            code @ 0x20..0x40 => Self::Rnr(RnrTimer(code % 32)),
            0x60 => Self::Sequence,
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::Access),
            0x63 => Self::Nak(Nak::Operational),
            code => Self::Nak(Nak::Unknown(code)),
        }
    }

    /// The ACK extended transport header.
    #[inline]
    fn aeth(self, msn: u32) -> u32 {
        let code = match self {
            Self::Ack => 0x1f,
            Self::Rnr(timer) => 0x20 | (timer.0 % 32),
            Self::Sequence => 0x60,
            Self::Nak(Nak::InvalidRequest) => 0x61,
            Self::Nak(Nak::Access) => 0x62,
            Self::Nak(Nak::Operational) => 0x63,
            Self::Nak(Nak::Unknown(code)) => code,
        };
        (u32::from(code) << 24) | (msn & MASK)
    }
}

/// An operation, with its extended transport headers.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Body {
    /// Part of a send. Only the last packet carries the trailer.
    Send(Position, Trailer),
    /// Part of a write. Only the first packet carries the range, and the last the immediate.
    Write(Position, Reth, Option<u32>),
    /// A read request.
    Read(Reth),
    /// A compare-and-swap or, whatever else its operation is, a fetch-and-add.
    Atomic(Atomic),
    /// A write of eight bytes at once.
    AtomicWrite(Reth),
    /// A flush.
    Flush {
        /// What to flush. An empty range stands for the key's whole region.
        range: Reth,
        /// Whether it asks for persistence, and not just for visibility.
        persistent: bool,
    },
    /// Part of a read's response, and the MSN, which a middle packet does not carry.
    Response(Position, u32),
    /// An ack or a NAK, and the MSN.
    Ack(Syndrome, u32),
    /// An atomic's old value, and the MSN.
    AtomicAck(u64, u32),
    /// A datagram.
    Datagram {
        /// The Q_Key.
        qkey: u32,
        /// The queue pair that sends it.
        source: u32,
        /// An immediate.
        immediate: Option<u32>,
    },
    /// A congestion notification.
    Cnp,
}

impl Body {
    /// The headers of a packet with `payload` bytes.
    #[inline]
    pub fn encode(&self, bth: &Bth, payload: u32) -> Header {
        let pad = (payload.wrapping_neg() % 4) as u8;
        let flags = MIGRATED | (pad << PAD_SHIFT) | if bth.solicited { SOLICITED } else { 0 };
        let becn = if matches!(self, Self::Cnp) { BECN } else { 0 };
        let ack_request = if bth.ack_request { ACK_REQUEST } else { 0 };
        let mut header = Header::new();
        header
            .put([bth.service as u8 | self.opcode(), flags])
            .u16(DEFAULT_PKEY)
            .u32(becn | (bth.destination & MASK))
            .u32(ack_request | (bth.psn & MASK));
        self.encode_extended(&mut header);
        header.set_pad(pad);
        header
    }

    #[inline]
    fn opcode(&self) -> u8 {
        match *self {
            Self::Send(Position::FIRST, _) => op::SEND_FIRST,
            Self::Send(Position::MIDDLE, _) => op::SEND_MIDDLE,
            Self::Send(Position::LAST, Trailer::None) => op::SEND_LAST,
            Self::Send(Position::LAST, Trailer::Immediate(_)) => op::SEND_LAST_IMMEDIATE,
            Self::Send(Position::LAST, Trailer::Invalidate(_)) => op::SEND_LAST_INVALIDATE,
            Self::Send(Position::ONLY, Trailer::None) => op::SEND_ONLY,
            Self::Send(Position::ONLY, Trailer::Immediate(_)) => op::SEND_ONLY_IMMEDIATE,
            Self::Send(Position::ONLY, Trailer::Invalidate(_)) => op::SEND_ONLY_INVALIDATE,
            Self::Write(Position::FIRST, ..) => op::WRITE_FIRST,
            Self::Write(Position::MIDDLE, ..) => op::WRITE_MIDDLE,
            Self::Write(Position::LAST, _, None) => op::WRITE_LAST,
            Self::Write(Position::LAST, _, Some(_)) => op::WRITE_LAST_IMMEDIATE,
            Self::Write(Position::ONLY, _, None) => op::WRITE_ONLY,
            Self::Write(Position::ONLY, _, Some(_)) => op::WRITE_ONLY_IMMEDIATE,
            Self::Read(_) => op::READ,
            Self::Atomic(atomic) => match atomic.op {
                AtomicOp::CompareSwap(_) => op::COMPARE_SWAP,
                _ => op::FETCH_ADD,
            },
            Self::AtomicWrite(_) => op::ATOMIC_WRITE,
            Self::Flush { .. } => op::FLUSH,
            Self::Response(Position::FIRST, _) => op::RESPONSE_FIRST,
            Self::Response(Position::MIDDLE, _) => op::RESPONSE_MIDDLE,
            Self::Response(Position::LAST, _) => op::RESPONSE_LAST,
            Self::Response(Position::ONLY, _) => op::RESPONSE_ONLY,
            Self::Ack(..) => op::ACK,
            Self::AtomicAck(..) => op::ATOMIC_ACK,
            Self::Datagram { immediate, .. } => match immediate {
                None => op::SEND_ONLY,
                Some(_) => op::SEND_ONLY_IMMEDIATE,
            },
            Self::Cnp => op::CNP,
        }
    }

    #[inline]
    fn encode_extended(&self, header: &mut Header) {
        fn put_reth(header: &mut Header, reth: Reth) -> &mut Header {
            header.u64(reth.address).u32(reth.key).u32(reth.length)
        }

        match *self {
            Self::Send(at, Trailer::Immediate(word) | Trailer::Invalidate(word)) if at.last => {
                header.u32(word)
            }
            Self::Send(..) | Self::Response(Position::MIDDLE, _) => header,
            Self::Write(at, range, immediate) => {
                if at.first {
                    put_reth(header, range);
                }
                match immediate {
                    Some(immediate) if at.last => header.u32(immediate),
                    _ => header,
                }
            }
            Self::Read(range) | Self::AtomicWrite(range) => put_reth(header, range),
            Self::Atomic(atomic) => {
                header.u64(atomic.address).u32(atomic.key);
                header.u64(atomic.operand).u64(match atomic.op {
                    AtomicOp::CompareSwap(expected) => expected,
                    _ => 0,
                })
            }
            Self::Flush { range, persistent } => {
                let level = if range.length == 0 { FLUSH_REGION } else { 0 };
                let placement = match persistent {
                    true => FLUSH_PERSISTENT,
                    false => FLUSH_GLOBAL,
                };
                put_reth(header.u32(level | placement), range)
            }
            Self::Response(_, msn) => header.u32(Syndrome::Ack.aeth(msn)),
            Self::Ack(syndrome, msn) => header.u32(syndrome.aeth(msn)),
            Self::AtomicAck(old, msn) => header.u32(Syndrome::Ack.aeth(msn)).u64(old),
            Self::Datagram {
                qkey,
                source,
                immediate,
            } => {
                header.u32(qkey).u32(source & MASK);
                match immediate {
                    Some(immediate) => header.u32(immediate),
                    None => header,
                }
            }
            Self::Cnp => header.put([0; 16]),
        };
    }

    #[inline]
    fn parse(service: Service, opcode: u8, rest: &mut Reader<'_>) -> Result<Self, Counter> {
        use {Position as At, Service::*};

        let none = Reth::default();
        Ok(match (service, opcode) {
            (Rc | Uc, op::SEND_FIRST) => Self::Send(At::FIRST, Trailer::None),
            (Rc | Uc, op::SEND_MIDDLE) => Self::Send(At::MIDDLE, Trailer::None),
            (Rc | Uc, op::SEND_LAST) => Self::Send(At::LAST, Trailer::None),
            (Rc | Uc, op::SEND_ONLY) => Self::Send(At::ONLY, Trailer::None),
            (Rc | Uc, op::SEND_LAST_IMMEDIATE) => {
                Self::Send(At::LAST, Trailer::Immediate(rest.u32()?))
            }
            (Rc | Uc, op::SEND_ONLY_IMMEDIATE) => {
                Self::Send(At::ONLY, Trailer::Immediate(rest.u32()?))
            }
            (Rc, op::SEND_LAST_INVALIDATE) => {
                Self::Send(At::LAST, Trailer::Invalidate(rest.u32()?))
            }
            (Rc, op::SEND_ONLY_INVALIDATE) => {
                Self::Send(At::ONLY, Trailer::Invalidate(rest.u32()?))
            }
            (Rc | Uc, op::WRITE_FIRST) => Self::Write(At::FIRST, reth(rest)?, None),
            (Rc | Uc, op::WRITE_MIDDLE) => Self::Write(At::MIDDLE, none, None),
            (Rc | Uc, op::WRITE_LAST) => Self::Write(At::LAST, none, None),
            (Rc | Uc, op::WRITE_ONLY) => Self::Write(At::ONLY, reth(rest)?, None),
            (Rc | Uc, op::WRITE_LAST_IMMEDIATE) => Self::Write(At::LAST, none, Some(rest.u32()?)),
            (Rc | Uc, op::WRITE_ONLY_IMMEDIATE) => {
                Self::Write(At::ONLY, reth(rest)?, Some(rest.u32()?))
            }
            (Rc, op::READ) => Self::Read(reth(rest)?),
            (Rc, op::COMPARE_SWAP | op::FETCH_ADD) => Self::Atomic(Atomic {
                address: rest.u64()?,
                key: rest.u32()?,
                operand: rest.u64()?,
                op: match (opcode, rest.u64()?) {
                    (op::COMPARE_SWAP, expected) => AtomicOp::CompareSwap(expected),
                    _ => AtomicOp::Add,
                },
            }),
            (Rc, op::ATOMIC_WRITE) => Self::AtomicWrite(reth(rest)?),
            (Rc, op::FLUSH) => {
                let (feth, mut range) = (rest.u32()?, reth(rest)?);
                if feth & FLUSH_LEVEL == FLUSH_REGION {
                    range.length = 0;
                }
                let persistent = feth & FLUSH_PERSISTENT != 0;
                Self::Flush { range, persistent }
            }
            (Rc, op::RESPONSE_FIRST) => Self::Response(At::FIRST, msn(rest)?),
            (Rc, op::RESPONSE_MIDDLE) => Self::Response(At::MIDDLE, 0),
            (Rc, op::RESPONSE_LAST) => Self::Response(At::LAST, msn(rest)?),
            (Rc, op::RESPONSE_ONLY) => Self::Response(At::ONLY, msn(rest)?),
            (Rc, op::ACK) => {
                let aeth = rest.u32()?;
                Self::Ack(Syndrome::parse(aeth), aeth & MASK)
            }
            (Rc, op::ATOMIC_ACK) => {
                let msn = msn(rest)?;
                Self::AtomicAck(rest.u64()?, msn)
            }
            (Ud, op::SEND_ONLY | op::SEND_ONLY_IMMEDIATE) => Self::Datagram {
                qkey: rest.u32()?,
                source: rest.u32()? & MASK,
                immediate: (opcode != op::SEND_ONLY).then(|| rest.u32()).transpose()?,
            },
            (Cnp, op::CNP) => rest.bytes::<16>().map(|_| Self::Cnp)?,
            _ => return Err(Counter::DropTransport),
        })
    }
}

#[inline]
fn reth(rest: &mut Reader<'_>) -> Result<Reth, Counter> {
    Ok(Reth {
        address: rest.u64()?,
        key: rest.u32()?,
        length: rest.u32()?,
    })
}

/// The MSN of a response, whose syndrome must be an ack.
#[inline]
fn msn(rest: &mut Reader<'_>) -> Result<u32, Counter> {
    let aeth = rest.u32()?;
    match Syndrome::parse(aeth) {
        Syndrome::Ack => Ok(aeth & MASK),
        _ => Err(Counter::DropResponse),
    }
}

/// A decoded packet.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Packet {
    /// Its base transport header.
    pub bth: Bth,
    /// Its operation.
    pub body: Body,
    /// Where its payload begins.
    pub offset: u32,
    /// The length of its payload, without the padding.
    pub length: u32,
}

impl Packet {
    /// Decodes a packet of `length` bytes that begins with `head`, or names the counter for
    /// dropping it.
    #[inline]
    pub fn parse(head: &[u8], length: usize) -> Result<Self, Counter> {
        let rest = &mut Reader(head);
        let ([opcode, flags], pkey) = (rest.bytes()?, rest.u16()?);
        let (destination, sequence) = (rest.u32()? & MASK, rest.u32()?);
        if flags & VERSION != 0 {
            return Err(Counter::DropVersion);
        }
        if pkey | FULL_MEMBER != DEFAULT_PKEY {
            return Err(Counter::DropPkey);
        }
        let service = [Service::Rc, Service::Uc, Service::Ud, Service::Cnp]
            .into_iter()
            .find(|service| *service as u8 == opcode & !op::MASK)
            .ok_or(Counter::DropTransport)?;
        let body = Body::parse(service, opcode & op::MASK, rest)?;
        let offset = head.len().wrapping_sub(rest.0.len());
        let payload = length
            .checked_sub(offset.wrapping_add(usize::from(flags >> PAD_SHIFT) % 4))
            .and_then(|payload| u16::try_from(payload).ok())
            .filter(|_| length % 4 == 0)
            .ok_or(Counter::DropShort)?;
        Ok(Self {
            bth: Bth {
                service,
                destination,
                psn: sequence & MASK,
                solicited: flags & SOLICITED != 0,
                ack_request: sequence & ACK_REQUEST != 0,
            },
            body,
            offset: offset as u32,
            length: payload.into(),
        })
    }
}

/// The queue pair that a packet is for.
#[inline]
pub fn destination(head: &[u8]) -> Option<u32> {
    let [.., high, middle, low] = *head.first_chunk::<8>()?;
    Some(u32::from_be_bytes([0, high, middle, low]))
}

/// Header prediction: recognises the middle packets that follow one another.
pub(super) struct Prediction {
    /// What precedes the PSN.
    start: [u8; 8],
    length: usize,
    psn: u32,
    /// Whether one of them has asked for an ack.
    pub(super) ack_request: bool,
}

impl Prediction {
    /// Expects `frame`, which is a middle packet with this `psn`, and then its successors.
    #[inline]
    pub(super) fn new(frame: Frame<'_>, psn: u32) -> Option<Self> {
        Some(Self {
            start: *frame.head.first_chunk()?,
            length: frame.length,
            psn,
            ack_request: false,
        })
    }

    /// Whether `frame` is the one expected. If so, expects the next.
    #[inline]
    pub(super) fn take(&mut self, frame: Frame<'_>) -> bool {
        let rest = &mut Reader(frame.head);
        let (Ok(start), Ok(sequence)) = (rest.bytes(), rest.u32()) else {
            return false;
        };
        let matches = start == self.start
            && (sequence ^ self.psn) & MASK == 0
            && frame.length == self.length
            && !frame.trimmed;
        if matches {
            self.psn = self.psn.wrapping_add(1);
            self.ack_request |= sequence & ACK_REQUEST != 0;
        }
        matches
    }
}
