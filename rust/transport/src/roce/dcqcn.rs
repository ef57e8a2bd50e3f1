// SPDX-License-Identifier: GPL-2.0

//! DCQCN: the receiver's notifications, and the sender's rate and pacing.
//!
//! Its timers need no wakeups. The periods that have passed are applied when the rate is needed.

use crate::{util::US, Nanos};

/// In megabits per second.
type Rate = u64;

/// The least time between two CNPs of a queue pair.
const CNP_INTERVAL: Nanos = 50 * US;

/// The period in which alpha decays, and the rate rises.
const PERIOD: Nanos = 55 * US;

/// The rate also rises each time that this much was sent.
const BYTE_COUNTER: u64 = 10 << 20;

/// The rises that only approach the rate from before the cut.
const FAST_RECOVERY: u32 = 5;

const ADDITIVE_INCREASE: Rate = 40;
const HYPER_INCREASE: Rate = 400;
const MIN_RATE: Rate = 10;

/// The line rate of a link that does not tell its own.
const UNKNOWN_LINE_RATE: Rate = 100_000;

/// An alpha of one.
const ONE: u64 = 1 << 20;

/// The inverse of `g`, the weight of one period in alpha.
const GAIN: u64 = 256;

/// After this many periods without a CNP, the rate is no longer limited.
const MAX_PERIODS: u64 = 4096;

/// A sender that is late may catch up on this much time at once.
const BURST: Nanos = 50 * US;

/// The time for a byte at a [`Rate`] of one.
const BYTE_TIME: Nanos = 8 * US;

/// The notification point.
#[derive(Debug, Default)]
pub(super) struct Notifier {
    quiet_until: Nanos,
}

impl Notifier {
    /// Notes a congestion mark, and returns whether to send a CNP.
    pub(super) fn marked(&mut self, now: Nanos) -> bool {
        let is_due = now >= self.quiet_until;
        if is_due {
            self.quiet_until = now.saturating_add(CNP_INTERVAL);
        }
        is_due
    }
}

/// The reaction point, from a CNP until the line rate is regained.
#[derive(Debug)]
pub(super) struct RateLimiter {
    line: Rate,
    current: Rate,
    target: Rate,
    alpha: u64,
    /// When the current period began.
    period: Nanos,
    /// The bytes since the byte counter last expired.
    bytes: u64,
    /// The expiries of the timer and of the byte counter since the last CNP.
    timer_stage: u32,
    byte_stage: u32,
    /// When the next packet may leave.
    ready: Nanos,
}

impl RateLimiter {
    /// A limiter at the line rate of `gbps`, which is zero if it is unknown.
    pub(super) fn new(now: Nanos, gbps: u16) -> Self {
        let line = match gbps {
            0 => UNKNOWN_LINE_RATE,
            _ => Rate::from(gbps).saturating_mul(1000),
        };
        Self {
            line,
            current: line,
            target: line,
            alpha: ONE,
            period: now,
            bytes: 0,
            timer_stage: 0,
            byte_stage: 0,
            ready: now,
        }
    }

    /// Cuts the rate for a CNP.
    pub(super) fn cut(&mut self, now: Nanos) {
        let cut = self.current.saturating_mul(self.alpha) / (2 * ONE);
        self.target = self.current;
        self.current = self.current.saturating_sub(cut).max(MIN_RATE);
        self.alpha = decayed(self.alpha).saturating_add(ONE / GAIN);
        (self.period, self.bytes) = (now, 0);
        (self.timer_stage, self.byte_stage) = (0, 0);
    }

    /// Applies the periods that have ended. Returns whether the rate is still limited.
    pub(super) fn update(&mut self, now: Nanos) -> bool {
        let periods = now.saturating_sub(self.period) / PERIOD;
        if periods > MAX_PERIODS {
            return false;
        }
        self.period = self.period.saturating_add(periods.saturating_mul(PERIOD));
        for _ in 0..periods {
            self.alpha = decayed(self.alpha);
            self.timer_stage = self.timer_stage.saturating_add(1);
            self.increase();
        }
        self.current < self.line
    }

    /// How many packets of `size` bytes may leave now, or else when the next may.
    pub(super) fn allowance(&self, now: Nanos, size: u32) -> Result<u32, Nanos> {
        let credit = now.checked_sub(self.ready).ok_or(self.ready)?.min(BURST);
        let more = credit.checked_div(self.time_for(size.into())).unwrap_or(0);
        Ok((more as u32).saturating_add(1))
    }

