// SPDX-License-Identifier: GPL-2.0

//! Sends and answers greetings, and keeps the addresses that a connection takes packets from.

use super::{stateless, Connection, Layers};
use crate::{
    framing::FIRST_SOURCE_PORT,
    metaroce::{
        context::Cx,
        peer::{Dialect, Greeted},
        reliability::{retry_bound, Verdict},
        wire::{Control, ControlKind, Echo, EchoError, Greeting, Packet},
    },
    util::{nanos, MS, US},
    Class, Counter, Host, Nanos, Platform, Steering,
};

/// When to greet.
#[derive(Default)]
pub(super) struct GreetingTimer {
    attempts: u32,
    next: Nanos,
    /// The first is yet to be sent.
    opening: bool,
    /// One has gone out of turn to echo the peer's epoch. Any more wait for theirs.
    echoed: bool,
    /// The peer has answered one, and so has this end's addresses.
    answered: bool,
    /// One is owed to a peer that has shown that it lacks it.
    pub(super) prompted: bool,
    /// Since when a request has waited for an answer.
    awaited_since: Option<Nanos>,
}

impl<P: Platform> Connection<P> {
    /// Plans to greet the peer, which may have sent its `greeting` or got an HRNR before this existed.
    pub(crate) fn open(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        greeting: Option<Greeting>,
        hrnr_sent: bool,
    ) {
        let (layers, cx) = &mut self.enter(host, now);
        if let Some(greeting) = greeting {
            layers.take_greeting(cx, &greeting);
        }
        // The caller's stack is deep, so the packets wait for `transmit`.
        (layers.greetings.opening, layers.hrnr_sent) = (true, hrnr_sent);
    }
}

impl<P: Platform> Layers<P> {
    /// Whether [`Self::greet_if_due`] has nothing more to do, ever.
    #[inline]
    pub(super) fn has_greeted<H>(&self, cx: &Cx<'_, H>) -> bool {
        match cx.peer.dialect {
            _ if self.greetings.opening => false,
            Dialect::Extended => cx.peer.confirmed && !self.owes_addresses(),
            Dialect::Plain => !cx.peer.verifying,
            Dialect::Unknown => false,
        }
    }

    #[inline]
    fn owes_addresses(&self) -> bool {
        !self.addresses.local.is_empty() && !self.greetings.answered
    }

    /// Greets, at growing intervals, while some traffic has use for the answer.
    #[cold]
    pub(super) fn greet_if_due(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        if core::mem::take(&mut self.greetings.opening) {
            self.greet(cx);
        }
        if cx.peer.quiet_until().is_some_and(|until| cx.is_due(until)) {
            cx.peer.end_quiet_time();
            self.tags.peer_changed(cx);
        }
        // Thousands may wait for the TX arbiter, and those do not go on greeting.
        let has_data = self.sender.outstanding() != 0
            || self.greetings.attempts < 2 && self.tags.next(cx, true).is_some();
        let awaited = core::mem::take(&mut cx.peer.awaited);
        let needed = awaited
            || core::mem::take(&mut self.greetings.prompted)
            || cx.peer.owes_answer()
            || has_data && (cx.peer.dialect == Dialect::Unknown || self.owes_addresses());
        if cx.peer.dialect == Dialect::Plain || !needed || !cx.is_due(self.greetings.next) {
            return;
        }
        if awaited {
            let since = *self.greetings.awaited_since.get_or_insert(cx.now);
            if retry_bound(self.tags.limits(), &cx.config.settings)
                .is_some_and(|bound| cx.now.saturating_sub(since) >= bound)
            {
                return self.check_retries(cx, Verdict::Unreachable);
            }
        }
        let interval = nanos(cx.config.settings.rto_min_us, US)
            .max(MS)
            .saturating_mul(2u64.saturating_pow(self.greetings.attempts));
        self.greetings.attempts = self.greetings.attempts.saturating_add(1);
        self.greetings.next = cx.wake_after(interval.min(cx.rto_max()));
        if cx.peer.greeting_sent() {
            return self.tags.peer_changed(cx);
        }
        self.greet(cx);
    }

    /// Sends a greeting on every path: any may be dead, or from an address that the peer lacks.
    pub(super) fn greet(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        let payload = self.addresses.payload();
        let request = Control {
            kind: ControlKind::EchoRequest(self.sender.echo(cx, 0)),
            id: Greeting::ID,
            timestamp: cx.timestamp(),
        };
        let length = Greeting::LEN.saturating_add(payload.length());
        let mut header = request.encode(&cx.base(0), length, cx.config.settings.framing());
        self.greeting(cx).append_to(&mut header);
        let port =
            cx.config.local_qp.wrapping_add(self.greetings.attempts) as u16 | FIRST_SOURCE_PORT;
        for path in self.sender.usable_paths() {
            // The class for data keeps it ahead of the data that follows.
            let steering = Steering {
                path,
                flow: 0,
                port,
                class: Class::Data,
            };
            // Only registered memory can fail.
            let _ = cx.host.transmit(steering, (&header, payload));
        }
    }

