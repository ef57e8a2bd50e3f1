// SPDX-License-Identifier: GPL-2.0

//! What the connections of one device share: the entropy counter and a census of senders.

use crate::{wire::FIRST_SOURCE_PORT, Nanos};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A period of the census lasts two to this power nanoseconds, about a millisecond.
const PERIOD_SHIFT: u32 = 20;

/// The state that a device's connections share. A busy one writes it about once a millisecond.
#[derive(Debug, Default)]
pub struct Device {
    entropy: AtomicU32,
    /// For even and for odd periods: the period in the upper half, its senders in the lower. A
    /// sender that vanishes is thus forgotten without anyone's help.
    census: [AtomicU32; 2],
}

impl Device {
    /// A device with no senders.
    pub const fn new() -> Self {
        Self {
            entropy: AtomicU32::new(0),
            census: [AtomicU32::new(0), AtomicU32::new(0)],
        }
    }

    /// The next UDP source port (7.1).
    pub fn next_port(&self) -> u16 {
        self.entropy.fetch_add(1, Relaxed) as u16 | FIRST_SOURCE_PORT
    }

    #[inline]
    fn tally(&self, period: u16) -> &AtomicU32 {
        let [even, odd] = &self.census;
        if period % 2 == 0 {
            even
        } else {
            odd
        }
    }

    #[inline]
    fn senders(&self, period: u16) -> u16 {
        senders_in(self.tally(period).load(Relaxed), period).unwrap_or(0)
    }

    /// Replaces the number of senders in `period`, which `change` gets unless it is not kept.
    fn update(&self, period: u16, change: impl Fn(Option<u16>) -> Option<u16>) {
        // An error means only that there was nothing to change.
        let _ = self.tally(period).fetch_update(Relaxed, Relaxed, |tally| {
            let senders = change(senders_in(tally, period))?;
            Some((u32::from(period) << 16) | u32::from(senders))
        });
    }
}

#[inline]
fn senders_in(tally: u32, period: u16) -> Option<u16> {
    (tally >> 16 == period.into()).then_some(tally as u16)
}

#[inline]
fn period(now: Nanos) -> u16 {
    (now >> PERIOD_SHIFT) as u16
}

/// One peer's entry in the census of those that have more to send (6.3.1).
#[derive(Default)]
pub(crate) struct Membership {
    /// The last two periods in which it was counted, newest first.
    counted: [Option<u16>; 2],
}

impl Membership {
    /// Notes what a data packet says of its sender's intent.
    #[inline]
    pub(crate) fn observe(&mut self, device: &Device, now: Nanos, has_more: bool) {
        let [newest, _] = self.counted;
        if has_more && newest != Some(period(now)) {
            device.update(period(now), |senders| {
                Some(senders.unwrap_or(0).saturating_add(1))
            });
            self.counted = [Some(period(now)), newest];
        } else if !has_more && newest.is_some() {
            for period in core::mem::take(&mut self.counted).into_iter().flatten() {
                device.update(period, |senders| senders?.checked_sub(1));
            }
        }
    }

    /// This peer's fair share of `gbps`, rounded up.
    #[inline]
    pub(crate) fn share(&self, device: &Device, now: Nanos, gbps: u16) -> u16 {
        let senders_with_us = |period| {
            let absent = !self.counted.contains(&Some(period));
            device.senders(period).saturating_add(absent.into())
        };
        let senders =
            senders_with_us(period(now)).max(senders_with_us(period(now).wrapping_sub(1)));
        gbps.div_ceil(senders.max(1))
    }
}
