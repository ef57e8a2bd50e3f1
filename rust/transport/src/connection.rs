// SPDX-License-Identifier: GPL-2.0

//! One end of a queue pair: the calls that a host makes.

use crate::{
    context::{Cx, MS},
    receiver::{stamp, Followers, Receiver},
    responder::{Incoming, Refusal},
    sender::{Sender, Verdict},
    tags::Tags,
    wire::{Backoff, Base, Body, Cancel, Control, ControlKind, EchoError, Packet, MAX_PACKETS},
    Config, ConnectionStatus, Counter, Event, FlowStatus, Host, Limits, Nanos, Path, Platform,
    Status, TagConfig, Target,
};

/// A connection frees its queues when it has been idle for this long.
const IDLE: Nanos = 1000 * MS;

/// The times that one call of [`Connection::transmit`] goes back for requests that completions
/// have unblocked. A program could otherwise keep it busy with requests that need no packet.
const ROUNDS: u32 = 4;

/// Why [`Connection::transmit`] sends no more.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Stop {
    /// Nothing can be sent until something happens.
    Idle,
    /// Data waits for an ack or a timer.
    Window,
    /// It would go on: call it again.
    Budget,
}

/// One end of a queue pair, from RTR on.
///
/// Most calls only change its state. After any of them, or any series, the host calls
/// [`transmit`](Self::transmit) and then sets its timer by [`deadline`](Self::deadline).
pub struct Connection<P: Platform> {
    config: Config,
    wake: Nanos,
    layers: Layers<P>,
}

struct Layers<P: Platform> {
    tags: Tags<P>,
    sender: Sender<P>,
    receiver: Receiver<P>,
    /// The time of the latest packet in either direction, unless the queues were freed since.
    used: Option<Nanos>,
}

