// SPDX-License-Identifier: GPL-2.0

//! What an engine needs from the kernel module or the simulator that runs it. No method may call
//! back into the engine.

use crate::{
    settings::Framing, Access, Arrival, Atomic, Counter, Event, Header, Receive, Request, Reth,
    Status,
};
use core::ops::{DerefMut, Range};

/// The host's types that an engine stores.
pub trait Platform: 'static {
    /// Memory from [`Allocator::allocate`]. The default is empty and allocates nothing.
    type Array<T>: DerefMut<Target = [T]> + Default;
    /// Memory from [`Allocator::boxed`].
    type Box<T>: DerefMut<Target = T>;
    /// Memory from [`Allocator::share`]. Its clones are references to one value.
    type Shared<T: 'static>: Lock<T> + Clone;
    /// The local half of a work request: its id, and its scatter list or inline bytes.
    type Work;
    /// A receive request: its id and its scatter list.
    type Buffer;
    /// The copied payload of a packet that must wait.
    type Held;
    /// A loaded congestion control algorithm.
    type Program: crate::cc::Program;
}

/// Gives out memory.
pub trait Allocator<P: Platform> {
    /// Allocates `len` elements. An engine survives any failure.
    fn allocate<T>(&mut self, len: usize, element: impl FnMut() -> T) -> Option<P::Array<T>>;

    /// Moves `value` to the heap. A kernel's stack has no room for copies of what is large.
    fn boxed<T>(&mut self, value: T) -> Option<P::Box<T>>;

    /// Puts `value` where several queue pairs can reach it.
    fn share<T: 'static>(&mut self, value: T) -> Option<P::Shared<T>>;
}

/// A value that has a lock of its own.
pub trait Lock<T> {
    /// Runs `act` under the lock.
    fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R;
}

/// The send and receive queues of a queue pair, one of each for every tag.
pub trait WorkQueues<P: Platform> {
    /// Takes the next request. After `None`, the engine waits for
    /// [`Input::RequestPosted`](crate::Input::RequestPosted) before it asks again.
    fn next_request(&mut self, tag: u8) -> Option<(Request, P::Work)>;

    /// The same into `slot`, which is empty. A host can spare the request some copies that way.
    #[inline]
    fn fetch_request(&mut self, tag: u8, slot: &mut Option<(Request, P::Work)>) {
        *slot = self.next_request(tag);
    }

    /// Whether [`Self::next_request`] has one to give.
    fn has_requests(&mut self, tag: u8) -> bool;

    /// Gives back a request, signalled or not.
    fn complete_request(&mut self, tag: u8, work: P::Work, status: Status);

    /// Takes the next receive, from a private or a shared queue. After `None`, the host sends
    /// [`Input::ReceivePosted`](crate::Input::ReceivePosted) as soon as there is one.
    fn next_receive(&mut self, tag: u8) -> Option<(Receive, P::Buffer)>;

    /// How many receives [`Self::next_receive`] could take now.
    fn receives_posted(&mut self, tag: u8) -> u32;

    /// Gives back a receive.
    fn complete_receive(&mut self, tag: u8, buffer: P::Buffer, outcome: Result<Arrival, Status>);

    /// Reports the first data from the peer.
    fn established(&mut self);

    /// Reports that a tag entered the error state.
    ///
    /// The engine has given back every request and receive of the tag, and takes no more. The host
    /// flushes the rest, and raises `event` if there is one.
    fn failed(&mut self, tag: u8, event: Option<Event>);
}

/// Registered memory.
pub trait Memory<P: Platform> {
    /// Carries out an [`Operation::Local`](crate::Operation::Local).
    fn execute(&mut self, tag: u8, work: &mut P::Work) -> Result<(), Status>;

    /// Whether the queue pair gives its peer this right at all.
    fn permits(&self, access: Access) -> bool;

    /// Checks a key, its domain, its range and its rights.
    ///
    /// This comes once per message and grants nothing: each later access must be checked again.
    fn check(&mut self, tag: u8, reth: &Reth, access: Access) -> Result<Location, Fault>;

    /// Copies `length` bytes, never zero, to memory, the last of them last.
    fn place(
        &mut self,
        tag: u8,
        source: Source<'_, P>,
        target: Target<'_, P>,
        length: u32,
    ) -> Result<(), Fault>;

    /// Copies the `payload` of up to `most` received packets to `target`, back to back, and moves
    /// past them. Stops where `accept` or memory refuses one. Returns their number.
    fn place_packets(
        &mut self,
        tag: u8,
        target: Target<'_, P>,
        payload: Range<u32>,
        most: u32,
        accept: impl FnMut(Frame<'_>) -> bool,
    ) -> u32;

    /// Copies `length` bytes of the current packet from `offset` on, if memory allows.
    fn hold(&mut self, offset: u32, length: u32) -> Option<P::Held>;

    /// Applies an atomic, whose address is aligned, and returns the old value.
    fn atomic(&mut self, tag: u8, atomic: &Atomic) -> Result<u64, Fault>;

    /// Invalidates a key at the peer's request.
    fn invalidate(&mut self, tag: u8, key: u32) -> Result<(), Fault>;
}

/// Sends to a connection's peer.
pub trait Transmission<P: Platform> {
    /// Sends each packet of `run`: its header, its payload, [`Header::pad`] zeros and the CRC.
    ///
    /// Fails, with the number that were sent, only if a payload's memory refuses the access. A
    /// packet for which there is no memory or no route is lost like any other.
    fn transmit<'a>(
        &mut self,
        steering: Steering,
        run: impl Run<'a, P>,
    ) -> Result<(), (u32, Fault)>;

