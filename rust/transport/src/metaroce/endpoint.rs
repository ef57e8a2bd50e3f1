// SPDX-License-Identifier: GPL-2.0

//! One end of a queue pair in any state: the calls that a host makes.

use super::{connection::Connection, stateless, unreliable, wire};
use crate::{
    metaroce::{
        peer::{History, Peer},
        wire::{Body, Greeting, Packet},
    },
    Address, Config, ConnectionStatus, Counter, Datagram, DeviceHost, Engine, FlowStatus, Frame,
    Header, Host, Input, Nanos, Path, Platform, Stop, TagConfig,
};

/// The MetaRoCE [`Engine`].
pub struct Endpoint<P: Platform> {
    qp_num: u32,
    /// Has one element from RTR to RESET, and none otherwise.
    connection: P::Array<Option<Connection<P>>>,
    /// Takes its place on a UC queue pair.
    unreliable: P::Array<Option<unreliable::Connection<P>>>,
    /// The queue pair is in the error state.
    failed: bool,
    /// A peer got an HRNR because there was no connection.
    hrnr_sent: bool,
    /// The latest greeting that came while there was none, and who sent it.
    greeting: Option<(Address, u32, Greeting)>,
    history: History,
    unreliable_history: unreliable::History,
}

impl<P: Platform> Endpoint<P> {
    /// A packet that any peer answers, to learn whether `plane` reaches it.
    pub fn encode_probe(plane: u8) -> Header {
        stateless::encode_probe(plane)
    }

    /// The plane of the probe that a packet answers.
    pub fn probed_plane(frame: Frame<'_>) -> Option<u8> {
        stateless::probed_plane(frame)
    }

    #[inline]
    fn connection(&self) -> Option<&Connection<P>> {
        self.connection.first()?.as_ref()
    }

    #[inline]
    fn connection_mut(&mut self) -> Option<&mut Connection<P>> {
        self.connection.first_mut()?.as_mut()
    }

    #[inline]
    fn unreliable(&self) -> Option<&unreliable::Connection<P>> {
        self.unreliable.first()?.as_ref()
    }

    #[inline]
    fn unreliable_mut(&mut self) -> Option<&mut unreliable::Connection<P>> {
        self.unreliable.first_mut()?.as_mut()
    }

    #[cold]
    fn reset(&mut self, host: &mut impl Host<P>, now: Nanos, destroyed: bool) {
        let mut history = core::mem::take(&mut self.history);
        if let Some(connection) = self.connection_mut() {
            connection.close(host, now, &mut history, destroyed);
        }
        let mut unreliable_history = self.unreliable_history;
        if let Some(connection) = self.unreliable_mut() {
            connection.close(host, now, &mut unreliable_history, destroyed);
        }
        *self = Self {
            history,
            unreliable_history,
            ..Self::new(self.qp_num)
        };
    }

    /// Takes the packets at the front of the batch that are for this queue pair. They share an ack.
    #[inline]
    fn receive(&mut self, host: &mut impl Host<P>, now: Nanos) {
        if let Some(connection) = self.unreliable_mut() {
            return connection.receive(host, now);
        }
        let (qp_num, source) = (Some(self.qp_num), host.outer().source);
        let is_from_peer = self.connection().is_some_and(|it| it.is_peer(&source));
        while let Some(frame) = host
            .peek()
            .filter(|frame| wire::destination(frame.head) == qp_num)
        {
            if let Some(connection) = self
                .connection_mut()
                .filter(|it| is_from_peer && it.predicts(frame))
            {
                connection.receive_predicted(host, now);
                continue;
            }
            // The packet is too large to move into another kind of result.
            let parsed = Packet::parse(frame.head, frame.length);
            let trimmed = frame.trimmed;
            match (&parsed, self.connection_mut()) {
                (Err(_), _) if trimmed => host.count(Counter::DropCrc, 1),
                (Err(reason), _) => host.count(reason.counter(), 1),
                (Ok(packet), Some(connection))
                    if !is_from_peer || packet.base.source != connection.remote_qp() =>
                {
                    let counter = if is_from_peer {
                        Counter::DropSourceQp
                    } else {
                        Counter::DropSourceAddress
                    };
                    connection.refuse(
                        host,
                        now,
                        packet,
                        if trimmed { Counter::DropCrc } else { counter },
                    );
                }
                (Ok(packet), Some(connection)) if trimmed => {
                    connection.receive_trimmed(host, now, packet)
                }
                (Ok(packet), Some(connection)) => connection.receive(host, now, packet),
                (Ok(_), None) if trimmed => host.count(Counter::DropCrc, 1),
                (Ok(packet), None) => {
                    self.hrnr_sent |= matches!(packet.body, Body::Data(_));
                    let payload = packet
                        .echo_request()
                        .and(host.peek())
                        .map(|frame| packet.payload(frame));
                    if let Some((greeting, _)) = payload.and_then(Greeting::parse) {
                        self.greeting = Some((source, packet.base.source, greeting));
                    }
                    stateless::refuse(host, now, packet, self.failed);
                }
            }
            host.advance();
        }
        // A delayed ack must not answer a stranger.
        if let Some(connection) = self.connection_mut().filter(|_| is_from_peer) {
            connection.end_batch(host, now);
        }
    }
}

