// SPDX-License-Identifier: GPL-2.0

//! The RNR timer: a tag's backoff while its peer has no receive posted (4.10).

use crate::{
    metaroce::{context::Cx, wire::Backoff},
    Nanos,
};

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
        counts: bool,
    ) -> u32 {
        if self.is_open() || self.is_probing(index) {
            self.state = State::Waiting(cx.wake_after(backoff.nanos()));
            self.waits = self.waits.saturating_add(counts.into());
        } else if self.state != State::ProbeDue {
            // The latest backoff applies, even if shorter (8.5.6). Any probe is abandoned: the peer
            // may be unable to accept it without this packet.
            self.state = State::Waiting(cx.wake_after(backoff.nanos()));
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
