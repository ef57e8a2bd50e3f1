// SPDX-License-Identifier: GPL-2.0

//! What the transport makes of an algorithm's [`Control`]. Any values of these leave a connection
//! making progress, within the rules of the wire.

use super::Control;
use crate::{settings::UNIT, util::MS, Nanos, Settings};

const LONGEST_OMEGA: Nanos = 100 * MS;

/// The control, clamped. Fractions of packets and factors are in thousandths.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Parameters {
    /// The window that the algorithm holds, or zero. The baseline's rules are then all off.
    pub(crate) window: u32,
    /// The pacing rate, or zero.
    pub(crate) rate: u64,
    /// The flows that should share a held window, or zero.
    pub(crate) flows: u32,
    /// The growth in a round trip.
    pub(crate) epsilon: u32,
    /// The reduction for each congestion mark.
    pub(crate) beta: u32,
    /// The reduction for each loss.
    pub(crate) lambda: u32,
    /// The factor on the peer's rate hint.
    pub(crate) gamma: u32,
    /// The time added to the round trip when a rate hint becomes a window.
    pub(crate) omega: Nanos,
    /// A round trip longer than this shrinks the window in proportion to the excess.
    pub(crate) delay_limit: Option<Nanos>,
    /// The window, in whole packets, that delay does not shrink further.
    pub(crate) delay_floor: u32,
    /// Whether to move window from slow flows to fast ones, and to look for better paths.
    pub(crate) balance: bool,
}

#[inline]
fn at_most(value: u64, most: u32) -> u32 {
    value.min(most.into()) as u32
}

impl Parameters {
    #[inline]
    pub(crate) fn new(control: &Control) -> Self {
        let held = Self {
            window: at_most(control.window, u32::MAX),
            rate: control.rate,
            flows: at_most(control.flows, u32::MAX),
            gamma: at_most(control.gamma, 2 * UNIT).max(UNIT),
            omega: control.omega.min(LONGEST_OMEGA),
            ..Self::default()
        };
        if held.window != 0 {
            return held;
        }
        Self {
            epsilon: at_most(control.epsilon, u32::MAX),
            beta: at_most(control.beta, UNIT),
            lambda: at_most(control.lambda, UNIT),
            delay_limit: Some(control.delay_limit).filter(|limit| *limit != 0),
            delay_floor: at_most(control.delay_floor, u32::MAX),
            balance: control.balance != 0,
            ..held
        }
    }
}

impl Control {
    /// What an algorithm starts from.
    pub(crate) fn baseline(settings: &Settings) -> Self {
        Self {
            epsilon: settings.epsilon.into(),
            beta: settings.beta.into(),
            lambda: settings.lambda.into(),
            gamma: settings.gamma.into(),
            omega: settings.omega_us.into(),
            ..Self::default()
        }
    }
}
