// SPDX-License-Identifier: GPL-2.0

//! What the peer says of the packets sent: acks, NAKs, RNR-Cancels and trim notices.

use super::{patience, Sender};
use crate::{
    congestion::Feedback,
    context::{nanos, Cx, MS},
    flow::{Cause, Fate},
    rtt::Rtt,
    tags::{Tag, Tags},
    wire::{Ack, AckStatus, Backoff, Cancel, Control, Nak},
    Counter, Event, Host, Nanos, Platform, Serial, Trace,
};

/// Whether a connection can go on.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[must_use]
pub(crate) enum Verdict {
    Alive,
    Unreachable,
}

impl<P: Platform> Sender<P> {
    /// Takes in an ack of any status.
    #[inline]
    pub(crate) fn ack(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        id: u16,
        ack: &Ack,
    ) -> Verdict {
        let mut verdict = Verdict::Alive;
        if let Some(counter) = self.objection(cx, tags, id, ack) {
            cx.host.count(counter, 1);
            return verdict;
        }
        let outcome = match ack.status {
            AckStatus::InOrder | AckStatus::Selective | AckStatus::Brnr(_) => {
                self.progress(cx, tags, id, ack)
            }
            AckStatus::Hrnr(backoff) => self
                .not_ready(cx, tags, id, ack, backoff)
                .map(|given| verdict = given),
            AckStatus::FlowUnsupported => self.flow_unsupported(cx, tags, id, ack),
            AckStatus::Nak(nak) => self.nak(cx, tags, id, ack, nak),
        };
        cx.host
            .count(outcome.err().unwrap_or(Counter::AcksReceived), 1);
        verdict
    }

    /// Notes a packet of a response, which shows that the peer is at work.
    #[inline]
    pub(crate) fn responded(&mut self, now: Nanos) {
        self.patience.renew();
        self.active = now;
    }

    pub(crate) fn cancel(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        cancel: &Cancel,
    ) {
        let whole = self.held_until.is_some();
        if whole {
            self.end_hold();
        }
        let own = tags
            .wake_requester(cancel.tag)
            .is_some_and(|requester| requester.cancel_hold());
        if whole || own {
            self.follow_rate(cx, cancel.rate);
            cx.host.count(Counter::RnrCancelsReceived, 1);
        } else {
            cx.host.count(Counter::DropControl, 1);
        }
    }

    /// Takes in a trim notice. Its FSN and timestamp come from headers that no mCRC covered, so
    /// both must match.
    pub(crate) fn trimmed(&mut self, cx: &mut Cx<'_, impl Host<P>>, id: u16, notice: &Control) {
        let flow = self
            .flows
            .get_mut(usize::from(id))
            .filter(|_| cx.config.settings.trimming != 0);
        let Some(flow) = flow.and_then(|flow| {
            flow.tracker
                .trim(Serial(notice.id), notice.timestamp)
                .then_some(flow)
        }) else {
            return cx.host.count(Counter::DropControl, 1);
        };
        flow.forgive();
        let fsn = flow.tracker.una().0;
        cx.host.trace(Trace::Loss {
            flow: id,
            fsn,
            packets: 1,
        });
        cx.host.count(Counter::TrimNoticesReceived, 1);
        self.become_wary(cx);
        self.windows.marked(cx, id, 1);
        self.repairs.insert(id.into());
    }

    /// Ends the backoff of an HRNR.
    pub(super) fn end_hold(&mut self) {
        (self.held_until, self.overdraft) = (None, true);
        self.repair_all();
    }

    /// The reason to discard an ack, if there is one (4.2.3).
    #[inline]
    fn objection<H>(&self, cx: &Cx<'_, H>, tags: &Tags<P>, id: u16, ack: &Ack) -> Option<Counter> {
        let Some(flow) = self.flows.get(usize::from(id)) else {
            return Some(Counter::AckBadCumulative);
        };
        // A NAK may name a packet that was acknowledged, for its message can fail later. One for an
        // unknown opcode has no timestamp to echo.
        let is_nak = matches!(ack.status, AckStatus::Nak(_));
        let objection = flow.tracker.objection(ack);
        if objection.is_some_and(|why| !is_nak || why != Counter::AckStale) {
            return objection;
        }
        let is_unsent = |tag: &Tag<P>| tag.requester.is_unsent(ack.msn);
        if ack.status.is_cumulative() && tags.find(ack.tag).is_some_and(is_unsent) {
            return Some(Counter::AckBadCdmsn);
        }
        // Before any round trip is measured, only the bound of twice the longest timeout applies.
        let shared = self.rtt.known().unwrap_or(Rtt::first(cx.rto_max()));
        let is_dated = !is_nak || ack.timestamp != 0;
        (is_dated && flow.is_too_old(cx, &shared, cx.age(ack.timestamp)))
            .then_some(Counter::AckTooOld)
    }