impl<P: Platform> Engine<P> for Endpoint<P> {
    #[inline]
    fn destination(frame: Frame<'_>) -> Option<u32> {
        wire::destination(frame.head)
    }

    fn encode_datagram(datagram: &Datagram) -> (Header, u16) {
        stateless::encode_datagram(datagram)
    }

    fn receive_unconnected(
        host: &mut impl DeviceHost<P>,
        now: Nanos,
        failed: bool,
    ) -> Option<(Datagram, u32)> {
        stateless::receive(host, now, failed)
    }

    fn new(qp_num: u32) -> Self {
        Self {
            qp_num,
            connection: Default::default(),
            unreliable: Default::default(),
            failed: false,
            hrnr_sent: false,
            greeting: None,
            history: History::default(),
            unreliable_history: Default::default(),
        }
    }

    fn connect(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        config: &Config,
        tags: &[TagConfig],
        paths: &[Option<Path>],
        addresses: &[[Address; 2]],
    ) -> Option<()> {
        if !config.reliable {
            let given = (config, &self.unreliable_history);
            self.unreliable =
                unreliable::Connection::create(host, now, given, tags, paths, addresses)?;
            return Some(());
        }
        let mut memory = host.allocate(1, || None)?;
        let peer = Peer::new(&self.history, config, now);
        let slot = memory.first_mut()?;
        let connection =
            Connection::create(slot, host, now, (*config, peer), tags, paths, addresses)?;
        let greeting = self.greeting.take().filter(|(address, qp_num, _)| {
            connection.is_peer(address) && *qp_num == config.remote_qp
        });
        connection.open(
            host,
            now,
            greeting.map(|(.., greeting)| greeting),
            core::mem::take(&mut self.hrnr_sent),
        );
        self.connection = memory;
        Some(())
    }

    #[inline(always)]
    fn handle(&mut self, host: &mut impl Host<P>, now: Nanos, input: Input<'_>) {
        if let Input::Packets = input {
            return self.receive(host, now);
        }
        if let Some(connection) = self.connection_mut() {
            connection.handle(host, now, input);
        } else if let Some(connection) = self.unreliable_mut() {
            connection.handle(host, input);
        }
        match input {
            Input::Fail => self.failed = true,
            Input::Reset | Input::Destroy => self.reset(host, now, matches!(input, Input::Destroy)),
            _ => {}
        }
    }

    #[inline]
    fn transmit(&mut self, host: &mut impl Host<P>, now: Nanos, budget: u32) -> Stop {
        if let Some(connection) = self.connection_mut() {
            return connection.transmit(host, now, budget);
        }
        self.unreliable_mut()
            .map_or(Stop::Idle, |it| it.transmit(host, now, budget))
    }

    #[inline]
    fn deadline(&self) -> Option<Nanos> {
        match self.connection() {
            Some(connection) => connection.deadline(),
            None => self.unreliable()?.deadline(),
        }
    }

    fn status(&self) -> Option<ConnectionStatus> {
        let unreliable = self.unreliable().map(|_| ConnectionStatus::default());
        self.connection().map(Connection::status).or(unreliable)
    }

    fn flows(&self) -> impl Iterator<Item = FlowStatus> {
        let reliable = self.connection().into_iter().flat_map(Connection::flows);
        reliable.chain(self.unreliable().map(unreliable::Connection::flow))
    }
}
