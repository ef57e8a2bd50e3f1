// SPDX-License-Identifier: GPL-2.0

//! Checks and executes the request that has the expected PSN.

use super::{responses::Answer, Failure, Responder};
use crate::{
    roce::{
        context::Cx,
        wire::{Body, Nak, Packet, Position},
    },
    Access, Arrival, ArrivalKind, Atomic, Counter, Event, Fault, Host, Platform, Reth, Source,
    Status, Target, Trailer,
};

/// The length of the longest message.
const MAX_MESSAGE: u32 = 1 << 31;

/// The size of what an atomic acts on.
const WORD: u32 = 8;

/// A message of several packets, and how many of its bytes are placed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Message {
    Send(u32),
    Write(Reth, u32),
}

/// Why a request was not executed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Refusal {
    NoReceive,
    NoMemory,
    NotPresent,
    Failed(Failure),
}

impl Failure {
    const INVALID: Self = Self::new(Nak::InvalidRequest, Err(Event::InvalidRequest));
    const MISALIGNED: Self = Self::new(Nak::InvalidRequest, Err(Event::Access));
    pub(super) const ACCESS: Self = Self::new(Nak::Access, Err(Event::Access));
    const RECEIVE_ACCESS: Self = Self::new(Nak::Access, Ok(Status::LocalAccess));
    const RECEIVE_LENGTH: Self = Self::new(Nak::InvalidRequest, Ok(Status::LocalLength));
    const RECEIVE_PROTECTION: Self = Self::new(Nak::Operational, Ok(Status::LocalProtection));

    const fn new(nak: Nak, report: Result<Status, Event>) -> Self {
        Self { nak, report }
    }

    /// Fails with this unless `condition` holds.
    #[inline]
    fn unless(self, condition: bool) -> Result<(), Refusal> {
        condition.then_some(()).ok_or(Refusal::Failed(self))
    }

    /// Fails with this if memory has denied an access.
    #[inline]
    fn if_denied<T>(self, outcome: Result<T, Fault>) -> Result<T, Refusal> {
        outcome.map_err(|fault| match fault {
            Fault::Denied => Refusal::Failed(self),
            Fault::NotPresent => Refusal::NotPresent,
        })
    }
}

/// Whether the key of `range` grants `access`. Its pages need not be present yet.
#[inline]
fn grants<P: Platform>(cx: &mut Cx<'_, impl Host<P>>, range: &Reth, access: Access) -> bool {
    cx.host.check(cx.tag, range, access) != Err(Fault::Denied)
}

/// Checks a read. An empty one needs no key.
#[inline]
pub(super) fn check_read<P: Platform>(
    cx: &mut Cx<'_, impl Host<P>>,
    range: &Reth,
) -> Result<(), Refusal> {
    let is_enabled = cx.host.permits(Access::Read) && cx.config.max_dest_reads != 0;
    Failure::INVALID.unless(is_enabled && range.length <= MAX_MESSAGE)?;
    Failure::ACCESS.unless(range.length == 0 || grants(cx, range, Access::Read))
}

/// Checks an atomic or an atomic write.
#[inline]
fn check_word<P: Platform>(
    cx: &mut Cx<'_, impl Host<P>>,
    range: &Reth,
    access: Access,
) -> Result<(), Refusal> {
    let is_enabled = cx.host.permits(access) && cx.config.max_dest_reads != 0;
    Failure::INVALID.unless(is_enabled && range.length == WORD)?;
    Failure::MISALIGNED.unless(range.address % 8 == 0)?;
    Failure::ACCESS.unless(grants(cx, range, access))
}

/// Whether a packet `at` this place in its message may carry `length` bytes.
#[inline]
fn fits_mtu(at: Position, length: u32, mtu: u32) -> bool {
    match at.last {
        true => length <= mtu && (at.first || length != 0),
        false => length == mtu,
    }
}

