// SPDX-License-Identifier: GPL-2.0

//! The memory of an on-demand region: accesses to it, and prefetching.

use super::{
    faults::{
        Miss,
        MOST_FETCH, //
    },
    Fault,
    Paging,
    Request, //
};
use core::ops::Range;
use kernel::{
    new_mutex,
    page::PAGE_MASK,
    prelude::*,
    sync::{
        Arc,
        ArcBorrow,
        Mutex, //
    },
};
use metaroce_abstractions::{
    rdma::{
        Advice,
        Fetch,
        OnDemandMemory,
        Span,
        UserMemory, //
    },
    work::{
        Context,
        Queue,
        Work, //
    },
};

/// How many ranges of a region may wait to be prefetched. Further advice is ignored.
const MOST_ADVICE: usize = 1024;

/// A device's threads for paging. A fetch may wait for a disk, or for a program's own file system.
#[derive(Clone)]
pub(crate) struct PagingQueues {
    pub(crate) faults: Arc<Queue>,
    prefetches: Arc<Queue>,
}

impl PagingQueues {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            faults: Queue::new(c"metaroce_fault", 1024)?,
            // Advice costs a program nothing to give, so it must not be able to take every CPU.
            prefetches: Queue::new(c"metaroce_prefetch", 2)?,
        })
    }
}

/// Dropping it sleeps until nothing fetches its pages.
pub(super) struct OnDemand(Arc<Prefetcher>);

#[pin_data]
struct Prefetcher {
    memory: Arc<OnDemandMemory>,
    /// The program's addresses that are to be prefetched, in order.
    #[pin]
    queue: Mutex<KVec<(Range<usize>, Advice)>>,
    #[pin]
    work: Work<Prefetcher>,
}

impl OnDemand {
    pub(super) fn new(memory: &UserMemory<'_>, queues: &PagingQueues) -> Result<Arc<Self>> {
        let context = Context::Queue(queues.prefetches.clone());
        let prefetcher = try_pin_init!(Prefetcher {
            memory: memory.on_demand()?,
            queue <- new_mutex!(KVec::new(), "Prefetcher::queue"),
            work <- Work::new(context),
        });
        let this = Self(Arc::pin_init(prefetcher, GFP_KERNEL_ACCOUNT)?);
        this.0.work.attach(this.0.clone(), Prefetcher::run)?;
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
                Err(faults.raise(memory, Miss { page, write, tag }))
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
        let mut queue = self.0.queue.lock();
        if queue.len() < MOST_ADVICE {
            queue.push((bytes, advice), GFP_KERNEL_ACCOUNT)?;
            self.0.work.schedule();
        }
        Ok(())
    }
}

impl Drop for OnDemand {
    fn drop(&mut self) {
        // Queue pairs may still have faults for it, and the program may reuse the addresses.
        self.0.memory.close();
        self.0.work.shutdown();
    }
}

impl Prefetcher {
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
        let mut queue = self.queue.lock();
        let (bytes, advice) = queue.first_mut()?;
        if bytes.len() <= MOST_FETCH {
            return queue.remove(0).ok();
        }
        bytes.start += MOST_FETCH;
        Some((bytes.start - MOST_FETCH..bytes.start, *advice))
    }

    fn run(this: ArcBorrow<'_, Self>) {
        if let Some((bytes, advice)) = this.next() {
            // There is nobody to tell. An access to such a page will find out.
            let _ = this.fetch(bytes, advice);
            this.work.schedule();
        }
    }
}
