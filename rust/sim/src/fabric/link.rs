// SPDX-License-Identifier: GPL-2.0

//! One direction of a cable, with the output queue that feeds it.

use fastrand::Rng;

use super::Frame;
use crate::time::Nanos;

/// What is left of a trimmed frame: its outer headers and the longest MetaRoCE write header.
pub const TRIMMED_BYTES: u32 = 142;

/// The fixed properties of a link.
#[derive(Clone, Copy, Debug)]
pub struct LinkSpec {
    /// Speed in megabits per second.
    pub mbps: u64,
    /// Propagation and switching delay.
    pub delay: Nanos,
    /// The queue's capacity in bytes.
    pub buffer: u64,
    /// The queue depths in bytes between which the chance of an ECN mark rises from 0 to 1.
    pub ecn: Option<(u64, u64)>,
    /// Whether a frame that finds the queue full is cut to its headers instead of dropped.
    pub trim: bool,
}

/// What goes wrong on a link. Each chance applies to every frame independently.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// The chance that a frame is lost; 1 for a link that is silently dead.
    pub loss: f64,
    /// The chance that a frame arrives twice.
    pub duplicate: f64,
    /// The chance that a frame is late, and the most that it is late by.
    pub reorder: (f64, Nanos),
    /// The same for rare and much longer delays.
    pub delay_spike: (f64, Nanos),
}

/// What has happened on a link.
#[derive(Clone, Copy, Debug, Default)]
pub struct LinkStats {
    /// Frames dropped by a full queue or a policer.
    pub overflowed: u64,
    /// Frames dropped by [`Faults::loss`], or for want of a route at the far end.
    pub lost: u64,
    /// Frames cut to their headers.
    pub trimmed: u64,
    /// Frames marked with ECN.
    pub marked: u64,
    /// Frames that took a place in the queue.
    pub queued: u64,
    /// The nanoseconds that they waited there.
    pub waited: u128,
}

/// A token bucket that drops what exceeds it.
#[derive(Clone, Copy, Debug)]
pub struct Policer {
    mbps: u64,
    burst: u64,
    /// When the bucket will be full.
    full_at: Nanos,
}

impl Policer {
    /// One with a `burst` of bytes.
    pub fn new(mbps: u64, burst: u64) -> Self {
        Self {
            mbps,
            burst,
            full_at: 0,
        }
    }

    fn admit(&mut self, now: Nanos, bytes: u32) -> bool {
        let full_at = self.full_at.max(now) + u64::from(bytes) * 8000 / self.mbps;
        let fits = full_at - now <= self.burst * 8000 / self.mbps;
        if fits {
            self.full_at = full_at;
        }
        fits
    }
}

/// A link in use.
#[derive(Clone, Debug)]
pub struct Link {
    /// Its fixed properties.
    pub spec: LinkSpec,
    /// Its present faults.
    pub faults: Faults,
    /// Its history.
    pub stats: LinkStats,
    /// What polices the frames before they are queued.
    pub policer: Option<Policer>,
    /// When the queue will be empty, in picoseconds: an ack takes less than 2 ns at 400 Gb/s.
    idle_at: u128,
}

fn chance(rng: &mut Rng, probability: f64) -> bool {
    probability > 0.0 && rng.f64() < probability
}

impl Link {
    /// One that is idle, and has no faults.
    pub fn new(spec: LinkSpec) -> Self {
        Self {
            spec,
            faults: Faults::default(),
            stats: LinkStats::default(),
            policer: None,
            idle_at: 0,
        }
    }

    /// How long a frame queued at `now` waits for its turn.
    pub fn wait(&self, now: Nanos) -> Nanos {
        self.idle_at.saturating_sub(u128::from(now) * 1000) as u64 / 1000
    }

    /// Changes its properties. Its queue keeps its bytes, though they keep their times of arrival.
    pub fn set_spec(&mut self, now: Nanos, spec: LinkSpec) {
        let now = u128::from(now) * 1000;
        let left = self.idle_at.saturating_sub(now);
        self.idle_at = now + left * u128::from(self.spec.mbps) / u128::from(spec.mbps);
        self.spec = spec;
    }

    /// The bytes in its queue.
    pub fn depth(&self, now: Nanos) -> u64 {
        self.wait(now).saturating_mul(self.spec.mbps) / 8000
    }

    /// Queues `frame` and returns when it reaches the far end, if it does.
    pub(super) fn carry<T>(
        &mut self,
        now: Nanos,
        frame: &mut Frame<T>,
        rng: &mut Rng,
    ) -> Option<Nanos> {
        let is_policed = self
            .policer
            .as_mut()
            .is_some_and(|policer| !policer.admit(now, frame.bytes));
        if is_policed || !frame.urgent && !self.admit(now, frame, rng) {
            self.stats.overflowed += 1;
            return None;
        }
        // An urgent frame skips the queue but still takes its share of the cable.
        let wait = if frame.urgent { 0 } else { self.wait(now) };
        let picos = u64::from(frame.bytes) * 8_000_000 / self.spec.mbps;
        self.idle_at = self.idle_at.max(u128::from(now) * 1000) + u128::from(picos);
        if chance(rng, self.faults.loss) {
            self.stats.lost += 1;
            return None;
        }
        Some(now + wait + picos.div_ceil(1000) + self.spec.delay + self.lateness(rng))
    }

    /// When a second copy of a frame that arrives at `first` arrives, if there is one.
    pub(super) fn echo(&self, first: Nanos, rng: &mut Rng) -> Option<Nanos> {
        chance(rng, self.faults.duplicate)
            .then(|| first + rng.u64(0..=self.faults.reorder.1) + self.lateness(rng))
    }

    fn lateness(&self, rng: &mut Rng) -> Nanos {
        [self.faults.delay_spike, self.faults.reorder]
            .into_iter()
            .find_map(|(probability, most)| chance(rng, probability).then(|| rng.u64(0..=most)))
            .unwrap_or(0)
    }

    /// Applies the queue's policy: marks or trims `frame`, or refuses it.
    fn admit<T>(&mut self, now: Nanos, frame: &mut Frame<T>, rng: &mut Rng) -> bool {
        let depth = self.depth(now);
        if depth + u64::from(frame.bytes) > self.spec.buffer {
            let trim = self.spec.trim && frame.bytes > TRIMMED_BYTES;
            if trim {
                (frame.bytes, frame.trimmed, frame.urgent) = (TRIMMED_BYTES, true, true);
                self.stats.trimmed += 1;
            }
            return trim;
        }
        self.stats.queued += 1;
        self.stats.waited += u128::from(self.wait(now));
        if let Some((low, high)) = self.spec.ecn {
            if frame.ecn_capable && depth > low && rng.u64(low..=high) < depth {
                frame.congested = true;
                self.stats.marked += 1;
            }
        }
        true
    }
}
