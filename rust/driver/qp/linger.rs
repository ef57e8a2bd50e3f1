// SPDX-License-Identifier: GPL-2.0

//! Lets requests that come back to back share a batch, without delaying one that comes alone.
//!
//! A program that spends more time in its doorbells than between them is limited by them. After a
//! streak of such doorbells its ring is left awake for a moment, so that it posts with no system
//! call, and a timer then sends all that has gathered. A program that waits for each completion
//! looks the same at first, but gathers nothing: each such failure doubles the streak required.

use metaroce_transport::Nanos;

const SHORTEST_STREAK: u32 = 4;
const LONGEST_STREAK: u32 = 4096;

/// A doorbell that takes longer than this has moved enough data to pay for itself.
const SLOWEST_DOORBELL: Nanos = 400_000;

/// The most that a request is delayed.
const LONGEST_WAIT: Nanos = 50_000;

/// The requests that make a wait worth while.
const WORTH_WHILE: u32 = 8;

pub(super) struct Linger {
    /// When the last doorbell began.
    began: Nanos,
    streak: u32,
    required: u32,
    /// The last wait was worth while, so the next doorbell starts another.
    primed: bool,
    /// The tag whose ring is awake, and until when.
    wait: Option<(u8, Nanos)>,
}

impl Linger {
    pub(super) const fn new() -> Self {
        Self {
            began: 0,
            streak: 0,
            required: SHORTEST_STREAK,
            primed: false,
            wait: None,
        }
    }

    /// Notes a doorbell. The one before it returned to the program at `returned`.
    #[inline]
    pub(super) fn rang(&mut self, tag: u8, now: Nanos, returned: Nanos) {
        let cost = returned.saturating_sub(core::mem::replace(&mut self.began, now));
        let hurried = now.saturating_sub(returned) < cost && cost < SLOWEST_DOORBELL;
        self.streak = if hurried {
            self.streak.saturating_add(1)
        } else {
            0
        };
        if (self.primed || self.streak >= self.required) && self.wait.is_none() {
            // The program runs again only once this doorbell, too, has cost its time.
            let cost = cost.min(SLOWEST_DOORBELL);
            self.wait = Some((tag, now.saturating_add(cost + (2 * cost).min(LONGEST_WAIT))));
        }
    }

    /// The tag whose ring is to stay awake, and until when.
    #[inline]
    pub(super) fn wait(&self) -> Option<(u8, Nanos)> {
        self.wait
    }

    /// Ends the wait, during which `gathered` requests were posted.
    pub(super) fn end(&mut self, gathered: u32) {
        let primed = gathered >= WORTH_WHILE;
        let required = if primed {
            SHORTEST_STREAK
        } else {
            self.required * 2
        };
        *self = Self {
            began: self.began,
            required: required.min(LONGEST_STREAK),
            primed,
            ..Self::new()
        };
    }
}
