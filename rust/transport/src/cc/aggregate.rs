// SPDX-License-Identifier: GPL-2.0

//! The window that all connections to one destination share.
//!
//! Each connection's own window follows marks, rate hints and delay, but is at least a packet and
//! grows by itself. This one bounds their sum, so that many connections act as one. It alone yields
//! to congestive loss as TCP does, and from the first such loss on it paces them.

use super::{
    cubic::{Cubic, PACKET},
    loss::{LossClassifier, Observation, Response},
    tolerant::DELAY_FLOOR,
    BaseRtt, Jitter,
};
use crate::{
    util::{nanos, Rtt, MS, US},
    Nanos, Settings,
};

/// Below this window whole packets are too coarse a step, and pacing sets the rate.
const SMALL_WINDOW: u64 = 8 * PACKET;

/// Above it, packets that are closer than this are not paced: the timers would cost too much.
const SHORTEST_INTERVAL: Nanos = 25 * US;

/// Pacing never puts packets further apart than this, or else than the round trip.
const LONGEST_INTERVAL: Nanos = 2 * MS;

/// After this long without an ack, the path may be another.
const IDLE: Nanos = 1000 * MS;

/// What a connection has learned since it last reported.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Delivery {
    pub(crate) packets: u32,
    /// The latest round trip, or zero if no ack has come.
    pub(crate) rtt: Nanos,
    /// The transmissions that were lost, and how long ago the newest of them was sent.
    pub(crate) lost: u32,
    pub(crate) lost_age: Option<Nanos>,
    /// The congestion marks that its own window was too small to yield to.
    pub(crate) marks: u32,
    /// The packets that it has sent again.
    pub(crate) resent: u32,
}

impl Delivery {
    pub(crate) fn add_losses(&mut self, lost: u32, age: Nanos) {
        self.lost = self.lost.saturating_add(lost);
        self.lost_age = Some(self.lost_age.map_or(age, |newest| newest.min(age)));
    }

    /// Takes it all, once an ack has come. A peer that never answers thus reports no loss.
    #[inline]
    pub(crate) fn take(&mut self) -> Self {
        if self.rtt == 0 {
            Self::default()
        } else {
            core::mem::take(self)
        }
    }
}

/// The highest value of the last two to four round trips.
#[derive(Clone, Copy, Default)]
struct RecentMax {
    values: [Nanos; 2],
    until: Nanos,
}

impl RecentMax {
    #[inline]
    fn get(&self) -> Nanos {
        self.values[0].max(self.values[1])
    }

    #[inline]
    fn update(&mut self, now: Nanos, rtt: Nanos) {
        let [current, previous] = &mut self.values;
        if now >= self.until {
            (*previous, self.until) = (
                core::mem::take(current),
                now.saturating_add(rtt.saturating_mul(2)),
            );
        }
        *current = rtt.max(*current);
    }
}

#[derive(Default)]
pub(crate) struct AggregateWindow {
    window: u64,
    /// The growth since congestion. Without any, it is in slow start.
    cubic: Option<Cubic>,
    /// Whether it has ever been reduced.
    congested: bool,
    /// When it was last reduced for a loss, and from what.
    reduced: (Nanos, u64),
    /// That loss came with no queue, as a policer's does.
    is_policed: bool,
    losses: LossClassifier,
    rtt: Rtt,
    min_rtt: Nanos,
    peak_rtt: RecentMax,
    base: BaseRtt,
    jitter: Jitter,
    target_delay: Nanos,
    last_ack: Nanos,
    /// The end of this round trip, its least sample, and the most packets that it had in flight.
    round: (Nanos, Nanos, u32),
    /// The most in flight in the round trip before.
    used: u32,
}

impl AggregateWindow {
    /// Makes room for a new connection's fast start, unless the path is known to lack it.
    pub(crate) fn admit(&mut self, settings: &Settings) {
        self.target_delay = self.target_delay.max(nanos(settings.target_delay_us, US));
        if !self.congested {
            self.window = self
                .window
                .max(u64::from(settings.initial_window).saturating_mul(2 * PACKET));
        }
    }

