// SPDX-License-Identifier: GPL-2.0

//! A queue pair from RTR on: joins the reliability layer to the message layer.

use super::stateless;

use crate::{
    device::Grant,
    metaroce::{
        context::Cx,
        message::{Incoming, Refusal, Tags},
        reliability::{finish_ack, Prediction, Receiver, Sender, Verdict},
        wire::{
            Body, Cancel, Control, ControlKind, Data, EchoError, Packet, PredictedHeader,
            MAX_PACKETS,
        },
    },
    util::MS,
    Config, ConnectionStatus, Counter, Event, FlowStatus, Frame, Host, Input, Nanos, Path,
    Platform, Status, Stop, TagConfig,
};

/// A connection frees its queues when it has been idle for this long.
const IDLE: Nanos = 1000 * MS;

/// The times that one call of [`Connection::transmit`] goes back for requests that completions
/// have unblocked. A program could otherwise keep it busy with requests that need no packet.
const ROUNDS: u32 = 4;

pub(crate) struct Connection<P: Platform> {
    config: Config,
    wake: Nanos,
    grant: Grant,
    layers: Layers<P>,
}

struct Layers<P: Platform> {
    tags: Tags<P>,
    sender: Sender<P>,
    receiver: Receiver<P>,
    /// The time of the latest packet in either direction, unless the queues were freed since.
    used: Option<Nanos>,
    /// Its tag or its message may have failed since it was made.
    prediction: Option<Prediction>,
    /// Whether any data has come from the peer.
    established: bool,
}

impl<P: Platform> Connection<P> {
    /// Makes a connection that can receive, if there is memory.
    pub(crate) fn new(
        host: &mut impl Host<P>,
        now: Nanos,
        mut config: Config,
        tags: &[TagConfig],
        paths: &[Option<Path>],
    ) -> Option<Self> {
        if !config.has_profile && paths.len() == 1 {
            host.device().limit_flows(&mut config.settings);
        }
        let mut wake = Nanos::MAX;
        let cx = &mut Cx {
            host,
            now,
            config: &config,
            wake: &mut wake,
        };
        let layers = Layers {
            tags: Tags::new(cx.host, tags, &config.settings)?,
            sender: Sender::new(cx, paths)?,
            receiver: Receiver::new(),
            used: None,
            prediction: None,
            established: false,
        };
        Some(Self {
            config,
            wake,
            grant: Grant::open(host.device()),
            layers,
        })
    }

    /// Tells a peer that got an HRNR before this connection existed that it does now (4.10.1).
    pub(crate) fn announce_ready(&mut self, host: &mut impl Host<P>, now: Nanos) {
        let (layers, mut cx) = self.enter(host, now);
        layers.send_cancel(&mut cx, 0);
    }

    #[inline(always)]
    pub(crate) fn handle(&mut self, host: &mut impl Host<P>, now: Nanos, input: Input<'_>) {
        let (layers, cx) = &mut self.enter(host, now);
        match input {
            Input::Limits(limits) => {
                layers.sender.set_limits(&limits, &cx.config.settings);
                layers.tags.set_limits(limits);
            }
            Input::RnrTimer(timer) => self.config.rnr_timer = timer,
            Input::Start(tag, psn) => _ = layers.tags.wake_requester(tag).map(|it| it.start(psn)),
            Input::Paths(paths) => layers.sender.set_paths(cx, paths),
            Input::RequestPosted(tag) => {
                _ = layers
                    .tags
                    .wake_requester(tag)
                    .map(|it| it.request_posted())
            }
            Input::ReceivePosted(tag) if layers.tags.take_rnr(tag) => layers.send_cancel(cx, tag),
            Input::Timer => layers.timer(cx),
            Input::FailTag(tag) => {
                if let Some(slot) = layers.tags.slot(tag) {
                    layers.tags.close(cx.host, slot, None);
                    layers.discard_failed(cx);
                }
            }
            // It goes on answering requests, with NAKs.
            Input::Fail => layers.close_all(cx, None),
            Input::Reset => self.grant.close(host),
            Input::ReceivePosted(_) | Input::Packets => {}
        }
    }

