// SPDX-License-Identifier: GPL-2.0

//! The sender's record of a flow: what each FSN carried, and what became of it (4.4.1, 4.6).

use crate::{
    metaroce::{
        message::{Outcome, PacketId, QueueId},
        wire::{Ack, AckStatus},
    },
    util::Ring,
    Bitmap, Counter, Host, Platform, Serial,
};

/// Why a packet is to be sent again.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Cause {
    Gap,
    Timeout,
    TailProbe,
    Trim,
    Hrnr,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum State {
    Sent,
    Missing(Cause),
    Resent,
}

#[derive(Clone, Copy, Debug)]
struct Binding {
    packet_id: PacketId,
    /// The timestamp of its latest transmission.
    sent: u32,
    /// That of its first, and how often it has since been taken for lost.
    first_sent: u32,
    losses: u8,
    /// The length of its payload.
    length: u16,
    state: State,
}

/// What an ack shows of the retransmissions of the packets that it settles. It echoes the timestamp of
/// the transmission that arrived, as in Eifel (RFC 3522).
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Repairs {
    /// The packets that had been lost, and when the newest of them was first sent.
    pub(crate) needed: u32,
    pub(crate) first_sent: Option<u32>,
    /// Those of packets that had only been late.
    pub(crate) spurious: u32,
}

impl Repairs {
    #[inline]
    fn add(&mut self, binding: &Binding, echoed: u32) {
        let is_before = |a: u32, b: u32| (a.wrapping_sub(b) as i32) < 0;
        if binding.losses == 0 {
            return;
        }
        if is_before(echoed, binding.sent) {
            self.spurious = self.spurious.saturating_add(binding.losses.into());
        } else {
            self.needed = self.needed.saturating_add(1);
            if self
                .first_sent
                .is_none_or(|newest| is_before(newest, binding.first_sent))
            {
                self.first_sent = Some(binding.first_sent);
            }
        }
    }
}

/// The FSNs from `snd.una` to `snd.nxt`. An FSN is the low half of its index; one that is no
/// longer outstanding is a gap.
pub(crate) struct Scoreboard<P: Platform> {
    bindings: Ring<P, Binding>,
    /// The gaps, counted from `snd.una`.
    settled: Bitmap,
    /// No missing packet lies closer to `snd.una` than this.
    first_missing: u32,
    in_flight: u32,
    missing: u32,
}

impl<P: Platform> Default for Scoreboard<P> {
    fn default() -> Self {
        Self {
            bindings: Ring::default(),
            settled: Bitmap::EMPTY,
            first_missing: 0,
            in_flight: 0,
            missing: 0,
        }
    }
}

impl<P: Platform> Scoreboard<P> {
    #[inline]
    pub(crate) fn una(&self) -> Serial {
        Serial(self.bindings.head() as u16)
    }

    /// The packets that are believed to be in the network.
    #[inline]
    pub(crate) fn in_flight(&self) -> u32 {
        self.in_flight
    }

    /// The packets that wait to be sent again.
    #[inline]
    pub(crate) fn missing(&self) -> u32 {
        self.missing
    }

    /// How many more FSNs the peer's vectors could report.
    #[inline]
    pub(crate) fn space(&self) -> u32 {
        Bitmap::BITS.saturating_sub(self.bindings.len())
    }

    /// Makes room for `packets` more, if memory allows.
    #[inline]
    pub(crate) fn reserve(&mut self, host: &mut impl Host<P>, packets: u32) -> bool {
        let len = self.bindings.len().saturating_add(packets);
        self.bindings.reserve(host, len)
    }

    /// The FSN that [`Scoreboard::bind`] gives out next.
    #[inline]
    pub(crate) fn next(&self) -> Serial {
        Serial(self.bindings.end() as u16)
    }

    /// Records a new packet, for which room was reserved.
    #[inline]
    pub(crate) fn bind(&mut self, packet_id: PacketId, length: u32, sent: u32) {
        let (length, state) = (length as u16, State::Sent);
        self.bindings.push(Binding {
            packet_id,
            sent,
            first_sent: sent,
            losses: 0,
            length,
            state,
        });
        self.in_flight = self.in_flight.saturating_add(1);
    }

    /// The reason to discard an ack for its FSN fields, if there is one (4.2.3).
    #[inline]
    pub(crate) fn discard_reason(&self, ack: &Ack) -> Option<Counter> {
        if ack.max.before(self.una()) {
            Some(Counter::AckStale)
        } else if !ack.cumulative.before(self.next()) {
            Some(Counter::AckBadCumulative)
        } else if !ack.max.before(self.next()) {
            Some(Counter::AckBadMax)
        } else if ack.max.before(ack.cumulative) {
            Some(Counter::AckBadOrder)
        } else {
            None
        }
    }

