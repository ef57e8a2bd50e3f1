// SPDX-License-Identifier: GPL-2.0

//! What a flow did in an interval, and what that says of its path.

use serde::Serialize;

/// A flow that resends more than this share of its packets is lossy.
const LOSSY: f64 = 0.02;
/// A flow is slow if its round trip exceeds the best one by both this factor and this time.
const SLOW_FACTOR: u64 = 4;
const SLOW_MARGIN_US: u64 = 1000;

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    #[default]
    Idle,
    Ok,
    /// Congestion control has moved all its window to other planes.
    Avoided,
    Slow,
    Lossy,
    Stalled,
    Down,
}

/// Counts of a flow's packets, over its life or over an interval.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Totals {
    pub delivered: u64,
    pub delivered_bytes: u64,
    pub marked: u64,
    pub retransmitted: u64,
    /// Those of them that had only been late.
    pub spurious: u64,
    pub timeouts: u64,
}

impl Totals {
    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            delivered: with(self.delivered, other.delivered),
            delivered_bytes: with(self.delivered_bytes, other.delivered_bytes),
            marked: with(self.marked, other.marked),
            retransmitted: with(self.retransmitted, other.retransmitted),
            spurious: with(self.spurious, other.spurious),
            timeouts: with(self.timeouts, other.timeouts),
        }
    }

    /// A count that went down belongs to a flow that has started afresh.
    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, |now, then| now.checked_sub(then).unwrap_or(now))
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

/// The latest interval of one or more flows.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Activity {
    pub bits_per_second: f64,
    pub ecn_share: f64,
    pub retransmit_share: f64,
    pub health: Health,
}

impl Activity {
    pub fn new(counts: Totals, seconds: f64) -> Self {
        let share = |part: u64, whole: u64| (part as f64 / whole.max(1) as f64).min(1.0);
        let needed = counts.retransmitted.saturating_sub(counts.spurious);
        let retransmit_share = share(needed, counts.delivered + needed);
        Self {
            bits_per_second: counts.delivered_bytes as f64 * 8.0 / seconds,
            ecn_share: share(counts.marked, counts.delivered),
            retransmit_share,
            health: match counts {
                Totals {
                    delivered: 0,
                    timeouts: 0,
                    ..
                } => Health::Idle,
                Totals { delivered: 0, .. } => Health::Stalled,
                _ if retransmit_share > LOSSY => Health::Lossy,
                _ => Health::Ok,
            },
        }
    }

    /// Takes in a flow's round trip, and the best of the busy flows to the same peer.
    pub fn compare_rtt(&mut self, srtt_us: u64, best_us: u64) {
        let limit = best_us
            .saturating_mul(SLOW_FACTOR)
            .max(best_us.saturating_add(SLOW_MARGIN_US));
        if self.health == Health::Ok && srtt_us > limit {
            self.health = Health::Slow;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn activity(delivered: u64, retransmitted: u64, timeouts: u64) -> Activity {
        let (delivered_bytes, marked) = (delivered * 1000, delivered / 4);
        Activity::new(
            Totals {
                delivered,
                delivered_bytes,
                marked,
                retransmitted,
                spurious: 0,
                timeouts,
            },
            0.5,
        )
    }

    #[test]
    fn figures_are_of_the_interval() {
        let busy = activity(900, 100, 0);
        assert_eq!(
            (busy.bits_per_second, busy.ecn_share, busy.retransmit_share),
            (14.4e6, 0.25, 0.1)
        );
    }

    #[test]
    fn health_follows_the_counts() {
        assert_eq!(activity(0, 0, 0).health, Health::Idle);
        assert_eq!(activity(98, 2, 1).health, Health::Ok);
        assert_eq!(activity(97, 3, 0).health, Health::Lossy);
        assert_eq!(activity(0, 1, 1).health, Health::Stalled);
    }

    #[test]
    fn needless_retransmissions_are_no_loss() {
        let counts = Totals {
            delivered: 90,
            retransmitted: 10,
            spurious: 9,
            ..Totals::default()
        };
        assert_eq!(Activity::new(counts, 1.0).health, Health::Ok);
    }

    #[test]
    fn slow_takes_both_the_factor_and_the_margin() {
        for (srtt, best, health) in [
            (900, 50, Health::Ok),
            (7000, 2000, Health::Ok),
            (9000, 2000, Health::Slow),
        ] {
            let mut flow = activity(100, 0, 0);
            flow.compare_rtt(srtt, best);
            assert_eq!(flow.health, health, "{srtt} against {best}");
        }
    }

    #[test]
    fn a_flow_that_restarted_counts_from_zero() {
        let delivered = |delivered| Totals {
            delivered,
            ..Totals::default()
        };
        assert_eq!(delivered(30).since(delivered(20)).delivered, 10);
        assert_eq!(delivered(5).since(delivered(20)).delivered, 5);
    }
}
