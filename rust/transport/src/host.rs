// SPDX-License-Identifier: GPL-2.0

//! What a connection needs from the kernel module or the simulator that runs it.

use crate::{
    wire::{Atomic, Header, Remote},
    Arrival, Counter, Device, Receive, Request, Status,
};
use core::ops::DerefMut;

/// The host's types that a connection stores.
pub trait Platform {
    /// Memory from [`Host::allocate`]. The default is empty and allocates nothing.
    type Array<T>: DerefMut<Target = [T]> + Default;
    /// The local half of a work request: its id, and its scatter list or inline bytes.
    type Work;
    /// A receive request: its id and its scatter list.
    type Buffer;
    /// The copied payload of a packet that must wait.
    type Held;
}

/// The services that a connection calls. None of them may call back into it.
///
/// The "current packet" is the one last given to [`Connection::receive`]. The connection refers
/// to it only during that call and the [`Connection::end_batch`] that follows.
///
/// [`Connection::receive`]: crate::Connection::receive
/// [`Connection::end_batch`]: crate::Connection::end_batch
pub trait Host<P: Platform> {
    /// Allocates `len` elements. The connection survives any failure.
    fn allocate<T>(&mut self, len: usize, element: impl FnMut() -> T) -> Option<P::Array<T>>;

    /// Takes the next request from a tag's send queue.
    ///
    /// After `None`, the connection waits for [`request_posted`] before it asks again.
    ///
    /// [`request_posted`]: crate::Connection::request_posted
    fn next_request(&mut self, tag: u8) -> Option<(Request, P::Work)>;

    /// Carries out an [`Operation::Local`](crate::Operation::Local).
    fn execute(&mut self, tag: u8, work: &mut P::Work) -> Result<(), Status>;

    /// Gives back a request, signalled or not.
    fn complete_request(&mut self, tag: u8, work: P::Work, status: Status);

    /// Takes the next receive from a tag's receive queue, private or shared.
    ///
    /// After `None`, the host calls [`receive_posted`] as soon as there is one.
    ///
    /// [`receive_posted`]: crate::Connection::receive_posted
    fn next_receive(&mut self, tag: u8) -> Option<(Receive, P::Buffer)>;

    /// How many receives [`Host::next_receive`] could take now.
    fn receives_posted(&mut self, tag: u8) -> u32;

    /// Gives back a receive.
    fn complete_receive(&mut self, tag: u8, buffer: P::Buffer, outcome: Result<Arrival, Status>);

    /// Checks a key, its domain, its range and the rights of both key and queue pair.
    ///
    /// This comes once per message and grants nothing: each later access must be checked again.
    fn check(&mut self, tag: u8, remote: &Remote, access: Access) -> Result<Location, Fault>;

    /// Copies `length` bytes, never zero, to memory, the last of them last.
    fn place(
        &mut self,
        tag: u8,
        source: Source<'_, P>,
        target: Target<'_, P>,
        length: u32,
    ) -> Result<(), Fault>;

    /// Copies the first `length` bytes of the current packet's payload, if memory allows.
    fn hold(&mut self, length: u32) -> Option<P::Held>;

    /// Applies an atomic, whose address is aligned, and returns the old value.
    fn atomic(&mut self, tag: u8, atomic: &Atomic) -> Result<u64, Fault>;

    /// Invalidates a key at the peer's request.
    fn invalidate(&mut self, tag: u8, key: u32) -> Result<(), Fault>;

    /// Sends the header, the payload, [`Header::pad`] zeros and the mCRC.
    ///
    /// Fails only if the payload's memory refuses the access. A packet for which there is no
    /// memory or no route is lost like any other.
    fn transmit(
        &mut self,
        envelope: Envelope,
        header: &Header,
        payload: Payload<'_, P>,
    ) -> Result<(), Fault>;

    /// Sends each packet of a run likewise. Fails with the number that were sent.
    #[inline]
    fn transmit_run(&mut self, envelope: Envelope, mut run: Run<'_, P>) -> Result<(), u32> {
        run.each(|header, payload| self.transmit(envelope, header, payload))
    }

    /// Answers the current packet, in the class for acks and from its own source port (7.1.1).
    fn reply(&mut self, header: &Header);

    /// Reports that a tag entered the error state.
    ///
    /// The connection has given back every request and receive of the tag, and takes no more. The
    /// host flushes the rest, and raises `event` if there is one.
    fn failed(&mut self, tag: u8, event: Option<Event>);

    /// The state that the device's connections share.
    fn device(&self) -> &Device;

    /// The device's ports.
    fn link(&self) -> Link;

    /// Adds to a counter.
    fn count(&mut self, counter: Counter, amount: u32);

    /// Records an event for tracing.
    fn trace(&mut self, trace: Trace);
}

/// Memory refused an access.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Fault;

/// The right that a peer's request needs.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Access {
    /// To read.
    Read,
    /// To write.
    Write,
    /// To apply atomics.
    Atomic,
}

