// SPDX-License-Identifier: GPL-2.0

//! The work queues of a queue pair: a send and a receive queue for each tag.

use crate::{
    limits::{MAX_TAGS, MAX_WR},
    memory::{Fault, PageFaults, Pd},
    queue::{
        Client, Cq, DatagramInfo, Destination, Receive, ReceiveQueue, SendQueue, Sink, Srq, Work,
        WrInfo,
    },
};
use kernel::{prelude::*, sync::Arc};
use metaroce_abstractions::rdma::{CreateQp, Operations, QpEvent, QpEvents};
use metaroce_transport::{Arrival, Request, Status, TagConfig};

/// The most entries fetched or flushed per hold of the QP lock, however fast a program posts.
const FETCHES: u32 = 1024;

/// The queues of one tag. Dropping them may sleep.
pub(crate) struct TagQueues {
    pub(crate) send: SendQueue,
    pub(crate) receive: ReceiveQueue,
    /// The domain of the keys in its receives.
    pub(crate) receive_pd: Arc<Pd>,
    pub(crate) events: QpEvents,
    pub(crate) config: TagConfig,
    pub(crate) send_psn: u32,
    send_cq: Arc<Cq>,
    recv_cq: Arc<Cq>,
    failed: bool,
    /// One of its completions was lost.
    overflowed: bool,
    /// The transport found no receive, and is to be told of the next.
    awaits_receive: bool,
}

impl TagQueues {
    /// `number` has the tag in its top byte.
    pub(crate) fn new<D: Operations<Pd = Pd, Cq = Cq, Srq = Srq>>(
        parts: &CreateQp<'_, D>,
        client: Client,
        number: u32,
        config: TagConfig,
    ) -> Result<KBox<Self>> {
        let (sends, receives) = parts
            .kernel
            .map(|[send, receive]| (send.clone(), receive.clone()))
            .unzip();
        let sends = Sink::new(parts.send_cq.clone(), number, sends);
        let receives = Sink::new(parts.recv_cq.clone(), number, receives);
        let queues = Self {
            send: SendQueue::new(&parts.init, client, sends)?,
            receive: match parts.srq {
                Some(srq) => ReceiveQueue::shared(srq.clone(), receives),
                None => ReceiveQueue::new(&parts.init.cap, client, receives)?,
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
        Ok(KBox::new(queues, GFP_KERNEL_ACCOUNT)?)
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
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

    /// The number of posted receives. If there is none, arms the doorbell.
    pub(crate) fn receives_posted(&mut self) -> u32 {
        match self.receive.pending() {
            0 if self.receive.arm_doorbell() => {
                self.awaits_receive = true;
                0
            }
            // One has just come, though another user of a shared queue may yet take it.
            pending => pending.max(1),
        }
    }

    /// Returns true, once, when a receive that the transport was waiting for is posted.
    #[inline]
    pub(crate) fn awaited_receive_came(&mut self) -> bool {
        let came = self.awaits_receive && self.receives_posted() != 0;
        if came {
            self.awaits_receive = false;
            self.receive.suppress_doorbell();
        }
        came
    }

    /// Returns to the state in which it was created.
    pub(crate) fn reset(&mut self) {
        self.send.reset();
        self.receive.reset();
        (self.send_psn, self.config.receive_psn) = (0, 0);
        (self.failed, self.overflowed, self.awaits_receive) = (false, false, false);
    }
}

/// Work that is deferred until just before the QP lock is released.
#[derive(Default)]
pub(crate) struct Deferred {
    /// A tag failed, or lost a completion.
    pub(crate) failure: bool,
    /// An entry was left in its ring for want of memory.
    pub(crate) short_of_memory: bool,
    /// Requests were left in a ring, for the work item.
    pub(crate) more_work: bool,
    /// The first data has come from the peer.
    pub(crate) established: bool,
    /// The entries that were fetched or flushed.
    fetched: u32,
    /// The tag whose completion queues have yet to raise their events.
    completed: Option<u8>,
}

/// The work queues of a queue pair, by tag.
pub(crate) struct QueueSet {
    slots: KVec<Option<KBox<TagQueues>>>,
    /// Whether requests may be fetched.
    pub(crate) sending: bool,
    pub(crate) deferred: Deferred,
    /// The on-demand pages that their requests, and the peer's, wait for.
    pub(crate) faults: PageFaults,
}

/// Preallocated slots for the queues of every tag.
pub(crate) struct Room(KVec<Option<KBox<TagQueues>>>);

impl Room {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(KVec::with_capacity(
            MAX_TAGS as usize,
            GFP_KERNEL_ACCOUNT,
        )?))
    }
}

impl QueueSet {
    pub(crate) fn new(first: KBox<TagQueues>) -> Result<Self> {
        let mut slots = KVec::with_capacity(1, GFP_KERNEL_ACCOUNT)?;
        slots.push_within_capacity(Some(first))?;
        Ok(Self {
            slots,
            sending: false,
            deferred: Deferred::default(),
            faults: PageFaults::default(),
        })
    }

