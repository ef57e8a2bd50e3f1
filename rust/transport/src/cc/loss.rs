// SPDX-License-Identifier: GPL-2.0

//! Tells random loss from congestion, by experiment.
//!
//! Congestive loss ends when the rate falls, and random loss does not. So at a loss the window is
//! held lower for a while, a *probe*. If packets go on being lost although no queue is near the
//! level of the first loss, their rate is the path's *background*. The window is then restored, and
//! only loss beyond twice the background counts as congestion.

use crate::{
    util::{blend, MS},
    Nanos,
};

/// Loss rates are in parts of this.
const WHOLE: u64 = 1 << 16;

/// A recent loss rate above this is congestion, whatever a probe has found.
const HEAVY: u64 = WHOLE * 2 / 5;

/// The highest rate that is ever tolerated.
const MOST_TOLERATED: u64 = WHOLE * 3 / 10;

/// The losses that may come at once beyond the tolerated rate. With eight, random loss passes for
/// congestion about once in 20,000 losses.
const BURST: u64 = 8;

/// The losses that make a probe find a background.
const PROBE_LOSSES: u64 = 3;

/// It goes on for a better estimate until it has this many, or else this many packets.
const GOOD_SAMPLE: Sample = Sample {
    packets: 256,
    lost: 8,
};

/// A probe lasts for this many times the packets between two losses, but for no fewer than
/// these packets and no more than these round trips.
const PROBE_SPACINGS: u64 = 8;
const SHORTEST_PROBE: u64 = 96;
const PROBE_ROUNDS: u64 = 128;

/// With no queue in sight, loss up to this rate is ignored: a probe for it would take too long.
const NEGLIGIBLE: u64 = WHOLE / 250;

/// In its first packets a path may lose this share more. A probe would come before it is full.
const STARTUP_PACKETS: u64 = 2048;
const STARTUP_LOSS: u64 = WHOLE / 40;

/// The most reductions between two probes that find congestion.
const MAX_BACKOFF: u32 = 64;

/// A background is measured again after so many losses, and so long: soon at first, and later for each
/// probe in a row that has found one. Others may have refilled the queue during a probe. But they then
/// yield to this window, and the next probe frees more than they can take.
const LIFETIMES: [(u64, Nanos); 3] = [(16, 0), (64, 0), (256, 10_000 * MS)];

/// What the window must do.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Response {
    None,
    Reduce,
    /// The same, for heavy loss.
    Halve,
    /// Go down, and stay there as long as [`LossClassifier::probe_limit`] says.
    Probe,
    /// Go back to where it was before the probe.
    Restore,
    /// Take back what it has gained since.
    Revert,
}

/// Packets that were delivered or lost, and those of them that were lost.
#[derive(Clone, Copy, Default)]
struct Sample {
    packets: u64,
    lost: u64,
}

impl Sample {
    #[inline]
    fn add(&mut self, other: Self) {
        self.packets = self.packets.saturating_add(other.packets);
        self.lost = self.lost.saturating_add(other.lost);
    }

    fn rate(self) -> u64 {
        WHOLE
            .saturating_mul(self.lost)
            .checked_div(self.packets)
            .unwrap_or(0)
    }
}

struct Probe {
    /// From its first loss on, for a loss comes to light later than a delivery.
    sample: Sample,
    /// The packets until it ends.
    length: u64,
    /// The queueing delay at the loss that began it, if there was a queue.
    queue: Option<Nanos>,
    /// Others have filled that queue again.
    is_refilled: bool,
}

#[derive(Default)]
pub(super) struct LossClassifier {
    /// The loss rate of about the last 32 packets.
    recent: u64,
    /// The share of about the last 16 acks that met no queue.
    unqueued: u64,
    /// What the last probes found, when, and what has happened since.
    background: Sample,
    measured: Nanos,
    since: Sample,
    /// The probes in a row that have found one.
    findings: usize,
    /// A token bucket of the losses that the background explains.
    credit: u64,
    /// A leaky bucket of those that were negligible.
    ignored: u64,
    /// The packets since the last reduction, and their mean number between two.
    packets: u64,
    spacing: u64,
    probe: Option<Probe>,
    /// The reductions until the next probe, and their number after a probe finds congestion.
    countdown: u32,
    backoff: u32,
}

