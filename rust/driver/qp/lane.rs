// SPDX-License-Identifier: GPL-2.0

//! The work queues of a queue pair: one lane, a send and a receive queue, for each tag (spec 10.6).

use crate::{
    device::Device,
    limits::{MAX_TAGS, MAX_WR},
    pd::Pd,
    queue::{Arrival, Client, Cq, Receive, ReceiveQueue, Request, SendQueue, Sink, Ticket},
};
use kernel::{prelude::*, sync::Arc};
use metaroce_abstractions::rdma::{CreateQp, QpEvent, QpEvents, WcStatus};
use metaroce_transport::TagConfig;

/// The entries that one visit may fetch or flush, however fast a program refills its ring.
const FETCHES: u32 = 1024;

/// The queues of one tag. Dropping them may sleep.
pub(super) struct Lane {
    pub(super) send: SendQueue,
    pub(super) receive: ReceiveQueue,
    /// The domain of the keys in its receives.
    pub(super) receive_pd: Arc<Pd>,
    pub(super) events: QpEvents,
    pub(super) config: TagConfig,
    pub(super) send_psn: u32,
    send_cq: Arc<Cq>,
    recv_cq: Arc<Cq>,
    failed: bool,
    /// One of its completions was lost.
    overflowed: bool,
    /// The transport found no receive, and is to be told of the next.
    awaits_receive: bool,
}

impl Lane {
    /// `number` has the tag in its top byte.
    pub(super) fn new(
        parts: &CreateQp<'_, Device>,
        client: Client,
        number: u32,
        config: TagConfig,
    ) -> Result<KBox<Self>> {
        let sink = |cq: &Arc<Cq>| Sink::new(cq.clone(), number, parts.events.token());
        let lane = Self {
            send: SendQueue::new(&parts.init, client, sink(parts.send_cq))?,
            receive: match parts.srq {
                Some(srq) => ReceiveQueue::shared(srq.clone(), sink(parts.recv_cq)),
                None => ReceiveQueue::new(&parts.init.cap, client, sink(parts.recv_cq))?,
            },
            receive_pd: parts.srq.map_or(parts.pd, |srq| &srq.pd).clone(),
            events: parts.events.clone(),
            config,
            send_psn: 0,
            send_cq: parts.send_cq.clone(),
            recv_cq: parts.recv_cq.clone(),
            failed: false,
            overflowed: false,
            awaits_receive: false,
        };
        Ok(KBox::new(lane, GFP_KERNEL_ACCOUNT)?)
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.failed
    }

    #[inline]
    fn notify(&self) {
        self.recv_cq.notify();
        self.send_cq.notify();
    }

    fn announce_failure(&self, event: Option<QpEvent>) {
        if let Some(event) = event.or(self.overflowed.then_some(QpEvent::Fatal)) {
            self.events.raise(event);
        }
        if self.receive.is_shared() {
            self.events.raise(QpEvent::LastWqeReached);
        }
    }

    /// The receives that wait. If there is none, the next will be announced.
    pub(super) fn receives_posted(&mut self) -> u32 {
        match self.receive.pending() {
            0 if self.receive.sleep() => {
                self.awaits_receive = true;
                0
            }
            // One has just come, though another user of a shared queue may yet take it.
            pending => pending.max(1),
        }
    }

    /// Tells, once, that a receive has come which the transport was waiting for.
    #[inline]
    pub(super) fn awaited_receive_came(&mut self) -> bool {
        let came = self.awaits_receive && self.receives_posted() != 0;
        if came {
            self.awaits_receive = false;
            self.receive.wake();
        }
        came
    }

    /// Returns to the state in which it was created.
    pub(super) fn reset(&mut self) {
        self.send.reset();
        self.receive.reset();
        (self.send_psn, self.config.receive_psn) = (0, 0);
        (self.failed, self.overflowed, self.awaits_receive) = (false, false, false);
    }
}

/// What happened to the lanes during a visit, and must be dealt with at its end.
#[derive(Default)]
pub(super) struct Aftermath {
    /// A lane failed, or lost a completion.
    pub(super) trouble: bool,
    /// An entry was left in its ring for want of memory.
    pub(super) short_of_memory: bool,
    /// Requests were left for another visit.
    pub(super) unfinished: bool,
    /// The entries that were fetched or flushed.
    fetched: u32,
    /// The lane whose completion queues have yet to raise their events.
    completed: Option<u8>,
}

/// The lanes of a queue pair, by tag.
pub(super) struct Lanes {
    slots: KVec<Option<KBox<Lane>>>,
    /// Whether requests may be fetched.
    pub(super) sending: bool,
    pub(super) aftermath: Aftermath,
}

/// Room for the lanes of every tag.
pub(super) struct Room(KVec<Option<KBox<Lane>>>);

impl Room {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(KVec::with_capacity(
            MAX_TAGS as usize,
            GFP_KERNEL_ACCOUNT,
        )?))
    }
}

impl Lanes {
    pub(super) fn new(first: KBox<Lane>) -> Result<Self> {
        let mut slots = KVec::with_capacity(1, GFP_KERNEL_ACCOUNT)?;
        slots.push_within_capacity(Some(first))?;
        Ok(Self {
            slots,
            sending: false,
            aftermath: Aftermath::default(),
        })
    }

