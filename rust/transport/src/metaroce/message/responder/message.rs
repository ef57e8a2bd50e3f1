// SPDX-License-Identifier: GPL-2.0

//! An incoming request: its checks, its packets, and its in-order execution (3.4, 5.5).

use super::{
    responses::{Response, ResponseData},
    send::{Send, SendLast},
    write::Write,
    Origin, Refusal, Responder, ResponderUsage,
};
use crate::{
    metaroce::{
        context::Cx,
        message::{Expected, Incoming, EMPTY_WRITE},
        wire::{DataKind, Nak, WriteEnd, MAX_PACKETS},
    },
    Access, Arrival, ArrivalKind, Atomic, Config, Counter, Host, Location, Platform, Reth, Status,
    Target, Trailer,
};

pub(super) enum Kind<P: Platform> {
    Send(Send),
    Write(Write<P>),
    Read(Reth, Option<u32>),
    Atomic(Atomic),
    /// It was executed out of order.
    Done,
}

pub(super) struct Message<P: Platform> {
    pub(super) kind: Kind<P>,
    pub(super) origin: Origin,
    pub(super) arrived: u32,
    /// The index of its receive.
    pub(super) receive: Option<u32>,
    solicited: bool,
}

impl<P: Platform> Message<P> {
    #[inline]
    pub(super) fn is_whole(&self, send_last: SendLast) -> bool {
        match &self.kind {
            Kind::Send(send) => send.is_whole(self.arrived, send_last),
            Kind::Write(write) => self.arrived >= write.packets,
            Kind::Read(..) | Kind::Atomic(_) | Kind::Done => true,
        }
    }

    /// What its receive completes with.
    #[inline]
    fn arrival(&self) -> Option<(u32, Arrival)> {
        let receive = self.receive?;
        let (kind, remote, immediate) = match &self.kind {
            Kind::Send(send) => return Some((receive, send.arrival(self.solicited))),
            Kind::Write(write) => (ArrivalKind::Write, &write.remote, write.immediate),
            Kind::Read(remote, immediate) => (ArrivalKind::Read, remote, *immediate),
            Kind::Atomic(_) | Kind::Done => return None,
        };
        let arrival = Arrival {
            kind,
            length: remote.length,
            trailer: immediate.map_or(Trailer::None, Trailer::Immediate),
            solicited: self.solicited,
        };
        Some((receive, arrival))
    }
}

impl<P: Platform> Responder<P> {
    /// Handles a packet of the message with this index.
    #[inline]
    pub(super) fn take_packet(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        index: u32,
        packet: &Incoming<'_>,
        usage: &mut ResponderUsage,
    ) -> Result<(), Refusal> {
        let data = packet.data;
        let first = self.messages.get(index).is_none();
        if first {
            self.admit(cx, index, packet, usage)?;
        }
        let message = self.messages.get_mut(index).ok_or(Refusal::invalid())?;
        message.origin = packet.origin();
        match (&mut message.kind, data.kind) {
            (Kind::Send(send), DataKind::Send(last)) => {
                let wqe = message.receive.and_then(|index| self.receives.get(index));
                send.place(
                    cx,
                    wqe.ok_or(Refusal::invalid())?,
                    packet,
                    last,
                    &mut self.send_last,
                )?;
            }
            (Kind::Write(write), DataKind::Write(remote, end))
                if write.remote == remote
                    && message.receive.is_none() == (end == WriteEnd::Plain) =>
            {
                self.write(cx, index, packet, end, usage)?;
            }
            (Kind::Read(..) | Kind::Atomic(_), _) if first => {}
            _ => return Err(Refusal::invalid()),
        }
        if let Some(message) = self.messages.get_mut(index) {
            message.arrived = message.arrived.saturating_add(1);
            message.solicited |= data.solicited;
        }
        Ok(())
    }

