// SPDX-License-Identifier: GPL-2.0

//! Unreliable control packets (8.7): echo, and the extensions that travel as such.

use super::{BaseHeader, Malformed, Reader, CONTROL};
use crate::{settings::Framing, Header};

const ECHO_REQUEST: u16 = 0;
const ECHO_REPLY: u16 = 1;
const DATAGRAM: u16 = 0x8000;
const TRIMMED: u16 = 0x8001;

const WITH_IMMEDIATE: u8 = 1 << 0;
const SOLICITED: u8 = 1 << 1;

/// The error state in an echo reply (table 8.6).
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct EchoError(pub u8);

impl EchoError {
    /// All is well.
    pub const NONE: Self = Self(0);
    /// There is no such queue pair.
    pub const NO_QP: Self = Self(1);
    /// It has no such tag.
    pub const NO_TAG: Self = Self(3);
    /// It is connected to someone else.
    pub const WRONG_SOURCE: Self = Self(4);
    /// It does not accept the flow.
    pub const NO_FLOW: Self = Self(6);
}

/// The header of an echo request or reply (8.7.1). The payload follows.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Echo {
    /// The tag that it asks about.
    pub tag: u8,
    /// The answer.
    pub error: EchoError,
    /// The flows that a request's sender sends on, or that a reply's accepts.
    pub flows: u16,
    /// Its sender's ready ports.
    pub ports: u16,
}

/// The extended transport header of a datagram. The payload follows.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Deth {
    /// The Q_Key.
    pub qkey: u32,
    /// The payload's length.
    pub length: u16,
    /// An immediate.
    pub immediate: Option<u32>,
    /// Whether it asks for a solicited event.
    pub solicited: bool,
}

/// The type of a control packet, with its header.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ControlKind {
    /// An echo request.
    EchoRequest(Echo),
    /// An echo reply.
    EchoReply(Echo),
    /// Extension: a UD message.
    Datagram(Deth),
    /// Extension: the packet with this flow, FSN (the id) and timestamp arrived trimmed.
    Trimmed,
    /// This unknown type.
    Unknown(u16),
}

/// A control packet.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Control {
    /// Its type.
    pub kind: ControlKind,
    /// Matches a reply with its request.
    pub id: u16,
    /// The time of the request.
    pub timestamp: u32,
}

impl Control {
    /// Encodes the headers for a payload of `payload` bytes.
    pub fn encode(&self, base: &BaseHeader, payload: u32, framing: Framing) -> Header {
        let mut header = base.encode(CONTROL);
        let code = match self.kind {
            ControlKind::EchoRequest(_) => ECHO_REQUEST,
            ControlKind::EchoReply(_) => ECHO_REPLY,
            ControlKind::Datagram(_) => DATAGRAM,
            ControlKind::Trimmed => TRIMMED,
            ControlKind::Unknown(code) => code,
        };
        header.u16(code).u16(self.id).u32(self.timestamp);
        match self.kind {
            ControlKind::EchoRequest(echo) | ControlKind::EchoReply(echo) => {
                header
                    .put([echo.tag, echo.error.0])
                    .u16(echo.flows)
                    .u32(echo.ports.into());
            }
            ControlKind::Datagram(datagram) => {
                let flags = datagram.immediate.map_or(0, |_| WITH_IMMEDIATE)
                    | if datagram.solicited { SOLICITED } else { 0 };
                header
                    .u32(datagram.qkey)
                    .put([flags, 0])
                    .u16(datagram.length)
                    .u32(datagram.immediate.unwrap_or(0));
            }
            ControlKind::Trimmed | ControlKind::Unknown(_) => {}
        }
        header.finish(payload, framing);
        header
    }

    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (code, id, timestamp) = (reader.u16()?, reader.u16()?, reader.u32()?);
        let kind = match code {
            ECHO_REQUEST => ControlKind::EchoRequest(echo(reader)?),
            ECHO_REPLY => ControlKind::EchoReply(echo(reader)?),
            DATAGRAM => ControlKind::Datagram(datagram(reader)?),
            TRIMMED => ControlKind::Trimmed,
            _ => ControlKind::Unknown(code),
        };
        Ok(Self {
            kind,
            id,
            timestamp,
        })
    }
}

fn echo(reader: &mut Reader<'_>) -> Result<Echo, Malformed> {
    let [tag, error] = reader.bytes()?;
    Ok(Echo {
        tag,
        error: EchoError(error),
        flows: reader.u16()?,
        ports: reader.u32()? as u16,
    })
}

fn datagram(reader: &mut Reader<'_>) -> Result<Deth, Malformed> {
    let qkey = reader.u32()?;
    let [flags, _] = reader.bytes()?;
    let (length, immediate) = (reader.u16()?, reader.u32()?);
    Ok(Deth {
        qkey,
        length,
        immediate: (flags & WITH_IMMEDIATE != 0).then_some(immediate),
        solicited: flags & SOLICITED != 0,
    })
}
