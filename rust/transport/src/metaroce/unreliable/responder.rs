// SPDX-License-Identifier: GPL-2.0

//! Places the messages of an unreliable connection, and drops the rest of one that has lost a packet.

use super::{Failed, TAG};
use crate::{
    device::TIME_WAIT,
    metaroce::wire::{Successor, Unreliable},
    Access, Arrival, ArrivalKind, Config, Counter, Fault, Host, Nanos, Platform, Receive, Source,
    Status, TagConfig, Target, Trailer,
};

/// The highest message number that has come from the peer, and when it did.
#[derive(Clone, Copy)]
pub(super) struct Newest {
    message: u64,
    time: Nanos,
}

impl Newest {
    /// Whether `message` is late or repeated. The peer's numbers start afresh when its host does, so
    /// this holds only for as long as a packet may be in the network.
    #[inline]
    fn covers(&self, message: u64, now: Nanos) -> bool {
        message <= self.message && now.saturating_sub(self.time) < TIME_WAIT
    }
}

/// Why a packet is not placed.
enum Refusal {
    /// Its message is dropped, and a receive that it has taken serves the next.
    Dropped(Counter),
    /// Its receive completes with this status, and the connection fails.
    Failed(Status),
}

const INVALID: Refusal = Refusal::Dropped(Counter::DropUcInvalid);

impl Refusal {
    /// The refusal for a fault, which is `self` unless a page is missing.
    fn or_not_present(self, fault: Fault) -> Self {
        match fault {
            Fault::Denied => self,
            Fault::NotPresent => Self::Dropped(Counter::DropUcNotPresent),
        }
    }
}

pub(super) struct Responder<P: Platform> {
    shared_receives: bool,
    newest: Option<Newest>,
    /// The headers of the next packet, in the middle of a message.
    expected: Option<Unreliable>,
    receive: Option<(Receive, P::Buffer)>,
}

impl<P: Platform> Responder<P> {
    pub(super) fn new(config: &TagConfig, newest: Option<Newest>) -> Self {
        Self {
            shared_receives: config.shared_receives,
            newest,
            expected: None,
            receive: None,
        }
    }

    pub(super) fn newest(&self) -> Option<Newest> {
        self.newest
    }

    /// Takes in the current packet, whose payload has `length` bytes, and any that follow it in its
    /// message. Moves past them.
    #[inline]
    pub(super) fn receive(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        config: &Config,
        headers: &Unreliable,
        length: u32,
    ) -> Result<(), Failed> {
        let placed = self
            .admit(host, now, headers)
            .and_then(|()| self.place(host, config, headers, length));
        let successor = host.peek().and_then(Successor::of);
        host.advance();
        match placed {
            Ok(()) => {
                let more = successor.and_then(|it| self.place_predicted(host, config, it));
                let packets = more.unwrap_or(0).saturating_add(1);
                host.count(Counter::DataReceived, packets);
                if host.outer().congested {
                    host.count(Counter::CeReceived, packets);
                }
            }
            Err(Refusal::Dropped(counter)) => host.count(counter, 1),
            Err(Refusal::Failed(status)) => {
                self.finish(host, Err(status));
                return Err(Failed);
            }
        }
        Ok(())
    }

    /// Completes the receive that it has taken, if there is one.
    #[inline]
    pub(super) fn finish(&mut self, host: &mut impl Host<P>, outcome: Result<Arrival, Status>) {
        if let Some((_, buffer)) = self.receive.take() {
            host.complete_receive(TAG, buffer, outcome);
        }
    }

