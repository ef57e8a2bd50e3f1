// SPDX-License-Identifier: GPL-2.0

//! The TX arbiter of a destination: gives out its aggregate window to connections, round robin (7.2).
//!
//! Retransmissions and acks never wait. A connection whose peer is silent gives up its part of the
//! window at the first timeout.

use super::{destination::DestinationKey, SharedState};
use crate::{
    cc::{AggregateWindow, Delivery, Sharing, BURST_TIME},
    util::{Ring, Rtt, MS},
    Address, Allocator, Config, Lock as _, Nanos, Platform,
};
use core::sync::atomic::Ordering::Relaxed;

/// The most new packets that a connection sends before the next: 64 KiB at the largest common MTU.
const QUANTUM: u32 = 16;

/// An algorithm that does not ask for the aggregate window is left to itself with up to this many
/// connections. A window is at least a packet, so more would overflow a queue whatever it does.
const FEW_CONNECTIONS: u32 = 48;

/// Once a destination has met loss, this host's own queues hold no more of its packets than it
/// sends in this time, or else than a few. So it is with TCP's small queues.
const LOCAL_QUEUE_TIME: Nanos = MS;
const LOCAL_QUEUE_PACKETS: u32 = 3;

/// How soon a connection looks again whether they have drained.
pub(crate) const LOCAL_QUEUE_POLL: Nanos = LOCAL_QUEUE_TIME / 3;

/// A connection that is alone on a path without congestion reports only after so many round trips, or
/// this time if that is shorter, or a loss.
const REPORT_ROUNDS: u64 = 16;
const REPORT_TIME: Nanos = MS;

/// What the connections to one destination share.
pub(crate) struct Arbiter<P: Platform> {
    window: AggregateWindow,
    connections: u32,
    in_flight: u32,
    /// The numbers of the queue pairs that wait. One that is no longer here has a grant.
    queue: Ring<P, u32>,
    /// The connections that have one. Each holds a quantum of the window.
    grants: u32,
    /// When pacing allows the next packet.
    next_send: Nanos,
}

impl<P: Platform> Default for Arbiter<P> {
    fn default() -> Self {
        Self {
            window: AggregateWindow::default(),
            connections: 0,
            in_flight: 0,
            queue: Ring::default(),
            grants: 0,
            next_send: 0,
        }
    }
}

impl<P: Platform> Arbiter<P> {
    /// Connections that take turns send long bursts, unless those would overflow a queue.
    #[inline]
    fn quantum(&self) -> u32 {
        let most = match self.window.has_met_loss() {
            true => self.window.packets_in(BURST_TIME).min(QUANTUM),
            false => QUANTUM,
        };
        (self.window.packets() / 8).min(most).max(1)
    }

    /// The part of the window that is neither in flight nor granted.
    #[inline]
    fn room(&self) -> u32 {
        let granted = self.grants.saturating_mul(self.quantum());
        self.window
            .packets()
            .saturating_sub(self.in_flight)
            .saturating_sub(granted)
    }

    #[inline]
    fn may_grant(&self) -> bool {
        self.room() >= self.quantum() && (self.grants == 0 || self.window.interval().is_none())
    }

    /// Grants what has become free, and wakes those who get it but for `caller`.
    #[inline]
    fn dispatch(&mut self, host: &mut impl SharedState<P>, caller: u32) {
        while !self.queue.is_empty() && self.may_grant() {
            if let Some(next) = self.queue.pop() {
                self.grants = self.grants.saturating_add(1);
                if next != caller {
                    host.wake(next);
                }
            }
        }
    }

