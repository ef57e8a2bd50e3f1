// SPDX-License-Identifier: GPL-2.0

//! Handing the packets of a batch to their queue pairs.

use super::{
    multicast::MULTICAST_QP,
    packet,
    pair::{State, Visit},
    strangers::{Absence, Responder},
};
use crate::{
    counters::Counter,
    device::Device,
    net::{Batch, Frame, Origin, Outbox},
};
use kernel::sync::rcu;
use metaroce_abstractions::rdma::{Gid, QpEvent, QpState, Span};
use metaroce_transport::{
    self as transport,
    wire::{Body, Control, ControlKind, Echo, EchoError, Packet, Successor},
    Followers,
};

/// Takes every packet of `batch`. Those in a row for one queue pair share one visit, and one ack.
pub(crate) fn receive(device: &Device, batch: &mut Batch<'_>) {
    let (origin, rcu) = (*batch.origin(), rcu::read_lock());
    while let Some(frame) = batch.peek() {
        let number = destination(frame);
        let Some(pair) = number.and_then(|number| device.qps.table.get(number, &rcu)) else {
            unclaimed(device, &origin, frame, &rcu);
            batch.advance();
            continue;
        };
        pair.visit(Some(&origin), |state, visit| {
            while let Some(frame) = batch.peek().filter(|frame| destination(*frame) == number) {
                if state.continues_run(&origin, frame) {
                    state.receive_followers(visit, batch);
                } else {
                    state.receive(visit, &origin, frame);
                    batch.advance();
                }
            }
            state.with_connection(visit, &[], |connection, host, now| {
                connection.end_batch(host, now);
            });
        });
    }
}

/// The destination field of the base header (spec 8.1).
#[inline]
fn destination(frame: Frame<'_>) -> Option<u32> {
    frame
        .bytes()
        .get(4..)?
        .first_chunk()
        .copied()
        .map(u32::from_be_bytes)
}

/// Takes a packet that names no queue pair.
#[cold]
fn unclaimed(device: &Device, origin: &Origin, frame: Frame<'_>, rcu: &rcu::Guard) {
    let Frame::Intact(bytes) = frame else {
        return device.counters.inc(transport::Counter::DropCrc);
    };
    let packet = match Packet::parse(bytes, bytes.len()) {
        Ok(packet) => packet,
        Err(reason) => return device.counters.inc(reason.counter()),
    };
    match &packet.body {
        Body::Control(Control {
            kind: ControlKind::Datagram(datagram),
            ..
        }) if packet.base.destination == MULTICAST_QP => {
            let mut heard = false;
            for number in device
                .qps
                .groups
                .members(Gid(origin.flow.destination.octets()))
            {
                if let Some(pair) = device.qps.table.get(number, rcu) {
                    heard = true;
                    pair.visit(None, |state, visit| {
                        state.receive_datagram(visit, origin, (&packet, datagram), bytes);
                    });
                }
            }
            if !heard {
                device.counters.inc(Counter::DropNoQp);
            }
        }
        _ => {
            let outbox = &mut Outbox::new(&device.ports, &device.qps.egress);
            Responder {
                device,
                outbox,
                origin,
            }
            .refuse(&packet, bytes, Absence::NotReady);
        }
    }
}

/// Fills `span` with the payloads of the packets at the front of `batch`, while they continue a run.
#[inline(never)]
fn place_followers(
    batch: &mut Batch<'_>,
    successor: &mut Successor,
    mut span: Span<'_>,
) -> Followers {
    let mut followers = Followers::default();
    while let Some(Frame::Intact(bytes)) = batch.peek() {
        let placed = successor.take(bytes).and_then(|packet| {
            span.take_front(packet.payload.len())?
                .write(packet.payload)?;
            Some(packet.ack_request)
        });
        let Some(ack_request) = placed else { break };
        followers.add(ack_request);
        batch.advance();
    }
    followers
}

impl State {
    #[inline]
    fn receive(&mut self, visit: &mut Visit<'_>, origin: &Origin, frame: Frame<'_>) {
        let Frame::Intact(bytes) = frame else {
            return self.receive_trimmed(visit, frame.bytes());
        };
        let parsed = Packet::parse(bytes, bytes.len());
        let packet = match &parsed {
            Ok(packet) => packet,
            Err(reason) => return visit.device.counters.inc(reason.counter()),
        };
        if self.intercept(visit, origin, packet, bytes) {
            return;
        }
        let payload = packet::payload(packet, bytes);
        let leads = self.with_connection(visit, payload, |connection, host, now| {
            connection.receive(host, now, packet, origin.congested())
        });
        self.expect(
            (leads == Some(true))
                .then(|| Successor::of(packet, bytes))
                .flatten(),
        );
    }

