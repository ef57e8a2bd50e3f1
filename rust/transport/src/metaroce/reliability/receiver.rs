// SPDX-License-Identifier: GPL-2.0

//! The reliability layer of the receiving side: which packets are new, and the acks (4.2.2, 5.5).

use crate::{
    device::SenderEntry,
    metaroce::{
        context::Cx,
        message::{Expected, Incoming, Refusal, Tags},
        reliability::{
            delayed_ack::DelayedAck,
            flow::{Admission, ReceiveFlow},
        },
        wire::{Ack, AckStatus, Backoff, Data, Nak, PredictedHeader},
    },
    util::lengthen,
    Counter, DeviceHost, Host, Nanos, Platform, Serial,
};

/// The most congestion marks that an ack can report (8.5.1).
const MAX_MARKS: u8 = 15;

/// The ack that the packets of the current batch will share.
#[derive(Clone, Copy, Debug)]
struct PendingAck {
    flow: u16,
    tag: u8,
    /// The CDMSN to report if there is no such tag.
    msn: Serial,
    timestamp: u32,
    marks: u8,
    required: bool,
    /// It is for just one whole message that came in order, and so may wait for the answer to that.
    is_lone: bool,
}

/// Header prediction: the state after a full, in-order packet that was not a retransmission. Its
/// checks also hold for the packets that follow it, which need only be placed.
pub(crate) struct Prediction {
    pub(crate) header: PredictedHeader,
    pub(crate) expected: Expected,
    flow: u16,
    timestamp: u32,
    /// Whether the sender has more to send.
    has_more: bool,
}

impl Prediction {
    #[inline]
    pub(crate) fn new(header: PredictedHeader, packet: &Incoming<'_>) -> Self {
        let &Incoming {
            flow,
            data,
            posn,
            has_more,
            ..
        } = packet;
        let expected = Expected {
            tag: data.tag,
            response: data.kind.is_response(),
            msn: data.msn,
            posn: posn.wrapping_add(1),
        };
        Self {
            header,
            expected,
            flow,
            timestamp: data.timestamp,
            has_more,
        }
    }
}

pub(crate) struct Receiver<P: Platform> {
    flows: P::Array<ReceiveFlow>,
    /// Between batches, only an ack that waits.
    pending: Option<PendingAck>,
    pub(crate) delayed: DelayedAck,
    sender_entry: SenderEntry,
}

impl<P: Platform> Receiver<P> {
    pub(crate) fn new() -> Self {
        Self {
            flows: Default::default(),
            pending: None,
            delayed: DelayedAck::default(),
            sender_entry: SenderEntry::default(),
        }
    }

