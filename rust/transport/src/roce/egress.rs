// SPDX-License-Identifier: GPL-2.0

//! The way out that requests and responses share: one path, one source port and one rate.

use super::{
    context::{Cx, MAX_RUN},
    dcqcn::RateLimiter,
    wire::{Body, Bth, Service},
};
use crate::{
    device::{LocalQueue, Room},
    framing::FIRST_SOURCE_PORT,
    Class, Counter, Fault, Header, Host, Path, Payload, Platform, Run, Steering, Stop,
};

/// About what a link carries beside a payload, from the preamble to the frame check sequence.
const OVERHEAD: u32 = 82;

/// The source port of all packets between two queue pairs, which keeps them in order.
pub(super) fn source_port(source: u32, destination: u32) -> u16 {
    const GOLDEN_RATIO: u32 = 0x61c8_8647;

    let hash = (source.wrapping_mul(GOLDEN_RATIO) ^ destination).wrapping_mul(GOLDEN_RATIO);
    (hash >> 18) as u16 | FIRST_SOURCE_PORT
}

pub(super) struct Egress {
    /// The first usable path.
    pub(super) path: Option<u8>,
    pub(super) port: u16,
    queue: LocalQueue,
    limiter: Option<RateLimiter>,
    /// The CNPs received so far.
    pub(super) notifications: u64,
}

impl Egress {
    pub(super) fn new(port: u16) -> Self {
        Self {
            path: None,
            port,
            queue: LocalQueue::default(),
            limiter: None,
            notifications: 0,
        }
    }

    pub(super) fn set_paths(&mut self, paths: &[Option<Path>]) {
        let first = paths.iter().position(Option::is_some);
        self.path = first.and_then(|path| path.try_into().ok());
    }

    #[inline]
    fn steering(&self, class: Class) -> Option<Steering> {
        Some(Steering {
            path: self.path?,
            flow: 0,
            port: self.port,
            class,
        })
    }
}

/// A [`Run`] whose headers `header` makes from their index in it.
pub(super) struct Packets<'a, P: Platform, F> {
    pub(super) payload: Payload<'a, P>,
    pub(super) count: u32,
    pub(super) header: F,
}

impl<'a, P: Platform, F: Fn(u32) -> Header> Run<'a, P> for Packets<'a, P, F> {
    fn shape(&self) -> (Payload<'a, P>, u32) {
        (self.payload, self.count)
    }

    #[inline]
    fn each(
        &mut self,
        mut send: impl FnMut(&Header, Payload<'a, P>) -> Result<(), Fault>,
    ) -> Result<(), (u32, Fault)> {
        let mut payload = self.payload;
        for index in 0..self.count {
            send(&(self.header)(index), payload).map_err(|fault| (index, fault))?;
            payload.step();
        }
        Ok(())
    }
}

impl<H> Cx<'_, H> {
    /// How many packets the next run may have. One that `needs_room` is bounded by this host's own
    /// queues too.
    #[inline]
    pub(super) fn allowance<P: Platform>(&mut self, needs_room: bool) -> Result<u32, Stop>
    where
        H: Host<P>,
    {
        let mut packets = self.budget.min(MAX_RUN);
        if packets == 0 {
            return Err(Stop::Budget);
        }
        if needs_room {
            packets = packets.min(self.local_allowance()?);
        }
        let (now, size) = (self.now, self.config.mtu.saturating_add(OVERHEAD));
        self.egress.limiter.take_if(|it| !it.update(now));
        match self
            .egress
            .limiter
            .as_ref()
            .map(|it| it.allowance(now, size))
        {
            None => Ok(packets),
            Some(Ok(paced)) => Ok(packets.min(paced)),
            Some(Err(time)) => {
                self.wake_at(time);
                Err(Stop::Window)
            }
        }
    }

    /// How many packets this host's own queues take.
    #[inline]
    fn local_allowance<P: Platform>(&mut self) -> Result<u32, Stop>
    where
        H: Host<P>,
    {
        let Egress { path, queue, .. } = &mut *self.egress;
        let ask = || queue.room(self.now, self.host.backlog(*path));
        match *self.local_room.get_or_insert_with(ask) {
            Room::Bytes(bytes) if bytes < self.config.mtu => {
                queue.filled();
                Err(Stop::Budget)
            }
            Room::Bytes(bytes) => Ok(self.config.whole_packets(bytes.into())),
            Room::Wait(time) => {
                self.wake_at(time);
                Err(Stop::Window)
            }
            Room::Stalled => Ok(MAX_RUN),
        }
    }

    /// Whether this host's queue to the link stands still.
    #[inline]
    pub(super) fn is_stalled(&self) -> bool {
        self.local_room == Some(Room::Stalled)
    }

    /// Sends `run`, or loses it if there is no path or that is stalled. Returns how many packets
    /// went, and why no more.
    #[inline]
    pub(super) fn send<'r, P: Platform>(&mut self, run: impl Run<'r, P>) -> (u32, Option<Fault>)
    where
        H: Host<P>,
    {
        let (payload, packets) = run.shape();
        let steering = (self.egress.steering(Class::Data)).filter(|_| !self.is_stalled());
        let (sent, fault) = match steering.map(|steering| self.host.transmit(steering, run)) {
            Some(Err((sent, fault))) => (sent, Some(fault)),
            _ => (packets, None),
        };
        self.budget = self.budget.saturating_sub(sent);
        let bytes = sent.saturating_mul(payload.length().saturating_add(OVERHEAD));
        if let Some(Room::Bytes(room)) = &mut self.local_room {
            *room = room.saturating_sub(bytes);
        }
        if let Some(limiter) = &mut self.egress.limiter {
            limiter.sent(self.now, bytes.into());
        }
        (sent, fault)
    }

    /// Sends a packet without a payload, whatever the budget and the rate.
    #[inline]
    pub(super) fn send_header<P: Platform>(&mut self, class: Class, bth: &Bth, body: &Body)
    where
        H: Host<P>,
    {
        if let Some(steering) = self.egress.steering(class) {
            let header = body.encode(bth, 0);
            // Only a payload can fail.
            _ = self.host.transmit(steering, (&header, Payload::None));
        }
    }

    #[cold]
    pub(super) fn send_cnp<P: Platform>(&mut self)
    where
        H: Host<P>,
    {
        let bth = Bth {
            service: Service::Cnp,
            ..self.bth(0)
        };
        self.send_header(Class::Ack, &bth, &Body::Cnp);
        self.host.count(Counter::NpCnpSent, 1);
    }

    #[cold]
    pub(super) fn receive_cnp<P: Platform>(&mut self)
    where
        H: Host<P>,
    {
        let (now, limiter) = (self.now, &mut self.egress.limiter);
        limiter.take_if(|it| !it.update(now));
        limiter
            .get_or_insert_with(|| RateLimiter::new(now, self.host.link().gbps))
            .cut(now);
        self.egress.notifications = self.egress.notifications.saturating_add(1);
        self.host.count(Counter::RpCnpHandled, 1);
    }
}
