// SPDX-License-Identifier: GPL-2.0

//! Round-trip time and the retransmission timeout (4.5).

use crate::{
    util::{nanos, MS, US},
    Nanos, Settings,
};

/// The mean deviation takes in two to minus this power of each sample, as in RFC 6298.
const DEVIATION_GAIN: u32 = 2;

/// An estimate of the round-trip time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rtt {
    /// Zero until the first sample.
    pub(crate) smoothed: Nanos,
    pub(crate) deviation: Nanos,
    latest: Nanos,
}

impl Rtt {
    /// The estimate after one sample.
    pub(crate) fn first(sample: Nanos) -> Self {
        Self {
            smoothed: sample,
            deviation: sample / 2,
            latest: sample,
        }
    }

    /// This estimate, unless it has no sample.
    #[inline]
    pub(crate) fn known(self) -> Option<Self> {
        (self.smoothed != 0).then_some(self)
    }

    /// Takes in two to the power of minus `gain` of a sample.
    #[inline]
    pub(crate) fn update(&mut self, sample: Nanos, gain: u32) {
        let sample = sample.max(1);
        *self = match self.known() {
            None => Self::first(sample),
            Some(old) => Self {
                smoothed: blend(old.smoothed, sample, gain),
                deviation: blend(old.deviation, old.smoothed.abs_diff(sample), DEVIATION_GAIN),
                latest: sample,
            },
        };
    }

    /// The time after which an ack is probably not coming.
    #[inline]
    pub(crate) fn overdue(&self) -> Nanos {
        let margin = self
            .deviation
            .saturating_mul(4)
            .max(self.smoothed / 4)
            .min(self.smoothed);
        self.smoothed.saturating_add(margin).max(1)
    }

    /// The retransmission timeout after `timeouts` of them in a row (4.5.2).
    #[inline]
    pub(crate) fn timeout(&self, settings: &Settings, timeouts: u32) -> Nanos {
        let doublings = timeouts.saturating_sub(settings.rto_linear_retries).min(20);
        self.smoothed
            .saturating_add(self.deviation.saturating_mul(4))
            .saturating_add(nanos(settings.rto_offset_us, US))
            .max(self.latest)
            .max(nanos(settings.rto_min_us, US))
            .saturating_mul(1u64.wrapping_shl(doublings))
            // On a path that is longer still, the bound would expire every packet.
            .min(nanos(settings.rto_max_ms, MS).max(self.smoothed.saturating_mul(5) / 4))
    }

    /// The age beyond which an ack is discarded (4.2.3).
    #[inline]
    pub(crate) fn oldest_ack(&self, settings: &Settings) -> Nanos {
        self.smoothed
            .saturating_add(self.deviation)
            .saturating_mul(settings.max_ack_age.into())
            .min(
                nanos(settings.rto_max_ms, MS)
                    .max(self.smoothed)
                    .saturating_mul(2),
            )
    }
}

/// An exponential moving average that takes in two to the power of minus `gain` of a sample.
#[inline]
pub(crate) fn blend(average: u64, sample: u64, gain: u32) -> u64 {
    average
        .saturating_sub(average.wrapping_shr(gain))
        .saturating_add(sample.wrapping_shr(gain))
}
