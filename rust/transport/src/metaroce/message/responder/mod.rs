// SPDX-License-Identifier: GPL-2.0

//! A tag's responder: requests arrive in any order, and take effect in the order of their MSNs.

mod message;
mod paging;
mod receives;
mod responses;
mod send;
mod write;

use crate::{
    metaroce::{
        context::Cx,
        message::{outbound::Position, Incoming, Outcome, Outgoing},
        wire::{Ack, AckStatus, DataKind, Nak, WriteEnd},
    },
    util::{nanos, Ring, US},
    Config, Counter, Event, Host, Nanos, Platform, Serial, Settings, Status, TagConfig,
};
use message::{Kind, Message};
use receives::Receives;
use responses::Responses;
use send::SendLast;
use write::Ambiguous;

/// The messages that a tag tracks at once (5.5).
const CAPACITY: u32 = 2048;

/// An MSN is the low half of its index. The head is the oldest message that is not delivered.
type Messages<P> = Ring<P, Message<P>>;

/// The resources in use by all responders of a connection.
#[derive(Debug, Default)]
pub(crate) struct ResponderUsage {
    /// Counted against the setting `hold_packets`.
    pub(crate) held: u32,
    /// Counted against the setting `responder_reads`.
    pub(crate) responses: u32,
    /// The responders whose peer must get no ack for now.
    pub(crate) withholding: u32,
}

impl Incoming<'_> {
    #[inline]
    fn origin(&self) -> Origin {
        Origin {
            flow: self.flow,
            fsn: self.data.fsn,
            msn: self.data.msn,
            timestamp: self.data.timestamp,
        }
    }

    #[inline]
    fn is_misaligned(&self) -> bool {
        matches!(&self.data.kind, DataKind::Atomic(atomic) if atomic.address % 8 != 0)
    }

    /// Whether no correct peer sends such a packet, whatever came before it (5.5).
    #[inline]
    fn is_forbidden<P: Platform>(&self, cx: &mut Cx<'_, impl Host<P>>) -> bool {
        match &self.data.kind {
            DataKind::Write(_, WriteEnd::Plain | WriteEnd::Later) if self.length == 0 => {
                cx.host.count(Counter::DropZeroLength, 1);
                true
            }
            DataKind::Atomic(atomic) => {
                self.is_misaligned()
                    || atomic.is_extension() && !cx.uses(cx.config.settings.reducing_atomics)
            }
            _ => false,
        }
    }
}

/// Identifies a packet, for the NAK if its message fails later.
#[derive(Clone, Copy, Debug)]
struct Origin {
    flow: u16,
    fsn: Serial,
    msn: Serial,
    timestamp: u32,
}

/// Why a packet is not accepted.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Refusal {
    /// It is answered with a BRNR.
    NoReceive,
    /// It is answered with an HRNR.
    NotReady,
    /// The same, because an on-demand page is missing.
    NotPresent,
    /// It is dropped, and the peer will retransmit it.
    Dropped(Counter),
    /// Its message fails, and its receive with this status.
    Failed(Nak, Option<Status>),
    /// It is an invalid request that ends the whole connection.
    Forbidden,
}

impl Refusal {
    fn invalid() -> Self {
        Self::Failed(Nak::InvalidRequest, None)
    }

    fn access() -> Self {
        Self::Failed(Nak::Access, None)
    }
}

/// The earliest message that has failed.
///
/// Earlier messages are still executed, so that the peer completes them and reports the error on
/// the right one. The tag enters the error state when they are done, or at the deadline.
#[derive(Clone, Copy, Debug)]
struct Failure {
    origin: Origin,
    nak: Nak,
    receive: Option<(u32, Status)>,
    deadline: Nanos,
    reported: bool,
    /// The NAK names this message in place of a later one. The CDMSN must not pass it.
    substitute: bool,
    /// To verbs this is an access violation, although its NAK says invalid request.
    misaligned: bool,
}

/// The responding half of a tag.
pub(crate) struct Responder<P: Platform> {
    tag: u8,
    messages: Messages<P>,
    receives: Receives<P>,
    responses: Responses<P>,
    failure: Option<Failure>,
    closed: bool,
    /// The index of the latest message of which a packet was answered with a BRNR.
    last_refused: Option<u32>,
    send_last: SendLast,
    /// When the oldest message, a send without Send Last, first looked complete.
    end_timer: Option<Nanos>,
    /// The number of writes that track packets placed out of order.
    early: u32,
    mtu_agreed: bool,
    ambiguous: Option<Ambiguous<P>>,
    /// While the peer is kept waiting for a page, when to send it the next RNR-Cancel.
    keepalive: Option<Nanos>,
    /// Whether it counts in [`ResponderUsage::withholding`].
    is_withholding: bool,
}

