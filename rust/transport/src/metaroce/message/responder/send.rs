// SPDX-License-Identifier: GPL-2.0

//! An incoming send: placing its packets, and finding its end.
//!
//! Send Last is optional. Without it, a send ends with a short packet or where its buffer is full.
//! But a full buffer may also mean that the send is too long, and a short packet that the peer's
//! MTU is smaller. Such an end is accepted only from a peer that is known to omit Send Last: by its
//! greeting, or because nothing more of such a message arrived for a while.

use super::{receives::ReceiveWqe, Refusal, Responder};
use crate::{
    metaroce::{
        context::Cx,
        message::Incoming,
        wire::{DataKind, Nak},
    },
    Arrival, ArrivalKind, Config, Counter, Host, Platform, Source, Status, Target, Trailer,
};

/// Whether the peer ends its sends with Send Last.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum SendLast {
    Unknown,
    Used,
    Omitted,
}

#[derive(Clone, Copy, Debug)]
struct End {
    packets: u32,
    length: u32,
    trailer: Trailer,
    certain: bool,
}

#[derive(Debug, Default)]
pub(super) struct Send {
    /// One more than the highest POSN that has arrived.
    reach: u32,
    end: Option<End>,
}

impl Send {
    /// Places a packet. `last` is its trailer if it says that it is the last.
    #[inline]
    pub(super) fn place<P: Platform>(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        wqe: &ReceiveWqe<P>,
        packet: &Incoming<'_>,
        last: Option<Trailer>,
        send_last: &mut SendLast,
    ) -> Result<(), Refusal> {
        let too_long = Refusal::Failed(Nak::InvalidRequest, Some(Status::LocalLength));
        let (mtu, posn) = (cx.config.mtu, packet.posn);
        let offset = posn.saturating_mul(mtu);
        let space = wqe.receive.length.checked_sub(offset).ok_or(too_long)?;
        let length = packet.length.min(space);
        if packet.length > mtu || !cx.config.fits(packet.length, length) {
            return Err(too_long);
        }

        // The excess is padding only if the peer may add some without saying so (5.2.5).
        if length < packet.length {
            if cx.peer.is_extended() || cx.peer.discloses_padding {
                return Err(too_long);
            }
            if !cx.peer.seems_plain() {
                return Err(Refusal::Dropped(Counter::DropUnverified));
            }
        }

        let packets = posn.saturating_add(1);
        let end = (last.is_some() || length < mtu || length == space).then_some(End {
            packets,
            length: offset.saturating_add(length),
            trailer: last.unwrap_or_default(),
            certain: last.is_some() || !super::is_mtu(packet.length),
        });
        let reach = self.reach.max(packets);
        if end.is_some() && self.end.is_some()
            || end.or(self.end).is_some_and(|end| reach > end.packets)
        {
            return Err(too_long);
        }

        if length != 0 {
            let target = Target::Buffer(&wqe.buffer, offset);
            let denied = Refusal::Failed(Nak::Operational, Some(Status::LocalProtection));
            cx.host
                .place(
                    packet.data.tag,
                    Source::Packet(packet.offset),
                    target,
                    length,
                )
                .map_err(|fault| denied.or_not_present(fault))?;
        }
        (self.reach, self.end) = (reach, end.or(self.end));
        match (last, end) {
            (Some(Trailer::None), _) => *send_last = SendLast::Used,
            (None, Some(End { certain: true, .. })) => *send_last = SendLast::Omitted,
            _ => {}
        }
        Ok(())
    }

    /// Calls `place` for packets from POSN `first` on, after `arrived` others. Returns how many.
    #[inline]
    pub(super) fn place_predicted<P: Platform>(
        &mut self,
        config: &Config,
        wqe: &ReceiveWqe<P>,
        (first, arrived): (u32, u32),
        place: impl FnOnce(Target<'_, P>, u32) -> u32,
    ) -> u32 {
        // A packet that fills the buffer ends the send.
        let most = config.packets(wqe.receive.length);
        let last = self
            .end
            .map_or(most, |end| end.packets.min(most))
            .saturating_sub(1);
        let target = Target::Buffer(&wqe.buffer, first.saturating_mul(config.mtu));
        let packets = place(target, last.saturating_sub(first.max(arrived)));
        self.reach = self.reach.max(first.saturating_add(packets));
        packets
    }

    /// Whether the send is complete with `arrived` packets.
    #[inline]
    pub(super) fn is_whole(&self, arrived: u32, send_last: SendLast) -> bool {
        self.end.is_some_and(|end| {
            arrived >= end.packets && (end.certain || send_last == SendLast::Omitted)
        })
    }

    #[inline]
    pub(super) fn arrival(&self, solicited: bool) -> Arrival {
        Arrival {
            kind: ArrivalKind::Send,
            length: self.end.map_or(0, |end| end.length),
            trailer: self.end.map_or(Trailer::None, |end| end.trailer),
            solicited,
        }
    }
}

impl<P: Platform> Responder<P> {
    /// Delivers `packet`, which has the expected MSN, if it is all of a plain send and nothing stands
    /// in its way. Such a send needs no state.
    #[inline]
    pub(super) fn deliver_whole_send(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Incoming<'_>,
    ) -> Option<()> {
        let (data, length) = (packet.data, packet.length);
        let is_whole = matches!(data.kind, DataKind::Send(Some(Trailer::None)))
            && packet.posn == 0
            && (1..=cx.config.mtu).contains(&length);
        (is_whole && self.messages.is_empty()).then_some(())?;
        let arrival = Arrival {
            kind: ArrivalKind::Send,
            length,
            trailer: Trailer::None,
            solicited: data.solicited || !cx.uses(cx.config.settings.solicited_bit),
        };
        self.receives
            .deliver(cx.host, data.csn, |host, receive, buffer| {
                (length <= receive.length).then_some(())?;
                let (source, target) = (Source::Packet(packet.offset), Target::Buffer(buffer, 0));
                host.place(data.tag, source, target, length).ok()?;
                Some(arrival)
            })?;
        self.messages.discard_front();
        self.send_last = SendLast::Used;
        Some(())
    }
}
