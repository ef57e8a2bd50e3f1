// SPDX-License-Identifier: GPL-2.0

//! Congestion control (chapter 6).
//!
//! An engine applies the baseline's rules to every ack. An [`Algorithm`] looks at the connection once
//! a round and sets the [`Parameters`] of those rules, as spec 6.2 describes.

mod aggregate;
mod cubic;
mod loss;
#[cfg(test)]
mod signals;
mod swift;
mod tolerant;

use crate::{
    settings::{CcAlgorithm, UNIT},
    util::US,
    Nanos, Settings,
};
use swift::Swift;
use tolerant::Tolerant;

pub(crate) use aggregate::{AggregateWindow, Delivery};

/// A burst holds what a connection sends in this time. On a slow path that is one packet, so that
/// every flow stays in use and has packets behind a loss.
pub(crate) const BURST_TIME: Nanos = 250 * US;

/// From this size of burst on, a flow whose window cannot fill one wastes its host's time.
pub(crate) const LONG_BURST: u32 = 8;

/// What an algorithm controls. Packets and factors are in thousandths.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parameters {
    /// The growth in a round trip.
    pub(crate) epsilon: u32,
    /// The reduction for each congestion mark.
    pub(crate) beta: u32,
    /// The reduction for each loss.
    pub(crate) lambda: u32,
    /// The factor on the peer's rate hint.
    pub(crate) gamma: u32,
    /// The time added to the round trip when a rate hint becomes a window.
    pub(crate) omega: Nanos,
    /// A round trip longer than this shrinks the window in proportion to the excess.
    pub(crate) delay_limit: Option<Nanos>,
    /// The window, in whole packets, that delay does not shrink further.
    pub(crate) delay_floor: u32,
    /// Whether to move window from slow flows to fast ones, and to look for better paths.
    pub(crate) balance: bool,
}

impl Parameters {
    fn baseline(settings: &Settings) -> Self {
        Self {
            epsilon: settings.epsilon,
            beta: settings.beta,
            lambda: settings.lambda,
            gamma: settings.gamma,
            omega: settings.omega_us.into(),
            delay_limit: None,
            delay_floor: 0,
            balance: false,
        }
    }
}

/// What an algorithm learns of a round: the time in which a window of packets was delivered or lost.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Round {
    /// The time of its end.
    pub(crate) now: Nanos,
    /// The time since the previous one ended, or else since the connection was made.
    pub(crate) elapsed: Nanos,
    /// `QWND` at its end.
    pub(crate) window: u32,
    /// `AWND.QP`. It is negative if the window has shrunk below what is in flight.
    pub(crate) free: i64,
    /// The peer's rate hint in Gb/s, lowered to the own link's speed. Zero is none.
    pub(crate) rate: u16,
    /// The packets that wait to be sent, of the requests and responses that have been taken up.
    pub(crate) backlog: u32,
    /// The packets that a flow should send at once, for its host to be efficient.
    pub(crate) burst: u32,
    pub(crate) delivered: u32,
    pub(crate) marked: u32,
    /// The packets sent again for a gap or a timeout.
    pub(crate) lost: u32,
    /// Those sent again for a timeout.
    pub(crate) timed_out: u32,
    /// The connection's smoothed round trip.
    pub(crate) srtt: Nanos,
    /// The mean deviation from that.
    pub(crate) deviation: Nanos,
    /// Its least round trip. Zero if none was measured.
    pub(crate) min_rtt: Nanos,
    /// The least one in this round.
    pub(crate) best_rtt: Option<Nanos>,
}

impl Round {
    /// The time that packets spend in queues.
    pub(crate) fn queueing(&self) -> Nanos {
        self.srtt.saturating_sub(self.min_rtt)
    }

    /// The time that even its fastest packet did: a queue that stands on every path.
    fn standing_queue(&self) -> Nanos {
        self.best_rtt
            .unwrap_or(self.srtt)
            .saturating_sub(self.min_rtt)
    }
}

/// What became of a flow's packets.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) delivered: u32,
    pub(crate) marked: u32,
    /// Those sent again, for any cause.
    pub(crate) resent: u32,
    /// Those sent again for a timeout.
    pub(crate) timed_out: u32,
}

