// SPDX-License-Identifier: GPL-2.0

//! A flow at the sender: its steering, its timer, and when it may send (4.5 to 4.8).

use super::{tracker::Tracker, Cause};
use crate::{congestion::Counts, context::Cx, rtt::Rtt, Nanos, Platform, Settings};

/// A timer of a flow that has expired.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Alarm {
    /// The time for an eager retransmission of the last packet (4.7).
    Tail,
    Timeout,
}

/// What a flow keeps from a timeout until the next ack.
#[derive(Clone, Copy, Debug)]
struct Silence {
    /// The time of the first timeout.
    since: Nanos,
    timeouts: u32,
    /// The retransmissions that the latest one has left (4.5.3).
    allowance: u32,
}

/// The eager retransmissions of a flow's last packet (4.7).
#[derive(Clone, Copy, Debug)]
struct Tail {
    /// Never, once it has been acted on.
    due: Nanos,
    interval: Nanos,
    sent: u32,
    /// Each restarts the retransmission timer, so they end when that would have expired.
    end: Nanos,
}

impl Tail {
    /// The retransmissions after which the interval doubles.
    const LINEAR: u32 = 4;

    /// The plan after one more has been sent.
    fn again<H>(mut self, cx: &mut Cx<'_, H>) -> Option<Self> {
        self.sent = self.sent.saturating_add(1);
        if self.sent >= Self::LINEAR {
            self.interval = self.interval.saturating_mul(2);
        }
        self.due = cx.now.saturating_add(self.interval);
        (self.due < self.end)
            .then_some(self)
            .inspect(|tail| cx.wake_at(tail.due))
    }
}

/// The counts that a flow shows to its user.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) delivered: u64,
    pub(crate) delivered_bytes: u64,
    pub(crate) marked: u64,
    pub(crate) retransmitted: u64,
    pub(crate) timeouts: u64,
}

/// A transmit flow context (7.3.1), but for its window.
pub(crate) struct SendFlow<P: Platform> {
    pub(crate) tracker: Tracker<P>,
    pub(crate) rtt: Rtt,
    pub(crate) path: u8,
    /// Its source port. It takes one when it first sends.
    pub(crate) port: Option<u16>,
    /// It takes no new data until it is empty, and then another port. Its packets thus stay in order.
    pub(crate) moving: bool,
    pub(crate) totals: Totals,
    /// The packets that it has sent again for a timeout. This wraps.
    timed_out: u32,
    /// The low bits of the totals at the latest [`SendFlow::report`].
    reported: Counts,
    expiry: Nanos,
    tail: Option<Tail>,
    silence: Option<Silence>,
    /// Only a timeout can repair its oldest packet. New data would put that off, as every
    /// transmission restarts the timer.
    stalled: bool,
}

impl<P: Platform> Default for SendFlow<P> {
    fn default() -> Self {
        Self {
            tracker: Tracker::default(),
            rtt: Rtt::default(),
            path: 0,
            port: None,
            moving: false,
            totals: Totals::default(),
            timed_out: 0,
            reported: Counts::default(),
            expiry: 0,
            tail: None,
            silence: None,
            stalled: false,
        }
    }
}

impl<P: Platform> SendFlow<P> {
    /// The new packets that it may send: `AWND[f]` (6.1.1), once repairs have had their turn.
    #[inline]
    pub(crate) fn room(&self, window: u32) -> u32 {
        let in_flight = self.tracker.in_flight();
        let paused = self.stalled || self.moving || self.silence.is_some();
        if in_flight != 0 && (paused || self.tracker.missing() != 0) {
            return 0;
        }
        window.saturating_sub(in_flight).min(self.tracker.space())
    }

    /// Whether it may send a missing packet now.
    pub(crate) fn may_repair(&self, window: u32) -> bool {
        let in_flight = self.tracker.in_flight();
        in_flight == 0
            || match self.silence {
                Some(silence) => silence.allowance != 0,
                None => in_flight < window,
            }
    }

    /// The timeouts since its last ack.
    #[inline]
    pub(crate) fn timeouts(&self) -> u32 {
        self.silence.map_or(0, |silence| silence.timeouts)
    }

    /// Adds to `counts` what has happened since the previous call.
    #[inline]
    pub(crate) fn report(&mut self, counts: &mut Counts) {
        let new = Counts {
            delivered: self.totals.delivered as u32,
            marked: self.totals.marked as u32,
            resent: self.totals.retransmitted as u32,
            timed_out: self.timed_out,
        };
        let old = core::mem::replace(&mut self.reported, new);
        let add = |sum: &mut u32, new: u32, old| *sum = sum.wrapping_add(new.wrapping_sub(old));
        add(&mut counts.delivered, new.delivered, old.delivered);
        add(&mut counts.marked, new.marked, old.marked);
        add(&mut counts.resent, new.resent, old.resent);
        add(&mut counts.timed_out, new.timed_out, old.timed_out);
    }

    /// Its own estimate of the round trip, or else its connection's.
    #[inline]
    pub(crate) fn estimate(&self, shared: &Rtt) -> Rtt {
        self.rtt.known().unwrap_or(*shared)
    }

    #[inline]
    pub(crate) fn rto(&self, shared: &Rtt, settings: &Settings) -> Nanos {
        self.estimate(shared).timeout(settings, self.timeouts())
    }

