// SPDX-License-Identifier: GPL-2.0

//! Answers to packets that no connection takes (spec 5.2.3, 5.2.6), and to echo requests (8.7.1).

use super::packet;
use crate::{
    counters::Counter,
    device::Device,
    net::{Origin, Outbox},
};
use kernel::sync::atomic::{Atomic, Relaxed};
use metaroce_abstractions::timer;
use metaroce_transport::{
    self as transport,
    wire::{Ack, AckStatus, Backoff, Body, Control, ControlKind, Echo, EchoError, Nak, Packet},
    Nanos, Settings,
};

/// The time between two answers to strangers, and how many may come at once.
const INTERVAL: Nanos = 1_000_000;
const BURST: u64 = 128;

/// Limits the rate of a device's answers to strangers, whose address may be forged.
pub(super) struct Allowance {
    /// When the answers so far will have been paid for.
    paid: Atomic<u64>,
}

impl Allowance {
    pub(super) fn new() -> Self {
        Self {
            paid: Atomic::new(0),
        }
    }

    fn take(&self) -> bool {
        let (now, paid) = (timer::now(), self.paid.load(Relaxed));
        let next = paid.max(now).saturating_add(INTERVAL);
        next - now <= BURST * INTERVAL && self.paid.cmpxchg(paid, next, Relaxed).is_ok()
    }
}

/// Why no connection takes a packet.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Absence {
    /// The queue pair does not exist, or may yet become ready.
    NotReady,
    /// It has failed.
    Failed,
}

/// Sends answers to the packets from one origin.
pub(super) struct Responder<'a, 'o> {
    pub(super) device: &'a Device,
    pub(super) outbox: &'a mut Outbox<'o>,
    pub(super) origin: &'a Origin,
}

impl Responder<'_, '_> {
    /// The settings to answer a stranger with, if it may have an answer.
    pub(super) fn admit(&self) -> Option<Settings> {
        let to = self.origin.flow.destination.to_canonical();
        if to.is_multicast() || !self.device.qps.allowance.take() {
            self.device.counters.inc(Counter::RepliesSuppressed);
            return None;
        }
        Some(self.device.settings.current())
    }

    /// Drops `packet`, parsed from `bytes`, and tells its sender why.
    pub(super) fn refuse(&mut self, packet: &Packet, bytes: &[u8], absence: Absence) {
        let counters = &self.device.counters;
        match &packet.body {
            Body::Control(
                control @ Control {
                    kind: ControlKind::EchoRequest(echo),
                    ..
                },
            ) => {
                if let Some(settings) = self.admit() {
                    let echo = Echo {
                        error: EchoError::NO_QP,
                        ..*echo
                    };
                    self.echo(packet, bytes, (control, echo), &settings);
                }
            }
            Body::Data(data) => {
                counters.inc(Counter::DropNoQp);
                let Some(settings) = self.admit() else {
                    return;
                };
                let status = match absence {
                    Absence::NotReady => AckStatus::Hrnr(Backoff::new(settings.hrnr_backoff)),
                    Absence::Failed => AckStatus::Nak(Nak::Operational),
                };
                let ack = Ack {
                    ports: self.device.ports.ready(),
                    ..Ack::rejecting(data, status)
                };
                let framing = self.origin.flow.encapsulation.framing();
                let header = ack.encode(&packet.base.reversed(), framing);
                let class = packet::traffic_class(settings.ack_dscp);
                packet::reply(self.outbox, self.origin, class, &header, &[]);
                counters.inc(transport::Counter::AcksSent);
                status
                    .sent_counter()
                    .into_iter()
                    .for_each(|counter| counters.inc(counter));
            }
            _ => counters.inc(Counter::DropNoQp),
        }
    }

    /// Answers an echo request with the tag and the error in `echo`.
    pub(super) fn echo(
        &mut self,
        packet: &Packet,
        bytes: &[u8],
        (request, echo): (&Control, Echo),
        settings: &Settings,
    ) {
        let echo = Echo {
            flows: settings.rx_flows as u16,
            ports: self.device.ports.ready(),
            ..echo
        };
        let reply = Control {
            kind: ControlKind::EchoReply(echo),
            ..*request
        };
        let framing = self.origin.flow.encapsulation.framing();
        let header = reply.encode(&packet.base.reversed(), packet.length, framing);
        let class = packet::traffic_class(settings.ack_dscp);
        packet::reply(
            self.outbox,
            self.origin,
            class,
            &header,
            packet::payload(packet, bytes),
        );
    }
}