    /// Takes in the current packet, whose mCRC is right.
    #[inline]
    pub(crate) fn receive(&mut self, host: &mut impl Host<P>, now: Nanos, packet: &Packet) {
        let (layers, cx) = &mut self.enter(host, now);
        layers.prediction = None;
        if packet.base.source == cx.config.remote_qp {
            layers.receive(cx, packet);
            layers.process_dirty(cx);
        } else if packet.echo_request().is_none() {
            cx.host.count(Counter::DropSourceQp, 1);
        } else if stateless::may_reply(cx.host, now) {
            stateless::answer_echo(
                cx.host,
                &cx.config.settings,
                packet,
                EchoError::WRONG_SOURCE,
            );
        }
    }

    /// Whether `frame` is the packet that header prediction expects.
    #[inline]
    pub(crate) fn predicts(&self, frame: Frame<'_>) -> bool {
        let prediction = self.layers.prediction.as_ref();
        prediction.is_some_and(|it| it.header.clone().take(frame).is_some())
    }

    /// Takes in the packets at the front of the batch that are as predicted, as
    /// [`receive`](Self::receive) would but much faster. It leaves any that needs more than placing,
    /// such as a message's last.
    #[inline]
    pub(crate) fn receive_predicted(&mut self, host: &mut impl Host<P>, now: Nanos) {
        let (layers, cx) = &mut self.enter(host, now);
        let prediction = layers.prediction.take();
        let Some(mut prediction) = prediction.filter(|_| !cx.host.outer().congested) else {
            return;
        };
        let (header, expected) = (&mut prediction.header, prediction.expected);
        let (mut packets, mut ack_request) = (0, false);
        layers
            .tags
            .place_predicted(cx.config, &expected, |target, most| {
                let most = most.min(MAX_PACKETS.saturating_sub(expected.posn));
                let payload = header.offset()..header.offset().saturating_add(cx.config.mtu);
                let accept =
                    |frame: Frame<'_>| header.take(frame).map(|bit| ack_request |= bit).is_some();
                if most != 0 {
                    packets = cx
                        .host
                        .place_packets(expected.tag, target, payload, most, accept);
                }
                packets
            });
        if packets != 0 {
            layers
                .receiver
                .accept_predicted(cx, &mut prediction, packets, ack_request);
            if expected.response {
                layers.sender.responded(now);
            }
        }
        // Without receive offload, the rest of a run comes a packet to a batch.
        if cx.host.peek().is_none() {
            layers.prediction = Some(prediction);
        }
    }

    /// Reports a packet that a switch cut down to its headers. As no mCRC covers those, it changes
    /// nothing here.
    pub(crate) fn receive_trimmed(&self, host: &mut impl Host<P>, packet: &Packet) {
        let settings = &self.config.settings;
        match packet.body {
            Body::Data(data)
                if settings.trimming != 0 && packet.base.source == self.config.remote_qp =>
            {
                let notice = Control {
                    kind: ControlKind::Trimmed,
                    id: data.fsn.0,
                    timestamp: data.timestamp,
                };
                let header = notice.encode(&packet.base.reversed(), 0, settings.framing());
                host.reply(settings.ack_dscp, &header, 0..0);
                host.count(Counter::TrimNoticesSent, 1);
            }
            _ => host.count(Counter::DropCrc, 1),
        }
    }

    /// Acknowledges the packets since the previous call.
    #[inline]
    pub(crate) fn end_batch(&mut self, host: &mut impl Host<P>, now: Nanos) {
        let (layers, mut cx) = self.enter(host, now);
        layers.receiver.flush(&mut cx, &layers.tags);
        layers.note_use(&mut cx);
    }

