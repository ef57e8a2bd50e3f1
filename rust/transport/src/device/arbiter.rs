// SPDX-License-Identifier: GPL-2.0

//! The TX arbiter, for a device with many busy connections (7.2).
//!
//! A window is at least one packet, so thousands of connections overflow any queue that they share,
//! whatever their congestion control does. Only [`MAX_ACTIVE`] therefore have new data in flight,
//! round robin. Retransmissions and acks never wait.

use crate::{
    device::{Device, SharedState},
    util::{Ring, MS},
    Allocator, Nanos, Platform,
};
use core::sync::atomic::Ordering::Relaxed;

const MAX_ACTIVE: u32 = 48;

/// The new packets that a connection sends before the next: 64 KiB at the largest common MTU.
const QUANTUM: u32 = 16;

/// After this time a connection makes way even if its packets are still unacknowledged.
const LONGEST_GRANT: Nanos = 250 * MS;

/// The connections that may send, and those that wait to.
pub struct Arbiter<P: Platform> {
    active: u32,
    /// Queue pair numbers. One that is no longer here has become active.
    queue: Ring<P, u32>,
}

impl<P: Platform> Default for Arbiter<P> {
    fn default() -> Self {
        Self {
            active: 0,
            queue: Ring::default(),
        }
    }
}

/// A connection's standing with the arbiter.
#[derive(Clone, Copy)]
pub(crate) enum Grant {
    Idle,
    /// It has this index in the queue.
    Waiting(u32),
    Active {
        credit: u32,
        end: Nanos,
    },
}

impl Grant {
    /// Counts a connection until [`Self::close`].
    pub(crate) fn open(device: &Device) -> Self {
        device.connections.fetch_add(1, Relaxed);
        Self::Idle
    }

    pub(crate) fn close<P: Platform>(&mut self, host: &mut impl SharedState<P>) {
        host.device().connections.fetch_sub(1, Relaxed);
        self.release(host);
    }

    /// The new packets that the connection may send now.
    #[inline]
    pub(crate) fn credit<P: Platform>(
        &mut self,
        host: &mut impl SharedState<P>,
        now: Nanos,
    ) -> u32 {
        let fresh = Self::Active {
            credit: QUANTUM,
            end: now.saturating_add(LONGEST_GRANT),
        };
        match *self {
            Self::Idle if host.device().connections.load(Relaxed) <= MAX_ACTIVE => u32::MAX,
            Self::Waiting(index) if host.with_arbiter(|it, _| it.queue.get(index).is_none()) => {
                *self = fresh;
                self.credit(host, now)
            }
            Self::Active { .. } if host.device().waiting.load(Relaxed) == 0 => {
                *self = fresh;
                u32::MAX
            }
            Self::Active { credit, .. } => credit,
            Self::Idle | Self::Waiting(_) => 0,
        }
    }

    /// Accounts for the packets `sent`, and returns whether a connection that `wants_more` may send
    /// them now. One that must wait is woken.
    #[inline]
    pub(crate) fn charge<P: Platform>(
        &mut self,
        host: &mut (impl SharedState<P> + Allocator<P>),
        (qp_num, now): (u32, Nanos),
        (sent, wants_more): (u32, bool),
        in_flight: impl FnOnce() -> u32,
    ) -> bool {
        if let Self::Active { credit, end } = self {
            if host.device().waiting.load(Relaxed) != 0 {
                *credit = credit.saturating_sub(sent);
            }
            if wants_more && *credit != 0 {
                return true;
            }
            if now < *end && in_flight() != 0 {
                return false;
            }
            self.release(host);
        }
        wants_more
            && matches!(self, Self::Idle)
            && (host.device().connections.load(Relaxed) <= MAX_ACTIVE
                || self.request(host, qp_num, now))
    }

    /// Becomes active, or else joins the queue. Returns whether it became active.
    fn request<P: Platform>(
        &mut self,
        host: &mut (impl SharedState<P> + Allocator<P>),
        qp_num: u32,
        now: Nanos,
    ) -> bool {
        *self = host.with_arbiter(|arbiter, host| {
            // With no memory for the queue, one active connection too many is the lesser evil.
            if arbiter.active < MAX_ACTIVE || !arbiter.queue.reserve_one(host) {
                arbiter.active = arbiter.active.saturating_add(1);
                return Self::Active {
                    credit: QUANTUM,
                    end: now.saturating_add(LONGEST_GRANT),
                };
            }
            let index = arbiter.queue.end();
            arbiter.queue.push(qp_num);
            host.device().waiting.fetch_add(1, Relaxed);
            Self::Waiting(index)
        });
        matches!(self, Self::Active { .. })
    }

    /// Leaves the queue, or makes way for the next in it.
    fn release<P: Platform>(&mut self, host: &mut impl SharedState<P>) {
        let index = match core::mem::replace(self, Self::Idle) {
            Self::Idle => return,
            Self::Waiting(index) => Some(index),
            Self::Active { .. } => None,
        };
        host.with_arbiter(|arbiter, host| {
            match index.and_then(|index| arbiter.queue.take(index)) {
                Some(_) => _ = host.device().waiting.fetch_sub(1, Relaxed),
                None => arbiter.active = arbiter.active.saturating_sub(1),
            }
            while arbiter.active < MAX_ACTIVE && !arbiter.queue.is_empty() {
                if let Some(next) = arbiter.queue.pop() {
                    host.device().waiting.fetch_sub(1, Relaxed);
                    arbiter.active = arbiter.active.saturating_add(1);
                    host.wake(next);
                }
            }
        });
    }
}
