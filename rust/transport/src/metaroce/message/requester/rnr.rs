// SPDX-License-Identifier: GPL-2.0

//! The RNR timer: a tag's backoff while its peer has no receive posted (4.10).

use super::Requester;
use crate::{
    metaroce::{context::Cx, wire::Backoff},
    Nanos, Platform, Serial,
};

/// The times that the wait between probes may double.
const MAX_DOUBLINGS: u32 = 7;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
enum State {
    #[default]
    Open,
    Waiting(Nanos),
    /// One packet may go, to see whether the peer is ready.
    ProbeDue,
    /// A packet of the request with this index has gone.
    Probing(u32),
}

/// Whether a tag may send requests.
#[derive(Debug, Default)]
pub(super) struct RnrTimer {
    state: State,
    /// The waits since the peer was last ready.
    waits: u32,
}

impl RnrTimer {
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.state == State::Open
    }

    #[inline]
    pub(super) fn allows_sending(&self) -> bool {
        matches!(self.state, State::Open | State::ProbeDue)
    }

    /// Notes that a packet of a request goes out, and returns whether it is a probe.
    #[inline]
    pub(super) fn sent(&mut self, index: u32) -> bool {
        let probe = self.state == State::ProbeDue;
        if probe {
            self.state = State::Probing(index);
        }
        probe
    }

    /// Notes that the packet did not go out after all.
    pub(super) fn take_back(&mut self, index: u32) {
        if self.is_probing(index) {
            self.state = State::ProbeDue;
        }
    }

    /// Whether the request with this index is the current probe.
    #[inline]
    pub(super) fn is_probing(&self, index: u32) -> bool {
        self.state == State::Probing(index)
    }

    /// Notes the refusal of a request's packet, and returns the RNR retries used so far.
    pub(super) fn refused<H>(
        &mut self,
        cx: &mut Cx<'_, H>,
        index: u32,
        backoff: Backoff,
        (counts, is_endless): (bool, bool),
    ) -> u32 {
        // A peer that greets is sure to send an RNR-Cancel, so probes only make up for a lost one. Where
        // retries are counted, their spacing is the peer's to choose.
        let doublings = if is_endless && cx.peer.is_extended() {
            self.waits.min(MAX_DOUBLINGS)
        } else {
            0
        };
        let wait = backoff
            .nanos()
            .saturating_mul(1u64.wrapping_shl(doublings))
            .min(cx.rto_max())
            .max(backoff.nanos());
        if self.is_open() || self.is_probing(index) {
            self.state = State::Waiting(cx.wake_after(wait));
            self.waits = self.waits.saturating_add(counts.into());
        } else if self.state != State::ProbeDue {
            // The latest backoff applies, even if shorter (8.5.6). Any probe is abandoned: the peer
            // may be unable to accept it without this packet.
            self.state = State::Waiting(cx.wake_after(wait));
        }
        self.waits
    }

    /// Ends the RNR wait, and returns whether there was one.
    pub(super) fn release(&mut self) -> bool {
        !core::mem::take(self).is_open()
    }

    pub(super) fn timer<H>(&mut self, cx: &mut Cx<'_, H>) {
        if matches!(self.state, State::Waiting(until) if cx.is_due(until)) {
            self.state = State::ProbeDue;
        }
    }
}

/// How far a tag may send after an RNR-Cancel. The peer may have posted a single receive, and would
/// refuse a whole window again for each.
#[derive(Debug, Default)]
pub(super) struct ReceiveCredit {
    /// The highest CSN that has a receive as far as is known, and the guesses beyond it, in halves.
    limit: Option<(Serial, u32)>,
}

impl ReceiveCredit {
    /// With this many guesses, the peer is taken to keep up.
    const UNLIMITED: u32 = 2 * 256;

    /// Takes in the Posted CSN of an RNR-Cancel.
    pub(super) fn set(&mut self, posted: Serial) {
        self.limit = Some((posted, 2));
    }

    pub(super) fn clear(&mut self) {
        self.limit = None;
    }

    #[inline]
    pub(super) fn allows(&self, csn: Serial) -> bool {
        self.limit
            .is_none_or(|(posted, halves)| !posted.plus(halves / 2).before(csn))
    }

    /// Notes that the request with this CSN has completed. A guess that was right earns another half.
    #[inline]
    pub(super) fn completed(&mut self, csn: Serial) {
        if let Some((_, halves)) = self.limit.filter(|(posted, _)| posted.before(csn)) {
            self.limit = (halves < Self::UNLIMITED).then_some((csn, halves.saturating_add(1)));
        }
    }
}

impl<P: Platform> Requester<P> {
    /// Takes in an RNR-Cancel, and returns whether it ends a wait.
    pub(crate) fn cancel_rnr(&mut self, posted: Serial) -> bool {
        let was_waiting = self.rnr.release();
        if was_waiting {
            self.credit.set(posted);
        }
        was_waiting
    }

    /// Whether the request with this index may go. The oldest always may.
    #[inline]
    pub(super) fn has_credit(&self, index: u32) -> bool {
        let items = &self.queue.items;
        index == items.head()
            || items
                .get(index)
                .is_none_or(|item| self.credit.allows(item.value.csn))
    }

    /// Ends the RNR wait if the peer has accepted a packet of the request that it refused.
    #[inline]
    pub(super) fn accepted(&mut self, index: u32) {
        if !self.rnr.is_open() {
            self.accepted_probe(index);
            if self
                .queue
                .first_refused()
                .is_some_and(|(first, _)| first == index)
            {
                self.rnr.release();
            }
        }
    }

    pub(super) fn accepted_probe(&mut self, index: u32) {
        if self.rnr.is_probing(index) {
            self.rnr.release();
        }
    }
}