    /// Takes `lane` in, unless its tag is in use.
    pub(super) fn add(&mut self, tag: u8, lane: &mut Option<KBox<Lane>>, room: Room) -> Result {
        if self.get(tag).is_some() {
            return Err(EEXIST);
        }
        let mut old = core::mem::replace(&mut self.slots, room.0);
        let count = old.len().max(usize::from(tag) + 1);
        for index in 0..count {
            let source = if index == tag.into() {
                Some(&mut *lane)
            } else {
                old.get_mut(index)
            };
            self.slots
                .push_within_capacity(source.and_then(Option::take))?;
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, tag: u8) -> Option<KBox<Lane>> {
        self.aftermath.trouble = true;
        self.slots.get_mut(usize::from(tag))?.take()
    }

    #[inline]
    pub(super) fn get(&self, tag: u8) -> Option<&Lane> {
        self.slots.get(usize::from(tag))?.as_deref()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, tag: u8) -> Option<&mut Lane> {
        self.slots.get_mut(usize::from(tag))?.as_deref_mut()
    }

    /// Every tag that has a lane, and perhaps others.
    #[inline]
    pub(super) fn tags(&self) -> impl Iterator<Item = u8> {
        (0..self.slots.len()).map(|tag| tag as u8)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Lane> {
        self.slots.iter().filter_map(Option::as_deref)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.slots.iter_mut().filter_map(Option::as_deref_mut)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Takes a tag's next request. If there is none, the next post rings the doorbell.
    #[inline]
    pub(super) fn next_request(&mut self, tag: u8) -> Option<Request> {
        let lane = self.slots.get_mut(usize::from(tag))?.as_deref_mut()?;
        if !self.sending || lane.failed || (lane.send.pending() == 0 && lane.send.sleep()) {
            return None;
        }
        if self.aftermath.fetched >= FETCHES {
            self.aftermath.unfinished = true;
            return None;
        }
        self.aftermath.fetched += 1;
        lane.send.wake();
        let request = lane.send.fetch().ok().flatten();
        self.aftermath.short_of_memory |= request.is_none();
        request
    }

    /// Takes a tag's next receive. If there is none, the next will be announced.
    #[inline]
    pub(super) fn next_receive(&mut self, tag: u8) -> Option<Receive> {
        let lane = self.slots.get_mut(usize::from(tag))?.as_deref_mut()?;
        if let Ok(Some(receive)) = lane.receive.fetch() {
            return Some(receive);
        }
        if lane.receives_posted() == 0 {
            return None;
        }
        let receive = lane.receive.fetch().ok().flatten();
        lane.awaits_receive |= receive.is_none();
        self.aftermath.short_of_memory |= receive.is_none();
        receive
    }

    #[inline]
    pub(super) fn complete_request(&mut self, tag: u8, ticket: Ticket, status: WcStatus) {
        self.complete(tag, |lane| lane.send.complete(ticket, status).is_ok());
    }

    #[inline]
    pub(super) fn complete_receive(&mut self, tag: u8, receive: &Receive, mut arrival: Arrival) {
        if receive.malformed && arrival.status != WcStatus::Flushed {
            arrival.status = WcStatus::LocalQpOperation;
        }
        self.complete(tag, |lane| {
            lane.receive.complete(receive.wr_id, arrival).is_ok()
        });
    }

    #[inline]
    fn complete(&mut self, tag: u8, report: impl FnOnce(&mut Lane) -> bool) {
        if self.aftermath.completed != Some(tag) {
            self.notify();
            self.aftermath.completed = Some(tag);
        }
        if let Some(lane) = self.get_mut(tag) {
            if !report(lane) {
                lane.overflowed = true;
                self.aftermath.trouble = true;
            }
        }
    }

    /// Fails what was posted on a tag and has not been fetched. Only on its send queue, unless the
    /// tag has failed.
    pub(super) fn flush(&mut self, tag: u8) {
        let Some(lane) = self
            .slots
            .get_mut(usize::from(tag))
            .and_then(Option::as_deref_mut)
        else {
            return;
        };
        if lane.failed {
            let fetched = &mut self.aftermath.fetched;
            *fetched += lane.send.flush(FETCHES.saturating_sub(*fetched));
            *fetched += lane.receive.flush(FETCHES.saturating_sub(*fetched));
            self.aftermath.unfinished |= *fetched >= FETCHES;
        } else {
            // A datagram queue pair has only this ring, and must not find any of it left in RTS.
            lane.send.flush(MAX_WR);
        }
        lane.notify();
    }

    /// Raises the completion events that are due.
    #[inline]
    pub(super) fn notify(&mut self) {
        if let Some(lane) = self
            .aftermath
            .completed
            .take()
            .and_then(|tag| self.get(tag))
        {
            lane.notify();
        }
    }

    /// Whether a tag must fail because it lost a completion (spec 5.3.5).
    pub(super) fn must_fail(&self, tag: u8) -> bool {
        self.get(tag)
            .is_some_and(|lane| lane.overflowed && !lane.failed)
    }

    /// Puts a tag in error, once everything that was fetched from it has completed.
    pub(super) fn fail(&mut self, tag: u8, event: Option<QpEvent>) {
        let Some(lane) = self.get_mut(tag).filter(|lane| !lane.failed) else {
            return;
        };
        lane.failed = true;
        lane.send.set_open(true);
        lane.receive.set_open(true);
        self.flush(tag);
        if let Some(lane) = self.get(tag) {
            lane.announce_failure(event);
        }
        self.aftermath.trouble = true;
    }

    /// Raises an event of the whole queue pair, on its lowest tag.
    pub(super) fn raise(&self, event: QpEvent) {
        if let Some(lane) = self.iter().next() {
            lane.events.raise(event);
        }
    }
}
