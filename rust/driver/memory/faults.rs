// SPDX-License-Identifier: GPL-2.0

//! A queue pair's page faults: accesses that found an on-demand page missing.
//!
//! ```text
//!   access --> waiting --> fetch, in a thread --> the access is tried again, and succeeds
//!                            `--> failed -------> the access is tried again, and is refused
//! ```
//!
//! A fault for which there is no room is not recorded. Its access is tried again with the others.

use super::{
    on_demand::Fetcher,
    Fault, //
};
use core::cell::RefCell;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use metaroce_abstractions::{
    rdma::Fetch,
    timer, //
};
use metaroce_transport::Nanos;

/// How many faults a queue pair keeps waiting, and how many failed.
const SLOTS: usize = 4;

/// How long a failed fetch refuses its access: thrice the longest wait after an RNR NAK. An access
/// that comes later has the page fetched again.
const FAILURE_LIFETIME: Nanos = 2_000_000_000;

/// The least and the most bytes that one fault fetches.
const LEAST_FETCH: usize = 256 << 10;
pub(super) const MOST_FETCH: usize = 8 << 20;

/// What an access does about a page that is missing.
#[derive(Clone, Copy)]
pub(crate) enum Paging<'a> {
    /// It only checks its key, and is given no bytes.
    Ignore,
    /// It makes do with the bytes before that page, if there are any.
    Shorten,
    /// It fails, and has the page fetched for this tag.
    Fetch(&'a PageFaults, u8),
}

/// What an access lacked.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) struct Miss {
    /// The program's address of the page.
    pub(super) page: usize,
    pub(super) write: bool,
    pub(super) tag: u8,
}

/// A page to fetch. The last reference to its memory may be this one, so dropping it may sleep.
#[derive(Clone)]
pub(crate) struct PageFault {
    fetcher: Arc<Fetcher>,
    miss: Miss,
    /// Its access will not be tried again, so later faults need not wait for it.
    pub(crate) abandoned: bool,
}

impl PageFault {
    /// Has a thread of the region's user fetch the page, and then call `done`.
    pub(crate) fn start(&self, done: impl FnOnce(Result) + Send + 'static) -> Result {
        let (fault, Fetcher { memory, queues, .. }) = (self.clone(), &*self.fetcher);
        let charge = queues.fetches.take()?;
        let item = move || {
            done(fault.fetch());
            drop(charge);
        };
        let spawn = || queues.faults.try_spawn(GFP_KERNEL_ACCOUNT, item);
        Ok(memory.account().enter(spawn)?)
    }

    /// Fetches the page, and as many after it as are likely to be wanted. Sleeps.
    fn fetch(&self) -> Result {
        let (Miss { page, write, .. }, memory) = (self.miss, &self.fetcher.memory);
        // As in readahead, a long row of pages behind this one shows a sequential access.
        let behind = memory.present_before(page, MOST_FETCH, write);
        let (ahead, range) = ((2 * behind).clamp(LEAST_FETCH, MOST_FETCH), memory.range());
        let (start, how) = (page.max(range.start), Fetch { write, fault: true });
        // Nothing has asked for the later pages, so they may well be unmapped.
        memory
            .fetch(start..range.end.min(page + ahead), how)
            .or_else(|_| memory.fetch(start..start + 1, how))
    }

    /// Whether fetching this one is sure to try the page of `miss` too, unless it stops before.
    fn covers(&self, memory: &Arc<Fetcher>, miss: Miss) -> bool {
        Arc::ptr_eq(&self.fetcher, memory)
            && (self.miss.write || !miss.write)
            && miss.page.wrapping_sub(self.miss.page) < LEAST_FETCH
    }
}

/// A fetch that failed.
struct Failure {
    /// The address of its memory, only to tell that from others.
    memory: usize,
    miss: Miss,
    expiry: Nanos,
}

impl Failure {
    fn new(memory: &Arc<Fetcher>, miss: Miss) -> Self {
        Self {
            memory: Arc::as_ptr(memory).addr(),
            miss,
            expiry: timer::now().saturating_add(FAILURE_LIFETIME),
        }
    }

