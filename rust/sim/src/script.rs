// SPDX-License-Identifier: GPL-2.0

//! One endpoint whose peer and clock are a test.

use std::rc::Rc;

use metaroce_transport::{
    framing::{FIRST_SOURCE_PORT, MAX_HEADER},
    metaroce::wire::{Ack, AckStatus, BaseHeader, Body, Data, Packet},
    Bitmap, Class, Header, Request, Serial, Steering,
};

use crate::endpoint::{Bytes, Endpoint, Event, Incoming, Local, Outgoing, Setup};
use crate::roce;
use crate::time::{Nanos, SECOND};

/// An endpoint under test. After each input it sends all that it will, which is returned.
pub struct Script {
    /// The endpoint.
    pub endpoint: Endpoint,
    /// Its clock.
    pub now: Nanos,
    /// All that it has done.
    pub events: Vec<Event>,
    requests: u32,
    connection_id: u8,
}

impl Script {
    /// Creates the endpoint, and answers its greeting as another of its kind would.
    pub fn new(setup: &Setup) -> Self {
        let mut script = Self::silent(setup);
        let mut peer = Endpoint::new(SECOND, &setup.peer(), Rc::default());
        let mut sent = script.flush();
        while !sent.is_empty() {
            peer.receive(SECOND, sent.iter().map(Outgoing::arrived));
            let answers: Vec<_> = peer.events().filter_map(|event| event.sent()).collect();
            sent = answers
                .iter()
                .flat_map(|it| script.receive(it.arrived()))
                .collect();
            script.connection_id = answers
                .last()
                .map_or(script.connection_id, |it| it.packet().base.connection_id);
        }
        script.events.clear();
        script
    }

    /// The same with a peer that returns the greeting, as any other implementation does.
    pub fn plain(setup: &Setup) -> Self {
        let mut script = Self::silent(setup);
        let mut peer = Endpoint::new(
            SECOND,
            &Setup {
                greets: false,
                ..setup.peer()
            },
            Rc::default(),
        );
        peer.receive(SECOND, script.flush().iter().map(Outgoing::arrived));
        for answer in peer.events().filter_map(|event| event.sent()) {
            script.receive(answer.arrived());
        }
        script.events.clear();
        script
    }

    /// Creates the endpoint, and answers nothing.
    pub fn silent(setup: &Setup) -> Self {
        Self {
            endpoint: Endpoint::new(SECOND, setup, Rc::default()),
            now: SECOND,
            events: Vec::new(),
            requests: 0,
            connection_id: 0,
        }
    }

    /// Lets it send.
    pub fn flush(&mut self) -> Vec<Outgoing> {
        self.endpoint.transmit(self.now, u32::MAX);
        let old = self.events.len();
        self.events.extend(self.endpoint.events());
        self.events[old..].iter().filter_map(Event::sent).collect()
    }

    /// Posts a request. Their ids count up from zero.
    pub fn post(&mut self, tag: u8, request: Request) -> Vec<Outgoing> {
        let local = Local::new(self.requests, request.length);
        self.requests += 1;
        self.endpoint.post(self.now, tag, request, local);
        self.flush()
    }

    /// Moves the clock to the next deadline, and runs the timers.
    pub fn expire(&mut self) -> Vec<Outgoing> {
        let deadline = self.endpoint.deadline();
        self.now = self.now.max(deadline.expect("a timer runs"));
        self.endpoint.timer(self.now);
        self.flush()
    }

    /// Gives it a packet, as a batch of its own.
    pub fn receive(&mut self, incoming: Incoming) -> Vec<Outgoing> {
        self.endpoint.receive(self.now, [incoming]);
        self.flush()
    }

    /// Gives it an ack.
    pub fn ack(&mut self, flow: u16, ack: &Ack) -> Vec<Outgoing> {
        let framing = self.endpoint.config().settings.framing();
        self.receive(incoming(flow, ack.encode(&self.base(flow), framing), 0))
    }

    /// Gives it a data packet with `length` bytes of payload.
    pub fn data(&mut self, flow: u16, data: &Data, length: u32) -> Vec<Outgoing> {
        let framing = self.endpoint.config().settings.framing();
        let header = data.encode(&self.base(flow), length, framing);
        self.receive(incoming(flow, header, length))
    }

    /// The base header of the peer's packets.
    pub fn base(&self, flow: u16) -> BaseHeader {
        let config = self.endpoint.config();
        BaseHeader {
            flow,
            connection_id: self.connection_id,
            destination: config.local_qp,
            source: config.remote_qp,
        }
    }
}

/// A packet that comes over the first path with `length` bytes of payload.
pub fn incoming(flow: u16, header: Header, length: u32) -> Incoming {
    let sent = Outgoing {
        is_roce: false,
        steering: Steering {
            path: 0,
            flow,
            port: 0xc000 | flow,
            class: Class::Data,
        },
        header,
        payload: Bytes {
            length,
            ..Bytes::default()
        },
    };
    sent.arrived()
}

/// The same for RoCEv2.
pub fn roce_incoming(packet: &roce::Packet) -> Incoming {
    let (bytes, length) = packet.encode();
    let mut head = [0; MAX_HEADER];
    head[..bytes.len()].copy_from_slice(&bytes);
    Incoming {
        is_roce: true,
        steering: Steering {
            path: 0,
            flow: 0,
            port: FIRST_SOURCE_PORT,
            class: Class::Data,
        },
        head,
        length,
        payload: Bytes {
            length: packet.length,
            ..Bytes::default()
        },
        marked: false,
        trimmed: false,
    }
}

/// An ack that echoes the timestamp of `latest`, with the first 64 bits of its vector.
///
/// Its CDMSN reports no message, if they are numbered from zero.
pub fn ack_of(latest: &Data, cumulative: u16, vector: u64) -> Ack {
    let received = Bitmap([vector, 0, 0, 0]);
    Ack {
        status: match vector {
            0 => AckStatus::InOrder,
            _ => AckStatus::Selective,
        },
        tag: latest.tag,
        cumulative: Serial(cumulative),
        max: Serial(cumulative).plus(received.end()),
        msn: Serial(u16::MAX),
        timestamp: latest.timestamp,
        received,
        ..Ack::default()
    }
}

/// The headers of the data packets among `sent`.
pub fn data_in(sent: &[Outgoing]) -> Vec<Data> {
    let data = |packet: Packet| match packet.body {
        Body::Data(data) => Some(data),
        _ => None,
    };
    sent.iter().map(Outgoing::packet).filter_map(data).collect()
}

/// The acks among `sent`.
pub fn acks_in(sent: &[Outgoing]) -> Vec<Ack> {
    let ack = |packet: Packet| match packet.body {
        Body::Ack(ack) => Some(ack),
        _ => None,
    };
    sent.iter().map(Outgoing::packet).filter_map(ack).collect()
}
