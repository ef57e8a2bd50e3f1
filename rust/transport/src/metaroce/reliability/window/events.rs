// SPDX-License-Identifier: GPL-2.0

//! Shows events to the algorithm, and takes up what it decides (6.2).

use super::{Round, Share, Windows};
use crate::{
    cc::{
        Constants, Context, Control, Counts, Event, EventSignals, FlowSignals, Parameters,
        QpSignals,
    },
    metaroce::{context::Cx, reliability::flow::SendFlow},
    util::{nanos, US},
    Host, Nanos, Platform,
};

/// A Gb/s.
const GIGA: u64 = 1_000_000_000;

impl<P: Platform> Windows<P> {
    /// The value of `cc` that stands for the algorithm.
    pub(crate) fn algorithm(&self) -> u32 {
        self.algorithm.value()
    }

    /// Whether the algorithm holds the window, so that neither fast start nor the baseline may move it.
    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.parameters.window != 0
    }

    /// In bits per second.
    #[inline]
    pub(crate) fn pacing_rate(&self) -> Option<u64> {
        Some(self.parameters.rate).filter(|rate| *rate != 0)
    }

    /// Whether the algorithm asks for its destination's aggregate window.
    pub(crate) fn aggregates(&self) -> bool {
        self.control.aggregate != 0
    }

    /// Whether acks are to be passed to [`Self::notify`].
    #[inline]
    pub(crate) fn follows_acks(&self) -> bool {
        self.follows_acks
    }

    /// Whether a window of packets was delivered or lost since the previous round.
    #[inline]
    pub(crate) fn is_round_over(&self) -> bool {
        // A held window may grow with each ack, and a round of that length would never end.
        let length = match self.round.length {
            0 => self.total,
            length => length,
        };
        self.round.delivered.saturating_add(self.round.lost) >= length
    }

    /// Takes the signals that only an algorithm needs.
    #[inline]
    pub(crate) fn observe(&mut self, deviation: Nanos, limited: bool, backlog: impl Fn() -> u32) {
        (self.round.deviation, self.round.limited) = (deviation, limited);
        if self.algorithm.reads_sums() {
            self.round.backlog = backlog();
        }
    }

    /// Closes every window, and starts the algorithm afresh.
    pub(crate) fn start(&mut self, cx: &Cx<'_, impl Host<P>>, flows: &mut [SendFlow<P>]) {
        self.shares.fill(Share::default());
        for flow in flows.iter_mut() {
            flow.report(&mut Counts::default());
        }
        (self.total, self.fraction, self.chosen) = (0, 0, None);
        (self.divided, self.rounds, self.undoable) = (0, 0, [0; 2]);
        self.round = Round {
            start: cx.now,
            rate: self.round.rate,
            ..Round::default()
        };
        self.control = Control::baseline(&cx.config.settings);
        self.algorithm.reset();
        if self.algorithm.handles(Event::Start) {
            let cc = &mut self.context(cx, flows);
            self.algorithm.handle(Event::Start, cc);
            self.control = cc.control;
        }
        self.obey(cx, flows);
    }

    /// Shows an event of one flow.
    #[inline(never)]
    pub(crate) fn notify(
        &mut self,
        cx: &Cx<'_, impl Host<P>>,
        flows: &mut [SendFlow<P>],
        (event, flow): (Event, u16),
        signals: EventSignals,
    ) {
        if self.algorithm.handles(event) {
            let cc = &mut self.context(cx, flows);
            cc.event = signals;
            self.show_flow(flows, event, flow, cc);
            self.control = cc.control;
        }
        self.obey(cx, flows);
    }

    /// Shows the round, and begins the next.
    #[inline(never)]
    pub(crate) fn end_round(&mut self, cx: &Cx<'_, impl Host<P>>, flows: &mut [SendFlow<P>]) {
        let cc = &mut self.context(cx, flows);
        // Less one, a closed flow's window is the largest of all.
        let windows = self.shares.iter().map(|share| share.window.wrapping_sub(1));
        cc.qp.least_flow_window = windows.fold(u32::MAX, u32::min).wrapping_add(1).into();
        if self.algorithm.handles(Event::Flow) {
            (0..self.flows).for_each(|flow| self.show_flow(flows, Event::Flow, flow, cc));
            cc.flow = FlowSignals::default();
        }
        if self.algorithm.handles(Event::Round) {
            self.algorithm.handle(Event::Round, cc);
        }
        self.control = cc.control;

        if self.algorithm.reads_sums() {
            let both = self.shares.iter_mut().zip(flows.iter_mut());
            for (share, flow) in both.filter(|(_, flow)| flow.port.is_some()) {
                flow.report(&mut Counts::default());
                share.counts = Counts::default();
            }
        }
        self.shares.iter_mut().for_each(|share| share.marks = 0);
        let round = &mut self.round;
        (round.delivered, round.marked, round.lost, round.timed_out) = (0, 0, 0, 0);
        (round.start, round.length, round.best_rtt) = (cx.now, 0, None);
        (self.rounds, self.undoable) = (self.rounds.wrapping_add(1), [0, self.undoable[0]]);
        if core::mem::replace(&mut round.last_burst, round.burst) != round.burst {
            self.divided = 0;
        }
        self.obey(cx, flows);
    }

    /// The same after an ack. Returns a flow that should try another source port, if one should.
    #[inline]
    pub(crate) fn end_round_and_balance(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        flows: &mut [SendFlow<P>],
    ) -> Option<u16> {
        let most_marked = self.most_marked_flow();
        self.end_round(cx, flows);
        self.parameters
            .balance
            .then(|| self.balance(cx, self.round.burst).or(most_marked))
            .flatten()
    }

    #[inline(always)]
    fn context(&self, cx: &Cx<'_, impl Host<P>>, flows: &[SendFlow<P>]) -> Context {
        let (settings, round) = (&cx.config.settings, &self.round);
        let walked = if self.algorithm.reads_sums() {
            flows
        } else {
            &[]
        };
        let outstanding = walked.iter().map(|flow| flow.scoreboard.outstanding());
        let in_flight = outstanding.fold(0, u32::wrapping_add);
        Context {
            settings: Constants {
                mtu: cx.config.mtu.into(),
                target_delay: nanos(settings.target_delay_us, US),
                initial_window: settings.initial_window.into(),
                min_window: settings.qwnd_min.into(),
                max_flow_window: settings.fwnd_max.into(),
                epsilon: settings.epsilon.into(),
                beta: settings.beta.into(),
                lambda: settings.lambda.into(),
            },
            qp: QpSignals {
                now: cx.now,
                number: cx.config.local_qp.into(),
                flows: self.flows.into(),
                paths: self.paths.into(),
                link_rate: GIGA.saturating_mul(cx.host.link().gbps.into()),
                rate_hint: GIGA.saturating_mul(round.rate.into()),
                window: self.total.into(),
                max_window: self.largest_window(settings).into(),
                least_flow_window: 0,
                in_flight: in_flight.into(),
                backlog: round.backlog.into(),
                burst: round.burst.into(),
                limited: round.limited.into(),
                srtt: round.srtt,
                rtt_deviation: round.deviation,
                min_rtt: round.min_rtt,
                elapsed: cx.now.saturating_sub(round.start),
                best_rtt: round.best_rtt.unwrap_or(0),
                delivered: round.delivered.into(),
                marked: round.marked.into(),
                lost: round.lost.into(),
                timed_out: round.timed_out.into(),
            },
            event: EventSignals::default(),
            flow: FlowSignals::default(),
            control: self.control,
        }
    }

    /// Calls the algorithm about one flow, and takes up what it decides for that.
    fn show_flow(&mut self, flows: &mut [SendFlow<P>], event: Event, id: u16, cc: &mut Context) {
        let Some(share) = self.shares.get_mut(usize::from(id)) else {
            return;
        };
        // A flow has no state until it first sends.
        let mut flow = flows.get_mut(usize::from(id));
        cc.flow = FlowSignals::default();
        if let Some(flow) = &mut flow {
            flow.report(&mut share.counts);
            cc.flow = FlowSignals {
                path: flow.path.into(),
                in_flight: flow.scoreboard.outstanding().into(),
                srtt: flow.rtt.smoothed,
                rtt_deviation: flow.rtt.deviation,
                delivered: share.counts.delivered.into(),
                marked: share.counts.marked.into(),
                resent: share.counts.resent.into(),
                timed_out: share.counts.timed_out.into(),
                ..cc.flow
            };
        }
        (cc.flow.number, cc.flow.window) = (id.into(), share.window.into());
        (cc.control.flow_weight, cc.control.flow_reroute) = (share.weight.into(), 0);

        self.algorithm.handle(event, cc);

        let weight = core::mem::take(&mut cc.control.flow_weight).min(u16::MAX.into()) as u16;
        if core::mem::replace(&mut share.weight, weight) != weight {
            self.divided = 0;
        }
        let reroute = core::mem::take(&mut cc.control.flow_reroute) != 0;
        if let Some(flow) = flow {
            flow.moving |= reroute;
        }
    }

    /// Puts the control into effect.
    #[inline]
    fn obey<H>(&mut self, cx: &Cx<'_, H>, flows: &[SendFlow<P>]) {
        let before = core::mem::replace(&mut self.parameters, Parameters::new(&self.control));
        self.follows_acks = self.is_held() || self.algorithm.handles(Event::Ack);
        if !self.is_held() {
            (self.round.length, self.divided) = (0, 0);
            return;
        }
        if before.flows != self.parameters.flows {
            self.divided = 0;
        }
        (self.fraction, self.chosen, self.undoable) = (0, None, [0; 2]);
        self.divide(&cx.config.settings, flows);
        if self.round.length == 0 {
            // After a reduction, a round lasts until what was sent before it has left the network.
            let in_flight = flows.iter().map(|flow| flow.scoreboard.in_flight());
            self.round.length = in_flight.fold(0, u32::saturating_add).max(self.total);
        }
    }
}
