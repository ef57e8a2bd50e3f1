// SPDX-License-Identifier: GPL-2.0

//! The packets that ask a queue pair for its protocol, and what a packet shows of its sender's.
//!
//! Both probes are in their protocol's specification, so any implementation answers them.

use super::Protocol;
use crate::{
    metaroce::wire::{BaseHeader, Body, Control, ControlKind, Echo, EchoError, Packet},
    roce::wire::{self as roce, Bth, Position, Service, MASK},
    settings::Framing,
    Config, Counter, Frame, Header, Reth,
};

/// The id of an echo request that is a probe.
const PROBE_ID: u16 = 0xfd00;

/// How far beyond the first PSN a request counts as one of this connection's.
const FIRST_WINDOW: u32 = 4096;

/// What a packet from the peer's address shows.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Evidence {
    /// The peer's queue pair uses this protocol, and the packet is for that engine.
    Traffic(Protocol),
    /// It has answered a MetaRoCE probe.
    EchoReply,
    /// It has acknowledged this PSN in RoCEv2, with this MSN.
    Ack(u32, u32),
    /// Its device has MetaRoCE, and says that it is not ready.
    NotReady,
    /// It would use MetaRoCE, and has not chosen that yet.
    Probe,
    /// Nothing. It is dropped, and counted so unless it is a routine part of probing.
    None(Option<Counter>),
}

/// An echo request for the peer's queue pair.
pub(super) fn echo(config: &Config, ports: u16) -> Header {
    let echo = Echo {
        flows: config.settings.tx_flows as u16,
        ports,
        ..Echo::default()
    };
    let request = Control {
        kind: ControlKind::EchoRequest(echo),
        id: PROBE_ID,
        timestamp: 0,
    };
    let base = BaseHeader {
        connection_id: 0,
        flow: 0,
        destination: config.remote_qp,
        source: config.local_qp,
    };
    request.encode(&base, 0, Framing::Udp)
}

/// An empty RoCEv2 write with the PSN before `first_psn`. A responder takes it for a duplicate,
/// which it acknowledges and does not execute.
pub(super) fn duplicate(config: &Config, first_psn: u32) -> Header {
    let bth = Bth {
        service: Service::Rc,
        destination: config.remote_qp,
        psn: first_psn.wrapping_sub(1),
        solicited: false,
        ack_request: true,
    };
    roce::Body::Write(Position::ONLY, Reth::default(), None).encode(&bth, 0)
}

/// Reads a MetaRoCE packet.
pub(super) fn of_metaroce(frame: Frame<'_>, config: &Config) -> Evidence {
    let packet = match Packet::parse(frame.head, frame.length) {
        _ if frame.trimmed => return Evidence::None(Some(Counter::DropCrc)),
        Err(reason) => return Evidence::None(Some(reason.counter())),
        Ok(packet) => packet,
    };
    let control = match packet.body {
        _ if packet.base.source != config.remote_qp => {
            return Evidence::None(Some(Counter::DropSourceQp))
        }
        Body::Control(control) => control,
        _ => return Evidence::Traffic(Protocol::MetaRoce),
    };
    match control.kind {
        // A device's answer for a queue pair that is not ready says nothing of that queue pair.
        ControlKind::EchoReply(Echo {
            error: EchoError::NO_QP | EchoError::WRONG_SOURCE,
            ..
        }) => Evidence::NotReady,
        ControlKind::EchoReply(_) => Evidence::EchoReply,
        ControlKind::EchoRequest(_) if control.id == PROBE_ID => Evidence::Probe,
        ControlKind::Datagram(_) => Evidence::None(Some(Counter::DropNoQp)),
        _ => Evidence::Traffic(Protocol::MetaRoce),
    }
}

/// Reads a RoCEv2 packet, for a queue pair that expects `receive_psn` first.
pub(super) fn of_roce(frame: Frame<'_>, config: &Config, receive_psn: u32) -> Evidence {
    let roce::Packet { bth, body, .. } = match roce::Packet::parse(frame.head, frame.length) {
        Ok(packet) => packet,
        Err(counter) => return Evidence::None(Some(counter)),
    };
    match (bth.service, config.reliable, body) {
        (Service::Rc, true, roce::Body::Ack(_, msn)) => Evidence::Ack(bth.psn, msn),
        (Service::Rc, true, roce::Body::Response(..) | roce::Body::AtomicAck(..)) => {
            Evidence::None(Some(Counter::DropResponse))
        }
        (Service::Rc, true, _) => match bth.psn.wrapping_sub(receive_psn) & MASK {
            ..FIRST_WINDOW => Evidence::Traffic(Protocol::RoceV2),
            // The peer's probe.
            MASK => Evidence::None(None),
            _ => Evidence::None(Some(Counter::DropProtocol)),
        },
        (Service::Uc, false, _) => Evidence::Traffic(Protocol::RoceV2),
        _ => Evidence::None(Some(Counter::DropProtocol)),
    }
}
