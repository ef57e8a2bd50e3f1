// SPDX-License-Identifier: GPL-2.0

//! The connection's window and its division among the flows (6.1, 6.3, 7.4).

mod division;
mod events;

use crate::{
    cc::{Algorithm, Control, Counts, Parameters, LONG_BURST},
    metaroce::context::Cx,
    settings::UNIT,
    util::lengthen,
    Counter, Host, Nanos, Platform,
};

/// One packet, in the unit of the window's fraction.
const ONE: i64 = 1_000_000;

/// A thousandth of a packet, the unit of the parameters.
const MILLI: i64 = ONE / 1000;

/// One flow looks for a better path in this many rounds.
const ROUNDS_PER_SEARCH: u32 = 16;

/// One flow may leave a path that marks it in this many rounds.
const ROUNDS_PER_ESCAPE: u32 = 4;

/// What an ack tells congestion control.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Feedback {
    pub(crate) flow: u16,
    /// The packets that it shows to have left the network.
    pub(crate) packets: u32,
    pub(crate) marks: u32,
    /// The round trip that it measures.
    pub(crate) rtt: Nanos,
    /// The smoothed round trip of its flow.
    pub(crate) flow_srtt: Nanos,
    /// That of the connection, before this ack.
    pub(crate) srtt: Nanos,
    pub(crate) min_rtt: Nanos,
    /// Whether the window has been holding data back.
    pub(crate) limited: bool,
    /// The packets that a burst should have.
    pub(crate) burst: u32,
}

/// The time in which a window of packets is delivered or lost, and the latest signals.
#[derive(Clone, Copy, Debug, Default)]
struct Round {
    start: Nanos,
    /// The packets that end it, if the algorithm holds the window. Otherwise `QWND` does.
    length: u32,
    /// The peer's rate hint in Gb/s, lowered to the own link's speed. Zero is none.
    rate: u16,
    /// The packets of a burst, now and when the previous round ended.
    burst: u32,
    last_burst: u32,
    backlog: u32,
    limited: bool,
    delivered: u32,
    marked: u32,
    lost: u32,
    timed_out: u32,
    srtt: Nanos,
    deviation: Nanos,
    min_rtt: Nanos,
    best_rtt: Option<Nanos>,
}

/// A flow's part of the window, and of the round.
#[derive(Clone, Copy, Debug)]
struct Share {
    /// `FWND[f]`. The flow is inactive while this is zero.
    window: u32,
    /// The marks that its acks have reported in this round.
    marks: u32,
    /// Zero until it has an ack outside fast start.
    srtt: Nanos,
    /// Its claim on a window that the algorithm holds, and the packets that this comes to.
    weight: u16,
    target: u32,
    /// Kept only for an algorithm that may read them.
    counts: Counts,
}

impl Default for Share {
    fn default() -> Self {
        Self {
            window: 0,
            marks: 0,
            srtt: 0,
            weight: UNIT as u16,
            target: 0,
            counts: Counts::default(),
        }
    }
}

/// `QWND` and every `FWND[f]`.
///
/// # Invariants
///
/// `total` is the sum of the shares' windows, and only the first `flows` shares have any.
pub(crate) struct Windows<P: Platform> {
    shares: P::Array<Share>,
    flows: u16,
    /// Flows that lie this far apart belong on the same path (7.5.3).
    paths: u16,
    total: u32,
    fraction: i64,
    /// `QWND_max`.
    max: u32,
    /// The flow that is being bootstrapped (7.4.2).
    chosen: Option<u16>,
    algorithm: Algorithm<P>,
    /// What the algorithm has decided, as it wrote it and as it applies.
    control: Control,
    parameters: Parameters,
    /// Whether the algorithm wants each ack, or holds the window.
    follows_acks: bool,
    /// The held window for which every flow has its target, or zero.
    divided: u32,
    round: Round,
    rounds: u32,
    /// The packets that losses have taken off the window in this round and the one before.
    undoable: [u32; 2],
}

