// SPDX-License-Identifier: GPL-2.0

//! The responses that have yet to be sent, and what it takes to repeat those of atomics.

use crate::{
    roce::{
        context::Cx,
        egress::Packets,
        wire::{Body, Bth, Position},
    },
    util::Ring,
    Allocator, Config, Counter, Fault, Host, Nanos, Payload, Platform, Reth, Stop,
};

/// The most responses that may wait. No `max_rd_atomic` is larger.
const MAX_RESPONSES: u32 = 256;

/// What a response carries.
#[derive(Clone, Copy, Debug)]
pub(super) enum Answer {
    /// The bytes of this range, as they are when they are sent.
    Read(Reth),
    /// An atomic's old value.
    Atomic(u64),
}

impl Answer {
    /// The answer to a flush or an atomic write.
    pub(super) const EMPTY: Self = Self::Read(Reth {
        address: 0,
        key: 0,
        length: 0,
    });

    #[inline]
    pub(super) fn packets(&self, config: &Config) -> u32 {
        match self {
            Self::Read(range) => config.packets(range.length),
            Self::Atomic(_) => 1,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Response {
    psn: u32,
    msn: u32,
    answer: Answer,
    /// How many of its packets have gone.
    sent: u32,
    /// Its request was a duplicate.
    is_repeat: bool,
}

impl Response {
    /// The PSN after its last.
    fn end(&self, config: &Config) -> u32 {
        self.psn.wrapping_add(self.answer.packets(config))
    }

    /// Sends a run of at most `most` of its packets.
    #[inline]
    fn send<P: Platform>(&self, cx: &mut Cx<'_, impl Host<P>>, most: u32) -> (u32, Option<Fault>) {
        let (mut payload, mut count) = (Payload::None, 1);
        if let Answer::Read(range @ Reth { length: 1.., .. }) = self.answer {
            let (offset, length) = cx.config.part(range.length, self.sent);
            let remote = Reth {
                address: range.address.wrapping_add(offset.into()),
                key: range.key,
                length,
            };
            let (tag, rest) = (cx.tag, range.length.saturating_sub(offset));
            payload = Payload::Remote { tag, remote };
            count = cx.config.whole_packets(rest.into()).min(most).max(1);
        }
        let (base, packets) = (cx.bth(0), self.answer.packets(cx.config));
        let header = |index: u32| {
            let index = self.sent.wrapping_add(index);
            let at = Position::new(index == 0, index.wrapping_add(1) == packets);
            let body = match self.answer {
                Answer::Read(_) => Body::Response(at, self.msn),
                Answer::Atomic(old) => Body::AtomicAck(old, self.msn),
            };
            let psn = self.psn.wrapping_add(index);
            body.encode(&Bth { psn, ..base }, payload.length())
        };
        cx.send(Packets {
            payload,
            count,
            header,
        })
    }
}

pub(super) struct Responses<P: Platform> {
    /// In the order of their PSNs.
    queue: Ring<P, Response>,
    /// The first waits for an on-demand page.
    paused: bool,
    /// Since when pages have kept anything from being sent.
    fault_since: Option<Nanos>,
    /// The PSNs and the old values of the latest atomics.
    old_values: Ring<P, (u32, u64)>,
}

impl<P: Platform> Responses<P> {
    pub(super) fn new() -> Self {
        Self {
            queue: Ring::default(),
            paused: false,
            fault_since: None,
            old_values: Ring::default(),
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Makes room for a response, if there may be another.
    #[inline]
    pub(super) fn reserve(&mut self, host: &mut impl Allocator<P>) -> bool {
        self.queue.len() < MAX_RESPONSES && self.queue.reserve_one(host)
    }

    /// Queues the response to a new request. The room must have been reserved.
    #[inline]
    pub(super) fn push(&mut self, psn: u32, msn: u32, answer: Answer) {
        self.queue.push(Response {
            psn,
            msn,
            answer,
            sent: 0,
            is_repeat: false,
        });
    }

    /// Queues the response to a duplicate, in place of what is left of the same response.
    pub(super) fn repeat(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        psn: u32,
        msn: u32,
        answer: Answer,
    ) {
        let mut response = Response {
            psn,
            msn,
            answer,
            sent: 0,
            is_repeat: true,
        };
        let (config, end) = (cx.config, response.end(cx.config));
        let is_earlier = |it: &Response| (it.end(config).wrapping_sub(end) as i32) < 0;
        let is_its_place = |index: &u32| !self.queue.get(*index).is_some_and(is_earlier);
        let place = self.queue.indices_from(0).find(is_its_place);
        let place = place.unwrap_or(self.queue.end());
        if let Some(old) = self.queue.get_mut(place).filter(|it| it.end(config) == end) {
            response.is_repeat = old.is_repeat;
            *old = response;
        } else if self.reserve(cx.host) {
            self.queue.push(response);
            let after = self.queue.offset(place).saturating_add(1);
            for index in self.queue.indices_from(after).rev() {
                self.queue.swap(index.wrapping_sub(1), index);
            }
        } else {
            cx.host.count(Counter::DropNoMemory, 1);
        }
    }

    /// Makes room for the old value of an atomic.
    pub(super) fn reserve_old_value(&mut self, host: &mut impl Allocator<P>) -> bool {
        if self.old_values.len() == MAX_RESPONSES {
            self.old_values.pop();
        }
        self.old_values.reserve_one(host)
    }

    pub(super) fn keep_old_value(&mut self, psn: u32, value: u64) {
        self.old_values.push((psn, value));
    }

    /// The old value of the atomic at `psn`, if that is still known.
    pub(super) fn old_value(&self, psn: u32) -> Option<u64> {
        let newest_first = self.old_values.indices_from(0).rev();
        let mut kept = newest_first.filter_map(|index| self.old_values.get(index));
        kept.find(|(own, _)| *own == psn).map(|(_, value)| *value)
    }

    /// The PSN that waits for an on-demand page, and since when.
    pub(super) fn fault(&self) -> Option<(u32, Nanos)> {
        let first = self.queue.front().filter(|_| self.paused)?;
        Some((first.psn.wrapping_add(first.sent), self.fault_since?))
    }

    pub(super) fn resume(&mut self) {
        self.paused = false;
    }

    pub(super) fn shrink(&mut self) {
        self.queue.shrink();
    }

    /// Sends what the rate and the budget allow. Fails with the PSN of a packet whose key no longer
    /// grants it, and then forgets the rest.
    #[inline(never)]
    pub(super) fn transmit(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> Result<Stop, u32> {
        while let Some(response) = self.queue.get_mut(self.queue.head()) {
            if self.paused {
                return Ok(Stop::Window);
            }
            let packets = response.answer.packets(cx.config);
            let (sent, fault) = match cx.allowance(packets > 1) {
                Ok(most) => response.send(cx, most),
                Err(stop) => return Ok(stop),
            };
            response.sent = response.sent.saturating_add(sent);
            let counter = match response.is_repeat {
                true => Counter::Retransmits,
                false => Counter::DataSent,
            };
            cx.host.count(counter, sent);
            let fault_since = self.fault_since.take().filter(|_| sent == 0);
            match fault {
                None if response.sent < packets => {}
                Some(Fault::NotPresent) => {
                    (self.paused, self.fault_since) = (true, fault_since.or(Some(cx.now)));
                }
                Some(Fault::Denied) if !response.is_repeat => {
                    let psn = response.psn.wrapping_add(response.sent);
                    self.queue = Ring::default();
                    return Err(psn);
                }
                // A duplicate may well come after its read has completed and its key is gone.
                None | Some(Fault::Denied) => _ = self.queue.pop(),
            }
        }
        Ok(Stop::Idle)
    }
}
