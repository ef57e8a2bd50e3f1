// SPDX-License-Identifier: GPL-2.0

//! Extension: an unreliable connection (UC), from RTR on.
//!
//! It has no acks, windows or retransmissions. Each packet describes its whole message, so a
//! receiver needs no PSN to begin with the next one.

mod paths;
mod requester;
mod responder;

use crate::{
    device::Closed,
    metaroce::{
        addresses::Addresses,
        stateless,
        wire::{self, BaseHeader, Body, ControlKind, EchoError, Greeting, Packet},
    },
    Address, Config, Counter, FlowStatus, Host, Input, Nanos, Path, Platform, Status, Stop,
    TagConfig,
};
use paths::Paths;
use requester::Requester;
use responder::{Newest, Responder};

/// Its only tag.
const TAG: u8 = 0;

/// A request or a receive has completed with an error that ends the connection.
struct Failed;

/// What a queue pair remembers from one unreliable connection to the next.
#[derive(Clone, Copy, Default)]
pub(crate) struct History {
    next_message: u64,
    /// The latest peer that was heard, and its newest message.
    peer: Option<((Address, u32), Newest)>,
}

pub(crate) struct Connection<P: Platform> {
    config: Config,
    addresses: Addresses<P>,
    paths: Paths,
    requester: Requester<P>,
    responder: Responder<P>,
    /// No timer is due before this time.
    wake: Nanos,
    /// Whether any data has come from the peer.
    established: bool,
    failed: bool,
}

impl<P: Platform> Connection<P> {
    /// Returns an array of one connection, if there is memory.
    #[inline(never)]
    pub(crate) fn create(
        host: &mut impl Host<P>,
        now: Nanos,
        (config, history): (&Config, &History),
        tags: &[TagConfig],
        paths: &[Option<Path>],
        addresses: &[[Address; 2]],
    ) -> Option<P::Array<Option<Self>>> {
        let mut memory = host.allocate(1, || None)?;
        let peer = (addresses.first()?[1], config.remote_qp);
        let newest = history.peer.filter(|(earlier, _)| *earlier == peer);
        *memory.first_mut()? = Some(Self {
            config: *config,
            addresses: Addresses::new(host, addresses)?,
            paths: Paths::new(paths, host.device().next_port()),
            // No queue pair sends a message in each nanosecond. So this is above the numbers of any
            // that had this one's number before.
            requester: Requester::new(history.next_message.max(now)),
            responder: Responder::new(tags.first()?, newest.map(|(_, newest)| newest)),
            wake: Nanos::MAX,
            established: false,
            failed: false,
        });
        Some(memory)
    }

    /// Leaves its numbers in `history`, and keeps its queue pair's out of use for TIME-WAIT.
    pub(crate) fn close(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        history: &mut History,
        destroyed: bool,
    ) {
        let address = self.addresses.remote.first();
        let peer = address.map(|address| (*address, self.config.remote_qp));
        *history = History {
            next_message: self.requester.next_message(),
            peer: peer.zip(self.responder.newest()).or(history.peer),
        };
        let closed = Closed {
            local_qp: self.config.local_qp,
            remote_qp: self.config.remote_qp,
            connection_id: 0,
            destroyed,
            addresses: Default::default(),
            flows: Default::default(),
            tags: Default::default(),
        };
        host.with_time_wait(|table, host| table.insert(host, now, closed));
    }

    #[inline(never)]
    pub(crate) fn handle(&mut self, host: &mut impl Host<P>, input: Input<'_>) {
        match input {
            Input::Start(TAG, _) => self.requester.start(),
            Input::RequestPosted(TAG) => self.requester.request_posted(),
            Input::PagesPresent => self.requester.pages_present(),
            Input::Paths(paths) => self.paths.set(host, &self.config, paths),
            Input::Timer => self.wake = Nanos::MAX,
            Input::Fail | Input::FailTag(TAG) => self.fail(host),
            _ => {}
        }
    }