impl<P: Platform> Windows<P> {
    /// Windows with no flows, if there is memory. The algorithm has yet to [`start`](Self::start).
    pub(crate) fn new(cx: &mut Cx<'_, impl Host<P>>) -> Option<Self> {
        Some(Self {
            shares: Default::default(),
            flows: 0,
            paths: 1,
            total: 0,
            fraction: 0,
            max: u32::MAX,
            chosen: None,
            algorithm: Algorithm::new(cx.host, cx.config.settings.cc)?,
            control: Control::default(),
            parameters: Parameters::default(),
            follows_acks: false,
            divided: 0,
            round: Round::default(),
            rounds: 0,
            undoable: [0; 2],
        })
    }

    /// The number of flows that may have a window.
    #[inline]
    pub(crate) fn flows(&self) -> u16 {
        self.flows
    }

    /// Changes that number. Flows beyond it leave their windows to the rest, as far as they fit.
    pub(crate) fn set_flows(&mut self, cx: &mut Cx<'_, impl Host<P>>, flows: u16) -> Option<()> {
        lengthen(cx.host, &mut self.shares, flows.into())?;
        self.algorithm.reserve_flows(cx.host, flows)?;
        for flow in flows..self.flows {
            let (window, target_flow) = (self.of(flow), flow.checked_rem(flows)?);
            self.set(flow, 0);
            let grown = self.of(target_flow).saturating_add(window);
            self.set(target_flow, grown.min(cx.config.settings.fwnd_max));
        }
        (self.flows, self.chosen, self.divided) = (flows, None, 0);
        Some(())
    }

    /// Changes the number of paths that the flows are dealt over.
    pub(crate) fn set_paths(&mut self, paths: u16) {
        (self.paths, self.divided) = (paths.max(1), 0);
    }

    /// `QWND`.
    #[inline]
    pub(crate) fn total(&self) -> u32 {
        self.total
    }

    /// `QWND_max`, if a rate hint has set one.
    pub(crate) fn max(&self) -> Option<u32> {
        (self.max != u32::MAX).then_some(self.max)
    }

    /// `FWND[f]`.
    #[inline]
    pub(crate) fn of(&self, flow: u16) -> u32 {
        self.shares
            .get(usize::from(flow))
            .map_or(0, |share| share.window)
    }

    /// Widens a flow's window for packets that fast start has sent.
    pub(crate) fn open(&mut self, flow: u16, packets: u32) {
        self.set(flow, self.of(flow).saturating_add(packets));
    }

    /// Turns a rate in Gb/s into `QWND_max` (6.3.2). Zero leaves the last rate in force (8.5.8).
    #[inline]
    pub(crate) fn set_rate<H>(&mut self, cx: &Cx<'_, H>, gbps: u16, srtt: Nanos) {
        let gbps = if gbps == 0 { self.round.rate } else { gbps };
        let millibits = srtt
            .saturating_add(self.parameters.omega)
            .saturating_mul(gbps.into())
            .saturating_mul(self.parameters.gamma.into());
        let packets = cx.config.whole_packets(millibits / 8000);
        self.round.rate = gbps;
        self.max = match gbps {
            0 => u32::MAX,
            _ => packets.max(cx.config.settings.qwnd_min).max(1),
        };
    }

