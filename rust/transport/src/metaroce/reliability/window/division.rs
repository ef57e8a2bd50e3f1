// SPDX-License-Identifier: GPL-2.0

//! Divides among the flows a window that the algorithm holds (6.2.1).

use super::{Share, Windows};
use crate::{cc::LONG_BURST, metaroce::reliability::flow::SendFlow, Platform, Settings};

impl<P: Platform> Windows<P> {
    /// The most that the flows and the rate hint allow.
    #[inline]
    pub(super) fn largest_window(&self, settings: &Settings) -> u32 {
        let capacity = settings.fwnd_max.saturating_mul(self.flows.into());
        capacity.min(self.max).max(1)
    }

    /// Brings `QWND` to the held window at once, and each flow's towards its target.
    ///
    /// A flow gives window to another only as its packets are acknowledged. Otherwise the two
    /// together would have more in flight than the algorithm allows.
    #[inline(never)]
    pub(super) fn divide(&mut self, settings: &Settings, flows: &[SendFlow<P>]) {
        let held =
            (self.parameters.window.max(settings.qwnd_min)).min(self.largest_window(settings));
        if held == self.divided {
            return;
        }
        let count = self.flows_for(settings, held);
        let shares = self.shares.get_mut(..self.flows.into()).unwrap_or_default();
        let wanted = set_targets(shares, held, count, settings.fwnd_max.max(1));

        let mut total = 0u32;
        for (id, share) in shares.iter_mut().enumerate() {
            let in_flight = flows.get(id).map_or(0, |flow| flow.scoreboard.in_flight());
            share.window = share.window.min(share.target.max(in_flight));
            total = total.saturating_add(share.window);
        }
        let (mut excess, mut lack) = (total.saturating_sub(wanted), wanted.saturating_sub(total));
        let mut is_settled = true;
        for share in shares {
            let less = share.window.saturating_sub(share.target).min(excess);
            let more = share.target.saturating_sub(share.window).min(lack);
            share.window = share.window.saturating_sub(less).saturating_add(more);
            (excess, lack) = (excess.saturating_sub(less), lack.saturating_sub(more));
            is_settled &= share.window == share.target;
        }
        // INVARIANT: The targets add up to `wanted`, so no excess and no lack remains.
        (self.total, self.divided) = (wanted, if is_settled { held } else { 0 });
    }

    /// How many flows should share `window`. Unless the algorithm says, that is one on each path,
    /// and more when each would be large enough to repair its losses and to fill its bursts.
    fn flows_for(&self, settings: &Settings, window: u32) -> u32 {
        let enough = match self.round.burst {
            burst @ LONG_BURST.. => settings.average_window.max(burst.saturating_mul(2)),
            _ => settings.average_window,
        };
        let wanted = match self.parameters.flows {
            0 => window
                .checked_div(enough)
                .unwrap_or(0)
                .max(self.paths.into()),
            flows => flows,
        };
        let needed = window.div_ceil(settings.fwnd_max.max(1));
        wanted.max(needed).min(window)
    }
}

/// Shares `window` by weight among the first `count` flows that have one, with at least a packet and
/// at `most` so many for each. Returns what they have together, which is less if they are too few.
fn set_targets(shares: &mut [Share], window: u32, count: u32, most: u32) -> u32 {
    let least_weight = shares.iter().all(|share| share.weight == 0).into();
    let weight = |share: &Share| u64::from(share.weight.max(least_weight));
    let weights = shares.iter().map(weight).filter(|weight| *weight != 0);
    let (mut left, mut weights) = weights
        .take(count as usize)
        .fold((0u32, 0u64), |(count, sum), weight| {
            (count.saturating_add(1), sum.saturating_add(weight))
        });
    let window = window.min(left.saturating_mul(most));
    let (mut spare, most_extra) = (window.saturating_sub(left), most.saturating_sub(1));
    for share in shares {
        let own = weight(share);
        if own == 0 || left == 0 {
            share.target = 0;
            continue;
        }
        left = left.saturating_sub(1);
        let fair = own.saturating_mul(spare.into()).div_ceil(weights.max(1)) as u32;
        let beyond_the_rest = spare.saturating_sub(left.saturating_mul(most_extra));
        let extra = fair.max(beyond_the_rest).min(most_extra);
        share.target = extra.saturating_add(1);
        (spare, weights) = (spare.saturating_sub(extra), weights.saturating_sub(own));
    }
    window
}
