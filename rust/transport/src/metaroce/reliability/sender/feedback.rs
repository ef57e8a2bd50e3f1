// SPDX-License-Identifier: GPL-2.0

//! What the peer says of the packets sent: acks, NAKs, RNR-Cancels and trim notices.

use super::{retry_bound, Sender};
use crate::{
    metaroce::{
        context::Cx,
        message::{Outcome, Tag, Tags},
        reliability::{
            flow::{Cause, Repairs},
            window::Feedback,
        },
        wire::{Ack, AckStatus, Backoff, Cancel, Control, Nak},
    },
    util::{nanos, Rtt, MS},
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
        if let Some(counter) = self.discard_reason(cx, tags, id, ack) {
            // A peer that greets answers a probe with an ack that has only its CDMSN for news.
            if counter == Counter::AckStale
                && cx.peer.confirmed
                && ack.status.is_cumulative()
                && tags.confirm(ack.tag, ack.msn)
            {
                if let Some(tag) = tags.slot(ack.tag).and_then(|slot| tags.mark_dirty(slot)) {
                    tag.requester.probe.restart(cx.now);
                }
            }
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
        self.retry.restart();
        self.retry.last_activity = now;
    }

    pub(crate) fn cancel(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        cancel: &Cancel,
    ) {
        let whole = self.scheduler.hrnr_until.is_some();
        if whole {
            self.end_hrnr();
        }
        let own = tags.cancel(cx, cancel.tag, cancel.posted);
        if whole || own {
            // A peer that waits for a page shows in this way that it is still there.
            self.retry.restart();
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
            .filter(|_| cx.uses(cx.config.settings.trimming));
        let Some(flow) = flow.and_then(|flow| {
            flow.scoreboard
                .trim(Serial(notice.id), notice.timestamp)
                .then_some(flow)
        }) else {
            return cx.host.count(Counter::DropControl, 1);
        };
        flow.clear_timeouts();
        let fsn = flow.scoreboard.una().0;
        cx.trace(Trace::Loss {
            flow: id,
            fsn,
            packets: 1,
        });
        cx.host.count(Counter::TrimNoticesReceived, 1);
        self.enter_recovery(cx);
        self.control_trim(cx, id);
        self.recovery.flows.insert(id.into());
    }

    /// Ends the backoff of an HRNR.
    pub(super) fn end_hrnr(&mut self) {
        (self.scheduler.hrnr_until, self.scheduler.may_exceed_window) = (None, true);
        self.check_all_flows();
    }

    /// The reason to discard an ack, if there is one (4.2.3).
    #[inline]
    fn discard_reason<H>(
        &self,
        cx: &Cx<'_, H>,
        tags: &Tags<P>,
        id: u16,
        ack: &Ack,
    ) -> Option<Counter> {
        let Some(flow) = self.flows.get(usize::from(id)) else {
            return Some(Counter::AckBadCumulative);
        };
        // A NAK may name a packet that was acknowledged, for its message can fail later. One for an
        // unknown opcode has no timestamp to echo.
        let is_nak = matches!(ack.status, AckStatus::Nak(_));
        let discard_reason = flow.scoreboard.discard_reason(ack);
        if discard_reason.is_some_and(|why| !is_nak || why != Counter::AckStale) {
            return discard_reason;
        }
        let is_unsent = |tag: &Tag<P>| tag.requester.is_unsent(ack.msn);
        if ack.status.is_cumulative() && tags.find(ack.tag).is_some_and(is_unsent) {
            return Some(Counter::AckBadCdmsn);
        }
        // Before any round trip is measured, only the bound of twice the longest timeout applies.
        let shared = self
            .rtt
            .measured
            .known()
            .unwrap_or(Rtt::first(cx.rto_max()));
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
        let (totals, mut repairs) = (&mut flow.totals, Repairs::default());
        let packets = flow
            .scoreboard
            .apply(ack, &mut repairs, |packet_id, length, outcome| {
                let taken = tags.settle(cx, packet_id, outcome);
                if let Outcome::Delivered(packets) = outcome {
                    totals.delivered = totals.delivered.saturating_add(packets.into());
                    totals.delivered_bytes = totals.delivered_bytes.saturating_add(length.into());
                } else if taken {
                    cx.host.count(Counter::BrnrBitsReceived, 1);
                }
                taken
            });
        totals.marked = totals.marked.saturating_add(ack.marks.into());
        totals.spurious = totals.spurious.saturating_add(repairs.spurious.into());
        if flow.acked(cx, sample) {
            // Nothing was lost after all.
            self.recovery.until = 0;
        }
        if let Some(tolerance) = settings.reordering(self.windows.of(id)) {
            if let packets @ 1.. =
                flow.scoreboard
                    .find_losses(ack, tolerance, settings.sack_is_timed())
            {
                let fsn = flow.scoreboard.una().0;
                cx.trace(Trace::Loss {
                    flow: id,
                    fsn,
                    packets,
                });
            }
        }
        if flow.scoreboard.missing() != 0 {
            self.recovery.flows.insert(id.into());
        }
        tags.confirm(ack.tag, ack.msn);
        if packets != 0 {
            self.retry.restart();
        }

        let (path, flow_srtt) = (flow.path, flow.rtt.smoothed);
        let min_rtt = self.rtt.min.map_or(sample, |least| least.min(sample));
        self.rtt.min = Some(min_rtt);
        self.note_delivery(cx, (id, ack), packets, &repairs);
        self.control(
            cx,
            tags,
            &Feedback {
                flow: id,
                packets,
                marks: ack.marks.into(),
                rtt: sample,
                flow_srtt,
                srtt: self.rtt.measured.known().map_or(sample, |rtt| rtt.smoothed),
                min_rtt,
                limited: self.scheduler.limited,
                burst: self.burst_size(cx.config),
            },
        );
        // Only now may the sample change the limit that the window was held to (6.3.3).
        self.measure(cx, sample);
        self.follow_rate(cx, ack.rate);
        if self.paths.heard(cx, path, ack.ports) {
            self.reassign_paths(cx);
        }
        if cx.host.is_congestion_traced() {
            self.trace_ack(cx, id, sample);
        }
        Ok(())
    }

    /// Adds an ack to what the TX arbiter will hear, and takes back the cost of needless repairs.
    #[inline]
    fn note_delivery(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        (id, ack): (u16, &Ack),
        packets: u32,
        repairs: &Repairs,
    ) {
        let delivery = &mut self.delivery;
        (delivery.packets, delivery.rtt) = (
            delivery.packets.saturating_add(packets),
            cx.age(ack.timestamp),
        );
        if ack.marks != 0 && self.windows.total() <= cx.config.settings.qwnd_min {
            delivery.marks = delivery.marks.saturating_add(ack.marks.into());
        }
        self.recent_losses.delivered(packets);
        if let Some(first_sent) = repairs.first_sent {
            self.report_losses(cx, id, repairs.needed, first_sent);
        }
        if repairs.spurious != 0 {
            cx.host
                .count(Counter::RetransmitsSpurious, repairs.spurious);
            self.windows.undo_losses(cx, id, repairs.spurious);
        }
    }

    #[inline]
    fn measure(&mut self, cx: &mut Cx<'_, impl Host<P>>, sample: Nanos) {
        let first = self.rtt.measured.known().is_none();
        self.rtt
            .measured
            .update(sample, cx.config.settings.rtt_gain_qp);
        cx.host.count(Counter::for_rtt(sample), 1);
        if first {
            // A flow whose path is dead from the start need not wait out the assumed round trip.
            for flow in self.flows.iter_mut() {
                flow.shorten_timer(cx, flow.rto(&self.rtt.measured, &cx.config.settings));
            }
            if self.probes_early(cx.now) {
                self.advance_tail_probes(cx);
            }
        }
    }

    #[inline]
    fn follow_rate(&mut self, cx: &mut Cx<'_, impl Host<P>>, hint: u16) {
        let gbps = match cx.host.link().gbps {
            0 => hint,
            own => hint.min(own),
        };
        self.windows.set_rate(cx, gbps, self.rtt.current().smoothed);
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
        let packet_id = flow
            .scoreboard
            .packet_id(ack.cumulative)
            .ok_or(Counter::AckStale)?;
        cx.host.count(Counter::HrnrReceived, 1);
        // The latest backoff counts, be it longer or shorter.
        if packet_id.queue.responses
            || self
                .scheduler
                .hrnr_until
                .replace(cx.wake_after(backoff.nanos()))
                .is_some()
        {
            return Ok(Verdict::Alive);
        }
        for flow in self.flows.iter_mut() {
            flow.scoreboard
                .expire(Cause::Hrnr, |queue| !queue.responses);
            flow.clear_timeouts();
        }
        let bound = match cx.config.settings.hrnr_timeout_ms {
            0 => retry_bound(tags.limits(), &cx.config.settings),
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
        if id == 0 || flow.totals.delivered != 0 || flow.scoreboard.outstanding() == 0 {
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
            flow.scoreboard
                .abandon(|packet_id| tags.settle(cx, packet_id, Outcome::Refused(None)));
        }
        // Those that found no memory must bring another NAK.
        self.check_all_flows();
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
        let packet_id = self
            .flows
            .get(usize::from(id))
            .and_then(|flow| flow.scoreboard.packet_id(ack.cumulative));
        let response = packet_id.filter(|packet_id| {
            let packet = tags
                .packet(cx.config, *packet_id)
                .filter(|_| packet_id.queue.responses);
            packet.is_some_and(|packet| (packet.tag, packet.msn) == (ack.tag, ack.msn))
        });
        if let Some(packet_id) = response {
            tags.close(cx.host, packet_id.queue.slot, Some(Event::Fatal));
        } else if !tags.reject(ack.tag, ack.msn, nak) {
            return Err(Counter::AckStale);
        }
        self.discard_finished(cx.config, tags);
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
