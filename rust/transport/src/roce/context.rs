// SPDX-License-Identifier: GPL-2.0

//! What every step of a connection has at hand.

use super::{
    egress::Egress,
    wire::{Bth, Packet, Prediction, Service, BTH_LEN},
};
use crate::{device::Room, Config, Host, Nanos, Platform, Target};

/// The most packets that are sent, or placed, with one lookup of their key. It fills four GSO
/// batches at the largest MTU.
pub(super) const MAX_RUN: u32 = 60;

/// The context of one call into a connection.
pub(super) struct Cx<'a, H> {
    pub(super) host: &'a mut H,
    pub(super) now: Nanos,
    pub(super) config: &'a Config,
    /// The queue pair's only tag.
    pub(super) tag: u8,
    pub(super) egress: &'a mut Egress,
    /// No timer of the connection is due before this time. Only expiry moves it later.
    pub(super) wake: &'a mut Nanos,
    /// The packets that this call may still send, acks aside.
    pub(super) budget: u32,
    /// What this host's own queues take, once that was asked.
    pub(super) local_room: Option<Room>,
    /// The received packets that [`Self::place_run`] has moved past.
    pub(super) placed: u32,
}

impl<H> Cx<'_, H> {
    /// Asks to be woken at `time`.
    #[inline]
    pub(super) fn wake_at(&mut self, time: Nanos) {
        *self.wake = time.min(*self.wake);
    }

    /// Asks to be woken after `delay`, and returns that time.
    #[inline]
    pub(super) fn wake_after(&mut self, delay: Nanos) -> Nanos {
        let time = self.now.saturating_add(delay);
        self.wake_at(time);
        time
    }

    /// Whether `time` has come. If not, asks to be woken when it does.
    #[inline]
    pub(super) fn is_due(&mut self, time: Nanos) -> bool {
        if time > self.now {
            self.wake_at(time);
        }
        time <= self.now
    }

    /// The connection's transport service.
    #[inline]
    pub(super) fn service(&self) -> Service {
        match self.config.reliable {
            true => Service::Rc,
            false => Service::Uc,
        }
    }

    /// The base header of a packet to the peer.
    #[inline]
    pub(super) fn bth(&self, psn: u32) -> Bth {
        Bth {
            service: self.service(),
            destination: self.config.remote_qp,
            psn,
            solicited: false,
            ack_request: false,
        }
    }

    /// Places the current `packet`, a full middle one, and those like it that follow, `most` in all.
    /// Returns their number, which may be zero, and whether any asked for an ack.
    #[inline]
    pub(super) fn place_run<P: Platform>(
        &mut self,
        packet: &Packet,
        target: Target<'_, P>,
        most: u32,
    ) -> (u32, bool)
    where
        H: Host<P>,
    {
        let frame = self.host.peek().filter(|_| most != 0);
        let Some(mut next) = frame.and_then(|frame| Prediction::new(frame, packet.bth.psn)) else {
            return (0, false);
        };
        let payload = BTH_LEN..BTH_LEN.saturating_add(self.config.mtu);
        let most = most.min(MAX_RUN);
        self.placed = self
            .host
            .place_packets(self.tag, target, payload, most, |frame| next.take(frame));
        (self.placed, next.ack_request)
    }
}