    /// Reacts to an ack.
    #[inline]
    pub(crate) fn acked(&mut self, cx: &mut Cx<'_, impl Host<P>>, ack: &Feedback) {
        if let Some(share) = self.shares.get_mut(usize::from(ack.flow)) {
            (share.srtt, share.marks) = (ack.flow_srtt, share.marks.wrapping_add(ack.marks));
        }
        // While the rate hint shrinks the window, marks would only say the same again (6.3.4).
        if self.total <= self.max || !self.follow_rate(cx, ack) {
            self.marked(cx, ack.flow, ack.marks);
            let clean = ack.packets.saturating_sub(ack.marks);
            match self.parameters.delay_limit {
                Some(limit) if ack.rtt > limit && self.total >= self.parameters.delay_floor => {
                    self.follow_delay(cx, ack, clean, limit);
                }
                _ if ack.limited => self.grow(cx, ack, clean),
                _ => {}
            }
        }

        self.round.delivered = self.round.delivered.saturating_add(ack.packets);
        (self.round.srtt, self.round.min_rtt) = (ack.srtt, ack.min_rtt);
        self.round.burst = ack.burst;
        self.round.best_rtt = Some(
            self.round
                .best_rtt
                .map_or(ack.rtt, |best| best.min(ack.rtt)),
        );
    }

    /// Reacts to congestion marks.
    #[inline]
    pub(crate) fn marked(&mut self, cx: &mut Cx<'_, impl Host<P>>, flow: u16, marks: u32) {
        if marks != 0 {
            self.round.marked = self.round.marked.saturating_add(marks);
            self.shrink(cx, flow, times(marks, self.parameters.beta), 0);
        }
    }

    /// Reacts to the loss of a packet.
    pub(crate) fn lost(&mut self, cx: &mut Cx<'_, impl Host<P>>, flow: u16, timed_out: bool) {
        self.round.lost = self.round.lost.saturating_add(1);
        self.round.timed_out = self.round.timed_out.saturating_add(timed_out.into());
        match self.parameters.lambda {
            0 if self.is_held() => {}
            0 => cx.host.count(Counter::CcLossIgnored, 1),
            lambda => {
                let taken = self.shrink(cx, flow, times(1, lambda), 0);
                self.undoable[0] = self.undoable[0].saturating_add(taken);
            }
        }
    }

    /// Gives a flow back what `packets` cost that were not lost after all.
    pub(crate) fn undo_losses<H>(&mut self, cx: &Cx<'_, H>, flow: u16, packets: u32) {
        self.round.lost = self.round.lost.saturating_sub(packets);
        let room = if flow < self.flows {
            cx.config.settings.fwnd_max.saturating_sub(self.of(flow))
        } else {
            0
        };
        let mut restored = 0u32;
        for taken in &mut self.undoable {
            let back = packets.min(room).saturating_sub(restored).min(*taken);
            (*taken, restored) = (taken.saturating_sub(back), restored.saturating_add(back));
        }
        self.open(flow, restored);
    }

    #[inline]
    fn set(&mut self, flow: u16, window: u32) {
        if let Some(share) = self.shares.get_mut(usize::from(flow)) {
            self.total = self
                .total
                .saturating_sub(share.window)
                .saturating_add(window);
            share.window = window;
        }
    }

    /// The flows that have a window.
    fn active(&self) -> impl Iterator<Item = (u16, &Share)> + Clone {
        (0..self.flows)
            .zip(self.shares.iter())
            .filter(|(_, share)| share.window != 0)
    }

    /// Takes `amount` off the window, and whole packets off a flow's while it exceeds `floor`.
    /// Returns how many it took.
    fn shrink(&mut self, cx: &mut Cx<'_, impl Host<P>>, flow: u16, amount: i64, floor: u32) -> u32 {
        if amount == 0 {
            return 0;
        }
        self.chosen.take_if(|chosen| *chosen == flow);
        // Growth that no flow has claimed must not absorb the reduction.
        self.fraction = self.fraction.min(ONE).saturating_sub(amount);
        let owed = (self.fraction.min(0).unsigned_abs().div_ceil(ONE as u64)) as u32;
        let spare = self
            .total
            .saturating_sub(cx.config.settings.qwnd_min.max(1));
        if owed > spare {
            cx.host.count(Counter::QwndAtMin, 1);
        }
        let taken = owed.min(spare).min(self.of(flow).saturating_sub(floor));
        self.set(flow, self.of(flow).saturating_sub(taken));
        self.fraction = self
            .fraction
            .saturating_add(ONE.saturating_mul(taken.into()))
            .max(0);
        taken
    }

