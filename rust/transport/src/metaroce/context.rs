// SPDX-License-Identifier: GPL-2.0

//! What every step of a connection has at hand.

use crate::{
    metaroce::{
        peer::Peer,
        wire::{Backoff, BaseHeader},
    },
    util::{nanos, MS},
    Config, Nanos, Observer, Trace,
};

/// The context of one call into a connection.
pub(crate) struct Cx<'a, H> {
    pub(crate) host: &'a mut H,
    pub(crate) now: Nanos,
    pub(crate) config: &'a Config,
    pub(crate) peer: &'a mut Peer,
    /// No timer of the connection is due before this time. Only expiry moves it later, so that the
    /// host need not reprogram its own timer for each packet.
    pub(crate) wake: &'a mut Nanos,
    /// The same for the timers of the flows and of a delayed ack. A burst that finds nothing
    /// outstanding starts these anew, so that short exchanges need not run into the expiry.
    pub(crate) flow_wake: &'a mut Nanos,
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

    /// Like [`Self::wake_at`], for a timer of [`Self::flow_wake`]. Returns `time`.
    #[inline]
    pub(crate) fn wake_flow_at(&mut self, time: Nanos) -> Nanos {
        *self.flow_wake = time.min(*self.flow_wake);
        time
    }

    /// Like [`Self::is_due`], for such a timer.
    #[inline]
    pub(crate) fn is_flow_due(&mut self, time: Nanos) -> bool {
        if time > self.now {
            self.wake_flow_at(time);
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

    /// Whether to use an extension whose own `setting` is this.
    #[inline]
    pub(crate) fn uses(&self, setting: u32) -> bool {
        setting != 0 || self.peer.is_extended()
    }

    /// The wait to ask of a peer that finds no receive.
    #[inline]
    pub(crate) fn brnr_backoff(&self) -> Backoff {
        let setting = Backoff::new(self.config.settings.brnr_backoff);
        self.config.rnr_timer.map_or(setting, Backoff::at_least)
    }

    /// The base header of a packet to the peer.
    #[inline]
    pub(crate) fn base(&self, flow: u16) -> BaseHeader {
        BaseHeader {
            connection_id: self.peer.connection_id(),
            flow,
            destination: self.config.remote_qp,
            source: self.config.local_qp,
        }
    }

    /// Records an event for tracing.
    pub(crate) fn trace(&mut self, trace: Trace)
    where
        H: Observer,
    {
        self.host.trace(self.config.local_qp, trace);
    }
}