    /// Checks that a packet is the next of its message, or the first of a new one that can be taken.
    #[inline]
    fn admit(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        headers: &Unreliable,
    ) -> Result<(), Refusal> {
        if self.expected.take_if(|next| next == headers).is_some() {
            return Ok(());
        }
        let (message, remote) = (headers.message, &headers.remote);
        if self.newest.is_some_and(|it| it.covers(message, now)) {
            return Err(Refusal::Dropped(Counter::DropUcSequence));
        }
        (self.newest, self.expected) = (Some(Newest { message, time: now }), None);
        if headers.packet != 0 {
            return Err(Refusal::Dropped(Counter::DropUcSequence));
        }
        if !headers.write {
            if remote.length <= self.take_receive(host)?.length {
                return Ok(());
            }
            // InfiniBand does not keep a shared queue's receive for the next message.
            if self.shared_receives {
                self.finish(host, Err(Status::RemoteInvalidRequest));
            }
            return Err(INVALID);
        }
        if !host.permits(Access::Write) {
            return Err(INVALID);
        }
        if remote.length != 0 {
            host.check(TAG, remote, Access::Write)
                .map_err(|fault| INVALID.or_not_present(fault))?;
        }
        Ok(())
    }

    /// Places the current packet, and delivers its message if it is the last.
    #[inline]
    fn place(
        &mut self,
        host: &mut impl Host<P>,
        config: &Config,
        headers: &Unreliable,
        length: u32,
    ) -> Result<(), Refusal> {
        let (offset, expected) = config.part(headers.remote.length, headers.packet);
        if length != expected {
            return Err(INVALID);
        }
        let is_last = offset.saturating_add(length) == headers.remote.length;
        let consumes_receive = !headers.write || headers.trailer != Trailer::None;
        if is_last && consumes_receive {
            self.take_receive(host)?;
        }
        if length != 0 {
            let denied = match headers.write {
                true => INVALID,
                false => Refusal::Failed(Status::LocalProtection),
            };
            let target = self.target(headers, offset).ok_or(INVALID)?;
            host.place(TAG, Source::Packet(Successor::OFFSET), target, length)
                .map_err(|fault| denied.or_not_present(fault))?;
        }
        if !is_last {
            let packet = headers.packet.saturating_add(1);
            self.expected = Some(Unreliable { packet, ..*headers });
        } else if consumes_receive {
            if let Trailer::Invalidate(key) = headers.trailer {
                host.invalidate(TAG, key)
                    .or(Err(Refusal::Failed(Status::LocalAccess)))?;
            }
            let arrival = Arrival {
                kind: match headers.write {
                    true => ArrivalKind::Write,
                    false => ArrivalKind::Send,
                },
                length: headers.remote.length,
                trailer: headers.trailer,
                solicited: headers.solicited,
            };
            self.finish(host, Ok(arrival));
        }
        Ok(())
    }

    /// Places the packets at the front of the batch that go on with the message, but for its last.
    /// Returns their number.
    #[inline]
    fn place_predicted(
        &mut self,
        host: &mut impl Host<P>,
        config: &Config,
        mut successor: Successor,
    ) -> Option<u32> {
        let next = self.expected?;
        let last = config.packets(next.remote.length).saturating_sub(1);
        let most = last.checked_sub(next.packet).filter(|most| *most != 0)?;
        host.peek()?;
        let target = self.target(&next, next.packet.saturating_mul(config.mtu))?;
        let payload = Successor::OFFSET..Successor::OFFSET.saturating_add(config.mtu);
        let packets = host.place_packets(TAG, target, payload, most, |frame| successor.take(frame));
        self.expected.as_mut()?.packet = next.packet.saturating_add(packets);
        Some(packets)
    }

    /// Where a message's byte at `offset` goes.
    #[inline]
    fn target(&self, headers: &Unreliable, offset: u32) -> Option<Target<'_, P>> {
        Some(match headers.write {
            true => Target::Remote {
                key: headers.remote.key,
                address: headers.remote.address.wrapping_add(offset.into()),
            },
            false => Target::Buffer(&self.receive.as_ref()?.1, offset),
        })
    }

    /// Takes a receive, unless a dropped message has left one.
    #[inline]
    fn take_receive(&mut self, host: &mut impl Host<P>) -> Result<Receive, Refusal> {
        if self.receive.is_none() {
            self.receive = host.next_receive(TAG);
        }
        let receive = self.receive.as_ref().map(|(receive, _)| *receive);
        receive.ok_or(Refusal::Dropped(Counter::DropUcNoReceive))
    }
}
