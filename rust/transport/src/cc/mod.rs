// SPDX-License-Identifier: GPL-2.0

//! Congestion control (chapter 6).
//!
//! An algorithm, built in or loaded, is given a [`Context`] at each [`Event`] that it wants. It
//! either holds the window itself, or steers the baseline's rules, which the engine applies to
//! every ack.

mod aggregate;
mod cubic;
mod interface;
mod loaded;
mod loss;
mod names;
mod pacer;
mod parameters;
#[cfg(test)]
mod signals;
mod swift;
mod tolerant;

use crate::{
    settings::{CcAlgorithm, UNIT},
    util::{blend, US},
    Allocator, Host, Nanos, Platform,
};
use loaded::Loaded;
use swift::Swift;
use tolerant::Tolerant;

pub(crate) use aggregate::{AggregateWindow, Delivery};
pub use interface::{
    Constants, Context, Control, Event, EventSignals, FlowSignals, LossCause, Program, QpSignals,
    Words, SIGNAL_WORDS, VERSION,
};
pub use names::{BadName, Name, BUILT_IN, FIRST_LOADED, NAME_SIZE};
pub(crate) use pacer::Pacer;
pub(crate) use parameters::Parameters;

/// A burst holds what a connection sends in this time. On a slow path that is one packet, so that
/// every flow stays in use and has packets behind a loss.
pub(crate) const BURST_TIME: Nanos = 250 * US;

/// From this size of burst on, a flow whose window cannot fill one wastes its host's time.
pub(crate) const LONG_BURST: u32 = 8;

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

/// What decides with whom a connection shares an aggregate window.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) struct Sharing {
    /// The value of `cc` for the algorithm that it runs.
    pub(crate) algorithm: u32,
    /// Whether that asks for the aggregate window.
    pub(crate) aggregates: bool,
}

/// A queue pair's algorithm, with its state.
pub(crate) enum Algorithm<P: Platform> {
    Tolerant(Tolerant),
    Baseline,
    Swift(Swift),
    /// With its value of `cc`.
    Loaded(u32, P::Box<Loaded<P>>),
}

impl<P: Platform> Algorithm<P> {
    /// The one that the setting `cc` chooses, or the default if that has been unloaded. Fails if
    /// there is no memory.
    pub(crate) fn new(host: &mut impl Host<P>, cc: u32) -> Option<Self> {
        if let Some(program) = (cc >= FIRST_LOADED).then(|| host.program(cc)).flatten() {
            return Some(Self::Loaded(cc, host.boxed(Loaded::new(program))?));
        }
        Some(match CcAlgorithm::from_value(cc) {
            CcAlgorithm::Tolerant => Self::Tolerant(Tolerant::default()),
            CcAlgorithm::Baseline => Self::Baseline,
            CcAlgorithm::Swift => Self::Swift(Swift::default()),
        })
    }

    /// The value of `cc` that stands for it.
    pub(crate) fn value(&self) -> u32 {
        match self {
            Self::Tolerant(_) => CcAlgorithm::Tolerant as u32,
            Self::Baseline => CcAlgorithm::Baseline as u32,
            Self::Swift(_) => CcAlgorithm::Swift as u32,
            Self::Loaded(value, _) => *value,
        }
    }

    /// Makes room for the state of this many flows, if there is memory.
    pub(crate) fn reserve_flows(&mut self, host: &mut impl Allocator<P>, flows: u16) -> Option<()> {
        match self {
            Self::Loaded(_, loaded) => loaded.reserve_flows(host, flows),
            _ => Some(()),
        }
    }

    /// Forgets its state.
    pub(crate) fn reset(&mut self) {
        match self {
            Self::Tolerant(state) => *state = Tolerant::default(),
            Self::Baseline => {}
            Self::Swift(state) => *state = Swift::default(),
            Self::Loaded(_, loaded) => loaded.reset(),
        }
    }

    /// Whether it may read `in_flight`, `backlog` and the flows' counts, which take a walk over the
    /// flows or the tags. No built-in one does.
    #[inline]
    pub(crate) fn reads_sums(&self) -> bool {
        matches!(self, Self::Loaded(..))
    }

    #[inline]
    pub(crate) fn handles(&self, event: Event) -> bool {
        match self {
            Self::Tolerant(_) | Self::Swift(_) => matches!(event, Event::Start | Event::Round),
            Self::Baseline => false,
            Self::Loaded(_, loaded) => loaded.handles(event),
        }
    }

    /// Shows it an event that it [`handles`](Self::handles).
    #[inline]
    pub(crate) fn handle(&mut self, event: Event, cc: &mut Context) {
        match self {
            Self::Tolerant(state) => state.evaluate(cc),
            Self::Baseline => {}
            Self::Swift(state) => state.evaluate(cc),
            Self::Loaded(_, loaded) => loaded.handle(event, cc),
        }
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

    /// Sets epsilon.
    fn apply(&mut self, cc: &mut Context, congested: bool) {
        self.started |= congested;
        let calm = !congested && cc.qp.standing_queue() <= cc.qp.min_rtt / 4;
        self.calm_rounds = if calm {
            self.calm_rounds.saturating_add(1)
        } else {
            0
        };
        let doublings = self.calm_rounds.saturating_sub(Self::ROUNDS);
        let wanted = match self.started {
            true => (cc.settings.epsilon).saturating_mul(1u64.wrapping_shl(doublings.min(32))),
            false => u64::MAX,
        };
        let half = cc.qp.window.saturating_mul(UNIT.into()) / 2;
        cc.control.epsilon = cc.settings.epsilon.max(wanted.min(half));
    }
}

/// The delay that comes and goes, and so is no queue that a smaller window would drain.
///
/// A host that is not scheduled holds packets back, and then lets them go all at once. So does a
/// link that holds acks behind the peer's data. A window must last for that time too.
#[derive(Default)]
struct Jitter(Nanos);

impl Jitter {
    /// Takes in the mean deviation of a round's samples, and returns `target` with room for that.
    fn widen(&mut self, target: Nanos, deviation: Nanos) -> Nanos {
        self.0 = blend(self.0, deviation, 2);
        target.saturating_add(self.0.min(target).saturating_mul(4))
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

    /// Sets the delay limit to `target` above it.
    fn apply(&mut self, cc: &mut Context, target: Nanos) {
        let Context { qp, control, .. } = cc;
        let at_floor = qp.window <= control.delay_floor;
        let limit = self.limit(qp.srtt, qp.min_rtt, at_floor, target);
        control.delay_limit = if qp.min_rtt == 0 { 0 } else { limit };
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
