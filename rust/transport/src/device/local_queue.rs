// SPDX-License-Identifier: GPL-2.0

//! Backpressure for a sender that has no acks to pace it, as TCP's small queues do it.

use super::LOCAL_QUEUE_POLL;
use crate::{util::MS, Nanos};

/// The bounds of the limit, in bytes. The least is one GSO batch.
const MIN_LIMIT: u32 = 64 << 10;
const MAX_LIMIT: u32 = 1 << 20;

/// A queue that stands still for this long is taken for an outage.
const STALL: Nanos = 1000 * MS;

/// What a sender may do.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Room {
    /// Send this many bytes, which are at least a full packet.
    Bytes(u32),
    /// Ask again at this time.
    Wait(Nanos),
    /// Discard what it has, which would otherwise arrive late.
    Stalled,
}

/// A wait for the queue to drain.
#[derive(Clone, Copy, Debug)]
struct Wait {
    until: Nanos,
    /// The backlog, and since when it has been the same.
    backlog: u32,
    since: Nanos,
}

/// Limits a sender's bytes in this host's queues to about what leaves in a millisecond.
#[derive(Debug)]
pub(crate) struct LocalQueue {
    limit: u32,
    /// Whether the sender used up its latest room.
    was_filled: bool,
    wait: Option<Wait>,
}

impl Default for LocalQueue {
    fn default() -> Self {
        Self {
            limit: MIN_LIMIT,
            was_filled: false,
            wait: None,
        }
    }
}

impl LocalQueue {
    /// Judges a [`backlog`](crate::Transmission::backlog). Ask once for each call of the engine,
    /// since the host may queue the packets only afterwards.
    #[inline]
    pub(crate) fn room(&mut self, now: Nanos, backlog: u32) -> Room {
        if backlog == 0 && self.was_filled {
            self.limit = self.limit.saturating_mul(2).min(MAX_LIMIT);
        }
        let room = self.limit.saturating_sub(backlog);
        if room < self.limit / 4 {
            return self.wait(now, backlog);
        }
        (self.was_filled, self.wait) = (false, None);
        Room::Bytes(room)
    }

    /// Notes that the sender has used up its room, and has more to send.
    #[inline]
    pub(crate) fn filled(&mut self) {
        self.was_filled = true;
    }

    fn wait(&mut self, now: Nanos, backlog: u32) -> Room {
        let until = now.saturating_add(LOCAL_QUEUE_POLL);
        let wait = self.wait.get_or_insert(Wait {
            until,
            backlog,
            since: now,
        });
        if backlog != wait.backlog {
            (wait.backlog, wait.since) = (backlog, now);
        }
        if now.saturating_sub(wait.since) >= STALL {
            return Room::Stalled;
        }
        if wait.until <= now {
            // A whole wait has drained little.
            self.limit = self.limit.saturating_sub(self.limit / 4).max(MIN_LIMIT);
            wait.until = until;
        }
        Room::Wait(wait.until)
    }
}
