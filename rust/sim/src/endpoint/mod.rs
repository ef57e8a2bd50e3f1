// SPDX-License-Identifier: GPL-2.0

//! One end of a queue pair: a [`Connection`], and what the kernel module would do for it.
//!
//! An endpoint knows nothing of the fabric, so tests and the fuzzer can play its peer.

mod event;
mod memory;
mod services;

use std::rc::Rc;

use metaroce_transport::wire::{Ack, AckStatus, Backoff, Body, Control, ControlKind, Echo, Packet};
use metaroce_transport::{
    Config, Connection, Counter, Device, Host, Limits, Link, Operation, Path, Rdma, Receive,
    Request, Settings, Status, Stop, TagConfig,
};

use crate::time::Nanos;
pub use event::{Bytes, Event, Incoming, Origin, Outgoing, Place};
pub use memory::{base_of, Charged, BAD_KEY};
use services::Services;
pub use services::{Local, Sim};

/// The attributes of a tag.
#[derive(Clone, Copy, Debug, Default)]
pub struct TagSetup {
    /// Those known at RTR.
    pub config: TagConfig,
    /// The first CSN and MSN to send.
    pub send_psn: u32,
}

/// The attributes of an endpoint.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Those known at RTR.
    pub config: Config,
    /// Those known at RTS.
    pub limits: Limits,
    /// Its tags.
    pub tags: Vec<TagSetup>,
    /// Its device's ports, which are all up. Each is a path to the peer's port of that number.
    pub link: Link,
    /// Whether it takes packets from the start. Otherwise see [`Endpoint::become_ready`].
    pub ready: bool,
}

impl Setup {
    /// Queue pair 1, connected to 2: RC with an MTU of 4096, one tag and one port of unknown speed.
    pub fn new(settings: Settings) -> Self {
        Self {
            config: Config {
                local_qp: 1,
                remote_qp: 2,
                mtu: 4096,
                ordered_placement: true,
                rnr_backoff: None,
                settings,
            },
            limits: Limits::default(),
            tags: vec![TagSetup::default()],
            link: Link { gbps: 0, ports: 1 },
            ready: true,
        }
    }

    /// The other end, with the same attributes.
    #[must_use]
    pub fn peer(&self) -> Self {
        let mut peer = self.clone();
        std::mem::swap(&mut peer.config.local_qp, &mut peer.config.remote_qp);
        for tag in &mut peer.tags {
            std::mem::swap(&mut tag.config.receive_psn, &mut tag.send_psn);
        }
        peer
    }
}

/// A request with no flags.
pub fn request(operation: Operation, length: u32) -> Request {
    Request {
        operation,
        length,
        fence: false,
        completion_fence: false,
        solicited: false,
    }
}

/// A write to the start of the peer's memory.
pub fn write(length: u32) -> Request {
    let start = Rdma {
        address: 0,
        key: 0,
        immediate: None,
    };
    request(Operation::Write(start), length)
}

/// One end of a queue pair.
pub struct Endpoint {
    connection: Connection<Sim>,
    services: Services,
    ready: bool,
    /// The connection's latest packet, if others may follow it.
    lead: Option<Incoming>,
}

fn paths(ports: u16) -> Vec<Option<Path>> {
    let path = |port| Path {
        remote_port: Some(port),
    };
    (0..(u16::BITS - ports.leading_zeros()) as u8)
        .map(|port| ((ports >> port) & 1 != 0).then(|| path(port)))
        .collect()
}

impl Endpoint {
    /// Creates an endpoint and takes it to RTS.
    pub fn new(now: Nanos, setup: &Setup, device: Rc<Device>) -> Self {
        let mut services = Services::new(setup, device);
        let tags: Vec<_> = setup.tags.iter().map(|tag| tag.config).collect();
        let paths = paths(setup.link.ports);
        let mut connection = Connection::new(&mut services, now, setup.config, &tags, &paths)
            .expect("the attributes are valid");
        connection.set_limits(setup.limits);
        for tag in &setup.tags {
            connection.start_tag(tag.config.tag, tag.send_psn);
        }
        Self {
            connection,
            services,
            ready: setup.ready,
            lead: None,
        }
    }

    /// Its connection.
    pub fn connection(&self) -> &Connection<Sim> {
        &self.connection
    }

    /// How many tags it has.
    pub fn tags(&self) -> usize {
        self.services.tags.len()
    }

    /// The value of a counter.
    pub fn counter(&self, counter: Counter) -> u64 {
        self.services.counters[counter as usize]
    }

    /// The bytes that its connection occupies, without held packets.
    pub fn footprint(&self) -> usize {
        size_of::<Connection<Sim>>() + self.services.allocated.balance()
    }

