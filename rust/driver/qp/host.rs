// SPDX-License-Identifier: GPL-2.0

//! What the transport asks of the kernel: queues, memory and the network.

use super::{convert, full_number, lane::Lanes, packet, pair::Visit, paths::Paths, table::Held};
use crate::{
    memory::{self, Keys},
    net::Flow,
    queue::{self, Data, Operation, Ticket},
};
use kernel::prelude::*;
use metaroce_abstractions::{
    rdma::{self, Remote, Sge, Span},
    trace,
};
use metaroce_transport::{
    self as transport,
    wire::{self, Atomic, Header},
    Access, Arrival, Counter, Envelope, Event, Fault, Link, Location, Payload, Platform, Run,
    Source, Status, Target, Trace,
};

/// The types that a connection stores.
pub(super) struct Kernel;

impl Platform for Kernel {
    type Array<T> = KVec<T>;
    type Work = Work;
    type Buffer = queue::Receive;
    type Held = Held;
}

/// The local half of a request.
pub(super) struct Work {
    ticket: Ticket,
    local: Local,
}

enum Local {
    Data(Data),
    /// An operation on a key, which sends nothing.
    Key(Operation),
}

impl Work {
    #[inline]
    fn data(&self) -> Result<&Data, Fault> {
        match &self.local {
            Local::Data(data) => Ok(data),
            Local::Key(_) => Err(Fault),
        }
    }
}

/// A queue pair, as its connection sees it during one call.
pub(super) struct Host<'a, 'v> {
    pub(super) visit: &'a mut Visit<'v>,
    pub(super) lanes: &'a mut Lanes,
    pub(super) paths: &'a Paths,
    /// What the queue pair lets its peer do.
    pub(super) rights: rdma::Access,
    /// That of the current packet.
    pub(super) payload: &'a [u8],
}

impl<'v> Host<'_, 'v> {
    #[inline]
    fn keys(&self) -> &'v Keys {
        &self.visit.pair.pd.keys
    }

    /// The keys, if the queue pair gives its peer `right`.
    #[inline]
    fn keys_for(&self, right: rdma::Access) -> Result<&'v Keys, Fault> {
        self.rights
            .contains(right)
            .then(|| self.keys())
            .ok_or(Fault)
    }

    #[inline]
    fn number(&self, tag: u8) -> u32 {
        full_number(self.visit.pair.number, tag)
    }

    /// Lends `action` the memory from `target` on: `most` bytes, or fewer if a list's entry ends.
    #[inline]
    pub(super) fn lend<R>(
        &self,
        tag: u8,
        target: Target<'_, Kernel>,
        most: usize,
        action: impl FnOnce(Span<'_>) -> R,
    ) -> Result<R, Fault> {
        match self.locate(tag, target)? {
            (keys, Memory::Remote(remote)) => keys.lend_remote(
                (remote, self.number(tag)),
                most,
                rdma::Access::REMOTE_WRITE,
                action,
            ),
            (keys, Memory::List(list, offset)) => {
                keys.lend_local((list, offset), most, rdma::Access::LOCAL_WRITE, action)
            }
        }
        .map_err(fault)
    }

    /// The keys through which `target` is written, and what names it among them.
    #[inline]
    fn locate<'t>(
        &self,
        tag: u8,
        target: Target<'t, Kernel>,
    ) -> Result<(&Keys, Memory<'t>), Fault> {
        Ok(match target {
            Target::Remote { key, address } => {
                let remote = Remote {
                    addr: address,
                    rkey: key,
                };
                (
                    self.keys_for(rdma::Access::REMOTE_WRITE)?,
                    Memory::Remote(remote),
                )
            }
            Target::Buffer(buffer, offset) => {
                let keys = &self.lanes.get(tag).ok_or(Fault)?.receive_pd.keys;
                (keys, Memory::List(buffer.data.sges(), offset))
            }
            Target::Work(work, offset) => (self.keys(), Memory::List(work.data()?.sges(), offset)),
        })
    }

    /// Sends a run with one look at its key. Returns `None`, having sent nothing, unless one key
    /// grants all of its bytes.
    #[inline(never)]
    fn transmit_whole(
        &mut self,
        flow: &Flow,
        run: &mut Run<'_, Kernel>,
    ) -> Option<Result<(), u32>> {
        let (payload, each) = (run.payload, run.payload.length() as usize);
        let length = each.checked_mul(run.packets as usize)?;
        let (keys, number) = (self.keys(), self.visit.pair.number);
        let readable = self.rights.contains(rdma::Access::REMOTE_READ);
        let send = |mut span: Span<'_>| {
            (span.length() == length).then_some(())?;
            let mut train = self.visit.outbox.train(flow);
            Some(run.each(|header, _| {
                let part = span.take_front(each).ok_or(Fault)?;
                packet::append(&mut train, header, each, |room| {
                    part.read(room).ok_or(Fault)
                })
            }))
        };
        match payload {
            Payload::Work { work, offset, .. } => keys.lend_local(
                (work.data().ok()?.sges(), offset),
                length,
                rdma::Access::NONE,
                send,
            ),
            Payload::Remote { tag, remote } if readable => {
                let place = (convert::remote(&remote), full_number(number, tag));
                keys.lend_remote(place, length, rdma::Access::REMOTE_READ, send)
            }
            _ => return None,
        }
        .ok()?
    }
}