    /// Notes that `bytes` were sent.
    pub(super) fn sent(&mut self, now: Nanos, bytes: u64) {
        let start = self.ready.max(now.saturating_sub(BURST));
        self.ready = start.saturating_add(self.time_for(bytes));
        self.bytes = self.bytes.saturating_add(bytes);
        if let Some(rest) = self.bytes.checked_sub(BYTE_COUNTER) {
            (self.bytes, self.byte_stage) = (rest, self.byte_stage.saturating_add(1));
            self.increase();
        }
    }

    fn time_for(&self, bytes: u64) -> Nanos {
        let time = bytes.saturating_mul(BYTE_TIME).checked_div(self.current);
        time.unwrap_or(0)
    }

    fn increase(&mut self) {
        let recovered = [self.timer_stage, self.byte_stage].map(|stage| stage > FAST_RECOVERY);
        let step = match recovered {
            [false, false] => 0,
            [true, true] => HYPER_INCREASE,
            _ => ADDITIVE_INCREASE,
        };
        self.target = self.target.saturating_add(step).min(self.line);
        self.current = self.current.saturating_add(self.target).div_ceil(2);
    }
}

fn decayed(alpha: u64) -> u64 {
    alpha.saturating_sub(alpha / GAIN)
}

#[cfg(test)]
#[allow(clippy::arithmetic_side_effects)]
mod tests {
    use super::*;
    use crate::util::MS;

    /// A limiter on a link of 40 Gb/s, after `cnps` at time zero.
    fn after(cnps: u32) -> RateLimiter {
        let mut limiter = RateLimiter::new(0, 40);
        (0..cnps).for_each(|_| limiter.cut(0));
        limiter
    }

    #[test]
    fn marks_within_the_interval_share_a_cnp() {
        let mut notifier = Notifier::default();
        let sent = [0, 1, 49, 50, 99, 200].map(|time| notifier.marked(time * US));
        assert_eq!(sent, [true, false, false, true, false, true]);
    }

    #[test]
    fn cnps_in_a_row_halve_the_rate_down_to_the_least() {
        let rates = [1, 2, 3, 100].map(|cnps| after(cnps).current);
        assert_eq!(rates, [20_000, 10_000, 5_000, MIN_RATE]);
    }

    #[test]
    fn fast_recovery_halves_the_distance_and_then_the_target_rises() {
        let mut limiter = after(2);
        let mut at = |periods| {
            assert!(limiter.update(periods * PERIOD));
            (limiter.current, limiter.target)
        };
        assert_eq!(at(1), (15_000, 20_000));
        assert_eq!(at(2), (17_500, 20_000));
        assert_eq!(at(5), (19_688, 20_000));
        assert_eq!(at(7).1, 20_080);
    }

    #[test]
    fn hyper_increase_needs_both_the_timer_and_the_byte_counter() {
        let mut limiter = after(2);
        (0..6).for_each(|_| limiter.sent(0, BYTE_COUNTER));
        assert_eq!(limiter.target, 20_040);
        limiter.update(5 * PERIOD);
        assert_eq!(limiter.target, 20_240);
        limiter.update(6 * PERIOD);
        assert_eq!(limiter.target, 20_640);
    }

    #[test]
    fn a_cut_after_a_quiet_time_is_smaller() {
        let mut limiter = after(4);
        // Alpha halves in 177 periods.
        limiter.update(177 * PERIOD);
        let before = limiter.current;
        limiter.cut(177 * PERIOD);
        assert_eq!((limiter.current * 100 + before / 2) / before, 75);
    }

    #[test]
    fn the_limit_ends_at_the_line_rate() {
        assert!(after(100).update(50 * MS));
        assert!(!after(100).update(60 * MS));
        assert!(!after(100).update(Nanos::MAX));
    }

    #[test]
    fn pacing_keeps_the_rate_however_often_it_is_asked() {
        for step in [US, 7 * US, 40 * US] {
            let (mut limiter, mut packets) = (after(3), 0);
            for now in (0..=10 * MS).step_by(step as usize) {
                let allowed = limiter.allowance(now, 1000).unwrap_or(0);
                limiter.sent(now, u64::from(allowed) * 1000);
                packets += allowed;
            }
            // 5 Gb/s for 10 ms.
            assert!(packets.abs_diff(6250) <= 5, "{packets}");
        }
    }

    #[test]
    fn idle_time_buys_only_a_short_burst() {
        assert_eq!(after(3).allowance(MS, 1000), Ok(32));
    }
}