    #[inline]
    fn pace(&mut self, now: Nanos, packets: u32) {
        if let Some(interval) = self.window.interval().filter(|_| packets != 0) {
            // A timer that is a little late must not lower the rate.
            let start = self.next_send.max(now.saturating_sub(interval / 2));
            let latest = now.saturating_add(interval.saturating_mul(4));
            self.next_send = start
                .saturating_add(interval.saturating_mul(packets.into()))
                .min(latest);
        }
    }
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum State {
    Idle,
    /// It had this index in the queue.
    Waiting(u32),
    Granted,
}

/// What a connection may send now.
pub(crate) struct Credit {
    pub(crate) packets: u32,
    /// The most packets that may wait in this host's queues, if there is a limit.
    pub(crate) local_limit: Option<u32>,
    /// The destination's round trip.
    pub(crate) rtt: Option<Rtt>,
}

/// What a connection with more to send must do.
pub(crate) enum Next {
    Send,
    SendAt(Nanos),
    /// It is woken when its turn comes.
    Wait,
}

/// A connection's standing with the arbiter of its destination.
pub(crate) struct Grant<P: Platform> {
    arbiter: P::Shared<Arbiter<P>>,
    key: DestinationKey,
    standing: Standing,
}

struct Standing {
    qp_num: u32,
    state: State,
    /// Its part of the arbiter's count.
    in_flight: u32,
    /// Whether its algorithm asks for the aggregate window.
    aggregates: bool,
    /// Until then it sends without a grant, and is not in the count.
    exempt_until: Nanos,
    /// The most that it has had in flight meanwhile.
    peak: u32,
}

impl Standing {
    /// Whether the aggregate window applies.
    #[inline]
    fn is_bound<P: Platform>(&self, arbiter: &Arbiter<P>) -> bool {
        match self.aggregates {
            true => arbiter.connections > 1 || arbiter.window.has_been_reduced(),
            false => arbiter.connections > FEW_CONNECTIONS,
        }
    }

    /// Brings the count in flight up to date, hands on what that frees, and finds out about a grant.
    #[inline]
    fn update<P: Platform>(
        &mut self,
        arbiter: &mut Arbiter<P>,
        host: &mut impl SharedState<P>,
        in_flight: u32,
    ) {
        let before = core::mem::replace(&mut self.in_flight, in_flight);
        arbiter.in_flight = arbiter
            .in_flight
            .saturating_sub(before)
            .saturating_add(in_flight);
        arbiter.dispatch(host, self.qp_num);
        if matches!(self.state, State::Waiting(index) if arbiter.queue.get(index).is_none()) {
            self.state = State::Granted;
        }
    }

    /// Leaves the queue, or returns a grant.
    #[inline]
    fn release<P: Platform>(&mut self, arbiter: &mut Arbiter<P>) {
        match core::mem::replace(&mut self.state, State::Idle) {
            State::Idle => {}
            State::Waiting(index) if arbiter.queue.take(index).is_some() => {}
            State::Waiting(_) | State::Granted => arbiter.grants = arbiter.grants.saturating_sub(1),
        }
    }

    fn request<P: Platform>(&mut self, arbiter: &mut Arbiter<P>, host: &mut impl Allocator<P>) {
        let is_free = arbiter.queue.is_empty() && arbiter.may_grant() || !self.is_bound(arbiter);
        // With no memory for the queue, one grant too many is the lesser evil.
        if is_free || !arbiter.queue.reserve_one(host) {
            (self.state, arbiter.grants) = (State::Granted, arbiter.grants.saturating_add(1));
        } else {
            self.state = State::Waiting(arbiter.queue.end());
            arbiter.queue.push(self.qp_num);
        }
    }
}

impl<P: Platform> Grant<P> {
    /// Counts a connection to `address` until [`Self::close`], if there is memory.
    pub(crate) fn open(
        host: &mut (impl SharedState<P> + Allocator<P>),
        address: Address,
        config: &Config,
        sharing: Sharing,
    ) -> Option<Self> {
        let key = DestinationKey::new(address, &config.settings, sharing);
        let arbiter = host.with_destinations(|table, host| table.join(host, key))?;
        host.device().connections.fetch_add(1, Relaxed);
        arbiter.with(|arbiter| {
            arbiter.connections = arbiter.connections.saturating_add(1);
            arbiter.window.admit(&config.settings);
        });
        Some(Self {
            arbiter,
            key,
            standing: Standing {
                qp_num: config.local_qp,
                state: State::Idle,
                in_flight: 0,
                aggregates: sharing.aggregates,
                exempt_until: 0,
                peak: 0,
            },
        })
    }

    pub(crate) fn close(&mut self, host: &mut impl SharedState<P>) {
        self.arbiter.with(|arbiter| {
            arbiter.connections = arbiter.connections.saturating_sub(1);
            self.standing.release(arbiter);
            self.standing.update(arbiter, host, 0);
        });
        host.device().connections.fetch_sub(1, Relaxed);
        host.with_destinations(|table, _| table.leave(self.key));
    }

