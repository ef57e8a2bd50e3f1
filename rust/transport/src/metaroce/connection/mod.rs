// SPDX-License-Identifier: GPL-2.0

//! A queue pair from RTR on: joins the reliability layer to the message layer.

mod greeting;
mod transmit;

use super::{addresses::Addresses, stateless};
use greeting::GreetingTimer;

use crate::{
    device::{Closed, Grant},
    metaroce::{
        context::Cx,
        message::{Incoming, Refusal, Tags},
        peer::{History, Peer},
        reliability::{finish_ack, reply, Prediction, Receiver, Sender, Verdict},
        wire::{
            Ack, AckStatus, Backoff, Body, Cancel, Control, ControlKind, Data, DataKind, EchoError,
            Greeting, Packet, PredictedHeader, MAX_PACKETS,
        },
    },
    util::{collect, MS},
    Address, Config, ConnectionStatus, Counter, Event, FlowStatus, Frame, Host, Input, Nanos, Path,
    Platform, Status, TagConfig,
};

/// A connection frees its queues when it has been idle for this long.
const IDLE: Nanos = 1000 * MS;

pub(crate) struct Connection<P: Platform> {
    config: Config,
    wake: Nanos,
    flow_wake: Nanos,
    grant: Grant<P>,
    peer: Peer,
    layers: Layers<P>,
}

struct Layers<P: Platform> {
    tags: Tags<P>,
    sender: P::Box<Sender<P>>,
    receiver: Receiver<P>,
    addresses: Addresses<P>,
    greetings: GreetingTimer,
    /// The time of the latest packet in either direction, unless the queues were freed since.
    used: Option<Nanos>,
    /// Its tag or its message may have failed since it was made.
    prediction: Option<Prediction>,
    /// Whether any data has come from the peer.
    established: bool,
    /// The peer got an HRNR because no data could pass yet.
    hrnr_sent: bool,
}

