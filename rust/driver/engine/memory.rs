// SPDX-License-Identifier: GPL-2.0

//! An engine's accesses to registered memory.

use super::host::{Host, Kernel, Qp};
use crate::{
    memory::{self, Keys, Paging},
    net::Batch,
    queue::{full_number, KeyOperation, List, Local, Work},
};
use core::ops::Range;
use metaroce_abstractions::rdma::{self, Remote, Span};
use metaroce_transport::{
    Access, Atomic, Fault, Frame, Location, Memory, Reth, Source, Status, Target,
};

/// A place in registered memory.
enum Place<'a> {
    Remote(Remote),
    /// A work request's list, and an offset in it.
    List(List<'a>, u32),
}

#[inline]
pub(super) fn remote(addr: u64, rkey: u32) -> Remote {
    Remote { addr, rkey }
}

#[inline]
fn right_for(access: Access) -> rdma::Access {
    match access {
        Access::Read => rdma::Access::REMOTE_READ,
        Access::Write => rdma::Access::REMOTE_WRITE,
        Access::Atomic => rdma::Access::REMOTE_ATOMIC,
        Access::Flush => rdma::Access::FLUSH_GLOBAL,
    }
}

impl<'q> Qp<'q> {
    /// The keys, if the queue pair gives its peer `right`.
    #[inline]
    pub(super) fn keys_for(&self, right: rdma::Access) -> Result<&'q Keys, Fault> {
        self.rights
            .contains(right)
            .then_some(self.keys)
            .ok_or(Fault::Denied)
    }

    #[inline]
    pub(super) fn number(&self, tag: u8) -> u32 {
        full_number(self.number, tag)
    }

    /// The keys through which `target` is written, and what names it among them.
    #[inline]
    fn locate<'t>(&self, tag: u8, target: Target<'t, Kernel>) -> Result<(&Keys, Place<'t>), Fault> {
        Ok(match target {
            Target::Remote { key, address } => (
                self.keys_for(rdma::Access::REMOTE_WRITE)?,
                Place::Remote(remote(address, key)),
            ),
            Target::Buffer(buffer, offset) => {
                let keys = &self.queues.get(tag).ok_or(Fault::Denied)?.receive_pd.keys;
                (keys, Place::List(buffer.data.sges(), offset))
            }
            Target::Work(work, offset) => (
                self.keys,
                Place::List(work.data().ok_or(Fault::Denied)?.sges(), offset),
            ),
        })
    }
}

/// Fills `span` with the `payload` of the packets at the front of `batch`, while `accept` agrees.
#[inline(never)]
fn fill(
    mut span: Span<'_>,
    batch: &mut Batch<'_>,
    payload: Range<usize>,
    mut accept: impl FnMut(Frame<'_>) -> bool,
) -> u32 {
    let mut place_next = || {
        let bytes = batch
            .peek()
            .filter(|frame| accept(*frame))?
            .head
            .get(payload.clone())?;
        span.take_front(bytes.len())?.write(bytes)?;
        batch.advance();
        Some(())
    };
    core::iter::from_fn(&mut place_next).fold(0, |packets, ()| packets.wrapping_add(1))
}

impl Memory<Kernel> for Host<'_, '_, '_, Qp<'_>> {
    fn execute(&mut self, tag: u8, work: &mut Work) -> Result<(), Status> {
        let (keys, qp) = (self.qp.keys, self.qp.number(tag));
        match &work.local {
            Local::Key(KeyOperation::Invalidate(key)) => keys
                .invalidate(*key, memory::Origin::Local, qp)
                .or(Err(Status::LocalOperation)),
            Local::Key(KeyOperation::BindWindow(key, bind)) => {
                keys.bind(*key, bind, qp).or(Err(Status::Bind))
            }
            Local::Key(KeyOperation::Register(request)) => {
                memory::register(request).or(Err(Status::Bind))
            }
            Local::Key(KeyOperation::InvalidateFast(request)) => {
                request.invalidate().or(Err(Status::LocalOperation))
            }
            Local::Data(_) => Err(Status::LocalOperation),
        }
    }

    #[inline]
    fn permits(&self, access: Access) -> bool {
        self.qp.rights.contains(right_for(access))
    }

    #[inline]
    fn check(&mut self, tag: u8, reth: &Reth, access: Access) -> Result<Location, Fault> {
        let right = right_for(access);
        let (keys, remote) = (self.qp.keys_for(right)?, remote(reth.address, reth.key));
        keys.check(remote, reth.length.into(), right, self.qp.number(tag))
            .or(Err(Fault::Denied))
    }

    #[inline]
    fn place(
        &mut self,
        tag: u8,
        source: Source<'_, Kernel>,
        target: Target<'_, Kernel>,
        length: u32,
    ) -> Result<(), Fault> {
        let word;
        let (bytes, start) = match source {
            Source::Packet(offset) => (self.io.packet(), offset),
            Source::Held(held, offset) => (&*held.bytes, offset),
            Source::Value(value) => {
                word = value.to_ne_bytes();
                (&word[..], 0)
            }
        };
        let bytes = super::transmit::part(bytes, start, length as usize)?;
        let paging = self.qp.queues.faults.paging(tag);
        match self.qp.locate(tag, target)? {
            (keys, Place::Remote(remote)) => {
                keys.write((remote, self.qp.number(tag)), bytes, paging)
            }
            (keys, Place::List(list, offset)) => keys.scatter((list, offset), bytes, paging),
        }
        .map_err(Fault::from)
    }

    #[inline]
    fn place_packets(
        &mut self,
        tag: u8,
        target: Target<'_, Kernel>,
        payload: Range<u32>,
        most: u32,
        accept: impl FnMut(Frame<'_>) -> bool,
    ) -> u32 {
        let (Some(batch), Ok((keys, place))) = (&mut self.io.rx, self.qp.locate(tag, target))
        else {
            return 0;
        };
        let most = most as usize * payload.len();
        let fill = |span: Span<'_>| {
            fill(
                span,
                batch,
                payload.start as usize..payload.end as usize,
                accept,
            )
        };
        // The packet that meets a missing page is left for `place`, which has it fetched.
        match place {
            Place::Remote(remote) => keys.with_remote(
                (remote, self.qp.number(tag)),
                most,
                (rdma::Access::REMOTE_WRITE, Paging::Shorten),
                fill,
            ),
            Place::List(list, offset) => {
                let how = (rdma::Access::LOCAL_WRITE, Paging::Shorten);
                keys.with_local((list, offset), most, how, fill)
            }
        }
        .unwrap_or(0)
    }

    fn hold(&mut self, offset: u32, length: u32) -> Option<super::device::Held> {
        let bytes = super::transmit::part(self.io.packet(), offset, length as usize).ok()?;
        self.io.shared.hold(bytes, self.qp.account)
    }

    fn atomic(&mut self, tag: u8, atomic: &Atomic) -> Result<u64, Fault> {
        let keys = self.qp.keys_for(rdma::Access::REMOTE_ATOMIC)?;
        let remote = remote(atomic.address, atomic.key);
        let paging = self.qp.queues.faults.paging(tag);
        keys.atomic((remote, self.qp.number(tag)), paging, |old| {
            atomic.apply(old)
        })
        .map_err(Fault::from)
    }

    fn invalidate(&mut self, tag: u8, key: u32) -> Result<(), Fault> {
        let number = self.qp.number(tag);
        self.qp
            .keys
            .invalidate(key, memory::Origin::Remote, number)
            .or(Err(Fault::Denied))
    }
}
