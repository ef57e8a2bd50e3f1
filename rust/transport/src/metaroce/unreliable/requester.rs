// SPDX-License-Identifier: GPL-2.0

//! Sends the requests of an unreliable connection one after the other, and completes each when it
//! is sent.

use super::{base, Failed, TAG};
use crate::{
    device::{LocalQueue, Room},
    metaroce::wire::{Unreliable, UnreliableRun, MAX_PACKETS},
    Config, Counter, Fault, Host, Nanos, Operation, Payload, Platform, Request, Reth, Status,
    Steering, Stop, Trailer,
};

pub(super) struct Requester<P: Platform> {
    /// The request that is being sent, and the headers of its next packet.
    current: Option<(P::Work, Unreliable)>,
    next_message: u64,
    started: bool,
    /// Whether the host may have requests.
    posted: bool,
    /// The current request waits for an on-demand page.
    paused: bool,
    queue: LocalQueue,
}

impl<P: Platform> Requester<P> {
    pub(super) fn new(next_message: u64) -> Self {
        Self {
            current: None,
            next_message,
            started: false,
            posted: false,
            paused: false,
            queue: LocalQueue::default(),
        }
    }

    pub(super) fn next_message(&self) -> u64 {
        self.next_message
    }

    pub(super) fn start(&mut self) {
        (self.started, self.posted) = (true, true);
    }

    pub(super) fn request_posted(&mut self) {
        self.posted = self.started;
    }

    pub(super) fn pages_present(&mut self) {
        self.paused = false;
    }

    /// Whether it has packets to send, or may get some.
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        !self.paused && (self.posted || self.current.is_some())
    }

    /// Sends at most `budget` packets, and brings `wake` forward if the host's queues are full.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        config: &Config,
        (steering, wake): (Steering, &mut Nanos),
        mut budget: u32,
    ) -> Result<Stop, Failed> {
        let mut room = None;
        while self.has_work() {
            if budget == 0 {
                return Ok(Stop::Budget);
            }
            if self.current.is_none() {
                self.fetch(host)?;
            }
            let room = match self.current {
                // A request that needs no packet must not let a program keep this busy.
                None => {
                    budget = budget.saturating_sub(1);
                    continue;
                }
                Some(_) => room
                    .get_or_insert_with(|| self.queue.room(now, host.backlog(Some(steering.path)))),
            };
            let packets = match room {
                Room::Bytes(bytes) if *bytes < config.mtu => {
                    self.queue.filled();
                    return Ok(Stop::Budget);
                }
                Room::Bytes(bytes) => {
                    let most = config.whole_packets((*bytes).into()).min(budget);
                    let packets = self.send(host, config, steering, most)?;
                    *bytes = bytes.saturating_sub(packets.saturating_mul(config.mtu));
                    packets
                }
                Room::Wait(until) => {
                    *wake = (*until).min(*wake);
                    return Ok(Stop::Window);
                }
                Room::Stalled => {
                    host.count(Counter::DropUcStalled, 1);
                    self.finish(host, Status::Success);
                    1
                }
            };
            budget = budget.saturating_sub(packets);
        }
        Ok(Stop::Idle)
    }

    /// Completes the current request, if there is one.
    #[inline]
    pub(super) fn finish(&mut self, host: &mut impl Host<P>, status: Status) {
        if let Some((work, _)) = self.current.take() {
            host.complete_request(TAG, work, status);
        }
    }

    /// Takes the next request, and completes it unless it is a message.
    #[inline]
    fn fetch(&mut self, host: &mut impl Host<P>) -> Result<(), Failed> {
        let Some((request, mut work)) = host.next_request(TAG) else {
            self.posted = false;
            return Ok(());
        };
        if let Some(headers) = first_headers(&request, self.next_message) {
            self.current = Some((work, headers));
            self.next_message = self.next_message.wrapping_add(1);
            return Ok(());
        }
        let outcome = match request.operation {
            Operation::Local => host.execute(TAG, &mut work),
            Operation::Invalid(status) => Err(status),
            _ => Err(Status::LocalOperation),
        };
        host.complete_request(TAG, work, outcome.err().unwrap_or(Status::Success));
        outcome.or(Err(Failed))
    }

    /// Sends a run of at most `most` packets of the current request, and returns their number.
    #[inline]
    fn send(
        &mut self,
        host: &mut impl Host<P>,
        config: &Config,
        steering: Steering,
        most: u32,
    ) -> Result<u32, Failed> {
        let Some((work, headers)) = &mut self.current else {
            return Ok(0);
        };
        let (total, first) = (headers.remote.length, headers.packet);
        let (offset, length) = config.part(total, first);
        let full = config.whole_packets(total.saturating_sub(offset).into());
        let same_half = MAX_PACKETS.saturating_sub(first % MAX_PACKETS);
        let packets = full.min(most).min(same_half).max(1);
        let run = UnreliableRun {
            header: &mut headers.encode(&base(config), length, config.settings.framing()),
            payload: match length {
                0 => Payload::None,
                _ => Payload::Work {
                    tag: TAG,
                    work,
                    offset,
                    length,
                },
            },
            packets,
        };
        let outcome = host.transmit(steering, run);
        let sent = outcome.err().map_or(packets, |(sent, _)| sent);
        host.count(Counter::DataSent, sent);
        headers.packet = first.saturating_add(sent);
        match outcome {
            Ok(()) if headers.packet < config.packets(total) => {}
            Ok(()) => self.finish(host, Status::Success),
            Err((_, Fault::NotPresent)) => self.paused = true,
            Err((_, Fault::Denied)) => {
                self.finish(host, Status::LocalProtection);
                return Err(Failed);
            }
        }
        Ok(sent)
    }
}

/// The headers of a request's first packet, if it is a send or a write.
#[inline]
fn first_headers(request: &Request, message: u64) -> Option<Unreliable> {
    let (write, address, key, trailer) = match request.operation {
        Operation::Send(trailer) => (false, 0, 0, trailer),
        Operation::Write(rdma) => {
            let trailer = rdma.immediate.map_or(Trailer::None, Trailer::Immediate);
            (true, rdma.address, rdma.key, trailer)
        }
        _ => return None,
    };
    Some(Unreliable {
        message,
        packet: 0,
        write,
        remote: Reth {
            address,
            key,
            length: request.length,
        },
        trailer,
        solicited: request.solicited,
    })
}