impl<P: Platform> Connection<P> {
    /// Puts a connection that can receive in `slot`, if there is memory.
    // Its frame holds kilobytes, which must be gone before the host transmits.
    #[inline(never)]
    pub(crate) fn create<'a>(
        slot: &'a mut Option<Self>,
        host: &mut impl Host<P>,
        now: Nanos,
        (mut config, mut peer): (Config, Peer),
        tags: &[TagConfig],
        paths: &[Option<Path>],
        addresses: &[[Address; 2]],
    ) -> Option<&'a mut Self> {
        if !config.has_profile && paths.len() == 1 {
            host.device().limit_flows(&mut config.settings);
        }
        let (mut wake, mut flow_wake) = (Nanos::MAX, Nanos::MAX);
        let cx = &mut Cx {
            host,
            now,
            config: &config,
            peer: &mut peer,
            wake: &mut wake,
            flow_wake: &mut flow_wake,
        };
        let sender = Sender::new(cx, paths)?;
        let (sharing, [_, remote]) = (sender.sharing(), addresses.first()?);
        Some(slot.insert(Self {
            layers: Layers {
                tags: Tags::new(cx.host, tags, &config.settings)?,
                sender,
                receiver: Receiver::new(),
                addresses: Addresses::new(cx.host, addresses)?,
                greetings: GreetingTimer::default(),
                used: None,
                prediction: None,
                established: false,
                hrnr_sent: false,
            },
            // Nothing may fail after this.
            grant: Grant::open(host, *remote, &config, sharing)?,
            config,
            wake,
            flow_wake,
            peer,
        }))
    }

    /// Leaves in TIME-WAIT what it takes to repeat its acks, unless it withholds them.
    pub(crate) fn close(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        history: &mut History,
        destroyed: bool,
    ) {
        self.grant.close(host);
        self.peer.close(history, &self.config, now);
        let Layers {
            tags,
            receiver,
            addresses,
            ..
        } = &mut self.layers;
        if tags.withholds_acks() {
            return;
        }
        let delivered = tags.iter().map(|tag| (tag.id, tag.responder.delivered()));
        let closed = Closed {
            local_qp: self.config.local_qp,
            remote_qp: self.config.remote_qp,
            connection_id: self.peer.connection_id(),
            destroyed,
            addresses: core::mem::take(&mut addresses.remote),
            flows: collect(host, receiver.expected().len(), receiver.expected())
                .unwrap_or_default(),
            tags: collect(host, delivered.len(), delivered).unwrap_or_default(),
        };
        host.with_time_wait(|table, host| table.insert(host, now, closed));
    }

    #[inline]
    pub(crate) fn is_peer(&self, address: &Address) -> bool {
        self.layers.addresses.remote.contains(address)
    }

    #[inline]
    pub(crate) fn remote_qp(&self) -> u32 {
        self.config.remote_qp
    }

    /// Disposes of a packet that is not from the peer, for the reason that `counter` gives.
    #[cold]
    pub(crate) fn refuse(
        &self,
        host: &mut impl Host<P>,
        now: Nanos,
        packet: &Packet,
        counter: Counter,
    ) {
        stateless::refuse_source(host, now, &self.config.settings, packet, counter);
    }

    #[inline(always)]
    pub(crate) fn handle(&mut self, host: &mut impl Host<P>, now: Nanos, input: Input<'_>) {
        let (layers, cx) = &mut self.enter(host, now);
        if let Input::Fail | Input::FailTag(_) | Input::Reset | Input::Destroy = input {
            layers.send_delayed_ack(cx, false);
        }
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
            Input::PagesPresent => layers.pages_present(cx),
            Input::FailTag(tag) => {
                if let Some(slot) = layers.tags.slot(tag) {
                    layers.tags.close(cx.host, slot, None);
                    layers.discard_failed(cx);
                }
            }
            // It goes on answering requests, with NAKs.
            Input::Fail => layers.close_all(cx, None),
            Input::ReceivePosted(_) | Input::Packets | Input::Reset | Input::Destroy => {}
        }
    }

    /// Takes in the current packet, which is from the peer's queue pair and has the right mCRC.
    #[inline]
    pub(crate) fn receive(&mut self, host: &mut impl Host<P>, now: Nanos, packet: &Packet) {
        let (layers, cx) = &mut self.enter(host, now);
        layers.prediction = None;
        match &packet.body {
            Body::Control(control)
                if control.id == Greeting::ID && layers.receive_greeting(cx, packet, control) => {}
            _ if cx.peer.admits(packet, now) => layers.receive(cx, packet),
            _ => layers.refuse_epoch(cx, packet),
        }
        layers.process_dirty(cx);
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
                let most = most.min(expected.posn.wrapping_neg() % MAX_PACKETS);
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
    #[cold]
    pub(crate) fn receive_trimmed(&mut self, host: &mut impl Host<P>, now: Nanos, packet: &Packet) {
        let (_, cx) = &mut self.enter(host, now);
        let settings = &cx.config.settings;
        match packet.body {
            Body::Data(data) if cx.uses(settings.trimming) => {
                let notice = Control {
                    kind: ControlKind::Trimmed,
                    id: data.fsn.0,
                    timestamp: data.timestamp,
                };
                let header = notice.encode(&cx.base(packet.base.flow), 0, settings.framing());
                cx.host.reply(settings.ack_dscp, &header, 0..0);
                cx.host.count(Counter::TrimNoticesSent, 1);
            }
            _ => cx.host.count(Counter::DropCrc, 1),
        }
    }

    /// Acknowledges the packets since the previous call.
    #[inline]
    pub(crate) fn end_batch(&mut self, host: &mut impl Host<P>, now: Nanos) {
        let (layers, mut cx) = self.enter(host, now);
        if !layers.receiver.ack_waits(&mut cx) {
            layers.receiver.flush(&mut cx, &layers.tags);
        }
        layers.cancel_hrnr(&mut cx);
        layers.note_use(&mut cx);
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Nanos> {
        Some(self.wake.min(self.flow_wake)).filter(|it| *it != Nanos::MAX)
    }

    /// Its state as a whole.
    pub(crate) fn status(&self) -> ConnectionStatus {
        let (aggregate_window, random_loss) = self.grant.status();
        ConnectionStatus {
            aggregate_window,
            random_loss,
            ..self.layers.sender.status(self.layers.tags.held())
        }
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
            peer: &mut self.peer,
            wake: &mut self.wake,
            flow_wake: &mut self.flow_wake,
        };
        (&mut self.layers, cx)
    }
}

