// SPDX-License-Identifier: GPL-2.0

//! What moves a requester on, or sends it back: acks, NAKs, responses and timeouts.

use super::{retry::Expiry, work::State, Requester};
use crate::{
    roce::{
        context::Cx,
        wire::{Body, Nak, Packet, Position, RnrTimer, Syndrome, MASK},
    },
    Counter, Fault, Host, Operation, Platform, Source, Status, Target, Trace,
};

impl<P: Platform> Requester<P> {
    /// Takes in an ack or a NAK.
    #[inline]
    pub(crate) fn receive_ack(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        psn: u32,
        syndrome: Syndrome,
    ) {
        if let Syndrome::Nak(nak) = syndrome {
            return self.receive_fatal(cx, psn, nak);
        }
        let Some(psn) = self.outstanding_psn(psn) else {
            let counter = match psn.wrapping_sub(self.oldest) & MASK > MASK / 2 {
                true => Counter::AckStale,
                false => Counter::AckBadCumulative,
            };
            return cx.host.count(counter, 1);
        };
        cx.host.count(Counter::AcksReceived, 1);
        match syndrome {
            Syndrome::Sequence => cx.host.count(Counter::PacketSeqErr, 1),
            Syndrome::Rnr(_) => cx.host.count(Counter::RnrNakRetryErr, 1),
            Syndrome::Ack | Syndrome::Nak(_) => {}
        }
        // A NAK acknowledges what precedes it.
        let end = psn.wrapping_add((syndrome == Syndrome::Ack).into());
        match (self.acknowledge(cx, end), syndrome) {
            (false, _) => self.implied_nak(cx),
            (true, Syndrome::Sequence) => _ = self.retry_once(cx),
            (true, Syndrome::Rnr(timer)) => self.receive_rnr(cx, timer),
            (true, _) => {}
        }
    }

    /// Whether an ack of `psn` would complete the connection's first message.
    #[cold]
    pub(crate) fn would_complete_first(&self, psn: u32) -> bool {
        let is_first = self.totals.is_some_and(|it| it.delivered == 0);
        match (self.queue.front(), self.outstanding_psn(psn)) {
            (Some(work), Some(psn)) => is_first && work.left(psn) <= 1,
            _ => false,
        }
    }

    /// Takes in a packet of the response to a read, an atomic, an atomic write or a flush.
    #[inline]
    pub(crate) fn receive_response(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Packet) {
        let Some(psn) = self.outstanding_psn(packet.bth.psn) else {
            // What was asked for again may be queued behind it.
            self.retry.heard(cx);
            return cx.host.count(Counter::DropResponse, 1);
        };
        self.acknowledge(cx, psn);
        let Some(work) = self.queue.front().filter(|it| it.state == State::Started) else {
            return;
        };
        let ahead = psn.wrapping_sub(self.oldest);
        let segment = work.left_in_segment(self.oldest);
        if ahead >= segment {
            cx.host.count(Counter::DropResponse, 1);
        } else if self.arrived.wrapping_shr(ahead) & 1 != 0 {
            cx.host.count(Counter::Duplicates, 1);
        } else {
            match self.place(cx, packet, psn) {
                Ok(packets) => self.note_arrival(cx, ahead, packets),
                Err(status) => return self.fail(self.queue.head(), status),
            }
        }
        if psn.wrapping_sub(self.oldest) < self.outstanding() {
            self.retry.heard(cx);
            // Until the end of the segment has come, what is missing may only be late.
            if ahead.wrapping_add(1) >= segment {
                self.implied_nak(cx);
            }
        }
    }

    pub(crate) fn timer(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        if self.rnr_until.take_if(|until| cx.is_due(*until)).is_some() {
            self.retry.restart(cx);
        }
        let is_held = self.rnr_until.is_some() || self.paused && self.in_flight() == 0;
        if is_held || self.outstanding() == 0 {
            return;
        }
        let rto = self.retry.early_wait(&cx.config.settings);
        match self.retry.expiry(cx) {
            None => return,
            Some(Expiry::Early) => cx.host.count(Counter::RoceAdpRetrans, 1),
            Some(Expiry::Timeout) => {
                cx.host.count(Counter::Timeouts, 1);
                self.take_retry(cx);
            }
        }
        let (flow, fsn) = (0, self.oldest as u16);
        cx.host
            .trace(cx.config.local_qp, Trace::Timeout { flow, fsn, rto });
        if let Some(totals) = &mut self.totals {
            totals.timeouts = totals.timeouts.saturating_add(1);
        }
        self.window.lost();
        self.window.probe();
        self.go_back(cx);
    }