    /// The packets that may be in flight.
    #[inline]
    pub(crate) fn packets(&self) -> u32 {
        (self
            .window
            .saturating_add(if self.is_policed { PACKET - 1 } else { 0 })
            / PACKET)
            .max(1)
            .try_into()
            .unwrap_or(u32::MAX)
    }

    #[inline]
    pub(crate) fn has_been_reduced(&self) -> bool {
        self.congested
    }

    /// Whether it has ever yielded to a loss.
    #[inline]
    pub(crate) fn has_met_loss(&self) -> bool {
        self.reduced.0 != 0
    }

    /// The time between two packets, if they are paced.
    #[inline]
    pub(crate) fn interval(&self) -> Option<Nanos> {
        if !self.has_met_loss() {
            return None;
        }
        let even = self
            .rtt
            .smoothed
            .saturating_mul(PACKET)
            .checked_div(self.window)?
            .min(LONGEST_INTERVAL.max(self.rtt.smoothed));
        if self.window < SMALL_WINDOW {
            // In a full queue, a packet that an ack releases finds a place more often than a paced one.
            return (self.is_policed || self.window < PACKET).then_some(even);
        }
        // As in TCP, the acks set the rate and pacing only breaks up bursts.
        let interval = if self.cubic.is_some() {
            even.saturating_sub(even / 4)
        } else {
            even / 2
        };
        (interval >= SHORTEST_INTERVAL).then_some(interval)
    }

    /// The packets that it sends in `time`.
    #[inline]
    pub(crate) fn packets_in(&self, time: Nanos) -> u32 {
        let packets = (self.window / PACKET)
            .saturating_mul(time)
            .checked_div(self.rtt.smoothed);
        packets
            .and_then(|packets| packets.try_into().ok())
            .unwrap_or(u32::MAX)
    }

    #[inline]
    pub(crate) fn rtt(&self) -> Option<Rtt> {
        self.rtt.known()
    }

    /// The rate of random loss on the path, in thousandths.
    pub(crate) fn random_loss(&self) -> u32 {
        self.losses.background()
    }

    /// Notes how many packets are in flight after some were sent.
    #[inline]
    pub(crate) fn sent(&mut self, in_flight: u32) {
        self.round.2 = self.round.2.max(in_flight);
    }

    /// Takes in acks. Delay matters only if the window is `shared`: one connection follows it alone.
    #[inline]
    pub(crate) fn acked(&mut self, now: Nanos, delivery: &Delivery, shared: bool) {
        let pause = now.saturating_sub(core::mem::replace(&mut self.last_ack, now));
        if pause > IDLE.max(self.rtt.smoothed.saturating_mul(4)) || self.min_rtt == 0 {
            (self.rtt, self.min_rtt) = (Rtt::default(), delivery.rtt);
        }
        self.rtt.update(delivery.rtt, 3);
        self.min_rtt = self.min_rtt.min(delivery.rtt);
        self.round.1 = self.round.1.min(delivery.rtt);
        if now >= self.round.0 {
            self.end_round(now, delivery.rtt, shared);
        }
        if delivery.marks != 0 && shared {
            let less = u64::from(delivery.marks).saturating_mul(PACKET / 2);
            self.reduce(
                self.in_use()
                    .saturating_sub(less)
                    .max(PACKET)
                    .min(self.window),
            );
        }
        if self.follow_loss(now, delivery) {
            return;
        }
        match self.losses.probe_limit() {
            None => self.grow(now, pause, delivery.packets),
            Some(limit)
                if self
                    .peak_rtt
                    .get()
                    .checked_sub(self.min_rtt)
                    .is_some_and(|queue| queue < limit) =>
            {
                self.window = self
                    .window
                    .saturating_add(u64::from(delivery.packets).saturating_mul(PACKET / 16));
            }
            Some(_) => {}
        }
    }

    /// The window, as far as it has been used lately.
    #[inline]
    fn in_use(&self) -> u64 {
        self.window
            .min(u64::from(self.used.max(self.round.2).max(1)).saturating_mul(PACKET))
    }

