// SPDX-License-Identifier: GPL-2.0

//! What verbs promise about the requests of one tag in one direction (chapter 3).

use std::collections::BTreeMap;
use std::ops::Range;

use metaroce_transport::{Arrival, ArrivalKind, Atomic, Operation, Request, Status, Trailer};

use super::ranges::{overlap, Ranges};
use super::StreamChecker;
use crate::endpoint::{base_of, Bytes, Event, Local, Origin, Place};

/// A request in a workload.
///
/// Its id is also its immediate, its key to invalidate, the key of a read and the low half of an
/// atomic's operand, so that whatever the responder does can be traced to it.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// The request.
    pub request: Request,
    /// How many of its first bytes can be accessed at the requester.
    pub accessible: u32,
    /// How it must complete, unless an error elsewhere comes first.
    pub status: Status,
}

impl Message {
    /// Its local memory.
    pub fn local(&self, id: u32) -> Local {
        Local {
            accessible: self.accessible,
            ..Local::new(id, self.request.length)
        }
    }

    /// What it leaves in a receive's completion, if it consumes a receive.
    pub fn arrival(&self) -> Option<(ArrivalKind, u32, Trailer)> {
        let (kind, trailer) = match self.request.operation {
            Operation::Send(trailer) => (ArrivalKind::Send, trailer),
            Operation::Write(rdma) => (ArrivalKind::Write, Trailer::Immediate(rdma.immediate?)),
            Operation::Read(rdma) => (ArrivalKind::Read, Trailer::Immediate(rdma.immediate?)),
            _ => return None,
        };
        Some((kind, self.request.length, trailer))
    }

    /// Where its bytes lie at the responder: in memory, or else in a receive.
    pub(super) fn range(&self) -> Range<u64> {
        let start = match self.request.operation {
            Operation::Write(rdma) | Operation::AtomicWrite(rdma) | Operation::Read(rdma) => {
                rdma.address - base_of(rdma.key)
            }
            _ => 0,
        };
        start..start + u64::from(self.request.length)
    }

    pub(super) fn is_write(&self) -> bool {
        matches!(
            self.request.operation,
            Operation::Write(_) | Operation::AtomicWrite(_)
        )
    }
}

/// The attributes that decide what is promised.
#[derive(Clone, Copy, Debug)]
pub struct StreamRules {
    /// Whether writes and reads take effect in order.
    pub ordered_placement: bool,
    /// Whether requests complete in order.
    pub ordered_requests: bool,
    /// Whether receives do.
    pub ordered_receives: bool,
    /// Whether the n-th message that needs a receive takes the n-th receive.
    pub private_receives: bool,
    /// Whether requests may fail through no fault of their own.
    pub may_fail: bool,
    /// Whether an end that has failed falls silent, so that its peer runs out of retries.
    pub fails_silently: bool,
}

/// How far a message has come.
#[derive(Debug)]
struct Progress {
    message: Message,
    /// The bytes of a send or a write that have been neither placed nor overwritten.
    undelivered: Ranges,
    /// The bytes of a response that have not been placed.
    unanswered: Ranges,
    /// The same, less those that the responder has read.
    unserved: Ranges,
    /// Whether some of them have met a missing page.
    faulted: bool,
    /// Whether an atomic, an invalidation or a local request is yet to be carried out.
    pending: bool,
    found: Option<u64>,
    /// How many earlier messages consume a receive.
    rank: u32,
    receive: Option<u32>,
    received: bool,
    completed: bool,
}

/// Follows the messages of one reliable tag in one direction.
pub struct Stream {
    rules: StreamRules,
    first_id: u32,
    messages: Vec<Progress>,
    /// The message whose bytes are in each receive.
    receives: BTreeMap<u32, usize>,
    fenced_receives: Vec<u32>,
    /// How many leading messages were delivered, completed, and completed their receive.
    delivered: usize,
    completed: usize,
    received: usize,
    failed: bool,
}

