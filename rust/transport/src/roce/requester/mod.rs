// SPDX-License-Identifier: GPL-2.0

//! The requester: takes requests from the send queue, sends them, and completes them in order.
//!
//! ```text
//!   acknowledged | in flight | to be sent again | new
//!             oldest        next              unsent       fresh
//! ```

mod feedback;
mod retry;
mod window;
mod work;

use super::{context::Cx, egress::Packets, wire::Bth};
use crate::{
    util::{Ring, MS},
    ConnectionStatus, Counter, Fault, FlowStatus, Host, Limits, Nanos, Operation, Platform,
    Settings, Status, Stop,
};
use retry::Retry;
use window::Window;
use work::{State, Work};

/// The most steps of one call to [`Requester::transmit`]. A program could otherwise keep it busy
/// with requests that need no packet.
const STEPS: u32 = 512;

pub(super) struct Requester<P: Platform> {
    queue: Ring<P, Work<P>>,
    /// The index of the request that has `next`, or of an earlier one.
    cursor: u32,
    /// Whether it has had its first PSN, and whether the send queue may have a request.
    started: bool,
    posted: bool,

    /// The oldest PSN that is not acknowledged. The first request in the queue has it.
    oldest: u32,
    /// The PSN to send next.
    next: u32,
    /// The first PSN that was never sent.
    unsent: u32,
    /// The first PSN of the next request to be taken.
    fresh: u32,
    /// One bit for each packet of a read's response, from `oldest` on, that has been placed.
    arrived: u128,

    /// The requests in flight that have a response, and their limit.
    reads: u8,
    max_reads: u8,
    window: Window,
    retry: Retry,
    /// Whether it has gone back to `oldest`, and when it last went back to any PSN.
    retried: bool,
    retried_at: Nanos,
    /// The end of the wait that an RNR NAK asked for.
    rnr_until: Option<Nanos>,
    /// It waits for an on-demand page.
    paused: bool,
    /// A PSN whose round trip is being measured, and when it was sent.
    timed: Option<(u32, Nanos)>,
    /// Its totals, once it has sent.
    totals: Option<FlowStatus>,
}

impl<P: Platform> Requester<P> {
    pub(super) fn new() -> Self {
        Self {
            queue: Ring::default(),
            cursor: 0,
            started: false,
            posted: false,
            oldest: 0,
            next: 0,
            unsent: 0,
            fresh: 0,
            arrived: 0,
            reads: 0,
            max_reads: 1,
            window: Window::new(),
            retry: Retry::default(),
            retried: false,
            retried_at: 0,
            rnr_until: None,
            paused: false,
            timed: None,
            totals: None,
        }
    }

    pub(super) fn set_limits(&mut self, limits: &Limits, settings: &Settings) {
        self.max_reads = limits.max_reads.max(1);
        self.retry.set_limits(limits, settings);
    }

    /// Begins to take requests. Only the first call has an effect.
    pub(super) fn start(&mut self, psn: u32) {
        if !core::mem::replace(&mut self.started, true) {
            (self.oldest, self.next, self.unsent, self.fresh) = (psn, psn, psn, psn);
            self.posted = true;
        }
    }

    #[inline]
    pub(super) fn request_posted(&mut self) {
        self.posted = self.started;
    }

    pub(super) fn pages_present<H>(&mut self, cx: &mut Cx<'_, H>) {
        if core::mem::take(&mut self.paused) && self.in_flight() == 0 {
            self.retry.restart(cx);
        }
    }

    /// Sends what the window, the rate and the budget allow.
    #[inline]
    pub(super) fn transmit(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> Stop {
        if cx.host.is_congestion_traced() && self.totals.is_some() && cx.config.reliable {
            if let Some(change) = self.window.trace() {
                cx.host.trace(cx.config.local_qp, change);
            }
        }
        let mut outcomes = (0..STEPS).map(|_| self.step(cx));
        outcomes.find_map(Result::err).unwrap_or(Stop::Budget)
    }

    /// Whether it has no request, and the host has none for it.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        !self.posted && self.queue.is_empty()
    }

