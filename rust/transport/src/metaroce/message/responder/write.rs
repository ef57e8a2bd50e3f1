// SPDX-License-Identifier: GPL-2.0

//! Incoming writes: placing their packets, and keeping their order on an RC queue pair.
//!
//! A write's last packet is held until all before it is placed, so that a program may poll the last
//! byte. Every other packet is placed as it arrives. A write that is not the oldest message records
//! which of those it has placed, and a packet of an earlier write leaves their bytes alone.

use super::{is_mtu, message::Kind, Refusal, Responder, ResponderUsage};
use crate::{
    metaroce::{
        context::Cx,
        message::Incoming,
        wire::{DataKind, Nak, WriteEnd},
    },
    Access, Config, Counter, Fault, Host, Location, Platform, Reth, Source, Target,
};
use core::ops::Range;

pub(super) struct Write<P: Platform> {
    pub(super) remote: Reth,
    location: Location,
    pub(super) packets: u32,
    pub(super) immediate: Option<u32>,
    last: Option<P::Held>,
    /// One bit for each packet that was placed out of order. Empty if none was.
    placed: P::Array<u64>,
    /// What `last` and `placed` count against the setting `hold_packets`.
    charge: u32,
}

/// A packet whose offset is ambiguous until another one shows that the peer has our MTU.
pub(super) struct Ambiguous<P: Platform> {
    index: u32,
    posn: u32,
    payload: P::Held,
}

impl<P: Platform> Write<P> {
    #[inline]
    pub(super) fn new(config: &Config, remote: Reth, location: Location) -> Self {
        Self {
            remote,
            location,
            packets: config.packets(remote.length),
            immediate: None,
            last: None,
            placed: Default::default(),
            charge: 0,
        }
    }

    #[inline]
    pub(super) fn is_holding(&self) -> bool {
        self.last.is_some()
    }

    /// Whether it tracks the packets that it places before earlier messages finish.
    #[inline]
    pub(super) fn is_early(&self) -> bool {
        !self.placed.is_empty()
    }

