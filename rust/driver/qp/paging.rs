// SPDX-License-Identifier: GPL-2.0

//! Has the on-demand pages fetched that a queue pair's accesses found missing.

use super::QpContext;
use crate::memory::PageFault;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, ArcBorrow,
    },
};
use metaroce_abstractions::{
    new_bh_lock,
    sync::BhLock,
    work::{Context, Work},
};
use metaroce_transport::{Counter, Input};

/// How far the queue pair's first fault has come.
#[derive(Clone, Copy)]
enum Progress {
    Waiting,
    /// By the fetch with this number.
    Fetching(u64),
    Done(Result),
}

/// All that a fetch has of the queue pair, which can therefore be destroyed during one.
#[pin_data]
pub(super) struct Pager {
    /// Runs [`QpContext::fetch_pages`].
    #[pin]
    pub(super) work: Work<QpContext>,
    #[pin]
    progress: BhLock<Progress>,
    fetches: Atomic<u64>,
}

impl Pager {
    pub(super) fn new() -> Result<Arc<Self>> {
        let pager = pin_init!(Self {
            work <- Work::new(Context::Process),
            progress <- new_bh_lock!(Progress::Waiting, "Pager::progress"),
            fetches: Atomic::new(0),
        });
        Arc::pin_init(pager, GFP_KERNEL_ACCOUNT)
    }

    /// Takes the result of a fetch, unless the queue pair has stopped waiting for that one.
    fn finish(&self, fetch: u64, result: Result) {
        let mut progress = self.progress.lock();
        if matches!(*progress, Progress::Fetching(it) if it == fetch) {
            *progress = Progress::Done(result);
            drop(progress);
            self.work.schedule();
        }
    }
}

impl QpContext {
    /// Starts the fetch for the first fault, or ends it.
    pub(super) fn fetch_pages(this: ArcBorrow<'_, Self>) {
        let Some(fault) = this.state.lock().queues.faults.first() else {
            return;
        };
        let progress = *this.pager.progress.lock();
        match progress {
            Progress::Done(result) => this.end_fetch(result),
            _ if fault.abandoned => this.end_fetch(Ok(())),
            Progress::Waiting => this.start_fetch(&fault),
            Progress::Fetching(_) => {}
        }
    }

    fn start_fetch(&self, fault: &PageFault) {
        let (pager, fetch) = (self.pager.clone(), self.pager.fetches.fetch_add(1, Relaxed));
        *pager.progress.lock() = Progress::Fetching(fetch);
        if let Err(error) = fault.start(move |result| pager.finish(fetch, result)) {
            self.pager.finish(fetch, Err(error));
        }
    }

    /// Has the accesses that wait tried again.
    fn end_fetch(&self, result: Result) {
        *self.pager.progress.lock() = Progress::Waiting;
        // If the memory has been replaced, the key decides what becomes of the access.
        let failed = result.is_err_and(|error| error != ENOENT);
        let counters = &self.qps.shared.counters;
        counters.inc(Counter::PageFaults);
        if failed {
            counters.inc(Counter::PageFaultErrors);
        }
        let finished = self.run(|state, io| {
            let finished = state.queues.faults.finish_first(!failed);
            state.handle(io, Input::PagesPresent);
            state.poll_all_queues(self, io);
            finished
        });
        // If the region is deregistered by now, this sleeps.
        drop(finished);
    }
}