    /// Handles a data packet. Returns whether the next can be predicted, or why it was refused.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        packet: &Incoming<'_>,
        marked: bool,
    ) -> Result<bool, Refusal> {
        let data = packet.data;
        if self
            .pending
            .is_some_and(|pending| (pending.flow, pending.tag) != (packet.flow, data.tag))
        {
            self.flush(cx, tags);
        }
        let Some(flow) = self.flow(cx, packet) else {
            return Err(Refusal::Dropped(Counter::DropNoMemory));
        };

        let delivered = |tags: &Tags<P>| tags.find(data.tag).map(|tag| tag.responder.delivered());
        let (admission, mut is_whole) = (flow.admit(data), false);
        let (outcome, ack_now) = match admission {
            Admission::New => {
                let before = delivered(tags);
                let outcome = tags.receive(cx, packet);
                let in_order = outcome.is_ok() && flow.accept(data);
                match outcome {
                    Err(Refusal::NoReceive) => flow.refuse(data),
                    Err(Refusal::Failed(..)) => flow.apply_una(data),
                    _ => {}
                }
                // A program may destroy its queue pair as soon as it has the message.
                is_whole = in_order && delivered(tags) != before;
                (outcome, !in_order || is_whole)
            }
            Admission::Duplicate => (Err(Refusal::Dropped(Counter::Duplicates)), true),
            Admission::BeyondWindow => (Err(Refusal::Dropped(Counter::DropFsnRange)), true),
        };
        if data.retransmission {
            count_retransmission(cx.host, data, admission);
        }

        if tags.withholds_acks() && self.withhold_ack(cx, tags, packet, outcome) {
            return outcome.and(Ok(false));
        }

        match outcome {
            Ok(()) => {
                cx.host.count(Counter::DataReceived, 1);
                self.sender_entry
                    .observe(&cx.host.device().senders, cx.now, packet.has_more);
                let is_first = self.pending.is_none() && packet.posn == 0;
                self.note(cx, tags, packet, marked, ack_now);
                if is_first && is_whole && !(marked || packet.has_more || data.retransmission) {
                    self.note_lone(cx.now);
                }
            }
            Err(Refusal::NoReceive) => self.note(cx, tags, packet, marked, true),
            Err(Refusal::Dropped(counter)) => {
                cx.host.count(counter, 1);
                if admission != Admission::New {
                    self.note(cx, tags, packet, false, true);
                }
            }
            Err(Refusal::NotReady | Refusal::NotPresent) => {
                let backoff = Backoff::new(cx.config.settings.hrnr_backoff);
                self.reject(cx, tags, packet, AckStatus::Hrnr(backoff));
            }
            Err(Refusal::Failed(nak, _)) => self.reject(cx, tags, packet, AckStatus::Nak(nak)),
            Err(Refusal::Forbidden) => {
                self.reject(cx, tags, packet, AckStatus::Nak(Nak::InvalidRequest))
            }
        }
        let is_plain = !(ack_now || marked || data.retransmission) && data.kind.may_continue();
        outcome.map(|()| is_plain && packet.length == cx.config.mtu)
    }

    /// Adds `packets` that were placed as predicted to their flow, and to the pending ack.
    #[inline]
    pub(crate) fn accept_predicted(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        prediction: &mut Prediction,
        packets: u32,
        ack_request: bool,
    ) {
        if let Some(flow) = self.flows.get_mut(usize::from(prediction.flow)) {
            flow.accept_next(packets);
        }
        cx.host.count(Counter::DataReceived, packets);
        self.sender_entry
            .observe(&cx.host.device().senders, cx.now, prediction.has_more);
        let expected = &mut prediction.expected;
        let pending = self.pending.get_or_insert(PendingAck {
            flow: prediction.flow,
            tag: expected.tag,
            msn: expected.msn.previous(),
            timestamp: prediction.timestamp,
            marks: 0,
            required: false,
            is_lone: false,
        });
        pending.required |= ack_request;
        expected.posn = expected.posn.wrapping_add(packets);
    }

    /// Answers a packet on a flow beyond the setting `rx_flows` (5.2.1).
    pub(crate) fn reject_flow(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Incoming<'_>) {
        let nak = Ack {
            rate: cx.config.settings.rx_flows as u16,
            ..Ack::rejecting(packet.data, AckStatus::FlowUnsupported)
        };
        reply(cx, packet.flow, nak);
    }

    /// Answers an unknown opcode, from this end's own state (5.5.2).
    pub(crate) fn reject_opcode(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
        flow: u16,
    ) {
        self.flush(cx, tags);
        let cumulative = self.report(cx, flow).cumulative;
        let nak = Ack {
            status: AckStatus::Nak(Nak::InvalidRequest),
            cumulative,
            max: cumulative,
            msn: tags
                .find(0)
                .map_or(Serial(0), |tag| tag.responder.delivered()),
            ..Ack::default()
        };
        reply(cx, flow, nak);
    }

    #[inline]
    fn note_lone(&mut self, now: Nanos) {
        if let Some(pending) = &mut self.pending {
            pending.is_lone = true;
            self.delayed.received(now);
        }
    }

    /// Whether the pending ack may go on waiting. Only a peer that greets is kept waiting.
    #[inline]
    pub(crate) fn ack_waits<H>(&self, cx: &mut Cx<'_, H>) -> bool {
        self.pending.is_some_and(|it| it.is_lone)
            && cx.peer.confirmed
            && (self.delayed.deadline(&cx.config.settings)).is_some_and(|due| !cx.is_flow_due(due))
    }

    /// Whether an ack is pending.
    #[inline]
    pub(crate) fn has_ack(&self) -> bool {
        self.pending.is_some()
    }

    /// Takes the pending ack and its flow, if one of its packets requires it.
    #[inline]
    pub(crate) fn take_ack(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
    ) -> Option<(u16, Ack)> {
        let pending = self.pending.take().filter(|pending| pending.required)?;
        let ack = Ack {
            marks: pending.marks,
            tag: pending.tag,
            msn: tags
                .find(pending.tag)
                .map_or(pending.msn, |tag| tag.responder.delivered()),
            rate: self.rate(cx),
            timestamp: pending.timestamp,
            ..self.report(cx, pending.flow)
        };
        Some((pending.flow, ack))
    }

    /// Answers the current batch with that ack.
    #[inline]
    pub(crate) fn flush(&mut self, cx: &mut Cx<'_, impl Host<P>>, tags: &Tags<P>) {
        if let Some((flow, ack)) = self.take_ack(cx, tags) {
            reply(cx, flow, ack);
        }
    }

    /// Sends an unsolicited ack with the CDMSN of `tag`.
    #[cold]
    pub(crate) fn report_tag(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
        tag: u8,
        timestamp: u32,
    ) {
        self.flush(cx, tags);
        self.pending = Some(PendingAck {
            flow: 0,
            tag,
            msn: Serial(0),
            timestamp,
            marks: 0,
            required: true,
            is_lone: false,
        });
        self.flush(cx, tags);
    }

    /// The next FSN that each flow expects.
    pub(crate) fn expected(&self) -> impl ExactSizeIterator<Item = Serial> + '_ {
        self.flows.iter().map(|flow| flow.next)
    }

    /// The rate hint for the peer (6.3.1).
    #[inline]
    pub(crate) fn rate(&self, cx: &mut Cx<'_, impl Host<P>>) -> u16 {
        let settings = &cx.config.settings;
        if settings.rate_hints == 0 {
            return 0;
        }
        let share = self
            .sender_entry
            .share(&cx.host.device().senders, cx.now, cx.host.link().gbps);
        match (share, settings.rate_cap_gbps as u16) {
            (0, rate) | (rate, 0) => rate,
            (share, cap) => share.min(cap),
        }
    }

    #[inline]
    fn flow(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Incoming<'_>,
    ) -> Option<&mut ReceiveFlow> {
        let index = usize::from(packet.flow);
        if index >= self.flows.len() {
            lengthen(cx.host, &mut self.flows, (index | 7).saturating_add(1))?;
        }
        self.flows.get_mut(index)
    }

    #[inline]
    fn report<H>(&self, cx: &Cx<'_, H>, flow: u16) -> Ack {
        let flow = self.flows.get(usize::from(flow));
        flow.unwrap_or(&ReceiveFlow::default())
            .report(cx.brnr_backoff())
    }

    /// Adds a packet to the pending ack.
    #[inline]
    fn note(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
        packet: &Incoming<'_>,
        marked: bool,
        ack_now: bool,
    ) {
        let (marks, required) = self
            .pending
            .map_or((0, false), |old| (old.marks, old.required));
        let marks = marks.saturating_add(marked.into());
        self.pending = Some(PendingAck {
            flow: packet.flow,
            tag: packet.data.tag,
            msn: packet.data.msn.previous(),
            timestamp: packet.data.timestamp,
            marks,
            required: required || ack_now || marked || packet.data.ack_request,
            is_lone: false,
        });
        if marked {
            cx.host.count(Counter::CeReceived, 1);
            if marks >= MAX_MARKS {
                self.flush(cx, tags);
            }
        }
    }

    /// Drops the pending ack, and answers a request with an HRNR in its place, or with a NAK once the
    /// tag has failed. Returns false if the packet is due a NAK of its own.
    #[cold]
    fn withhold_ack(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
        packet: &Incoming<'_>,
        outcome: Result<(), Refusal>,
    ) -> bool {
        self.pending = None;
        match outcome {
            Ok(()) => cx.host.count(Counter::DataReceived, 1),
            Err(Refusal::Dropped(counter)) => cx.host.count(counter, 1),
            Err(Refusal::NoReceive | Refusal::NotReady | Refusal::NotPresent) => {}
            Err(Refusal::Failed(..) | Refusal::Forbidden) => return false,
        }
        if !packet.data.kind.is_response() {
            let status = match tags.find(packet.data.tag).is_some_and(|tag| tag.failed) {
                true => AckStatus::Nak(Nak::Operational),
                false => AckStatus::Hrnr(Backoff::new(cx.config.settings.hrnr_backoff)),
            };
            self.reject(cx, tags, packet, status);
        }
        true
    }

    #[cold]
    fn reject(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
        packet: &Incoming<'_>,
        status: AckStatus,
    ) {
        self.flush(cx, tags);
        reply(cx, packet.flow, Ack::rejecting(packet.data, status));
    }
}

