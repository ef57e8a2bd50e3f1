// SPDX-License-Identifier: GPL-2.0

//! Swift (Kumar and others, SIGCOMM 2020): the window follows delay, and ignores marks.

use super::{BaseRtt, Context, Growth};
use crate::settings::UNIT;

#[derive(Default)]
pub(crate) struct Swift {
    growth: Growth,
    base: BaseRtt,
}

impl Swift {
    /// Handles the start, and the end of a round.
    pub(super) fn evaluate(&mut self, cc: &mut Context) {
        // Half the target is fixed. The rest falls with the root of the window, so that a small
        // window gains on a large one that shares its queue.
        let half = cc.settings.target_delay / 2;
        let scaled = half.checked_div(cc.qp.window.isqrt()).unwrap_or(half);
        cc.control.delay_floor = cc.settings.min_window;
        self.base.apply(cc, half.saturating_add(scaled));

        let is_late = cc.control.delay_limit != 0 && cc.qp.srtt > cc.control.delay_limit;
        self.growth.apply(cc, is_late || cc.qp.lost != 0);
        cc.control.beta = 0;
        cc.control.lambda = cc.settings.lambda.min((UNIT / 2).into());
        cc.control.balance = 1;
    }
}