    /// The outstanding PSN whose low bits are those of `psn`.
    #[inline]
    fn outstanding_psn(&self, psn: u32) -> Option<u32> {
        let offset = psn.wrapping_sub(self.oldest) & MASK;
        (offset < self.outstanding()).then_some(self.oldest.wrapping_add(offset))
    }

    /// Takes the PSNs before `end` as executed. Returns false if one of them awaits its response.
    #[inline]
    fn acknowledge(&mut self, cx: &mut Cx<'_, impl Host<P>>, end: u32) -> bool {
        while self.oldest != end {
            let packets = match self.queue.front() {
                Some(work) if work.state == State::Started && !work.needs_response() => {
                    work.left(self.oldest).min(end.wrapping_sub(self.oldest))
                }
                _ => 0,
            };
            if packets == 0 {
                return false;
            }
            self.advance(cx, packets);
        }
        true
    }

    /// Moves past `packets` PSNs of the oldest request or, if it is a read, of its oldest segment.
    #[inline]
    fn advance(&mut self, cx: &mut Cx<'_, impl Host<P>>, packets: u32) {
        let is_answered = (self.queue.front())
            .is_some_and(|it| it.is_answered() && it.left_in_segment(self.oldest) == packets);
        self.reads = self.reads.saturating_sub(is_answered.into());
        let is_covered = |(psn, _): &mut (u32, _)| psn.wrapping_sub(self.oldest) < packets;
        if let Some((_, sent)) = self.timed.take_if(is_covered) {
            let sample = cx.now.saturating_sub(sent);
            self.retry.measured(sample, &cx.config.settings);
            cx.host.count(Counter::for_rtt(sample), 1);
            if cx.host.is_congestion_traced() {
                let (flow, rtt, srtt) = (0, sample, self.retry.rtt.smoothed);
                (cx.host).trace(cx.config.local_qp, Trace::Rtt { flow, rtt, srtt });
            }
        }
        if self.in_flight() < packets {
            self.next = self.oldest.wrapping_add(packets);
        }
        self.oldest = self.oldest.wrapping_add(packets);
        self.arrived = self.arrived.checked_shr(packets).unwrap_or(0);
        (self.retried, self.rnr_until) = (false, None);
        self.window.delivered(packets);
        self.retry.progress(cx);
        self.complete(cx);
    }

    /// Places a response to the oldest request, and perhaps those that follow it. Returns how many.
    #[inline]
    fn place(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Packet,
        psn: u32,
    ) -> Result<u32, Status> {
        let work = self.queue.front().ok_or(Status::BadResponse)?;
        let (offset, length) = cx.config.part(work.request.length, work.index(psn));
        let target = || Target::Work(&work.local, offset);
        let source = match (work.request.operation, packet.body, packet.length) {
            (Operation::Flush(_) | Operation::AtomicWrite(_), Body::Response(..), 0) => None,
            (Operation::Atomic(_), Body::AtomicAck(old, _), 0) => Some((Source::Value(old), 8)),
            // The PSN alone gives the place: responders differ in how they resume a read.
            (Operation::Read(_), Body::Response(at, _), _) if packet.length == length => {
                if at == Position::MIDDLE && self.arrived == 0 {
                    let most = work.left_in_segment(psn).saturating_sub(1);
                    if let (packets @ 1.., _) = cx.place_run(packet, target(), most) {
                        return Ok(packets);
                    }
                }
                (length != 0).then_some((Source::Packet(packet.offset), length))
            }
            _ => return Err(Status::BadResponse),
        };
        match source.map(|(source, length)| cx.host.place(cx.tag, source, target(), length)) {
            None | Some(Ok(())) => Ok(1),
            Some(Err(Fault::Denied)) => Err(Status::LocalProtection),
            Some(Err(Fault::NotPresent)) => {
                cx.host.count(Counter::DropNotPresent, 1);
                self.paused = true;
                self.go_back(cx);
                Ok(0)
            }
        }
    }

