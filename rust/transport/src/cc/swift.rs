// SPDX-License-Identifier: GPL-2.0

//! Swift (Kumar and others, SIGCOMM 2020): the window follows delay, and ignores marks.

use super::{Algorithm, BaseRtt, Growth, Parameters, Round, Share};
use crate::{
    settings::UNIT,
    util::{nanos, US},
    Settings,
};

#[derive(Default)]
pub(crate) struct Swift {
    growth: Growth,
    base: BaseRtt,
}

impl Algorithm for Swift {
    fn evaluate(
        &mut self,
        round: &Round,
        _: &[Share],
        settings: &Settings,
        parameters: &mut Parameters,
    ) {
        // Half the target is fixed. The rest falls with the root of the window, so that a small
        // window gains on a large one that shares its queue.
        let half = nanos(settings.target_delay_us, US) / 2;
        let scaled = half
            .checked_div(round.window.isqrt().into())
            .unwrap_or(half);
        parameters.delay_floor = settings.qwnd_min;
        self.base
            .apply(round, half.saturating_add(scaled), parameters);

        let is_late = parameters
            .delay_limit
            .is_some_and(|limit| round.srtt > limit);
        self.growth
            .apply(round, is_late || round.lost != 0, parameters);
        parameters.beta = 0;
        parameters.lambda = parameters.lambda.min(UNIT / 2);
        parameters.balance = true;
    }
}