    /// Whether the oldest request has failed.
    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        let oldest = self.queue.front();
        oldest.is_some_and(|work| matches!(work.state, State::Failed(_)))
    }

    /// Gives back every request, and takes no more until it is started again.
    pub(super) fn close(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        let mut is_oldest = true;
        while let Some(work) = self.queue.pop() {
            let status = match (core::mem::take(&mut is_oldest), work.state) {
                (true, State::Failed(status)) => status,
                _ => Status::Flushed,
            };
            cx.host.complete_request(cx.tag, work.local, status);
        }
        *self = Self {
            totals: self.totals,
            ..Self::new()
        };
    }

    pub(super) fn shrink(&mut self) {
        self.queue.shrink();
    }

    pub(super) fn status(&self) -> ConnectionStatus {
        ConnectionStatus {
            window: self.window.size(),
            in_flight: self.outstanding(),
            srtt: self.retry.rtt.smoothed,
            min_rtt: self.retry.min_rtt,
            ..ConnectionStatus::default()
        }
    }

    pub(super) fn flow(&self, settings: &Settings) -> Option<FlowStatus> {
        Some(FlowStatus {
            window: self.window.size(),
            in_flight: self.outstanding(),
            srtt: self.retry.rtt.smoothed,
            rto: self.retry.early_wait(settings),
            ..self.totals?
        })
    }

    /// The PSNs that were sent since it last went back, and are not acknowledged.
    #[inline]
    fn in_flight(&self) -> u32 {
        self.next.wrapping_sub(self.oldest)
    }

    /// The PSNs that were ever sent, and are not acknowledged.
    #[inline]
    fn outstanding(&self) -> u32 {
        self.unsent.wrapping_sub(self.oldest)
    }

    /// Takes, starts or passes a request, or sends a run of its packets.
    #[inline]
    fn step(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> Result<(), Stop> {
        let is_oldest = self.cursor == self.queue.head();
        let Some(work) = self.queue.get_mut(self.cursor) else {
            return self.fetch(cx);
        };
        match work.state {
            State::Failed(_) => return Err(Stop::Window),
            State::Waiting if work.request.fence && !is_oldest => return Err(Stop::Window),
            State::Waiting if work.request.operation == Operation::Local => {
                let outcome = cx.host.execute(cx.tag, &mut work.local);
                work.state = outcome.map_or_else(State::Failed, |()| State::Started);
                self.complete(cx);
            }
            State::Started if work.left(self.next) == 0 => {
                self.cursor = self.cursor.wrapping_add(1);
            }
            State::Waiting | State::Started => {
                work.state = State::Started;
                self.send(cx)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn fetch(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> Result<(), Stop> {
        if !self.posted {
            return Err(Stop::Idle);
        }
        if !self.queue.reserve_one(cx.host) {
            cx.wake_after(MS);
            return Err(Stop::Window);
        }
        let next = cx.host.next_request(cx.tag);
        self.posted = next.is_some();
        let (request, local) = next.ok_or(Stop::Idle)?;
        let mut work = Work::new(cx.config, request, local, self.fresh);
        if self.reads != 0 {
            let previous = self.queue.get(self.queue.end().wrapping_sub(1));
            work.request.fence |= work.upsets_repeated_reads(previous);
        }
        self.fresh = self.fresh.wrapping_add(work.packets);
        self.queue.push(work);
        Ok(())
    }

    /// Sends a run of the request at the cursor. Its last packet asks for an ack.
    #[inline]
    fn send(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> Result<(), Stop> {
        let work = self.queue.get(self.cursor).ok_or(Stop::Idle)?;
        let (config, first, is_answered) = (cx.config, cx.bth(self.next), work.is_answered());
        let (payload, alike) = work.payload(config, cx.tag, self.next);
        let room = self.window.room(self.in_flight(), alike);
        let is_held = self.paused || self.rnr_until.is_some();
        if room == 0 || is_held || is_answered && self.reads >= self.max_reads {
            return Err(Stop::Window);
        }
        let count = room.min(cx.allowance(!config.reliable || self.window.is_reduced())?);
        let header = |index: u32| {
            let bth = Bth {
                psn: first.psn.wrapping_add(index),
                ack_request: config.reliable && index.wrapping_add(1) == count,
                ..first
            };
            work.header(config, bth, payload.length())
        };
        let (packets, fault) = cx.send(Packets {
            payload,
            count,
            header,
        });
        if packets != 0 {
            let psns = match is_answered {
                true => work.left_in_segment(self.next),
                false => packets,
            };
            self.reads = self.reads.saturating_add(is_answered.into());
            self.sent(cx, packets, psns);
        }
        match fault {
            Some(Fault::Denied) => self.fail(self.cursor, Status::LocalProtection),
            Some(Fault::NotPresent) => self.paused = true,
            None => {}
        }
        Ok(())
    }

    /// Notes that `packets` were sent, which take up `psns`.
    #[inline]
    fn sent(&mut self, cx: &mut Cx<'_, impl Host<P>>, packets: u32, psns: u32) {
        let repeated = self.unsent.wrapping_sub(self.next).min(packets);
        let totals = self.totals.get_or_insert_default();
        if repeated != 0 {
            totals.retransmitted = totals.retransmitted.saturating_add(repeated.into());
            cx.host.count(Counter::Retransmits, repeated);
        }
        cx.host
            .count(Counter::DataSent, packets.saturating_sub(repeated));
        let was_idle = self.outstanding() == 0;
        self.next = self.next.wrapping_add(psns);
        if self.in_flight() > self.outstanding() {
            self.unsent = self.next;
        }
        if !cx.config.reliable {
            if cx.is_stalled() && self.next == self.fresh {
                cx.host.count(Counter::DropUcStalled, 1);
            }
            self.oldest = self.next;
            return self.complete(cx);
        }
        if was_idle {
            self.retry.restart(cx);
        }
        if repeated == 0 && self.timed.is_none() {
            self.timed = Some((self.next.wrapping_sub(1), cx.now));
        }
    }

    /// Completes the requests that precede the oldest unacknowledged PSN.
    #[inline]
    fn complete(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        let is_done = |work: &Work<P>| work.state == State::Started && work.left(self.oldest) == 0;
        while self.queue.front().is_some_and(is_done) {
            if self.cursor == self.queue.head() {
                self.cursor = self.cursor.wrapping_add(1);
            }
            let Some(work) = self.queue.pop() else { break };
            if let Some(totals) = &mut self.totals {
                let length = work.request.length.into();
                totals.delivered = totals.delivered.saturating_add(work.packets.into());
                totals.delivered_bytes = totals.delivered_bytes.saturating_add(length);
            }
            cx.host
                .complete_request(cx.tag, work.local, Status::Success);
        }
    }

    /// Marks a request as failed. Its error completion still comes in order.
    #[cold]
    fn fail(&mut self, index: u32, status: Status) {
        if let Some(work) = self.queue.get_mut(index) {
            work.state = State::Failed(status);
        }
    }
}
