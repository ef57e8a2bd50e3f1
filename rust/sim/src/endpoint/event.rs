// SPDX-License-Identifier: GPL-2.0

//! All that an endpoint does which anyone else could notice.

use std::fmt;
use std::ops::Range;

use metaroce_transport::{
    framing::MAX_HEADER,
    metaroce::wire::{Body, Control, ControlKind, Greeting, Malformed, Packet},
    Arrival, Atomic, Header, Status, Steering, Trace,
};

use crate::roce;

/// Where a payload was first read.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Origin {
    /// In the local memory of the request with this id.
    Request(u32),
    /// In the memory that the peer may read.
    #[default]
    Memory,
    /// Nowhere: it is this result of an atomic.
    Value(u64),
}

/// A run of payload.
///
/// The transport never looks at a payload, so a byte is known by where it came from instead of by
/// a value. No two bytes are alike, and a long run costs no more than a short one.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Bytes {
    /// Where it was read.
    pub origin: Origin,
    /// Its first byte's position there.
    pub offset: u64,
    /// Its length.
    pub length: u32,
}

impl Bytes {
    /// Its positions where it was read.
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.length)
    }

    pub(super) fn part(self, offset: u32, length: u32) -> Self {
        assert!(
            u64::from(offset) + u64::from(length) <= self.length.into(),
            "{length} bytes from {offset} are not all in {self:?}"
        );
        Self {
            offset: self.offset + u64::from(offset),
            length,
            ..self
        }
    }
}

/// A packet on its way out.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing {
    /// Whether it is RoCEv2's.
    pub is_roce: bool,
    /// How it is steered.
    pub steering: Steering,
    /// Its headers.
    pub header: Header,
    /// Its payload.
    pub payload: Bytes,
}

impl Outgoing {
    /// Its length without the CRC.
    pub fn length(&self) -> usize {
        self.header.bytes().len() + self.payload.length as usize + self.header.pad()
    }

    /// Decodes it as MetaRoCE's.
    pub fn packet(&self) -> Packet {
        Packet::parse(self.header.bytes(), self.length()).expect("a sent packet is well formed")
    }

    /// The same packet as it arrives if no switch touches it.
    pub fn arrived(&self) -> Incoming {
        let mut head = [0; MAX_HEADER];
        self.header.write_to(&mut head);
        Incoming {
            is_roce: self.is_roce,
            steering: self.steering,
            head,
            length: self.length(),
            payload: self.payload,
            marked: false,
            trimmed: false,
        }
    }
}

/// A packet on its way in.
#[derive(Clone, Copy, Debug)]
pub struct Incoming {
    /// Whether it is RoCEv2's.
    pub is_roce: bool,
    /// How it was steered.
    pub steering: Steering,
    /// Its first bytes.
    pub head: [u8; MAX_HEADER],
    /// Its length without the CRC.
    pub length: usize,
    /// Its payload.
    pub payload: Bytes,
    /// Whether it bears a congestion mark.
    pub marked: bool,
    /// Whether a switch has cut off its payload.
    pub trimmed: bool,
}

impl Incoming {
    /// Its headers, decoded as MetaRoCE's.
    pub fn packet(&self) -> Result<Packet, Malformed> {
        Packet::parse(&self.head, self.length)
    }

    /// Its headers, decoded as RoCEv2's.
    pub fn roce(&self) -> Option<roce::Packet> {
        roce::Packet::parse(&self.head, self.length).map(|(packet, _)| packet)
    }

    /// Where its headers say that its payload lies.
    pub fn payload_range(&self) -> Option<Range<u32>> {
        let (offset, length) = if self.is_roce {
            roce::Packet::parse(&self.head, self.length).map(|(it, offset)| (offset, it.length))?
        } else {
            self.packet().map(|it| (it.offset, it.length)).ok()?
        };
        Some(offset..offset + length)
    }

    /// Whether it is a CNP.
    pub fn is_cnp(&self) -> bool {
        self.is_roce && self.head[0] == roce::opcode::CNP
    }

    /// Whether it is a greeting, and not the answer to one.
    pub fn is_greeting(&self) -> bool {
        !self.is_roce
            && self.packet().is_ok_and(|packet| {
                matches!(
                    packet.body,
                    Body::Control(Control {
                        kind: ControlKind::EchoRequest(_),
                        id: Greeting::ID,
                        ..
                    })
                )
            })
    }
}