    /// About how many bytes for the peer wait in this host's own queues, on `path` or else on the
    /// one that has least.
    ///
    /// The host need count only what is sent after such a call, until the engine returns.
    fn backlog(&mut self, path: Option<u8>) -> u32;

    /// Whether these packets leave together with those of other queue pairs. Short ones may then
    /// share a burst, if they have one source port.
    fn shares_bursts(&self) -> bool {
        false
    }

    /// That source port: the `offer` of the first queue pair to ask.
    fn shared_port(&mut self, offer: u16) -> u16 {
        offer
    }
}

/// A batch of received packets, which share their outer headers. The first is the current packet.
pub trait Reception {
    /// The current packet.
    fn peek(&mut self) -> Option<Frame<'_>>;

    /// Moves on to the next.
    fn advance(&mut self);

    /// What the outer headers say.
    fn outer(&self) -> Outer;

    /// Answers the batch from its own source port (7.1.1), with the `echoed` bytes of the current
    /// packet for a payload.
    fn reply(&mut self, dscp: u32, header: &Header, echoed: Range<u32>);
}

/// Counters and tracepoints.
pub trait Observer {
    /// Adds to a counter.
    fn count(&mut self, counter: Counter, amount: u32);

    /// Whether [`Trace::Window`] and [`Trace::Rtt`] are wanted. The data path asks first, since
    /// they come with almost every ack.
    #[inline]
    fn is_congestion_traced(&self) -> bool {
        false
    }

    /// Records an event of the queue pair `qp_num` for tracing.
    fn trace(&mut self, qp_num: u32, trace: Trace);
}

/// A received packet.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// All of its bytes, or at least the first [`MAX_HEADER`](crate::framing::MAX_HEADER).
    pub head: &'a [u8],
    /// Its length without the CRC.
    pub length: usize,
    /// A switch has cut it short, so no CRC vouches for it. Otherwise its CRC was right.
    pub trimmed: bool,
}

/// A GID or, at layer 2, an Ethernet address after ten zeros.
pub type Address = [u8; 16];

/// What the outer headers of a batch say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outer {
    /// Who sent it.
    pub source: Address,
    /// The encapsulation.
    pub framing: Framing,
    /// Whether a switch has set the ECN mark.
    pub congested: bool,
    /// Whether it was sent to a group.
    pub multicast: bool,
}

/// Why memory refused an access.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Fault {
    /// The key, its range or its rights do not allow it.
    Denied,
    /// An on-demand page is missing. The host fetches it, and then sends
    /// [`Input::PagesPresent`](crate::Input::PagesPresent). Part of a copy may have been made.
    NotPresent,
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
    /// The current packet, from this offset.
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
    /// The engine's own.
    Bytes(&'a [u8]),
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
        remote: Reth,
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
            Self::Bytes(bytes) => bytes.len() as u32,
            Self::Work { length, .. } => *length,
            Self::Remote { remote, .. } => remote.length,
        }
    }

    /// Moves on to as many bytes again.
    #[inline]
    pub(crate) fn step(&mut self) {
        match self {
            Self::None | Self::Bytes(_) => {}
            Self::Work { offset, length, .. } => *offset = offset.wrapping_add(*length),
            Self::Remote { remote, .. } => {
                remote.address = remote.address.wrapping_add(remote.length.into());
            }
        }
    }
}

/// Packets whose payloads have one length, and lie back to back in memory.
pub trait Run<'a, P: Platform> {
    /// The first payload, and the number of packets.
    fn shape(&self) -> (Payload<'a, P>, u32);

    /// Calls `send` with each packet. Fails with the number for which it succeeded.
    fn each(
        &mut self,
        send: impl FnMut(&Header, Payload<'a, P>) -> Result<(), Fault>,
    ) -> Result<(), (u32, Fault)>;
}

impl<'a, P: Platform> Run<'a, P> for (&Header, Payload<'a, P>) {
    fn shape(&self) -> (Payload<'a, P>, u32) {
        (self.1, 1)
    }

    fn each(
        &mut self,
        mut send: impl FnMut(&Header, Payload<'a, P>) -> Result<(), Fault>,
    ) -> Result<(), (u32, Fault)> {
        send(self.0, self.1).map_err(|fault| (0, fault))
    }
}

/// How to steer a packet. Consecutive packets with equal steering may share a batch.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Steering {
    /// An index into the list given to [`Input::Paths`](crate::Input::Paths).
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
    /// A flow's window is not what the last such event said.
    Window {
        /// The flow.
        flow: u16,
        /// Its window, in packets.
        own: u32,
        /// That of its connection.
        total: u32,
    },
    /// An ack measured a round trip.
    Rtt {
        /// Its flow.
        flow: u16,
        /// The measurement, in nanoseconds.
        rtt: u64,
        /// The flow's smoothed round trip after it.
        srtt: u64,
    },
}