    /// Settles what an ack reports, and returns the number of packets. `report` gets them with the
    /// length of their payloads; one that it does not take, for want of memory, stays as it was.
    #[inline]
    pub(crate) fn apply(
        &mut self,
        ack: &Ack,
        repairs: &mut Repairs,
        mut report: impl FnMut(PacketId, u32, Outcome) -> bool,
    ) -> u32 {
        let before = self.outstanding();
        let first = ack.cumulative.plus(1);
        let behind = if first.before(self.una()) {
            self.una().since(first)
        } else {
            let covered = first.since(self.una()).min(self.bindings.len());
            self.deliver_oldest(
                covered,
                |binding| repairs.add(binding, ack.timestamp),
                &mut report,
            );
            0
        };

        let mut settle = |mut vector: Bitmap, outcome| {
            vector.slide(behind);
            for offset in vector.without(&self.settled).members() {
                if let Some(binding) = self
                    .at(offset)
                    .filter(|binding| report(binding.packet_id, binding.length.into(), outcome))
                {
                    repairs.add(binding, ack.timestamp);
                    self.settle(offset);
                }
            }
        };
        if let AckStatus::Selective | AckStatus::Brnr(_) = ack.status {
            settle(ack.received.without(&ack.refused), Outcome::Delivered(1));
        }
        if let AckStatus::Brnr(backoff) = ack.status {
            settle(ack.refused, Outcome::Refused(Some(backoff)));
        }
        self.advance();
        before.saturating_sub(self.outstanding())
    }

    /// Settles the oldest `fsns`. Neighbours of one item share a report.
    #[inline]
    fn deliver_oldest(
        &mut self,
        fsns: u32,
        mut each: impl FnMut(&Binding),
        mut report: impl FnMut(PacketId, u32, Outcome) -> bool,
    ) {
        let mut left = fsns;
        while left != 0 {
            left = left.wrapping_sub(1);
            let Some(first) = self.bindings.pop() else {
                continue;
            };
            self.uncount(first.state);
            each(&first);
            let is_alike = |next: &Binding| {
                (next.packet_id.queue, next.packet_id.item)
                    == (first.packet_id.queue, first.packet_id.item)
            };
            let (mut packets, mut bytes) = (1u32, u32::from(first.length));
            while left != 0 && self.bindings.front().is_some_and(is_alike) {
                if let Some(next) = self.bindings.pop() {
                    self.uncount(next.state);
                    each(&next);
                    bytes = bytes.wrapping_add(next.length.into());
                }
                (packets, left) = (packets.wrapping_add(1), left.wrapping_sub(1));
            }
            report(first.packet_id, bytes, Outcome::Delivered(packets));
        }
        self.slide(fsns);
    }

    /// Marks as missing what an ack shows to be lost, and returns the number of packets.
    ///
    /// A packet sent once is lost if it lies more than `tolerance` behind the max FSN. Further acks
    /// with that gap say nothing new, so the states do the work of `snd.cur`. But if `timed`, a
    /// retransmission is lost too once the ack echoes a later timestamp (4.6.1).
    #[inline]
    pub(crate) fn find_losses(&mut self, ack: &Ack, tolerance: u32, timed: bool) -> u32 {
        if ack.max.before(self.una()) {
            return 0;
        }
        let before = self.missing;
        let end = ack.max.since(self.una()).saturating_sub(tolerance);
        let gaps = Bitmap([u64::MAX; 4]).without(&self.settled);
        for offset in gaps.members().take_while(|offset| *offset < end) {
            let lost = self.at(offset).is_some_and(|binding| match binding.state {
                State::Sent => true,
                State::Resent => timed && (ack.timestamp.wrapping_sub(binding.sent) as i32) > 0,
                State::Missing(_) => false,
            });
            if lost {
                self.change(offset, State::Missing(Cause::Gap));
            }
        }
        self.missing.saturating_sub(before)
    }

    /// Marks as missing every packet in flight whose queue is `chosen`.
    pub(crate) fn expire(&mut self, cause: Cause, chosen: impl Fn(QueueId) -> bool) {
        for offset in 0..self.bindings.len() {
            if self
                .at(offset)
                .is_some_and(|binding| chosen(binding.packet_id.queue))
            {
                self.change(offset, State::Missing(cause));
            }
        }
    }

    /// Takes back a timeout: what it has not sent again is in flight after all.
    pub(crate) fn undo_timeout(&mut self) {
        let expired = State::Missing(Cause::Timeout);
        for offset in 0..self.bindings.len() {
            if self
                .at(offset)
                .is_some_and(|binding| binding.state == expired)
            {
                self.change(offset, State::Sent);
            }
        }
    }

    /// Picks a packet to send regardless of the window: the first that is missing, or else the
    /// newest that is unsettled.
    pub(crate) fn mark_tail_probe(&mut self) {
        let missing = self
            .next_missing(|_| true)
            .map(|(fsn, ..)| fsn.since(self.una()));
        let mut offsets = 0..self.bindings.len();
        if let Some(offset) =
            missing.or_else(|| offsets.rfind(|offset| !self.settled.contains(*offset)))
        {
            self.change(offset, State::Missing(Cause::TailProbe));
        }
    }

