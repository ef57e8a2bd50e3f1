// SPDX-License-Identifier: GPL-2.0

//! Policy that spans the queue pairs of a device, or that every protocol shares.

mod arbiter;
mod destination;
mod doorbell;
mod local_queue;
mod senders;
mod time_wait;

use crate::{framing::FIRST_SOURCE_PORT, util::MS, Link, Nanos, Platform, Settings};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use senders::ActiveSenders;

pub(crate) use arbiter::{Grant, Next, LOCAL_QUEUE_POLL};
pub use destination::Destinations;
pub use doorbell::DoorbellCoalescer;
pub(crate) use local_queue::{LocalQueue, Room};
pub(crate) use senders::SenderEntry;
pub(crate) use time_wait::Closed;
pub use time_wait::{TimeWait, TIME_WAIT};

/// The time between two stateless replies, and how many may come at once.
const REPLY_INTERVAL: Nanos = MS;
const REPLY_BURST: u64 = 128;

/// With this many connections, a device's traffic spreads over the network's paths by itself.
const MANY_CONNECTIONS: u32 = 8;

/// The packets that fill a GSO batch.
const FULL_BATCH: u32 = 16;

/// How a host gives an engine what the device's queue pairs share.
pub trait SharedState<P: Platform> {
    /// The state that needs no lock.
    fn device(&self) -> &Device;

    /// Runs `act` under the lock of the table of destinations.
    fn with_destinations<R>(&mut self, act: impl FnOnce(&mut Destinations<P>, &mut Self) -> R)
        -> R;

    /// Runs `act` under the lock of the connections in TIME-WAIT.
    fn with_time_wait<R>(&mut self, act: impl FnOnce(&mut TimeWait<P>, &mut Self) -> R) -> R;

    /// Has [`Engine::transmit`](crate::Engine::transmit) called soon for another queue pair.
    fn wake(&mut self, qp_num: u32);

    /// The device's ports.
    fn link(&self) -> Link;

    /// The device's own settings.
    fn settings(&self) -> Settings;

    /// The algorithm that this value of the setting `cc` stands for, if it is loaded.
    fn program(&self, cc: u32) -> Option<P::Program>;
}

/// The shared state that needs no lock.
#[derive(Debug, Default)]
pub struct Device {
    pub(crate) senders: ActiveSenders,
    entropy: AtomicU32,
    connections: AtomicU32,

    /// The token bucket of stateless replies: the time at which it is full again.
    replies_until: AtomicU64,
}

impl Device {
    /// The next UDP source port (7.1).
    pub(crate) fn next_port(&self) -> u16 {
        self.entropy.fetch_add(1, Relaxed) as u16 | FIRST_SOURCE_PORT
    }

    /// Takes a token for a reply to a sender that has no connection, whose address may be forged.
    pub(crate) fn may_reply(&self, now: Nanos) -> bool {
        let limit = now.saturating_add(REPLY_BURST * REPLY_INTERVAL);
        let take = |until: Nanos| {
            Some(until.max(now).saturating_add(REPLY_INTERVAL)).filter(|next| *next <= limit)
        };
        self.replies_until
            .fetch_update(Relaxed, Relaxed, take)
            .is_ok()
    }

    /// Keeps a new connection on few flows if the device has many. It may never send enough for the
    /// windows of more to grow, and each flow's window bounds its batches.
    pub(crate) fn limit_flows(&self, settings: &mut Settings) {
        if self.connections.load(Relaxed) < MANY_CONNECTIONS {
            return;
        }
        if settings.fast_start_burst == Settings::DEFAULT.fast_start_burst {
            settings.fast_start_burst = FULL_BATCH;
        }
        if settings.average_window == Settings::DEFAULT.average_window {
            settings.average_window = 2 * FULL_BATCH;
        }
    }
}
