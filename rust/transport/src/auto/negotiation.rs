// SPDX-License-Identifier: GPL-2.0

//! Choosing a connection's protocol, so that both ends choose the same.
//!
//! An end takes no request until it has chosen, and meanwhile probes the peer's queue pair in both
//! protocols. Any MetaRoCE packet from there, a probe included, chooses MetaRoCE. Only a packet that
//! shows the peer to have chosen RoCEv2 chooses that. Two ends that are both choosing therefore
//! come to MetaRoCE, whatever is lost or late.
//!
//! If the peer stays silent, RC chooses RoCEv2 when it would otherwise have failed. RoCEv2's UC
//! never answers, so UC soon guesses that, goes on probing, and changes if it was wrong.

use super::{
    probe::{self, Evidence},
    Protocol,
};
use crate::{
    metaroce::retry_bound,
    roce::wire::MASK,
    util::{nanos, MS},
    Address, Config, Counter, Frame, Header, Input, Limits, Nanos,
};

/// The time between probes while a request waits, which doubles from the first to the second.
const FIRST_INTERVAL: Nanos = MS;
const LONGEST_INTERVAL: Nanos = 32 * MS;

/// How long UC's first request waits for an answer.
pub(super) const UC_WAIT: Nanos = 50 * MS;

/// The time between probes while UC sends on a guess.
pub(super) const GUESS_INTERVAL: Nanos = 250 * MS;

/// How many of the peer's probes may each prompt one then. The peer may be doing the same.
const MAX_PROMPTS: u8 = 8;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum State {
    Open,
    /// UC uses RoCEv2, and has not heard from the peer.
    Guessed,
    Chosen(Protocol),
}

/// What becomes of a packet.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verdict {
    /// It is for the engine of [`Negotiation::protocol`].
    Deliver,
    /// It was part of the probing.
    Consumed,
    /// It is dropped.
    Drop(Counter),
}

/// The probes to send on each path.
#[derive(Debug, Default)]
pub struct Probes {
    /// In MetaRoCE.
    pub metaroce: Option<Header>,
    /// In RoCEv2.
    pub rocev2: Option<Header>,
}

/// One end's choice of protocol, from RTR until it [`is_over`](Self::is_over).
///
/// The host shows it every input and packet, and [`poll`](Self::poll)s it afterwards. Whenever
/// [`protocol`](Self::protocol) changes, the host connects an engine and [`replay`](Self::replay)s.
#[derive(Debug)]
pub struct Negotiation {
    config: Config,
    peer: Address,
    receive_psn: u32,
    limits: Limits,
    send_psn: Option<u32>,
    state: State,
    /// Since when a request has waited.
    waiting_since: Option<Nanos>,
    next_probe: Nanos,
    interval: Nanos,
    /// A MetaRoCE probe is due even if no request waits.
    prompted: bool,
    prompts: u8,
    /// The RoCEv2 probes that may yet be answered.
    unanswered: u32,
    /// The PSN in those answers. Until it has had a request, rxe puts the one before zero there, or
    /// one of its queue pair's last connection.
    answer_psn: u32,
    /// The peer's device has said in MetaRoCE that its queue pair is not ready.
    is_awaited: bool,
}

impl Negotiation {
    /// Begins for a queue pair that enters RTR, and expects `receive_psn` first.
    pub fn new(config: &Config, peer: Address, receive_psn: u32) -> Self {
        Self {
            config: *config,
            peer,
            receive_psn,
            limits: Limits::default(),
            send_psn: None,
            state: State::Open,
            waiting_since: None,
            next_probe: 0,
            interval: FIRST_INTERVAL,
            prompted: true,
            prompts: 0,
            unanswered: 0,
            answer_psn: MASK,
            is_awaited: false,
        }
    }

    /// The attributes to connect an engine with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The protocol to use now.
    pub fn protocol(&self) -> Option<Protocol> {
        match self.state {
            State::Open => None,
            State::Guessed => Some(Protocol::RoceV2),
            State::Chosen(protocol) => Some(protocol),
        }
    }

    /// Whether the choice is final, and the engine may have every packet.
    pub fn is_over(&self) -> bool {
        match self.state {
            State::Open | State::Guessed => false,
            State::Chosen(Protocol::MetaRoce) => true,
            State::Chosen(Protocol::RoceV2) => self.unanswered == 0,
        }
    }

    /// Remembers what a later engine must be told of `input`.
    pub fn record(&mut self, input: Input<'_>) {
        match input {
            Input::Limits(limits) => self.limits = limits,
            Input::RnrTimer(timer) => self.config.rnr_timer = timer,
            Input::Start(_, psn) => self.send_psn = Some(psn),
            _ => {}
        }
    }

