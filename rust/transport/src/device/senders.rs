// SPDX-License-Identifier: GPL-2.0

//! The number of peers that are sending to a device, by which it shares out its link (6.3.1).

use crate::Nanos;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Senders are counted in periods of two to this power nanoseconds, about a millisecond.
const PERIOD_SHIFT: u32 = 20;

/// The count. A busy connection writes it about once a millisecond.
#[derive(Debug, Default)]
pub(crate) struct ActiveSenders {
    /// For even and for odd periods: the period in the upper half, its senders in the lower. A
    /// sender that vanishes is thus forgotten without anyone's help.
    periods: [AtomicU32; 2],
}

impl ActiveSenders {
    #[inline]
    fn count_of(&self, period: u16) -> &AtomicU32 {
        let [even, odd] = &self.periods;
        if period % 2 == 0 {
            even
        } else {
            odd
        }
    }

    #[inline]
    fn senders(&self, period: u16) -> u16 {
        senders_in(self.count_of(period).load(Relaxed), period).unwrap_or(0)
    }

    /// Replaces the number of senders in `period`, which `change` gets unless it is not kept.
    fn update(&self, period: u16, change: impl Fn(Option<u16>) -> Option<u16>) {
        // An error means only that there was nothing to change.
        let _ = self
            .count_of(period)
            .fetch_update(Relaxed, Relaxed, |count_of| {
                let senders = change(senders_in(count_of, period))?;
                Some((u32::from(period) << 16) | u32::from(senders))
            });
    }
}

#[inline]
fn senders_in(count_of: u32, period: u16) -> Option<u16> {
    (count_of >> 16 == period.into()).then_some(count_of as u16)
}

#[inline]
fn period(now: Nanos) -> u16 {
    (now >> PERIOD_SHIFT) as u16
}

/// One peer's part in the count.
#[derive(Default)]
pub(crate) struct SenderEntry {
    /// The last two periods in which it was counted, newest first.
    counted: [Option<u16>; 2],
}

impl SenderEntry {
    /// Notes what a data packet says of its sender's intent.
    #[inline]
    pub(crate) fn observe(&mut self, all: &ActiveSenders, now: Nanos, has_more: bool) {
        let [newest, _] = self.counted;
        if has_more && newest != Some(period(now)) {
            all.update(period(now), |senders| {
                Some(senders.unwrap_or(0).saturating_add(1))
            });
            self.counted = [Some(period(now)), newest];
        } else if !has_more && newest.is_some() {
            for period in core::mem::take(&mut self.counted).into_iter().flatten() {
                all.update(period, |senders| senders?.checked_sub(1));
            }
        }
    }

    /// This peer's fair share of `gbps`, rounded up.
    #[inline]
    pub(crate) fn share(&self, all: &ActiveSenders, now: Nanos, gbps: u16) -> u16 {
        let senders_with_us = |period| {
            let absent = !self.counted.contains(&Some(period));
            all.senders(period).saturating_add(absent.into())
        };
        let senders =
            senders_with_us(period(now)).max(senders_with_us(period(now).wrapping_sub(1)));
        gbps.div_ceil(senders.max(1))
    }
}
