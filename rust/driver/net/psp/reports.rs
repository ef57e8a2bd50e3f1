// SPDX-License-Identifier: GPL-2.0

//! What the `metaroce` command cannot see for itself: who has another key, and who answers a ping.

use crate::net::Flow;
use core::{
    fmt::Write,
    net::Ipv6Addr, //
};
use kernel::prelude::*;
use metaroce_abstractions::{
    new_bh_lock,
    sync::BhLock,
    timer, //
};
use metaroce_transport::Nanos;

/// The entries of a log. As text they fit a file of configfs.
const ENTRIES: usize = 56;

/// The time between two notices of a wrong key or repeated challenges, and how many may come at once.
const NOTICE_INTERVAL: Nanos = 1_000_000;
const NOTICE_BURST: u64 = 128;

/// The latest events, each with the time when it last happened.
struct Log<T>(KVec<(T, Nanos)>);

impl<T: PartialEq> Log<T> {
    fn new() -> Result<Self> {
        Ok(Self(KVec::with_capacity(ENTRIES, GFP_KERNEL)?))
    }

    fn note(&mut self, event: T) {
        let same = self.0.iter().position(|(old, _)| *old == event);
        if let Some(index) = same.or((self.0.len() >= ENTRIES).then_some(0)) {
            let _ = self.0.remove(index);
        }
        // There is room now.
        let _ = self.0.push_within_capacity((event, timer::since_boot()));
    }

    /// The events, each with its age in microseconds.
    fn aged(&self) -> impl Iterator<Item = (&T, u64)> {
        let now = timer::since_boot();
        (self.0.iter()).map(move |(event, time)| (event, now.saturating_sub(*time) / 1000))
    }
}

struct State {
    /// Source addresses and ports.
    mismatches: Log<(Ipv6Addr, u16)>,
    /// Runs and ids.
    replies: Log<(u32, u16)>,
    /// The token bucket of notices: the time at which it is full again.
    notices_until: Nanos,
}

#[pin_data]
pub(crate) struct Reports {
    #[pin]
    state: BhLock<State>,
}

impl Reports {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            state <- new_bh_lock!(State {
                mismatches: Log::new()?,
                replies: Log::new()?,
                notices_until: 0,
            }, "Reports::state"),
        })
    }

    /// Notes that the sender of `flow` seems to have another key. Anyone can make it seem so.
    pub(super) fn mismatch(&self, flow: &Flow) {
        self.state.lock().mismatches.note((flow.source, flow.port));
    }

    pub(super) fn forget_mismatches(&self) {
        self.state.lock().mismatches.0.clear();
    }

    /// Takes a token for a notice or a repeated challenge, whose address may be forged.
    pub(super) fn may_notify(&self) -> bool {
        let (now, mut state) = (timer::since_boot(), self.state.lock());
        let until = state.notices_until.max(now).saturating_add(NOTICE_INTERVAL);
        let is_allowed = until - now <= NOTICE_BURST * NOTICE_INTERVAL;
        if is_allowed {
            state.notices_until = until;
        }
        is_allowed
    }

    /// Notes the reply to a ping.
    pub(crate) fn reply(&self, run: u32, id: u16) {
        self.state.lock().replies.note((run, id));
    }

    pub(crate) fn show_mismatches(&self, out: &mut dyn Write) -> Result {
        for ((address, port), age) in self.state.lock().mismatches.aged() {
            writeln!(out, "{} {port} {age}", address.to_canonical())?;
        }
        Ok(())
    }

    pub(crate) fn show_replies(&self, out: &mut dyn Write) -> Result {
        for ((run, id), age) in self.state.lock().replies.aged() {
            writeln!(out, "{run} {id} {age}")?;
        }
        Ok(())
    }
}