/// A place in registered memory.
enum Memory<'a> {
    Remote(Remote),
    /// A work request's list, and an offset in it.
    List(&'a [Sge], u32),
}

#[inline]
fn fault(_: memory::Fault) -> Fault {
    Fault
}

impl transport::Host<Kernel> for Host<'_, '_> {
    fn allocate<T>(&mut self, len: usize, mut element: impl FnMut() -> T) -> Option<KVec<T>> {
        let account = &self.visit.pair.account;
        let mut array = account
            .charge(|flags| KVec::with_capacity(len, flags))
            .ok()?;
        (0..len).try_for_each(|_| array.push_within_capacity(element()).ok())?;
        Some(array)
    }

    #[inline]
    fn next_request(&mut self, tag: u8) -> Option<(transport::Request, Work)> {
        let posted = self.lanes.next_request(tag)?;
        let mut request = convert::request(&posted);
        let local = match request.operation {
            transport::Operation::Local => Local::Key(posted.operation),
            // The peer must not act on a request whose result has nowhere to go.
            transport::Operation::Read(_) | transport::Operation::Atomic(_)
                if self.keys().check_list(posted.data.sges(), true).is_err() =>
            {
                request.operation = transport::Operation::Invalid(Status::LocalProtection);
                Local::Data(posted.data)
            }
            _ => Local::Data(posted.data),
        };
        Some((
            request,
            Work {
                ticket: posted.ticket,
                local,
            },
        ))
    }

    fn execute(&mut self, tag: u8, work: &mut Work) -> Result<(), Status> {
        let (keys, qp) = (self.keys(), self.number(tag));
        match &work.local {
            Local::Key(Operation::LocalInvalidate(key)) => keys
                .invalidate(*key, memory::Origin::Local, qp)
                .or(Err(Status::LocalOperation)),
            Local::Key(Operation::BindWindow(key, bind)) => {
                keys.bind(*key, bind, qp).or(Err(Status::Bind))
            }
            Local::Key(Operation::Register(registration)) => {
                keys.register(registration).or(Err(Status::Bind))
            }
            _ => Err(Status::LocalOperation),
        }
    }

    #[inline]
    fn complete_request(&mut self, tag: u8, work: Work, status: Status) {
        self.lanes
            .complete_request(tag, work.ticket, convert::status(status));
    }

    #[inline]
    fn next_receive(&mut self, tag: u8) -> Option<(transport::Receive, queue::Receive)> {
        let buffer = self.lanes.next_receive(tag)?;
        let (length, completion_fence) = (buffer.length, buffer.completion_fence);
        Some((
            transport::Receive {
                length,
                completion_fence,
            },
            buffer,
        ))
    }

    fn receives_posted(&mut self, tag: u8) -> u32 {
        self.lanes
            .get_mut(tag)
            .map_or(0, |lane| lane.receives_posted())
    }

    #[inline]
    fn complete_receive(
        &mut self,
        tag: u8,
        buffer: queue::Receive,
        outcome: Result<Arrival, Status>,
    ) {
        let arrival = match outcome {
            Ok(arrival) => convert::arrival(arrival),
            Err(status) => queue::Arrival {
                status: convert::status(status),
                ..Default::default()
            },
        };
        self.lanes.complete_receive(tag, &buffer, arrival);
    }

