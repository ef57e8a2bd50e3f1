// SPDX-License-Identifier: GPL-2.0

//! TIME-WAIT: what is kept of a connection that has ended, so that its last acks can be repeated and
//! its number is not given out while its packets may still arrive.

use crate::{
    util::{lengthen, Ring, MS},
    Address, Allocator, Nanos, Platform, Serial,
};

/// How long an entry is kept: four times as long as a peer retries by default.
pub const TIME_WAIT: Nanos = 8000 * MS;

/// The most entries. Beyond that, the oldest goes early.
const CAPACITY: u32 = 1 << 14;

const BUCKETS: usize = 256;

/// One queue pair that is reset over and over must not make every lookup long.
const LONGEST_CHAIN: usize = 4 * CAPACITY as usize / BUCKETS;

/// A connection that has ended.
pub(crate) struct Closed<P: Platform> {
    pub(crate) local_qp: u32,
    pub(crate) remote_qp: u32,
    pub(crate) connection_id: u8,
    /// No later connection can have these numbers, so its packets are known by them alone.
    pub(crate) destroyed: bool,
    pub(crate) addresses: P::Array<Address>,
    /// The next sequence number that each flow expected.
    pub(crate) flows: P::Array<Serial>,
    /// Each tag, and the last message that it delivered.
    pub(crate) tags: P::Array<(u8, Serial)>,
}

struct Entry<P: Platform> {
    closed: Closed<P>,
    expiry: Nanos,
    /// The index of the entry before it in its bucket.
    previous: Option<u32>,
}

/// The connections of a device that have ended lately, in a hash table by queue pair number.
pub struct TimeWait<P: Platform> {
    /// Oldest first. A chain ends where it leaves this queue.
    entries: Ring<P, Entry<P>>,
    /// The index of each bucket's newest entry.
    buckets: P::Array<Option<u32>>,
}

impl<P: Platform> Default for TimeWait<P> {
    fn default() -> Self {
        Self {
            entries: Ring::default(),
            buckets: Default::default(),
        }
    }
}

impl<P: Platform> TimeWait<P> {
    /// Whether a new queue pair must not have this number.
    pub fn reserves(&self, qp_num: u32, now: Nanos) -> bool {
        self.of(qp_num, now).next().is_some()
    }

    /// Frees the entries whose time is over. A host calls this [`TIME_WAIT`] after the last reset.
    pub fn expire(&mut self, now: Nanos) {
        while self
            .entries
            .front()
            .is_some_and(|entry| entry.expiry <= now)
        {
            self.entries.pop();
        }
        if self.entries.is_empty() {
            *self = Self::default();
        }
    }

    /// The connections that `qp_num` has had, newest first.
    pub(crate) fn of(&self, qp_num: u32, now: Nanos) -> impl Iterator<Item = &Closed<P>> {
        let newest = self
            .buckets
            .get(qp_num as usize % BUCKETS)
            .copied()
            .flatten();
        core::iter::successors(newest.and_then(|index| self.entries.get(index)), |entry| {
            self.entries.get(entry.previous?)
        })
        .take(LONGEST_CHAIN)
        .take_while(move |entry| now < entry.expiry)
        .map(|entry| &entry.closed)
        .filter(move |closed| closed.local_qp == qp_num)
    }

    /// Adds a connection, if memory allows.
    pub(crate) fn insert(
        &mut self,
        host: &mut impl Allocator<P>,
        now: Nanos,
        closed: Closed<P>,
    ) -> Option<()> {
        self.expire(now);
        lengthen(host, &mut self.buckets, BUCKETS)?;
        if self.entries.len() >= CAPACITY || !self.entries.reserve_one(host) {
            self.entries.front()?;
            self.entries.pop();
        }
        let bucket = self.buckets.get_mut(closed.local_qp as usize % BUCKETS)?;
        let previous = bucket.replace(self.entries.end());
        self.entries.push(Entry {
            closed,
            expiry: now.saturating_add(TIME_WAIT),
            previous,
        });
        Some(())
    }
}
