// SPDX-License-Identifier: GPL-2.0

//! Simulated time, and the queue of what is yet to happen.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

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

/// Future events, ordered by time and then by when they were scheduled, so that runs repeat.
pub struct EventQueue<E> {
    /// Time, serial number and slot. Events stay out of the heap because they can be large.
    order: BinaryHeap<Reverse<(Nanos, u64, usize)>>,
    slots: Vec<Option<E>>,
    free: Vec<usize>,
    serial: u64,
}

impl<E> Default for EventQueue<E> {
    fn default() -> Self {
        Self {
            order: BinaryHeap::new(),
            slots: Vec::new(),
            free: Vec::new(),
            serial: 0,
        }
    }
}

impl<E> EventQueue<E> {
    /// Schedules `event` for the time `at`.
    pub fn push(&mut self, at: Nanos, event: E) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(event);
        self.serial += 1;
        self.order.push(Reverse((at, self.serial, slot)));
    }

    /// The time of the earliest event.
    pub fn next_time(&self) -> Option<Nanos> {
        self.order.peek().map(|&Reverse((at, ..))| at)
    }

    /// Removes the earliest event.
    pub fn pop(&mut self) -> Option<(Nanos, E)> {
        let Reverse((at, _, slot)) = self.order.pop()?;
        self.free.push(slot);
        Some((at, self.slots[slot].take()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn simultaneous_events_keep_their_order() {
        let mut agenda = EventQueue::default();
        for (at, name) in [(5, 'c'), (1, 'a'), (5, 'd'), (1, 'b')] {
            agenda.push(at, name);
        }
        let names: String = std::iter::from_fn(|| agenda.pop()).map(|e| e.1).collect();
        assert_eq!(names, "abcd");
    }
}