/// Packets whose delivery has just been learned.
#[derive(Clone, Copy)]
pub(super) struct Observation {
    pub(super) now: Nanos,
    /// Those that were sent after the last reduction took effect, and the losses among them.
    pub(super) delivered: u32,
    pub(super) lost: u32,
    /// The recent peak of the queueing delay, if it is high enough to be sure of.
    pub(super) queue: Option<Nanos>,
    /// Whether it exceeds both the idle round trip and the target.
    pub(super) is_queue_long: bool,
    /// Whether the latest round trip met next to none.
    pub(super) is_queue_empty: bool,
    /// The packets in a round trip.
    pub(super) window: u64,
}

impl LossClassifier {
    /// The queueing delay below which the window may grow, while there is a probe.
    #[inline]
    pub(super) fn probe_limit(&self) -> Option<Nanos> {
        self.probe
            .as_ref()
            .map(|probe| probe.queue.unwrap_or(0) / 4)
    }

    /// Whether losses are so frequent that a probe will be short.
    pub(super) fn is_frequent(&self) -> bool {
        self.recent > WHOLE / 16
    }

    /// The rate of random loss, in thousandths.
    pub(super) fn background(&self) -> u32 {
        (self.background.rate().saturating_mul(1000) / WHOLE) as u32
    }

    #[inline]
    pub(super) fn observe(&mut self, seen: &Observation) -> Response {
        let new = Sample {
            packets: u64::from(seen.delivered).saturating_add(seen.lost.into()),
            lost: seen.lost.into(),
        };
        self.packets = self.packets.saturating_add(new.packets);
        let negligible = if self.is_starting() {
            STARTUP_LOSS
        } else {
            NEGLIGIBLE
        };
        self.ignored = self
            .ignored
            .saturating_sub(negligible.saturating_mul(new.packets));
        if new.lost == 0 && self.recent == 0 && self.background.lost == 0 && self.probe.is_none() {
            return Response::None;
        }
        self.classify(new, seen)
    }

    #[inline]
    fn is_starting(&self) -> bool {
        self.spacing == 0 && self.packets < STARTUP_PACKETS
    }

    /// Whether losses are frequent although the queue keeps running empty. Its peaks are then this
    /// window's own packets, which say nothing about others.
    fn is_lossy_while_idle(&self) -> bool {
        self.unqueued > WHOLE / 4 && self.recent > WHOLE / 32
    }

    fn classify(&mut self, new: Sample, seen: &Observation) -> Response {
        for _ in 0..new.packets.min(128) {
            self.recent = blend(self.recent, new.rate(), 5).saturating_sub(1);
        }
        if seen.delivered != 0 {
            let sample = if seen.is_queue_empty { WHOLE } else { 0 };
            self.unqueued = blend(self.unqueued, sample, 4);
        }
        if new.lost != 0 && self.recent > HEAVY {
            if self.background.lost != 0 {
                self.back_off();
            }
            self.forget_background();
            (self.probe, self.recent, self.packets) = (None, HEAVY * 3 / 4, 0);
            self.spacing = self.spacing.max(1);
            return Response::Halve;
        }
        if self.probe.is_some() {
            return self.continue_probe(new, seen);
        }
        let is_explained = self.is_explained(new, seen);
        if is_explained && new.lost == 0 {
            return Response::None;
        }
        if is_explained && !self.is_stale(seen.now) {
            // Whatever lost this packet, a window that fills so long a queue has some to spare.
            return if seen.is_queue_long {
                Response::Reduce
            } else {
                Response::None
            };
        }
        if !is_explained && (1..LIFETIMES.len()).contains(&self.findings) {
            // The loss rose with the window, so it was not random after all.
            self.found_congestion();
            self.packets = 0;
            return Response::Revert;
        }
        let ignored = self.ignored.saturating_add(WHOLE.saturating_mul(new.lost));
        if (seen.queue.is_none() || self.is_starting()) && ignored <= 3 * WHOLE {
            self.ignored = ignored;
            return Response::None;
        }
        let packets = core::mem::take(&mut self.packets);
        self.spacing = if self.spacing == 0 {
            packets
        } else {
            blend(self.spacing, packets, 1)
        };
        // A policer too loses packets while idle, but has no peaks.
        if self.countdown != 0 && !(self.is_lossy_while_idle() && seen.queue.is_some()) {
            self.countdown = self.countdown.saturating_sub(1);
            return Response::Reduce;
        }
        let spacing = match self.background.lost {
            0 => self.spacing,
            lost => self.background.packets.checked_div(lost).unwrap_or(0),
        };
        let length = spacing
            .saturating_mul(PROBE_SPACINGS)
            .min(seen.window.saturating_mul(PROBE_ROUNDS))
            .max(SHORTEST_PROBE);
        self.probe = Some(Probe {
            sample: Sample::default(),
            length,
            queue: seen.queue,
            is_refilled: false,
        });
        Response::Probe
    }

