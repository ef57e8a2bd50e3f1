// SPDX-License-Identifier: GPL-2.0

//! Acks, NAKs and RNR-Cancels (8.5, 8.6).

use super::{BaseHeader, Data, Malformed, Reader, ACK, CANCEL};
use crate::{settings::Framing, Bitmap, Counter, Header, Serial};

/// How long a refused sender is asked to wait (table 8.4).
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Backoff(u8);

impl Backoff {
    const LONGEST: u8 = 15;

    /// The backoff with this code. Reserved codes stand for the longest.
    pub fn new(code: u32) -> Self {
        Self(code.min(Self::LONGEST.into()) as u8)
    }

    /// The shortest backoff that lasts `nanos`, or else the longest.
    #[inline]
    pub fn at_least(nanos: u64) -> Self {
        let doublings = nanos.div_ceil(5000).saturating_sub(1).checked_ilog2();
        Self::new(doublings.unwrap_or(0).saturating_add((nanos != 0).into()))
    }

    /// Its length.
    pub fn nanos(self) -> u64 {
        match self.0 {
            0 => 0,
            code => 5000u64.wrapping_shl(code.into()),
        }
    }
}

/// The NAKs that fail a message (table 8.3).
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Nak {
    /// The request should not have been sent.
    InvalidRequest,
    /// Its key does not grant the access.
    Access,
    /// The responder could not carry it out.
    Operational,
    /// This reserved status.
    Unknown(u8),
}

/// What an ack says (8.5.6).
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum AckStatus {
    /// Everything arrived in order.
    #[default]
    InOrder,
    /// [`Ack::received`] lists packets that arrived out of order.
    Selective,
    /// The queue pair is not ready.
    Hrnr(Backoff),
    /// Beside that, [`Ack::refused`] lists packets that found no receive.
    Brnr(Backoff),
    /// The flow is beyond the number in [`Ack::rate`].
    FlowUnsupported,
    /// A message failed.
    Nak(Nak),
}

impl AckStatus {
    /// Whether the sequence fields are cumulative. Otherwise they name one packet (table 8.5).
    #[inline]
    pub fn is_cumulative(self) -> bool {
        matches!(self, Self::InOrder | Self::Selective | Self::Brnr(_))
    }

    /// The counter for sending it, beside [`Counter::AcksSent`].
    #[inline]
    pub fn sent_counter(self) -> Option<Counter> {
        Some(match self {
            Self::InOrder | Self::Nak(Nak::Unknown(_)) => return None,
            Self::Selective => Counter::AcksSentSack,
            Self::Hrnr(_) => Counter::HrnrSent,
            Self::Brnr(_) => Counter::BrnrSent,
            Self::FlowUnsupported => Counter::NakFlowSent,
            Self::Nak(Nak::InvalidRequest) => Counter::NakInvalidSent,
            Self::Nak(Nak::Access) => Counter::NakAccessSent,
            Self::Nak(Nak::Operational) => Counter::NakOperationalSent,
        })
    }

    #[inline]
    fn parse(code: u8) -> Self {
        let backoff = Backoff::new((code & 0x1f).into());
        match code {
            0x00 => Self::InOrder,
            0x01 => Self::Selective,
            0x20..0x40 => Self::Hrnr(backoff),
            0x40..0x60 => Self::Brnr(backoff),
            0x60 => Self::FlowUnsupported,
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::Access),
            0x63 => Self::Nak(Nak::Operational),
            _ => Self::Nak(Nak::Unknown(code)),
        }
    }

    #[inline]
    fn code(self) -> u8 {
        match self {
            Self::InOrder => 0x00,
            Self::Selective => 0x01,
            Self::Hrnr(backoff) => 0x20 | backoff.0,
            Self::Brnr(backoff) => 0x40 | backoff.0,
            Self::FlowUnsupported => 0x60,
            Self::Nak(Nak::InvalidRequest) => 0x61,
            Self::Nak(Nak::Access) => 0x62,
            Self::Nak(Nak::Operational) => 0x63,
            Self::Nak(Nak::Unknown(code)) => code,
        }
    }
}

