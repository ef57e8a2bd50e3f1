// SPDX-License-Identifier: GPL-2.0

//! How a receiver learns which packets of an unknown stream cannot be replays.
//!
//! The receiver knows for how long it has remembered every packet that it took. It asks the sender
//! which of the stream's packets are younger than that. The answer is made after the question, which
//! a nonce proves, so delays only make it stricter. Both ends measure durations, and no clocks need
//! to agree. The sender keeps nothing for each receiver, so a multicast group may have any number.

use super::Question;
use crate::{
    util::{Nanos, MS, US},
    Address,
};

/// The oldest packets that a receiver asks for. It may forget a stream that has been idle for longer.
pub const LONGEST_LOOKBACK: Nanos = 2000 * MS;

/// How long a challenge waits for its answer.
const LIFETIME: Nanos = 2000 * MS;

/// The first wait before it is sent again, and the longest.
const FIRST_WAIT: Nanos = 10 * MS;
const LONGEST_WAIT: Nanos = 160 * MS;

/// A stream, with the addresses that its packets have or claim to have.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct StreamId {
    /// The upper half of its IVs.
    pub number: u32,
    /// Its sender's SPI.
    pub spi: u32,
    /// The address that it comes from.
    pub source: Address,
    /// The address or the group that it goes to.
    pub destination: Address,
}

/// A receiver's wait for an answer.
pub struct Challenge {
    nonce: [u8; 16],
    lookback_us: u32,
    expiry: Nanos,
    due: Nanos,
    wait: Nanos,
}

impl Challenge {
    /// One that is due `now`, from a receiver that has forgotten nothing recent `since` that time.
    pub fn new(nonce: [u8; 16], since: Nanos, now: Nanos) -> Self {
        // The sender's clock may run slower.
        let remembered = (now.saturating_sub(since) / 8).saturating_mul(7);
        Self {
            nonce,
            lookback_us: (remembered.min(LONGEST_LOOKBACK) / US) as u32,
            expiry: now.saturating_add(LIFETIME),
            due: now,
            wait: FIRST_WAIT,
        }
    }

    /// If it is time to send it, what it asks about `stream`, and the lookback in microseconds.
    pub fn poll(&mut self, stream: StreamId, now: Nanos) -> Option<(Question, u32)> {
        if now < self.due {
            return None;
        }
        self.due = now.saturating_add(self.wait);
        self.wait = self.wait.saturating_mul(2).min(LONGEST_WAIT);
        let nonce = self.nonce;
        Some((Question { nonce, stream }, self.lookback_us))
    }

    /// Whether it has been due before.
    pub fn was_sent(&self) -> bool {
        self.wait != FIRST_WAIT
    }

    /// When it is next to be sent.
    pub fn due(&self) -> Nanos {
        self.due
    }

    /// Whether to give up.
    pub fn has_expired(&self, now: Nanos) -> bool {
        now >= self.expiry
    }

    /// Whether an answer that repeats `question` was made after this challenge.
    pub fn asked(&self, question: &Question) -> bool {
        question.nonce == self.nonce
    }
}
