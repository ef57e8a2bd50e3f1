// SPDX-License-Identifier: GPL-2.0

//! Doorbell coalescing: requests posted back to back share a batch, and a lone one does not wait.
//!
//! A program that spends more time in its doorbells than between them is limited by them. After a
//! streak of such doorbells they are suppressed for a moment, so that it posts with no system call,
//! and a timer then sends all that it has posted. A program that waits for each completion looks
//! the same at first, but posts nothing meanwhile: each such miss doubles the streak required.

use crate::{util::US, Nanos};

const SHORTEST_STREAK: u32 = 4;
const LONGEST_STREAK: u32 = 4096;

/// A doorbell slower than this moved enough data to amortise its system call.
const SLOWEST_DOORBELL: Nanos = 400 * US;

/// The most that a request is delayed.
const LONGEST_WAIT: Nanos = 50 * US;

/// The fewest requests posted during a wait for it to count as a hit.
const MIN_BATCH: u32 = 8;

/// Decides when the doorbells of a queue pair are suppressed.
#[derive(Debug, Default)]
pub struct DoorbellCoalescer {
    /// When the last doorbell began.
    began: Nanos,
    streak: u32,
    /// The streak that starts a wait. Zero means [`SHORTEST_STREAK`].
    required: u32,
    /// The last wait was a hit, so the next doorbell starts another.
    repeat: bool,
    wait: Option<(u8, Nanos)>,
}

impl DoorbellCoalescer {
    /// Notes a doorbell. The one before it returned to the program at `returned`.
    #[inline]
    pub fn doorbell(&mut self, tag: u8, now: Nanos, returned: Nanos) {
        let cost = returned.saturating_sub(core::mem::replace(&mut self.began, now));
        let dominates = now.saturating_sub(returned) < cost && cost < SLOWEST_DOORBELL;
        self.streak = if dominates {
            self.streak.saturating_add(1)
        } else {
            0
        };
        if (self.repeat || self.streak >= self.required.max(SHORTEST_STREAK)) && self.wait.is_none()
        {
            // The program resumes only when this doorbell returns, so add its likely cost.
            let cost = cost.min(SLOWEST_DOORBELL);
            let wait = cost.saturating_add(cost.saturating_mul(2).min(LONGEST_WAIT));
            self.wait = Some((tag, now.saturating_add(wait)));
        }
    }

    /// The tag whose doorbells are suppressed, and until when.
    #[inline]
    pub fn wait(&self) -> Option<(u8, Nanos)> {
        self.wait
    }

    /// Ends the wait, during which `posted` requests were posted.
    pub fn end_wait(&mut self, posted: u32) {
        self.repeat = posted >= MIN_BATCH;
        let doubled = self.required.max(SHORTEST_STREAK).saturating_mul(2);
        self.required = if self.repeat {
            0
        } else {
            doubled.min(LONGEST_STREAK)
        };
        (self.streak, self.wait) = (0, None);
    }
}