    /// Takes in an ack whose fields are cumulative.
    #[inline]
    fn progress(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        id: u16,
        ack: &Ack,
    ) -> Result<(), Counter> {
        let (settings, sample) = (&cx.config.settings, cx.age(ack.timestamp));
        let flow = self
            .flows
            .get_mut(usize::from(id))
            .ok_or(Counter::AckStale)?;
        let totals = &mut flow.totals;
        let packets = flow.tracker.apply(ack, |piece, length, fate| {
            let taken = tags.settle(cx, piece, fate);
            if let Fate::Delivered(packets) = fate {
                totals.delivered = totals.delivered.saturating_add(packets.into());
                totals.delivered_bytes = totals.delivered_bytes.saturating_add(length.into());
            } else if taken {
                cx.host.count(Counter::BrnrBitsReceived, 1);
            }
            taken
        });
        totals.marked = totals.marked.saturating_add(ack.marks.into());
        if flow.acked(cx, sample) {
            // Nothing was lost after all.
            self.wary_until = 0;
        }
        if let Some(tolerance) = settings.reordering(self.windows.of(id)) {
            if let packets @ 1.. =
                flow.tracker
                    .find_losses(ack, tolerance, settings.sack_is_timed())
            {
                let fsn = flow.tracker.una().0;
                cx.host.trace(Trace::Loss {
                    flow: id,
                    fsn,
                    packets,
                });
            }
        }
        if flow.tracker.missing() != 0 {
            self.repairs.insert(id.into());
        }
        if packets != 0 {
            self.patience.renew();
        }

        let (path, flow_srtt) = (flow.path, flow.rtt.smoothed);
        let min_rtt = self.min_rtt.map_or(sample, |least| least.min(sample));
        self.min_rtt = Some(min_rtt);
        self.control(
            cx,
            tags,
            &Feedback {
                flow: id,
                packets,
                marks: ack.marks.into(),
                rtt: sample,
                flow_srtt,
                srtt: self.rtt.known().map_or(sample, |rtt| rtt.smoothed),
                min_rtt,
                limited: self.limited,
                burst: self.burst_size(cx.config),
            },
        );
        // Only now may the sample change the limit that the window was held to (6.3.3).
        self.measure(cx, sample);
        self.follow_rate(cx, ack.rate);
        if self.paths.heard(cx, path, ack.ports) {
            self.steer(cx);
        }
        Ok(())
    }

    /// Gives an ack to congestion control.
    #[inline]
    fn control(&mut self, cx: &mut Cx<'_, impl Host<P>>, tags: &Tags<P>, feedback: &Feedback) {
        if feedback.marks != 0 {
            cx.host.count(Counter::CnpReceived, feedback.marks);
        }
        if self.pending || feedback.marks != 0 {
            self.fast_start = None;
        }
        if self.fast_start.is_some() {
            return;
        }
        self.windows.acked(cx, feedback);
        let mut searching = None;
        if self.windows.is_round_over() {
            self.survey(tags);
            searching = self.windows.end_round(cx);
        }
        // A flow that has lost its window will come back with another port (7.4.2).
        let closed = (self.windows.of(feedback.flow) == 0).then_some(feedback.flow);
        for id in searching.into_iter().chain(closed) {
            if let Some(flow) = self.flows.get_mut(usize::from(id)) {
                flow.moving = true;
            }
        }
    }