    /// Takes `queues` in, unless its tag is in use.
    pub(crate) fn add(
        &mut self,
        tag: u8,
        queues: &mut Option<KBox<TagQueues>>,
        room: Room,
    ) -> Result {
        if self.get(tag).is_some() {
            return Err(EEXIST);
        }
        let mut old = core::mem::replace(&mut self.slots, room.0);
        let count = old.len().max(usize::from(tag) + 1);
        for index in 0..count {
            let source = if index == tag.into() {
                Some(&mut *queues)
            } else {
                old.get_mut(index)
            };
            self.slots
                .push_within_capacity(source.and_then(Option::take))?;
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, tag: u8) -> Option<KBox<TagQueues>> {
        self.deferred.failure = true;
        self.slots.get_mut(usize::from(tag))?.take()
    }

    #[inline]
    pub(crate) fn get(&self, tag: u8) -> Option<&TagQueues> {
        self.slots.get(usize::from(tag))?.as_deref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, tag: u8) -> Option<&mut TagQueues> {
        self.slots.get_mut(usize::from(tag))?.as_deref_mut()
    }

    /// Every tag that has queues, and perhaps others.
    #[inline]
    pub(crate) fn tags(&self) -> impl Iterator<Item = u8> {
        (0..self.slots.len()).map(|tag| tag as u8)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &TagQueues> {
        self.slots.iter().filter_map(Option::as_deref)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut TagQueues> {
        self.slots.iter_mut().filter_map(Option::as_deref_mut)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Takes a tag's next request. If there is none, the next post rings the doorbell.
    pub(crate) fn next_request(&mut self, tag: u8) -> Option<(Request, Work, Destination)> {
        let mut slot = None;
        let destination = self.fetch_request(tag, &mut slot)?;
        slot.map(|(request, work)| (request, work, destination))
    }

    /// The same into `slot`, which is empty.
    #[inline(always)]
    pub(crate) fn fetch_request(
        &mut self,
        tag: u8,
        slot: &mut Option<(Request, Work)>,
    ) -> Option<Destination> {
        let queues = self.slots.get_mut(usize::from(tag))?.as_deref_mut()?;
        if !self.sending
            || queues.failed
            || (queues.send.pending() == 0 && queues.send.arm_doorbell())
        {
            return None;
        }
        if self.deferred.fetched >= FETCHES {
            self.deferred.more_work = true;
            return None;
        }
        self.deferred.fetched += 1;
        queues.send.suppress_doorbell();
        let destination = queues.send.fetch(slot);
        self.deferred.short_of_memory |= destination.is_none();
        destination
    }

    /// Takes a tag's next receive. If there is none, the next post rings the doorbell.
    #[inline]
    pub(crate) fn next_receive(&mut self, tag: u8) -> Option<Receive> {
        let queues = self.slots.get_mut(usize::from(tag))?.as_deref_mut()?;
        if let Ok(Some(receive)) = queues.receive.fetch(0) {
            return Some(receive);
        }
        if queues.receives_posted() == 0 {
            return None;
        }
        let receive = queues.receive.fetch(0).ok().flatten();
        queues.awaits_receive |= receive.is_none();
        self.deferred.short_of_memory |= receive.is_none();
        receive
    }

    /// Leaves the request that was taken last, a datagram's, to be taken again.
    pub(crate) fn put_back_request(&mut self, tag: u8) {
        if let Some(queues) = self.get_mut(tag) {
            queues.send.put_back();
        }
    }

    /// Keeps the receive of a datagram that was dropped for the next.
    pub(crate) fn put_back_receive(&mut self, tag: u8, receive: Receive) {
        if let Some(queues) = self.get_mut(tag) {
            queues.receive.put_back(receive);
        }
    }

    /// Copies a datagram's network header and its payload to `receive`.
    pub(crate) fn place_datagram(
        &self,
        receive: &Receive,
        network: &[u8],
        payload: &[u8],
    ) -> Result<(), Fault> {
        let keys = &self.get(0).ok_or(Fault::Key)?.receive_pd.keys;
        let (list, paging) = (receive.data.sges(), self.faults.paging(0));
        keys.scatter((list, 0), network, paging)?;
        keys.scatter((list, network.len() as u32), payload, paging)
    }

    #[inline]
    pub(crate) fn complete_request(&mut self, tag: u8, wr: WrInfo, status: Status) {
        self.complete(tag, |queues| queues.send.complete(wr, status).is_ok());
    }

    #[inline]
    pub(crate) fn complete_receive(
        &mut self,
        tag: u8,
        receive: &Receive,
        outcome: Result<Arrival, Status>,
        datagram: Option<DatagramInfo>,
    ) {
        let outcome = match outcome {
            Err(Status::Flushed | Status::FlushedComplete) => outcome,
            _ if receive.malformed => Err(Status::LocalOperation),
            _ => outcome,
        };
        self.complete(tag, |queues| {
            queues
                .receive
                .complete(receive.wr_id, outcome, datagram)
                .is_ok()
        });
    }

    #[inline]
    fn complete(&mut self, tag: u8, report: impl FnOnce(&mut TagQueues) -> bool) {
        if self.deferred.completed != Some(tag) {
            self.notify();
            self.deferred.completed = Some(tag);
        }
        if let Some(queues) = self.get_mut(tag) {
            if !report(queues) {
                queues.overflowed = true;
                self.deferred.failure = true;
            }
        }
    }

    /// Fails what was posted on a tag and has not been fetched. Only on its send queue, unless the
    /// tag has failed.
    pub(crate) fn flush(&mut self, tag: u8) {
        let Some(queues) = self
            .slots
            .get_mut(usize::from(tag))
            .and_then(Option::as_deref_mut)
        else {
            return;
        };
        if queues.failed {
            let fetched = &mut self.deferred.fetched;
            *fetched += queues.send.flush(FETCHES.saturating_sub(*fetched));
            *fetched += queues.receive.flush(FETCHES.saturating_sub(*fetched));
            self.deferred.more_work |= *fetched >= FETCHES;
        } else {
            // A datagram queue pair has only this ring, and must not find any of it left in RTS.
            queues.send.flush(MAX_WR);
        }
        queues.notify();
    }

    /// Raises the completion events that are due.
    #[inline]
    pub(crate) fn notify(&mut self) {
        if let Some(queues) = self.deferred.completed.take().and_then(|tag| self.get(tag)) {
            queues.notify();
        }
    }

    /// Whether a tag must fail because it lost a completion (spec 5.3.5).
    pub(crate) fn must_fail(&self, tag: u8) -> bool {
        self.get(tag)
            .is_some_and(|queues| queues.overflowed && !queues.failed)
    }

    /// Puts a tag in error, once everything that was fetched from it has completed.
    pub(crate) fn fail(&mut self, tag: u8, event: Option<QpEvent>) {
        let Some(queues) = self.get_mut(tag).filter(|queues| !queues.failed) else {
            return;
        };
        queues.failed = true;
        queues.send.set_open(true);
        queues.receive.set_open(true);
        self.faults.forget(|it| it == tag);
        self.flush(tag);
        if let Some(queues) = self.get(tag) {
            queues.announce_failure(event);
        }
        self.deferred.failure = true;
    }

    /// Raises an event of the whole queue pair, on its lowest tag.
    pub(crate) fn raise(&self, event: QpEvent) {
        if let Some(queues) = self.iter().next() {
            queues.events.raise(event);
        }
    }
}