    /// Converges on `QWND_max` (6.3.3), unless the flow is protected. Returns whether it did.
    fn follow_rate(&mut self, cx: &mut Cx<'_, impl Host<P>>, ack: &Feedback) -> bool {
        let floor = cx.config.settings.fwnd_floor;
        let protected = self.total > floor.saturating_mul(ack.flow.into());
        if protected && self.of(ack.flow) <= floor {
            return false;
        }
        let waiting = self.total > self.max.saturating_mul(2);
        let amount = times(ack.packets, if waiting { 1000 } else { 500 })
            .min(times(self.total.saturating_sub(self.max), 1000));
        if self.shrink(cx, ack.flow, amount, if protected { floor } else { 0 }) != 0 {
            cx.host.count(Counter::RcnReductions, 1);
            if self.of(ack.flow) == 0 {
                cx.host.count(Counter::RcnFlowsClosed, 1);
            }
        }
        true
    }

    /// Sheds, over a round trip, four fifths of the part of the window that the excess delay
    /// stands for, and at most half of the window.
    fn follow_delay(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        ack: &Feedback,
        packets: u32,
        limit: Nanos,
    ) {
        let excess = ack.rtt.saturating_sub(limit).saturating_mul(800);
        let each = excess.checked_div(ack.rtt).unwrap_or(0).min(500) as u32;
        let spare = self.total.saturating_sub(self.parameters.delay_floor);
        // A flow keeps one packet, with which it goes on measuring its path.
        if self.shrink(
            cx,
            ack.flow,
            times(packets, each).min(times(spare, 1000)),
            1,
        ) != 0
        {
            cx.host.count(Counter::CcDelayReductions, 1);
        }
    }

    #[inline]
    fn grow(&mut self, cx: &mut Cx<'_, impl Host<P>>, ack: &Feedback, packets: u32) {
        if self.total >= self.max {
            return cx.host.count(Counter::QwndAtMax, 1);
        }
        let window = self.total.max(1);
        let per_round = times(1, self.parameters.epsilon).min(times(window, 1000));
        let each = per_round.unsigned_abs().div_ceil(window.into()) as i64;
        self.fraction = self
            .fraction
            .saturating_add(each.saturating_mul(packets.into()))
            .min(per_round.saturating_add(ONE));
        while self.fraction >= ONE && self.total < self.max {
            let Some(flow) = self.flow_to_grow(cx, ack) else {
                break;
            };
            self.open(flow, 1);
            self.fraction = self.fraction.saturating_sub(ONE);
        }
    }

    /// The flow that gets the next packet of growth (6.1.2, 7.4.2).
    fn flow_to_grow(&mut self, cx: &mut Cx<'_, impl Host<P>>, ack: &Feedback) -> Option<u16> {
        let settings = &cx.config.settings;
        let own = self.of(ack.flow);
        let active = self.active().count() as u32;
        let bootstrapped = settings.fast_start_burst.min(settings.fwnd_max);
        self.chosen = self.chosen.filter(|chosen| self.of(*chosen) < bootstrapped);
        let wanted = settings
            .average_window
            .saturating_mul(active.saturating_add(1))
            < self.total
            || own >= settings.fwnd_max;
        if self.chosen.is_none() && wanted {
            self.chosen = (0..self.flows).find(|flow| self.of(*flow) == 0);
            if self.chosen.is_some() {
                cx.host.count(Counter::FlowsActivated, 1);
            }
        }

        let slow = settings.skip_slow_flows != 0
            && active > 1
            && ack.rtt > ack.srtt.saturating_add(ack.srtt / 8);
        self.chosen
            .or_else(|| self.too_small(cx, ack))
            .or((own != 0 && own < settings.fwnd_max && !slow).then_some(ack.flow))
    }