    #[inline]
    fn expect(&mut self, successor: Option<Successor>) {
        if let Some(reliable) = &mut self.reliable {
            reliable.successor = successor;
        }
    }

    #[inline]
    fn continues_run(&self, origin: &Origin, frame: Frame<'_>) -> bool {
        let expected = self.reliable.as_ref().and_then(|it| it.successor.as_ref());
        matches!((expected, frame), (Some(successor), Frame::Intact(bytes))
            if !origin.congested() && successor.is(bytes))
    }

    /// Places the packets at the front of `batch` that continue a run. The run ends if any is left.
    #[inline]
    fn receive_followers(&mut self, visit: &mut Visit<'_>, batch: &mut Batch<'_>) {
        let Some(mut successor) = self.reliable.as_mut().and_then(|it| it.successor.take()) else {
            return;
        };
        self.with_connection(visit, &[], |connection, host, now| {
            let mtu = connection.config().mtu as usize;
            connection.receive_followers(host, now, |host, tag, target, most| {
                let place = |span: Span<'_>| place_followers(batch, &mut successor, span);
                host.lend(tag, target, most as usize * mtu, place)
                    .unwrap_or_default()
            });
        });
        // Without receive offload, the rest of a burst comes a packet to a batch.
        if batch.is_empty() {
            self.expect(Some(successor));
        }
    }

    /// Takes a packet that is not for the connection, and tells whether it was one.
    #[inline]
    fn intercept(
        &mut self,
        visit: &mut Visit<'_>,
        origin: &Origin,
        packet: &Packet,
        bytes: &[u8],
    ) -> bool {
        match (&packet.body, self.reliable.as_deref_mut()) {
            (
                Body::Control(Control {
                    kind: ControlKind::Datagram(datagram),
                    ..
                }),
                _,
            ) => self.receive_datagram(visit, origin, (packet, datagram), bytes),
            (_, None) => self.refuse(visit, origin, packet, bytes),
            (
                Body::Control(
                    control @ Control {
                        kind: ControlKind::EchoRequest(echo),
                        ..
                    },
                ),
                _,
            ) => self.echo(visit, origin, (packet, bytes), (control, echo)),
            (Body::Data(_), Some(reliable)) if !reliable.established => {
                reliable.established = packet.base.source == self.attr.dest_qp_num;
                if reliable.established && self.attr.state == QpState::Rtr {
                    self.lanes.raise(QpEvent::Established);
                }
                return false;
            }
            _ => return false,
        }
        true
    }

    #[cold]
    fn receive_trimmed(&mut self, visit: &mut Visit<'_>, bytes: &[u8]) {
        let taken = Packet::parse(bytes, bytes.len()).ok().and_then(|packet| {
            self.with_connection(visit, &[], |connection, host, _| {
                connection.receive_trimmed(host, &packet);
            })
        });
        if taken.is_none() {
            visit.device.counters.inc(transport::Counter::DropCrc);
        }
    }

    #[cold]
    fn refuse(&mut self, visit: &mut Visit<'_>, origin: &Origin, packet: &Packet, bytes: &[u8]) {
        let failed = self.attr.state == QpState::Error;
        self.refused |= matches!(packet.body, Body::Data(_));
        let absence = if failed {
            Absence::Failed
        } else {
            Absence::NotReady
        };
        Responder {
            device: visit.device,
            outbox: &mut visit.outbox,
            origin,
        }
        .refuse(packet, bytes, absence);
    }

    #[cold]
    fn echo(
        &self,
        visit: &mut Visit<'_>,
        origin: &Origin,
        (packet, bytes): (&Packet, &[u8]),
        (request, echo): (&Control, &Echo),
    ) {
        let Some(connection) = self.reliable.as_ref().map(|reliable| &reliable.connection) else {
            return;
        };
        let mut responder = Responder {
            device: visit.device,
            outbox: &mut visit.outbox,
            origin,
        };
        let error = connection.echo_error(&packet.base, echo.tag);
        if error != EchoError::WRONG_SOURCE || responder.admit().is_some() {
            let settings = &connection.config().settings;
            responder.echo(packet, bytes, (request, Echo { error, ..*echo }), settings);
        }
    }
}
