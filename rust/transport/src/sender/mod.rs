// SPDX-License-Identifier: GPL-2.0

//! The reliability layer of the sending side: the flows, their windows and their paths.
//!
//! `schedule` sends, `feedback` takes in what the peer says, and `recovery` acts on its silence.

mod feedback;
mod paths;
mod patience;
mod recovery;
mod schedule;

use crate::{
    congestion::Windows,
    context::{nanos, Cx, US},
    flow::SendFlow,
    ring::lengthen,
    rtt::Rtt,
    tags::Tags,
    wire::Header,
    Bitmap, Class, Config, ConnectionStatus, Counter, Envelope, FlowStatus, Host, Limits, Nanos,
    Path, Payload, Platform, Settings, Trace,
};
use paths::Paths;
use patience::Patience;

pub(crate) use feedback::Verdict;

/// The most flows that a connection sends on.
const MAX_FLOWS: u32 = Bitmap::BITS;

/// Below this window, a flow may have only one burst in flight.
const THIN_WINDOW: u32 = 32;

pub(crate) struct Sender<P: Platform> {
    /// As far as they have been used.
    flows: P::Array<SendFlow<P>>,
    windows: Windows<P>,
    paths: Paths,
    /// The flows that the peer accepts, as far as it has said.
    accepted_flows: u32,
    /// `RateWeightedRTT` (4.5.1).
    rtt: Rtt,
    assumed_rtt: Rtt,
    /// The least round trip since it was last idle. A filter that forgot old samples would come to
    /// take a standing queue for the path.
    min_rtt: Option<Nanos>,
    /// In fast start, the time since when data has been waiting.
    fast_start: Option<Nanos>,
    /// The flows that may have a packet to send again.
    repairs: Bitmap,
    /// The flow whose turn it is.
    turn: u16,
    /// Whether data is waiting, and whether for the window.
    pending: bool,
    limited: bool,
    /// Whether the latest burst was a message of one packet, with none behind it.
    lone: bool,
    /// Whether one refused packet may go beyond the window. The packets in flight may be such that
    /// the peer cannot take them before that one.
    overdraft: bool,
    /// The end of an HRNR's backoff.
    held_until: Option<Nanos>,
    patience: Patience,
    /// Until this time, it expects more losses: it asks for more acks, and waits less for them.
    wary_until: Nanos,
    /// When the peer may next be asked about a response that it owes.
    next_inquiry: Nanos,
    /// The time of the latest packet sent or response received.
    active: Nanos,
}

impl<P: Platform> Sender<P> {
    pub(crate) fn new(cx: &mut Cx<'_, impl Host<P>>, paths: &[Option<Path>]) -> Option<Self> {
        let mut sender = Self {
            flows: Default::default(),
            windows: Windows::new(&cx.config.settings, cx.now),
            // The time at which the connection was made tells hosts apart.
            paths: Paths::new(cx.config, cx.timestamp()),
            accepted_flows: MAX_FLOWS,
            rtt: Rtt::default(),
            assumed_rtt: Rtt::first(nanos(cx.config.settings.default_rtt_us, US)),
            min_rtt: None,
            fast_start: Some(cx.now),
            repairs: Bitmap::EMPTY,
            turn: 0,
            pending: false,
            limited: false,
            lone: false,
            overdraft: false,
            held_until: None,
            patience: Patience::default(),
            wary_until: 0,
            next_inquiry: 0,
            active: cx.now,
        };
        sender.set_paths(cx, paths);
        sender.provide(cx, 0)?;
        (sender.windows.flows() != 0).then_some(sender)
    }

    /// Keeps the first retransmission timeout within the queue pair's (10.4).
    pub(crate) fn set_limits(&mut self, limits: &Limits, settings: &Settings) {
        let timeout = patience::timeout(limits, settings).unwrap_or(Nanos::MAX);
        let longest = timeout.saturating_sub(nanos(settings.rto_offset_us, US)) / 3;
        self.assumed_rtt = Rtt::first(nanos(settings.default_rtt_us, US).min(longest.max(1)));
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
        self.steer(cx);
    }

    /// The packets whose fate is open.
    pub(crate) fn unsettled(&self) -> u32 {
        let counts = self.flows.iter().map(|flow| flow.tracker.unsettled());
        counts.fold(0, u32::saturating_add)
    }

    /// Forgets the packets of requests and responses that are over.
    pub(crate) fn abandon_orphans(&mut self, config: &Config, tags: &Tags<P>) {
        for flow in self.flows.iter_mut() {
            flow.tracker
                .abandon(|piece| tags.packet(config, piece).is_none());
        }
        self.repair_all();
    }