impl Progress {
    fn new(message: Message, rank: u32) -> Self {
        let (range, none) = (message.range(), 0..0);
        let (undelivered, unanswered, pending) = match message.request.operation {
            Operation::Send(trailer) => (range, none, matches!(trailer, Trailer::Invalidate(_))),
            Operation::Write(_) | Operation::AtomicWrite(_) => (range, none, false),
            Operation::Read(_) => (none, range, false),
            Operation::Atomic(_) => (none, range, true),
            Operation::Flush(_) => (none.clone(), none, false),
            Operation::Local | Operation::Invalid(_) => (none.clone(), none, true),
        };
        Self {
            message,
            undelivered: Ranges::new(undelivered),
            unserved: Ranges::new(unanswered.clone()),
            unanswered: Ranges::new(unanswered),
            faulted: false,
            pending,
            found: None,
            rank,
            receive: None,
            received: message.arrival().is_none(),
            completed: false,
        }
    }

    fn is_delivered(&self) -> bool {
        let is_atomic = matches!(self.message.request.operation, Operation::Atomic(_));
        self.undelivered.is_empty() && !(is_atomic && self.pending)
    }
}

impl Stream {
    /// Follows `messages`, whose ids count up from `first_id`.
    ///
    /// The ids of a private queue's receives count up from zero.
    pub fn new(rules: StreamRules, first_id: u32, messages: &[Message]) -> Self {
        let progress = |rank: &mut u32, message: &Message| {
            let progress = Progress::new(*message, *rank);
            *rank += u32::from(!progress.received);
            Some(progress)
        };
        let mut stream = Self {
            rules,
            first_id,
            messages: messages.iter().scan(0, progress).collect(),
            receives: BTreeMap::new(),
            fenced_receives: Vec::new(),
            delivered: 0,
            completed: 0,
            received: 0,
            failed: false,
        };
        stream.advance();
        stream
    }
}

impl StreamChecker for Stream {
    fn completed(&self) -> usize {
        self.completed
    }

    /// Every request must complete, and every receive unless the tag may have failed.
    fn is_finished(&self) -> bool {
        let count = self.messages.len();
        self.completed == count && (self.received == count || self.rules.may_fail)
    }

    fn unfinished(&self) -> String {
        let index = self.completed.min(self.received);
        format!(
            "{:?}",
            (self.first_id as usize + index, self.messages.get(index))
        )
    }

    fn fence_receive(&mut self, id: u32) {
        self.fenced_receives.push(id);
    }

    fn at_requester(&mut self, event: &Event) {
        match *event {
            Event::Sent(sent) => {
                if let Origin::Request(id) = sent.payload.origin {
                    self.begun(self.index(id));
                }
            }
            Event::Executed(_, id) => self.carry_out(self.index(id)),
            Event::Placed(_, Place::Request(id), at, bytes) => {
                self.answer(self.index(id), at, bytes);
            }
            Event::NotPresent(_, Place::Request(id)) => {
                let index = self.index(id);
                self.messages[index].faulted = true;
            }
            Event::RequestDone(_, id, status) => self.complete(self.index(id), status),
            Event::Failed(tag, why) => assert!(self.rules.may_fail, "tag {tag} failed: {why:?}"),
            _ => {}
        }
        self.advance();
    }

    fn at_responder(&mut self, event: &Event) {
        match *event {
            Event::Placed(_, Place::Memory, at, bytes) => self.write(at, bytes),
            Event::Placed(_, Place::Receive(id), at, bytes) => self.fill(id, at, bytes),
            Event::Served(_, key, bytes) => {
                let index = self.index(key);
                self.serve(index, bytes);
                self.messages[index].unserved.remove(&bytes.range());
            }
            Event::Applied(_, atomic, found) => self.apply(&atomic, found),
            Event::Invalidated(_, key) => {
                let index = self.index(key);
                self.carry_out(index);
                assert!(self.messages[index].is_delivered(), "early invalidation");
                self.require_order(index, self.rules.ordered_receives, "an invalidation");
            }
            Event::ReceiveDone(_, id, Ok(arrival)) => self.arrive(id, &arrival),
            Event::ReceiveDone(_, id, Err(status)) => {
                assert!(self.rules.may_fail, "receive {id} ended with {status:?}");
            }
            _ => {}
        }
        self.advance();
    }
}

