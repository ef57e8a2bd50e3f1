// SPDX-License-Identifier: GPL-2.0

//! Packets that no connection takes: stateless replies (5.2.3, 5.2.6, 8.7.1) and datagrams.

use crate::{
    device::Closed,
    framing::FIRST_SOURCE_PORT,
    metaroce::{
        reliability::finish_ack,
        wire::{
            Ack, AckStatus, Backoff, BaseHeader, Body, Control, ControlKind, Deth, Echo, EchoError,
            Nak, Packet,
        },
    },
    settings::Framing,
    Counter, Datagram, DeviceHost, Frame, Header, Nanos, Platform, Settings,
};

/// Decodes `frame`, or names the counter for dropping it.
#[inline]
pub(super) fn parse(frame: Frame<'_>) -> Result<Packet, Counter> {
    Packet::parse(frame.head, frame.length).map_err(|reason| match frame.trimmed {
        true => Counter::DropCrc,
        false => reason.counter(),
    })
}

/// See [`Engine::receive_unconnected`](crate::Engine::receive_unconnected).
#[cold]
pub(super) fn receive<P: Platform>(
    host: &mut impl DeviceHost<P>,
    now: Nanos,
    failed: bool,
) -> Option<(Datagram, u32)> {
    let frame = host.peek()?;
    let parsed = if frame.trimmed {
        Err(Counter::DropCrc)
    } else {
        parse(frame)
    };
    let packet = parsed.map_err(|counter| host.count(counter, 1)).ok()?;
    if let Body::Control(Control {
        kind: ControlKind::Datagram(deth),
        ..
    }) = packet.body
    {
        let BaseHeader {
            destination,
            source,
            ..
        } = packet.base;
        let Deth {
            qkey,
            length,
            immediate,
            solicited,
        } = deth;
        return Some((
            Datagram {
                destination,
                source,
                qkey,
                length,
                immediate,
                solicited,
            },
            packet.offset,
        ));
    }
    refuse(host, now, &packet, failed);
    None
}

/// The headers of a datagram, which travels as a control packet, and its source port.
pub(super) fn encode_datagram(datagram: &Datagram) -> (Header, u16) {
    let &Datagram {
        destination,
        source,
        qkey,
        length,
        immediate,
        solicited,
    } = datagram;
    let kind = ControlKind::Datagram(Deth {
        qkey,
        length,
        immediate,
        solicited,
    });
    let control = Control {
        kind,
        id: 0,
        timestamp: 0,
    };
    let base = BaseHeader {
        connection_id: 0,
        flow: 0,
        destination,
        source,
    };
    // One source port for two queue pairs keeps their datagrams in order.
    let port = (source.wrapping_mul(31) ^ destination) as u16 | FIRST_SOURCE_PORT;
    (control.encode(&base, length.into(), Framing::Udp), port)
}

/// The upper byte of a probe's id. The lower is its plane.
const PROBE_ID: u8 = 0xfe;

/// Neither end has a queue pair 0, so the answer is a stateless one and no connection sees it.
const PROBE_BASE: BaseHeader = BaseHeader {
    connection_id: 0,
    flow: 0,
    destination: 0,
    source: 0,
};

/// See [`Endpoint::encode_probe`](super::Endpoint::encode_probe).
pub(super) fn encode_probe(plane: u8) -> Header {
    let control = Control {
        kind: ControlKind::EchoRequest(Echo::default()),
        id: u16::from_be_bytes([PROBE_ID, plane]),
        timestamp: 0,
    };
    control.encode(&PROBE_BASE, 0, Framing::Udp)
}

/// See [`Endpoint::probed_plane`](super::Endpoint::probed_plane).
pub(super) fn probed_plane(frame: Frame<'_>) -> Option<u8> {
    let packet = parse(frame).ok().filter(|_| !frame.trimmed)?;
    let Body::Control(control) = packet.body else {
        return None;
    };
    let [mark, plane] = control.id.to_be_bytes();
    let is_reply = matches!(control.kind, ControlKind::EchoReply(_));
    (is_reply && mark == PROBE_ID && packet.base == PROBE_BASE).then_some(plane)
}