/// Places the current packet at `target`. If it is a middle one, as many of those that follow as
/// fit in `room` bytes may go with it. Returns the packets placed, and whether any asked for an ack.
#[inline]
fn place<'t, P: Platform>(
    cx: &mut Cx<'_, impl Host<P>>,
    packet: &Packet,
    at: Position,
    (target, room): (impl Fn() -> Target<'t, P>, u32),
) -> Result<(u32, bool), Fault> {
    if at == Position::MIDDLE {
        let most = cx.config.whole_packets(room.into());
        if let run @ (1.., _) = cx.place_run(packet, target(), most) {
            return Ok(run);
        }
    }
    if packet.length != 0 {
        let source = Source::Packet(packet.offset);
        cx.host.place(cx.tag, source, target(), packet.length)?;
    }
    Ok((1, packet.bth.ack_request))
}

impl<P: Platform> Responder<P> {
    /// Executes `packet`. If it is refused, it may be tried again.
    #[inline]
    pub(super) fn execute(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Packet,
    ) -> Result<(), Refusal> {
        let (packets, ack_request) = match (packet.body, self.message) {
            (Body::Send(at, trailer), None) if at.first => self.send(cx, packet, at, 0, trailer),
            (Body::Send(at, trailer), Some(Message::Send(offset))) if !at.first => {
                self.send(cx, packet, at, offset, trailer)
            }
            (Body::Write(at, range, immediate), None) if at.first => {
                self.write(cx, packet, at, (range, 0), immediate)
            }
            (Body::Write(at, _, immediate), Some(Message::Write(range, offset))) if !at.first => {
                self.write(cx, packet, at, (range, offset), immediate)
            }
            (_, None) => return self.answer(cx, packet),
            (_, Some(_)) => Err(Refusal::Failed(Failure::INVALID)),
        }?;
        cx.host.count(Counter::DataReceived, packets);
        self.expected = self.expected.wrapping_add(packets);
        self.msn = self.msn.wrapping_add(self.message.is_none().into());
        (self.ackable, self.unacknowledged) = (self.expected.wrapping_sub(1), true);
        self.ack_due |= ack_request;
        Ok(())
    }

    /// Gives back the receive, if there is one.
    #[inline]
    pub(super) fn complete_receive(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        outcome: Result<Arrival, Status>,
    ) {
        if let Some((_, buffer)) = self.receive.take() {
            cx.host.complete_receive(cx.tag, buffer, outcome);
        }
    }

    /// The receive for the current message, and its length.
    #[inline]
    fn claim_receive(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
    ) -> Result<(&P::Buffer, u32), Refusal> {
        if self.receive.is_none() {
            self.receive = cx.host.next_receive(cx.tag);
        }
        let (receive, buffer) = self.receive.as_ref().ok_or(Refusal::NoReceive)?;
        Ok((buffer, receive.length))
    }

    #[inline]
    fn send(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Packet,
        at: Position,
        offset: u32,
        trailer: Trailer,
    ) -> Result<(u32, bool), Refusal> {
        let (buffer, size) = self.claim_receive(cx)?;
        let room = size.saturating_sub(offset);
        let fits = fits_mtu(at, packet.length, cx.config.mtu) && packet.length <= room;
        Failure::RECEIVE_LENGTH.unless(fits)?;
        let placed = place(cx, packet, at, (|| Target::Buffer(buffer, offset), room));
        let (packets, ack_request) = Failure::RECEIVE_PROTECTION.if_denied(placed)?;
        if let Trailer::Invalidate(key) = trailer {
            Failure::RECEIVE_ACCESS.if_denied(cx.host.invalidate(cx.tag, key))?;
        }
        let length = offset.saturating_add(packet.length.saturating_mul(packets));
        self.message = (!at.last).then_some(Message::Send(length));
        if at.last {
            let arrival = Arrival {
                kind: ArrivalKind::Send,
                length,
                trailer,
                solicited: packet.bth.solicited,
            };
            self.complete_receive(cx, Ok(arrival));
        }
        Ok((packets, ack_request))
    }

