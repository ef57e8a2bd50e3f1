// SPDX-License-Identifier: GPL-2.0

//! What to do when the peer is silent: timeouts, other paths, probes and giving up (4.5 to 4.8).

use super::{patience, Sender, Verdict};
use crate::{
    context::Cx,
    flow::{Alarm, Cause},
    tags::Tags,
    wire::{Control, ControlKind, Echo, EchoError},
    Class, Counter, Envelope, Host, Nanos, Payload, Platform, Trace,
};

impl<P: Platform> Sender<P> {
    pub(crate) fn timer(&mut self, cx: &mut Cx<'_, impl Host<P>>, tags: &Tags<P>) -> Verdict {
        if self.held_until.is_some_and(|until| cx.is_due(until)) {
            self.end_hold();
        }
        if self.paths.timer(cx) {
            self.steer(cx);
        }

        let mut waited = None;
        for id in 0..self.flows.len() as u16 {
            waited = waited.max(self.flow_timer(cx, tags, id));
        }
        let bound = patience::bound(tags.limits(), &cx.config.settings);
        let idle = self.unsettled() == 0;
        if tags.awaits_response() {
            waited = waited.max(self.inquire(cx, tags, bound).filter(|_| idle));
        } else if idle {
            self.patience.renew();
        }

        // An idle connection does not probe: it would keep its timer running for nothing.
        if cx.now.saturating_sub(self.active) <= cx.rto_max() {
            let rto = self.shared_rtt().timeout(&cx.config.settings, 0);
            for path in self.paths.take_probes(cx, rto).members() {
                self.probe(cx, path, 0);
            }
        }
        waited.map_or(Verdict::Alive, |waited| {
            self.attempt_failed(cx.now, waited, bound)
        })
    }

    pub(crate) fn echo_reply(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        reply: &Control,
        echo: &Echo,
    ) {
        if echo.error == EchoError::NO_TAG && tags.write_off(echo.tag) {
            return;
        }
        let Some(revived) = self.paths.answered(reply.id, reply.timestamp) else {
            return cx.host.count(Counter::DropControl, 1);
        };
        if revived {
            cx.host.count(Counter::PathRecoveries, 1);
            self.steer(cx);
        }
        if echo.error == EchoError::NONE && self.unsettled() == 0 {
            self.patience.renew();
        }
    }

    pub(super) fn attempt_failed(
        &mut self,
        now: Nanos,
        waited: Nanos,
        bound: Option<Nanos>,
    ) -> Verdict {
        if self.patience.is_exhausted(now, waited, bound) {
            Verdict::Unreachable
        } else {
            Verdict::Alive
        }
    }

    /// Runs a flow's timers. After a timeout, returns its length.
    fn flow_timer(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
        id: u16,
    ) -> Option<Nanos> {
        let (settings, shared) = (&cx.config.settings, self.shared_rtt());
        let eager = !self.pending || self.is_impatient(cx.now) || self.rtt.known().is_none();
        let flow = self.flows.get_mut(usize::from(id))?;
        let alarm = flow.alarm(cx)?;
        self.repairs.insert(id.into());
        // A read that has its response may still lack an ack, and that is no loss.
        flow.tracker
            .abandon(|piece| tags.packet(cx.config, piece).is_none());
        if alarm == Alarm::Tail || flow.tracker.in_flight() == 0 {
            if eager {
                flow.tracker.repeat_tail();
            }
            return None;
        }

        let rto = flow.rto(&shared, settings);
        let fsn = flow.tracker.una().0;
        cx.host.trace(Trace::Timeout { flow: id, fsn, rto });
        cx.host.count(Counter::Timeouts, 1);
        let since = flow.time_out(cx.now, settings);
        self.overdraft = true;

        let (path, ports_tried) = (
            flow.path,
            flow.timeouts().saturating_sub(settings.rto_entropy_retries),
        );
        if ports_tried > settings.port_migration_limit && self.paths.condemn(path, since) {
            for flow in self.flows.iter_mut().filter(|flow| flow.path == path) {
                flow.tracker.expire(Cause::Timeout, |_| true);
            }
            self.steer(cx);
        } else if ports_tried != 0 {
            self.reroute(cx, id);
        }
        Some(rto)
    }

    /// Asks a peer that has long owed a response whether it and the tag are still there, as no
    /// retransmission would find out. If it has also been silent, returns for how long.
    fn inquire(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
        bound: Option<Nanos>,
    ) -> Option<Nanos> {
        let interval = cx.rto_max().min(bound? / 8);
        let mut asked = false;
        for tag in tags.slots().filter_map(|slot| tags.get(slot)) {
            let due = tag
                .requester
                .owed_since()
                .map(|since| since.saturating_add(interval));
            if due.is_some_and(|due| cx.is_due(due.max(self.next_inquiry))) {
                for path in self.paths.usable().members() {
                    self.probe(cx, path, tag.id);
                }
                asked = true;
            }
        }
        if asked {
            self.next_inquiry = cx.wake_after(interval);
        }
        (asked && cx.now.saturating_sub(self.active) >= interval).then_some(interval)
    }

    /// Sends an echo request from a new source port. Its id is the path.
    fn probe(&mut self, cx: &mut Cx<'_, impl Host<P>>, path: u8, tag: u8) {
        let echo = Echo {
            tag,
            error: EchoError::NONE,
            flows: self.windows.flows(),
            ports: cx.host.link().ports,
        };
        let request = Control {
            kind: ControlKind::EchoRequest(echo),
            id: path.into(),
            timestamp: cx.timestamp(),
        };
        let envelope = Envelope {
            path,
            flow: 0,
            port: cx.host.device().next_port(),
            class: Class::Data,
        };
        let header = request.encode(&cx.base(0), 0, cx.config.settings.framing());
        // Only a payload can fail.
        let _ = cx.host.transmit(envelope, &header, Payload::None);
        cx.host.count(Counter::ProbesSent, 1);
        self.paths.probed(path, request.timestamp);
    }
}