/// The memory that bytes are placed in.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Place {
    /// That which the peer may write.
    Memory,
    /// That of the receive with this id.
    Receive(u32),
    /// That of the request with this id.
    Request(u32),
}

/// Something that an endpoint did. Where there is a `u8`, it is the tag.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// It sent a packet.
    Sent(Outgoing),
    /// It began to process a packet.
    Received(Incoming),
    /// It has processed a batch of packets.
    BatchEnded,
    /// It placed bytes, from this position on.
    Placed(u8, Place, u64, Bytes),
    /// It found a page of a request's or a receive's memory missing, and placed nothing.
    NotPresent(u8, Place),
    /// It read memory for the peer, through this key.
    Served(u8, u32, Bytes),
    /// It applied an atomic, which found this value.
    Applied(u8, Atomic, u64),
    /// It invalidated a key for the peer.
    Invalidated(u8, u32),
    /// It carried out the local request with this id.
    Executed(u8, u32),
    /// It completed the request with this id.
    RequestDone(u8, u32, Status),
    /// It completed the receive with this id.
    ReceiveDone(u8, u32, Result<Arrival, Status>),
    /// A tag entered the error state.
    Failed(u8, Option<metaroce_transport::Event>),
    /// It hit a tracepoint.
    Traced(Trace),
}

impl Event {
    /// The packet, if it sent one.
    pub fn sent(&self) -> Option<Outgoing> {
        match self {
            Self::Sent(sent) => Some(*sent),
            _ => None,
        }
    }

    /// The tag whose work it concerns, if any.
    pub fn tag(&self) -> Option<u8> {
        match *self {
            Self::Sent(sent) if sent.is_roce => Some(0),
            Self::Sent(sent) => match sent.packet().body {
                Body::Data(data) => Some(data.tag),
                Body::Unreliable(_) => Some(0),
                _ => None,
            },
            Self::Received(_) | Self::BatchEnded | Self::Traced(_) => None,
            Self::Placed(tag, ..)
            | Self::NotPresent(tag, _)
            | Self::Served(tag, ..)
            | Self::Applied(tag, ..)
            | Self::Invalidated(tag, _)
            | Self::Executed(tag, _)
            | Self::RequestDone(tag, ..)
            | Self::ReceiveDone(tag, ..)
            | Self::Failed(tag, _) => Some(tag),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sent(sent) => write!(f, "sends {}", sent.arrived()),
            Self::Received(incoming) => write!(f, "gets  {incoming}"),
            other => write!(f, "{other:?}"),
        }
    }
}

impl fmt::Display for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flag = |set, name| if set { name } else { "" };
        let Steering { path, port, .. } = self.steering;
        if let Some(it) = self.roce().filter(|_| self.is_roce) {
            return write!(
                f,
                "{path}:{port} opcode {:#04x} psn {} length {} {} syndrome {:#04x} msn {} {:?}{}{}",
                it.opcode,
                it.psn,
                it.length,
                flag(it.ack_request, "A"),
                it.syndrome,
                it.msn,
                it.remote,
                flag(self.marked, " marked"),
                flag(self.trimmed, " trimmed")
            );
        }
        let Ok(packet) = self.packet() else {
            return f.write_str("a malformed packet");
        };
        write!(
            f,
            "{path}:{port} id {} flow {} ",
            packet.base.connection_id, packet.base.flow
        )?;
        match packet.body {
            Body::Data(data) => write!(
                f,
                "fsn {} una {} tag {} msn {} csn {} posn {} length {} {}{}{} {:?}",
                data.fsn.0,
                data.una.0,
                data.tag,
                data.msn.0,
                data.csn.0,
                data.posn,
                packet.length,
                flag(data.ack_request, "A"),
                flag(data.retransmission, "R"),
                flag(data.timeout, "T"),
                data.kind
            ),
            Body::Ack(ack) => write!(
                f,
                "{:?} cumulative {} max {} tag {} msn {} marks {} rate {} {:?} {:?}",
                ack.status,
                ack.cumulative.0,
                ack.max.0,
                ack.tag,
                ack.msn.0,
                ack.marks,
                ack.rate,
                Vec::from_iter(ack.received.members()),
                Vec::from_iter(ack.refused.members())
            ),
            other => write!(f, "{other:?}"),
        }?;
        f.write_str(flag(self.marked, " marked"))?;
        f.write_str(flag(self.trimmed, " trimmed"))
    }
}