    /// Whether the background accounts for any losses in `new`.
    fn is_explained(&mut self, new: Sample, seen: &Observation) -> bool {
        if self.background.lost == 0 {
            return new.lost == 0;
        }
        self.since.add(new);

        let expected = self.since.packets.saturating_mul(self.background.rate()) / WHOLE;
        if expected >= 4 * BURST && self.since.lost < expected / 4 {
            // The path has healed.
            self.background = core::mem::take(&mut self.since);
        }
        let tolerated = self.background.rate().saturating_mul(2).min(MOST_TOLERATED);
        // The losses of a round trip come to light in any order.
        let depth = tolerated
            .saturating_mul(seen.window)
            .saturating_add(BURST * WHOLE);
        self.credit = self
            .credit
            .saturating_add(tolerated.saturating_mul(new.packets))
            .min(depth);

        let left = self.credit.checked_sub(WHOLE.saturating_mul(new.lost));
        self.credit = left.unwrap_or(0);
        new.lost == 0 || left.is_some()
    }

    fn is_stale(&self, now: Nanos) -> bool {
        let lifetime = LIFETIMES.iter().take(self.findings).last();
        lifetime.is_some_and(|&(losses, time)| {
            self.since.lost >= losses && now.saturating_sub(self.measured) >= time
        })
    }

    fn continue_probe(&mut self, new: Sample, seen: &Observation) -> Response {
        let is_idle = self.is_lossy_while_idle();
        let Some(probe) = &mut self.probe else {
            return Response::None;
        };
        probe.length = probe.length.saturating_sub(new.packets);
        if probe.sample.lost != 0 || new.lost != 0 {
            probe.sample.add(new);
        }
        probe.is_refilled |= seen
            .queue
            .zip(probe.queue)
            .is_some_and(|(now, before)| now > before.saturating_sub(before / 5));
        probe.is_refilled &= !is_idle;
        let is_over = probe.length == 0 && probe.sample.lost < PROBE_LOSSES;
        if new.lost != 0 && probe.is_refilled || is_over {
            // A probe that only drained a queue has cost nothing, and may be repeated at once.
            if !is_over || probe.queue.is_none() {
                self.back_off();
            }
            self.forget_background();
            self.probe = None;
            return if is_over {
                Response::None
            } else {
                Response::Reduce
            };
        }
        let Sample { packets, lost } = probe.sample;
        if lost < PROBE_LOSSES
            || packets < seen.window
            || lost < GOOD_SAMPLE.lost && packets < GOOD_SAMPLE.packets
        {
            return Response::None;
        }
        let mut sample = probe.sample;
        self.probe = None;
        if sample.rate() > HEAVY {
            self.found_congestion();
            return Response::Halve;
        }
        // Old losses count half, so that a background that was too low is soon corrected.
        sample.add(Sample {
            packets: self.background.packets / 2,
            lost: self.background.lost / 2,
        });
        (self.background, self.packets) = (sample, 0);
        self.findings = self.findings.saturating_add(1);
        if self.findings >= LIFETIMES.len() {
            self.backoff = 0;
        }
        (self.measured, self.since, self.credit) = (seen.now, Sample::default(), u64::MAX);
        Response::Restore
    }

    fn forget_background(&mut self) {
        (self.background, self.credit, self.findings) = Default::default();
    }

    fn found_congestion(&mut self) {
        self.forget_background();
        self.back_off();
    }

    /// Puts off the next probe.
    fn back_off(&mut self) {
        self.backoff = self
            .backoff
            .saturating_mul(4)
            .saturating_add(1)
            .min(MAX_BACKOFF);
        self.countdown = self.backoff;
    }
}
