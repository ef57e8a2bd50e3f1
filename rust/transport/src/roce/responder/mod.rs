// SPDX-License-Identifier: GPL-2.0

//! The responder: checks the order of requests, and decides what to say about each.

mod duplicate;
mod execute;
mod responses;

use super::{
    context::Cx,
    wire::{Body, Nak, Packet, RnrTimer, Syndrome, MASK},
};
use crate::{
    util::MS, Class, Counter, Event, Host, Nanos, Platform, Receive, Status, Stop, TagConfig,
};
use duplicate::DuplicateAck;
use execute::{Message, Refusal};
use responses::{Answer, Responses};

/// A requester is told to wait once a page has been missing for this long. Until then the request
/// is only dropped, which uses up none of its `rnr_retry`.
const SLOW_FAULT: Nanos = 100 * MS;

/// The wait that it is asked for then, or if the queue pair has no `min_rnr_timer`.
const DEFAULT_RNR_WAIT: Nanos = 5 * MS;

/// An error that ends the connection.
#[derive(Clone, Copy, Debug)]
struct Failure {
    nak: Nak,
    /// The status of the receive that reports it, or else the event that does.
    report: Result<Status, Event>,
}

pub(super) struct Responder<P: Platform> {
    /// The connection's first PSN, and the one to execute next.
    first: u32,
    expected: u32,
    /// The number of messages executed.
    msn: u32,
    /// The message that has begun and not ended.
    message: Option<Message>,
    /// The receive for that message or for the next.
    receive: Option<(Receive, P::Buffer)>,
    shared_receives: bool,
    responses: Responses<P>,

    /// The latest PSN of a send or a write. An ack never names a read's: rxe would take it for
    /// the response.
    ackable: u32,
    /// Whether that is news to the requester, and whether it has asked.
    unacknowledged: bool,
    ack_due: bool,
    duplicate: DuplicateAck,
    /// A NAK for `expected` that is to be sent.
    nak_due: Option<Syndrome>,
    /// `expected` was refused or missed, and nothing is said about later PSNs until it comes.
    out_of_sequence: bool,
    /// Since when `expected` has waited for an on-demand page.
    fault_since: Option<Nanos>,
    /// It was dropped for that without a NAK, and is to be asked for when the page is there.
    nak_deferred: bool,
    failure: Option<Failure>,
    /// Whether any request has come.
    established: bool,
}

impl<P: Platform> Responder<P> {
    pub(super) fn new(tag: &TagConfig) -> Self {
        Self {
            first: tag.receive_psn,
            expected: tag.receive_psn,
            msn: 0,
            message: None,
            receive: None,
            shared_receives: tag.shared_receives,
            responses: Responses::new(),
            ackable: tag.receive_psn.wrapping_sub(1),
            unacknowledged: false,
            ack_due: false,
            duplicate: DuplicateAck::default(),
            nak_due: None,
            out_of_sequence: false,
            fault_since: None,
            nak_deferred: false,
            failure: None,
            established: false,
        }
    }

    /// Takes in a request.
    #[inline]
    pub(super) fn receive(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Packet) {
        if !core::mem::replace(&mut self.established, true) {
            cx.host.established();
        }
        let ahead = packet.bth.psn.wrapping_sub(self.expected) & MASK;
        // An earlier read should not see what this request does, though only a fence promises so.
        if ahead == 0 && self.has_responses() && !matches!(packet.body, Body::Read(_)) {
            self.respond(cx);
        }
        if self.failure.is_some() {
            cx.host.count(Counter::DropNoQp, 1);
        } else if !cx.config.reliable {
            self.receive_unreliable(cx, packet, ahead == 0);
        } else if ahead == 0 {
            (self.out_of_sequence, self.nak_deferred, self.nak_due) = (false, false, None);
            match self.execute(cx, packet) {
                Ok(()) => self.fault_since = None,
                Err(refusal) => self.refuse(cx, refusal),
            }
        } else if ahead <= MASK / 2 {
            cx.host.count(Counter::OutOfSequence, 1);
            if !core::mem::replace(&mut self.out_of_sequence, true) {
                self.nak_due = Some(Syndrome::Sequence);
            }
        } else {
            self.receive_duplicate(cx, packet, ahead.wrapping_neg() & MASK);
        }
    }

