// SPDX-License-Identifier: GPL-2.0

//! A sender's IVs.

use super::LONGEST_LOOKBACK;
use crate::util::{Nanos, MS};
use core::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// How many marks a stream keeps, and the least time between two. A busy stream can vouch for the
/// packets of their product.
const MARKS: usize = 16;
const MARK_INTERVAL: Nanos = 64 * MS;

/// Gives out the stream numbers of one SPI, each once.
pub struct StreamNumbers {
    first: u32,
    taken: AtomicU64,
}

impl StreamNumbers {
    /// Starts at a `random` number.
    pub fn new(random: u32) -> Self {
        Self {
            first: random,
            taken: AtomicU64::new(0),
        }
    }

    /// Starts a stream at a `random` sequence number, unless every stream number has been used.
    pub fn start(&self, random: u32) -> Option<Stream> {
        let index = u32::try_from(self.taken.fetch_add(1, Relaxed)).ok()?;
        Some(Stream {
            number: self.first.wrapping_add(index),
            next: random >> 1,
            marks: [None; MARKS],
            used: 0,
            first_nonce: None,
        })
    }

    /// Whether it is time for another SPI.
    pub fn is_running_out(&self) -> bool {
        self.taken.load(Relaxed) > u64::from(u32::MAX / 2)
    }
}

/// The IVs of the packets from one address to another.
pub struct Stream {
    number: u32,
    next: u32,
    /// Times, each with the first sequence number that was taken then. The newest is first.
    marks: [Option<(Nanos, u32)>; MARKS],
    used: Nanos,
    /// That of the first challenge that it has answered.
    first_nonce: Option<[u8; 16]>,
}

impl Stream {
    /// The upper half of its IVs.
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// When it last gave out sequence numbers.
    pub fn used(&self) -> Nanos {
        self.used
    }

    /// Gives out `count` sequence numbers. They never wrap: if too few remain, start another stream.
    #[inline]
    pub fn take(&mut self, count: u32, now: Nanos) -> Option<Range<u32>> {
        let taken = self.next..self.next.checked_add(count)?;
        let [newest, ..] = self.marks;
        if newest.is_none_or(|(time, _)| now.saturating_sub(time) >= MARK_INTERVAL) {
            let mut mark = Some((now, taken.start));
            for older in &mut self.marks {
                core::mem::swap(older, &mut mark);
            }
        }
        (self.next, self.used) = (taken.end, now);
        Some(taken)
    }

    /// The answer to a challenge: a sequence number from which on all were taken in the last
    /// `lookback`, or will be later.
    ///
    /// Nobody has taken a packet before the first answer, so that one can look further back.
    pub fn floor(&mut self, nonce: [u8; 16], lookback: Nanos, now: Nanos) -> u32 {
        let is_first = *self.first_nonce.get_or_insert(nonce) == nonce;
        let lookback = if is_first { LONGEST_LOOKBACK } else { lookback };
        let marks = self.marks.iter().flatten();
        let recent = marks.take_while(|(time, _)| now.saturating_sub(*time) < lookback);
        recent.last().map_or(self.next, |&(_, first)| first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stream_numbers_do_not_come_round() {
        let numbers = StreamNumbers::new(7);
        assert!(!numbers.is_running_out());
        numbers.taken.store(u32::MAX.into(), Relaxed);
        assert!(numbers.is_running_out());
        assert_eq!(numbers.start(0).map(|it| it.number()), Some(6));
        assert!(numbers.start(0).is_none());
    }
}