    /// Whether to discard an ack of a packet sent `age` ago (4.2.3).
    ///
    /// An answer to a retransmission by timeout is never too old: the FSNs have stood still since.
    /// Without it, a path that became much slower would have every ack discarded, and the estimate
    /// could never follow.
    #[inline]
    pub(crate) fn is_too_old<H>(&self, cx: &Cx<'_, H>, shared: &Rtt, age: Nanos) -> bool {
        age > self.estimate(shared).oldest_ack(&cx.config.settings)
            && self
                .silence
                .is_none_or(|silence| age > cx.now.saturating_sub(silence.since).max(1))
    }

    /// Restarts its timers after new packets.
    #[inline]
    pub(crate) fn sent<H>(&mut self, cx: &mut Cx<'_, H>, shared: &Rtt, impatient: bool) {
        self.expiry = cx.wake_after(self.rto(shared, &cx.config.settings));
        self.tail = None;
        self.watch_tail(cx, shared, impatient);
    }

    /// Whether an eager retransmission has had no answer.
    pub(crate) fn has_probed(&self) -> bool {
        self.tail.is_some_and(|tail| tail.sent != 0)
    }

    /// Restarts its timers after a retransmission.
    pub(crate) fn resent<H>(
        &mut self,
        cx: &mut Cx<'_, H>,
        shared: &Rtt,
        impatient: bool,
        cause: Cause,
    ) {
        let tail = self.tail;
        self.sent(cx, shared, impatient);
        self.totals.retransmitted = self.totals.retransmitted.saturating_add(1);
        if cause == Cause::Timeout {
            self.timed_out = self.timed_out.wrapping_add(1);
        }
        if cause == Cause::Tail {
            self.tail = tail.and_then(|tail| tail.again(cx));
        }
        if let Some(silence) = &mut self.silence {
            silence.allowance = silence.allowance.saturating_sub(1);
        }
    }

    /// Plans eager retransmissions: of an `impatient` connection as soon as an ack is overdue, and
    /// otherwise one, halfway to the timeout. A host that is merely slow thus causes few.
    #[inline]
    pub(crate) fn watch_tail<H>(&mut self, cx: &mut Cx<'_, H>, shared: &Rtt, impatient: bool) {
        let rtt = self.estimate(shared);
        let halfway = rtt
            .smoothed
            .saturating_add(self.expiry.saturating_sub(cx.now))
            / 2;
        self.plan_tail(
            cx,
            if impatient {
                rtt.overdue().min(halfway)
            } else {
                halfway
            },
        );
    }

    /// Plans the first eager retransmission for after `interval`.
    #[inline]
    pub(crate) fn plan_tail<H>(&mut self, cx: &mut Cx<'_, H>, interval: Nanos) {
        if cx.config.settings.eager_tail != 0 && self.silence.is_none() {
            self.tail = Some(Tail {
                due: cx.wake_after(interval),
                interval,
                sent: 0,
                end: self.expiry,
            });
        }
    }

    /// Takes in an ack, already applied to the tracker, of a packet sent `sample` ago. Returns
    /// whether that was before a timeout, which was then only early.
    #[inline]
    pub(crate) fn acked<H>(&mut self, cx: &mut Cx<'_, H>, sample: Nanos) -> bool {
        let settings = &cx.config.settings;
        let sent = cx.now.saturating_sub(sample);
        let early = self
            .silence
            .take()
            .is_some_and(|silence| sent < silence.since);
        if early {
            self.tracker.revive();
        }
        self.rtt.update(sample, settings.rtt_gain_flow);
        let rto = self.rtt.timeout(settings, 0);
        self.stalled = self
            .tracker
            .oldest()
            .is_some_and(|sent| cx.age(sent) > sample.saturating_add(rto));
        self.hasten(cx, rto);
        early
    }

    /// Lets the timer expire after `rto`, if that is sooner (4.5.2).
    #[inline]
    pub(crate) fn hasten<H>(&mut self, cx: &mut Cx<'_, H>, rto: Nanos) {
        if self.tracker.in_flight() != 0 {
            self.expiry = self.expiry.min(cx.now.saturating_add(rto));
            cx.wake_at(self.expiry);
        }
    }

    /// The timer that is due, if one is.
    pub(crate) fn alarm<H>(&mut self, cx: &mut Cx<'_, H>) -> Option<Alarm> {
        if self.tracker.in_flight() == 0 {
            None
        } else if cx.is_due(self.expiry) {
            Some(Alarm::Timeout)
        } else {
            let tail = self.tail.as_mut().filter(|tail| cx.is_due(tail.due))?;
            tail.due = Nanos::MAX;
            Some(Alarm::Tail)
        }
    }

    /// Records a timeout, and returns the time of the first in this row.
    pub(crate) fn time_out(&mut self, now: Nanos, settings: &Settings) -> Nanos {
        let since = self.silence.map_or(now, |silence| silence.since);
        self.silence = Some(Silence {
            since,
            timeouts: self.timeouts().saturating_add(1),
            allowance: match settings.rto_burst {
                0 => u32::MAX,
                burst => burst,
            },
        });
        self.stalled = false;
        self.totals.timeouts = self.totals.timeouts.saturating_add(1);
        self.tracker.expire(Cause::Timeout, |_| true);
        since
    }

    /// Forgets its timeouts, because the peer has answered or the flow has a fresh path.
    pub(crate) fn forgive(&mut self) {
        self.silence = None;
    }
}