    /// The packets that its connection holds.
    pub fn held(&self) -> usize {
        self.services.held.balance()
    }

    /// Takes what has happened since the last call.
    pub fn events(&mut self) -> std::vec::Drain<'_, Event> {
        self.services.events.drain(..)
    }

    /// Makes each allocation fail with this chance.
    pub fn set_shortage(&mut self, chance: f64) {
        self.services.shortage = chance;
    }

    /// Changes which of its device's ports are up.
    pub fn set_ports(&mut self, now: Nanos, ports: u16) {
        self.services.link.ports = ports;
        self.connection
            .set_paths(&mut self.services, now, &paths(ports));
    }

    /// Begins to take packets.
    pub fn become_ready(&mut self, now: Nanos) {
        self.ready = true;
        self.connection.announce_ready(&mut self.services, now);
    }

    /// Puts a tag in the error state.
    pub fn fail_tag(&mut self, now: Nanos, tag: u8) {
        self.connection.fail_tag(&mut self.services, now, tag);
    }

    /// Posts a request.
    pub fn post(&mut self, tag: u8, request: Request, local: Local) {
        let queues = self.services.queues(tag);
        if queues.failed {
            let flushed = Event::RequestDone(tag, local.id, Status::Flushed);
            return self.services.events.push(flushed);
        }
        queues.requests.push_back((request, local));
        self.connection.request_posted(tag);
    }

    /// Posts a receive to the queue that a tag draws from.
    pub fn post_receive(&mut self, now: Nanos, tag: u8, local: Local, completion_fence: bool) {
        let receive = Receive {
            length: local.length,
            completion_fence,
        };
        self.services.receives(tag).push_back((receive, local));
        let shared = self.services.queues(tag).shares_receives;
        let waiting: Vec<u8> = (self.services.tags.iter_mut())
            .filter(|(number, queues)| **number == tag || (shared && queues.shares_receives))
            .filter_map(|(number, queues)| std::mem::take(&mut queues.starved).then_some(*number))
            .collect();
        for tag in waiting {
            self.connection.receive_posted(&mut self.services, now, tag);
        }
    }

    /// Sends up to `budget` packets.
    pub fn transmit(&mut self, now: Nanos, budget: u32) -> Stop {
        if !self.ready {
            return Stop::Idle;
        }
        self.connection.transmit(&mut self.services, now, budget)
    }

    /// Runs the timers that are due.
    pub fn timer(&mut self, now: Nanos) {
        self.connection.timer(&mut self.services, now);
    }

    /// Processes packets that came from one source port.
    pub fn receive(&mut self, now: Nanos, batch: impl IntoIterator<Item = Incoming>) {
        let mut batch = batch.into_iter().peekable();
        loop {
            if let Some(lead) = &mut self.lead {
                self.connection.receive_followers(
                    &mut self.services,
                    now,
                    |host, tag, target, most| {
                        host.place_followers(lead, &mut batch, (tag, target), most)
                    },
                );
            }
            let Some(incoming) = batch.next() else { break };
            self.services.make_current(incoming);
            self.lead = self.dispatch(now, &incoming).then_some(incoming);
        }
        self.connection.end_batch(&mut self.services, now);
        self.services.events.push(Event::BatchEnded);
        self.services.current = None;
    }

    /// Returns whether other packets may follow this one.
    fn dispatch(&mut self, now: Nanos, incoming: &Incoming) -> bool {
        let (packet, host) = (&incoming.packet, &mut self.services);
        let settings = &self.connection.config().settings;
        match packet.body {
            Body::Control(Control {
                kind: ControlKind::EchoRequest(echo),
                id,
                timestamp,
            }) => self.answer_echo(packet, echo.tag, id, timestamp),
            Body::Data(data) if !self.ready && !incoming.trimmed => {
                let status = AckStatus::Hrnr(Backoff::new(settings.hrnr_backoff));
                let hrnr = Ack::rejecting(&data, status);
                host.reply(&hrnr.encode(&packet.base.reversed(), settings.framing()));
            }
            _ if !self.ready => {}
            _ if incoming.trimmed => self.connection.receive_trimmed(host, packet),
            _ => return self.connection.receive(host, now, packet, incoming.marked),
        }
        false
    }

    fn answer_echo(&mut self, request: &Packet, tag: u8, id: u16, timestamp: u32) {
        let settings = &self.connection.config().settings;
        let kind = ControlKind::EchoReply(Echo {
            tag,
            error: self.connection.echo_error(&request.base, tag),
            flows: settings.rx_flows as u16,
            ports: self.services.link.ports,
        });
        let reply = Control {
            kind,
            id,
            timestamp,
        };
        self.services
            .reply(&reply.encode(&request.base.reversed(), 0, settings.framing()));
    }
}
