// SPDX-License-Identifier: GPL-2.0

//! The reliability layer of the sending side: the flows, their windows and their paths.
//!
//! `schedule` sends, `feedback` takes in what the peer says, and `recovery` acts on its silence.
//! `congestion` tells the congestion control algorithm of all that.

mod congestion;
mod feedback;
mod paths;
mod recovery;
mod retry;
mod schedule;
mod shared_burst;
mod trace;

use crate::{
    cc::{Delivery, Pacer},
    metaroce::{
        context::Cx,
        message::Tags,
        reliability::{flow::SendFlow, window::Windows},
        wire::{Echo, EchoError},
    },
    util::{lengthen, nanos, Rtt, US},
    Bitmap, Class, Config, ConnectionStatus, Counter, FlowStatus, Header, Host, Limits, Nanos,
    Path, Payload, Platform, Settings, Steering, Trace,
};
use congestion::RecentLosses;
use paths::Paths;
use recovery::Recovery;
use retry::RetryTimer;
use schedule::Scheduler;

pub(crate) use feedback::Verdict;
pub(crate) use retry::retry_bound;

/// The most flows that a connection sends on.
const MAX_FLOWS: u32 = Bitmap::BITS;

/// Below this window, a flow may have only one burst in flight.
const THIN_WINDOW: u32 = 32;

pub(crate) struct Sender<P: Platform> {
    /// As far as they have been used.
    flows: P::Array<SendFlow<P>>,
    /// The flows that the peer accepts, as far as it has said.
    accepted_flows: u32,
    windows: Windows<P>,
    pacer: Pacer,
    paths: Paths,
    rtt: RttEstimator,
    scheduler: Scheduler,
    recovery: Recovery,
    recent_losses: RecentLosses,
    retry: RetryTimer,
    /// What the TX arbiter has yet to hear of.
    pub(crate) delivery: Delivery,
}

/// The round trip of the connection as a whole.
struct RttEstimator {
    /// `RateWeightedRTT` (4.5.1).
    measured: Rtt,
    /// What stands for it until the first ack, and whether that comes from the path itself.
    assumed: Rtt,
    informed: bool,
    /// The least since the connection was last idle. A filter that forgot old samples would come to
    /// take a standing queue for the path.
    min: Option<Nanos>,
}

impl RttEstimator {
    #[inline]
    fn current(&self) -> Rtt {
        self.measured.known().unwrap_or(self.assumed)
    }
}

impl<P: Platform> Sender<P> {
    #[inline(never)]
    pub(crate) fn new(
        cx: &mut Cx<'_, impl Host<P>>,
        paths: &[Option<Path>],
    ) -> Option<P::Box<Self>> {
        let sender = Self {
            flows: Default::default(),
            windows: Windows::new(cx)?,
            pacer: Pacer::default(),
            // The time at which the connection was made tells hosts apart.
            paths: Paths::new(cx.config, cx.timestamp()),
            accepted_flows: MAX_FLOWS,
            rtt: RttEstimator {
                measured: Rtt::default(),
                assumed: Rtt::first(nanos(cx.config.settings.default_rtt_us, US)),
                informed: false,
                min: None,
            },
            scheduler: Scheduler::new(cx.now),
            recovery: Recovery::default(),
            recent_losses: RecentLosses::default(),
            retry: RetryTimer::new(cx.now),
            delivery: Delivery::default(),
        };
        let mut sender = cx.host.boxed(sender)?;
        sender.set_paths(cx, paths);
        sender.ensure_flow(cx, 0)?;
        (sender.windows.flows() != 0).then_some(())?;
        sender.start(cx);
        Some(sender)
    }

    /// Keeps the first retransmission timeout within the queue pair's (10.4).
    pub(crate) fn set_limits(&mut self, limits: &Limits, settings: &Settings) {
        let timeout = retry::timeout(limits, settings).unwrap_or(Nanos::MAX);
        let longest = timeout.saturating_sub(nanos(settings.rto_offset_us, US)) / 3;
        if !self.rtt.informed {
            self.rtt.assumed = Rtt::first(nanos(settings.default_rtt_us, US).min(longest.max(1)));
        }
    }

    pub(crate) fn set_paths(&mut self, cx: &mut Cx<'_, impl Host<P>>, paths: &[Option<Path>]) {
        self.paths.set(paths);
        let (each, paths) = (
            cx.config.settings.tx_flows.max(1),
            self.paths.known().len().max(1),
        );
        let flows = each.saturating_mul(paths).min(self.accepted_flows);
        // Without memory for more flows, those that exist share the new paths.
        self.windows.set_flows(cx, flows as u16);
        self.windows.set_paths(paths as u16);
        self.reassign_paths(cx);
    }