/// Drops a packet for a queue pair that is missing, not ready or `failed`, and tells its sender why.
pub(super) fn refuse<P: Platform>(
    host: &mut impl DeviceHost<P>,
    now: Nanos,
    packet: &Packet,
    failed: bool,
) {
    if packet.echo_request().is_some() {
        if may_reply(host, now) {
            let settings = host.settings();
            answer_echo(host, &settings, packet, EchoError::NO_QP);
        }
        return;
    }
    if repeat_ack(host, now, packet) {
        return;
    }
    host.count(Counter::DropNoQp, 1);
    let Body::Data(data) = &packet.body else {
        return;
    };
    if may_reply(host, now) {
        let settings = host.settings();
        let status = match failed {
            true => AckStatus::Nak(Nak::Operational),
            false => AckStatus::Hrnr(Backoff::new(settings.hrnr_backoff)),
        };
        let ack = finish_ack(host, Ack::rejecting(data, status));
        let header = ack.encode(&packet.base.reversed(), host.outer().framing);
        host.reply(settings.ack_dscp, &header, 0..0);
    }
}

/// Disposes of a packet that is not from a connection's peer, for the reason that `counter` gives.
pub(super) fn refuse_source<P: Platform>(
    host: &mut impl DeviceHost<P>,
    now: Nanos,
    settings: &Settings,
    packet: &Packet,
    counter: Counter,
) {
    if counter == Counter::DropCrc
        || packet.echo_request().is_none() && !repeat_ack(host, now, packet)
    {
        host.count(counter, 1);
    } else if packet.echo_request().is_some() && may_reply(host, now) {
        answer_echo(host, settings, packet, EchoError::WRONG_SOURCE);
    }
}

/// Acknowledges `packet` again if it had arrived on a connection that is now in TIME-WAIT, and says
/// whether it had.
#[cold]
pub(super) fn repeat_ack<P: Platform>(
    host: &mut impl DeviceHost<P>,
    now: Nanos,
    packet: &Packet,
) -> bool {
    let (Body::Data(data), base, outer) = (&packet.body, &packet.base, host.outer()) else {
        return false;
    };
    let found = host.with_time_wait(|table, _| {
        // Ids repeat, so only the last connection with this peer is considered.
        let is_with_peer = |closed: &&Closed<P>| {
            closed.remote_qp == base.source && closed.addresses.contains(&outer.source)
        };
        let closed = table.of(base.destination, now).find(is_with_peer)?;
        let has_id = base.connection_id != 0 && closed.connection_id != 0;
        let is_its = if has_id {
            base.connection_id == closed.connection_id
        } else {
            closed.destroyed
        };
        is_its.then_some(())?;
        let next = *closed.flows.get(usize::from(base.flow))?;
        let (_, delivered) = *closed.tags.iter().find(|(tag, _)| *tag == data.tag)?;
        let had_arrived =
            data.fsn.before(next) || !data.kind.is_response() && !delivered.before(data.msn);
        had_arrived.then_some((closed.connection_id, next.previous(), delivered))
    });
    let Some((connection_id, cumulative, msn)) = found else {
        return false;
    };
    let ack = Ack {
        tag: data.tag,
        cumulative,
        max: cumulative,
        msn,
        timestamp: data.timestamp,
        ..Ack::default()
    };
    let header = finish_ack(host, ack).encode(
        &BaseHeader {
            connection_id,
            ..base.reversed()
        },
        outer.framing,
    );
    let dscp = host.settings().ack_dscp;
    host.reply(dscp, &header, 0..0);
    host.count(Counter::TimeWaitAcks, 1);
    true
}

/// Whether the current packet may have a stateless reply. One that may not is counted.
pub(super) fn may_reply<P: Platform>(host: &mut impl DeviceHost<P>, now: Nanos) -> bool {
    let allowed = !host.outer().multicast && host.device().may_reply(now);
    if !allowed {
        host.count(Counter::RepliesSuppressed, 1);
    }
    allowed
}

/// Answers the current packet, an echo request, with `error` and its own payload.
pub(super) fn answer_echo<P: Platform>(
    host: &mut impl DeviceHost<P>,
    settings: &Settings,
    packet: &Packet,
    error: EchoError,
) {
    let Some((request, echo)) = packet.echo_request() else {
        return;
    };
    let echo = Echo {
        error,
        flows: settings.rx_flows as u16,
        ports: host.link().ports,
        ..*echo
    };
    let reply = Control {
        kind: ControlKind::EchoReply(echo),
        ..*request
    };
    let header = reply.encode(&packet.base.reversed(), packet.length, host.outer().framing);
    host.reply(
        settings.ack_dscp,
        &header,
        packet.offset..packet.offset.saturating_add(packet.length),
    );
}
