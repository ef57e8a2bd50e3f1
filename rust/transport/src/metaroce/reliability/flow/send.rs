// SPDX-License-Identifier: GPL-2.0

//! A flow at the sender: its steering, its timer, and when it may send (4.5 to 4.8).

use super::{scoreboard::Scoreboard, Cause};
use crate::{cc::Counts, metaroce::context::Cx, util::Rtt, Nanos, Platform, Settings};

/// A timer of a flow that has expired.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Expired {
    /// The time for an eager retransmission of the last packet (4.7).
    TailProbe,
    Timeout,
}

/// What a flow keeps from a timeout until the next ack.
#[derive(Clone, Copy, Debug)]
struct TimeoutState {
    /// The time of the first timeout.
    since: Nanos,
    timeouts: u32,
    /// The retransmissions that the latest one has left (4.5.3).
    retransmits_left: u32,
}

/// The eager retransmissions of a flow's last packet (4.7).
#[derive(Clone, Copy, Debug)]
struct TailProbe {
    /// Never, once it has been acted on.
    due: Nanos,
    interval: Nanos,
    sent: u32,
    /// Each restarts the retransmission timer, so they end when that would have expired.
    end: Nanos,
}

impl TailProbe {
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
            .inspect(|tail| _ = cx.wake_flow_at(tail.due))
    }
}

/// The counts that a flow shows to its user.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) delivered: u64,
    pub(crate) delivered_bytes: u64,
    pub(crate) marked: u64,
    pub(crate) retransmitted: u64,
    pub(crate) spurious: u64,
    pub(crate) timeouts: u64,
}

/// A transmit flow context (7.3.1), but for its window.
pub(crate) struct SendFlow<P: Platform> {
    pub(crate) scoreboard: Scoreboard<P>,
    pub(crate) rtt: Rtt,
    pub(crate) path: u8,
    /// Its source port. It takes one when it first sends.
    pub(crate) port: Option<u16>,
    /// The port of another flow, which it uses in place of its own for short messages.
    pub(crate) borrowed: Option<u16>,
    /// It takes no new data until it is empty, and then goes back to its own port.
    pub(crate) returning: bool,
    /// It takes no new data until it is empty, and then another port. Its packets thus stay in order.
    pub(crate) moving: bool,
    pub(crate) totals: Totals,
    /// Its window when that was last traced.
    pub(crate) traced_window: u32,
    /// The packets that it has sent again for a timeout. This wraps.
    timed_out: u32,
    /// The low bits of the totals at the latest [`SendFlow::report`].
    reported: Counts,
    expiry: Nanos,
    tail: Option<TailProbe>,
    backoff: Option<TimeoutState>,
    /// Only a timeout can repair its oldest packet. New data would put that off, as every
    /// transmission restarts the timer.
    stalled: bool,
    /// It has had no ack since an eager retransmission.
    probed: bool,
    /// When it last left a route that delivered nothing.
    left_dead_route: Nanos,
}

impl<P: Platform> Default for SendFlow<P> {
    fn default() -> Self {
        Self {
            scoreboard: Scoreboard::default(),
            rtt: Rtt::default(),
            path: 0,
            port: None,
            borrowed: None,
            returning: false,
            moving: false,
            totals: Totals::default(),
            traced_window: 0,
            timed_out: 0,
            reported: Counts::default(),
            expiry: 0,
            tail: None,
            backoff: None,
            stalled: false,
            probed: false,
            left_dead_route: 0,
        }
    }
}

impl<P: Platform> SendFlow<P> {
    /// The new packets that it may send: `AWND[f]` (6.1.1), once repairs have had their turn.
    #[inline]
    pub(crate) fn room(&self, window: u32) -> u32 {
        let in_flight = self.scoreboard.in_flight();
        let paused = self.stalled || self.moving || self.returning || self.backoff.is_some();
        if in_flight != 0 && (paused || self.scoreboard.missing() != 0) {
            return 0;
        }
        window
            .saturating_sub(in_flight)
            .min(self.scoreboard.space())
    }

    /// Whether it may send a missing packet now.
    pub(crate) fn may_retransmit(&self, window: u32) -> bool {
        let in_flight = self.scoreboard.in_flight();
        in_flight == 0
            || match self.backoff {
                Some(backoff) => backoff.retransmits_left != 0,
                None => in_flight < window,
            }
    }

    /// The timeouts since its last ack.
    #[inline]
    pub(crate) fn timeouts(&self) -> u32 {
        self.backoff.map_or(0, |backoff| backoff.timeouts)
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
                .backoff
                .is_none_or(|backoff| age > cx.now.saturating_sub(backoff.since).max(1))
    }