    /// Whether its latest attempts have had no answer.
    pub(crate) fn is_retrying(&self) -> bool {
        self.retry.is_running()
    }

    /// Goes on with the retransmissions that waited for a page.
    pub(crate) fn pages_present(&mut self, now: Nanos) {
        if self.retry.resume(now) {
            self.check_all_flows();
        }
    }

    pub(crate) fn usable_paths(&self) -> impl Iterator<Item = u8> {
        let usable = self.paths.usable();
        // Data too goes on the first path when there is no other.
        usable
            .members()
            .chain(usable.members().next().is_none().then_some(0))
    }

    /// The header of an echo request about `tag`.
    pub(crate) fn echo(&self, cx: &Cx<'_, impl Host<P>>, tag: u8) -> Echo {
        Echo {
            tag,
            error: EchoError::NONE,
            flows: self.windows.flows(),
            ports: cx.host.link().ports,
        }
    }

    /// The packets that are neither acknowledged nor given up.
    pub(crate) fn outstanding(&self) -> u32 {
        let counts = self.flows.iter().map(|flow| flow.scoreboard.outstanding());
        counts.fold(0, u32::saturating_add)
    }

    /// Those that are believed to be in the network. After a timeout, a flow's are not.
    #[inline]
    pub(crate) fn in_network(&self) -> u32 {
        let counts = self.flows.iter().map(|it| (it.scoreboard.in_flight(), it));
        let live = counts.filter(|(count, flow)| *count != 0 && flow.timeouts() == 0);
        live.fold(0, |sum, (count, _)| sum.saturating_add(count))
    }

    /// Goes by `rtt` until it has measured its own.
    #[inline]
    pub(crate) fn assume_rtt(&mut self, rtt: Rtt) {
        (self.rtt.assumed, self.rtt.informed) = (rtt, true);
    }

    /// Takes the round trip of a greeting. A whole first flight may be lost, and leave no other.
    pub(crate) fn first_rtt<H>(&mut self, cx: &mut Cx<'_, H>, timestamp: u32) {
        let sample = cx.age(timestamp);
        // The least age says only that the clock has not moved.
        let is_plausible = (2..cx.rto_max().saturating_mul(4)).contains(&sample);
        if is_plausible && !self.rtt.informed && self.rtt.measured.known().is_none() {
            self.assume_rtt(Rtt::first(sample));
            if self.probes_early(cx.now) {
                self.advance_tail_probes(cx);
            }
        }
    }

    /// Forgets the packets of requests and responses that are over.
    pub(crate) fn discard_finished(&mut self, config: &Config, tags: &Tags<P>) {
        for flow in self.flows.iter_mut() {
            flow.scoreboard
                .abandon(|packet_id| tags.packet(config, packet_id).is_none());
        }
        self.check_all_flows();
    }

    /// Sends a packet that is all header, and that answers no current packet.
    pub(crate) fn send_control(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        flow: u16,
        header: &Header,
    ) {
        if let Some(steering) = self.steering(cx, 0) {
            let steering = Steering {
                flow,
                class: Class::Ack,
                ..steering
            };
            // Only a payload can fail.
            let _ = cx.host.transmit(steering, (header, Payload::None));
        }
    }

    /// Forgets what an idle connection does not need.
    pub(crate) fn shrink(&mut self) {
        self.rtt.min = None;
        for flow in self.flows.iter_mut() {
            flow.scoreboard.shrink();
        }
    }

    pub(crate) fn status(&self, held: u32) -> ConnectionStatus {
        ConnectionStatus {
            window: self.windows.total(),
            window_max: self.windows.max(),
            in_flight: self.outstanding(),
            srtt: self.rtt.measured.smoothed,
            min_rtt: self.rtt.min.unwrap_or(0),
            held,
            fast_start: self.scheduler.fast_start.is_some(),
            cc: Some(self.windows.algorithm()),
            pacing_rate: self.windows.pacing_rate(),
            ..ConnectionStatus::default()
        }
    }