    /// Whether it has no part of the window, and waits for none.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.standing.state == State::Idle && self.standing.in_flight == 0
    }

    /// Whether the connection may send without [`Self::credit`] and [`Self::charge`]. That saves a lone
    /// one 2 to 5% of its instructions.
    #[inline]
    pub(crate) fn is_exempt(&self, now: Nanos, delivery: &Delivery) -> bool {
        now < self.standing.exempt_until && delivery.lost == 0
    }

    /// Notes how many packets are in flight after such a connection has sent.
    #[inline]
    pub(crate) fn sent(&mut self, in_flight: u32) {
        self.standing.peak = self.standing.peak.max(in_flight);
    }

    /// The aggregate window if it applies, and the path's random loss in thousandths.
    pub(crate) fn status(&self) -> (Option<u32>, u32) {
        self.arbiter.with(|arbiter| {
            (
                self.standing
                    .is_bound(arbiter)
                    .then(|| arbiter.window.packets()),
                arbiter.window.random_loss(),
            )
        })
    }

    /// Reports what acks have shown, before the connection sends.
    #[inline]
    pub(crate) fn credit(
        &mut self,
        host: &mut impl SharedState<P>,
        now: Nanos,
        delivery: &Delivery,
        in_flight: u32,
    ) -> Credit {
        let standing = &mut self.standing;
        self.arbiter.with(|arbiter| {
            standing.exempt_until = 0;
            arbiter.window.sent(core::mem::take(&mut standing.peak));
            if delivery.rtt != 0 {
                arbiter.window.acked(now, delivery, arbiter.connections > 1);
            }
            standing.update(arbiter, host, in_flight);
            let is_alone = arbiter.queue.is_empty();
            let packets = match (standing.state, arbiter.window.interval()) {
                _ if !standing.is_bound(arbiter) => u32::MAX,
                (_, Some(_)) if now < arbiter.next_send => 0,
                (State::Granted, Some(_)) => arbiter.quantum(),
                (State::Idle, Some(_)) if is_alone && arbiter.may_grant() => arbiter.quantum(),
                (State::Granted, None) if is_alone => {
                    arbiter.quantum().saturating_add(arbiter.room())
                }
                (State::Granted, None) => arbiter.quantum(),
                (State::Idle, None) if is_alone && arbiter.may_grant() => arbiter.room(),
                (State::Idle | State::Waiting(_), _) => 0,
            };
            let is_limited = arbiter.window.has_met_loss() && standing.is_bound(arbiter);
            let local_limit = is_limited.then(|| {
                arbiter
                    .window
                    .packets_in(LOCAL_QUEUE_TIME)
                    .max(LOCAL_QUEUE_PACKETS)
            });
            Credit {
                packets,
                local_limit,
                rtt: arbiter.window.rtt(),
            }
        })
    }

    /// Accounts for the new packets `sent` and those `resent`, and asks for a grant if it `wants_more`.
    #[inline]
    pub(crate) fn charge(
        &mut self,
        host: &mut (impl SharedState<P> + Allocator<P>),
        now: Nanos,
        (sent, resent): (u32, u32),
        (in_flight, wants_more): (u32, bool),
    ) -> Next {
        let standing = &mut self.standing;
        self.arbiter.with(|arbiter| {
            arbiter.pace(now, sent.saturating_add(resent));
            if sent != 0 || !wants_more {
                standing.release(arbiter);
            }
            standing.update(arbiter, host, in_flight);
            arbiter.window.sent(arbiter.in_flight);
            let is_free = arbiter.connections == 1 && !arbiter.window.has_been_reduced();
            if let Some(rtt) = arbiter.window.rtt().filter(|_| is_free && !wants_more) {
                let time = rtt.smoothed.saturating_mul(REPORT_ROUNDS).min(REPORT_TIME);
                standing.exempt_until = now.saturating_add(time);
                standing.update(arbiter, host, 0);
            }
            if wants_more && standing.state == State::Idle {
                standing.request(arbiter, host);
            }
            let is_paced = arbiter.window.interval().is_some() && standing.is_bound(arbiter);
            match standing.state {
                State::Granted if is_paced && now < arbiter.next_send => {
                    Next::SendAt(arbiter.next_send)
                }
                State::Granted => Next::Send,
                State::Idle | State::Waiting(_) => Next::Wait,
            }
        })
    }
}
