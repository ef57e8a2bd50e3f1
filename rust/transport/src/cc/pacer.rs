// SPDX-License-Identifier: GPL-2.0

//! Holds a connection's new data to the rate that its algorithm has set (6.2.1).

use super::BURST_TIME;
use crate::{util::MS, Config, Nanos};

/// No packet waits longer than this, whatever the rate.
const LONGEST_WAIT: Nanos = 50 * MS;

/// A timer that is up to this late does not lower the rate.
const LATENESS: Nanos = 2 * MS;

/// A byte takes this long at one bit a second.
const BYTE_TIME: Nanos = 8000 * MS;

#[derive(Default)]
pub(crate) struct Pacer {
    next_send: Nanos,
    /// Whether data has been waiting for the pacer, and for nothing else.
    waiting: bool,
    /// The payload that has been sent since [`Self::allowance`].
    bytes: u32,
}

impl Pacer {
    /// The packets that may go now: those of a small part of a round trip.
    pub(crate) fn allowance(&mut self, config: &Config, now: Nanos, rate: u64, srtt: Nanos) -> u32 {
        self.bytes = 0;
        if now < self.next_send {
            return 0;
        }
        let late = if self.waiting { LATENESS } else { 0 };
        self.next_send = self.next_send.max(now.saturating_sub(late));
        let time = (srtt / 8)
            .min(BURST_TIME)
            .saturating_add(now.saturating_sub(self.next_send));
        config
            .whole_packets(rate.saturating_mul(time) / BYTE_TIME)
            .max(1)
    }

    /// Notes some payload that was sent.
    #[inline]
    pub(crate) fn add(&mut self, bytes: u32) {
        self.bytes = self.bytes.wrapping_add(bytes);
    }

    /// Accounts for what was sent. If `more` was left, returns the time that it must wait for.
    /// `is_cut` tells that the allowance was less than the caller's own limit.
    pub(crate) fn charge(
        &mut self,
        now: Nanos,
        rate: u64,
        more: bool,
        is_cut: bool,
    ) -> Option<Nanos> {
        let time = BYTE_TIME
            .saturating_mul(self.bytes.into())
            .checked_div(rate);
        self.next_send = self
            .next_send
            .saturating_add(time.unwrap_or(0))
            .min(now.saturating_add(LONGEST_WAIT));
        let must_wait = more && now < self.next_send;
        self.waiting = must_wait || more && is_cut && self.waiting;
        must_wait.then_some(self.next_send)
    }
}