impl Stream {
    fn advance(&mut self) {
        let skip = |from: usize, done: fn(&Progress) -> bool| {
            from + self.messages[from..].iter().take_while(|m| done(m)).count()
        };
        self.delivered = skip(self.delivered, Progress::is_delivered);
        self.completed = skip(self.completed, |progress| progress.completed);
        self.received = skip(self.received, |progress| progress.received);
    }

    fn index(&self, id: u32) -> usize {
        let index = id.wrapping_sub(self.first_id) as usize;
        assert!(index < self.messages.len(), "{id} belongs to another tag");
        index
    }

    fn source(&self, bytes: Bytes) -> usize {
        match bytes.origin {
            Origin::Request(id) => self.index(id),
            _ => panic!("a response was placed as a request: {bytes:?}"),
        }
    }

    fn require_order(&self, index: usize, required: bool, what: &str) {
        assert!(
            !required || self.delivered >= index,
            "{what} of {:?} overtook {:?}",
            self.messages[index],
            self.messages[self.delivered]
        );
    }

    /// Checks the fences (3.1) of a message that has visibly begun.
    fn begun(&self, index: usize) {
        let mut later = self
            .messages
            .iter()
            .take(index + 1)
            .skip(self.completed + 1);
        let fence = later.find(|progress| progress.message.request.fence);
        assert!(fence.is_none(), "the fence of {fence:?} did not hold");
    }

    fn carry_out(&mut self, index: usize) {
        self.begun(index);
        let progress = &mut self.messages[index];
        assert!(progress.pending, "carried out twice: {progress:?}");
        progress.pending = false;
    }

    /// Checks bytes of a send or a write that land at `at`, and returns their range.
    fn land(&mut self, index: usize, at: u64, bytes: Bytes) -> Range<u64> {
        let progress = &mut self.messages[index];
        let range = at..at + u64::from(bytes.length);
        let start = progress.message.range().start;
        assert_eq!(at, start + bytes.offset, "misplaced bytes of {progress:?}");
        assert!(
            progress.undelivered.remove(&range),
            "{range:?} placed twice, or over a later write: {progress:?}"
        );
        range
    }

    fn write(&mut self, at: u64, bytes: Bytes) {
        let index = self.source(bytes);
        assert!(self.messages[index].message.is_write(), "a send hit memory");
        let range = self.land(index, at, bytes);
        if !self.rules.ordered_placement {
            return;
        }
        let earlier = self.messages[self.delivered..index].iter_mut();
        for earlier in earlier.filter(|earlier| earlier.message.is_write()) {
            earlier.undelivered.remove(&range);
        }
        self.advance();
        let is_last = range.end == self.messages[index].message.range().end;
        assert!(
            !is_last || self.delivered > index,
            "the last byte of {:?} overtook {:?}",
            self.messages[index],
            self.messages[self.delivered]
        );
    }

    fn fill(&mut self, receive: u32, at: u64, bytes: Bytes) {
        let index = self.source(bytes);
        assert!(!self.messages[index].message.is_write(), "a write was sent");
        self.bind(index, receive);
        self.land(index, at, bytes);
    }

    fn bind(&mut self, index: usize, receive: u32) {
        let progress = &mut self.messages[index];
        let one_to_one = *progress.receive.get_or_insert(receive) == receive
            && *self.receives.entry(receive).or_insert(index) == index;
        let in_turn = !self.rules.private_receives || progress.rank == receive;
        assert!(one_to_one && in_turn, "receive {receive} got {progress:?}");
    }

    fn serve(&self, index: usize, bytes: Bytes) {
        self.begun(index);
        let range = bytes.range();
        let read = &self.messages[index];
        let allowed = overlap(&range, &read.message.range());
        assert_eq!(allowed, bytes.length.into(), "{range:?} read for {read:?}");
        let mut earlier = self.messages.iter().take(index).skip(self.delivered);
        let missed = earlier.find(|m| m.message.is_write() && m.undelivered.meets(&range));
        assert!(
            !self.rules.ordered_placement || missed.is_none(),
            "{read:?} missed {missed:?}"
        );
    }

