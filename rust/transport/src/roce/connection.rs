// SPDX-License-Identifier: GPL-2.0

//! A queue pair from RTR on: joins its requester to its responder.

use super::{
    context::{Cx, MAX_RUN},
    dcqcn::Notifier,
    egress::{source_port, Egress},
    requester::Requester,
    responder::Responder,
    wire::{Body, Packet, Syndrome},
};
use crate::{
    util::{collect, MS},
    Address, Config, ConnectionStatus, Counter, FlowStatus, Host, Input, Nanos, Path, Platform,
    Stop, TagConfig,
};

/// A connection frees its queues when it has been idle for this long.
const IDLE: Nanos = 1000 * MS;

pub(super) struct Connection<P: Platform> {
    config: Config,
    tag: u8,
    /// The peer's addresses.
    addresses: P::Array<Address>,
    wake: Nanos,
    egress: Egress,
    roles: Roles<P>,
}

struct Roles<P: Platform> {
    requester: Requester<P>,
    responder: Responder<P>,
    notifier: Notifier,
    /// Requests and responses take turns to go first, so that neither starves the other.
    requests_first: bool,
    /// The time of the latest packet in either direction, unless the queues were freed since.
    used: Option<Nanos>,
    /// The queue pair is in the error state.
    failed: bool,
}

impl<P: Platform> Connection<P> {
    /// A connection that can receive, if there is memory.
    // Its frame is large, and must be gone before the host transmits.
    #[inline(never)]
    pub(super) fn create(
        host: &mut impl Host<P>,
        config: &Config,
        tag: &TagConfig,
        paths: &[Option<Path>],
        addresses: &[[Address; 2]],
    ) -> Option<P::Box<Self>> {
        let remote = addresses.iter().map(|[_, remote]| *remote);
        let addresses = collect(host, addresses.len(), remote)?;
        let mut egress = Egress::new(source_port(config.local_qp, config.remote_qp));
        egress.set_paths(paths);
        host.boxed(Self {
            config: *config,
            tag: tag.tag,
            addresses,
            wake: Nanos::MAX,
            egress,
            roles: Roles {
                requester: Requester::new(),
                responder: Responder::new(tag),
                notifier: Notifier::default(),
                requests_first: false,
                used: None,
                failed: false,
            },
        })
    }

    #[inline]
    pub(super) fn is_peer(&self, address: &Address) -> bool {
        self.addresses.contains(address)
    }

    #[inline(never)]
    pub(super) fn handle(&mut self, host: &mut impl Host<P>, now: Nanos, input: Input<'_>) {
        let (roles, cx) = &mut self.enter(host, now, 0);
        match input {
            Input::Limits(limits) => roles.requester.set_limits(&limits, &cx.config.settings),
            Input::RnrTimer(timer) => self.config.rnr_timer = timer,
            Input::Start(tag, psn) if tag == cx.tag && !roles.failed => roles.requester.start(psn),
            Input::Paths(paths) => cx.egress.set_paths(paths),
            Input::RequestPosted(_) => roles.requester.request_posted(),
            Input::PagesPresent => {
                roles.requester.pages_present(cx);
                roles.responder.pages_present();
            }
            Input::Timer => roles.timer(cx),
            Input::FailTag(tag) if tag == cx.tag => roles.close(cx),
            Input::Fail => roles.close(cx),
            // A requester learns of a new receive only by trying again.
            Input::ReceivePosted(_) => {}
            Input::Start(..) | Input::FailTag(_) => {}
            Input::Packets | Input::Reset | Input::Destroy => {}
        }
    }

    /// Takes in the current packet, which is from the peer, and perhaps some that follow it. Moves
    /// past them.
    #[inline]
    pub(super) fn receive(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        packet: &Packet,
        congested: bool,
    ) {
        let (roles, cx) = &mut self.enter(host, now, MAX_RUN);
        let is_data = roles.receive(cx, packet);
        if is_data && congested {
            cx.host.count(Counter::CeReceived, cx.placed.max(1));
            if roles.notifier.marked(now) {
                cx.send_cnp();
            }
        }
        if cx.placed == 0 {
            cx.host.advance();
        }
        roles.note_use(cx);
        roles.close_if_failed(cx);
    }

