// SPDX-License-Identifier: GPL-2.0

//! What to do when the peer is silent: timeouts, other paths, probes and giving up (4.5 to 4.8).

use super::{retry_bound, Sender, Verdict};
use crate::{
    metaroce::{
        context::Cx,
        message::{Awaited, Tags},
        reliability::flow::{Cause, Expired},
        wire::{Control, ControlKind, Echo, EchoError},
    },
    Bitmap, Class, Counter, Host, Nanos, Payload, Platform, Steering, Trace,
};

/// The state of loss recovery.
#[derive(Default)]
pub(super) struct Recovery {
    /// The flows that may have a packet to retransmit.
    pub(super) flows: Bitmap,
    /// Until this time more losses are expected: the sender asks for more acks, and probes earlier.
    pub(super) until: Nanos,
}

impl Recovery {
    #[inline]
    pub(super) fn is_active(&self, now: Nanos) -> bool {
        now < self.until
    }
}

impl<P: Platform> Sender<P> {
    pub(crate) fn timer(&mut self, cx: &mut Cx<'_, impl Host<P>>, tags: &mut Tags<P>) -> Verdict {
        if self
            .scheduler
            .hrnr_until
            .is_some_and(|until| cx.is_due(until))
        {
            self.end_hrnr();
        }
        if self.paths.timer(cx) {
            self.reassign_paths(cx);
        }

        let mut waited = None;
        for id in 0..self.flows.len() as u16 {
            waited = waited.max(self.flow_timer(cx, tags, id));
        }
        let bound = retry_bound(tags.limits(), &cx.config.settings);
        if self.outstanding() == 0 {
            self.retry.restart();
        }
        if self.probe_responder(cx, tags, bound) == Verdict::Unreachable {
            return Verdict::Unreachable;
        }

        // An idle connection does not probe: it would keep its timer running for nothing.
        if cx.now.saturating_sub(self.retry.last_activity) <= cx.rto_max() {
            let rto = self.rtt.current().timeout(&cx.config.settings, 0);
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
        if echo.error == EchoError::NO_TAG && tags.fail_awaited(echo.tag) {
            return;
        }
        let Some(revived) = self.paths.answered(reply.id, reply.timestamp) else {
            return cx.host.count(Counter::DropControl, 1);
        };
        if revived {
            cx.host.count(Counter::PathRecoveries, 1);
            self.reassign_paths(cx);
        }
    }

    pub(super) fn attempt_failed(
        &mut self,
        now: Nanos,
        waited: Nanos,
        bound: Option<Nanos>,
    ) -> Verdict {
        if self.retry.is_exhausted(now, waited, bound) {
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
        let (settings, shared) = (&cx.config.settings, self.rtt.current());
        let eager = !self.scheduler.pending
            || self.probes_early(cx.now)
            || self.rtt.measured.known().is_none();
        let flow = self.flows.get_mut(usize::from(id))?;
        let expired_timer = flow.expired_timer(cx)?;
        self.recovery.flows.insert(id.into());
        // A read that has its response may still lack an ack, and that is no loss.
        flow.scoreboard
            .abandon(|packet_id| tags.packet(cx.config, packet_id).is_none());
        if expired_timer == Expired::TailProbe || flow.scoreboard.in_flight() == 0 {
            if eager {
                flow.scoreboard.mark_tail_probe();
            }
            return None;
        }

        let rto = flow.rto(&shared, settings);
        if flow.is_unanswered() {
            flow.leave_dead_route(cx.now);
        }
        let fsn = flow.scoreboard.una().0;
        cx.trace(Trace::Timeout { flow: id, fsn, rto });
        cx.host.count(Counter::Timeouts, 1);
        let since = flow.time_out(cx.now, settings);
        self.scheduler.may_exceed_window = true;

        let (path, ports_tried) = (
            flow.path,
            flow.timeouts().saturating_sub(settings.rto_entropy_retries),
        );
        if ports_tried > settings.port_migration_limit && self.paths.mark_dead(path, since) {
            for flow in self.flows.iter_mut().filter(|flow| flow.path == path) {
                flow.scoreboard.expire(Cause::Timeout, |_| true);
            }
            self.reassign_paths(cx);
        } else if ports_tried != 0 {
            self.reroute(cx, id);
        }
        self.control_timeout(cx, tags, id);
        Some(rto)
    }

    /// Asks about each tag that has long awaited a response or a CDMSN, as no retransmission would
    /// find out what became of it. An answer alone is no progress: the wait ends at `bound`.
    fn probe_responder(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        bound: Option<Nanos>,
    ) -> Verdict {
        let longest = cx.rto_max().min(bound.unwrap_or(Nanos::MAX) / 8);
        let rto = self.rtt.current().timeout(&cx.config.settings, 0);
        for tag in tags.iter_mut() {
            let Some(awaited) = tag.requester.awaited() else {
                continue;
            };
            let timer = &mut tag.requester.probe;
            let interval = |sent| match awaited {
                Awaited::Response => longest,
                Awaited::Cdmsn => rto.saturating_mul(2u64.saturating_pow(sent)).min(longest),
            };
            if !cx.is_due(
                timer
                    .since
                    .max(timer.last)
                    .saturating_add(interval(timer.sent)),
            ) {
                continue;
            }
            // The first never gives up: this host may itself have been stopped for that time.
            if timer.sent != 0
                && bound.is_some_and(|bound| cx.now.saturating_sub(timer.since) >= bound)
            {
                return Verdict::Unreachable;
            }
            (timer.sent, timer.last) = (timer.sent.saturating_add(1), cx.now);
            cx.wake_after(interval(timer.sent));
            for path in self.usable_paths() {
                self.probe(cx, path, tag.id);
            }
        }
        Verdict::Alive
    }

    /// Sends an echo request from a new source port. Its id is the path.
    fn probe(&mut self, cx: &mut Cx<'_, impl Host<P>>, path: u8, tag: u8) {
        let request = Control {
            kind: ControlKind::EchoRequest(self.echo(cx, tag)),
            id: path.into(),
            timestamp: cx.timestamp(),
        };
        let steering = Steering {
            path,
            flow: 0,
            port: cx.host.device().next_port(),
            class: Class::Data,
        };
        let header = request.encode(&cx.base(0), 0, cx.config.settings.framing());
        // Only a payload can fail.
        let _ = cx.host.transmit(steering, (&header, Payload::None));
        cx.host.count(Counter::ProbesSent, 1);
        self.paths.probed(path, request.timestamp);
    }
}