    /// See `Tags::place_predicted`.
    #[inline]
    pub(crate) fn place_predicted(
        &mut self,
        config: &Config,
        expected: &Expected,
        place: impl FnOnce(Target<'_, P>, u32) -> u32,
    ) -> Option<()> {
        let index = self.messages.index(expected.msn.since(self.expected()));
        let message = self.messages.get_mut(index)?;
        let packets = match &mut message.kind {
            _ if self.failure.is_some() => return None,
            Kind::Send(send) => {
                let wqe = self.receives.get(message.receive?)?;
                send.place_predicted(config, wqe, (expected.posn, message.arrived), place)
            }
            // Only if no other write has placed bytes early, as those must not be overwritten.
            Kind::Write(write) if self.mtu_agreed && self.early == write.is_early().into() => {
                write.place_predicted(config, (expected.posn, message.arrived), place)
            }
            _ => return None,
        };
        message.arrived = message.arrived.saturating_add(packets);
        Some(())
    }

    /// Whether a fully received message may execute before earlier ones.
    #[inline]
    pub(super) fn may_overtake<H>(&self, cx: &Cx<'_, H>, index: u32, message: &Message<P>) -> bool {
        let unordered = message
            .receive
            .is_some_and(|index| self.receives.is_unordered(index));
        match &message.kind {
            // An empty read confirms that all earlier messages arrived.
            Kind::Read(remote, None) => !cx.config.ordered_placement && remote.length != 0,
            // A write after a maximum-length one may be a segment of the same request.
            Kind::Write(write) => {
                let previous = self.messages.get(index.wrapping_sub(1)).map(|it| &it.kind);
                let continues =
                    matches!(previous, Some(Kind::Write(it)) if it.packets == MAX_PACKETS);
                unordered && !write.is_holding() && !continues
            }
            Kind::Send(send) => {
                unordered && !matches!(send.arrival(false).trailer, Trailer::Invalidate(_))
            }
            Kind::Read(..) | Kind::Atomic(_) | Kind::Done => false,
        }
    }

    /// Executes a fully received message, whose packets have been placed.
    #[inline]
    pub(super) fn execute(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        index: u32,
    ) -> Result<(), Refusal> {
        let message = self.messages.get_mut(index).ok_or(Refusal::invalid())?;
        let receive = message.arrival();
        let answer = match (&message.kind, receive) {
            (Kind::Read(remote, _), _) => Some(ResponseData::Read(*remote)),
            (Kind::Atomic(atomic), _) => {
                let old = cx
                    .host
                    .atomic(self.tag, atomic)
                    .map_err(|fault| Refusal::access().or_not_present(fault))?;
                Some(ResponseData::Atomic(old))
            }
            (_, Some((index, arrival))) => {
                if let Trailer::Invalidate(key) = arrival.trailer {
                    let refused = Refusal::Failed(Nak::Access, Some(Status::LocalAccess));
                    cx.host.invalidate(self.tag, key).map_err(|_| refused)?;
                }
                self.receives.finish(cx.host, index, arrival);
                None
            }
            (_, None) => None,
        };
        message.receive = None;
        if let Some(answer) = answer {
            message.kind = Kind::Done;
            let origin = message.origin;
            self.responses.push(
                cx.config,
                Response {
                    origin,
                    answer,
                    receive,
                    ack_due: None,
                },
            );
        }
        Ok(())
    }

    /// Checks the first packet of a message to arrive, and reserves the message's resources.
    #[inline]
    fn admit(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        index: u32,
        packet: &Incoming<'_>,
        usage: &mut ResponderUsage,
    ) -> Result<(), Refusal> {
        let offset = self.messages.offset(index);
        if !self.messages.reserve(cx.host, offset.saturating_add(1)) {
            return Err(Refusal::Dropped(Counter::DropNoMemory));
        }
        if !is_permitted(cx, &packet.data.kind) {
            return Err(Refusal::invalid());
        }
        let mut outcome = Ok(());
        let (kind, consumes_receive) = match packet.data.kind {
            DataKind::Send(_) => (Kind::Send(Send::default()), true),
            DataKind::Write(remote, end) => {
                let location = match self.check(cx, &remote, Access::Write) {
                    // InfiniBand reports this in the receive, if the bad packet has the immediate.
                    Err(Refusal::Failed(Nak::Access, _))
                        if end != WriteEnd::Plain && remote.length <= cx.config.mtu =>
                    {
                        outcome = Err(Refusal::Failed(Nak::Access, Some(Status::LocalAccess)));
                        Location::default()
                    }
                    location => location?,
                };
                (
                    Kind::Write(Write::new(cx.config, remote, location)),
                    end != WriteEnd::Plain,
                )
            }
            DataKind::Read(remote, immediate) => {
                self.check(cx, &remote, Access::Read)?;
                (Kind::Read(remote, immediate), immediate.is_some())
            }
            DataKind::Flush(reth) => {
                cx.host
                    .check(self.tag, &reth, Access::Flush)
                    .map_err(|fault| Refusal::access().or_not_present(fault))?;
                (Kind::Read(Reth { length: 0, ..reth }, None), false)
            }
            DataKind::Atomic(atomic) => {
                let (address, key) = (atomic.address, atomic.key);
                self.check(
                    cx,
                    &Reth {
                        address,
                        key,
                        length: 8,
                    },
                    Access::Atomic,
                )?;
                (Kind::Atomic(atomic), false)
            }
            DataKind::ReadResponse | DataKind::AtomicResponse(_) => return Err(Refusal::invalid()),
        };

        let answered = matches!(kind, Kind::Read(..) | Kind::Atomic(_));
        if answered && packet.posn != 0 {
            return Err(Refusal::invalid());
        }
        if answered {
            self.responses.make_room(cx, usage, offset == 0)?;
        }
        let receive = consumes_receive.then(|| self.receives.claim(cx.host, packet.data.csn));
        let message = Message {
            kind,
            origin: packet.origin(),
            arrived: 0,
            receive: receive.transpose()?,
            solicited: !cx.uses(cx.config.settings.solicited_bit),
        };
        if answered {
            self.responses.reserve(usage);
        }
        self.messages.insert(index, message);
        outcome
    }

    /// Checks a range's length and its key. An empty range needs no key (8.3).
    #[inline]
    fn check(
        &self,
        cx: &mut Cx<'_, impl Host<P>>,
        remote: &Reth,
        access: Access,
    ) -> Result<Location, Refusal> {
        if remote.length == 0 {
            Ok(Location::default())
        } else if cx.config.packets(remote.length) > MAX_PACKETS && !cx.peer.is_extended() {
            Err(Refusal::invalid())
        } else {
            cx.host
                .check(self.tag, remote, access)
                .map_err(|fault| Refusal::access().or_not_present(fault))
        }
    }
}

/// Whether the queue pair's access flags allow a request. InfiniBand calls any other invalid.
#[inline]
fn is_permitted<P: Platform>(cx: &Cx<'_, impl Host<P>>, kind: &DataKind) -> bool {
    let permits = |access| cx.host.permits(access);
    match kind {
        DataKind::Write(..) => permits(Access::Write),
        // An empty read may stand for an empty write (8.3). Only the extensions tell which.
        DataKind::Read(Reth { length: 0, .. }, None) if !cx.peer.is_extended() => {
            permits(Access::Read) || permits(Access::Write)
        }
        DataKind::Read(
            Reth {
                length: 0,
                address: EMPTY_WRITE,
                ..
            },
            None,
        ) => permits(Access::Write),
        DataKind::Read(..) => permits(Access::Read),
        DataKind::Atomic(_) => permits(Access::Atomic),
        DataKind::Flush(_) => permits(Access::Flush),
        DataKind::Send(_) | DataKind::ReadResponse | DataKind::AtomicResponse(_) => true,
    }
}
