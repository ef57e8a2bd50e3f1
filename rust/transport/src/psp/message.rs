// SPDX-License-Identifier: GPL-2.0

//! The control packets that travel only inside PSP.

use super::{StreamId, HEADER_LEN, ICV_LEN};
use crate::{
    metaroce::wire::{self, BaseHeader, Body, Control, ControlKind, Echo, Packet},
    settings::Framing,
    util::{Reader, Short},
    Header,
};

const CHALLENGE: u16 = 0x8003;
const ANSWER: u16 = 0x8004;
const WRONG_KEY: u16 = 0x8005;

/// The base header and the control header.
const CONTROL_LEN: usize = 20;

/// The source of a ping. No queue pair has this number, nor its destination's.
const PING_QP: u32 = u32::MAX;

/// What a challenge asks, and its answer repeats.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Question {
    /// A random number.
    pub nonce: [u8; 16],
    /// The stream that it is about.
    pub stream: StreamId,
}

/// A packet between two devices. It is safe to take more than once, so no window covers it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Message {
    /// Asks which packets were sent in that many microseconds before the answer.
    Challenge(Question, u32),
    /// Those from this sequence number on.
    Answer(Question, u32),
    /// Its sender could not authenticate a packet. Its recipient probably cannot authenticate this
    /// one, which tells it as much.
    WrongKey,
}

impl Message {
    /// Whether a packet of `len` bytes that fails to authenticate may draw a [`Self::WrongKey`].
    /// That is shorter, so it draws none, and amplifies nothing.
    pub fn may_report(len: usize) -> bool {
        len > HEADER_LEN + CONTROL_LEN + ICV_LEN
    }

    /// Encodes it. It needs no padding.
    pub fn encode(&self) -> Header {
        let (code, body) = match *self {
            Self::Challenge(question, word) => (CHALLENGE, Some((question, word))),
            Self::Answer(question, word) => (ANSWER, Some((question, word))),
            Self::WrongKey => (WRONG_KEY, None),
        };
        let control = Control {
            kind: ControlKind::Unknown(code),
            id: 0,
            timestamp: 0,
        };
        let mut packet = control.encode(&BaseHeader::default(), 0, Framing::Udp);
        if let Some((Question { nonce, stream }, word)) = body {
            packet.put(nonce).u32(stream.spi).u32(stream.number);
            packet.put(stream.source).put(stream.destination).u32(word);
        }
        packet
    }

    /// Decodes a decrypted `packet`, if it is one.
    #[inline]
    pub fn parse(packet: &[u8]) -> Option<Self> {
        (wire::destination(packet)? == 0).then(|| Self::parse_control(packet))?
    }

    #[cold]
    fn parse_control(packet: &[u8]) -> Option<Self> {
        let Body::Control(control) = Packet::parse(packet, packet.len()).ok()?.body else {
            return None;
        };
        let make = match control.kind {
            ControlKind::Unknown(CHALLENGE) => Self::Challenge,
            ControlKind::Unknown(ANSWER) => Self::Answer,
            ControlKind::Unknown(WRONG_KEY) => return Some(Self::WrongKey),
            _ => return None,
        };
        let (question, word) = read_body(Reader(packet.get(CONTROL_LEN..)?)).ok()?;
        Some(make(question, word))
    }
}

fn read_body(mut reader: Reader<'_>) -> Result<(Question, u32), Short> {
    let nonce = reader.bytes()?;
    let stream = StreamId {
        spi: reader.u32()?,
        number: reader.u32()?,
        source: reader.bytes()?,
        destination: reader.bytes()?,
    };
    Ok((Question { nonce, stream }, reader.u32()?))
}

/// The headers of an echo request that concerns no queue pair, for a payload of `size` bytes.
/// `run` tells one program's requests from another's.
pub fn encode_ping(run: u32, id: u16, ports: u16, size: u16) -> Header {
    let base = BaseHeader {
        source: PING_QP,
        ..BaseHeader::default()
    };
    let control = Control {
        kind: ControlKind::EchoRequest(Echo {
            flows: 1,
            ports,
            ..Echo::default()
        }),
        id,
        timestamp: run,
    };
    control.encode(&base, size.into(), Framing::Udp)
}

/// The run and the id of the request that `packet` answers, if that was a ping.
pub fn ping_reply(packet: &[u8]) -> Option<(u32, u16)> {
    let packet = Packet::parse(packet, packet.len()).ok()?;
    let Body::Control(control) = packet.body else {
        return None;
    };
    let is_reply = matches!(control.kind, ControlKind::EchoReply(_));
    (is_reply && packet.base.destination == PING_QP).then_some((control.timestamp, control.id))
}