    #[inline]
    fn measure(&mut self, cx: &mut Cx<'_, impl Host<P>>, sample: Nanos) {
        let first = self.rtt.known().is_none();
        self.rtt.update(sample, cx.config.settings.rtt_gain_qp);
        cx.host.count(Counter::for_rtt(sample), 1);
        if first {
            // A flow whose path is dead from the start need not wait out the assumed round trip.
            for flow in self.flows.iter_mut() {
                flow.hasten(cx, flow.rto(&self.rtt, &cx.config.settings));
            }
            if self.is_impatient(cx.now) {
                self.hasten_tails(cx);
            }
        }
    }

    #[inline]
    fn follow_rate(&mut self, cx: &mut Cx<'_, impl Host<P>>, hint: u16) {
        let gbps = match cx.host.link().gbps {
            0 => hint,
            own => hint.min(own),
        };
        self.windows.set_rate(cx, gbps, self.shared_rtt().smoothed);
    }

    /// Takes in an HRNR, which holds back every request (8.5.6).
    #[cold]
    fn not_ready(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
        id: u16,
        ack: &Ack,
        backoff: Backoff,
    ) -> Result<Verdict, Counter> {
        let flow = self
            .flows
            .get_mut(usize::from(id))
            .ok_or(Counter::AckStale)?;
        let piece = flow
            .tracker
            .piece(ack.cumulative)
            .ok_or(Counter::AckStale)?;
        cx.host.count(Counter::HrnrReceived, 1);
        // The latest backoff counts, be it longer or shorter.
        if piece.queue.responses
            || self
                .held_until
                .replace(cx.wake_after(backoff.nanos()))
                .is_some()
        {
            return Ok(Verdict::Alive);
        }
        for flow in self.flows.iter_mut() {
            flow.tracker.expire(Cause::Hrnr, |queue| !queue.responses);
            flow.forgive();
        }
        let bound = match cx.config.settings.hrnr_timeout_ms {
            0 => patience::bound(tags.limits(), &cx.config.settings),
            limit => Some(nanos(limit, MS)),
        };
        Ok(self.attempt_failed(cx.now, 0, bound))
    }

    /// Gives up the flows that the peer does not accept, and sends their packets anew (5.2.1).
    #[cold]
    fn flow_unsupported(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        id: u16,
        ack: &Ack,
    ) -> Result<(), Counter> {
        // Every peer has flow 0, and one that has acknowledged a packet has its flow.
        let flow = self.flows.get(usize::from(id)).ok_or(Counter::AckStale)?;
        if id == 0 || flow.totals.delivered != 0 || flow.tracker.unsettled() == 0 {
            return Err(Counter::AckStale);
        }
        cx.host.count(Counter::NakFlowReceived, 1);
        let accepted = if (1..id).contains(&ack.rate) {
            ack.rate
        } else {
            id
        };
        self.accepted_flows = self.accepted_flows.min(accepted.into());
        self.windows
            .set_flows(cx, self.windows.flows().min(accepted));
        for flow in self
            .flows
            .iter_mut()
            .skip(accepted.into())
            .filter(|flow| flow.totals.delivered == 0)
        {
            flow.tracker
                .abandon(|piece| tags.settle(cx, piece, Fate::Refused(None)));
        }
        // Those that found no memory must bring another NAK.
        self.repair_all();
        Ok(())
    }

    #[cold]
    fn nak(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        id: u16,
        ack: &Ack,
        nak: Nak,
    ) -> Result<(), Counter> {
        let piece = self
            .flows
            .get(usize::from(id))
            .and_then(|flow| flow.tracker.piece(ack.cumulative));
        let response = piece.filter(|piece| {
            let packet = tags
                .packet(cx.config, *piece)
                .filter(|_| piece.queue.responses);
            packet.is_some_and(|packet| (packet.tag, packet.msn) == (ack.tag, ack.msn))
        });
        if let Some(piece) = response {
            tags.close(cx.host, piece.queue.slot, Some(Event::Fatal));
        } else if !tags.reject(ack.tag, ack.msn, nak) {
            return Err(Counter::AckStale);
        }
        self.abandon_orphans(cx.config, tags);
        let counter = match nak {
            Nak::InvalidRequest => Counter::NakInvalidReceived,
            Nak::Access => Counter::NakAccessReceived,
            Nak::Operational => Counter::NakOperationalReceived,
            Nak::Unknown(_) => Counter::NakUnknownReceived,
        };
        cx.host.count(counter, 1);
        Ok(())
    }
}