/// An ack or a NAK.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Ack {
    /// What it says.
    pub status: AckStatus,
    /// The congestion marks since the previous ack: four bits.
    pub marks: u8,
    /// The tag that `msn` belongs to.
    pub tag: u8,
    /// The cumulative FSN.
    pub cumulative: Serial,
    /// The highest FSN accounted for.
    pub max: Serial,
    /// The CDMSN.
    pub msn: Serial,
    /// The sender's ready ports.
    pub ports: u16,
    /// The rate that the peer may send at, in Gb/s, or zero.
    pub rate: u16,
    /// The echoed timestamp.
    pub timestamp: u32,
    /// The packets received, from `cumulative` + 1 on.
    pub received: Bitmap,
    /// The packets refused, likewise.
    pub refused: Bitmap,
}

impl Ack {
    /// A NAK or an HRNR for one packet (table 8.5). It needs no connection (5.2.3, 5.2.6).
    pub fn rejecting(data: &Data, status: AckStatus) -> Self {
        Self {
            status,
            tag: data.tag,
            cumulative: data.fsn,
            max: data.fsn,
            msn: data.msn,
            timestamp: data.timestamp,
            ..Self::default()
        }
    }

    /// Encodes it.
    #[inline]
    pub fn encode(&self, base: &BaseHeader, framing: Framing) -> Header {
        let mut header = base.encode(ACK);
        header
            .put([self.marks & 0xf, self.tag])
            .u16(self.cumulative.0)
            .u16(self.max.0)
            .put([self.status.code(), 0])
            .u16(self.msn.0)
            .u16(self.ports)
            .u32(self.rate.into())
            .u32(self.timestamp);
        if let AckStatus::Selective | AckStatus::Brnr(_) = self.status {
            put_vector(&mut header, &self.received);
        }
        if let AckStatus::Brnr(_) = self.status {
            put_vector(&mut header, &self.refused);
        }
        header.finish(0, framing);
        header
    }

    #[inline]
    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let [marks, tag] = reader.bytes()?;
        let (cumulative, max) = (reader.serial()?, reader.serial()?);
        let [status, _] = reader.bytes()?;
        let mut ack = Self {
            status: AckStatus::parse(status),
            marks: marks & 0xf,
            tag,
            cumulative,
            max,
            msn: reader.serial()?,
            ports: reader.u16()?,
            rate: reader.u32()? as u16,
            timestamp: reader.u32()?,
            received: Bitmap::EMPTY,
            refused: Bitmap::EMPTY,
        };
        match ack.status {
            AckStatus::Selective => ack.received = vector(reader),
            // A BRNR that lacks even its whole first vector is only cumulative (8.5).
            AckStatus::Brnr(_) if reader.0.len() >= 32 => {
                ack.received = vector(reader);
                ack.refused = vector(reader);
            }
            _ => {}
        }
        Ok(ack)
    }
}

/// Reads a vector (8.5.9). Absent words are zero.
fn vector(reader: &mut Reader<'_>) -> Bitmap {
    let mut word = || u64::from(reader.u32().unwrap_or(0));
    Bitmap([(); 4].map(|()| word() | (word() << 32)))
}

fn put_vector(header: &mut Header, vector: &Bitmap) {
    for pair in vector.0 {
        header.u32(pair as u32).u32((pair >> 32) as u32);
    }
}

/// An RNR-Cancel.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Cancel {
    /// The flows that the responder accepts.
    pub flows: u8,
    /// The tag that became ready.
    pub tag: u8,
    /// The highest CSN that has a receive.
    pub posted: Serial,
    /// As in an ack.
    pub rate: u16,
}

impl Cancel {
    /// Encodes it.
    pub fn encode(&self, base: &BaseHeader, framing: Framing) -> Header {
        let mut header = base.encode(CANCEL);
        header
            .put([self.flows, self.tag])
            .u16(self.posted.0)
            .u32(self.rate.into())
            .finish(0, framing);
        header
    }

    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let [flows, tag] = reader.bytes()?;
        Ok(Self {
            flows,
            tag,
            posted: reader.serial()?,
            rate: reader.u32()? as u16,
        })
    }
}
