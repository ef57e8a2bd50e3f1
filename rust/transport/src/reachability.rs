// SPDX-License-Identifier: GPL-2.0

//! Finding a plane that reaches a peer, for datagrams: no ack tells whether they arrive.
//!
//! As in neighbour discovery, a plane counts as working for a while after the peer has answered a
//! probe on it. Probes are sent only while there are datagrams to send.

use crate::util::{Nanos, MS};

/// How long an answer holds.
const LIFETIME: Nanos = 1000 * MS;

/// How long after an answer its plane is probed again.
const REFRESH: Nanos = LIFETIME / 2;

/// How long after an unanswered probe all planes are.
const RETRY: Nanos = 20 * MS;

/// The longest that a send queue waits for an answer.
const MAX_WAIT: Nanos = 100 * MS;

/// For how long after a wait in vain it waits for none, so that dead peers cannot stall it.
const HOLD_OFF: Nanos = 1000 * MS;

/// The planes to send an echo request on.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Probe {
    /// The one in use.
    One(u8),
    /// All of them.
    All,
}

/// What is known of the way to one peer.
#[derive(Default)]
pub struct Reachability {
    plane: Option<u8>,
    confirmed_until: Nanos,
    next_probe: Nanos,
    probing: bool,
}

impl Reachability {
    /// Tells what to probe now that there is a datagram to send.
    pub fn poll(&mut self, now: Nanos) -> Option<Probe> {
        if now < self.next_probe {
            return None;
        }
        let trusted = !self.probing && self.is_confirmed(now);
        (self.probing, self.next_probe) = (true, now.saturating_add(RETRY));
        Some(
            self.plane
                .filter(|_| trusted)
                .map_or(Probe::All, Probe::One),
        )
    }

    /// Takes in the answer to a probe on `plane`. The first to come is chosen.
    pub fn answered(&mut self, plane: u8, now: Nanos) {
        if self.probing {
            *self = Self {
                plane: Some(plane),
                confirmed_until: now.saturating_add(LIFETIME),
                next_probe: now.saturating_add(REFRESH),
                probing: false,
            };
        }
    }

    /// The plane that was chosen last.
    pub fn plane(&self) -> Option<u8> {
        self.plane
    }

    /// Whether that is recent enough to rely on.
    pub fn is_confirmed(&self, now: Nanos) -> bool {
        now < self.confirmed_until
    }
}

/// A send queue's wait for the [`Reachability`] of its next datagram's peer.
#[derive(Default)]
pub struct ProbeWait {
    deadline: Option<Nanos>,
    held_off_until: Nanos,
}

impl ProbeWait {
    /// Whether the datagram is to wait, given whether its peer `is_confirmed`.
    pub fn must_wait(&mut self, is_confirmed: bool, now: Nanos) -> bool {
        let deadline = self.deadline.take();
        if is_confirmed || now < self.held_off_until {
            return false;
        }
        let deadline = deadline.unwrap_or(now.saturating_add(MAX_WAIT));
        if now < deadline {
            self.deadline = Some(deadline);
        } else {
            self.held_off_until = now.saturating_add(HOLD_OFF);
        }
        now < deadline
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reached_by(plane: u8) -> Reachability {
        let mut peer = Reachability::default();
        assert_eq!(peer.poll(0), Some(Probe::All));
        peer.answered(plane, 0);
        peer
    }

    #[test]
    fn first_answer_wins() {
        let mut peer = reached_by(2);
        peer.answered(0, 1);
        assert_eq!((peer.plane(), peer.poll(1)), (Some(2), None));
    }

    #[test]
    fn silent_plane_is_left() {
        let mut peer = reached_by(0);
        assert_eq!(peer.poll(REFRESH), Some(Probe::One(0)));
        assert_eq!(peer.poll(REFRESH + 1), None);
        assert_eq!(peer.poll(REFRESH + RETRY), Some(Probe::All));
        peer.answered(1, REFRESH + RETRY);
        assert_eq!(peer.plane(), Some(1));
    }

    #[test]
    fn old_answer_is_not_relied_on() {
        let mut peer = reached_by(0);
        assert!(!peer.is_confirmed(LIFETIME));
        assert_eq!(peer.poll(LIFETIME), Some(Probe::All));
    }

    #[test]
    fn dead_peers_do_not_stall_a_queue() {
        let mut wait = ProbeWait::default();
        assert!(wait.must_wait(false, 0));
        assert!(!wait.must_wait(false, MAX_WAIT));
        assert!(!wait.must_wait(false, HOLD_OFF));
        assert!(wait.must_wait(false, MAX_WAIT + HOLD_OFF));
        assert!(!wait.must_wait(true, MAX_WAIT + HOLD_OFF));
    }
}