impl<P: Platform> Responder<P> {
    pub(crate) fn new(config: &TagConfig, settings: &Settings) -> Self {
        let (csn, msn) = Serial::split(config.receive_psn);
        Self {
            tag: config.tag,
            messages: Ring::starting_at(msn.0.into()),
            receives: Receives::new(config, csn),
            responses: Responses::new(),
            failure: None,
            closed: false,
            last_refused: None,
            send_last: if settings.send_last == 0 {
                SendLast::Omitted
            } else {
                SendLast::Unknown
            },
            end_timer: None,
            early: 0,
            mtu_agreed: false,
            ambiguous: None,
            keepalive: None,
            is_withholding: false,
        }
    }

    /// The CDMSN (4.2.4).
    #[inline]
    pub(crate) fn delivered(&self) -> Serial {
        match &self.failure {
            Some(failure) if failure.substitute => failure.origin.msn.previous(),
            _ => self.expected().previous(),
        }
    }

    /// Whether `msn` is in the range of messages that it can take (5.5).
    pub(crate) fn tracks(&self, msn: Serial) -> bool {
        msn.since(self.expected()) < CAPACITY
    }

    pub(crate) fn set_send_last(&mut self, used: bool) {
        self.send_last = if used {
            SendLast::Used
        } else {
            SendLast::Omitted
        };
    }

    /// Whether a send waits to learn if the peer uses Send Last.
    pub(crate) fn awaits_end(&self) -> bool {
        self.end_timer.is_some()
    }

