// SPDX-License-Identifier: GPL-2.0

//! The paths to the peer, and which of them work (7.5).

use crate::{
    metaroce::context::Cx,
    util::{nanos, MS, US},
    Config, Nanos, Path, MAX_PATHS,
};

/// The time between probes of a dead path, if the round trip is no longer.
const PROBE_INTERVAL: Nanos = 25 * MS;

/// The consecutive probe replies that revive a dead path. A lossy path rarely gives them.
const ANSWERS_TO_RECOVER: u8 = 4;

#[derive(Clone, Copy, Debug, Default)]
struct State {
    /// `None` while its local port is absent, down or drained.
    path: Option<Path>,
    /// Whether it has stopped delivering.
    dead: bool,
    /// For ever while the peer reports its far end down; then the end of the debounce time.
    blocked_until: Option<Nanos>,
    /// The time of its latest ack.
    heard: Nanos,
    /// The timestamp of a probe that has no answer.
    probe: Option<u32>,
    answers: u8,
}

/// A set of paths.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(super) struct Set(u16);

impl Set {
    #[inline]
    pub(super) fn contains(self, path: u8) -> bool {
        self.0
            .checked_shr(path.into())
            .is_some_and(|rest| rest & 1 != 0)
    }

    pub(super) fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub(super) fn members(self) -> impl Iterator<Item = u8> {
        (0..MAX_PATHS as u8).filter(move |path| self.contains(*path))
    }

    /// The member at `position`, modulo the size of the set.
    fn at(self, position: u32) -> Option<u8> {
        self.members()
            .nth(position.checked_rem(self.len())? as usize)
    }
}

#[derive(Debug, Default)]
pub(super) struct Paths {
    states: [State; MAX_PATHS],
    /// Those that have ever been present. Flows keep their places when one goes away.
    known: Set,
    usable: Set,
    /// The position of flow 0 among the known paths (7.5.3).
    base: u32,
    failovers: u32,
    /// The peer's latest active port set, and the union of all that it has sent.
    ports: u16,
    ports_seen: u16,
    next_probe: Nanos,
}

impl Paths {
    pub(super) fn new(config: &Config, seed: u32) -> Self {
        const GOLDEN: u32 = 0x9e37_79b1;

        let hash = [config.local_qp, config.remote_qp, seed]
            .into_iter()
            .fold(0u32, |hash, word| {
                (hash ^ word).wrapping_mul(GOLDEN).rotate_left(15)
            });
        Self {
            // Far from both ends of the range, as flows count up from it and failovers down.
            base: (hash >> 8) | (1 << 31),
            ..Self::default()
        }
    }

    pub(super) fn known(&self) -> Set {
        self.known
    }

    /// The paths to send on. If none is believed to work, these are all that are present.
    #[inline]
    pub(super) fn usable(&self) -> Set {
        self.usable
    }

    /// Replaces the list. A path that has been absent starts afresh.
    pub(super) fn set(&mut self, paths: &[Option<Path>]) {
        for (index, state) in self.states.iter_mut().enumerate() {
            let path = paths.get(index).copied().flatten();
            if path != state.path {
                *state = State {
                    path,
                    ..State::default()
                };
            }
        }
        self.known = self.select(|index, state| state.path.is_some() || self.known.contains(index));
        self.ports = 0;
        self.update();
    }

    /// A flow's default path, if that is usable.
    pub(super) fn home(&self, flow: u16) -> Option<u8> {
        let home = self.known.at(self.base.wrapping_add(flow.into()));
        home.filter(|home| self.usable.contains(*home))
    }

    /// A usable path for a flow whose own is not (7.5.4).
    pub(super) fn substitute(&mut self) -> Option<u8> {
        self.failovers = self.failovers.wrapping_add(1);
        self.usable.at(self.base.wrapping_sub(self.failovers))
    }

    /// Notes an ack on a flow that uses `path`. Returns whether the usable paths have changed.
    #[inline]
    pub(super) fn heard<H>(&mut self, cx: &mut Cx<'_, H>, path: u8, ports: u16) -> bool {
        if let Some(state) = self.states.get_mut(usize::from(path)) {
            state.heard = cx.now;
        }
        ports != self.ports && ports != 0 && self.follow_ports(cx, ports)
    }

    /// Marks a path as dead, unless it has had an ack `since` or is the only usable one.
    pub(super) fn mark_dead(&mut self, path: u8, since: Nanos) -> bool {
        let others = self.usable.len() > 1;
        match self.states.get_mut(usize::from(path)) {
            Some(state) if others && state.heard < since => {
                (state.dead, state.answers) = (true, 0);
                self.update()
            }
            _ => false,
        }
    }

    /// The dead paths that are due for a probe.
    pub(super) fn take_probes<H>(&mut self, cx: &mut Cx<'_, H>, rto: Nanos) -> Set {
        let dead = self.select(|_, state| state.dead);
        if dead.len() == 0 || !cx.is_due(self.next_probe) {
            return Set::default();
        }
        self.next_probe = cx.wake_after(PROBE_INTERVAL.max(rto));
        dead
    }

    pub(super) fn probed(&mut self, path: u8, timestamp: u32) {
        if let Some(state) = self.states.get_mut(usize::from(path)) {
            if state.probe.replace(timestamp).is_some() {
                state.answers = 0;
            }
        }
    }

    /// Handles an echo reply. If it answers a probe, returns whether it revives the path.
    pub(super) fn answered(&mut self, path: u16, timestamp: u32) -> Option<bool> {
        let state = self.states.get_mut(usize::from(path))?;
        state.probe.take_if(|probe| *probe == timestamp)?;
        state.answers = state.answers.saturating_add(1);
        let revived = state.dead && state.answers >= ANSWERS_TO_RECOVER;
        if revived {
            state.dead = false;
            self.update();
        }
        Some(revived)
    }

    /// Ends debouncing. Returns whether the usable paths have changed.
    pub(super) fn timer<H>(&mut self, cx: &mut Cx<'_, H>) -> bool {
        let mut ended = false;
        for state in &mut self.states {
            ended |= state
                .blocked_until
                .take_if(|until| cx.is_due(*until))
                .is_some();
        }
        ended && self.update()
    }

    /// Applies the peer's active port set (8.5.7). The host only guesses how the peer numbers its
    /// ports, so a clear bit counts only if it has been seen set.
    #[cold]
    fn follow_ports<H>(&mut self, cx: &mut Cx<'_, H>, ports: u16) -> bool {
        self.ports = ports;
        self.ports_seen |= ports;
        let down = Set(self.ports_seen & !ports);
        for state in &mut self.states {
            if state
                .path
                .and_then(|path| path.remote_port)
                .is_some_and(|port| down.contains(port))
            {
                state.blocked_until = Some(Nanos::MAX);
            } else if state.blocked_until == Some(Nanos::MAX) {
                state.blocked_until =
                    Some(cx.wake_after(nanos(cx.config.settings.port_debounce_us, US)));
            }
        }
        self.update()
    }

    fn select(&self, test: impl Fn(u8, &State) -> bool) -> Set {
        let chosen = (0u8..=u8::MAX)
            .zip(&self.states)
            .filter(|(index, state)| test(*index, state));
        Set(chosen.fold(0, |set, (index, _)| set | 1u16.wrapping_shl(index.into())))
    }

    fn update(&mut self) -> bool {
        let working = self.select(|_, state| {
            state.path.is_some() && !state.dead && state.blocked_until.is_none()
        });
        let usable = match working.len() {
            0 => self.select(|_, state| state.path.is_some()),
            _ => working,
        };
        core::mem::replace(&mut self.usable, usable) != usable
    }
}