    /// The flows that have a window, or have sent anything.
    pub(crate) fn flows<'a>(
        &'a self,
        settings: &'a Settings,
    ) -> impl Iterator<Item = FlowStatus> + 'a {
        let unused = SendFlow::default();
        (0..self.windows.flows().max(self.flows.len() as u16)).filter_map(move |id| {
            let flow = self.flows.get(usize::from(id)).unwrap_or(&unused);
            Some(FlowStatus {
                flow: id,
                path: flow.path,
                port: flow
                    .borrowed
                    .or(flow.port)
                    .or((self.windows.of(id) != 0).then_some(0))?,
                window: self.windows.of(id),
                in_flight: flow.scoreboard.outstanding(),
                srtt: flow.rtt.smoothed,
                rto: flow.rto(&self.rtt.current(), settings),
                delivered: flow.totals.delivered,
                delivered_bytes: flow.totals.delivered_bytes,
                marked: flow.totals.marked,
                retransmitted: flow.totals.retransmitted,
                spurious: flow.totals.spurious,
                timeouts: flow.totals.timeouts,
                path_up: self.paths.usable().contains(flow.path) && flow.timeouts() == 0,
            })
        })
    }

    /// Whether to probe as soon as an ack is overdue. With a window this small, no later packet may
    /// come to show a loss. But a timer that short would run once for each message of a ping-pong.
    #[inline]
    fn probes_early(&self, now: Nanos) -> bool {
        let thin = !self.scheduler.lone && self.windows.total() < THIN_WINDOW;
        let is_first_flight = self.rtt.informed && self.rtt.measured.known().is_none();
        self.recovery.is_active(now)
            || (self.scheduler.fast_start.is_none() || is_first_flight) && thin
    }

    /// Notes that a packet was lost, which also ends fast start.
    fn enter_recovery<H>(&mut self, cx: &mut Cx<'_, H>) {
        if !self.recovery.is_active(cx.now) {
            self.advance_tail_probes(cx);
        }
        self.recovery.until = cx.now.saturating_add(cx.rto_max());
        self.scheduler.fast_start = None;
    }

    /// Has every flow probe as soon as an ack is overdue.
    fn advance_tail_probes<H>(&mut self, cx: &mut Cx<'_, H>) {
        let shared = self.rtt.current();
        for flow in self
            .flows
            .iter_mut()
            .filter(|flow| flow.scoreboard.in_flight() != 0)
        {
            flow.arm_tail_probe(cx, &shared, true);
        }
    }

    /// Makes sure that a flow exists, if memory allows.
    #[inline]
    fn ensure_flow(&mut self, cx: &mut Cx<'_, impl Host<P>>, id: u16) -> Option<()> {
        if usize::from(id) >= self.flows.len() {
            lengthen(
                cx.host,
                &mut self.flows,
                usize::from(id | 7).saturating_add(1),
            )?;
        }
        Some(())
    }

    /// Has every flow look for missing packets.
    fn check_all_flows(&mut self) {
        for id in 0..self.flows.len() as u32 {
            self.recovery.flows.insert(id);
        }
    }

    /// How to steer a flow's packets. A flow that waits to move does so if it is empty.
    #[inline]
    fn steering(&mut self, cx: &mut Cx<'_, impl Host<P>>, id: u16) -> Option<Steering> {
        let flow = self.flows.get(usize::from(id))?;
        if flow.port.is_none() || flow.moving && flow.scoreboard.in_flight() == 0 {
            self.reroute(cx, id);
        }
        let flow = self.flows.get(usize::from(id))?;
        Some(Steering {
            path: flow.path,
            flow: id,
            port: flow.borrowed.or(flow.port)?,
            class: Class::Data,
        })
    }

    /// Gives a flow a new source port, on its own path if that is usable (4.8, 7.5.4).
    #[cold]
    fn reroute(&mut self, cx: &mut Cx<'_, impl Host<P>>, id: u16) {
        let Some(flow) = self.flows.get_mut(usize::from(id)) else {
            return;
        };
        let stranded = !self.paths.usable().contains(flow.path);
        let path = match self.paths.home(id) {
            Some(home) => home,
            None if stranded || flow.port.is_none() => self.paths.substitute().unwrap_or(flow.path),
            None => flow.path,
        };
        let port = cx.host.device().next_port();
        if flow.port.is_some() {
            cx.host.count(Counter::EntropyChanges, 1);
            if stranded && path != flow.path {
                cx.host.count(Counter::PathFailovers, 1);
            }
            cx.trace(Trace::PathChange {
                flow: id,
                path,
                port,
            });
        }
        (flow.path, flow.port, flow.moving) = (path, Some(port), false);
        (flow.borrowed, flow.returning) = (None, false);
    }

    /// Takes flows off unusable paths at once, and lets others return to their own.
    #[cold]
    fn reassign_paths(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        let usable = self.paths.usable();
        for id in 0..self.flows.len() as u16 {
            match self
                .flows
                .get_mut(usize::from(id))
                .filter(|flow| flow.port.is_some())
            {
                Some(flow) if usable.contains(flow.path) => {
                    flow.moving |= self.paths.home(id).is_some_and(|home| home != flow.path);
                }
                Some(flow) if usable.len() != 0 => {
                    flow.clear_timeouts();
                    flow.leave_dead_route(cx.now);
                    self.recovery.flows.insert(id.into());
                    self.reroute(cx, id);
                }
                _ => {}
            }
        }
    }
}