    /// The inputs that bring a newly connected engine up to date.
    pub fn replay(&self) -> impl Iterator<Item = Input<'static>> {
        let limits = Input::Limits(self.limits);
        let inputs = |psn| [limits, Input::Start(0, psn), Input::RequestPosted(0)];
        self.send_psn.map(inputs).into_iter().flatten()
    }

    /// Takes in a packet for the queue pair.
    pub fn receive(&mut self, protocol: Protocol, source: &Address, frame: Frame<'_>) -> Verdict {
        let evidence = match protocol {
            _ if *source != self.peer => Evidence::None(Some(Counter::DropSourceAddress)),
            Protocol::MetaRoce => probe::of_metaroce(frame, &self.config),
            Protocol::RoceV2 => probe::of_roce(frame, &self.config, self.receive_psn),
        };
        let verdict = match (self.state, evidence) {
            (State::Chosen(chosen), _) if chosen != protocol => {
                return Verdict::Drop(Counter::DropProtocol)
            }
            // The engine could take this answer to a probe for an ack of what it has sent since.
            (State::Chosen(_), Evidence::Ack(psn, 0))
                if psn == self.answer_psn && self.unanswered != 0 =>
            {
                self.unanswered = self.unanswered.saturating_sub(1);
                return Verdict::Consumed;
            }
            (State::Chosen(_), Evidence::Ack(..)) => {
                self.unanswered = 0;
                return Verdict::Deliver;
            }
            (State::Chosen(_), _) => return Verdict::Deliver,
            (_, Evidence::None(counter)) => {
                return counter.map_or(Verdict::Consumed, Verdict::Drop)
            }
            // The peer may get RoCEv2 data first, and choose that. So it must choose before we do.
            (State::Guessed, Evidence::Probe) => {
                self.prompted |= self.prompts < MAX_PROMPTS;
                self.prompts = self.prompts.saturating_add(1);
                return Verdict::Consumed;
            }
            (_, Evidence::Ack(..)) if self.unanswered == 0 => {
                return Verdict::Drop(Counter::DropResponse)
            }
            (_, Evidence::Ack(psn, _)) => {
                (self.answer_psn, self.unanswered) = (psn, self.unanswered.saturating_sub(1));
                Verdict::Consumed
            }
            (_, Evidence::NotReady) => {
                self.is_awaited = true;
                return Verdict::Consumed;
            }
            (_, Evidence::EchoReply) => Verdict::Consumed,
            (_, Evidence::Probe | Evidence::Traffic(_)) => Verdict::Deliver,
        };
        self.state = State::Chosen(protocol);
        verdict
    }

    /// Tells which probes are due, given whether the send queue `has_requests`. `ports` has a bit
    /// for each ready port.
    pub fn poll(&mut self, now: Nanos, has_requests: bool, ports: u16) -> Probes {
        if matches!(self.state, State::Chosen(_)) {
            return Probes::default();
        }
        if self.state == State::Open {
            self.waiting_since = has_requests.then(|| self.waiting_since.unwrap_or(now));
            if self.end_of_wait().is_some_and(|end| end <= now) {
                self.state = match self.config.reliable {
                    true => State::Chosen(Protocol::RoceV2),
                    false => State::Guessed,
                };
                return Probes::default();
            }
        }
        let is_due = has_requests && now >= self.next_probe;
        let mut probes = Probes::default();
        if core::mem::take(&mut self.prompted) || is_due {
            probes.metaroce = Some(probe::echo(&self.config, ports));
        }
        if is_due {
            let interval = match self.state {
                State::Guessed => GUESS_INTERVAL,
                _ => self.interval,
            };
            self.next_probe = now.saturating_add(interval);
            self.interval = self.interval.saturating_mul(2).min(LONGEST_INTERVAL);
            if let Some(psn) = self.send_psn.filter(|_| self.config.reliable) {
                probes.rocev2 = Some(probe::duplicate(&self.config, psn));
                self.unanswered = self.unanswered.saturating_add(1);
            }
        }
        probes
    }

    /// When to [`poll`](Self::poll) again.
    pub fn deadline(&self) -> Option<Nanos> {
        self.waiting_since.filter(|_| self.state == State::Open)?;
        Some(
            self.next_probe
                .min(self.end_of_wait().unwrap_or(Nanos::MAX)),
        )
    }

    fn end_of_wait(&self) -> Option<Nanos> {
        let settings = &self.config.settings;
        let longest = match self.config.reliable {
            true if self.is_awaited => {
                retry_bound(&self.limits, settings)?.max(nanos(settings.hrnr_timeout_ms, MS))
            }
            true => retry_bound(&self.limits, settings)?,
            false => UC_WAIT,
        };
        // This host may have been stopped, so a wait counts only once it has had some probes.
        let has_retried = self.interval == LONGEST_INTERVAL;
        has_retried.then_some(self.waiting_since?.saturating_add(longest))
    }
}
