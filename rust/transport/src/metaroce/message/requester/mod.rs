// SPDX-License-Identifier: GPL-2.0

//! A tag's requester: turns work requests into packets, and their acks into completions.

mod order;
mod paging;
mod response;
mod rnr;
mod work;

use super::outbound::Item;
use crate::{
    metaroce::{
        context::Cx,
        message::{
            outbound::{Outbound, Position},
            Outcome, Outgoing,
        },
    },
    util::{nanos, MS},
    Config, Counter, Host, Limits, Nanos, Operation, Platform, Request, Serial, Status,
};
use paging::HeldResponses;
use rnr::{ReceiveCredit, RnrTimer};
use work::Work;

/// The most MSNs that a tag keeps outstanding, and the most requests.
const MAX_MESSAGES: u32 = 1024;

/// Requests are taken from the host until this many packets wait. Bursts can thus be full.
pub(crate) const LOOKAHEAD: u32 = 64;

/// The value of `rnr_retry` that sets no limit.
const RETRY_FOR_EVER: u8 = 7;

/// The limits that the requesters of a connection share.
#[derive(Debug, Default)]
pub(crate) struct RequesterLimits {
    pub(crate) attr: Limits,
    /// The reads and atomics that are outstanding.
    pub(crate) reads: u32,
}

impl RequesterLimits {
    #[inline]
    pub(crate) fn has_read(&self) -> bool {
        self.reads < u32::from(self.attr.max_reads).max(1)
    }
}

/// The requesting half of a tag.
pub(crate) struct Requester<P: Platform> {
    tag: u8,
    unordered: bool,
    queue: Outbound<P, Work<P>>,
    /// The request that was fetched last, while a fence or a limit keeps it out of the queue.
    waiting: Option<(Request, P::Work)>,
    /// Whether the host may have requests. False until the tag starts.
    posted: bool,
    /// Its first PSN, once it has started.
    psn: Option<u32>,
    next_csn: Serial,
    next_msn: Serial,
    /// The newest MSN that has been sent.
    newest: Option<Serial>,
    rnr: RnrTimer,
    credit: ReceiveCredit,
    held: HeldResponses<P>,
    /// The earliest request that has failed. Nothing from it on is sent.
    failure: Option<(u32, Status)>,
    /// When the oldest request became the oldest.
    head_since: Nanos,
    /// How many of the oldest requests a CDMSN has covered.
    confirmed: u32,
    pub(crate) probe: ProbeTimer,
}

/// Probes the peer during a wait for a response or a CDMSN, when no RTO is running.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ProbeTimer {
    /// The time of the latest progress.
    pub(crate) since: Nanos,
    /// The echo requests since then, and the time of the last.
    pub(crate) sent: u32,
    pub(crate) last: Nanos,
}

impl ProbeTimer {
    #[inline]
    pub(crate) fn restart(&mut self, now: Nanos) {
        (self.since, self.sent) = (now, 0);
    }
}

/// What the oldest request waits for, when the peer has all of its packets.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Awaited {
    Response,
    Cdmsn,
}

impl<P: Platform> Requester<P> {
    pub(crate) fn new(tag: u8, unordered: bool) -> Self {
        Self {
            tag,
            unordered,
            queue: Outbound::default(),
            waiting: None,
            posted: false,
            psn: None,
            next_csn: Serial(0),
            next_msn: Serial(0),
            newest: None,
            rnr: RnrTimer::default(),
            credit: ReceiveCredit::default(),
            held: HeldResponses::default(),
            failure: None,
            head_since: 0,
            confirmed: 0,
            probe: ProbeTimer::default(),
        }
    }

    /// Begins to take requests. Only the first call has an effect.
    pub(crate) fn start(&mut self, psn: u32) {
        if self.psn.is_none() {
            (self.next_csn, self.next_msn) = Serial::split(psn);
            (self.psn, self.posted) = (Some(psn), true);
        }
    }

    #[inline]
    pub(crate) fn request_posted(&mut self) {
        self.posted = self.psn.is_some();
    }

    #[inline]
    pub(crate) fn backlog(&self) -> u32 {
        self.queue.backlog()
    }

    /// Its first PSN, once it has had a message to send.
    pub(crate) fn first_psn(&self) -> Option<u32> {
        self.psn
            .filter(|_| self.newest.is_some() || self.backlog() != 0)
    }