/// Counts an ack as sent, and adds the ready ports.
#[inline]
pub(crate) fn finish_ack<P: Platform>(host: &mut impl DeviceHost<P>, ack: Ack) -> Ack {
    host.count(Counter::AcksSent, 1);
    if let Some(counter) = ack.status.sent_counter() {
        host.count(counter, 1);
    }
    if ack.marks != 0 {
        host.count(Counter::AcksSentCnp, 1);
    }
    Ack {
        ports: host.link().ports,
        ..ack
    }
}

#[inline]
pub(crate) fn reply<P: Platform>(cx: &mut Cx<'_, impl Host<P>>, flow: u16, ack: Ack) {
    let header = finish_ack(cx.host, ack).encode(&cx.base(flow), cx.config.settings.framing());
    cx.host.reply(cx.config.settings.ack_dscp, &header, 0..0);
}

fn count_retransmission<P: Platform>(host: &mut impl Host<P>, data: &Data, admission: Admission) {
    let (any, by_timeout) = match admission {
        Admission::New => (Counter::NecessaryRetransmits, Counter::NecessaryTimeouts),
        Admission::Duplicate => (Counter::SpuriousRetransmits, Counter::SpuriousTimeouts),
        Admission::BeyondWindow => return,
    };
    host.count(any, 1);
    if data.timeout {
        host.count(by_timeout, 1);
    }
}
