// SPDX-License-Identifier: GPL-2.0

//! The reliability layer of the receiving side: which packets are new, and the acks (4.2.2, 5.5).

use crate::{
    context::Cx,
    device::Membership,
    flow::{Admission, ReceiveFlow},
    responder::{Incoming, Refusal},
    ring::lengthen,
    tags::Tags,
    wire::{Ack, AckStatus, Backoff, Data, Nak},
    Counter, Host, Platform, Serial,
};

/// The most congestion marks that an ack can report (8.5.1).
const MAX_MARKS: u8 = 15;

/// The ack that the packets of the current batch will share.
#[derive(Clone, Copy, Debug)]
struct Pending {
    flow: u16,
    tag: u8,
    /// The CDMSN to report if there is no such tag.
    msn: Serial,
    timestamp: u32,
    marks: u8,
    required: bool,
}

/// A packet that others may follow: a full one that arrived in order, at its first attempt.
///
/// Most of a burst are its [successors](crate::wire::Successor). The checks that it has passed hold
/// for them too, so they need only be placed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lead {
    flow: u16,
    timestamp: u32,
    /// Whether its sender has more to send.
    has_more: bool,
    pub(crate) tag: u8,
    pub(crate) response: bool,
    pub(crate) msn: Serial,
    /// The POSN of its successor.
    pub(crate) next: u32,
}

/// The successors of a packet that a host has placed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Followers {
    packets: u32,
    ack_request: bool,
}

impl Followers {
    /// Counts one more, which has this A bit.
    #[inline]
    pub fn add(&mut self, ack_request: bool) {
        self.packets = self.packets.wrapping_add(1);
        self.ack_request |= ack_request;
    }

    /// How many there are.
    #[inline]
    pub fn packets(&self) -> u32 {
        self.packets
    }
}

pub(crate) struct Receiver<P: Platform> {
    flows: P::Array<ReceiveFlow>,
    pending: Option<Pending>,
    membership: Membership,
    /// The latest packet, if others may follow it. Its tag or its message may have failed since.
    pub(crate) lead: Option<Lead>,
}

impl<P: Platform> Receiver<P> {
    pub(crate) fn new() -> Self {
        Self {
            flows: Default::default(),
            pending: None,
            membership: Membership::default(),
            lead: None,
        }
    }

    /// Takes in a data packet. Returns why it was not accepted, if it was not.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &mut Tags<P>,
        packet: &Incoming<'_>,
        marked: bool,
    ) -> Result<(), Refusal> {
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
        let admission = flow.admit(data);
        let (outcome, notable) = match admission {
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
                (outcome, !in_order || delivered(tags) != before)
            }
            Admission::Duplicate => (Err(Refusal::Dropped(Counter::Duplicates)), true),
            Admission::BeyondWindow => (Err(Refusal::Dropped(Counter::DropFsnRange)), true),
        };
        if data.retransmission {
            count_retransmission(cx.host, data, admission);
        }

        match outcome {
            Ok(()) => {
                cx.host.count(Counter::DataReceived, 1);
                self.membership
                    .observe(cx.host.device(), cx.now, data.rate != 0);
                self.note(cx, tags, packet, marked, notable);
            }
            Err(Refusal::NoReceive) => self.note(cx, tags, packet, marked, true),
            Err(Refusal::Dropped(counter)) => {
                cx.host.count(counter, 1);
                if admission != Admission::New {
                    self.note(cx, tags, packet, false, true);
                }
            }
            Err(Refusal::NotReady) => {
                let backoff = Backoff::new(cx.config.settings.hrnr_backoff);
                self.reject(cx, tags, packet, AckStatus::Hrnr(backoff));
            }
            Err(Refusal::Failed(nak, _)) => self.reject(cx, tags, packet, AckStatus::Nak(nak)),
            Err(Refusal::Forbidden) => {
                self.reject(cx, tags, packet, AckStatus::Nak(Nak::InvalidRequest))
            }
        }
        let is_plain = !(notable || marked || data.retransmission) && data.kind.may_continue();
        if outcome.is_ok() && is_plain && packet.length == cx.config.mtu {
            self.lead = Some(Lead {
                flow: packet.flow,
                timestamp: data.timestamp,
                has_more: data.rate != 0,
                tag: data.tag,
                response: data.kind.is_response(),
                msn: data.msn,
                next: u32::from(data.posn).wrapping_add(1),
            });
        }
        outcome
    }

    /// Adds the followers of `lead` to its flow, and to the pending ack. The last is the next lead.
    #[inline]
    pub(crate) fn followed(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        lead: Lead,
        followers: Followers,
    ) {
        if let Some(flow) = self.flows.get_mut(usize::from(lead.flow)) {
            flow.accept_next(followers.packets);
        }
        cx.host.count(Counter::DataReceived, followers.packets);
        self.membership
            .observe(cx.host.device(), cx.now, lead.has_more);
        let pending = self.pending.get_or_insert(Pending {
            flow: lead.flow,
            tag: lead.tag,
            msn: lead.msn.previous(),
            timestamp: lead.timestamp,
            marks: 0,
            required: false,
        });
        pending.required |= followers.ack_request;
        self.lead = Some(Lead {
            next: lead.next.wrapping_add(followers.packets),
            ..lead
        });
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

    /// Sends the pending ack, if one of its packets requires it.
    #[inline]
    pub(crate) fn flush(&mut self, cx: &mut Cx<'_, impl Host<P>>, tags: &Tags<P>) {
        let Some(pending) = self.pending.take().filter(|pending| pending.required) else {
            return;
        };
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
        reply(cx, pending.flow, ack);
    }

    /// The rate hint for the peer (6.3.1).
    #[inline]
    pub(crate) fn rate(&self, cx: &mut Cx<'_, impl Host<P>>) -> u16 {
        let settings = &cx.config.settings;
        if settings.rate_hints == 0 {
            return 0;
        }
        let share = self
            .membership
            .share(cx.host.device(), cx.now, cx.host.link().gbps);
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
            .report(cx.config.brnr_backoff())
    }

    /// Adds a packet to the pending ack.
    #[inline]
    fn note(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        tags: &Tags<P>,
        packet: &Incoming<'_>,
        marked: bool,
        notable: bool,
    ) {
        let (marks, required) = self
            .pending
            .map_or((0, false), |old| (old.marks, old.required));
        let marks = marks.saturating_add(marked.into());
        self.pending = Some(Pending {
            flow: packet.flow,
            tag: packet.data.tag,
            msn: packet.data.msn.previous(),
            timestamp: packet.data.timestamp,
            marks,
            required: required || notable || marked || packet.data.ack_request,
        });
        if marked {
            cx.host.count(Counter::CeReceived, 1);
            if marks >= MAX_MARKS {
                self.flush(cx, tags);
            }
        }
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
pub(crate) fn stamp<P: Platform>(host: &mut impl Host<P>, ack: Ack) -> Ack {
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
fn reply<P: Platform>(cx: &mut Cx<'_, impl Host<P>>, flow: u16, ack: Ack) {
    let header = stamp(cx.host, ack).encode(&cx.base(flow), cx.config.settings.framing());
    cx.host.reply(&header);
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
