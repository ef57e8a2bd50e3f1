// SPDX-License-Identifier: GPL-2.0

//! How much a device holds, and the counts that enforce it.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
    },
};

/// Queue pairs of a device, each tag counting as one.
pub(crate) const MAX_QP: u32 = 1 << 16;
/// Completion queues of a device.
pub(crate) const MAX_CQ: u32 = 1 << 16;
/// Shared receive queues of a device.
pub(crate) const MAX_SRQ: u32 = 1 << 16;
/// Protection domains of a device.
pub(crate) const MAX_PD: u32 = 1 << 16;
/// Address handles of a device.
pub(crate) const MAX_AH: u32 = 1 << 18;
/// Memory regions of a device.
pub(crate) const MAX_MR: u32 = 1 << 18;
/// Memory windows of a device.
pub(crate) const MAX_MW: u32 = 1 << 18;
/// Multicast groups of a device.
pub(crate) const MAX_MULTICAST_GROUPS: u32 = 1024;
/// Queue pairs in a multicast group.
pub(crate) const MAX_MULTICAST_QPS: u32 = 64;
/// Requests in a work queue.
pub(crate) const MAX_WR: u32 = 1 << 15;
/// Entries in a scatter or gather list.
pub(crate) const MAX_SGE: u32 = 32;
/// Bytes in an inline send.
pub(crate) const MAX_INLINE: u32 = 512;
/// Entries in a completion queue.
pub(crate) const MAX_CQE: u32 = 1 << 20;
/// Reads and atomics outstanding on a queue pair, in each direction.
pub(crate) const MAX_RD_ATOMIC: u32 = 128;
/// Tags of a queue pair.
pub(crate) const MAX_TAGS: u32 = 256;
/// Address pairs of a queue pair.
pub(crate) const MAX_PATHS: u32 = metaroce_transport::MAX_PATHS as u32;
/// Bytes in a message.
pub(crate) const MAX_MESSAGE: u32 = 1 << 31;
/// Pages in a fast registration.
pub(crate) const MAX_FAST_PAGES: u32 = 512;
/// Users who have on-demand regions, on all devices together.
pub(crate) const MAX_PAGING_USERS: usize = 1024;
/// Page faults of one user that are served at once.
pub(crate) const MAX_FAULTS: u16 = 64;
/// The same for prefetches. Advice costs a program nothing, so it must not take every CPU.
pub(crate) const MAX_PREFETCHES: u16 = 2;

/// How many more objects of one kind may be created.
#[derive(Clone)]
pub(crate) struct Quota {
    left: Arc<Atomic<u32>>,
    limit: u32,
}

impl Quota {
    pub(crate) fn new(limit: u32) -> Result<Self> {
        let left = Arc::new(Atomic::new(limit), GFP_KERNEL)?;
        Ok(Self { left, limit })
    }

    /// Whether no object is counted.
    pub(crate) fn is_unused(&self) -> bool {
        self.left.load(Relaxed) == self.limit
    }

    /// Counts one more object, or fails with `ENOMEM`. Works in any context.
    pub(crate) fn take(&self) -> Result<Charge> {
        let mut left = self.left.load(Relaxed);
        while let Err(now) = self
            .left
            .cmpxchg(left, left.checked_sub(1).ok_or(ENOMEM)?, Relaxed)
        {
            left = now;
        }
        Ok(Charge(self.clone()))
    }
}

/// One object's share of a [`Quota`], which it gives back when dropped.
pub(crate) struct Charge(Quota);

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.left.add(1, Relaxed);
    }
}

/// The quotas of a device.
pub(crate) struct Quotas {
    pub(crate) qp: Quota,
    pub(crate) cq: Quota,
    pub(crate) srq: Quota,
    pub(crate) pd: Quota,
    pub(crate) ah: Quota,
    pub(crate) mr: Quota,
    pub(crate) mw: Quota,
}

impl Quotas {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            qp: Quota::new(MAX_QP)?,
            cq: Quota::new(MAX_CQ)?,
            srq: Quota::new(MAX_SRQ)?,
            pd: Quota::new(MAX_PD)?,
            ah: Quota::new(MAX_AH)?,
            mr: Quota::new(MAX_MR)?,
            mw: Quota::new(MAX_MW)?,
        })
    }
}