    /// Sends the retransmissions that are due, and as many of `budget` new packets as the TX arbiter
    /// allows.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        mut budget: u32,
    ) -> Stop {
        // The first round may only find that there is data, and ask the arbiter.
        for _ in 0..2 {
            let allowed = self.grant.credit(host, now).min(budget);
            let mut left = allowed;
            let (layers, cx) = &mut self.enter(host, now);
            let stop = layers.transmit(cx, &mut left);
            let (sent, wants_more) = (allowed.saturating_sub(left), stop == Stop::Budget);
            let in_flight = || self.layers.sender.outstanding();
            if !self.grant.charge(
                host,
                (self.config.local_qp, now),
                (sent, wants_more),
                in_flight,
            ) {
                return if wants_more { Stop::Window } else { stop };
            }
            budget = budget.saturating_sub(sent);
        }
        Stop::Budget
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Nanos> {
        (self.wake != Nanos::MAX).then_some(self.wake)
    }

    /// Its state as a whole.
    pub(crate) fn status(&self) -> ConnectionStatus {
        self.layers.sender.status(self.layers.tags.held())
    }

    /// The state of each flow that has sent.
    pub(crate) fn flows(&self) -> impl Iterator<Item = FlowStatus> + '_ {
        self.layers.sender.flows(&self.config.settings)
    }

    #[inline]
    fn enter<'a, H>(&'a mut self, host: &'a mut H, now: Nanos) -> (&'a mut Layers<P>, Cx<'a, H>) {
        let cx = Cx {
            host,
            now,
            config: &self.config,
            wake: &mut self.wake,
        };
        (&mut self.layers, cx)
    }
}

impl<P: Platform> Layers<P> {
    #[inline]
    fn transmit(&mut self, cx: &mut Cx<'_, impl Host<P>>, budget: &mut u32) -> Stop {
        // So it is for an end that only receives, and after the last ack of a lone message.
        if self.sender.is_idle() && self.tags.is_idle() {
            return Stop::Idle;
        }
        for _ in 0..ROUNDS {
            let before = *budget;
            let stop = self.sender.transmit(cx, &mut self.tags, budget);
            if *budget != before || self.tags.is_dirty() {
                self.note_use(cx);
            }
            if !self.tags.is_dirty() {
                return stop;
            }
            self.process_dirty(cx);
        }
        Stop::Budget
    }

    #[inline]
    fn receive(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Packet) {
        let flow = packet.base.flow;
        match &packet.body {
            Body::Data(data) => self.data(cx, packet, data),
            Body::Ack(ack) => {
                let verdict = self.sender.ack(cx, &mut self.tags, flow, ack);
                self.check_retries(cx, verdict);
            }
            Body::Cancel(cancel) => self.sender.cancel(cx, &mut self.tags, cancel),
            Body::Control(control) => match &control.kind {
                ControlKind::EchoReply(echo) => {
                    self.sender.echo_reply(cx, &mut self.tags, control, echo)
                }
                ControlKind::EchoRequest(echo) => self.answer_echo(cx, packet, echo.tag),
                ControlKind::Trimmed => self.sender.trimmed(cx, flow, control),
                ControlKind::Datagram(_) => cx.host.count(Counter::DropNoQp, 1),
                ControlKind::Unknown(_) => cx.host.count(Counter::DropControl, 1),
            },
            Body::Unknown(_) => {
                self.receiver.reject_opcode(cx, &self.tags, flow);
                self.close_all(cx, Some(Event::InvalidRequest));
            }
        }
    }

    #[inline]
    fn data(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Packet, data: &Data) {
        if !core::mem::replace(&mut self.established, true) {
            cx.host.established();
        }
        let (flow, offset, length) = (packet.base.flow, packet.offset, packet.length);
        let (incoming, marked) = (
            Incoming {
                flow,
                data,
                offset,
                length,
            },
            cx.host.outer().congested,
        );
        if u32::from(flow) >= cx.config.settings.rx_flows {
            return self.receiver.reject_flow(cx, &incoming);
        }
        let outcome = self.receiver.receive(cx, &mut self.tags, &incoming, marked);
        if outcome == Ok(true) {
            let header = cx
                .host
                .peek()
                .and_then(|frame| PredictedHeader::after(packet, frame));
            self.prediction = header.map(|header| Prediction::new(header, flow, data));
        }
        match outcome {
            Ok(_) if data.kind.is_response() => self.sender.responded(cx.now),
            Err(Refusal::Forbidden) => self.close_all(cx, Some(Event::Fatal)),
            _ => {}
        }
    }