    #[inline]
    fn check(&mut self, tag: u8, range: &wire::Remote, access: Access) -> Result<Location, Fault> {
        let (right, remote) = (convert::access(access), convert::remote(range));
        let found =
            self.keys_for(right)?
                .check(remote, range.length.into(), right, self.number(tag));
        found
            .map(|memory::Location { space, address }| Location { space, address })
            .map_err(fault)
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
            Source::Packet(offset) => (self.payload, offset),
            Source::Held(held, offset) => (held.bytes(), offset),
            Source::Value(value) => {
                word = value.to_ne_bytes();
                (&word[..], 0)
            }
        };
        let bytes = packet::part(bytes, start, length as usize).ok_or(Fault)?;
        match self.locate(tag, target)? {
            (keys, Memory::Remote(remote)) => keys.write(remote, bytes, self.number(tag)),
            (keys, Memory::List(list, offset)) => keys.scatter(list, offset, bytes),
        }
        .map_err(fault)
    }

    fn hold(&mut self, length: u32) -> Option<Held> {
        let bytes = self.payload.get(..length as usize)?;
        self.visit.device.qps.hold(bytes, &self.visit.pair.account)
    }

    fn atomic(&mut self, tag: u8, atomic: &Atomic) -> Result<u64, Fault> {
        let remote = Remote {
            addr: atomic.address,
            rkey: atomic.key,
        };
        let keys = self.keys_for(rdma::Access::REMOTE_ATOMIC)?;
        keys.atomic(remote, self.number(tag), |old| atomic.apply(old))
            .map_err(fault)
    }

    fn invalidate(&mut self, tag: u8, key: u32) -> Result<(), Fault> {
        self.keys()
            .invalidate(key, memory::Origin::Remote, self.number(tag))
            .map_err(fault)
    }

    fn transmit(
        &mut self,
        envelope: Envelope,
        header: &Header,
        payload: Payload<'_, Kernel>,
    ) -> Result<(), Fault> {
        let run = Run {
            header: &mut header.clone(),
            payload,
            packets: 1,
            ack_request: false,
        };
        self.transmit_run(envelope, run).map_err(|_| Fault)
    }

    #[inline(never)]
    fn transmit_run(&mut self, envelope: Envelope, mut run: Run<'_, Kernel>) -> Result<(), u32> {
        let Some(flow) = self.paths.flow(envelope, &self.visit.device.ports) else {
            return Ok(());
        };
        if run.packets > 1 {
            if let Some(outcome) = self.transmit_whole(&flow, &mut run) {
                return outcome;
            }
        }
        let (keys, number) = (self.keys(), self.visit.pair.number);
        let readable = self.rights.contains(rdma::Access::REMOTE_READ);
        let mut train = self.visit.outbox.train(&flow);
        run.each(|header, payload| {
            let fill = |room: &mut [u8]| match payload {
                Payload::None => Ok(()),
                Payload::Work { work, offset, .. } => {
                    packet::gather(keys, work.data()?, offset, room).map_err(fault)
                }
                Payload::Remote { tag, remote } if readable => keys
                    .read(convert::remote(&remote), room, full_number(number, tag))
                    .map_err(fault),
                Payload::Remote { .. } => Err(Fault),
            };
            packet::append(&mut train, header, payload.length() as usize, fill)
        })
    }

    #[inline]
    fn reply(&mut self, header: &Header) {
        if let Some(origin) = self.visit.origin {
            packet::reply(
                &mut self.visit.outbox,
                origin,
                self.paths.ack_class(),
                header,
                &[],
            );
        }
    }

    fn failed(&mut self, tag: u8, event: Option<Event>) {
        self.lanes.fail(tag, event.map(convert::event));
    }

    #[inline]
    fn device(&self) -> &transport::Device {
        &self.visit.device.qps.transport
    }

    #[inline]
    fn link(&self) -> Link {
        let ports = &self.visit.device.ports;
        Link {
            gbps: ports.gbps(),
            ports: ports.ready(),
        }
    }

    #[inline]
    fn count(&mut self, counter: Counter, amount: u32) {
        if counter == Counter::DataSent {
            self.visit.sent = self.visit.sent.wrapping_add(amount);
        }
        self.visit.device.counters.add(counter, amount.into());
    }

    fn trace(&mut self, event: Trace) {
        let qpn = self.visit.pair.number;
        match event {
            Trace::Loss { flow, fsn, packets } => trace::loss(qpn, flow, fsn, packets),
            Trace::Timeout { flow, fsn, rto } => trace::timeout(qpn, flow, fsn, rto),
            Trace::PathChange { flow, path, port } => trace::path_change(qpn, flow, path, port),
        }
    }
}
