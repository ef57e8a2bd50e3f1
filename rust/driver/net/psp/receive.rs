// SPDX-License-Identifier: GPL-2.0

//! Decrypting a batch into a CPU's own pages, and passing on what is authentic and new.

use super::{
    inbound::{
        Candidate,
        Verdict, //
    },
    keys::Keyring,
    packets::{
        Arrival,
        Packets, //
    },
    session::{
        Peer,
        Session, //
    }, //
};
use crate::net::{
    interfaces::Interface,
    Batch,
    Encapsulation,
    Origin,
    Ports,
    TxBatch, //
};
use core::net::Ipv6Addr;
use kernel::sync::{
    atomic::Relaxed,
    rcu, //
};
use metaroce_abstractions::{
    crypto::Request,
    net::Incoming,
    timer, //
};
use metaroce_transport::{
    psp::{self, Association, Header, Message, Question, StreamId},
    Counter, Nanos,
};

/// The times that the delivery of held packets goes back for those that came meanwhile.
const RELEASE_ROUNDS: u32 = 8;

/// An address of `interface` from which to answer `peer`.
#[cold]
fn address_towards(interface: &Interface, peer: Ipv6Addr, rcu: &rcu::Guard) -> Option<Ipv6Addr> {
    let is_ipv4 = |address: &Ipv6Addr| address.to_canonical().is_ipv4();
    let addresses = interface.netdev.addresses(rcu);
    let usable = addresses.filter(|own| is_ipv4(own) == is_ipv4(&peer));
    // An address near the peer's is of its scope, and probably of its subnet.
    usable.min_by_key(|own| own.to_bits() ^ peer.to_bits())
}

impl Ports {
    /// Takes a buffer for PSP's port, which came by `interface`. Softirqs are off.
    #[inline(never)]
    pub(in crate::net) fn receive_encrypted(
        &self,
        (origin, interface): (Origin, &Interface),
        is_broadcast: bool,
        buffer: &Incoming,
        rcu: &rcu::Guard,
    ) {
        let flow = &origin.flow;
        let is_multicast = flow.destination.to_canonical().is_multicast();
        let count = self.count_received(&origin, buffer);
        let mut packets = Packets::of_buffer(buffer);
        let local = match is_multicast || is_broadcast {
            true => address_towards(interface, flow.source, rcu),
            false => Some(flow.destination),
        };
        match local {
            _ if buffer.size() == 0 => self.counters.inc(Counter::DropPspHeader),
            Some(local) => self.open(Arrival { origin, local }, &mut packets, rcu),
            None => self.counters.add(Counter::DropUnconfirmed, count),
        }
    }

    /// Drops a buffer that came any other way.
    #[cold]
    pub(in crate::net) fn refuse_plaintext(&self, origin: &Origin, buffer: &Incoming) {
        let count = self.count_received(origin, buffer);
        self.counters.add(Counter::DropPlaintext, count);
    }

    /// Takes every one of `packets`. Softirqs are off.
    pub(super) fn open(&self, mut arrival: Arrival, packets: &mut Packets<'_>, rcu: &rcu::Guard) {
        let flow = &arrival.origin.flow;
        let count = packets.remaining().div_ceil(packets.segment) as u64;
        let Some(tenant) = self.tenant((arrival.local, flow.netns), flow.source, rcu) else {
            return self.counters.add(Counter::DropTenant, count);
        };
        let Some(keys) = tenant.keys.get(rcu) else {
            return self.counters.add(Counter::DropNoKey, count);
        };
        arrival.origin.flow.encapsulation = Encapsulation::Psp(tenant.id);
        let opener = Opener {
            ports: self,
            keys: &keys,
            arrival: &arrival,
            now: timer::since_boot(),
            rcu,
        };
        while packets.remaining() != 0 {
            if let Err(reason) = opener.open_some(packets) {
                self.counters.inc(reason);
                packets.advance();
            }
        }
    }

    /// Hands decrypted packets to the device. Each has `segment` bytes with its header and ICV.
    fn deliver(&self, origin: &Origin, packets: &[u8], segment: usize, rcu: &rcu::Guard) {
        if let Some(plane) = self.planes(rcu).next().filter(|_| !packets.is_empty()) {
            (plane.client).receive(&mut Batch::decrypted(self, *origin, packets, segment));
        }
    }
}

/// Takes packets that arrived together.
struct Opener<'a> {
    ports: &'a Ports,
    keys: &'a Keyring,
    arrival: &'a Arrival,
    now: Nanos,
    rcu: &'a rcu::Guard,
}

/// Decrypts the current packet into `target`, which is as long.
#[inline]
fn decrypt(
    request: &mut Request<'_>,
    header: &Header,
    packets: &mut Packets<'_>,
    target: &mut [u8],
) -> Result<(), Counter> {
    let (nonce, associated) = (header.nonce(), header.associated_len());
    // The cipher does not copy what was not encrypted.
    let result = match packets.contiguous().filter(|_| header.crypt_offset == 0) {
        Some(source) => request.open(nonce, associated, Some(source), target),
        None => {
            packets.copy_to(target).ok_or(Counter::DropPspHeader)?;
            request.open(nonce, associated, None, target)
        }
    };
    result.or(Err(Counter::DropAuth))
}