    fn apply(&mut self, atomic: &Atomic, found: u64) {
        let index = self.index(atomic.operand as u32);
        let posted = self.messages[index].message.request.operation;
        assert_eq!(posted, Operation::Atomic(*atomic), "an atomic changed");
        self.carry_out(index);
        self.require_order(index, self.rules.ordered_receives, "the atomic");
        self.messages[index].found = Some(found);
    }

    fn answer(&mut self, index: usize, at: u64, bytes: Bytes) {
        let progress = &mut self.messages[index];
        let start = progress.message.range().start + at;
        let origin = progress.found.map_or(Origin::Memory, Origin::Value);
        assert!(
            (bytes.origin, bytes.offset) == (origin, start),
            "{bytes:?} placed at {at} of {progress:?}"
        );
        let range = start..start + u64::from(bytes.length);
        assert!(
            progress.unanswered.remove(&range),
            "{range:?} answered twice: {progress:?}"
        );
    }

    fn complete(&mut self, index: usize, status: Status) {
        let progress = &mut self.messages[index];
        assert!(!progress.completed, "completed twice: {progress:?}");
        let in_order = self.rules.ordered_requests || progress.message.request.completion_fence;
        assert!(
            !in_order || index == self.completed,
            "completed out of order: {progress:?}"
        );
        // The peer answers for a tag that has failed with an operational error (5.2.6).
        let by_others = matches!(
            status,
            Status::Flushed | Status::FlushedComplete | Status::RemoteOperation
        ) || status == Status::RetryExceeded && self.rules.fails_silently;
        assert!(
            status == progress.message.status || (self.rules.may_fail && by_others),
            "{status:?} for {progress:?}"
        );
        if status == Status::Success {
            let is_send = matches!(progress.message.request.operation, Operation::Send(_));
            let done = progress.is_delivered()
                && progress.unanswered.is_empty()
                && (is_send || !progress.pending);
            assert!(done, "completed too early: {progress:?}");
            let is_flush = matches!(progress.message.request.operation, Operation::Flush(_));
            assert!(
                !is_flush || self.delivered > index,
                "flushed too early: {progress:?}"
            );
            assert!(!self.failed, "succeeded after an error: {progress:?}");
        }
        self.failed |= status != Status::Success;
        progress.completed = true;
    }

    fn arrive(&mut self, receive: u32, arrival: &Arrival) {
        let index = match (arrival.trailer, self.receives.get(&receive)) {
            (_, Some(index)) => *index,
            (Trailer::Immediate(id) | Trailer::Invalidate(id), None) => self.index(id),
            // An empty send leaves no trace, so any that fits will do.
            (Trailer::None, None) => (self.received..self.messages.len())
                .find(|index| {
                    let progress = &self.messages[*index];
                    !progress.received
                        && progress.message.arrival() == Some((ArrivalKind::Send, 0, Trailer::None))
                        && (!self.rules.private_receives || progress.rank == receive)
                })
                .expect("a receive completes only for a message"),
        };
        self.bind(index, receive);
        let in_order = self.rules.ordered_receives || self.fenced_receives.contains(&receive);
        self.require_order(index, in_order, "the receive");
        let progress = &mut self.messages[index];
        let seen = (arrival.kind, arrival.length, arrival.trailer);
        assert_eq!(Some(seen), progress.message.arrival(), "a wrong completion");
        // Responses are acknowledged without being placed if their tag has failed, or their page
        // is missing.
        let is_read = progress.unanswered.is_empty()
            || self.rules.may_fail
            || progress.faulted && progress.unserved.is_empty();
        let solicited = progress.message.request.solicited;
        assert!(
            arrival.solicited || !solicited,
            "a solicited event was lost"
        );

        assert!(!progress.received, "received twice: {progress:?}");
        assert!(
            !in_order || index == self.received,
            "received out of order: {progress:?}"
        );
        assert!(
            progress.is_delivered() && is_read && !progress.pending,
            "received too early: {progress:?}"
        );
        progress.received = true;
    }
}