    pub(super) fn timer<H>(&mut self, cx: &mut Cx<'_, H>) {
        self.duplicate.timer(cx);
    }

    pub(super) fn pages_present(&mut self) {
        self.responses.resume();
        if core::mem::take(&mut self.nak_deferred) && self.failure.is_none() {
            self.nak_due = Some(Syndrome::Sequence);
        }
    }

    #[inline]
    pub(super) fn has_responses(&self) -> bool {
        !self.responses.is_empty()
    }

    /// Whether it has nothing to send, and has not failed.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        !(self.is_ack_due() || self.has_responses() || self.failure.is_some())
    }

    #[inline]
    fn is_ack_due(&self) -> bool {
        self.ack_due || self.duplicate.is_due() || self.nak_due.is_some()
    }

    #[inline]
    fn cancel_acks(&mut self) {
        (self.ack_due, self.unacknowledged) = (false, false);
        self.duplicate.cancel();
    }

    /// Sends the responses that the rate and the budget allow.
    #[inline]
    pub(super) fn respond(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> Stop {
        if !self.has_responses() {
            return Stop::Idle;
        }
        self.responses.transmit(cx).unwrap_or_else(|psn| {
            self.expected = psn;
            self.cancel_acks();
            self.fail(Failure::ACCESS);
            Stop::Idle
        })
    }

    /// Sends the ack and the NAK that are due, unless they would overtake a response.
    #[inline]
    pub(super) fn acknowledge(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        if !self.is_ack_due() || self.has_responses() || !cx.config.reliable {
            return;
        }
        let duplicate = self.duplicate.take();
        // A NAK implies this ack. But after one sequence error, rxe ignores more until it has an ack.
        if core::mem::take(&mut self.ack_due) | core::mem::take(&mut self.unacknowledged) {
            self.send_ack(cx, self.ackable, Syndrome::Ack);
        } else if let Some(psn) = duplicate {
            self.send_ack(cx, psn, Syndrome::Ack);
        }
        if let Some(syndrome) = self.nak_due.take() {
            self.send_ack(cx, self.expected, syndrome);
        }
    }

    /// Whether a request has failed, and all before it are answered.
    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some() && !self.has_responses()
    }

    /// Takes in a packet in the error state. If it is a retry, the NAK must have been lost.
    #[cold]
    pub(super) fn repeat_nak(&mut self, packet: &Packet) {
        let is_request = !matches!(
            packet.body,
            Body::Ack(..) | Body::Response(..) | Body::AtomicAck(..) | Body::Cnp
        );
        if is_request && self.expected.wrapping_sub(packet.bth.psn) & MASK <= MASK / 2 {
            self.nak_due = self.failure.map(|it| Syndrome::Nak(it.nak));
        }
    }

    /// Gives back its receive, and returns the event to raise.
    pub(super) fn close(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> Option<Event> {
        self.acknowledge(cx);
        self.responses = Responses::new();
        self.cancel_acks();
        (self.nak_due, self.nak_deferred) = (None, false);
        let report = self.failure.map(|it| it.report);
        let status = report.and_then(Result::ok).unwrap_or(Status::Flushed);
        self.complete_receive(cx, Err(status));
        report?.err()
    }

    pub(super) fn shrink(&mut self) {
        self.responses.shrink();
    }

    /// On UC a message may begin at any PSN, and one that lacks a packet is dropped.
    #[inline]
    fn receive_unreliable(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Packet,
        is_expected: bool,
    ) {
        let begins = matches!(packet.body, Body::Send(at, _) | Body::Write(at, ..) if at.first);
        if begins || !is_expected {
            let is_cut_short = self.message.take().is_some() && begins;
            if is_cut_short {
                cx.host.count(Counter::DropUcSequence, 1);
            }
        }
        if !begins && self.message.is_none() {
            return cx.host.count(Counter::DropUcSequence, 1);
        }
        self.expected = packet.bth.psn;
        let Err(refusal) = self.execute(cx, packet) else {
            return;
        };
        self.message = None;
        let counter = match refusal {
            Refusal::NoReceive => Counter::DropUcNoReceive,
            Refusal::NotPresent => Counter::DropUcNotPresent,
            Refusal::NoMemory => Counter::DropNoMemory,
            // That is this end's own error.
            Refusal::Failed(failure) if failure.nak == Nak::Operational => {
                return self.fail(failure)
            }
            Refusal::Failed(failure) => {
                // A receive that is too short must not keep those of a shared queue from it.
                if self.shared_receives && failure.report == Ok(Status::LocalLength) {
                    self.complete_receive(cx, Err(Status::RemoteInvalidRequest));
                }
                Counter::DropUcInvalid
            }
        };
        cx.host.count(counter, 1);
    }

    /// Answers again a request whose PSN lies `behind` the expected one.
    #[cold]
    fn receive_duplicate(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Packet, behind: u32) {
        cx.host.count(Counter::Duplicates, 1);
        let psn = self.expected.wrapping_sub(behind);
        let answer = match packet.body {
            Body::Send(..) | Body::Write(..) => {
                if behind > self.expected.wrapping_sub(self.first) {
                    // It was never executed, so an ack of its own PSN would report a false success.
                    self.ack_due = true;
                } else if self.expected.wrapping_sub(self.ackable) <= behind {
                    self.duplicate.receive(cx, psn, self.expected);
                }
                None
            }
            Body::Read(range) if cx.config.packets(range.length) <= behind => {
                execute::check_read(cx, &range)
                    .ok()
                    .map(|()| Answer::Read(range))
            }
            Body::Atomic(_) => self.responses.old_value(psn).map(Answer::Atomic),
            Body::AtomicWrite(_) | Body::Flush { .. } => Some(Answer::EMPTY),
            _ => None,
        };
        if let Some(answer) = answer {
            self.duplicate.cancel();
            self.responses.repeat(cx, psn, self.msn, answer);
        }
        // Nothing may overtake a response that waits for a page, so the retries would run out.
        if let Some((stuck, since)) = self.responses.fault() {
            let is_before = self.expected.wrapping_sub(stuck) < behind;
            let is_asked = psn == stuck || is_before && packet.bth.ack_request;
            if is_asked && cx.now.saturating_sub(since) >= SLOW_FAULT {
                let timer = RnrTimer::at_least(DEFAULT_RNR_WAIT);
                self.send_ack(cx, stuck, Syndrome::Rnr(timer));
            }
        }
    }

    #[cold]
    fn refuse(&mut self, cx: &mut Cx<'_, impl Host<P>>, refusal: Refusal) {
        let fault_since = self.fault_since.take();
        let wait = match refusal {
            Refusal::Failed(failure) => return self.fail(failure),
            // It is as good as lost, and the next request draws a NAK.
            Refusal::NoMemory => return cx.host.count(Counter::DropNoMemory, 1),
            Refusal::NoReceive => {
                cx.host.count(Counter::OutOfBuffer, 1);
                Some(cx.config.rnr_timer.unwrap_or(DEFAULT_RNR_WAIT))
            }
            Refusal::NotPresent => {
                cx.host.count(Counter::DropNotPresent, 1);
                let since = *self.fault_since.insert(fault_since.unwrap_or(cx.now));
                (cx.now.saturating_sub(since) >= SLOW_FAULT).then_some(DEFAULT_RNR_WAIT)
            }
        };
        (self.out_of_sequence, self.nak_deferred) = (true, wait.is_none());
        self.nak_due = wait.map(|wait| Syndrome::Rnr(RnrTimer::at_least(wait)));
    }

    #[cold]
    fn fail(&mut self, failure: Failure) {
        (self.failure, self.nak_due) = (Some(failure), Some(Syndrome::Nak(failure.nak)));
    }

    #[inline]
    fn send_ack(&self, cx: &mut Cx<'_, impl Host<P>>, psn: u32, syndrome: Syndrome) {
        // In the class for acks it could overtake a response, which would then seem lost.
        cx.send_header(Class::Data, &cx.bth(psn), &Body::Ack(syndrome, self.msn));
        cx.host.count(Counter::AcksSent, 1);
        match syndrome {
            Syndrome::Nak(Nak::InvalidRequest) => cx.host.count(Counter::NakInvalidSent, 1),
            Syndrome::Nak(Nak::Access) => cx.host.count(Counter::NakAccessSent, 1),
            Syndrome::Nak(_) => cx.host.count(Counter::NakOperationalSent, 1),
            Syndrome::Ack | Syndrome::Rnr(_) | Syndrome::Sequence => {}
        }
    }
}