    /// Sends a packet that is all header, and that answers no current packet.
    pub(crate) fn send_control(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        flow: u16,
        header: &Header,
    ) {
        if let Some(envelope) = self.envelope(cx, 0) {
            let envelope = Envelope {
                flow,
                class: Class::Ack,
                ..envelope
            };
            // Only a payload can fail.
            let _ = cx.host.transmit(envelope, header, Payload::None);
        }
    }

    /// Forgets what an idle connection does not need.
    pub(crate) fn shrink(&mut self) {
        self.min_rtt = None;
        for flow in self.flows.iter_mut() {
            flow.tracker.shrink();
        }
    }

    pub(crate) fn status(&self, held: u32) -> ConnectionStatus {
        ConnectionStatus {
            window: self.windows.total(),
            window_max: self.windows.max(),
            in_flight: self.unsettled(),
            srtt: self.rtt.smoothed,
            min_rtt: self.min_rtt.unwrap_or(0),
            held,
            fast_start: self.fast_start.is_some(),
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
                port: flow.port.or((self.windows.of(id) != 0).then_some(0))?,
                window: self.windows.of(id),
                in_flight: flow.tracker.unsettled(),
                srtt: flow.rtt.smoothed,
                rto: flow.rto(&self.shared_rtt(), settings),
                delivered: flow.totals.delivered,
                delivered_bytes: flow.totals.delivered_bytes,
                marked: flow.totals.marked,
                retransmitted: flow.totals.retransmitted,
                timeouts: flow.totals.timeouts,
                path_up: self.paths.usable().contains(flow.path) && flow.timeouts() == 0,
            })
        })
    }

    #[inline]
    fn is_wary(&self, now: Nanos) -> bool {
        now < self.wary_until
    }

    /// Whether to probe as soon as an ack is overdue. With a window this small, no later packet may
    /// come to show a loss. But a timer that short would run once for each message of a ping-pong.
    #[inline]
    fn is_impatient(&self, now: Nanos) -> bool {
        let thin = !self.lone && self.windows.total() < THIN_WINDOW;
        self.is_wary(now) || self.fast_start.is_none() && thin
    }

    /// Notes that a packet was lost, which also ends fast start.
    fn become_wary<H>(&mut self, cx: &mut Cx<'_, H>) {
        if !self.is_wary(cx.now) {
            self.hasten_tails(cx);
        }
        self.wary_until = cx.now.saturating_add(cx.rto_max());
        self.fast_start = None;
    }

    /// Has every flow probe as soon as an ack is overdue.
    fn hasten_tails<H>(&mut self, cx: &mut Cx<'_, H>) {
        let shared = self.shared_rtt();
        for flow in self
            .flows
            .iter_mut()
            .filter(|flow| flow.tracker.in_flight() != 0)
        {
            flow.watch_tail(cx, &shared, true);
        }
    }

    /// Makes sure that a flow exists, if memory allows.
    #[inline]
    fn provide(&mut self, cx: &mut Cx<'_, impl Host<P>>, id: u16) -> Option<()> {
        if usize::from(id) >= self.flows.len() {
            lengthen(
                cx.host,
                &mut self.flows,
                usize::from(id | 7).saturating_add(1),
            )?;
        }
        Some(())
    }

    /// Brings what congestion control knows of the flows and the queues up to date.
    fn survey(&mut self, tags: &Tags<P>) {
        let tags = tags.slots().filter_map(|slot| tags.get(slot));
        let backlog = tags
            .map(|tag| {
                tag.requester
                    .backlog()
                    .saturating_add(tag.responder.backlog())
            })
            .fold(0, u32::saturating_add);
        self.windows
            .survey(&mut self.flows, self.rtt.deviation, backlog);
    }

    /// Has every flow look for missing packets.
    fn repair_all(&mut self) {
        for id in 0..self.flows.len() as u32 {
            self.repairs.insert(id);
        }
    }

    #[inline]
    fn shared_rtt(&self) -> Rtt {
        self.rtt.known().unwrap_or(self.assumed_rtt)
    }

    /// How to steer a flow's packets. A flow that waits to move does so if it is empty.
    #[inline]
    fn envelope(&mut self, cx: &mut Cx<'_, impl Host<P>>, id: u16) -> Option<Envelope> {
        let flow = self.flows.get(usize::from(id))?;
        if flow.port.is_none() || flow.moving && flow.tracker.in_flight() == 0 {
            self.reroute(cx, id);
        }
        let flow = self.flows.get(usize::from(id))?;
        Some(Envelope {
            path: flow.path,
            flow: id,
            port: flow.port?,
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
            cx.host.trace(Trace::PathChange {
                flow: id,
                path,
                port,
            });
        }
        (flow.path, flow.port, flow.moving) = (path, Some(port), false);
    }

    /// Takes flows off unusable paths at once, and lets others return to their own.
    #[cold]
    fn steer(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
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
                    flow.forgive();
                    self.repairs.insert(id.into());
                    self.reroute(cx, id);
                }
                _ => {}
            }
        }
    }
}
