// SPDX-License-Identifier: GPL-2.0

//! How long a connection waits for its peer (10.4).

use crate::{Limits, Nanos, Settings};

/// The queue pair's timeout, as verbs encode it: 4.096 us times a power of two. Zero is none.
fn exponent(limits: &Limits, settings: &Settings) -> u32 {
    match limits.timeout {
        0 => settings.qp_timeout,
        timeout => timeout.into(),
    }
}

fn duration(exponent: u32) -> Nanos {
    4096u64.wrapping_shl(exponent.min(31))
}

/// The queue pair's timeout as it was given.
pub(super) fn timeout(limits: &Limits, settings: &Settings) -> Option<Nanos> {
    Some(exponent(limits, settings))
        .filter(|exponent| *exponent != 0)
        .map(duration)
}

/// The time without progress after which the connection fails.
pub(crate) fn retry_bound(limits: &Limits, settings: &Settings) -> Option<Nanos> {
    let timeout = timeout(limits, settings)?.max(duration(settings.qp_timeout_min));
    Some(timeout.saturating_mul(u64::from(limits.retry_count).saturating_add(1)))
}

/// Measures how long the peer has made no progress.
#[derive(Debug)]
pub(super) struct RetryTimer {
    /// When the wait for the first unanswered attempt began.
    since: Option<Nanos>,
    /// Since when a retransmission has waited for a page. That time is not the peer's.
    paused: Option<Nanos>,
    /// The time of the latest packet sent or response received.
    pub(super) last_activity: Nanos,
}

impl RetryTimer {
    pub(super) fn new(now: Nanos) -> Self {
        Self {
            since: None,
            paused: None,
            last_activity: now,
        }
    }

    #[inline]
    pub(super) fn restart(&mut self) {
        self.since = None;
    }

    pub(super) fn is_running(&self) -> bool {
        self.since.is_some() && self.paused.is_none()
    }

    pub(super) fn pause(&mut self, now: Nanos) {
        self.paused.get_or_insert(now);
    }

    /// Ends a pause, and returns whether there was one.
    pub(super) fn resume(&mut self, now: Nanos) -> bool {
        let Some(paused) = self.paused.take() else {
            return false;
        };
        let length = now.saturating_sub(paused);
        self.since = self.since.map(|since| since.saturating_add(length));
        true
    }

    /// Notes an attempt that has been in vain for `waited`, and returns whether to give up.
    ///
    /// The first never gives up: this host may itself have been stopped for that time.
    pub(super) fn is_exhausted(&mut self, now: Nanos, waited: Nanos, bound: Option<Nanos>) -> bool {
        let now = self.paused.unwrap_or(now);
        let Some(since) = self.since else {
            self.since = Some(now.saturating_sub(waited));
            return false;
        };
        bound.is_some_and(|bound| now.saturating_sub(since) >= bound)
    }
}