impl<P: Platform> Layers<P> {
    #[inline]
    fn receive(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Packet) {
        let flow = packet.base.flow;
        match &packet.body {
            Body::Data(Data {
                kind: DataKind::Flush(_),
                ..
            }) if !cx.peer.is_extended() => self.reject_opcode(cx, flow),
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
                ControlKind::EchoRequest(echo) => {
                    self.answer_echo(cx, packet, (echo.tag, control.timestamp))
                }
                ControlKind::Trimmed => self.sender.trimmed(cx, flow, control),
                ControlKind::Datagram(_) => cx.host.count(Counter::DropNoQp, 1),
                ControlKind::Unknown(_) => cx.host.count(Counter::DropControl, 1),
            },
            Body::Unreliable(_) => cx.host.count(Counter::DropNoQp, 1),
            Body::Unknown(_) => self.reject_opcode(cx, flow),
        }
    }

    #[cold]
    fn reject_opcode(&mut self, cx: &mut Cx<'_, impl Host<P>>, flow: u16) {
        self.receiver.reject_opcode(cx, &self.tags, flow);
        self.close_all(cx, Some(Event::InvalidRequest));
    }

    /// Disposes of a packet that may belong to an earlier connection.
    #[cold]
    fn refuse_epoch(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Packet) {
        match &packet.body {
            Body::Data(_)
                if !cx.peer.has_moved_on && stateless::repeat_ack(cx.host, cx.now, packet) => {}
            // If it is a new one, its sender should wait. An old sender ignores this, or is gone.
            Body::Data(data) if cx.peer.verifying => {
                cx.host.count(Counter::DropUnverified, 1);
                let backoff = Backoff::new(cx.config.settings.hrnr_backoff);
                reply(
                    cx,
                    packet.base.flow,
                    Ack::rejecting(data, AckStatus::Hrnr(backoff)),
                );
                (self.hrnr_sent, self.greetings.prompted) = (true, true);
            }
            _ => cx.host.count(Counter::DropEpoch, 1),
        }
    }

    /// Sends the RNR-Cancel that follows an HRNR, once its cause is gone (4.10.1).
    #[inline]
    fn cancel_hrnr(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        if self.hrnr_sent && !cx.peer.verifying || self.tags.has_become_ready(cx.config) {
            self.hrnr_sent = false;
            self.send_cancel(cx, 0);
        }
    }

    #[inline]
    fn data(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Packet, data: &Data) {
        if !core::mem::replace(&mut self.established, true) {
            cx.host.established();
        }
        let (flow, offset, length) = (packet.base.flow, packet.offset, packet.length);
        let is_long = cx.peer.is_extended() && packet.base.connection_id != 0;
        let high = if is_long {
            data.rate & !u32::from(u16::MAX)
        } else {
            0
        };
        let (posn, has_more) = (high | u32::from(data.posn), data.rate != high);
        let incoming = Incoming {
            flow,
            data,
            posn,
            has_more,
            offset,
            length,
        };
        let marked = cx.host.outer().congested;
        cx.peer.discloses_padding |= length % 4 != 0;
        if u32::from(flow) >= cx.config.settings.rx_flows {
            return self.receiver.reject_flow(cx, &incoming);
        }
        let outcome = self.receiver.receive(cx, &mut self.tags, &incoming, marked);
        if outcome == Ok(true) {
            let header = cx
                .host
                .peek()
                .and_then(|frame| PredictedHeader::after(packet, frame));
            self.prediction = header.map(|header| Prediction::new(header, &incoming));
        }
        match outcome {
            Ok(_) if data.kind.is_response() => self.sender.responded(cx.now),
            Err(Refusal::Forbidden) => self.close_all(cx, Some(Event::Fatal)),
            _ => {}
        }
    }

    /// Answers the peer's echo request (8.7.1). A tag in the error state counts as absent.
    #[cold]
    fn answer_echo(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Packet,
        (tag, timestamp): (u8, u32),
    ) {
        // A peer that greets completes its requests by the CDMSN, and asks for it so. It goes on waiting for a
        // response that the CDMSN covers, so say nothing while this end's own packets do not get through.
        let has_id = cx.peer.confirmed && packet.base.connection_id == cx.peer.connection_id();
        if let Some(own) = self
            .tags
            .find(tag)
            .filter(|own| has_id && (own.failed || !self.sender.is_retrying()))
        {
            self.receiver.report_tag(cx, &self.tags, tag, timestamp);
            if let Some((flow, nak)) = own.responder.nak() {
                reply(cx, flow, Ack { timestamp, ..nak });
            }
        }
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
        (*cx.wake, *cx.flow_wake, self.prediction) = (Nanos::MAX, Nanos::MAX, None);
        if self.receiver.has_ack() && !self.receiver.ack_waits(cx) {
            self.receiver.delayed.missed();
            self.send_delayed_ack(cx, false);
        }
        let verdict = self.sender.timer(cx, &mut self.tags);
        self.check_retries(cx, verdict);
        self.tags.timer(cx);
        for slot in self.tags.slots() {
            if let Some(tag) = self.tags.take_keepalive(cx, slot) {
                self.send_cancel(cx, tag);
            }
        }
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

    #[cold]
    fn pages_present(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        self.prediction = None;
        self.sender.pages_present(cx.now);
        for slot in self.tags.slots() {
            if let Some(tag) = self.tags.pages_present(cx, slot) {
                self.send_cancel(cx, tag);
            }
        }
        self.process_dirty(cx);
        self.note_use(cx);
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
    fn discard_failed(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        self.tags.close_if_withheld(cx.host);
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