    /// On a fast path, the flow that comes nearest to filling a burst, of those that cannot and are
    /// not much the slower.
    fn too_small<H>(&self, cx: &Cx<'_, H>, ack: &Feedback) -> Option<u16> {
        let enough = ack.burst.min(cx.config.settings.fwnd_max);
        if enough < LONG_BURST {
            return None;
        }
        let limit = ack.srtt.max(ack.rtt).saturating_mul(3) / 2;
        let small = self
            .active()
            .filter(|(_, share)| share.window < enough && share.srtt <= limit);
        Some(small.max_by_key(|(_, share)| share.window)?.0)
    }

    /// Now and then, the flow with the most marks in this round, if most flows have none. Its
    /// congestion is then inside the fabric, where another path may avoid it.
    fn most_marked_flow(&self) -> Option<u16> {
        if self.round.marked == 0 || self.rounds % ROUNDS_PER_ESCAPE != 0 {
            return None;
        }
        let marked = self.active().filter(|(_, share)| share.marks != 0);
        let is_local = marked.clone().count() <= self.active().count() / 3;
        let (flow, _) = marked.max_by_key(|(_, share)| share.marks)?;
        is_local.then_some(flow)
    }

    /// Gives a packet of the largest window to a path whose flows have all been closed. A small
    /// window would never activate one of them again.
    fn reopen_path(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> Option<()> {
        let is_unused = |first: &u16| {
            let mut flows = (*first..self.flows).step_by(self.paths.max(1).into());
            flows.all(|flow| self.of(flow) == 0)
        };
        let unused = (0..self.paths.min(self.flows)).find(is_unused)?;
        let (largest, share) = self.active().max_by_key(|(_, share)| share.window)?;
        let left = share
            .window
            .checked_sub(1)
            .filter(|left| *left >= cx.config.settings.fast_start_burst)?;
        self.set(largest, left);
        self.shares.get_mut(usize::from(unused))?.srtt = 0;
        self.open(unused, 1);
        cx.host.count(Counter::FlowsActivated, 1);
        Some(())
    }

    /// Moves window from the slowest flow to the fastest. Now and then it names the slowest for
    /// another path, or else, if there is a queue, the smallest: that has least to lose.
    fn balance(&mut self, cx: &mut Cx<'_, impl Host<P>>, burst: u32) -> Option<u16> {
        self.reopen_path(cx);
        let fwnd_max = cx.config.settings.fwnd_max;
        let measured = self.active().filter(|(_, share)| share.srtt != 0);
        let smallest = measured.clone().min_by_key(|(_, share)| share.window)?.0;
        let (slow, &from) = measured.clone().max_by_key(|(_, share)| share.srtt)?;
        let takers = measured.filter(|(_, share)| share.window < fwnd_max);
        let (fast, &to) = takers.min_by_key(|(_, share)| share.srtt)?;
        let uneven = from.srtt > to.srtt.saturating_add(to.srtt / 4);
        let far = from.srtt > to.srtt.saturating_add(to.srtt / 2);
        let kept = if far || burst < LONG_BURST { 1 } else { burst };
        if uneven && from.window > kept {
            let packets = (from.window / 8)
                .min(fwnd_max.saturating_sub(to.window))
                .max(1);
            self.set(slow, from.window.saturating_sub(packets));
            self.open(fast, packets);
            cx.host.count(Counter::CcWindowMoves, 1);
        }
        if far && self.rounds % 4 == 0 {
            return Some(slow);
        }
        let queued = self.round.srtt.saturating_sub(self.round.min_rtt) > self.round.min_rtt;
        (queued && self.rounds % ROUNDS_PER_SEARCH == 0).then_some(smallest)
    }
}

/// `count` times some thousandths of a packet.
#[inline]
fn times(count: u32, thousandths: u32) -> i64 {
    MILLI
        .saturating_mul(count.into())
        .saturating_mul(thousandths.into())
}
