// SPDX-License-Identifier: GPL-2.0

//! The memory of an on-demand region: accesses to it, and prefetching.
//!
//! Whatever may wait for the program runs on its user's [`PagingQueues`], and nothing waits for that.

use super::{
    faults::{
        Miss,
        MOST_FETCH, //
    },
    paging_queues::{
        PagingQueues,
        PagingUsers, //
    },
    Fault,
    Paging,
    Request, //
};
use crate::limits::Charge;
use core::ops::Range;
use kernel::{
    new_mutex,
    page::PAGE_MASK,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    workqueue::{
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    },
};
use metaroce_abstractions::rdma::{
    Advice,
    Fetch,
    OnDemandMemory,
    Span,
    UserMemory, //
};

/// How many ranges of a region may wait to be prefetched. Further advice is ignored.
const MOST_ADVICE: usize = 1024;

/// A region's hold on its memory. Dropping it ends all fetching, and does not wait.
pub(super) struct OnDemand(Arc<Fetcher>);

/// The memory, and the means to fetch its pages. It outlives the region while a fetch is stalled.
#[pin_data]
pub(super) struct Fetcher {
    pub(super) memory: Arc<OnDemandMemory>,
    pub(super) queues: Arc<PagingQueues>,
    _region: Charge,
    /// The program's addresses that are to be prefetched, in order.
    #[pin]
    advice: Mutex<KVec<(Range<usize>, Advice)>>,
    /// Prefetches, and in the end unsubscribes the memory.
    #[pin]
    work: Work<Fetcher>,
}

impl_has_work! {
    impl HasWork<Self> for Fetcher { self.work }
}

impl OnDemand {
    pub(super) fn new(memory: &UserMemory<'_>, users: &PagingUsers) -> Result<Arc<Self>> {
        let (queues, _region) = users.join()?;
        let fetcher = try_pin_init!(Fetcher {
            memory: memory.on_demand()?,
            queues,
            _region,
            advice <- new_mutex!(KVec::new(), "Fetcher::advice"),
            work <- new_work!("Fetcher::work"),
        });
        let this = Self(Arc::pin_init(fetcher, GFP_KERNEL_ACCOUNT)?);
        Ok(Arc::new(this, GFP_KERNEL_ACCOUNT)?)
    }

    pub(super) fn length(&self) -> u64 {
        self.0.memory.range().len() as u64
    }

    /// Returns the program's addresses of `length` bytes from `offset` on.
    fn bytes(&self, offset: u64, length: usize) -> Option<Range<usize>> {
        let offset = usize::try_from(offset).ok()?;
        let start = self.0.memory.range().start.checked_add(offset)?;
        Some(start..start.checked_add(length)?)
    }

    /// Calls `action` on the bytes of `request`, which begin at `offset`, as its paging allows.
    ///
    /// Kept out of line, so that other regions do not pay for it.
    #[cold]
    #[inline(never)]
    pub(super) fn access<R>(
        &self,
        offset: u64,
        request: Request<'_>,
        action: impl FnOnce(Span<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let (length, least) = match request.paging {
            Paging::Ignore => (0, 0),
            Paging::Shorten => (request.length, 1),
            Paging::Fetch(..) => (request.length, OnDemandMemory::LONGEST_SPAN),
        };
        let (memory, write) = (&self.0.memory, request.access.is_writable());
        let bytes = self.bytes(offset, length).ok_or(Fault::Range)?;
        let start = bytes.start;
        let outcome = memory.with_present(bytes, write, |span| match request.paging {
            _ if span.length() >= least.min(length) => action(span),
            Paging::Fetch(faults, tag) => {
                let page = (start + span.length()) & PAGE_MASK;
                Err(faults.raise(&self.0, Miss { page, write, tag }))
            }
            _ => Err(Fault::NotPresent),
        });
        outcome.ok_or(Fault::Range)?
    }

    /// Fetches `length` bytes from `offset` on: before returning if `wait`, and otherwise soon.
    pub(super) fn prefetch(
        &self,
        offset: u64,
        length: usize,
        advice: Advice,
        wait: bool,
    ) -> Result {
        let bytes = self.bytes(offset, length).ok_or(EFAULT)?;
        if wait {
            return self.0.fetch(bytes, advice);
        }
        let mut queue = self.0.advice.lock();
        if queue.len() < MOST_ADVICE {
            queue.push((bytes, advice), GFP_KERNEL_ACCOUNT)?;
            Fetcher::schedule(&self.0);
        }
        Ok(())
    }
}

impl Drop for OnDemand {
    fn drop(&mut self) {
        // Queue pairs may still have faults for it, and the program may reuse the addresses.
        self.0.memory.close();
        Fetcher::schedule(&self.0);
    }
}

impl Fetcher {
    fn schedule(this: &Arc<Self>) {
        // This fails if the item is queued already.
        let _ = this.queues.prefetches.enqueue(this.clone());
    }

    fn fetch(&self, bytes: Range<usize>, advice: Advice) -> Result {
        let fetch = |write, fault| self.memory.fetch(bytes.clone(), Fetch { write, fault });
        match advice {
            Advice::Read => fetch(false, true),
            Advice::Write => fetch(true, true),
            // Each page gets the rights that the program has to it now.
            Advice::NoFault => fetch(true, false).and_then(|()| fetch(false, false)),
        }
    }

    /// Takes the next addresses to fetch: few enough that other regions soon get their turn.
    fn next(&self) -> Option<(Range<usize>, Advice)> {
        let mut queue = self.advice.lock();
        let (bytes, advice) = queue.first_mut()?;
        if bytes.len() <= MOST_FETCH {
            return queue.remove(0).ok();
        }
        bytes.start += MOST_FETCH;
        Some((bytes.start - MOST_FETCH..bytes.start, *advice))
    }
}

impl WorkItem for Fetcher {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        if this.memory.is_closed() {
            this.memory.unsubscribe();
        } else if let Some((bytes, advice)) = this.next() {
            // There is nobody to tell. An access to such a page will find out.
            let _ = this.fetch(bytes, advice);
            Self::schedule(&this);
        }
    }
}