    /// Sends at most `budget` packets.
    #[inline(never)]
    pub(crate) fn transmit(&mut self, host: &mut impl Host<P>, now: Nanos, budget: u32) -> Stop {
        if self.failed {
            return Stop::Idle;
        }
        if self.requester.has_work() {
            self.paths.used(&self.addresses);
        }
        let due = self.paths.probe(host, now, &self.config, &self.addresses);
        self.wake = self.wake.min(due);
        let route = (self.paths.steering(), &mut self.wake);
        let outcome = self
            .requester
            .transmit(host, now, &self.config, route, budget);
        outcome.unwrap_or_else(|Failed| {
            self.fail(host);
            Stop::Idle
        })
    }

    pub(crate) fn deadline(&self) -> Option<Nanos> {
        (self.wake != Nanos::MAX).then_some(self.wake)
    }

    /// Its one flow.
    pub(crate) fn flow(&self) -> FlowStatus {
        self.paths.status()
    }

    /// Takes the packets at the front of the batch that are for this queue pair.
    #[inline(never)]
    pub(crate) fn receive(&mut self, host: &mut impl Host<P>, now: Nanos) {
        let qp_num = Some(self.config.local_qp);
        let is_from_peer = self.addresses.remote.contains(&host.outer().source);
        while let Some(frame) = host
            .peek()
            .filter(|frame| wire::destination(frame.head) == qp_num)
        {
            let parsed = match frame.trimmed {
                true => Err(Counter::DropCrc),
                false => stateless::parse(frame),
            };
            match &parsed {
                Err(counter) => host.count(*counter, 1),
                Ok(packet) if !is_from_peer => {
                    self.refuse(host, now, packet, Counter::DropSourceAddress)
                }
                Ok(packet) if packet.base.source != self.config.remote_qp => {
                    self.refuse(host, now, packet, Counter::DropSourceQp)
                }
                Ok(Packet {
                    body: Body::Unreliable(headers),
                    length,
                    ..
                }) if !self.failed => {
                    if !core::mem::replace(&mut self.established, true) {
                        host.established();
                    }
                    let config = &self.config;
                    if let Err(Failed) = self.responder.receive(host, now, config, headers, *length)
                    {
                        self.fail(host);
                    }
                    continue;
                }
                Ok(packet) => self.receive_other(host, now, packet),
            }
            host.advance();
        }
    }

    /// Takes in a packet of the peer's that has no message for this end.
    #[cold]
    fn receive_other(&mut self, host: &mut impl Host<P>, now: Nanos, packet: &Packet) {
        let Body::Control(control) = &packet.body else {
            // A peer that carries UC as RC gets a NAK, and so learns at once that it is not heard.
            return stateless::refuse(host, now, packet, true);
        };
        match control.kind {
            ControlKind::EchoRequest(echo) => {
                let payload = host.peek().map(|frame| packet.payload(frame));
                if payload.and_then(Greeting::parse).is_some() {
                    self.paths.greeted(&self.addresses);
                    // Without memory for its addresses, the peer must send them again.
                    if self.addresses.learn(host, packet).is_none() {
                        return;
                    }
                }
                let error = match echo.tag == TAG && !self.failed {
                    true => EchoError::NONE,
                    false => EchoError::NO_TAG,
                };
                stateless::answer_echo(host, &self.config.settings, packet, error);
            }
            ControlKind::EchoReply(echo) if echo.error == EchoError::NONE => {
                self.paths.answered(control.id)
            }
            ControlKind::EchoReply(_) => {}
            ControlKind::Datagram(_) => host.count(Counter::DropNoQp, 1),
            ControlKind::Trimmed | ControlKind::Unknown(_) => host.count(Counter::DropControl, 1),
        }
    }

    /// Disposes of a packet that is not from the peer, for the reason that `counter` gives.
    #[cold]
    fn refuse(&self, host: &mut impl Host<P>, now: Nanos, packet: &Packet, counter: Counter) {
        stateless::refuse_source(host, now, &self.config.settings, packet, counter);
    }

    /// Enters the error state.
    #[cold]
    fn fail(&mut self, host: &mut impl Host<P>) {
        if !core::mem::replace(&mut self.failed, true) {
            self.requester.finish(host, Status::Flushed);
            self.responder.finish(host, Err(Status::Flushed));
            host.failed(TAG, None);
        }
    }
}

/// The base header of a packet to the peer.
#[inline]
fn base(config: &Config) -> BaseHeader {
    BaseHeader {
        connection_id: 0,
        flow: 0,
        destination: config.remote_qp,
        source: config.local_qp,
    }
}
