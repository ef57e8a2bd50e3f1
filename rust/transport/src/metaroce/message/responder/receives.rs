// SPDX-License-Identifier: GPL-2.0

//! The receives that have been fetched for messages, by CSN (2.4, 3.3, 3.4.1).

use super::{Refusal, CAPACITY};
use crate::{util::Ring, Arrival, Counter, Host, Platform, Receive, Serial, Status, TagConfig};

pub(super) struct ReceiveWqe<P: Platform> {
    pub(super) receive: Receive,
    pub(super) buffer: P::Buffer,
    claimed: bool,
    outcome: Option<Arrival>,
}

/// A CSN is the low half of its index. A receive that completed out of order leaves a gap.
pub(super) struct Receives<P: Platform> {
    tag: u8,
    shared: bool,
    unordered: bool,
    wqes: Ring<P, ReceiveWqe<P>>,
    /// Whether a message was refused since the last RNR-Cancel.
    rnr_sent: bool,
}

impl<P: Platform> Receives<P> {
    pub(super) fn new(config: &TagConfig, csn: Serial) -> Self {
        Self {
            tag: config.tag,
            shared: config.shared_receives,
            unordered: config.unordered_receives,
            wqes: Ring::starting_at(csn.0.into()),
            rnr_sent: false,
        }
    }

    /// Matches a message with its receive, and returns the index of that.
    ///
    /// Receives are fetched for the CSNs before it too. Later messages could otherwise empty a
    /// shared queue, and wait for ever for an earlier one that finds nothing.
    #[inline]
    pub(super) fn claim(&mut self, host: &mut impl Host<P>, csn: Serial) -> Result<u32, Refusal> {
        let offset = csn.since(self.csn(self.wqes.head()));
        if offset >= CAPACITY {
            return Err(Refusal::NotReady);
        }
        while self.wqes.len() <= offset {
            if !self.wqes.reserve_one(host) {
                return Err(Refusal::Dropped(Counter::DropNoMemory));
            }
            let Some((receive, buffer)) = host.next_receive(self.tag) else {
                self.rnr_sent = true;
                return Err(Refusal::NoReceive);
            };
            self.wqes.push(ReceiveWqe {
                receive,
                buffer,
                claimed: false,
                outcome: None,
            });
        }

        let index = self.wqes.index(offset);
        if !self.is_free(index) {
            return Err(Refusal::invalid());
        }
        if self.shared {
            // A shared queue gives out its receives in the order in which messages arrive.
            for earlier in (1..=offset).map(|back| index.wrapping_sub(back)) {
                if self.is_free(earlier) {
                    self.wqes.swap(earlier, index);
                }
            }
        }
        if let Some(wqe) = self.wqes.get_mut(index) {
            wqe.claimed = true;
        }
        Ok(index)
    }

    /// Has `fill` place a whole message in the host's next receive, and completes that, if it is
    /// the one for `csn`. Otherwise, or if `fill` fails, leaves all to [`Self::claim`].
    #[inline]
    pub(super) fn deliver<H: Host<P>>(
        &mut self,
        host: &mut H,
        csn: Serial,
        fill: impl FnOnce(&mut H, &Receive, &P::Buffer) -> Option<Arrival>,
    ) -> Option<()> {
        let is_next = self.wqes.is_empty() && csn == self.csn(self.wqes.head());
        (is_next && self.wqes.reserve_one(host)).then_some(())?;
        let (receive, buffer) = host.next_receive(self.tag)?;
        let Some(arrival) = fill(host, &receive, &buffer) else {
            self.wqes.push(ReceiveWqe {
                receive,
                buffer,
                claimed: false,
                outcome: None,
            });
            return None;
        };
        self.wqes.discard_front();
        host.complete_receive(self.tag, buffer, Ok(arrival));
        Some(())
    }

    #[inline]
    pub(super) fn get(&self, index: u32) -> Option<&ReceiveWqe<P>> {
        self.wqes.get(index)
    }

    /// Whether a receive may complete before earlier messages are delivered.
    #[inline]
    pub(super) fn is_unordered(&self, index: u32) -> bool {
        self.unordered
            && self
                .get(index)
                .is_some_and(|wqe| !wqe.receive.completion_fence)
    }

    /// Completes a receive, now or after the earlier ones.
    #[inline]
    pub(super) fn finish(&mut self, host: &mut impl Host<P>, index: u32, arrival: Arrival) {
        if index == self.wqes.head() || self.is_unordered(index) {
            if let Some(wqe) = self.wqes.take(index) {
                host.complete_receive(self.tag, wqe.buffer, Ok(arrival));
            }
        } else if let Some(wqe) = self.wqes.get_mut(index) {
            wqe.outcome = Some(arrival);
        }
        while !self.wqes.is_empty() && self.wqes.front().is_none_or(|wqe| wqe.outcome.is_some()) {
            if let Some(ReceiveWqe {
                buffer,
                outcome: Some(arrival),
                ..
            }) = self.wqes.pop()
            {
                host.complete_receive(self.tag, buffer, Ok(arrival));
            }
        }
    }

    /// Whether the peer waits for an RNR-Cancel. Clears the flag.
    pub(super) fn take_rnr(&mut self) -> bool {
        core::mem::take(&mut self.rnr_sent)
    }

    /// The Posted CSN of an RNR-Cancel (4.10.1).
    pub(super) fn posted(&self, host: &mut impl Host<P>) -> Serial {
        let end = self.wqes.end();
        if self.shared {
            let expected = self.wqes.indices_from(0).find(|index| self.is_free(*index));
            self.csn(expected.unwrap_or(end))
        } else {
            let more = host.receives_posted(self.tag).min(CAPACITY);
            self.csn(end).plus(more).previous()
        }
    }

    /// Flushes every receive. The one that has `failed` gets its own status (5.3.3).
    pub(super) fn flush(&mut self, host: &mut impl Host<P>, failed: Option<(u32, Status)>) {
        for index in self.wqes.indices_from(0) {
            if let Some(wqe) = self.wqes.pop() {
                let status = match (failed, wqe.outcome) {
                    (Some((failed, status)), _) if failed == index => status,
                    (_, Some(_)) => Status::FlushedComplete,
                    (_, None) => Status::Flushed,
                };
                host.complete_receive(self.tag, wqe.buffer, Err(status));
            }
        }
        self.rnr_sent = false;
    }

    pub(super) fn shrink(&mut self) {
        self.wqes.shrink();
    }

    #[inline]
    fn is_free(&self, index: u32) -> bool {
        self.get(index).is_some_and(|wqe| !wqe.claimed)
    }

    #[inline]
    fn csn(&self, index: u32) -> Serial {
        Serial(index as u16)
    }
}
