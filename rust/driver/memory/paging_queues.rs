// SPDX-License-Identifier: GPL-2.0

//! The threads that fetch on-demand pages.
//!
//! A fetch may wait for ever, as for a file system that the program serves itself. So each user has
//! threads of their own, which belong to the module and not to a device.

use crate::limits::{
    self,
    Charge,
    Quota, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    task::Kuid,
};
use metaroce_abstractions::{
    user,
    work::Queue, //
};

/// One user's threads.
pub(super) struct PagingQueues {
    user: Kuid,
    /// Counts the regions, with those that are deregistered and still have an item here.
    regions: Quota,
    /// Counts the items in `faults`, which may outlive their queue pairs.
    pub(super) fetches: Quota,
    pub(super) faults: Queue,
    pub(super) prefetches: Queue,
}

impl PagingQueues {
    fn new(user: Kuid) -> Result<Arc<Self>> {
        let queues = Self {
            user,
            regions: Quota::new(limits::MAX_MR)?,
            fetches: Quota::new(limits::MAX_QP)?,
            faults: Queue::new(c"metaroce_fault", limits::MAX_FAULTS)?,
            prefetches: Queue::new(c"metaroce_prefetch", limits::MAX_PREFETCHES)?,
        };
        Ok(Arc::new(queues, GFP_KERNEL)?)
    }

    /// Waits for the items. After that, none of them can be the one to drop the queues.
    fn drain(&self) {
        self.faults.drain();
        self.prefetches.drain();
    }
}

/// The users who have on-demand regions.
#[pin_data]
pub(crate) struct PagingUsers {
    #[pin]
    list: Mutex<KVec<Arc<PagingQueues>>>,
}

impl PagingUsers {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let users = pin_init!(Self { list <- new_mutex!(KVec::new(), "PagingUsers::list") });
        Arc::pin_init(users, GFP_KERNEL)
    }

    /// Returns the calling user's queues, which take items while the charge lasts.
    pub(super) fn join(&self) -> Result<(Arc<PagingQueues>, Charge)> {
        let (user, mut list) = (user::responsible(), self.list.lock());
        if let Some(queues) = list.iter().find(|it| it.user == user) {
            return Ok((queues.clone(), queues.regions.take()?));
        }
        while let Some(idle) = list.iter().position(|it| it.regions.is_unused()) {
            list.remove(idle)?.drain();
        }
        if list.len() >= limits::MAX_PAGING_USERS {
            return Err(ENOMEM);
        }
        let queues = PagingQueues::new(user)?;
        let region = queues.regions.take()?;
        list.push(queues.clone(), GFP_KERNEL)?;
        Ok((queues, region))
    }

    /// Waits for all fetches, once every region is deregistered.
    pub(crate) fn drain(&self) {
        let list = core::mem::take(&mut *self.list.lock());
        list.iter().for_each(|queues| queues.drain());
    }
}
