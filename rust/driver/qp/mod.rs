// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.
//!
//! ```text
//!   QueuePair --+                      doorbell, batch, timer or kick
//!   (a tag)     +--> Pair --> State <-- Pair::visit
//!   QueuePair --+              |-- Lanes: the work queues of each tag
//!                              `-- Reliable: the transport's connection, and its paths
//! ```
//!
//! Whatever happens to a queue pair is a *visit*: take its one lock, act, let it send, raise the
//! completion events, unlock, and hand the bursts to the network stack. A program's doorbell and a
//! received batch visit at once, on the CPU that they come on. A kernel client may post with
//! interrupts off, so it never takes the lock: it fills the ring and *kicks* a work item.
//!
//! Lock order: a queue pair's lock comes before every spinlock that the module waits for, and before
//! those that a kernel client takes in its event handlers. No two are held at once.

mod address;
mod convert;
mod create;
mod datagram;
mod describe;
mod host;
mod lane;
mod linger;
mod modify;
mod multicast;
mod packet;
mod pair;
mod paths;
mod receive;
mod reliable;
mod strangers;
mod table;
mod transition;
mod turns;

pub(crate) use self::{receive::receive, table::QueuePairs};

use self::pair::Pair;
use crate::{ah::Ah, device::Device, limits::Ticket, queue::Poster};
use kernel::{prelude::*, sync::Arc};
use metaroce_abstractions::rdma::{
    self, CreateQp, Details, Gid, Mapping, QpAttr, QpCap, QpInit, QpMask, RecvWr, SendWr, Udata,
};

const TAG_SHIFT: u32 = 24;

/// The number by which a program knows a tag (spec 10.6.1).
#[inline]
fn full_number(number: u32, tag: u8) -> u32 {
    number | (u32::from(tag) << TAG_SHIFT)
}

/// The reverse of [`full_number`].
fn split_number(full: u32) -> (u32, u8) {
    (full % (1 << TAG_SHIFT), (full >> TAG_SHIFT) as u8)
}

/// What verbs call a queue pair: one tag of a [`Pair`].
pub(crate) struct QueuePair {
    pair: Arc<Pair>,
    tag: u8,
    /// The number by which the core knows it. For tag zero, that is the pair's.
    number: u32,
    init: QpInit,
    /// A kernel client's ends of the queues.
    sends: Option<Arc<Poster>>,
    receives: Option<Arc<Poster>>,
    _mappings: Option<[Option<Mapping>; 2]>,
    _ticket: Ticket,
}

impl QueuePair {
    fn posted(&self, poster: &Poster) {
        if poster.wants_doorbell() {
            self.pair.kick();
        }
    }
}

impl rdma::QueuePair<Device> for QueuePair {
    fn create(
        device: &Arc<Device>,
        parts: CreateQp<'_, Device>,
        udata: Option<&mut Udata<'_>>,
    ) -> Result<(Arc<Self>, QpCap)> {
        let qp = Self::new(device, &parts, udata)?;
        let cap = qp.init.cap;
        Ok((qp, cap))
    }

    fn number(&self) -> u32 {
        self.number
    }

    fn modify(
        this: &Arc<Self>,
        attr: &QpAttr,
        mask: QpMask,
        udata: Option<&mut Udata<'_>>,
    ) -> Result {
        this.pair.modify(this.tag, (attr, mask), udata)
    }

    fn query(&self) -> (QpAttr, QpInit) {
        (self.pair.query(self.tag), self.init)
    }

    fn post_send(&self, wr: &SendWr<'_, Ah>) -> Result {
        let poster = self.sends.as_deref().ok_or(EINVAL)?;
        match &self.pair.destinations {
            Some(destinations) => destinations.post(poster, wr),
            None => poster.post_send(wr, 0),
        }?;
        self.posted(poster);
        Ok(())
    }

    fn post_recv(&self, wr: &RecvWr<'_>) -> Result {
        let poster = self.receives.as_deref().ok_or(EINVAL)?;
        poster.post_receive(wr)?;
        self.posted(poster);
        Ok(())
    }

    fn send_doorbell(this: &Arc<Self>) -> Result {
        this.pair.send_doorbell(this.tag);
        Ok(())
    }

    fn recv_doorbell(this: &Arc<Self>) -> Result {
        this.pair
            .visit(None, |state, visit| state.attend(visit, this.tag));
        Ok(())
    }

    fn attach_multicast(this: &Arc<Self>, group: Gid) -> Result {
        let device = &this.pair.device;
        device.qps.groups.attach(&device.ports, group, this.number)
    }

    fn detach_multicast(&self, group: Gid) -> Result {
        self.pair
            .device
            .qps
            .groups
            .detach(self.number, |joined| joined == group)
    }

    fn describe(&self, details: &mut Details<'_>) -> Result {
        self.pair.describe(self.tag, details)
    }

    fn destroy(&self) {
        self.remove();
    }
}