    pub(crate) fn awaited(&self) -> Option<Awaited> {
        let item = self.queue.items.front()?;
        if item.value.unanswered != 0 {
            let has_arrived = item.delivered != 0 || self.confirmed != 0;
            (has_arrived && !self.held.is_waiting).then_some(Awaited::Response)
        } else {
            (item.delivered >= item.packets).then_some(Awaited::Cdmsn)
        }
    }

    /// Handles a CDMSN, and returns whether it covers an outstanding request.
    #[inline]
    pub(crate) fn confirm(&mut self, msn: Serial) -> bool {
        let Some(index) = self.find(msn) else {
            return false;
        };
        let items = &self.queue.items;
        let is_whole = items
            .get(index)
            .is_some_and(|item| item.value.last_msn == msn);
        self.confirmed = self
            .confirmed
            .max(items.offset(index).saturating_add(is_whole.into()));
        true
    }

    /// Whether it has packets to send, or may get some.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.posted || self.waiting.is_some() || self.backlog() != 0
    }

    /// Whether the packet to send next was refused before.
    pub(crate) fn has_refused(&mut self) -> bool {
        self.queue.first_refused().is_some()
    }

    /// Takes requests from the host. Returns whether one of them needs no packet to finish.
    #[inline]
    pub(crate) fn fill(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        limits: &mut RequesterLimits,
    ) -> bool {
        (self.posted || self.waiting.is_some())
            && self.queue.backlog() < LOOKAHEAD
            && self.take_requests(cx, limits)
    }

    #[inline(never)]
    fn take_requests(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        limits: &mut RequesterLimits,
    ) -> bool {
        let mut finished = false;
        while self.queue.backlog() < LOOKAHEAD && self.failure.is_none() {
            if self.waiting.is_none() && self.posted {
                self.fetch(cx);
            }
            let request = self.waiting.as_ref().map(|(request, _)| *request);
            if !request.is_some_and(|request| self.has_room(cx, &request, limits)) {
                break;
            }
            if let Some((request, local)) = self.waiting.take() {
                finished |= self.admit(cx, request, local, limits);
            }
        }
        finished
    }

    /// The packet to send next.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<Position> {
        let position = self.queue.peek()?;
        (self.rnr.allows_sending() && self.is_live(position.0) && self.has_credit(position.0))
            .then_some(position)
    }

    /// Notes that up to `most` packets from [`Requester::peek`] on are sent. Returns how many.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        host: &mut impl Host<P>,
        (index, packet): Position,
        most: u32,
    ) -> u32 {
        let probe = self.rnr.sent(index);
        if probe {
            host.count(Counter::BrnrProbes, 1);
        }
        let is_oldest = index == self.queue.items.head();
        if let Some(item) = self.queue.items.get_mut(index) {
            item.value.sent_in_turn = is_oldest;
        }
        let work = self.queue.items.get(index).map(|item| &item.value);
        let msn = work.map(|work| work.msn.plus(work.segment_of(packet)));
        // Each packet of a read is a message of its own.
        let packets = match work {
            Some(work) if !probe && !work.request.is_answered() => self.queue.middle(),
            _ => 1,
        };
        let packets = packets.min(most).max(1);
        if self.queue.advance(packets) {
            self.newest = msn.or(self.newest);
        }
        packets
    }

    /// The packet at a position, unless its request has completed or failed.
    #[inline]
    pub(crate) fn packet(
        &self,
        config: &Config,
        (index, packet): Position,
    ) -> Option<Outgoing<'_, P>> {
        let item = self
            .queue
            .items
            .get(index)
            .filter(|_| self.is_live(index))?;
        item.value.packet(config, self.tag, packet)
    }

    /// Whether an ack's CDMSN names a message that was never sent (4.2.3).
    #[inline]
    pub(crate) fn is_unsent(&self, msn: Serial) -> bool {
        self.newest
            .is_some_and(|newest| !msn.before(newest.plus(1)))
    }

    /// Records a packet's delivery or refusal. Returns false if out of memory.
    #[inline]
    pub(crate) fn settle(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        position: Position,
        outcome: Outcome,
        limits: &Limits,
    ) -> bool {
        let (index, _) = position;
        let backoff = match outcome {
            Outcome::Refused(backoff) => backoff,
            Outcome::Delivered(packets) => {
                if index == self.queue.items.head() {
                    self.probe.restart(cx.now);
                }
                self.accepted(index);
                if self.queue.deliver(index, packets) {
                    self.complete_early(cx, index);
                }
                return true;
            }
        };
        let Some(item) = self.queue.items.get(index) else {
            return true;
        };
        // Another packet of the request got through, so the receive is there by now (4.10.2).
        // Assume so only once: a peer may take a write's packets and refuse only its immediate.
        let overtaken = item.delivered != 0 && !item.retried;
        // A message that overtakes others may need a receive that is posted only once they arrive.
        // RoCE, being in order, would not see this RNR, so it uses up no retry.
        let counts = item.value.sent_in_turn;
        if !self.queue.refuse(cx.host, position) {
            return false;
        }
        match backoff.filter(|_| !overtaken) {
            None => self.accepted_probe(index),
            Some(backoff) => {
                let waits = self.rnr.refused(
                    cx,
                    index,
                    backoff,
                    (counts, limits.rnr_retry >= RETRY_FOR_EVER),
                );
                if limits.rnr_retry < RETRY_FOR_EVER && waits > limits.rnr_retry.into() {
                    self.fail(index, Status::RnrRetryExceeded);
                }
            }
        }
        true
    }

    /// The index of the outstanding request that has sent a message with this MSN.
    #[inline]
    pub(crate) fn find(&self, msn: Serial) -> Option<u32> {
        let items = &self.queue.items;
        let first = items.front()?.value.msn;
        let wanted = msn.since(first);
        if self.is_unsent(msn) || self.newest.is_none() || wanted >= self.next_msn.since(first) {
            return None;
        }
        // Most requests are one message, which makes the first guess right.
        let begins_after = |offset| {
            let item = items.get(items.index(offset));
            item.is_none_or(|item| item.value.msn.since(first) > wanted)
        };
        let (mut low, mut high) = (0u32, items.len());
        if !begins_after(wanted) && begins_after(wanted.wrapping_add(1)) {
            low = wanted;
        } else {
            while high.saturating_sub(low) > 1 {
                let middle = low.saturating_add(high) / 2;
                *(if begins_after(middle) {
                    &mut high
                } else {
                    &mut low
                }) = middle;
            }
        }
        Some(items.index(low))
    }

    /// Marks a request as failed. Its error completion still comes in order.
    pub(crate) fn fail(&mut self, index: u32, status: Status) {
        let pending = self
            .queue
            .items
            .get(index)
            .is_some_and(|item| item.value.local.is_some());
        if pending && self.is_live(index) {
            self.failure = Some((index, status));
        }
    }

    /// Marks the oldest request as failed, and returns whether there is one.
    pub(crate) fn fail_oldest(&mut self, status: Status) -> bool {
        self.fail(self.queue.items.head(), status);
        self.failure.is_some()
    }

    /// Completes finished requests in order. Returns whether the next one has failed.
    #[inline]
    pub(crate) fn complete(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> bool {
        loop {
            let head = self.queue.items.head();
            if !self.is_live(head) {
                return true;
            }
            // A responder that keeps RC's order acknowledges packets that it has yet to place, and
            // may still fail to. Only its CDMSN shows that it has.
            let needs_cdmsn = cx.peer.confirmed && !self.unordered;
            let is_complete = |item: &Item<Work<P>>| match item.packets != 0
                && !item.value.request.is_answered()
            {
                true => self.confirmed != 0 || !needs_cdmsn && is_finished(item),
                false => is_finished(item),
            };
            if !self.queue.items.front().is_some_and(is_complete) {
                return false;
            }
            (self.head_since, self.confirmed) = (cx.now, self.confirmed.saturating_sub(1));
            self.probe.restart(cx.now);
            self.accepted_probe(head);
            let is_last = self.queue.items.len() == 1;
            if let Some(Item { value: work, .. }) = self.queue.items.get_mut(head) {
                match is_last {
                    true => self.credit.clear(),
                    false => self.credit.completed(work.csn),
                }
                if let Some(local) = work.local.take() {
                    cx.host.complete_request(self.tag, local, Status::Success);
                }
            }
            self.queue.discard(head);
        }
    }

    /// Flushes every request, and takes no more (5.3.3).
    pub(crate) fn flush(
        &mut self,
        host: &mut impl Host<P>,
        limits: &mut RequesterLimits,
        held: &mut u32,
    ) {
        self.held.clear(held);
        let mut queue = core::mem::take(&mut self.queue);
        for index in queue.items.indices_from(0) {
            let Some(item) = queue.items.take(index) else {
                continue;
            };
            let status = match self.failure {
                Some((failed, status)) if failed == index => status,
                _ if is_finished(&item) => Status::FlushedComplete,
                _ => Status::Flushed,
            };
            if item.value.unanswered != 0 {
                limits.reads = limits.reads.saturating_sub(1);
            }
            if let Some(local) = item.value.local {
                host.complete_request(self.tag, local, status);
            }
        }
        if let Some((_, local)) = self.waiting.take() {
            host.complete_request(self.tag, local, Status::Flushed);
        }
        self.failure = Some((0, Status::Flushed));
    }

    pub(crate) fn timer<H>(&mut self, cx: &mut Cx<'_, H>) {
        self.rnr.timer(cx);
        let limit = nanos(cx.config.settings.wqe_timeout_ms, MS);
        if limit != 0
            && !self.queue.items.is_empty()
            && cx.is_due(self.head_since.saturating_add(limit))
        {
            self.fail_oldest(Status::Timeout);
        }
    }

    pub(crate) fn shrink(&mut self) {
        self.queue.shrink();
    }

    /// Whether a request precedes any failure.
    #[inline]
    pub(crate) fn is_live(&self, index: u32) -> bool {
        let items = &self.queue.items;
        self.failure
            .is_none_or(|(failed, _)| items.offset(index) < items.offset(failed))
    }

    #[inline(always)]
    fn fetch(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        cx.host.fetch_request(self.tag, &mut self.waiting);
        self.posted = self.waiting.is_some();
        if let Some((request, _)) = &mut self.waiting {
            request.adapt();
        }
    }

    #[inline]
    fn has_room(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        request: &Request,
        limits: &RequesterLimits,
    ) -> bool {
        let items = &mut self.queue.items;
        let span = items
            .front()
            .map(|first| self.next_msn.since(first.value.msn).max(items.len()));
        if span.is_some_and(|span| request.fence || span >= MAX_MESSAGES)
            || request.is_answered() && !limits.has_read()
        {
            return false;
        }
        let reserved = items.reserve_one(cx.host);
        if !reserved {
            cx.retry_soon();
        }
        reserved
    }

    /// Queues a request, and returns whether it needs no packet.
    #[inline(always)]
    fn admit(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        request: Request,
        local: P::Work,
        limits: &mut RequesterLimits,
    ) -> bool {
        let index = self.queue.items.end();
        if self.queue.items.is_empty() {
            self.head_since = cx.now;
            self.probe.restart(cx.now);
            if let limit @ 1.. = cx.config.settings.wqe_timeout_ms {
                cx.wake_after(nanos(limit, MS));
            }
        }
        let shape = request.shape(cx.config);
        let work = Work {
            request,
            local: Some(local),
            msn: self.next_msn,
            last_msn: self.next_msn.plus(shape.messages).previous(),
            sent_in_turn: false,
            csn: self.next_csn,
            unanswered: shape.responses,
        };
        self.queue.push(work, shape.packets);
        self.next_msn = self.next_msn.plus(shape.messages);
        self.next_csn = self.next_csn.plus(shape.consumes_receive.into());
        limits.reads = limits.reads.saturating_add(request.is_answered().into());
        let outcome = match request.operation {
            Operation::Local => {
                let item = self.queue.items.get_mut(index);
                let local = item.and_then(|item| item.value.local.as_mut());
                local.map_or(Ok(()), |local| cx.host.execute(self.tag, local))
            }
            Operation::Invalid(status) => Err(status),
            _ => Ok(()),
        };
        match outcome {
            Ok(()) => self.complete_early(cx, index),
            Err(status) => self.fail(index, status),
        }
        shape.packets == 0
    }

    /// Completes a finished request out of order, if the queue allows that (3.3.2).
    #[inline]
    fn complete_early(&mut self, cx: &mut Cx<'_, impl Host<P>>, index: u32) {
        if !self.unordered || !self.is_live(index) {
            return;
        }
        let item = self.queue.items.get_mut(index);
        let item = item.filter(|item| is_finished(item) && !item.value.request.completion_fence);
        if let Some(local) = item.and_then(|item| item.value.local.take()) {
            cx.host.complete_request(self.tag, local, Status::Success);
        }
    }
}

/// A response implies that its request arrived, even if the ack was lost (4.2.1).
#[inline]
fn is_finished<P: Platform>(item: &Item<Work<P>>) -> bool {
    if item.value.request.is_answered() {
        item.value.unanswered == 0
    } else {
        item.delivered >= item.packets
    }
}
