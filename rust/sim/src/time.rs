// SPDX-License-Identifier: GPL-2.0

//! Simulated time, and the queue of what is yet to happen.

use std::collections::VecDeque;

/// A time or a duration in nanoseconds.
pub type Nanos = u64;

/// One microsecond.
pub const US: Nanos = 1_000;
/// One millisecond.
pub const MS: Nanos = 1_000_000;
/// One second.
pub const SECOND: Nanos = 1_000_000_000;

/// A time in seconds.
pub fn seconds(time: Nanos) -> f64 {
    time as f64 / SECOND as f64
}

/// The bits of a time that pick a bucket within a level.
const DIGIT: u32 = 6;
const LEVELS: usize = Nanos::BITS.div_ceil(DIGIT) as usize;
/// An empty bucket keeps room for this many events.
const KEPT: usize = 256;

struct Bucket<E> {
    earliest: Nanos,
    events: VecDeque<(Nanos, E)>,
}

/// Future events, ordered by time and then by when they were scheduled, so that runs repeat.
///
/// It is a hierarchical timing wheel, so an event costs the same however many others wait. An event's
/// level is the highest digit in which its time differs from `now`, and that digit picks its bucket.
pub struct EventQueue<E> {
    /// The time of the last event that was removed.
    now: Nanos,
    buckets: Vec<Bucket<E>>,
    /// For each level, a bit for each bucket that has events.
    occupied: [u64; LEVELS],
}

impl<E> Default for EventQueue<E> {
    fn default() -> Self {
        let empty = |_| Bucket {
            earliest: Nanos::MAX,
            events: VecDeque::new(),
        };
        Self {
            now: 0,
            buckets: (0..LEVELS << DIGIT).map(empty).collect(),
            occupied: [0; LEVELS],
        }
    }
}

impl<E> EventQueue<E> {
    /// Schedules `event` for the time `at`, but not before the last one that was removed.
    pub fn push(&mut self, at: Nanos, event: E) {
        let at = at.max(self.now);
        let level = ((at ^ self.now) | 1).ilog2() / DIGIT;
        let digit = (at >> (level * DIGIT)) as u32 % (1 << DIGIT);
        self.occupied[level as usize] |= 1 << digit;
        let bucket = &mut self.buckets[((level << DIGIT) + digit) as usize];
        bucket.earliest = bucket.earliest.min(at);
        bucket.events.push_back((at, event));
    }

    /// The level and the digit of the earliest event.
    fn first(&self) -> Option<(usize, usize)> {
        let level = self.occupied.iter().position(|bits| *bits != 0)?;
        Some((level, self.occupied[level].trailing_zeros() as usize))
    }

    /// The time of the earliest event.
    pub fn next_time(&self) -> Option<Nanos> {
        let (level, digit) = self.first()?;
        Some(self.buckets[(level << DIGIT) + digit].earliest)
    }

    /// Removes the earliest event.
    pub fn pop(&mut self) -> Option<(Nanos, E)> {
        loop {
            let (level, digit) = self.first()?;
            let index = (level << DIGIT) + digit;
            let bucket = &mut self.buckets[index];
            self.now = bucket.earliest;
            if level == 0 && bucket.events.len() > 1 {
                return bucket.events.pop_front();
            }
            self.occupied[level] &= !(1 << digit);
            bucket.earliest = Nanos::MAX;
            if bucket.events.len() == 1 {
                return bucket.events.pop_front();
            }
            // They all move to lower levels, which are empty.
            let mut events = std::mem::take(&mut bucket.events);
            (events.drain(..)).for_each(|(at, event)| self.push(at, event));
            if events.capacity() <= KEPT {
                self.buckets[index].events = events;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_come_in_the_order_of_their_times_and_then_of_their_scheduling() {
        let (mut queue, mut model) = (EventQueue::default(), std::collections::BTreeSet::new());
        let (mut rng, mut now) = (fastrand::Rng::with_seed(1), 0);
        for serial in 0..100_000 {
            if rng.bool() {
                let bits = rng.u32(..44);
                let at = now + rng.u64(..1 << bits);
                queue.push(at, serial);
                model.insert((at, serial));
            } else {
                let expected = model.pop_first();
                assert_eq!(queue.next_time(), expected.map(|it| it.0));
                assert_eq!(queue.pop(), expected);
                now = expected.map_or(now, |it| it.0);
            }
        }
    }
}
