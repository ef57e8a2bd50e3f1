// SPDX-License-Identifier: GPL-2.0

//! The default algorithm: loss counts as congestion only beside marks or delay, or when heavy.

use super::{BaseRtt, Context, Growth, Jitter, LONG_BURST};
use crate::{settings::UNIT, util::blend};

/// Loss rates are in parts of this.
const WHOLE: u64 = 1 << 16;

/// Random loss is tolerated up to this rate. Beyond it, a short queue is taken to be overflowing.
const TOLERATED_LOSS: u64 = WHOLE / 5;

/// Delay alone does not shrink the window below this. Repairs need packets behind a loss, and a
/// host that was merely busy should not leave the window in ruins.
pub(super) const DELAY_FLOOR: u32 = 32;

#[derive(Default)]
pub(crate) struct Tolerant {
    growth: Growth,
    base: BaseRtt,
    jitter: Jitter,
    loss: u64,
    /// Whether any packet has been marked or lost.
    warned: bool,
}

impl Tolerant {
    /// Handles the start, and the end of a round.
    pub(super) fn evaluate(&mut self, cc: &mut Context) {
        let packets = cc.qp.delivered.saturating_add(cc.qp.lost);
        let lost = WHOLE.saturating_mul(cc.qp.lost);
        self.loss = blend(self.loss, lost.checked_div(packets).unwrap_or(0), 2);

        let target = self
            .jitter
            .widen(cc.settings.target_delay, cc.qp.rtt_deviation);
        let queued = cc.qp.queueing() > target
            || cc.qp.standing_queue() > cc.qp.min_rtt / 2 && cc.qp.window > DELAY_FLOOR.into();
        let congested = cc.qp.marked != 0 || self.loss > TOLERATED_LOSS || queued;
        cc.control.lambda = if congested { cc.settings.lambda } else { 0 };
        cc.control.delay_floor = DELAY_FLOOR.into();
        self.base.apply(cc, target);
        self.growth.apply(cc, congested);
        (cc.control.balance, cc.control.aggregate) = (1, 1);

        // Where the hosts are the bottleneck, any window makes a queue, and yet longer bursts would
        // relieve them.
        self.warned |= cc.qp.marked != 0 || cc.qp.lost != 0;
        let burst = cc.qp.burst.min(cc.settings.max_flow_window);
        let too_small = (1..burst).contains(&cc.qp.least_flow_window);
        if !self.warned && burst >= LONG_BURST.into() && too_small {
            let growth = burst.min(cc.qp.window / 2).saturating_mul(UNIT.into());
            cc.control.epsilon = cc.control.epsilon.max(growth);
        }
    }
}
