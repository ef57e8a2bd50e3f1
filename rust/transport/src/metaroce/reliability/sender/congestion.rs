// SPDX-License-Identifier: GPL-2.0

//! Tells congestion control what happens, and paces as it says (chapter 6).

use super::Sender;
use crate::{
    cc::{Event, EventSignals, LossCause, Sharing},
    metaroce::{
        context::Cx,
        message::{Tag, Tags},
        reliability::{flow::Cause, window::Feedback},
    },
    Counter, Host, Platform, Stop,
};

/// The part of a budget that pacing does not allow, and the rate.
pub(super) struct Withheld {
    packets: u32,
    rate: u64,
}

/// A leaky bucket of the packets that were lost on routes that work.
#[derive(Default)]
pub(super) struct RecentLosses(u32);

impl RecentLosses {
    /// The deliveries that make up for one.
    const WEIGHT: u32 = 32;

    fn lost(&mut self, packets: u32) {
        let level = self.0.saturating_add(packets.saturating_mul(Self::WEIGHT));
        self.0 = level.min(4 * Self::WEIGHT);
    }

    #[inline]
    pub(super) fn delivered(&mut self, packets: u32) {
        self.0 = self.0.saturating_sub(packets);
    }

    /// Whether they may well have taken all of a flow's packets by chance, as a policer does.
    fn are_frequent(&self) -> bool {
        self.0 >= 2 * Self::WEIGHT
    }
}

impl<P: Platform> Sender<P> {
    pub(crate) fn sharing(&self) -> Sharing {
        Sharing {
            algorithm: self.windows.algorithm(),
            aggregates: self.windows.aggregates(),
        }
    }

    /// Starts the algorithm, and fast start too unless that holds the window.
    #[cold]
    pub(super) fn start(&mut self, cx: &Cx<'_, impl Host<P>>) {
        self.windows.start(cx, &mut self.flows);
        self.scheduler.fast_start = (!self.windows.is_held()).then_some(cx.now);
    }

    /// Gives an ack to congestion control.
    #[inline]
    pub(super) fn control(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
        feedback: &Feedback,
    ) {
        if feedback.marks != 0 {
            cx.host.count(Counter::CnpReceived, feedback.marks);
        }
        if self.scheduler.pending || feedback.marks != 0 {
            self.scheduler.fast_start = None;
        }
        if self.scheduler.fast_start.is_some() {
            return;
        }
        self.windows.acked(cx, feedback);
        if self.windows.follows_acks() {
            let signals = EventSignals {
                packets: feedback.packets.into(),
                marks: feedback.marks.into(),
                rtt: feedback.rtt,
                cause: 0,
            };
            self.observe(tags);
            self.notify(cx, Event::Ack, feedback.flow, signals);
        }
        let mut searching = None;
        if self.windows.is_round_over() {
            self.observe(tags);
            searching = self.windows.end_round_and_balance(cx, &mut self.flows);
        }
        // A flow that has lost its window will come back with another port (7.4.2).
        let closed = (self.windows.of(feedback.flow) == 0).then_some(feedback.flow);
        for id in searching.into_iter().chain(closed) {
            if let Some(flow) = self.flows.get_mut(usize::from(id)) {
                flow.moving = true;
            }
        }
    }

    /// Gives it a packet that was sent again.
    pub(super) fn control_loss(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
        flow: u16,
        cause: Cause,
    ) {
        let cause = match cause {
            Cause::Timeout => LossCause::Timeout,
            Cause::TailProbe => LossCause::Probe,
            _ => LossCause::Gap,
        };
        self.windows.lost(cx, flow, cause == LossCause::Timeout);
        self.observe(tags);
        self.notify(cx, Event::Loss, flow, loss(cause));
        if self.windows.is_round_over() {
            self.windows.end_round(cx, &mut self.flows);
        }
    }

    /// Tells the aggregate window of lost `packets`, the newest of them `sent` at that timestamp.
    ///
    /// Congestion takes some packets of every flow, and a dead route all packets of some. To slow
    /// down for that would only starve the routes that work.
    #[cold]
    pub(super) fn report_losses<H>(&mut self, cx: &Cx<'_, H>, flow: u16, packets: u32, sent: u32) {
        let (age, flow) = (cx.age(sent), self.flows.get(usize::from(flow)));
        if !flow.is_some_and(|flow| flow.took_dead_route(cx.now, age)) {
            self.recent_losses.lost(packets);
        } else if !self.recent_losses.are_frequent() {
            return;
        }
        self.delivery.add_losses(packets, age);
    }

    /// Gives it a packet that a switch has trimmed, which the baseline takes for a mark.
    pub(super) fn control_trim(&mut self, cx: &mut Cx<'_, impl Host<P>>, flow: u16) {
        self.windows.marked(cx, flow, 1);
        self.notify(cx, Event::Loss, flow, loss(LossCause::Trim));
    }

    /// Gives it a flow's timeout.
    pub(super) fn control_timeout(&mut self, cx: &Cx<'_, impl Host<P>>, tags: &Tags<P>, flow: u16) {
        self.observe(tags);
        self.notify(cx, Event::Timeout, flow, EventSignals::default());
    }

    #[inline]
    fn observe(&mut self, tags: &Tags<P>) {
        let waiting =
            |tag: &Tag<P>| (tag.requester.backlog()).saturating_add(tag.responder.backlog());
        let backlog = || tags.iter().map(waiting).fold(0, u32::saturating_add);
        self.windows
            .observe(self.rtt.measured.deviation, self.scheduler.limited, backlog);
    }

    #[inline]
    fn notify(
        &mut self,
        cx: &Cx<'_, impl Host<P>>,
        event: Event,
        flow: u16,
        signals: EventSignals,
    ) {
        self.windows
            .notify(cx, &mut self.flows, (event, flow), signals);
        if self.windows.is_held() {
            self.scheduler.fast_start = None;
        }
    }

    /// Lowers `budget` to what pacing at `rate` allows now, until [`Self::pace`].
    #[inline(never)]
    pub(super) fn withhold<H>(&mut self, cx: &Cx<'_, H>, rate: u64, budget: &mut u32) -> Withheld {
        let srtt = self.rtt.current().smoothed;
        let allowed = self.pacer.allowance(cx.config, cx.now, rate, srtt);
        let packets = budget.saturating_sub(allowed);
        *budget = allowed.min(*budget);
        Withheld { packets, rate }
    }

    /// Accounts for what was sent until `stop`, and sets the timer if the rest must wait.
    #[inline(never)]
    pub(super) fn pace<H>(
        &mut self,
        cx: &mut Cx<'_, H>,
        Withheld { packets, rate }: Withheld,
        budget: &mut u32,
        stop: Stop,
    ) -> Stop {
        *budget = budget.saturating_add(packets);
        match self
            .pacer
            .charge(cx.now, rate, stop == Stop::Budget, packets != 0)
        {
            Some(time) => {
                cx.wake_at(time);
                Stop::Window
            }
            None => stop,
        }
    }
}

fn loss(cause: LossCause) -> EventSignals {
    EventSignals {
        packets: 1,
        cause: cause as u64,
        ..EventSignals::default()
    }
}