    /// Sheds the part of the window that stands in a queue beyond the target.
    fn end_round(&mut self, now: Nanos, sample: Nanos, shared: bool) {
        let (_, best, used) = core::mem::replace(
            &mut self.round,
            (now.saturating_add(self.rtt.smoothed), sample, 0),
        );
        let floor = u64::from(DELAY_FLOOR).saturating_mul(PACKET);
        self.used = used;
        let window = self.in_use();
        let limit = self.base.limit(
            best,
            self.min_rtt,
            window <= floor.saturating_add(PACKET),
            self.jitter.widen(self.target_delay, self.rtt.deviation),
        );
        if shared && best > limit && window > floor {
            let kept = (window / 1024)
                .saturating_mul(limit)
                .checked_div(best)
                .unwrap_or(0)
                .saturating_mul(1024);
            self.reduce(kept.max(window / 2).max(floor));
        }
    }

    /// Returns whether the window was changed.
    #[inline]
    fn follow_loss(&mut self, now: Nanos, delivery: &Delivery) -> bool {
        // A reduction needs a round trip to drain the queue. What was sent before says nothing new.
        let (time, before) = self.reduced;
        let settled = now.saturating_sub(time).saturating_sub(self.rtt.smoothed);
        let is_new = |age| time == 0 || age < settled;
        if is_new(delivery.rtt) {
            self.peak_rtt
                .update(now, self.rtt.smoothed.min(delivery.rtt));
        }
        let queue = self.peak_rtt.get().saturating_sub(self.min_rtt);
        let window = self.in_use();
        // A small window makes no bursts, so even a little delay is a queue of others. It may be a long
        // one, for the least round trip may have been measured behind it.
        let noise = if window < 2 * SMALL_WINDOW {
            self.min_rtt / 64
        } else {
            self.min_rtt / 8
        };
        let seen = Observation {
            now,
            delivered: if is_new(delivery.rtt) {
                delivery.packets
            } else {
                0
            },
            lost: if delivery.lost_age.is_some_and(is_new) {
                delivery.lost
            } else {
                0
            },
            queue: (queue > noise).then_some(queue),
            is_queue_long: queue > self.min_rtt.max(self.target_delay),
            is_queue_empty: delivery.rtt < self.min_rtt.saturating_add(self.min_rtt / 8),
            window: window / PACKET,
        };
        let percent = match self.losses.observe(&seen) {
            Response::None => return false,
            Response::Restore => {
                (self.window, self.cubic) = (self.window.max(before), None);
                return true;
            }
            Response::Reduce => 70,
            Response::Probe if self.losses.is_frequent() => 60,
            // It is enough to drain the queue, which leaves the link busy.
            Response::Probe => seen
                .queue
                .and_then(|queue| {
                    self.min_rtt
                        .saturating_mul(95)
                        .checked_div(self.min_rtt.saturating_add(queue))
                })
                .unwrap_or(0)
                .max(60),
            Response::Halve => 50,
            Response::Revert => before
                .saturating_mul(70)
                .checked_div(window)
                .unwrap_or(0)
                .min(70),
        };
        let least = self
            .rtt
            .smoothed
            .min(LONGEST_INTERVAL)
            .saturating_mul(PACKET)
            / LONGEST_INTERVAL;

        self.reduce((window.saturating_mul(percent) / 100).max(least).max(1));
        self.is_policed = seen.queue.is_none();
        (self.reduced, self.peak_rtt) = ((now, window), RecentMax::default());
        true
    }

    fn reduce(&mut self, window: u64) {
        self.cubic = Some(self.cubic.unwrap_or_default().after(self.in_use()));
        (self.window, self.congested) = (window, true);
    }

    #[inline]
    fn grow(&mut self, now: Nanos, pause: Nanos, packets: u32) {
        let (window, used) = (self.window, self.in_use());
        let each = match &mut self.cubic {
            None if used >= window / 2 => PACKET.min(window / 8),
            Some(cubic) if used >= window.saturating_sub(window / 4) || window < SMALL_WINDOW => {
                cubic.increment(window, now, self.is_policed)
            }
            Some(cubic) => return cubic.pause(pause),
            None => return,
        };
        self.window = window.saturating_add(each.saturating_mul(packets.into()));
        // Whatever held it down has gone.
        self.cubic.take_if(|cubic| self.window / 3 > cubic.peak);
    }
}
