// SPDX-License-Identifier: GPL-2.0

//! Swift (Kumar and others, SIGCOMM 2020): the window follows delay, and ignores marks.

use super::{Algorithm, Parameters, Round, Startup};
use crate::{
    context::{nanos, US},
    settings::UNIT,
    Settings,
};

#[derive(Default)]
pub(super) struct Swift {
    startup: Startup,
}

impl Algorithm for Swift {
    fn evaluate(&mut self, round: &Round, settings: &Settings, parameters: &mut Parameters) {
        // Half the target is fixed. The rest falls with the root of the window, so that a small
        // window gains on a large one that shares its queue.
        let half = nanos(settings.target_delay_us, US) / 2;
        let scaled = half
            .checked_div(round.window.isqrt().into())
            .unwrap_or(half);
        let limit = round.min_rtt.saturating_add(half).saturating_add(scaled);

        let congested = round.srtt > limit || round.lost != 0;
        self.startup.apply(round, congested, parameters);
        parameters.beta = 0;
        parameters.lambda = parameters.lambda.min(UNIT / 2);
        parameters.delay_limit = (round.min_rtt != 0).then_some(limit);
        parameters.balance = true;
    }
}
