// SPDX-License-Identifier: GPL-2.0

//! Doorbell coalescing: requests posted back to back share a batch, and a lone one does not wait.
//!
//! A program that spends more time in its doorbells than between them is limited by them. After a
//! streak of such doorbells, its requests wait for a moment: each queue rings at most once, and all
//! that was posted then leaves together. A program that waits for each completion looks the same at
//! first, but posts nothing meanwhile: each such miss doubles the streak required.

use crate::{util::US, Nanos};

const SHORTEST_STREAK: u32 = 4;
const LONGEST_STREAK: u32 = 4096;

/// A doorbell that sends this many bytes has amortised its system call.
const FULL_DOORBELL: usize = 32 << 10;

/// The first wait lasts as long as two doorbells, but no longer than this or than one.
const FIRST_WAIT: Nanos = 50 * US;

/// The next is longer by a doorbell for each so many requests that it gathered, up to a number of
/// doorbells. A program thus gets the time to post again all that has completed.
const REQUESTS_PER_DOORBELL: u32 = 8;
const MOST_DOORBELLS: u32 = 16;

/// The most that a request is delayed.
const LONGEST_WAIT: Nanos = 400 * US;

/// The fewest requests posted during a wait for it to count as a hit.
const MIN_BATCH: u32 = 8;

/// Decides which doorbells of one CPU wait, whichever queues they are for.
#[derive(Debug, Default)]
pub struct DoorbellCoalescer {
    /// When the last doorbell or wait began.
    began: Nanos,
    /// When the last doorbell that did not wait returned, and how long it took.
    returned: Nanos,
    cost: Nanos,
    streak: u32,
    /// The streak that starts a wait. Zero means [`SHORTEST_STREAK`].
    required: u32,
    /// The last wait was a hit, so a doorbell before this time starts another.
    repeat_until: Nanos,
    /// The requests that it gathered.
    posted: u32,
    wait: Option<Nanos>,
}

impl DoorbellCoalescer {
    /// Notes a doorbell. Returns the end of the wait that it joins, or else it must be
    /// [`served`](Self::served) now.
    #[inline]
    pub fn doorbell(&mut self, now: Nanos) -> Option<Nanos> {
        if self.wait.is_some() {
            return self.wait;
        }
        self.began = now;
        self.streak = match now.saturating_sub(self.returned) < self.cost {
            true => self.streak.saturating_add(1),
            false => 0,
        };
        let repeats = now < self.repeat_until;
        if repeats || self.streak >= self.required.max(SHORTEST_STREAK) {
            let first = self.cost.saturating_mul(2).min(self.cost.max(FIRST_WAIT));
            let gathered = if repeats { self.posted } else { 0 };
            let doorbells = (gathered / REQUESTS_PER_DOORBELL).min(MOST_DOORBELLS);
            let wait = first.saturating_add(self.cost.saturating_mul(doorbells.into()));
            self.wait = Some(now.saturating_add(wait.min(LONGEST_WAIT)));
        }
        self.wait
    }

    /// Notes that a doorbell returns to the program, having sent that many `bytes`.
    #[inline]
    pub fn served(&mut self, now: Nanos, bytes: usize) {
        self.returned = now;
        let cost = now.saturating_sub(self.began);
        // A read's doorbell sends little, and is slow if its response comes back within it.
        self.cost = match bytes < FULL_DOORBELL && cost < LONGEST_WAIT {
            true => cost,
            false => 0,
        };
    }

    /// Until when the doorbells wait, if they do.
    #[inline]
    pub fn wait(&self) -> Option<Nanos> {
        self.wait
    }

    /// Ends the wait. Its queues must then be polled, and the outcome given to
    /// [`waited`](Self::waited).
    pub fn end_wait(&mut self) {
        (self.streak, self.repeat_until, self.wait) = (0, 0, None);
    }

    /// Notes that the requests `posted` during a wait have been sent. Returns whether it was a hit,
    /// in which case the same queues are likely to ring in the next.
    pub fn waited(&mut self, now: Nanos, posted: u32) -> bool {
        if posted >= MIN_BATCH {
            // Their acks and completions take about as long again as they did.
            let patience = now.saturating_sub(self.began).saturating_mul(4);
            (self.required, self.repeat_until) = (0, now.saturating_add(patience));
            self.posted = posted;
        } else {
            let doubled = self.required.max(SHORTEST_STREAK).saturating_mul(2);
            self.required = doubled.min(LONGEST_STREAK);
        }
        posted >= MIN_BATCH
    }
}

#[cfg(test)]
#[allow(clippy::arithmetic_side_effects)]
mod tests {
    use super::*;
    use crate::util::MS;

    const COST: Nanos = 10 * US;

    /// Rings every `gap` after a return, and counts the doorbells that are served before one waits.
    fn served(it: &mut DoorbellCoalescer, now: &mut Nanos, gap: Nanos, bytes: usize) -> usize {
        let ring = |_: &u32| {
            *now += gap;
            let is_served = it.doorbell(*now).is_none();
            if is_served {
                *now += COST;
                it.served(*now, bytes);
            }
            is_served
        };
        (0..100).take_while(ring).count()
    }

    /// Lets the wait end, and returns its length.
    fn finish(it: &mut DoorbellCoalescer, now: &mut Nanos, posted: u32) -> Nanos {
        let began = core::mem::replace(now, it.wait().unwrap_or(0));
        it.end_wait();
        it.waited(*now, posted);
        *now - began
    }

    #[test]
    fn sparse_or_full_doorbells_never_wait() {
        let (it, now) = (&mut DoorbellCoalescer::default(), &mut 0);
        assert_eq!(served(it, now, COST, 64), 100);
        assert_eq!(served(it, &mut (*now + MS), US, FULL_DOORBELL), 100);
    }

    #[test]
    fn slow_doorbells_never_wait() {
        let it = &mut DoorbellCoalescer::default();
        for began in (0..100).map(|doorbell| doorbell * MS) {
            assert_eq!(it.doorbell(began), None);
            it.served(began + MS - US, 64);
        }
    }

    #[test]
    fn hit_repeats_the_wait_only_while_the_program_goes_on() {
        let (it, now) = (&mut DoorbellCoalescer::default(), &mut 0);
        assert_eq!(served(it, now, US, 64), 4);
        assert_eq!(finish(it, now, MIN_BATCH), 2 * COST);
        assert_eq!(served(it, now, US, 64), 0);
        assert_eq!(finish(it, now, 1000), 3 * COST);
        assert_eq!(served(it, now, US, 64), 0);
        assert_eq!(finish(it, now, MIN_BATCH), 18 * COST);
        assert_eq!(it.doorbell(*now + MS), None);
    }

    #[test]
    fn each_miss_doubles_the_streak() {
        let (it, now) = (&mut DoorbellCoalescer::default(), &mut 0);
        for streak in [4, 8, 16, 32] {
            assert_eq!(served(it, now, US, 64), streak);
            finish(it, now, 1);
        }
    }
}