    /// Notes that `packets` of a response were placed, from the one `ahead` of the oldest on.
    #[inline]
    fn note_arrival(&mut self, cx: &mut Cx<'_, impl Host<P>>, ahead: u32, packets: u32) {
        cx.host.count(Counter::DataReceived, packets);
        self.arrived |= (!u128::MAX.wrapping_shl(packets)).wrapping_shl(ahead);
        if let in_order @ 1.. = self.arrived.trailing_ones() {
            self.advance(cx, in_order);
        }
    }

    /// The peer has gone past a request whose response is missing.
    #[cold]
    fn implied_nak(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        // Responses from before the last retry keep coming for a round trip.
        let is_news = cx.now >= self.retried_at.saturating_add(self.retry.rtt.smoothed);
        if is_news && self.retry_once(cx) {
            cx.host.count(Counter::ImpliedNakSeqErr, 1);
        }
    }

    /// Goes back for a loss, unless it has done so already or has failed. Returns whether it does.
    #[cold]
    fn retry_once(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> bool {
        if self.retried || self.has_failed() {
            return false;
        }
        let loss = Trace::Loss {
            flow: 0,
            fsn: self.oldest as u16,
            packets: self.outstanding(),
        };
        cx.host.trace(cx.config.local_qp, loss);
        self.take_retry(cx);
        self.retry.heard(cx);
        self.retry.restart(cx);
        self.window.lost();
        self.go_back(cx);
        true
    }

    #[cold]
    fn receive_rnr(&mut self, cx: &mut Cx<'_, impl Host<P>>, timer: RnrTimer) {
        if self.rnr_until.is_some() || self.has_failed() {
            return;
        }
        if !self.retry.take_rnr() {
            return self.fail(self.queue.head(), Status::RnrRetryExceeded);
        }
        self.rnr_until = Some(cx.wake_after(timer.duration()));
        self.retry.heard(cx);
        self.window.probe();
        self.go_back(cx);
    }

    /// Fails the request that has `psn`. rxe names a read's first PSN even after it has sent more.
    #[cold]
    fn receive_fatal(&mut self, cx: &mut Cx<'_, impl Host<P>>, psn: u32, nak: Nak) {
        let first = self.queue.front().map_or(self.unsent, |work| work.psn);
        let offset = psn.wrapping_sub(first) & MASK;
        if offset >= self.unsent.wrapping_sub(first) {
            return cx.host.count(Counter::AckStale, 1);
        }
        let (counter, status) = match nak {
            Nak::InvalidRequest => (Counter::NakInvalidReceived, Status::RemoteInvalidRequest),
            Nak::Access => (Counter::NakAccessReceived, Status::RemoteAccess),
            Nak::Operational => (Counter::NakOperationalReceived, Status::RemoteOperation),
            Nak::Unknown(_) => (Counter::NakUnknownReceived, Status::RemoteOperation),
        };
        cx.host.count(Counter::AcksReceived, 1);
        cx.host.count(counter, 1);
        if let Some(psn) = self.outstanding_psn(psn) {
            self.acknowledge(cx, psn);
        }
        let psn = first.wrapping_add(offset);
        let has_it = |index: &u32| self.queue.get(*index).is_some_and(|it| it.left(psn) != 0);
        if let Some(index) = self.queue.indices_from(0).find(has_it) {
            self.fail(index, status);
        }
    }

    /// Uses up a retry, or fails the oldest request if none is left.
    fn take_retry(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        if !self.retry.take() {
            cx.host.count(Counter::RetryExceeded, 1);
            self.fail(self.queue.head(), Status::RetryExceeded);
        }
    }

    /// Has everything from the oldest unacknowledged PSN on sent again.
    fn go_back<H>(&mut self, cx: &Cx<'_, H>) {
        (self.cursor, self.next) = (self.queue.head(), self.oldest);
        (self.reads, self.timed) = (0, None);
        (self.retried, self.retried_at) = (true, cx.now);
    }
}
