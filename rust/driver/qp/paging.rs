// SPDX-License-Identifier: GPL-2.0

//! Fetches the on-demand pages that a queue pair's accesses found missing.

use super::QpContext;
use kernel::{prelude::*, sync::ArcBorrow};
use metaroce_transport::{Counter, Input};

impl QpContext {
    /// Serves one page fault, in a thread, and then has the accesses that wait tried again.
    pub(super) fn fetch_pages(this: ArcBorrow<'_, Self>) {
        let Some(fault) = this.state.lock().queues.faults.first() else {
            return;
        };
        // If the memory has been replaced, the key decides what becomes of the access.
        let failed = fault.fetch().is_err_and(|error| error != ENOENT);
        let counters = &this.qps.shared.counters;
        counters.inc(Counter::PageFaults);
        if failed {
            counters.inc(Counter::PageFaultErrors);
        }
        let finished = this.run(None, |state, io| {
            let finished = state.queues.faults.finish_first(!failed);
            state.handle(io, Input::PagesPresent);
            state.poll_all_queues(&this, io);
            finished
        });
        // If the region is deregistered by now, this sleeps.
        drop(finished);
    }
}
