// SPDX-License-Identifier: GPL-2.0

//! Congestion control (chapter 6).
//!
//! [`Windows`] applies the baseline's rules to every ack. An [`Algorithm`] looks at the connection
//! once a round and sets the [`Parameters`] of those rules, as spec 6.2 describes.

mod fast_start;
#[cfg(test)]
mod signals;
mod swift;
mod tolerant;
mod window;

use crate::{settings::UNIT, Nanos, Settings};
use swift::Swift;
use tolerant::Tolerant;

pub(crate) use fast_start::FastStart;
pub(crate) use window::{Feedback, Windows, LONG_BURST};

/// What an algorithm controls. Packets and factors are in thousandths.
#[derive(Clone, Copy, Debug)]
struct Parameters {
    /// The growth in a round trip.
    epsilon: u32,
    /// The reduction for each congestion mark.
    beta: u32,
    /// The reduction for each loss.
    lambda: u32,
    /// The factor on the peer's rate hint.
    gamma: u32,
    /// The time added to the round trip when a rate hint becomes a window.
    omega: Nanos,
    /// A round trip longer than this shrinks the window in proportion to the excess.
    delay_limit: Option<Nanos>,
    /// The window, in whole packets, that delay does not shrink further.
    delay_floor: u32,
    /// Whether to move window from slow flows to fast ones, and to look for better paths.
    balance: bool,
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

/// What an algorithm learns of a round: the time in which a window of packets met their fate.
#[derive(Clone, Copy, Debug, Default)]
struct Round {
    /// The time of its end.
    now: Nanos,
    /// The time since the previous one ended, or else since the connection was made.
    elapsed: Nanos,
    /// `QWND` at its end.
    window: u32,
    /// `AWND.QP`. It is negative if the window has shrunk below what is in flight.
    free: i64,
    /// The peer's rate hint in Gb/s, lowered to the own link's speed. Zero is none.
    rate: u16,
    /// The packets that wait to be sent, of the requests and responses that have been taken up.
    backlog: u32,
    /// The packets that a flow should send at once, for its host to be efficient.
    burst: u32,
    delivered: u32,
    marked: u32,
    /// The packets sent again for a gap or a timeout.
    lost: u32,
    /// Those sent again for a timeout.
    timed_out: u32,
    /// The connection's smoothed round trip.
    srtt: Nanos,
    /// The mean deviation from that.
    deviation: Nanos,
    /// Its least round trip. Zero if none was measured.
    min_rtt: Nanos,
    /// The least one in this round.
    best_rtt: Option<Nanos>,
}

impl Round {
    /// The time that packets spend in queues.
    fn queueing(&self) -> Nanos {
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
struct Share {
    /// `FWND[f]`. The flow is inactive while this is zero.
    window: u32,
    /// The packets that are not yet acknowledged.
    in_flight: u32,
    /// Zero until it has an ack outside fast start.
    srtt: Nanos,
    counts: Counts,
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
enum Chosen {
    Tolerant(Tolerant),
    Baseline,
    Swift(Swift),
    #[cfg(test)]
    Probe(signals::Probe),
}

impl Chosen {
    fn new(settings: &Settings) -> Self {
        match settings.cc {
            0 => Self::Tolerant(Tolerant::default()),
            2 => Self::Swift(Swift::default()),
            #[cfg(test)]
            signals::PROBE => Self::Probe(signals::Probe::default()),
            _ => Self::Baseline,
        }
    }

    fn evaluate(&mut self, round: &Round, flows: &[Share], settings: &Settings) -> Parameters {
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
    const PATIENCE: u32 = 4;

    fn apply(&mut self, round: &Round, congested: bool, parameters: &mut Parameters) {
        self.started |= congested;
        let calm = !congested && round.standing_queue() <= round.min_rtt / 4;
        self.calm_rounds = if calm {
            self.calm_rounds.saturating_add(1)
        } else {
            0
        };
        let doublings = self.calm_rounds.saturating_sub(Self::PATIENCE);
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
    rounds_in_vain: u32,
}

impl BaseRtt {
    const PATIENCE: u32 = 8;

    /// Sets the limit to `target` above it.
    fn apply(&mut self, round: &Round, target: Nanos, parameters: &mut Parameters) {
        self.raised = self.raised.min(round.srtt);
        let limit = self.raised.max(round.min_rtt).saturating_add(target);
        let in_vain = round.srtt > limit && round.window <= parameters.delay_floor;
        self.rounds_in_vain = if in_vain {
            self.rounds_in_vain.saturating_add(1)
        } else {
            0
        };
        if self.rounds_in_vain >= Self::PATIENCE {
            self.raised = round.srtt;
        }
        parameters.delay_limit = (round.min_rtt != 0).then_some(limit);
    }
}
