// SPDX-License-Identifier: GPL-2.0

//! Peers' streams. Each is challenged, then confirmed, and at last forgotten.

use super::{
    packets::{
        Arrival,
        Budget,
        Packet, //
    },
    reports::Reports,
    session::{
        idle_limit,
        MAX_STREAMS, //
    },
    table::Table, //
};
use crate::counters::Counters;
use core::mem;
use kernel::prelude::*;
use metaroce_abstractions::{
    alloc,
    random, //
};
use metaroce_transport::{
    psp::{Challenge, Message, Question, StreamId, Window, WINDOW_WORDS},
    Counter, Nanos,
};

/// Decrypted packets, by sequence number.
pub(super) type Held = Table<u32, Packet>;

/// A stream that waits for its sender's answer. Anyone who has recorded a packet can make one, with
/// any addresses, so it takes no confirmed stream's place.
struct Challenged {
    challenge: Challenge,
    /// That of its latest packet, whose way back is the most likely to work.
    arrival: Arrival,
    held: Held,
}

struct Confirmed {
    window: Window<KVec<u64>>,
    used: Nanos,
    /// Present while held packets are being delivered, so that later ones do not overtake them.
    held: Option<Held>,
}

/// An authentic packet.
pub(super) struct Candidate<'a> {
    pub(super) stream: StreamId,
    pub(super) sequence: u32,
    pub(super) arrival: &'a Arrival,
    pub(super) bytes: &'a [u8],
}

impl Candidate<'_> {
    #[cold]
    fn hold(&self, held: &mut Held, budget: &Budget) -> Result<(), Counter> {
        if held.get_mut(&self.sequence).is_some() {
            return Err(Counter::DropReplay);
        }
        let packet = budget.packet(self.arrival, self.bytes.len());
        let mut packet = packet.ok_or(Counter::DropPspLimit)?;
        packet.bytes.copy_from_slice(self.bytes);
        held.insert(self.sequence, packet)
            .ok_or(Counter::DropPspLimit)
    }
}

/// What is to become of a [`Candidate`].
pub(super) enum Verdict {
    Deliver,
    /// It was held, or else dropped.
    Wait(Result<(), Counter>),
    /// The same, and a challenge is due.
    Challenge(Result<(), Counter>),
    Replay,
}

#[derive(Default)]
pub(super) struct Inbound {
    challenged: Table<StreamId, Challenged>,
    confirmed: Table<StreamId, Confirmed>,
}

impl Inbound {
    /// Judges `packet` for a session that began at `since`.
    #[inline]
    pub(super) fn admit(
        &mut self,
        packet: &Candidate<'_>,
        budget: &Budget,
        (since, now): (Nanos, Nanos),
    ) -> Verdict {
        let Some(stream) = self.confirmed.get_mut(&packet.stream) else {
            return self.challenge(packet, budget, (since, now));
        };
        if let Some(held) = &mut stream.held {
            return Verdict::Wait(packet.hold(held, budget));
        }
        if !stream.window.admit(packet.sequence) {
            return Verdict::Replay;
        }
        stream.used = now;
        Verdict::Deliver
    }

    #[cold]
    fn challenge(
        &mut self,
        packet: &Candidate<'_>,
        budget: &Budget,
        (since, now): (Nanos, Nanos),
    ) -> Verdict {
        if let Some(stream) = self.challenged.get_mut(&packet.stream) {
            stream.arrival = *packet.arrival;
            return Verdict::Wait(packet.hold(&mut stream.held, budget));
        }
        let mut stream = Challenged {
            challenge: Challenge::new(random::bytes(), since, now),
            arrival: *packet.arrival,
            held: Held::default(),
        };
        let outcome = packet.hold(&mut stream.held, budget);
        let has_room = self.challenged.len() < MAX_STREAMS;
        match has_room.then(|| self.challenged.insert(packet.stream, stream)) {
            Some(Some(())) => Verdict::Challenge(outcome),
            _ => Verdict::Wait(Err(Counter::DropPspLimit)),
        }
    }

    /// Takes in an answer. If that succeeds, the caller must [release](Self::release) the stream.
    pub(super) fn confirm(
        &mut self,
        question: &Question,
        floor: u32,
        now: Nanos,
    ) -> Result<(), Counter> {
        let id = question.stream;
        let asked = (self.challenged.get_mut(&id)).is_some_and(|it| it.challenge.asked(question));
        if !asked {
            return Err(Counter::DropControl);
        }
        if self.confirmed.len() >= MAX_STREAMS {
            return Err(Counter::DropPspLimit);
        }
        let words = KVec::from_elem(0, WINDOW_WORDS, alloc::atomic());
        let stream = Confirmed {
            window: Window::new(floor, words.or(Err(Counter::DropPspLimit))?),
            used: now,
            held: None,
        };
        (self.confirmed.insert(id, stream)).ok_or(Counter::DropPspLimit)?;
        if let Some(stream) = self.confirmed.get_mut(&id) {
            stream.held = self.challenged.remove(&id).map(|it| it.held);
        }
        Ok(())
    }

    /// Takes out the held packets of a confirmed stream that are no replays. The stream goes on
    /// holding new ones, unless it has none now or this `is_last`.
    pub(super) fn release(
        &mut self,
        id: &StreamId,
        is_last: bool,
        counters: &Counters,
    ) -> Option<Held> {
        let stream = self.confirmed.get_mut(id)?;
        let mut held = mem::take(stream.held.as_mut()?);
        let count = held.len();
        if is_last || count == 0 {
            stream.held = None;
        }
        held.retain(|&sequence, _| stream.window.admit(sequence));
        counters.add(Counter::DropReplay, (count - held.len()) as u64);
        Some(held).filter(|_| count != 0)
    }

    /// Has `send` send the challenges that are due, and gives up on the old. Returns when the next is.
    pub(super) fn poll(
        &mut self,
        now: Nanos,
        counters: &Counters,
        reports: &Reports,
        mut send: impl FnMut(&Arrival, Message),
    ) -> Nanos {
        let mut next = Nanos::MAX;
        self.challenged.retain(|&id, stream| {
            if stream.challenge.has_expired(now) {
                counters.add(Counter::DropUnconfirmed, stream.held.len() as u64);
                return false;
            }
            let is_first = !stream.challenge.was_sent();
            let due = stream.challenge.poll(id, now);
            if let Some((question, lookback)) = due.filter(|_| is_first || reports.may_notify()) {
                counters.inc(Counter::PspChallenges);
                send(&stream.arrival, Message::Challenge(question, lookback));
            }
            next = next.min(stream.challenge.due());
            true
        });
        next
    }

    /// Forgets the streams that have long been idle.
    pub(super) fn sweep(&mut self, now: Nanos) {
        let limit = idle_limit(self.confirmed.len(), MAX_STREAMS);
        (self.confirmed).retain(|_, stream| now.saturating_sub(stream.used) < limit);
    }
}