impl Opener<'_> {
    /// Takes at least one packet, or else says why the current one is to be dropped.
    fn open_some(&self, packets: &mut Packets<'_>) -> Result<(), Counter> {
        let association = packets.header().ok_or(Counter::DropPspHeader)?.association;
        let key = self.keys.of(association.spi);
        let session = key.and_then(|key| key.session.get(self.rcu));
        let session = session.as_deref().filter(|it| it.is_sound());
        let peer = session.and_then(|it| it.peers.get(association.index(), self.rcu));
        let Some((session, peer)) = session.zip(peer) else {
            return self.ports.psp.defer(self.arrival, packets);
        };

        let home = self.ports.home(self.rcu).ok_or(Counter::DropPspLimit)?;
        let take =
            |len: usize| (home.caches.local().pages).take(len.try_into().unwrap_or(u16::MAX));
        let chunk = take(packets.remaining()).or_else(|_| take(packets.current_len()));
        let mut chunk = chunk.or(Err(Counter::DropPspLimit))?;
        // The chunk keeps nothing of what a failure has written.
        let outcome = chunk.fill(chunk.spare(), |room| {
            Err(self.open_run((session, &peer, association), packets, room))
        });
        home.caches.local().pages.put(chunk);
        if let Some(message) = outcome
            .and_then(Result::err)
            .unwrap_or(Err(Counter::DropPspLimit))?
        {
            self.handle(message);
        }
        Ok(())
    }

    /// Takes the packets that follow each other under `association`, as far as `room` holds them,
    /// which it does the first. Stops after a message for the device itself, and returns that.
    #[inline]
    fn open_run(
        &self,
        (session, peer, association): (&Session, &Peer, Association),
        packets: &mut Packets<'_>,
        room: &mut [u8],
    ) -> Result<Option<Message>, Counter> {
        let mut request = peer.gcm.request().or(Err(Counter::DropPspLimit))?;
        let (first, mut filled, mut message) = (packets.remaining(), 0, None);
        while let Some(header) = packets.header().filter(|it| it.association == association) {
            let Some(target) = room.get_mut(filled..filled + packets.current_len()) else {
                break;
            };
            let outcome = decrypt(&mut request, &header, packets, target);
            packets.advance();
            if let Err(reason) = outcome {
                self.ports.counters.inc(reason);
                continue;
            }
            message = Message::parse(psp::payload(target));
            if message.is_some() {
                break;
            }
            if self.admit(session, &header, target) {
                filled += target.len();
            }
        }
        if packets.remaining() == first {
            // A sender on this host has changed the header since it was read.
            return Err(Counter::DropPspHeader);
        }
        if filled != 0 {
            peer.used.store(self.now, Relaxed);
        }
        let (origin, accepted) = (&self.arrival.origin, room.get(..filled).unwrap_or_default());
        (self.ports).deliver(origin, accepted, packets.segment, self.rcu);
        Ok(message)
    }

    /// Whether an authentic packet is to be delivered now. If not, it is held or counted.
    #[inline]
    fn admit(&self, session: &Session, header: &Header, bytes: &[u8]) -> bool {
        let (psp, flow) = (&self.ports.psp, &self.arrival.origin.flow);
        let packet = Candidate {
            stream: StreamId {
                number: header.stream,
                spi: header.association.spi,
                source: flow.source.octets(),
                destination: flow.destination.octets(),
            },
            sequence: header.sequence,
            arrival: self.arrival,
            bytes,
        };
        let times = (session.since, self.now);
        let verdict = session
            .inbound(&packet.stream)
            .admit(&packet, &psp.held_budget, times);
        let outcome = match verdict {
            Verdict::Deliver => return true,
            Verdict::Replay => Err(Counter::DropReplay),
            Verdict::Wait(outcome) => outcome,
            Verdict::Challenge(outcome) => {
                psp.work.schedule();
                outcome
            }
        };
        outcome.unwrap_or_else(|reason| self.ports.counters.inc(reason));
        false
    }

    #[cold]
    fn handle(&self, message: Message) {
        let outcome = match message {
            _ if self.arrival.is_for_group() => Err(Counter::DropControl),
            Message::Challenge(question, lookback_us) => self.answer(question, lookback_us),
            Message::Answer(question, floor) => self.confirm(&question, floor),
            Message::WrongKey => {
                self.ports.psp.reports.mismatch(&self.arrival.origin.flow);
                Ok(())
            }
        };
        outcome.unwrap_or_else(|reason| self.ports.counters.inc(reason));
    }

    /// Calls `act` with the session that `question` is about.
    fn with_session<R>(&self, question: &Question, act: impl FnOnce(&Session) -> R) -> Option<R> {
        let session = self.keys.of(question.stream.spi)?.session.get(self.rcu)?;
        session.is_sound().then(|| act(&session))
    }

    #[inline(never)]
    fn answer(&self, question: Question, lookback_us: u32) -> Result<(), Counter> {
        let floor = self.with_session(&question, |it| it.floor(&question, lookback_us));
        let answer = Message::Answer(question, floor.flatten().ok_or(Counter::DropControl)?);
        (self.ports.psp).reply(&mut TxBatch::new(self.ports), self.arrival, answer);
        Ok(())
    }

    /// Takes in an answer, and delivers the packets that waited for it.
    fn confirm(&self, question: &Question, floor: u32) -> Result<(), Counter> {
        let (ports, id) = (self.ports, &question.stream);
        let confirm = |session: &Session| {
            session.inbound(id).confirm(question, floor, self.now)?;
            for round in 1..=RELEASE_ROUNDS {
                let held =
                    session
                        .inbound(id)
                        .release(id, round == RELEASE_ROUNDS, &ports.counters);
                let Some(held) = held else { break };
                for packet in held.into_values() {
                    let (origin, bytes) = (&packet.arrival.origin, &packet.bytes);
                    ports.deliver(origin, bytes, bytes.len(), self.rcu);
                }
            }
            Ok(())
        };
        self.with_session(question, confirm)
            .unwrap_or(Err(Counter::DropControl))
    }
}