    /// Calls `place` for packets from POSN `first` on, after `arrived` others. Returns how many.
    #[inline]
    pub(super) fn place_predicted(
        &mut self,
        config: &Config,
        (first, arrived): (u32, u32),
        place: impl FnOnce(Target<'_, P>, u32) -> u32,
    ) -> u32 {
        let offset = first.saturating_mul(config.mtu);
        let target = Target::Remote {
            key: self.remote.key,
            address: self.remote.address.wrapping_add(offset.into()),
        };
        let last = self.packets.saturating_sub(1);
        let packets = place(target, last.saturating_sub(first.max(arrived)));
        if self.is_early() {
            (first..first.saturating_add(packets)).for_each(|posn| self.record(posn));
        }
        packets
    }

    /// Counts `units` against the limit, if they fit.
    fn charge(
        &mut self,
        config: &Config,
        usage: &mut ResponderUsage,
        units: u32,
    ) -> Result<(), Refusal> {
        let held = usage.held.saturating_add(units);
        if held > config.settings.hold_packets {
            return Err(Refusal::Dropped(Counter::DropHoldLimit));
        }
        usage.held = held;
        self.charge = self.charge.saturating_add(units);
        Ok(())
    }

    fn refund(&mut self, usage: &mut ResponderUsage, units: u32) {
        usage.held = usage.held.saturating_sub(units);
        self.charge = self.charge.saturating_sub(units);
    }

    /// Keeps the current packet, which is its last.
    fn hold(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        usage: &mut ResponderUsage,
        (offset, length): (u32, u32),
    ) -> Result<(), Refusal> {
        if self.is_holding() {
            return Err(Refusal::invalid());
        }
        self.charge(cx.config, usage, 1)?;
        self.last = cx.host.hold(offset, length);
        if !self.is_holding() {
            self.refund(usage, 1);
            return Err(Refusal::Dropped(Counter::DropHoldLimit));
        }
        cx.host.count(Counter::Held, 1);
        Ok(())
    }

    /// Allocates `placed`.
    fn begin_record(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        usage: &mut ResponderUsage,
    ) -> Result<(), Refusal> {
        let units = cx.config.packets(self.packets / 8);
        self.charge(cx.config, usage, units)?;
        let placed = cx.host.allocate(self.packets.div_ceil(64) as usize, || 0);
        if placed.is_none() {
            self.refund(usage, units);
        }
        self.placed = placed.ok_or(Refusal::Dropped(Counter::DropNoMemory))?;
        Ok(())
    }

    #[inline]
    fn record(&mut self, posn: u32) {
        if let Some(word) = self.placed.get_mut(posn as usize / 64) {
            *word |= 1u64.wrapping_shl(posn);
        }
    }

    /// The addresses of the packet that has placed the byte at `address`, if one has.
    fn placed_around(&self, config: &Config, address: u64) -> Option<Range<u64>> {
        let posn = config.whole_packets(address.checked_sub(self.location.address)?);
        let word = self.placed.get(posn as usize / 64)?;
        let offset = u64::from(posn).saturating_mul(config.mtu.into());
        let start = self.location.address.saturating_add(offset);
        (word.wrapping_shr(posn) & 1 != 0).then_some(start..start.saturating_add(config.mtu.into()))
    }

    /// Removes what it has placed from a range of at most one MTU. Only full packets are placed
    /// early, so they can cover the range's ends but never its middle alone.
    fn exclude_placed(&self, config: &Config, range: &mut Range<u64>) {
        if let Some(placed) = self.placed_around(config, range.start) {
            range.start = placed.end;
        }
        if let Some(placed) = self.placed_around(config, range.end.saturating_sub(1)) {
            range.end = placed.start;
        }
    }
}

impl<P: Platform> Responder<P> {
    /// The range of `packet`, if it is all of a plain write, and no other message is under way. Such
    /// a write needs no state. `offset` is that of its MSN from the one expected.
    #[inline]
    pub(super) fn next_whole_write<'p>(
        &self,
        config: &Config,
        offset: u32,
        packet: &Incoming<'p>,
    ) -> Option<&'p Reth> {
        let DataKind::Write(remote, WriteEnd::Plain) = &packet.data.kind else {
            return None;
        };
        let is_whole = packet.posn == 0
            && packet.length == remote.length
            && (1..=config.mtu).contains(&remote.length);
        (is_whole && offset == 0 && self.messages.is_empty()).then_some(remote)
    }

    /// Delivers that write, whose `payload` begins at this offset of the current packet.
    #[inline]
    pub(super) fn place_whole_write(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        remote: &Reth,
        payload: u32,
    ) -> Result<(), Refusal> {
        if !cx.host.permits(Access::Write) {
            return Err(Refusal::invalid());
        }
        let target = Target::Remote {
            key: remote.key,
            address: remote.address,
        };
        cx.host
            .place(self.tag, Source::Packet(payload), target, remote.length)
            .map_err(|fault| Refusal::access().or_not_present(fault))?;
        self.messages.discard_front();
        Ok(())
    }

    /// Handles a packet of the write with this index.
    #[inline]
    pub(super) fn write(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        index: u32,
        packet: &Incoming<'_>,
        end: WriteEnd,
        usage: &mut ResponderUsage,
    ) -> Result<(), Refusal> {
        let oldest = index == self.messages.head();
        let arrived = self
            .messages
            .get(index)
            .map_or(0, |message| message.arrived);
        let write = write_at(&mut self.messages, index)?;
        let posn = packet.posn;
        let (_, length) = cx.config.part(write.remote.length, posn);
        let last = posn.saturating_add(1) == write.packets;
        let fits = posn < write.packets && cx.config.fits(packet.length, length);
        match end {
            WriteEnd::Immediate(immediate) if fits && last => write.immediate = Some(immediate),
            WriteEnd::Later if fits && !last => {}
            WriteEnd::Plain if fits => {}
            _ => return Err(Refusal::invalid()),
        }
        if length == 0 {
            return Ok(());
        }

        let ordered = cx.config.ordered_placement;
        if ordered && last && !(oldest && arrived == posn) {
            return write.hold(cx, usage, (packet.offset, length));
        }
        if ordered && !oldest && !write.is_early() {
            write.begin_record(cx, usage)?;
            self.early = self.early.saturating_add(1);
        }
        if !self.mtu_agreed && write.packets > 1 {
            if fits_another_mtu(cx.config.mtu, write.remote.length, posn, length) {
                return self.hold_ambiguous(cx, index, posn, (packet.offset, length));
            }
            self.place_ambiguous(cx)?;
            self.mtu_agreed = true;
        }
        self.store(cx, index, posn, |skip| {
            Source::Packet(packet.offset.saturating_add(skip))
        })
    }

    /// Places the held last packet of the oldest message, a write.
    #[inline]
    pub(super) fn finish_write(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        usage: &mut ResponderUsage,
    ) -> Result<(), Refusal> {
        let index = self.messages.head();
        let write = write_at(&mut self.messages, index)?;
        if write.charge == 0 {
            return Ok(());
        }
        let (last, posn) = (write.last.take(), write.packets.saturating_sub(1));
        let placed = last.as_ref().map_or(Ok(()), |last| {
            self.store(cx, index, posn, |skip| Source::Held(last, skip))
        });
        match placed {
            Err(Refusal::NotPresent) => write_at(&mut self.messages, index)?.last = last,
            _ => self.release_write(index, usage),
        }
        placed
    }

    /// Frees what a message holds, if it is a write.
    pub(super) fn release_write(&mut self, index: u32, usage: &mut ResponderUsage) {
        if let Ok(write) = write_at(&mut self.messages, index) {
            let recorded = !core::mem::take(&mut write.placed).is_empty();
            self.early = self.early.saturating_sub(recorded.into());
            write.last = None;
            write.refund(usage, write.charge);
        }
    }

    fn hold_ambiguous(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        index: u32,
        posn: u32,
        (offset, length): (u32, u32),
    ) -> Result<(), Refusal> {
        let payload = self
            .ambiguous
            .is_none()
            .then(|| cx.host.hold(offset, length))
            .flatten();
        let payload = payload.ok_or(Refusal::Dropped(Counter::DropHoldLimit))?;
        self.ambiguous = Some(Ambiguous {
            index,
            posn,
            payload,
        });
        Ok(())
    }

    /// Places the ambiguous packet, if there is one. While its page is missing, the current packet
    /// is refused, and brings another try when it is sent again.
    #[cold]
    fn place_ambiguous(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> Result<(), Refusal> {
        let Some(ambiguous) = self.ambiguous.take() else {
            return Ok(());
        };
        let source = |skip| Source::Held(&ambiguous.payload, skip);
        match self.store(cx, ambiguous.index, ambiguous.posn, source) {
            Err(Refusal::NotPresent) => {
                self.ambiguous = Some(ambiguous);
                return Err(Refusal::NotPresent);
            }
            Err(_) => self.fail_at(cx, ambiguous.index, Nak::Access, None),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Places a packet, but for the bytes that later writes have placed. `source` is given the
    /// number of bytes to skip.
    #[inline]
    fn store<'a>(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        index: u32,
        posn: u32,
        source: impl FnOnce(u32) -> Source<'a, P>,
    ) -> Result<(), Refusal> {
        let write = write_at(&mut self.messages, index)?;
        write.record(posn);
        let (remote, location) = (write.remote, write.location);
        let (offset, length) = cx.config.part(remote.length, posn);
        let start = location.address.saturating_add(offset.into());
        let mut range = start..start.saturating_add(length.into());

        if self.early > write.is_early().into() {
            let after = self.messages.offset(index).saturating_add(1);
            for later in self.messages.indices_from(after) {
                match self.messages.get(later).map(|message| &message.kind) {
                    Some(Kind::Write(later)) if later.location.space == location.space => {
                        later.exclude_placed(cx.config, &mut range);
                    }
                    _ => {}
                }
                if range.is_empty() {
                    return Ok(());
                }
            }
        }

        let skip = range.start.saturating_sub(start) as u32;
        let target = Target::Remote {
            key: remote.key,
            address: remote
                .address
                .wrapping_add(offset.into())
                .wrapping_add(skip.into()),
        };
        match range.end.saturating_sub(range.start) as u32 {
            0 => Ok(()),
            length => cx.host.place(self.tag, source(skip), target, length),
        }
        .map_err(|fault| self.not_stored(index, posn, fault))
    }

    /// Takes a packet that memory refused off the record, so that earlier writes do not skip it.
    #[cold]
    fn not_stored(&mut self, index: u32, posn: u32, fault: Fault) -> Refusal {
        let write = write_at(&mut self.messages, index).ok();
        if let Some(word) = write.and_then(|write| write.placed.get_mut(posn as usize / 64)) {
            *word &= !1u64.wrapping_shl(posn);
        }
        Refusal::access().or_not_present(fault)
    }
}

#[inline]
fn write_at<P: Platform>(
    messages: &mut super::Messages<P>,
    index: u32,
) -> Result<&mut Write<P>, Refusal> {
    match messages.get_mut(index).map(|message| &mut message.kind) {
        Some(Kind::Write(write)) => Ok(write),
        _ => Err(Refusal::invalid()),
    }
}

/// Whether a peer with another MTU could have sent this packet of a write of `total` bytes.
fn fits_another_mtu(mtu: u32, total: u32, posn: u32, length: u32) -> bool {
    let mut others = (0..u32::BITS).map(|bit| 1u32.wrapping_shl(bit));
    others.any(|other| {
        let rest = total.saturating_sub(posn.saturating_mul(other));
        is_mtu(other) && other != mtu && rest.min(other) == length
    })
}
