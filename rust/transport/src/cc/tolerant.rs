// SPDX-License-Identifier: GPL-2.0

//! The default algorithm: loss counts as congestion only beside marks or delay, or when heavy.

use super::{Algorithm, BaseRtt, Growth, Parameters, Round, Share, LONG_BURST};
use crate::{
    settings::UNIT,
    util::{blend, nanos, US},
    Settings,
};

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
    loss: u64,
    /// Whether any packet has been marked or lost.
    warned: bool,
}

impl Algorithm for Tolerant {
    fn evaluate(
        &mut self,
        round: &Round,
        flows: &[Share],
        settings: &Settings,
        parameters: &mut Parameters,
    ) {
        let packets = round.delivered.saturating_add(round.lost);
        let lost = WHOLE.saturating_mul(round.lost.into());
        self.loss = blend(self.loss, lost.checked_div(packets.into()).unwrap_or(0), 2);

        let target = nanos(settings.target_delay_us, US);
        let queued = round.queueing() > target
            || round.standing_queue() > round.min_rtt / 2 && round.window > DELAY_FLOOR;
        let congested = round.marked != 0 || self.loss > TOLERATED_LOSS || queued;
        if !congested {
            parameters.lambda = 0;
        }
        parameters.delay_floor = DELAY_FLOOR;
        self.base.apply(round, target, parameters);
        self.growth.apply(round, congested, parameters);
        parameters.balance = true;

        // Where the hosts are the bottleneck, any window makes a queue, and yet longer bursts would
        // relieve them.
        self.warned |= round.marked != 0 || round.lost != 0;
        let burst = round.burst.min(settings.fwnd_max);
        let too_small = |flow: &Share| (1..burst).contains(&flow.window);
        if !self.warned && burst >= LONG_BURST && flows.iter().any(too_small) {
            let growth = burst.min(round.window / 2).saturating_mul(UNIT);
            parameters.epsilon = parameters.epsilon.max(growth);
        }
    }
}