    /// Takes in the current packet if it is a greeting or the answer to one, and says whether it was.
    #[cold]
    pub(super) fn receive_greeting(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Packet,
        control: &Control,
    ) -> bool {
        let theirs = cx
            .host
            .peek()
            .and_then(|frame| Greeting::parse(packet.payload(frame)))
            .map(|(greeting, _)| greeting);
        match (control.kind, theirs) {
            (ControlKind::EchoRequest(_), Some(theirs)) => {
                self.answer_greeting(cx, packet, control, &theirs)
            }
            (ControlKind::EchoReply(_), _)
                if cx.peer.predates(cx.now, cx.age(control.timestamp)) =>
            {
                cx.host.count(Counter::DropEpoch, 1)
            }
            (ControlKind::EchoReply(_), Some(theirs)) if theirs.reply => {
                self.sender.first_rtt(cx, control.timestamp);
                let greeted = self.take_greeting(cx, &theirs);
                if matches!(greeted, Greeted::Adopted | Greeted::Known)
                    && packet.base.connection_id != 0
                {
                    cx.peer.confirmed |= packet.base.connection_id == cx.peer.connection_id();
                    self.greetings.answered = true;
                    self.tags.peer_changed(cx);
                } else if greeted == Greeted::Adopted {
                    // A strict peer waits for a greeting that echoes its epoch.
                    if core::mem::replace(&mut self.greetings.echoed, true) {
                        self.greetings.prompted = true;
                    } else {
                        self.greet(cx);
                    }
                }
            }
            // A queue pair that is not ready, or not connected to this one, says nothing of itself.
            (ControlKind::EchoReply(echo), _) => {
                self.sender.first_rtt(cx, control.timestamp);
                if ![EchoError::NO_QP, EchoError::WRONG_SOURCE].contains(&echo.error)
                    && cx.peer.returned()
                {
                    self.tags.peer_changed(cx);
                }
            }
            _ => return false,
        }
        true
    }

    fn answer_greeting(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Packet,
        request: &Control,
        theirs: &Greeting,
    ) {
        let mut base = cx.base(0);
        match self.take_greeting(cx, theirs) {
            Greeted::Refused => {
                cx.host.count(Counter::DropEpoch, 1);
                return stateless::answer_echo(
                    cx.host,
                    &cx.config.settings,
                    packet,
                    EchoError::WRONG_SOURCE,
                );
            }
            Greeted::Unproven => base.connection_id = 0,
            Greeted::Adopted | Greeted::Known => {
                // Without memory for its addresses, the peer must send them again.
                if self.addresses.learn(cx.host, packet).is_none() {
                    return;
                }
                base.connection_id = cx.peer.connection_id();
                cx.peer.confirmed |= packet.base.connection_id == base.connection_id;
                self.greetings.prompted |= self.owes_addresses();
            }
        }
        let settings = &cx.config.settings;
        let echo = Echo {
            flows: settings.rx_flows as u16,
            ports: cx.host.link().ports,
            ..Echo::default()
        };
        let reply = Control {
            kind: ControlKind::EchoReply(echo),
            ..*request
        };
        let mut header = reply.encode(&base, Greeting::LEN, settings.framing());
        Greeting {
            reply: true,
            peer_epoch: theirs.epoch,
            ..self.greeting(cx)
        }
        .append_to(&mut header);
        cx.host.reply(settings.ack_dscp, &header, 0..0);
        self.tags.peer_changed(cx);
    }

    /// Applies the rules for epochs to the peer's greeting.
    pub(super) fn take_greeting(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        theirs: &Greeting,
    ) -> Greeted {
        let own = self.greeting(cx);
        let greeted = cx.peer.greeted(theirs, &own);
        if greeted == Greeted::Adopted {
            self.tags.set_send_last(theirs.send_last);
            (self.greetings.answered, self.greetings.awaited_since) = (false, None);
            self.tags.peer_changed(cx);
        }
        greeted
    }

    fn greeting<H>(&self, cx: &Cx<'_, H>) -> Greeting {
        let first = self.tags.find(0);
        Greeting {
            send_last: cx.config.settings.send_last != 0,
            receive_psn: first.map(|tag| tag.receive_psn),
            send_psn: first.and_then(|tag| tag.requester.first_psn()),
            ..cx.peer.greeting()
        }
    }
}
