// SPDX-License-Identifier: GPL-2.0

//! Moving the entries of a ring that is in use to a ring of another size.

use core::ops::Range;
use kernel::{prelude::*, sync::Arc};
use metaroce_abstractions::ring::{Ring, Word};

/// The most entries that are copied under a queue's lock, which keeps interrupts off.
const LOCKED_ENTRIES: u32 = 64;

/// The most passes over entries that were added during the copy.
const ROUNDS: u32 = 16;

/// Copies a queue's entries to the same indices of `new_ring`, and returns with its lock held.
///
/// `lock` takes that lock, and tells which ring and which of its indices are in use. Fails with
/// `EINVAL` if those are more than `most`, and `EBUSY` if they grow as fast as they are copied.
pub(super) fn copy<G>(
    new_ring: &Ring,
    most: u32,
    lock: impl Fn() -> Result<(G, Arc<Ring>, Range<u32>)>,
) -> Result<G> {
    let mut copied = None;
    for _ in 0..ROUNDS {
        let (guard, ring, Range { start, end }) = lock()?;
        let count = end.wrapping_sub(start);
        if count > most.min(ring.slots()).min(new_ring.slots()) {
            return Err(EINVAL);
        }
        let rest = copied.filter(|rest: &u32| rest.wrapping_sub(start) <= count);
        let rest = rest.unwrap_or(start);
        if end.wrapping_sub(rest) <= LOCKED_ENTRIES {
            ring.copy_to(new_ring, rest, end)?;
            new_ring.store(Word::Consumer, start);
            new_ring.store(Word::Producer, end);
            return Ok(guard);
        }
        drop(guard);
        ring.copy_to(new_ring, rest, end)?;
        copied = Some(end);
    }
    Err(EBUSY)
}
