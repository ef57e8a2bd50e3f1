// SPDX-License-Identifier: GPL-2.0

//! How an aggregate window grows after congestion: as CUBIC's does (RFC 9438), so that the two share
//! a link.

use crate::{util::MS, Nanos};

/// One packet, in the unit of an aggregate window.
pub(super) const PACKET: u64 = 1 << 20;

/// A small window takes this many packets, for each of its own and within these bounds, to grow by a
/// factor of e. Losses then stay rare where a round trip holds few packets, and yet the smallest
/// window catches up.
const GROWTH_PACKETS: u64 = 64;
const GROWTH_BOUNDS: (u64, u64) = (24, 192);

/// Their number behind a policer. Its bucket hides an excess for long, and then drops all of it.
const POLICED_GROWTH_PACKETS: u64 = 384;

/// With C = 0.4 packets/s³, the cubic function gains one packet in this many ms³.
const MS3_PER_PACKET: u64 = 2_500_000_000;

/// The growth since the last reduction.
#[derive(Clone, Copy, Default)]
pub(super) struct Cubic {
    /// `W_max`.
    pub(super) peak: u64,
    /// When the function is back at the peak, if the growth has begun.
    peak_time: Option<Nanos>,
}

impl Cubic {
    /// The state after congestion at this window.
    pub(super) fn after(self, window: u64) -> Self {
        // Fast convergence: a window that peaks lower than before makes room for a newcomer.
        let peak = if window < self.peak {
            (window / 20).saturating_mul(17)
        } else {
            window
        };
        Self {
            peak,
            peak_time: None,
        }
    }

    /// Stops the clock while something else holds the window back.
    #[inline]
    pub(super) fn pause(&mut self, time: Nanos) {
        self.peak_time = self
            .peak_time
            .map(|peak_time| peak_time.saturating_add(time));
    }

    /// What `window` gains for each packet that is delivered.
    pub(super) fn increment(&mut self, window: u64, now: Nanos, is_policed: bool) -> u64 {
        let per_packet = |per_round: u64| {
            per_round
                .saturating_mul(PACKET)
                .checked_div(window)
                .unwrap_or(0)
        };
        let peak = self.peak;
        let peak_time = *self.peak_time.get_or_insert_with(|| {
            let ms3 = (peak.saturating_sub(window) / PACKET).saturating_mul(MS3_PER_PACKET);
            now.saturating_add(cube_root(ms3).saturating_mul(MS))
        });
        let distance = ((now.abs_diff(peak_time) / MS).saturating_pow(3) / (MS3_PER_PACKET / 1024))
            .saturating_mul(PACKET / 1024);
        let target = if now < peak_time {
            peak.saturating_sub(distance)
        } else {
            peak.saturating_add(distance)
        };
        // Half a packet in each round trip is what Reno would get.
        let per_round = target
            .saturating_sub(window)
            .min(window / 2)
            .max(PACKET / 2);
        let increment = per_packet(per_round);
        let packets = match is_policed {
            true => POLICED_GROWTH_PACKETS,
            false => (window.saturating_mul(GROWTH_PACKETS) / PACKET)
                .clamp(GROWTH_BOUNDS.0, GROWTH_BOUNDS.1),
        };
        let most = window.checked_div(packets).unwrap_or(0);
        if window < 16 * PACKET {
            increment.min(most).max(1)
        } else {
            increment
        }
    }
}

fn cube_root(cube: u64) -> u64 {
    (0..21).rev().fold(0, |root, bit| {
        let larger = root | 1u64.wrapping_shl(bit);
        if larger.saturating_pow(3) <= cube {
            larger
        } else {
            root
        }
    })
}