    /// Restarts its timers after new packets.
    #[inline]
    pub(crate) fn sent<H>(&mut self, cx: &mut Cx<'_, H>, shared: &Rtt, probe_early: bool) {
        let rto = self.rto(shared, &cx.config.settings);
        self.expiry = cx.wake_flow_at(cx.now.saturating_add(rto));
        self.tail = None;
        self.arm_tail_probe(cx, shared, probe_early);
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
        probe_early: bool,
        cause: Cause,
    ) {
        let tail = self.tail;
        self.sent(cx, shared, probe_early);
        self.totals.retransmitted = self.totals.retransmitted.saturating_add(1);
        if cause == Cause::Timeout {
            self.timed_out = self.timed_out.wrapping_add(1);
        }
        if cause == Cause::TailProbe {
            (self.tail, self.probed) = (tail.and_then(|tail| tail.again(cx)), true);
        }
        if let Some(backoff) = &mut self.backoff {
            backoff.retransmits_left = backoff.retransmits_left.saturating_sub(1);
        }
    }

    /// Plans eager retransmissions: of an `probe_early` connection as soon as an ack is overdue, and
    /// otherwise one, halfway to the timeout. A host that is merely slow thus causes few.
    #[inline]
    pub(crate) fn arm_tail_probe<H>(
        &mut self,
        cx: &mut Cx<'_, H>,
        shared: &Rtt,
        probe_early: bool,
    ) {
        let rtt = self.estimate(shared);
        let halfway = rtt
            .smoothed
            .saturating_add(self.expiry.saturating_sub(cx.now))
            / 2;
        self.arm_tail_probe_in(
            cx,
            if probe_early {
                rtt.overdue().min(halfway)
            } else {
                halfway
            },
        );
    }

    /// Plans the first eager retransmission for after `interval`.
    #[inline]
    pub(crate) fn arm_tail_probe_in<H>(&mut self, cx: &mut Cx<'_, H>, interval: Nanos) {
        if cx.config.settings.eager_tail != 0 && self.backoff.is_none() {
            self.tail = Some(TailProbe {
                due: cx.wake_flow_at(cx.now.saturating_add(interval)),
                interval,
                sent: 0,
                end: self.expiry,
            });
        }
    }

    /// Takes in an ack, already applied to the scoreboard, of a packet sent `sample` ago. Returns
    /// whether that was before a timeout, which was then only early.
    #[inline]
    pub(crate) fn acked<H>(&mut self, cx: &mut Cx<'_, H>, sample: Nanos) -> bool {
        let settings = &cx.config.settings;
        let sent = cx.now.saturating_sub(sample);
        let early = self
            .backoff
            .take()
            .is_some_and(|backoff| sent < backoff.since);
        if early {
            self.scoreboard.undo_timeout();
        }
        self.probed = false;
        self.rtt.update(sample, settings.rtt_gain_flow);
        let rto = self.rtt.timeout(settings, 0);
        self.stalled = self
            .scoreboard
            .oldest()
            .is_some_and(|sent| cx.age(sent) > sample.saturating_add(rto));
        self.shorten_timer(cx, rto);
        early
    }

    /// Lets the timer expire after `rto`, if that is sooner (4.5.2).
    #[inline]
    pub(crate) fn shorten_timer<H>(&mut self, cx: &mut Cx<'_, H>, rto: Nanos) {
        if self.scoreboard.in_flight() != 0 {
            self.expiry = self.expiry.min(cx.now.saturating_add(rto));
            cx.wake_flow_at(self.expiry);
        }
    }

    /// The timer that is due, if one is.
    pub(crate) fn expired_timer<H>(&mut self, cx: &mut Cx<'_, H>) -> Option<Expired> {
        if self.scoreboard.in_flight() == 0 {
            None
        } else if cx.is_flow_due(self.expiry) {
            Some(Expired::Timeout)
        } else {
            let tail = self.tail.as_mut().filter(|tail| cx.is_flow_due(tail.due))?;
            tail.due = Nanos::MAX;
            Some(Expired::TailProbe)
        }
    }

    /// Records a timeout, and returns the time of the first in this row.
    pub(crate) fn time_out(&mut self, now: Nanos, settings: &Settings) -> Nanos {
        let since = self.backoff.map_or(now, |backoff| backoff.since);
        self.backoff = Some(TimeoutState {
            since,
            timeouts: self.timeouts().saturating_add(1),
            retransmits_left: match settings.rto_burst {
                0 => u32::MAX,
                burst => burst,
            },
        });
        self.stalled = false;
        self.totals.timeouts = self.totals.timeouts.saturating_add(1);
        self.scoreboard.expire(Cause::Timeout, |_| true);
        since
    }

    /// Notes that its route is dead, so that what it has sent so far says nothing of congestion.
    pub(crate) fn leave_dead_route(&mut self, now: Nanos) {
        self.left_dead_route = now;
    }

    /// Whether a packet sent `age` ago went before it left a dead route.
    #[inline]
    pub(crate) fn took_dead_route(&self, now: Nanos, age: Nanos) -> bool {
        now.saturating_sub(age) < self.left_dead_route
    }

    /// Whether it has had no ack since a retransmission that a timer caused.
    pub(crate) fn is_unanswered(&self) -> bool {
        self.probed || self.backoff.is_some()
    }

    /// Forgets its timeouts, because the peer has answered or the flow has a fresh path.
    pub(crate) fn clear_timeouts(&mut self) {
        (self.backoff, self.probed) = (None, false);
    }
}