impl<P: Platform> Connection<P> {
    /// Makes a connection that can receive, if there is memory.
    pub fn new(
        host: &mut impl Host<P>,
        now: Nanos,
        config: Config,
        tags: &[TagConfig],
        paths: &[Option<Path>],
    ) -> Option<Self> {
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
        };
        Some(Self {
            config,
            wake,
            layers,
        })
    }

    /// The attributes that it was made with.
    #[inline]
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Sets the attributes of RTS.
    pub fn set_limits(&mut self, limits: Limits) {
        self.layers
            .sender
            .set_limits(&limits, &self.config.settings);
        self.layers.tags.set_limits(limits);
    }

    /// Changes [`Config::rnr_backoff`].
    pub fn set_rnr_backoff(&mut self, backoff: Option<Backoff>) {
        self.config.rnr_backoff = backoff;
    }

    /// Lets a tag send requests, with the first CSN and MSN in the upper and lower half of `psn`.
    pub fn start_tag(&mut self, tag: u8, psn: u32) {
        if let Some(requester) = self.layers.tags.wake_requester(tag) {
            requester.start(psn);
        }
    }

    /// Replaces the list of paths. A path keeps its index, and is `None` while it cannot be used.
    pub fn set_paths(&mut self, host: &mut impl Host<P>, now: Nanos, paths: &[Option<Path>]) {
        let (layers, mut cx) = self.enter(host, now);
        layers.sender.set_paths(&mut cx, paths);
    }

    /// Notes that a tag's send queue has a request.
    #[inline]
    pub fn request_posted(&mut self, tag: u8) {
        if let Some(requester) = self.layers.tags.wake_requester(tag) {
            requester.request_posted();
        }
    }

    /// Notes that a tag's receive queue is no longer empty, and tells a peer that waits (4.10.1).
    pub fn receive_posted(&mut self, host: &mut impl Host<P>, now: Nanos, tag: u8) {
        let (layers, mut cx) = self.enter(host, now);
        if layers.tags.take_starved(tag) {
            layers.send_cancel(&mut cx, tag);
        }
    }

    /// Tells a peer that got an HRNR before this connection existed that it does now (4.10.1).
    pub fn announce_ready(&mut self, host: &mut impl Host<P>, now: Nanos) {
        let (layers, mut cx) = self.enter(host, now);
        layers.send_cancel(&mut cx, 0);
    }

    /// Takes in a packet whose mCRC is right. `marked` says whether it has a congestion mark.
    ///
    /// The packets of a batch share their addresses and ports. [`end_batch`](Self::end_batch)
    /// follows the last. Returns whether the packet may have [followers](Self::receive_followers).
    #[inline]
    pub fn receive(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        packet: &Packet,
        marked: bool,
    ) -> bool {
        let (layers, mut cx) = self.enter(host, now);
        layers.receiver.lead = None;
        if packet.base.source != cx.config.remote_qp {
            cx.host.count(Counter::DropSourceQp, 1);
            return false;
        }
        layers.receive(&mut cx, packet, marked);
        layers.review(&mut cx);
        layers.receiver.lead.is_some()
    }

    /// Takes in the unmarked successors of the latest packet, as [`receive`](Self::receive) would
    /// but much faster. They may be in a later batch than that packet.
    ///
    /// `place` is given a tag, a target and the most packets that may go there, back to back. It
    /// copies their payloads as long as the batch has the next successor and memory takes it. The
    /// others stay in the batch, as does any that needs more than placing, such as a message's last.
    #[inline]
    pub fn receive_followers<H: Host<P>>(
        &mut self,
        host: &mut H,
        now: Nanos,
        place: impl FnOnce(&mut H, u8, Target<'_, P>, u32) -> Followers,
    ) {
        let (layers, mut cx) = self.enter(host, now);
        let Some(lead) = layers.receiver.lead else {
            return;
        };
        let mut followers = Followers::default();
        layers.tags.follow(cx.config, &lead, |target, most| {
            let most = most.min(MAX_PACKETS.saturating_sub(lead.next));
            if most != 0 {
                followers = place(cx.host, lead.tag, target, most);
            }
            followers.packets()
        });
        if followers.packets() != 0 {
            layers.receiver.followed(&mut cx, lead, followers);
            if lead.response {
                layers.sender.responded(now);
            }
        }
    }

    /// Reports a packet that a switch cut down to its headers. As no mCRC covers those, it changes
    /// nothing here.
    pub fn receive_trimmed(&self, host: &mut impl Host<P>, packet: &Packet) {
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
                host.reply(&notice.encode(&packet.base.reversed(), 0, settings.framing()));
                host.count(Counter::TrimNoticesSent, 1);
            }
            _ => host.count(Counter::DropCrc, 1),
        }
    }

    /// Acknowledges the packets since the previous call.
    #[inline]
    pub fn end_batch(&mut self, host: &mut impl Host<P>, now: Nanos) {
        let (layers, mut cx) = self.enter(host, now);
        layers.receiver.flush(&mut cx, &layers.tags);
        layers.note_use(&mut cx);
    }

    /// Sends the retransmissions that are due, and at most `budget` new packets.
    #[inline]
    pub fn transmit(&mut self, host: &mut impl Host<P>, now: Nanos, mut budget: u32) -> Stop {
        let (layers, mut cx) = self.enter(host, now);
        // So it is for an end that only receives, and after the last ack of a lone message.
        if layers.sender.is_at_rest() && layers.tags.is_at_rest() {
            return Stop::Idle;
        }
        for _ in 0..ROUNDS {
            let before = budget;
            let stop = layers
                .sender
                .transmit(&mut cx, &mut layers.tags, &mut budget);
            if budget != before || layers.tags.is_touched() {
                layers.note_use(&mut cx);
            }
            if !layers.tags.is_touched() {
                return stop;
            }
            layers.review(&mut cx);
        }
        Stop::Budget
    }

    /// When to call [`timer`](Self::timer). It may be early, and only that call makes it later.
    #[inline]
    pub fn deadline(&self) -> Option<Nanos> {
        (self.wake != Nanos::MAX).then_some(self.wake)
    }

    /// Does what the passing of time calls for.
    pub fn timer(&mut self, host: &mut impl Host<P>, now: Nanos) {
        self.wake = Nanos::MAX;
        let (layers, mut cx) = self.enter(host, now);
        layers.timer(&mut cx);
    }

    /// Puts a tag into the error state.
    pub fn fail_tag(&mut self, host: &mut impl Host<P>, now: Nanos, tag: u8) {
        let (layers, mut cx) = self.enter(host, now);
        if let Some(slot) = layers.tags.slot(tag) {
            layers.tags.close(cx.host, slot, None);
            layers.forget_orphans(&mut cx);
        }
    }

    /// Puts every tag into the error state. It goes on answering requests, with NAKs.
    pub fn fail(&mut self, host: &mut impl Host<P>, now: Nanos) {
        let (layers, mut cx) = self.enter(host, now);
        layers.close_all(&mut cx, None);
    }

    /// The packets that are not yet acknowledged.
    #[inline]
    pub fn in_flight(&self) -> u32 {
        self.layers.sender.unsettled()
    }

    /// The answer to an echo request (8.7.1). A tag in the error state counts as absent.
    pub fn echo_error(&self, base: &Base, tag: u8) -> EchoError {
        if base.source != self.config.remote_qp {
            EchoError::WRONG_SOURCE
        } else if self.layers.tags.find(tag).is_none_or(|tag| tag.failed) {
            EchoError::NO_TAG
        } else if u32::from(base.flow) >= self.config.settings.rx_flows {
            EchoError::NO_FLOW
        } else {
            EchoError::NONE
        }
    }

    /// Its state as a whole.
    pub fn status(&self) -> ConnectionStatus {
        self.layers.sender.status(self.layers.tags.held())
    }

    /// The state of each flow that has sent.
    pub fn flows(&self) -> impl Iterator<Item = FlowStatus> + '_ {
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
    fn receive(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Packet, marked: bool) {
        let flow = packet.base.flow;
        match &packet.body {
            Body::Data(data) => {
                let length = packet.length;
                self.data(cx, &Incoming { flow, data, length }, marked);
            }
            Body::Ack(ack) => {
                let verdict = self.sender.ack(cx, &mut self.tags, flow, ack);
                self.abide(cx, verdict);
            }
            Body::Cancel(cancel) => self.sender.cancel(cx, &mut self.tags, cancel),
            Body::Control(control) => match &control.kind {
                ControlKind::EchoReply(echo) => {
                    self.sender.echo_reply(cx, &mut self.tags, control, echo)
                }
                ControlKind::Trimmed => self.sender.trimmed(cx, flow, control),
                _ => cx.host.count(Counter::DropControl, 1),
            },
            Body::Unknown(_) => {
                self.receiver.reject_opcode(cx, &self.tags, flow);
                self.close_all(cx, Some(Event::InvalidRequest));
            }
        }
    }

    #[inline]
    fn data(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Incoming<'_>, marked: bool) {
        if u32::from(packet.flow) >= cx.config.settings.rx_flows {
            return self.receiver.reject_flow(cx, packet);
        }
        match self.receiver.receive(cx, &mut self.tags, packet, marked) {
            Ok(()) if packet.data.kind.is_response() => self.sender.responded(cx.now),
            Err(Refusal::Forbidden) => self.close_all(cx, Some(Event::Fatal)),
            _ => {}
        }
    }

    fn timer(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        self.receiver.lead = None;
        let verdict = self.sender.timer(cx, &self.tags);
        self.abide(cx, verdict);
        self.tags.timer(cx);
        self.review(cx);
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
    fn review(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        if !self.tags.is_touched() {
            return;
        }
        let closed = self.tags.review(cx, |cx, flow, nak| {
            let header = stamp(cx.host, *nak).encode(&cx.base(flow), cx.config.settings.framing());
            self.sender.send_control(cx, flow, &header);
        });
        if closed {
            self.forget_orphans(cx);
        }
    }

    /// Fails the connection if its peer is unreachable (5.3.1).
    #[inline]
    fn abide(&mut self, cx: &mut Cx<'_, impl Host<P>>, verdict: Verdict) {
        if verdict == Verdict::Unreachable {
            cx.host.count(Counter::RetryExceeded, 1);
            for slot in self.tags.slots() {
                let tag = self.tags.touch(slot);
                let reported =
                    tag.is_some_and(|tag| tag.requester.fail_oldest(Status::RetryExceeded));
                self.tags
                    .close(cx.host, slot, (!reported).then_some(Event::Fatal));
            }
            self.forget_orphans(cx);
        }
    }

    #[cold]
    fn close_all(&mut self, cx: &mut Cx<'_, impl Host<P>>, event: Option<Event>) {
        for slot in self.tags.slots() {
            self.tags.close(cx.host, slot, event);
        }
        self.forget_orphans(cx);
    }

    #[cold]
    fn forget_orphans<H>(&mut self, cx: &mut Cx<'_, H>) {
        self.sender.abandon_orphans(cx.config, &self.tags);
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