    fn is_for(&self, memory: &Arc<Fetcher>, miss: Miss) -> bool {
        self.memory == Arc::as_ptr(memory).addr() && self.miss == miss
    }
}

#[derive(Default)]
struct Lists {
    /// In order, with no gaps. The first stays while it is being fetched.
    waiting: [Option<PageFault>; SLOTS],
    /// Each refuses one access. The program may map the page after that.
    failed: [Option<Failure>; SLOTS],
    /// Nothing is fetching the first that waits.
    must_start: bool,
}

impl Lists {
    /// Removes the failures that have expired, and any of `miss`. Tells whether one of that was live.
    fn take_failure(&mut self, memory: &Arc<Fetcher>, miss: Miss) -> bool {
        let mut found = false;
        for slot in &mut self.failed {
            slot.take_if(|it| it.expiry <= timer::now());
            found |= slot.take_if(|it| it.is_for(memory, miss)).is_some();
        }
        found
    }
}

/// Kept under the queue pair's lock. Dropping it may sleep.
#[derive(Default)]
pub(crate) struct PageFaults(RefCell<Lists>);

impl PageFaults {
    /// Returns the way to have the pages that `tag` misses fetched.
    #[inline]
    pub(crate) fn paging(&self, tag: u8) -> Paging<'_> {
        Paging::Fetch(self, tag)
    }

    /// Has a page of `memory` fetched, unless that has just failed. Returns the access's fault.
    pub(super) fn raise(&self, memory: &Arc<Fetcher>, miss: Miss) -> Fault {
        // Nothing here calls out, so the lists are never borrowed already.
        let Ok(mut lists) = self.0.try_borrow_mut() else {
            return Fault::Unmapped;
        };
        if lists.take_failure(memory, miss) {
            return Fault::Unmapped;
        }
        lists.must_start |= lists.waiting[0].as_ref().is_none_or(|it| it.abandoned);
        let slot = lists
            .waiting
            .iter_mut()
            .find(|slot| slot.as_ref().is_none_or(|it| it.covers(memory, miss)));
        if let Some(slot @ None) = slot {
            *slot = Some(PageFault {
                fetcher: memory.clone(),
                miss,
                abandoned: false,
            });
        }
        Fault::NotPresent
    }

    /// Returns true, once, when the caller must see to it that [`Self::first`] is fetched.
    #[inline]
    pub(crate) fn must_start(&mut self) -> bool {
        core::mem::take(&mut self.0.get_mut().must_start)
    }

    /// Returns the fault to fetch next.
    pub(crate) fn first(&mut self) -> Option<PageFault> {
        self.0.get_mut().waiting[0].clone()
    }

    /// Ends the first fault. The caller drops it where it may sleep.
    pub(crate) fn finish_first(&mut self, fetched: bool) -> Option<PageFault> {
        let lists = self.0.get_mut();
        let fault = lists.waiting[0].take()?;
        lists.waiting.rotate_left(1);
        lists.must_start = lists.waiting[0].is_some();
        lists.take_failure(&fault.fetcher, fault.miss);
        if !fetched && !fault.abandoned {
            // The oldest stay, so that a stream of failures cannot displace each before its retry.
            let [older @ .., newest] = &mut lists.failed;
            let free = older.iter_mut().find(|slot| slot.is_none());
            *free.unwrap_or(newest) = Some(Failure::new(&fault.fetcher, fault.miss));
        }
        Some(fault)
    }

    /// Keeps what has failed or will for the tags that `chosen` picks from refusing later accesses.
    pub(crate) fn forget(&mut self, chosen: impl Fn(u8) -> bool) {
        let lists = self.0.get_mut();
        for fault in lists.waiting.iter_mut().flatten() {
            fault.abandoned |= chosen(fault.miss.tag);
        }
        for failure in &mut lists.failed {
            failure.take_if(|it| chosen(it.miss.tag));
        }
    }
}
