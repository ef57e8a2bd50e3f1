// SPDX-License-Identifier: GPL-2.0

//! The device's table of connections in TIME-WAIT, and the timer that frees it.

use super::host::Kernel;
use kernel::{
    prelude::*,
    sync::{Arc, ArcBorrow},
};
use metaroce_abstractions::{
    new_bh_lock,
    sync::BhLock,
    timer::{self, Timer},
};
use metaroce_transport::{
    device::{TimeWait, TIME_WAIT},
    Nanos,
};

#[pin_data]
struct Inner {
    #[pin]
    table: BhLock<TimeWait<Kernel>>,
    #[pin]
    timer: Timer<Inner>,
}

/// Must be dropped in process context.
pub(crate) struct TimeWaitTable(Arc<Inner>);

impl TimeWaitTable {
    pub(super) fn new() -> Result<Self> {
        let inner = pin_init!(Inner {
            table <- new_bh_lock!(TimeWait::default(), "TimeWaitTable::table"),
            timer <- Timer::new(),
        });
        let this = Self(Arc::pin_init(inner, GFP_KERNEL)?);
        let expire = |inner: ArcBorrow<'_, Inner>| inner.table.lock().expire(timer::now());
        this.0.timer.attach(this.0.clone(), expire)?;
        Ok(this)
    }

    /// Whether a new queue pair must not have this number.
    pub(crate) fn reserves(&self, qp_num: u32) -> bool {
        self.with(|table| table.reserves(qp_num, timer::now()))
    }

    pub(super) fn with<R>(&self, act: impl FnOnce(&mut TimeWait<Kernel>) -> R) -> R {
        act(&mut self.0.table.lock())
    }

    /// Has the entries that were added until `now` freed when their time is over.
    pub(super) fn schedule_expiry(&self, now: Nanos) {
        self.0.timer.arm(now.saturating_add(TIME_WAIT));
    }
}

impl Drop for TimeWaitTable {
    fn drop(&mut self) {
        self.0.timer.shutdown();
    }
}
