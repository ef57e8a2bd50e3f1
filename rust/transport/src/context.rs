// SPDX-License-Identifier: GPL-2.0

//! What every step of a connection has at hand.

use crate::{wire::Base, Config, Nanos};

/// A microsecond.
pub(crate) const US: Nanos = 1000;

/// A millisecond.
pub(crate) const MS: Nanos = 1000 * US;

/// A setting in `unit`s, as a duration.
#[inline]
pub(crate) fn nanos(value: u32, unit: Nanos) -> Nanos {
    unit.saturating_mul(value.into())
}

/// The context of one call into a connection.
pub(crate) struct Cx<'a, H> {
    pub(crate) host: &'a mut H,
    pub(crate) now: Nanos,
    pub(crate) config: &'a Config,
    /// No timer of the connection is due before this time. Only expiry moves it later, so that the
    /// host need not reprogram its own timer for each packet.
    pub(crate) wake: &'a mut Nanos,
}

impl<H> Cx<'_, H> {
    /// Asks to be woken at `time`.
    #[inline]
    pub(crate) fn wake_at(&mut self, time: Nanos) {
        *self.wake = time.min(*self.wake);
    }

    /// Asks to be woken after `delay`, and returns that time.
    #[inline]
    pub(crate) fn wake_after(&mut self, delay: Nanos) -> Nanos {
        let time = self.now.saturating_add(delay);
        self.wake_at(time);
        time
    }

    /// Whether `time` has come. If not, asks to be woken when it does.
    #[inline]
    pub(crate) fn is_due(&mut self, time: Nanos) -> bool {
        if time > self.now {
            self.wake_at(time);
        }
        time <= self.now
    }

    /// Asks for another try at something that found no memory.
    pub(crate) fn retry_soon(&mut self) {
        self.wake_after(MS);
    }

    /// The time as packets carry it (8.2.2).
    #[inline]
    pub(crate) fn timestamp(&self) -> u32 {
        self.now as u32
    }

    /// The time since a packet was stamped. It is never zero.
    #[inline]
    pub(crate) fn age(&self, timestamp: u32) -> Nanos {
        self.timestamp().wrapping_sub(timestamp).max(1).into()
    }

    /// The longest retransmission timeout.
    #[inline]
    pub(crate) fn rto_max(&self) -> Nanos {
        nanos(self.config.settings.rto_max_ms, MS)
    }

    /// The base header of a packet to the peer.
    #[inline]
    pub(crate) fn base(&self, flow: u16) -> Base {
        Base {
            flow,
            destination: self.config.remote_qp,
            source: self.config.local_qp,
        }
    }
}