    /// Handles a new packet of a request.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Incoming<'_>,
        usage: &mut ResponderUsage,
    ) -> Result<(), Refusal> {
        let msn = packet.data.msn;
        if self.closed || !self.precedes_failure(msn) {
            return Err(self.nak_after_failure(msn));
        }
        let offset = msn.since(self.expected());
        if offset >= CAPACITY {
            cx.host.count(Counter::DropMsnRange, 1);
            return Err(Refusal::NotReady);
        }
        if offset == 0 && self.deliver_whole_send(cx, packet).is_some() {
            return Ok(());
        }
        let index = self.messages.index(offset);
        let taken = match self.next_whole_write(cx.config, offset, packet) {
            Some(remote) => match self.place_whole_write(cx, remote, packet.offset) {
                Ok(()) => return Ok(()),
                refused => refused,
            },
            None if packet.is_forbidden(cx) => Err(Refusal::Forbidden),
            None => self.take_packet(cx, index, packet, usage),
        };
        if let Err(refusal) = taken {
            let receive = self.messages.get(index).and_then(|message| message.receive);
            match refusal {
                Refusal::Failed(nak, status) => {
                    self.fail(cx, packet.origin(), nak, receive.zip(status))
                }
                Refusal::Forbidden => {
                    self.fail(cx, packet.origin(), Nak::InvalidRequest, None);
                    if let Some(failure) = &mut self.failure {
                        failure.misaligned = packet.is_misaligned();
                    }
                }
                _ => {
                    let refusal = self.postpone(index, refusal);
                    return Err(self.blame_pages(cx, refusal));
                }
            }
            self.nak_after_failure(msn);
            return taken;
        }

        if offset == 0 {
            let failed_before = self.failure.map(|failure| failure.origin.msn);
            self.advance(cx, usage);
            if let Some(failure) = self
                .failure
                .as_mut()
                .filter(|it| Some(it.origin.msn) != failed_before && !cx.peer.confirmed)
            {
                // A fully acknowledged message has failed. A peer without the extensions would
                // complete it once this packet is acknowledged too, unless the NAK came first.
                (failure.origin, failure.substitute) = (packet.origin(), true);
                self.responses.flush(usage);
            }
        } else if self.messages.get(index).is_some_and(|message| {
            message.is_whole(self.send_last) && self.may_overtake(cx, index, message)
        }) {
            self.execute(cx, index)?;
        }
        match self.precedes_failure(msn) {
            true => Ok(()),
            false => Err(self.nak_after_failure(msn)),
        }
    }

    /// Whether it has no response to send and no pending failure.
    #[inline]
    pub(crate) fn is_quiet(&self) -> bool {
        self.backlog() == 0 && self.failure.is_none()
    }

    #[inline]
    pub(crate) fn backlog(&self) -> u32 {
        self.responses.queue.backlog()
    }

    /// The packet of a response to send next.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<Position> {
        self.responses.queue.peek()
    }

    /// Notes that up to `most` packets from [`Responder::peek`] on are sent. Returns how many.
    #[inline]
    pub(crate) fn sent(&mut self, most: u32) -> u32 {
        let packets = self.responses.queue.middle().min(most).max(1);
        self.responses.queue.advance(packets);
        packets
    }

    #[inline]
    pub(crate) fn packet(&self, config: &Config, position: Position) -> Option<Outgoing<'_, P>> {
        self.responses.packet(config, self.tag, position)
    }

    /// Records a response packet's delivery or refusal. Returns false if out of memory.
    #[inline]
    pub(crate) fn settle(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        position: Position,
        outcome: Outcome,
        usage: &mut ResponderUsage,
    ) -> bool {
        let (index, _) = position;
        let Outcome::Delivered(packets) = outcome else {
            if let Outcome::Refused(Some(backoff)) = outcome {
                self.back_off(cx, backoff);
            }
            return self.responses.queue.refuse(cx.host, position);
        };
        if self.responses.queue.deliver(index, packets) {
            let response = self.responses.remove(index, usage);
            if let Some((receive, arrival)) = response.and_then(|response| response.receive) {
                self.receives.finish(cx.host, receive, arrival);
                self.advance(cx, usage);
            }
        }
        true
    }

    /// Whether to wait for the ack of a read's response that can no longer be sent again.
    ///
    /// A program may revoke the memory once the peer says that it has the data, and that can be
    /// long before an ack says so.
    pub(crate) fn awaits_ack<H>(&mut self, cx: &Cx<'_, H>, index: u32) -> bool {
        let limit = cx.now.saturating_add(cx.rto_max().saturating_mul(4));
        let item = self.responses.queue.items.get_mut(index);
        item.is_some_and(|item| cx.now < *item.value.ack_due.get_or_insert(limit))
    }

    /// Fails a read whose memory no longer grants the access.
    pub(crate) fn fail_response<H>(
        &mut self,
        cx: &mut Cx<'_, H>,
        index: u32,
        usage: &mut ResponderUsage,
    ) {
        if let Some(response) = self.responses.remove(index, usage) {
            self.fail(cx, response.origin, Nak::Access, None);
        }
    }

    /// The NAK, and its flow, for a failure that has not been reported yet.
    #[inline]
    pub(crate) fn take_nak(&mut self) -> Option<(u16, Ack)> {
        self.failure
            .as_mut()
            .filter(|failure| !failure.reported)?
            .reported = true;
        self.nak()
    }

    /// The NAK, and its flow, for its failure.
    pub(crate) fn nak(&self) -> Option<(u16, Ack)> {
        let failure = self.failure?;
        let nak = Ack {
            status: AckStatus::Nak(failure.nak),
            tag: self.tag,
            cumulative: failure.origin.fsn,
            max: failure.origin.fsn,
            msn: failure.origin.msn,
            timestamp: failure.origin.timestamp,
            ..Ack::default()
        };
        Some((failure.origin.flow, nak))
    }

    /// Whether a pending failure must now take effect.
    #[inline]
    pub(crate) fn has_failed<H>(&self, cx: &mut Cx<'_, H>) -> bool {
        self.failure.is_some_and(|failure| {
            let drained =
                !self.precedes_failure(self.expected()) && self.responses.queue.items.is_empty();
            drained || cx.is_due(failure.deadline)
        })
    }

    /// Flushes every receive and refuses all further requests. Returns the event for a failure that
    /// no receive reports.
    pub(crate) fn flush(
        &mut self,
        host: &mut impl Host<P>,
        usage: &mut ResponderUsage,
    ) -> Option<Event> {
        for index in self.messages.indices_from(0) {
            self.release_write(index, usage);
        }
        self.messages = Ring::starting_at(self.messages.head());
        self.responses.flush(usage);
        self.receives
            .flush(host, self.failure.and_then(|failure| failure.receive));
        (self.closed, self.end_timer, self.ambiguous) = (true, None, None);
        let failure = self.failure.filter(|failure| failure.receive.is_none())?;
        Some(match failure.nak {
            Nak::Access => Event::Access,
            _ if failure.misaligned => Event::Access,
            _ => Event::InvalidRequest,
        })
    }

    /// Whether the peer waits for an RNR-Cancel. Clears the flag.
    pub(crate) fn take_rnr(&mut self) -> bool {
        self.receives.take_rnr()
    }

    /// The Posted CSN of an RNR-Cancel.
    pub(crate) fn posted(&self, host: &mut impl Host<P>) -> Serial {
        self.receives.posted(host)
    }

    pub(crate) fn timer(&mut self, cx: &mut Cx<'_, impl Host<P>>, usage: &mut ResponderUsage) {
        if self
            .responses
            .backoff_until
            .is_some_and(|until| cx.is_due(until))
        {
            self.end_backoff();
        }
        let wait = if self.send_last == SendLast::Unknown {
            end_wait(cx)
        } else {
            0
        };
        if self
            .end_timer
            .take_if(|since| cx.is_due(since.saturating_add(wait)))
            .is_some()
        {
            // A later message may have shown meanwhile that the peer uses Send Last.
            if self.send_last == SendLast::Unknown {
                self.send_last = SendLast::Omitted;
            }
            self.advance(cx, usage);
        }
    }

    pub(crate) fn shrink(&mut self) {
        self.messages.shrink();
        self.receives.shrink();
        self.responses.shrink();
    }

    #[inline]
    fn expected(&self) -> Serial {
        Serial(self.messages.head() as u16)
    }

    #[inline]
    fn precedes_failure(&self, msn: Serial) -> bool {
        self.failure
            .is_none_or(|failure| msn.before(failure.origin.msn))
    }

    /// Chooses the refusal for a packet that cannot be accepted yet.
    ///
    /// A dropped packet keeps its FSN, and may fill a flow's window or FSN range. If it waits for a
    /// message that got a BRNR, it would block that one's resend, so it gets a BRNR too.
    #[cold]
    fn postpone(&mut self, index: u32, refusal: Refusal) -> Refusal {
        let offset = self.messages.offset(index);
        let pending = self
            .last_refused
            .map(|last| self.messages.offset(last))
            .filter(|last| *last < CAPACITY);
        let waits = matches!(
            refusal,
            Refusal::NotReady | Refusal::Dropped(Counter::DropHoldLimit)
        );
        if refusal != Refusal::NoReceive && !(waits && pending.is_some()) {
            return refusal;
        }
        self.last_refused = Some(self.messages.index(offset.max(pending.unwrap_or(0))));
        Refusal::NoReceive
    }

    /// The NAK for a packet at or after the failed message.
    fn nak_after_failure(&mut self, msn: Serial) -> Refusal {
        let own = self
            .failure
            .as_mut()
            .filter(|failure| failure.origin.msn == msn);
        let nak = own.map_or(Nak::Operational, |failure| {
            failure.reported = true;
            failure.nak
        });
        Refusal::Failed(nak, None)
    }

    /// Delivers fully received messages in MSN order.
    #[inline]
    fn advance(&mut self, cx: &mut Cx<'_, impl Host<P>>, usage: &mut ResponderUsage) {
        while let Some(message) = self.messages.front() {
            if !self.precedes_failure(self.expected()) {
                return;
            }
            if !message.is_whole(self.send_last) {
                if self.send_last == SendLast::Unknown && message.is_whole(SendLast::Omitted) {
                    self.end_timer = Some(cx.now);
                    cx.wake_after(end_wait(cx));
                }
                return;
            }
            let index = self.messages.head();
            let placed = match message.kind {
                Kind::Write(_) => self.finish_write(cx, usage),
                // A read with immediate is not over until the peer has its data (3.4.3).
                Kind::Atomic(_) if self.responses.with_receive != 0 => return,
                _ => Ok(()),
            };
            match placed.and_then(|()| self.execute(cx, index)) {
                Err(Refusal::Failed(nak, status)) => return self.fail_at(cx, index, nak, status),
                Err(Refusal::NotPresent) => return self.stall(cx, usage),
                _ => {}
            }
            self.messages.discard_front();
            self.end_timer = None;
        }
    }

    #[cold]
    fn fail_at<H>(&mut self, cx: &mut Cx<'_, H>, index: u32, nak: Nak, status: Option<Status>) {
        if let Some(message) = self.messages.get(index) {
            self.fail(cx, message.origin, nak, message.receive.zip(status));
        }
    }

    #[cold]
    fn fail<H>(
        &mut self,
        cx: &mut Cx<'_, H>,
        origin: Origin,
        nak: Nak,
        receive: Option<(u32, Status)>,
    ) {
        if self.precedes_failure(origin.msn) {
            self.failure = Some(Failure {
                origin,
                nak,
                receive,
                deadline: cx.wake_after(cx.rto_max().saturating_mul(8)),
                reported: false,
                substitute: false,
                misaligned: false,
            });
        }
    }
}

/// Whether `length` is the payload of a full packet at some MTU.
#[inline]
fn is_mtu(length: u32) -> bool {
    length.is_power_of_two() && (256..=8192).contains(&length)
}

/// How long to wait for more of a send that has filled its buffer. The specification ends it there,
/// so for a peer without the extensions this only covers the rest of a burst.
fn end_wait<H>(cx: &Cx<'_, H>) -> Nanos {
    match cx.peer.seems_plain() {
        true => nanos(cx.config.settings.rto_min_us, US),
        false => cx.rto_max(),
    }
}