/// Names a byte of memory, so that writes through different keys can be seen to overlap.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Location {
    /// An address space. Different spaces are taken not to overlap.
    pub space: u64,
    /// The address in that space.
    pub address: u64,
}

/// The bytes to place.
pub enum Source<'a, P: Platform> {
    /// The current packet's payload, from this offset.
    Packet(u32),
    /// A held payload, from this offset.
    Held(&'a P::Held, u32),
    /// The result of an atomic, in the host's byte order.
    Value(u64),
}

/// Where to place them.
pub enum Target<'a, P: Platform> {
    /// Memory that the peer writes.
    Remote {
        /// The peer's key.
        key: u32,
        /// The address of the first byte.
        address: u64,
    },
    /// A receive's scatter list, from this offset.
    Buffer(&'a P::Buffer, u32),
    /// The scatter list of a read or an atomic, from this offset.
    Work(&'a P::Work, u32),
}

/// The bytes to send after a header. They are never empty.
pub enum Payload<'a, P: Platform> {
    /// The header is all.
    None,
    /// Part of a send or a write.
    Work {
        /// The request's tag.
        tag: u8,
        /// The request.
        work: &'a P::Work,
        /// The offset in its bytes.
        offset: u32,
        /// How many to send.
        length: u32,
    },
    /// Memory that the peer reads.
    Remote {
        /// The read's tag.
        tag: u8,
        /// This packet's part of the read.
        remote: Remote,
    },
}

impl<P: Platform> Clone for Payload<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Platform> Copy for Payload<'_, P> {}

impl<P: Platform> Payload<'_, P> {
    /// How many bytes it has.
    #[inline]
    pub fn length(&self) -> u32 {
        match self {
            Self::None => 0,
            Self::Work { length, .. } => *length,
            Self::Remote { remote, .. } => remote.length,
        }
    }

    /// Moves on to as many bytes again.
    #[inline]
    fn step(&mut self) {
        match self {
            Self::None => {}
            Self::Work { offset, length, .. } => *offset = offset.wrapping_add(*length),
            Self::Remote { remote, .. } => {
                remote.address = remote.address.wrapping_add(remote.length.into());
            }
        }
    }
}

/// Packets that follow each other in a flow and in a message, and differ in little else.
pub struct Run<'a, P: Platform> {
    /// The first one's headers.
    pub header: &'a mut Header,
    /// Its payload.
    pub payload: Payload<'a, P>,
    /// How many there are.
    pub packets: u32,
    /// Whether the last has the A bit even if the others lack it.
    pub ack_request: bool,
}

impl<'a, P: Platform> Run<'a, P> {
    /// Calls `send` with each packet. Fails with the number for which it succeeded.
    #[inline]
    pub fn each(
        &mut self,
        mut send: impl FnMut(&Header, Payload<'a, P>) -> Result<(), Fault>,
    ) -> Result<(), u32> {
        for sent in 0..self.packets {
            if sent.wrapping_add(1) == self.packets && self.ack_request {
                self.header.request_ack();
            }
            send(self.header, self.payload).map_err(|_| sent)?;
            self.header.step();
            self.payload.step();
        }
        Ok(())
    }
}

/// How to steer a packet. Consecutive packets with equal envelopes may share a batch.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Envelope {
    /// An index into the list given to [`set_paths`](crate::Connection::set_paths).
    pub path: u8,
    /// The flow.
    pub flow: u16,
    /// The UDP source port, or whatever else carries entropy.
    pub port: u16,
    /// The traffic class.
    pub class: Class,
}

/// The two traffic classes (4.2.2).
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Class {
    /// The class for data, marked ECT(0).
    Data,
    /// The class for acks.
    Ack,
}

/// The state of a device's ports.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Link {
    /// The sum of the ready ports' speeds in Gb/s, rounded up. Zero if it is unknown.
    pub gbps: u16,
    /// One bit for each ready port (8.5.7).
    pub ports: u16,
}

/// Why a tag failed, when no completion says so.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Event {
    /// The peer used a key that does not grant what it asked for.
    Access,
    /// The peer sent a request that it should not have.
    InvalidRequest,
    /// The peer is unreachable, or another tag's error concerns the whole queue pair.
    Fatal,
}

/// An event worth a tracepoint.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Trace {
    /// An ack or a trim notice showed packets to be missing.
    Loss {
        /// Their flow.
        flow: u16,
        /// The flow's oldest unacknowledged FSN.
        fsn: u16,
        /// How many were newly found missing.
        packets: u32,
    },
    /// A retransmission timer expired.
    Timeout {
        /// Its flow.
        flow: u16,
        /// The flow's oldest unacknowledged FSN.
        fsn: u16,
        /// The time that it ran, in nanoseconds.
        rto: u64,
    },
    /// A flow got another source port, and perhaps another path.
    PathChange {
        /// The flow.
        flow: u16,
        /// Its path from now on.
        path: u8,
        /// Its source port from now on.
        port: u16,
    },
}