/// A flow's part of the window, and of the round.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    /// `FWND[f]`. The flow is inactive while this is zero.
    pub(crate) window: u32,
    /// The packets that are not yet acknowledged.
    pub(crate) in_flight: u32,
    /// Zero until it has an ack outside fast start.
    pub(crate) srtt: Nanos,
    pub(crate) counts: Counts,
}

/// A congestion control algorithm.
trait Algorithm {
    /// Adjusts the baseline's parameters for the next round. The first call has an empty round
    /// and no flows.
    fn evaluate(
        &mut self,
        round: &Round,
        flows: &[Share],
        settings: &Settings,
        parameters: &mut Parameters,
    );
}

/// The algorithm that the setting `cc` chooses.
pub(crate) enum Selected {
    Tolerant(Tolerant),
    Baseline,
    Swift(Swift),
    #[cfg(test)]
    Probe(signals::Probe),
}

impl Selected {
    pub(crate) fn new(settings: &Settings) -> Self {
        #[cfg(test)]
        if settings.cc == signals::PROBE {
            return Self::Probe(signals::Probe::default());
        }
        match CcAlgorithm::from_value(settings.cc) {
            CcAlgorithm::Tolerant => Self::Tolerant(Tolerant::default()),
            CcAlgorithm::Baseline => Self::Baseline,
            CcAlgorithm::Swift => Self::Swift(Swift::default()),
        }
    }

    pub(crate) fn evaluate(
        &mut self,
        round: &Round,
        flows: &[Share],
        settings: &Settings,
    ) -> Parameters {
        let mut parameters = Parameters::baseline(settings);
        match self {
            Self::Tolerant(cc) => cc.evaluate(round, flows, settings, &mut parameters),
            Self::Swift(cc) => cc.evaluate(round, flows, settings, &mut parameters),
            #[cfg(test)]
            Self::Probe(cc) => cc.evaluate(round, flows, settings, &mut parameters),
            Self::Baseline => {}
        }
        parameters
    }
}

/// Growth that makes use of an empty path in a few rounds.
///
/// The window grows by half in each round until the first sign of congestion. It speeds up to that
/// again after some rounds without any queue.
#[derive(Default)]
struct Growth {
    started: bool,
    calm_rounds: u32,
}

impl Growth {
    /// The calm rounds after which each doubles epsilon.
    const ROUNDS: u32 = 4;

    fn apply(&mut self, round: &Round, congested: bool, parameters: &mut Parameters) {
        self.started |= congested;
        let calm = !congested && round.standing_queue() <= round.min_rtt / 4;
        self.calm_rounds = if calm {
            self.calm_rounds.saturating_add(1)
        } else {
            0
        };
        let doublings = self.calm_rounds.saturating_sub(Self::ROUNDS);
        let wanted = match self.started {
            true => parameters
                .epsilon
                .saturating_mul(2u32.saturating_pow(doublings)),
            false => u32::MAX,
        };
        let half = round.window.saturating_mul(UNIT) / 2;
        parameters.epsilon = parameters.epsilon.max(wanted.min(half));
    }
}

/// The round trip from which an algorithm counts its target delay.
///
/// It is the least one, until a window that can shrink no further still meets too much delay. Then
/// the queue is someone else's or the path has changed, and yielding more would be of no use.
#[derive(Default)]
struct BaseRtt {
    raised: Nanos,
    rounds_at_floor: u32,
}

impl BaseRtt {
    const ROUNDS: u32 = 8;

    /// Sets the limit to `target` above it.
    fn apply(&mut self, round: &Round, target: Nanos, parameters: &mut Parameters) {
        let limit = self.limit(
            round.srtt,
            round.min_rtt,
            round.window <= parameters.delay_floor,
            target,
        );
        parameters.delay_limit = (round.min_rtt != 0).then_some(limit);
    }

    /// Takes in a round that had this `rtt`, and returns the limit.
    fn limit(&mut self, rtt: Nanos, min_rtt: Nanos, at_floor: bool, target: Nanos) -> Nanos {
        self.raised = self.raised.min(rtt);
        let limit = self.raised.max(min_rtt).saturating_add(target);
        self.rounds_at_floor = if at_floor && rtt > limit {
            self.rounds_at_floor.saturating_add(1)
        } else {
            0
        };
        if self.rounds_at_floor >= Self::ROUNDS {
            self.raised = rtt;
        }
        limit
    }
}