    /// Answers the peer's echo request (8.7.1). A tag in the error state counts as absent.
    #[cold]
    fn answer_echo(&self, cx: &mut Cx<'_, impl Host<P>>, packet: &Packet, tag: u8) {
        let error = if self.tags.find(tag).is_none_or(|tag| tag.failed) {
            EchoError::NO_TAG
        } else if u32::from(packet.base.flow) >= cx.config.settings.rx_flows {
            EchoError::NO_FLOW
        } else {
            EchoError::NONE
        };
        stateless::answer_echo(cx.host, &cx.config.settings, packet, error);
    }

    fn timer(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        (*cx.wake, self.prediction) = (Nanos::MAX, None);
        let verdict = self.sender.timer(cx, &self.tags);
        self.check_retries(cx, verdict);
        self.tags.timer(cx);
        self.process_dirty(cx);
        if self
            .used
            .take_if(|used| cx.is_due(used.saturating_add(IDLE)))
            .is_some()
        {
            self.tags.shrink();
            self.sender.shrink();
        }
    }

    #[inline]
    fn note_use<H>(&mut self, cx: &mut Cx<'_, H>) {
        self.used = Some(cx.now);
        cx.wake_after(IDLE);
    }

    /// Lets the tags complete what the latest event has finished.
    #[inline]
    fn process_dirty(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        if !self.tags.is_dirty() {
            return;
        }
        let closed = self.tags.process_dirty(cx, |cx, flow, nak| {
            let header =
                finish_ack(cx.host, *nak).encode(&cx.base(flow), cx.config.settings.framing());
            self.sender.send_control(cx, flow, &header);
        });
        if closed {
            self.discard_failed(cx);
        }
    }

    /// Fails the connection if its peer is unreachable (5.3.1).
    #[inline]
    fn check_retries(&mut self, cx: &mut Cx<'_, impl Host<P>>, verdict: Verdict) {
        if verdict == Verdict::Unreachable {
            cx.host.count(Counter::RetryExceeded, 1);
            for slot in self.tags.slots() {
                let tag = self.tags.mark_dirty(slot);
                let reported =
                    tag.is_some_and(|tag| tag.requester.fail_oldest(Status::RetryExceeded));
                self.tags
                    .close(cx.host, slot, (!reported).then_some(Event::Fatal));
            }
            self.discard_failed(cx);
        }
    }

    #[cold]
    fn close_all(&mut self, cx: &mut Cx<'_, impl Host<P>>, event: Option<Event>) {
        for slot in self.tags.slots() {
            self.tags.close(cx.host, slot, event);
        }
        self.discard_failed(cx);
    }

    #[cold]
    fn discard_failed<H>(&mut self, cx: &mut Cx<'_, H>) {
        self.sender.discard_finished(cx.config, &self.tags);
    }

    fn send_cancel(&mut self, cx: &mut Cx<'_, impl Host<P>>, id: u8) {
        let cancel = Cancel {
            flows: cx.config.settings.rx_flows.try_into().unwrap_or(u8::MAX),
            tag: id,
            posted: self
                .tags
                .find(id)
                .map(|tag| tag.responder.posted(cx.host))
                .unwrap_or_default(),
            rate: self.receiver.rate(cx),
        };
        let header = cancel.encode(&cx.base(0), cx.config.settings.framing());
        self.sender.send_control(cx, 0, &header);
        cx.host.count(Counter::RnrCancelsSent, 1);
    }
}
