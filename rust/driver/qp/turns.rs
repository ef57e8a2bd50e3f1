// SPDX-License-Identifier: GPL-2.0

//! Turns to send, for a device with many busy connections (spec 7.2).
//!
//! A window is at least one packet, so thousands of connections overflow any queue that they
//! share, whatever their congestion control does. They therefore take turns: only [`SEATS`] have
//! new data in flight, and each gives up its seat after a quantum if others wait. Retransmissions
//! and acks never wait. While a device has no more connections than seats, nothing here is written.

use super::QueuePairs;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        rcu, //
    }, //
};
use metaroce_abstractions::{
    alloc,
    new_bh_lock,
    sync::BhLock, //
};
use metaroce_transport::Nanos;

const SEATS: u32 = 48;

/// The new packets of a turn: 64 KiB at the largest common MTU.
const QUANTUM: u32 = 16;

/// After this time a connection gives up its seat even if its packets are still unanswered.
const LONGEST_TURN: Nanos = 250_000_000;

const AWAY: u32 = 0;
const WAITING: u32 = 1;
const SEATED: u32 = 2;

/// Where a queue pair stands. It changes only under the lock of the [`Line`].
pub(super) struct Place(Atomic<u32>);

impl Place {
    pub(super) fn new() -> Self {
        Self(Atomic::new(AWAY))
    }
}

/// The numbers of the queue pairs that wait. Some may have left since they came.
#[derive(Default)]
struct Line {
    /// Newest last.
    arrivals: KVec<u32>,
    /// Oldest last.
    front: KVec<u32>,
    seated: u32,
}

impl Line {
    fn pop(&mut self) -> Option<u32> {
        if self.front.is_empty() {
            core::mem::swap(&mut self.front, &mut self.arrivals);
            self.front.reverse();
        }
        self.front.pop()
    }
}

/// The seats of a device.
#[pin_data]
pub(super) struct Turns {
    connections: Atomic<u32>,
    /// The queue pairs whose place is [`WAITING`].
    waiting: Atomic<u32>,
    #[pin]
    line: BhLock<Line>,
}

impl Turns {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            connections: Atomic::new(0),
            waiting: Atomic::new(0),
            line <- new_bh_lock!(Line::default()),
        })
    }

    pub(super) fn connections(&self) -> u32 {
        self.connections.load(Relaxed)
    }

    /// Takes a seat, or else a place in the line. Tells whether it was a seat.
    fn join(&self, number: u32, place: &Place) -> bool {
        let mut line = self.line.lock();
        // With no memory to wait in, an extra seat is the lesser evil.
        let seated = line.seated < SEATS || line.arrivals.push(number, alloc::atomic()).is_err();
        if seated {
            line.seated += 1;
        } else {
            self.waiting.add(1, Relaxed);
        }
        place
            .0
            .store(if seated { SEATED } else { WAITING }, Relaxed);
        seated
    }

    /// Gives up a place in the line, or passes a seat on.
    fn leave(&self, qps: &QueuePairs, place: &Place) {
        let mut line = self.line.lock();
        match place.0.xchg(AWAY, Relaxed) {
            SEATED => line.seated -= 1,
            WAITING => self.waiting.add(u32::MAX, Relaxed),
            _ => {}
        }
        let rcu = rcu::read_lock();
        while line.seated < SEATS {
            let Some(number) = line.pop() else { break };
            let Some(next) = qps.table.get(number, &rcu) else {
                continue;
            };
            if next.place.0.cmpxchg(WAITING, SEATED, Relaxed).is_ok() {
                self.waiting.add(u32::MAX, Relaxed);
                line.seated += 1;
                next.kick();
            }
        }
    }
}

/// What a connection did with its allowance.
pub(super) struct Progress {
    /// The new packets that it sent.
    pub(super) sent: u32,
    /// Whether it would have sent more.
    pub(super) wants_more: bool,
}

/// A connection's own record of its turn.
pub(super) struct Turn {
    /// The new packets that it may still send.
    credit: u32,
    /// When the seat must be given up. Unset until the connection has seen that it has one.
    end: Option<Nanos>,
}

impl Turn {
    /// Counts a connection until [`Self::retire`].
    pub(super) fn enrol(qps: &QueuePairs) -> Self {
        qps.turns.connections.add(1, Relaxed);
        Self {
            credit: 0,
            end: None,
        }
    }

    pub(super) fn retire(&self, qps: &QueuePairs, place: &Place) {
        qps.turns.connections.add(u32::MAX, Relaxed);
        qps.turns.leave(qps, place);
    }

    /// The new packets that the connection may send now.
    #[inline]
    pub(super) fn allowance(&mut self, qps: &QueuePairs, place: &Place, now: Nanos) -> u32 {
        match place.0.load(Relaxed) {
            AWAY if qps.turns.connections.load(Relaxed) <= SEATS => u32::MAX,
            SEATED if qps.turns.waiting.load(Relaxed) == 0 => {
                self.begin(now);
                u32::MAX
            }
            SEATED => {
                if self.end.is_none() {
                    self.begin(now);
                }
                self.credit
            }
            _ => 0,
        }
    }

    fn begin(&mut self, now: Nanos) {
        *self = Self {
            credit: QUANTUM,
            end: Some(now.saturating_add(LONGEST_TURN)),
        };
    }

    /// Accounts for what the connection did with [`Self::allowance`], and tells whether it may send
    /// more now. One that has joined the line is kicked when its turn comes.
    #[inline]
    pub(super) fn settle(
        &mut self,
        qps: &QueuePairs,
        (number, place): (u32, &Place),
        progress: Progress,
        in_flight: impl FnOnce() -> u32,
        now: Nanos,
    ) -> bool {
        let turns = &qps.turns;
        if let Some(end) = self.end {
            if turns.waiting.load(Relaxed) != 0 {
                self.credit = self.credit.saturating_sub(progress.sent);
            }
            if progress.wants_more && self.credit != 0 {
                return true;
            }
            if now < end && in_flight() != 0 {
                return false;
            }
            self.end = None;
            turns.leave(qps, place);
        }
        progress.wants_more
            && place.0.load(Relaxed) == AWAY
            && (turns.connections.load(Relaxed) <= SEATS || turns.join(number, place))
    }
}