    /// Whether [`Self::transmit`] has nothing to do. So it is between the packets of a message.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.roles.requester.is_idle() && self.roles.responder.is_idle()
    }

    /// Sends at most `budget` packets, and the acks that are due.
    #[inline(never)]
    pub(super) fn transmit(&mut self, host: &mut impl Host<P>, now: Nanos, budget: u32) -> Stop {
        let (roles, cx) = &mut self.enter(host, now, budget);
        let stop = roles.transmit(cx);
        if cx.budget != budget {
            roles.requests_first ^= true;
            roles.note_use(cx);
        }
        roles.close_if_failed(cx);
        stop
    }

    #[inline]
    pub(super) fn deadline(&self) -> Option<Nanos> {
        (self.wake != Nanos::MAX).then_some(self.wake)
    }

    pub(super) fn status(&self) -> ConnectionStatus {
        self.roles.requester.status()
    }

    /// The state of its one flow, if that has sent a request.
    pub(super) fn flow(&self) -> Option<FlowStatus> {
        Some(FlowStatus {
            path: self.egress.path.unwrap_or(0),
            path_up: self.egress.path.is_some(),
            port: self.egress.port,
            marked: self.egress.notifications,
            ..self.roles.requester.flow(&self.config.settings)?
        })
    }

    #[inline]
    fn enter<'a, H>(
        &'a mut self,
        host: &'a mut H,
        now: Nanos,
        budget: u32,
    ) -> (&'a mut Roles<P>, Cx<'a, H>) {
        let cx = Cx {
            host,
            now,
            config: &self.config,
            tag: self.tag,
            egress: &mut self.egress,
            wake: &mut self.wake,
            budget,
            local_room: None,
            placed: 0,
        };
        (&mut self.roles, cx)
    }
}

impl<P: Platform> Roles<P> {
    /// Passes a packet on, and returns whether it is one whose congestion mark counts.
    #[inline]
    fn receive(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Packet) -> bool {
        let is_ours = packet.bth.service == cx.service();
        match packet.body {
            Body::Cnp if !self.failed => cx.receive_cnp(),
            _ if self.failed || !is_ours => {
                self.responder.repeat_nak(packet);
                cx.host.count(Counter::DropNoQp, 1);
            }
            // Its MSN denies what its PSN says. After a reset, rxe answers a duplicate, such as a
            // probe of `auto`, with the last PSN of its previous connection.
            Body::Ack(Syndrome::Ack, 0) if self.requester.would_complete_first(packet.bth.psn) => {
                cx.host.count(Counter::AckStale, 1)
            }
            Body::Ack(syndrome, _) => self.requester.receive_ack(cx, packet.bth.psn, syndrome),
            Body::Response(..) | Body::AtomicAck(..) => {
                self.requester.receive_response(cx, packet);
                return true;
            }
            _ => {
                self.responder.receive(cx, packet);
                return true;
            }
        }
        false
    }

    #[inline]
    fn transmit(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> Stop {
        let requests_first = self.requests_first && self.responder.has_responses();
        let mut requests = Stop::Idle;
        if requests_first {
            requests = self.requester.transmit(cx);
        }
        let responses = self.responder.respond(cx);
        self.responder.acknowledge(cx);
        if !requests_first && !self.responder.has_failed() {
            requests = self.requester.transmit(cx);
        }
        match (requests, responses) {
            (Stop::Budget, _) | (_, Stop::Budget) => Stop::Budget,
            (Stop::Idle, Stop::Idle) => Stop::Idle,
            _ => Stop::Window,
        }
    }

    fn timer(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        *cx.wake = Nanos::MAX;
        self.requester.timer(cx);
        self.responder.timer(cx);
        self.close_if_failed(cx);
        let is_idle = |used: &mut Nanos| cx.is_due(used.saturating_add(IDLE));
        if self.used.take_if(is_idle).is_some() {
            self.requester.shrink();
            self.responder.shrink();
        }
    }

    #[inline]
    fn note_use<H>(&mut self, cx: &mut Cx<'_, H>) {
        self.used = Some(cx.now);
        cx.wake_after(IDLE);
    }

    #[inline]
    fn close_if_failed(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        if self.requester.has_failed() || self.responder.has_failed() {
            self.close(cx);
        }
    }

    /// Enters the error state.
    #[cold]
    fn close(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        if !core::mem::replace(&mut self.failed, true) {
            self.requester.close(cx);
            let event = self.responder.close(cx);
            cx.host.failed(cx.tag, event);
        }
    }
}
