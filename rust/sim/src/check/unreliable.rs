// SPDX-License-Identifier: GPL-2.0

//! What UC promises about the requests in one direction: any may be lost, and that is no error.

use std::collections::BTreeMap;

use metaroce_transport::{Arrival, ArrivalKind, Operation, Status, Trailer};

use super::ranges::Ranges;
use super::{Message, StreamChecker};
use crate::endpoint::{Bytes, Event, Origin, Place};

/// Follows the messages of a UC queue pair in one direction.
pub struct UnreliableStream {
    first_id: u32,
    messages: Vec<Message>,
    /// Whether messages must arrive in order and at most once. RoCEv2 begins a message at any PSN,
    /// so it leaves that to the network.
    is_ordered: bool,
    /// The bytes of each message that have not been sent, and of each write not placed.
    unsent: Vec<Ranges>,
    unplaced: Vec<Ranges>,
    completed: usize,
    /// The message that was last placed in each receive, and the bytes of it that are missing.
    receives: BTreeMap<u32, (usize, Ranges)>,
    last_receive: Option<u32>,
    /// The latest message that has been delivered.
    delivered: Option<usize>,
}

fn whole(message: &Message) -> Ranges {
    Ranges::new(0..message.request.length.into())
}

impl UnreliableStream {
    /// Follows `messages`, whose ids count up from `first_id`. The ids of receives must rise.
    pub fn new(is_ordered: bool, first_id: u32, messages: &[Message]) -> Self {
        Self {
            first_id,
            messages: messages.to_vec(),
            is_ordered,
            unsent: messages.iter().map(whole).collect(),
            unplaced: messages.iter().map(whole).collect(),
            completed: 0,
            receives: BTreeMap::new(),
            last_receive: None,
            delivered: None,
        }
    }

    fn index(&self, id: u32) -> usize {
        let index = id.wrapping_sub(self.first_id) as usize;
        assert!(index < self.messages.len(), "{id} was not posted");
        index
    }

    /// Checks bytes that land at `at`, and returns their message.
    fn land(&self, at: u64, bytes: Bytes) -> usize {
        let Origin::Request(id) = bytes.origin else {
            panic!("{bytes:?} are no request's");
        };
        let index = self.index(id);
        let message = &self.messages[index];
        let start = message.range().start;
        assert_eq!(at, start + bytes.offset, "misplaced bytes of {message:?}");
        self.require_order(index, "bytes");
        index
    }

    fn require_order(&self, index: usize, what: &str) {
        assert!(
            !self.is_ordered || self.delivered < Some(index),
            "{what} of message {index} came after {:?} was delivered",
            self.delivered
        );
    }

    fn write(&mut self, at: u64, bytes: Bytes) {
        let index = self.land(at, bytes);
        let (message, unplaced) = (&self.messages[index], &mut self.unplaced[index]);
        assert!(message.is_write(), "a send hit memory");
        let is_new = unplaced.remove(&bytes.range());
        assert!(is_new || !self.is_ordered, "{bytes:?} placed twice");
        if bytes.range().end == message.request.length.into() {
            assert!(
                unplaced.is_empty(),
                "the last byte of a damaged {message:?}"
            );
            if message.arrival().is_none() {
                self.delivered = Some(index);
            }
        }
    }

    fn fill(&mut self, receive: u32, at: u64, bytes: Bytes) {
        let index = self.land(at, bytes);
        let message = &self.messages[index];
        assert!(!message.is_write(), "a write was sent");
        assert!(self.last_receive < Some(receive), "{receive} has completed");
        let (_, mut missing) = (self.receives.remove(&receive))
            .filter(|(holder, _)| *holder == index)
            .unwrap_or_else(|| (index, whole(message)));
        missing.remove(&bytes.range());
        self.receives.insert(receive, (index, missing));
    }

    fn arrive(&mut self, receive: u32, arrival: &Arrival) {
        let in_turn = self.last_receive.is_none_or(|last| receive == last + 1);
        assert!(in_turn, "receive {receive} completed out of turn");
        self.last_receive = Some(receive);

        let seen = Some((arrival.kind, arrival.length, arrival.trailer));
        let index = match (arrival.kind, arrival.length, arrival.trailer) {
            (ArrivalKind::Send, 1.., _) => {
                let (index, missing) = self.receives.remove(&receive).expect("bytes were placed");
                assert!(missing.is_empty(), "message {index} lacks {missing:?}");
                index
            }
            (_, _, Trailer::Immediate(id)) => self.index(id),
            // An empty send leaves no trace, so the first that fits will do.
            _ => (0..self.messages.len())
                .filter(|index| !self.is_ordered || self.delivered < Some(*index))
                .find(|index| self.messages[*index].arrival() == seen)
                .expect("a receive completes only for a message"),
        };
        let message = &self.messages[index];
        assert_eq!(seen, message.arrival(), "a wrong completion");
        let is_whole = !message.is_write() || self.unplaced[index].is_empty();
        assert!(is_whole, "a damaged write was delivered: {message:?}");
        self.require_order(index, "the completion");
        self.delivered = Some(index);
    }
}

impl StreamChecker for UnreliableStream {
    fn completed(&self) -> usize {
        self.completed
    }

    fn is_finished(&self) -> bool {
        self.completed == self.messages.len()
    }

    fn unfinished(&self) -> String {
        format!("{:?}", (self.completed, self.messages.get(self.completed)))
    }

    fn at_requester(&mut self, event: &Event) {
        match *event {
            Event::Sent(sent) => {
                if let Origin::Request(id) = sent.payload.origin {
                    let index = self.index(id);
                    let is_new = self.unsent[index].remove(&sent.payload.range());
                    assert!(is_new, "{:?} sent twice", sent.payload);
                }
            }
            Event::RequestDone(_, id, status) => {
                let index = self.index(id);
                assert_eq!((index, status), (self.completed, Status::Success));
                let is_local = self.messages[index].request.operation == Operation::Local;
                let is_sent = is_local || self.unsent[index].is_empty();
                assert!(is_sent, "message {index} completed before it was sent");
                self.completed += 1;
            }
            Event::Failed(_, why) => panic!("UC failed: {why:?}"),
            _ => {}
        }
    }

    fn at_responder(&mut self, event: &Event) {
        match *event {
            Event::Placed(_, Place::Memory, at, bytes) => self.write(at, bytes),
            Event::Placed(_, Place::Receive(id), at, bytes) => self.fill(id, at, bytes),
            Event::ReceiveDone(_, id, outcome) => {
                self.arrive(id, &outcome.expect("a loss is no error"));
            }
            _ => {}
        }
    }
}
