// SPDX-License-Identifier: GPL-2.0

//! One end of a queue pair in any state: the calls that a host makes.

use super::{
    connection::Connection,
    egress::source_port,
    wire::{self, Body, Bth, Packet, Service},
};
use crate::{
    Address, Config, ConnectionStatus, Counter, Datagram, DeviceHost, Engine, FlowStatus, Frame,
    Header, Host, Input, Nanos, Path, Platform, Stop, TagConfig,
};

/// The RoCEv2 [`Engine`]. Its queue pair has exactly one tag.
pub struct Endpoint<P: Platform> {
    qp_num: u32,
    /// Present from RTR to RESET.
    connection: Option<P::Box<Connection<P>>>,
}

/// Decodes `frame`, or names the counter for dropping it.
#[inline]
fn parse(frame: Frame<'_>) -> Result<Packet, Counter> {
    match frame.trimmed {
        true => Err(Counter::DropCrc),
        false => Packet::parse(frame.head, frame.length),
    }
}

impl<P: Platform> Endpoint<P> {
    /// Takes the packets at the front of the batch that are for this queue pair. They share an ack.
    // Its frame must not add to that of every other input.
    #[inline(never)]
    fn receive(&mut self, host: &mut impl Host<P>, now: Nanos) {
        let (qp_num, outer) = (Some(self.qp_num), host.outer());
        let mut connection = match self.connection.as_deref_mut() {
            Some(it) if it.is_peer(&outer.source) && !outer.multicast => Ok(it),
            Some(_) => Err(Counter::DropSourceAddress),
            None => Err(Counter::DropNoQp),
        };
        while let Some(frame) = host.peek().filter(|it| Self::destination(*it) == qp_num) {
            match (parse(frame), &mut connection) {
                (Ok(packet), Ok(it)) => it.receive(host, now, &packet, outer.congested),
                (Err(counter), _) | (_, &mut Err(counter)) => {
                    host.count(counter, 1);
                    host.advance();
                }
            }
        }
    }
}

impl<P: Platform> Engine<P> for Endpoint<P> {
    #[inline]
    fn destination(frame: Frame<'_>) -> Option<u32> {
        wire::destination(frame.head)
    }

    fn encode_datagram(datagram: &Datagram) -> (Header, u16) {
        // No receiver checks the PSN of a datagram.
        let bth = Bth {
            service: Service::Ud,
            destination: datagram.destination,
            psn: 0,
            solicited: datagram.solicited,
            ack_request: false,
        };
        let body = Body::Datagram {
            qkey: datagram.qkey,
            source: datagram.source,
            immediate: datagram.immediate,
        };
        let port = source_port(datagram.source, datagram.destination);
        (body.encode(&bth, datagram.length.into()), port)
    }

    fn receive_unconnected(
        host: &mut impl DeviceHost<P>,
        _now: Nanos,
        _failed: bool,
    ) -> Option<(Datagram, u32)> {
        let parsed = parse(host.peek()?);
        let packet = parsed.map_err(|counter| host.count(counter, 1)).ok()?;
        let Body::Datagram {
            qkey,
            source,
            immediate,
        } = packet.body
        else {
            host.count(Counter::DropNoQp, 1);
            return None;
        };
        let datagram = Datagram {
            destination: packet.bth.destination,
            source,
            qkey,
            length: packet.length as u16,
            immediate,
            solicited: packet.bth.solicited,
        };
        Some((datagram, packet.offset))
    }

    fn new(qp_num: u32) -> Self {
        Self {
            qp_num,
            connection: None,
        }
    }

    fn connect(
        &mut self,
        host: &mut impl Host<P>,
        _now: Nanos,
        config: &Config,
        tags: &[TagConfig],
        paths: &[Option<Path>],
        addresses: &[[Address; 2]],
    ) -> Option<()> {
        let [tag] = tags else { return None };
        self.connection = Some(Connection::create(host, config, tag, paths, addresses)?);
        Some(())
    }

    #[inline]
    fn handle(&mut self, host: &mut impl Host<P>, now: Nanos, input: Input<'_>) {
        match (input, &mut self.connection) {
            (Input::Packets, _) => self.receive(host, now),
            (Input::Reset | Input::Destroy, connection) => *connection = None,
            (_, Some(connection)) => connection.handle(host, now, input),
            (_, None) => {}
        }
    }

    #[inline]
    fn transmit(&mut self, host: &mut impl Host<P>, now: Nanos, budget: u32) -> Stop {
        let is_traced = host.is_congestion_traced();
        let connection = self
            .connection
            .as_mut()
            .filter(|it| is_traced || !it.is_idle());
        connection.map_or(Stop::Idle, |it| it.transmit(host, now, budget))
    }

    #[inline]
    fn deadline(&self) -> Option<Nanos> {
        self.connection.as_ref()?.deadline()
    }

    fn status(&self) -> Option<ConnectionStatus> {
        self.connection.as_ref().map(|it| it.status())
    }

    fn flows(&self) -> impl Iterator<Item = FlowStatus> {
        self.connection.iter().filter_map(|it| it.flow())
    }
}