    /// Marks a packet as missing, if it is in flight with exactly this timestamp.
    pub(crate) fn trim(&mut self, fsn: Serial, sent: u32) -> bool {
        let offset = fsn.since(self.una());
        let matches = self.at(offset).is_some_and(|binding| {
            binding.sent == sent && !matches!(binding.state, State::Missing(_))
        });
        if matches {
            self.change(offset, State::Missing(Cause::Trim));
        }
        matches
    }

    /// What an FSN carried, if it is still outstanding.
    pub(crate) fn packet_id(&self, fsn: Serial) -> Option<PacketId> {
        self.at(fsn.since(self.una()))
            .map(|binding| binding.packet_id)
    }

    /// The timestamp of the oldest packet, if it is in flight.
    #[inline]
    pub(crate) fn oldest(&self) -> Option<u32> {
        let binding = self.bindings.front()?;
        (!matches!(binding.state, State::Missing(_))).then_some(binding.sent)
    }

    /// The first missing packet whose queue is `allowed`.
    ///
    /// One that was refused has a later FSN than its successors, which the peer may be unable to
    /// take without it. If nothing is in flight, the order of the queue therefore decides.
    pub(crate) fn next_missing(
        &mut self,
        allowed: impl Fn(QueueId) -> bool,
    ) -> Option<(Serial, PacketId, Cause)> {
        if self.missing == 0 {
            return None;
        }
        let missing = |offset| match self.at(offset)? {
            Binding {
                packet_id,
                state: State::Missing(cause),
                ..
            } => Some((offset, *packet_id, *cause)),
            _ => None,
        };
        let mut all = (self.first_missing..self.bindings.len()).filter_map(missing);
        let first = all.next()?;
        let mut all = core::iter::once(first).chain(all);
        let mut found = all.find(|(_, packet_id, _)| allowed(packet_id.queue));
        if let (Some(found), 0) = (&mut found, self.in_flight) {
            *found = all.fold(
                *found,
                |best, next| if next.1.precedes(&best.1) { next } else { best },
            );
        }
        self.first_missing = first.0;
        found.map(|(offset, packet_id, cause)| (self.una().plus(offset), packet_id, cause))
    }

    /// Records that a missing packet was sent again. If what it lost was itself a retransmission, returns
    /// the timestamp of that.
    pub(crate) fn resent(&mut self, fsn: Serial, sent: u32, cause: Cause) -> Option<u32> {
        let offset = fsn.since(self.una());
        self.change(offset, State::Resent);
        let binding = self.bindings.get_mut(self.bindings.index(offset))?;
        let previous = core::mem::replace(&mut binding.sent, sent);
        (!matches!(cause, Cause::Trim | Cause::Hrnr)).then_some(())?;
        binding.losses = binding.losses.saturating_add(1);
        (binding.losses > 1 && cause != Cause::TailProbe).then_some(previous)
    }

    /// Gives up every packet that is `dropped`. The next UNA tells the peer (4.9).
    pub(crate) fn abandon(&mut self, mut dropped: impl FnMut(PacketId) -> bool) {
        for offset in 0..self.bindings.len() {
            if self
                .at(offset)
                .is_some_and(|binding| dropped(binding.packet_id))
            {
                self.settle(offset);
            }
        }
        self.advance();
    }

    pub(crate) fn shrink(&mut self) {
        self.bindings.shrink();
    }

    /// The packets that are outstanding.
    #[inline]
    pub(crate) fn outstanding(&self) -> u32 {
        self.in_flight.saturating_add(self.missing)
    }

    #[inline]
    fn at(&self, offset: u32) -> Option<&Binding> {
        self.bindings.get(self.bindings.index(offset))
    }

    #[inline]
    fn count_of(&mut self, state: State) -> &mut u32 {
        match state {
            State::Missing(_) => &mut self.missing,
            State::Sent | State::Resent => &mut self.in_flight,
        }
    }

    #[inline]
    fn uncount(&mut self, state: State) {
        let count_of = self.count_of(state);
        *count_of = count_of.saturating_sub(1);
    }

    fn change(&mut self, offset: u32, state: State) {
        let Some(binding) = self.bindings.get_mut(self.bindings.index(offset)) else {
            return;
        };
        let old = core::mem::replace(&mut binding.state, state);
        self.uncount(old);
        let count_of = self.count_of(state);
        *count_of = count_of.saturating_add(1);
        if let State::Missing(_) = state {
            self.first_missing = self.first_missing.min(offset);
        }
    }

    fn settle(&mut self, offset: u32) {
        if let Some(binding) = self.bindings.take(self.bindings.index(offset)) {
            self.uncount(binding.state);
            self.settled.insert(offset);
        }
    }

    /// Moves `snd.una` to the oldest unsettled packet.
    #[inline]
    fn advance(&mut self) {
        if self.settled.contains(0) {
            let steps = self.settled.first_gap();
            for _ in 0..steps {
                self.bindings.pop();
            }
            self.slide(steps);
        }
    }

    #[inline]
    fn slide(&mut self, steps: u32) {
        self.settled.slide(steps);
        self.first_missing = self.first_missing.saturating_sub(steps);
    }
}
