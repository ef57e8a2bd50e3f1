// SPDX-License-Identifier: GPL-2.0

//! Has the on-demand pages fetched that a queue pair's accesses found missing.

use super::QpContext;
use kernel::{
    prelude::*,
    sync::{Arc, ArcBorrow},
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
    Fetching,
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
}

impl Pager {
    pub(super) fn new() -> Result<Arc<Self>> {
        let pager = pin_init!(Self {
            work <- Work::new(Context::Process),
            progress <- new_bh_lock!(Progress::Waiting, "Pager::progress"),
        });
        Arc::pin_init(pager, GFP_KERNEL_ACCOUNT)
    }

    fn finish(&self, result: Result) {
        *self.progress.lock() = Progress::Done(result);
        self.work.schedule();
    }
}

impl QpContext {
    /// Starts the fetch for the first fault, or ends it.
    pub(super) fn fetch_pages(this: ArcBorrow<'_, Self>) {
        let progress = *this.pager.progress.lock();
        match progress {
            Progress::Waiting => this.start_fetch(),
            Progress::Fetching => {}
            Progress::Done(result) => this.end_fetch(result),
        }
    }

    fn start_fetch(&self) {
        let Some(fault) = self.state.lock().queues.faults.first() else {
            return;
        };
        *self.pager.progress.lock() = Progress::Fetching;
        let pager = self.pager.clone();
        if let Err(error) = fault.start(move |result| pager.finish(result)) {
            self.pager.finish(Err(error));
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