    #[inline]
    fn write(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Packet,
        at: Position,
        (range, offset): (Reth, u32),
        immediate: Option<u32>,
    ) -> Result<(u32, bool), Refusal> {
        let left = range.length.saturating_sub(offset);
        let fits = fits_mtu(at, packet.length, cx.config.mtu)
            && packet.length <= left
            && at.last == (packet.length == left)
            && range.length <= MAX_MESSAGE;
        Failure::INVALID.unless(fits && cx.host.permits(Access::Write))?;
        let denied = match immediate {
            Some(_) => self.claim_receive(cx).and(Ok(Failure::RECEIVE_ACCESS))?,
            None => Failure::ACCESS,
        };
        // Placing checks a packet's own part, which for a lone packet is all.
        denied.unless(at != Position::FIRST || grants(cx, &range, Access::Write))?;
        let target = || Target::Remote {
            key: range.key,
            address: range.address.wrapping_add(offset.into()),
        };
        let placed = place(cx, packet, at, (target, left.saturating_sub(1)));
        let (packets, ack_request) = denied.if_denied(placed)?;
        let offset = offset.saturating_add(packet.length.saturating_mul(packets));
        self.message = (!at.last).then_some(Message::Write(range, offset));
        if let Some(immediate) = immediate {
            let arrival = Arrival {
                kind: ArrivalKind::Write,
                length: range.length,
                trailer: Trailer::Immediate(immediate),
                solicited: packet.bth.solicited,
            };
            self.complete_receive(cx, Ok(arrival));
        }
        Ok((packets, ack_request))
    }

    /// Executes a request that has a response, and queues that.
    fn answer(&mut self, cx: &mut Cx<'_, impl Host<P>>, packet: &Packet) -> Result<(), Refusal> {
        if !self.responses.reserve(cx.host) {
            return Err(Refusal::NoMemory);
        }
        let answer = match (packet.body, packet.length) {
            (Body::Read(range), 0) => check_read(cx, &range).and(Ok(Answer::Read(range)))?,
            (Body::Atomic(atomic), 0) => Answer::Atomic(self.atomic(cx, &atomic)?),
            (Body::AtomicWrite(range @ Reth { address, key, .. }), WORD) => {
                check_word(cx, &range, Access::Write)?;
                let target = || Target::Remote { key, address };
                Failure::ACCESS.if_denied(place(cx, packet, Position::ONLY, (target, WORD)))?;
                Answer::EMPTY
            }
            // Every earlier write is visible already, and no memory is persistent.
            (Body::Flush { range, persistent }, 0) => {
                Failure::INVALID.unless(cx.host.permits(Access::Flush))?;
                Failure::ACCESS.unless(!persistent && grants(cx, &range, Access::Flush))?;
                Answer::EMPTY
            }
            _ => return Err(Refusal::Failed(Failure::INVALID)),
        };
        cx.host.count(Counter::DataReceived, 1);
        self.msn = self.msn.wrapping_add(1);
        if let Body::Read(_) = packet.body {
            self.duplicate.read_executed(self.expected);
        }
        self.responses.push(self.expected, self.msn, answer);
        self.expected = self.expected.wrapping_add(answer.packets(cx.config));
        // The response acknowledges all that precedes it.
        self.cancel_acks();
        Ok(())
    }

    fn atomic(&mut self, cx: &mut Cx<'_, impl Host<P>>, atomic: &Atomic) -> Result<u64, Refusal> {
        let range = Reth {
            address: atomic.address,
            key: atomic.key,
            length: WORD,
        };
        check_word(cx, &range, Access::Atomic)?;
        if !self.responses.reserve_old_value(cx.host) {
            return Err(Refusal::NoMemory);
        }
        let old = Failure::ACCESS.if_denied(cx.host.atomic(cx.tag, atomic))?;
        self.responses.keep_old_value(self.expected, old);
        Ok(old)
    }
}
