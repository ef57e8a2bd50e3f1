// SPDX-License-Identifier: GPL-2.0

//! A request, as messages and packets.
//!
//! A plain write or read of over [`MAX_PACKETS`] packets is split into segments, a message each.
//! One that consumes a receive must stay one message, which takes the extension for long POSNs.

use crate::{
    metaroce::{
        context::Cx,
        message::{Expected, Incoming, Outgoing, EMPTY_WRITE},
        wire::{DataKind, WriteEnd, MAX_PACKETS},
    },
    Config, Fault, Host, Operation, Payload, Platform, Rdma, Request, Reth, Serial, Source, Status,
    Target, Trailer,
};

/// A request that has its sequence numbers.
pub(super) struct Work<P: Platform> {
    pub(super) request: Request,
    /// `None` once it has completed out of order.
    pub(super) local: Option<P::Work>,
    pub(super) msn: Serial,
    pub(super) last_msn: Serial,
    pub(super) csn: Serial,
    /// Whether every earlier request had completed when it was last sent.
    pub(super) sent_in_turn: bool,
    /// The packets of its response that have yet to arrive.
    pub(super) unanswered: u32,
}

/// The packets, MSNs and receive that a request needs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Shape {
    pub(super) packets: u32,
    pub(super) responses: u32,
    pub(super) messages: u32,
    pub(super) consumes_receive: bool,
}

/// Why a packet of a response was not placed.
pub(super) enum Unplaced {
    /// Its request fails.
    Failed(Status),
    /// A page is missing at this offset and length of the request's memory.
    NotPresent((u32, u32)),
}

impl Request {
    /// Rewrites a request that the wire cannot carry as an equivalent one, or as an error.
    #[inline]
    pub(super) fn adapt(&mut self) {
        self.operation = match self.operation {
            // Spec 8.3 forbids an empty write, and an empty read has the same effect.
            Operation::Write(rdma) if self.length == 0 && rdma.immediate.is_none() => {
                Operation::Read(Rdma {
                    address: EMPTY_WRITE,
                    ..rdma
                })
            }
            Operation::Read(rdma) if self.length == 0 && rdma.address == EMPTY_WRITE => {
                Operation::Read(Rdma { address: 0, ..rdma })
            }
            // A packet is placed in whole words.
            Operation::AtomicWrite(rdma) => Operation::Write(rdma),
            Operation::Atomic(_) if self.length < 8 => Operation::Invalid(Status::LocalLength),
            _ => return,
        };
    }

    /// Its error status, if it needs an extension and the peer has none.
    pub(super) fn status_without_extensions(&self, config: &Config) -> Option<Status> {
        match self.operation {
            Operation::Flush(_) => Some(Status::LocalOperation),
            Operation::Atomic(atomic)
                if atomic.is_extension() && config.settings.reducing_atomics == 0 =>
            {
                Some(Status::LocalOperation)
            }
            _ => (self.consumes_receive() && config.packets(self.length) > MAX_PACKETS)
                .then_some(Status::LocalLength),
        }
    }

    #[inline]
    fn consumes_receive(&self) -> bool {
        match self.operation {
            Operation::Write(rdma) | Operation::Read(rdma) => rdma.immediate.is_some(),
            operation => matches!(operation, Operation::Send(_)),
        }
    }

    #[inline]
    pub(super) fn shape(&self, config: &Config) -> Shape {
        let (data, consumes_receive) = (config.packets(self.length), self.consumes_receive());
        let segments = if consumes_receive {
            1
        } else {
            data.div_ceil(MAX_PACKETS)
        };
        let (packets, responses, messages) = match self.operation {
            Operation::Send(_) | Operation::Write(_) | Operation::AtomicWrite(_) => {
                (data, 0, segments)
            }
            Operation::Read(_) => (segments, data, segments),
            Operation::Atomic(_) | Operation::Flush(_) => (1, 1, 1),
            Operation::Local | Operation::Invalid(_) => (0, 0, 0),
        };
        Shape {
            packets,
            responses,
            messages,
            consumes_receive,
        }
    }

    /// Whether it is finished by a response rather than by acks.
    #[inline]
    pub(super) fn is_answered(&self) -> bool {
        matches!(
            self.operation,
            Operation::Read(_) | Operation::Atomic(_) | Operation::Flush(_)
        )
    }
}

impl<P: Platform> Work<P> {
    /// The segment that one of its packets belongs to.
    #[inline]
    pub(super) fn segment_of(&self, packet: u32) -> u32 {
        if self.msn == self.last_msn {
            0
        } else if self.request.is_answered() {
            packet
        } else {
            packet / MAX_PACKETS
        }
    }

    /// One of its packets.
    #[inline]
    pub(super) fn packet(&self, config: &Config, tag: u8, packet: u32) -> Option<Outgoing<'_, P>> {
        let work = self.local.as_ref()?;
        let (offset, length) = config.part(self.request.length, packet);
        let last = offset.saturating_add(length) == self.request.length;
        let segment = self.segment_of(packet);
        let kind = match self.request.operation {
            Operation::Send(trailer) => {
                let marked = trailer != Trailer::None || config.settings.send_last != 0;
                DataKind::Send((last && marked).then_some(trailer))
            }
            Operation::Write(rdma) | Operation::AtomicWrite(rdma) => {
                let end = match rdma.immediate {
                    None => WriteEnd::Plain,
                    Some(immediate) if last => WriteEnd::Immediate(immediate),
                    Some(_) => WriteEnd::Later,
                };
                DataKind::Write(self.segment(config, &rdma, segment), end)
            }
            Operation::Read(rdma) => {
                DataKind::Read(self.segment(config, &rdma, segment), rdma.immediate)
            }
            Operation::Flush(reth) => DataKind::Flush(reth),
            Operation::Atomic(atomic) => DataKind::Atomic(atomic),
            Operation::Local | Operation::Invalid(_) => return None,
        };
        let consumes_receive = self.request.consumes_receive();
        let answered = self.request.is_answered();
        Some(Outgoing {
            kind,
            tag,
            posn: if answered {
                0
            } else {
                packet.wrapping_sub(segment.wrapping_mul(MAX_PACKETS))
            },
            csn: if consumes_receive {
                self.csn
            } else {
                Serial(0)
            },
            msn: self.msn.plus(segment),
            solicited: consumes_receive && self.request.solicited,
            payload: match length {
                1.. if !answered => Payload::Work {
                    tag,
                    work,
                    offset,
                    length,
                },
                _ => Payload::None,
            },
        })
    }

    /// Places a packet of its response, whose payload has `length` bytes.
    #[inline]
    pub(super) fn answer(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        &Incoming {
            data,
            offset: payload,
            length,
            posn,
            ..
        }: &Incoming<'_>,
    ) -> Result<(), Unplaced> {
        let packet = self.response_packet(data.msn, posn);
        let (offset, expected) = cx.config.part(self.request.length, packet);
        let (source, length) = match (self.request.operation, data.kind) {
            (Operation::Read(_) | Operation::Flush(_), DataKind::ReadResponse)
                if packet < cx.config.packets(self.request.length)
                    && cx.config.fits(length, expected) =>
            {
                (Source::Packet(payload), expected)
            }
            (Operation::Atomic(_), DataKind::AtomicResponse(old)) if packet == 0 => {
                (Source::Value(old), 8)
            }
            _ => return Err(Unplaced::Failed(Status::BadResponse)),
        };
        self.place(cx.host, data.tag, source, (offset, length))
            .map_err(|fault| match fault {
                Fault::Denied => Unplaced::Failed(Status::LocalProtection),
                Fault::NotPresent => Unplaced::NotPresent((offset, length)),
            })
    }

    /// Stores a packet's part of the response.
    #[inline]
    pub(super) fn place(
        &mut self,
        host: &mut impl Host<P>,
        tag: u8,
        source: Source<'_, P>,
        (offset, length): (u32, u32),
    ) -> Result<(), Fault> {
        if let (Some(work), 1..) = (&self.local, length) {
            host.place(tag, source, Target::Work(work, offset), length)?;
        }
        self.unanswered = self.unanswered.saturating_sub(1);
        Ok(())
    }

    /// Calls `place` for the predicted response packets that follow `expected`.
    #[inline]
    pub(super) fn place_predicted(
        &mut self,
        config: &Config,
        expected: &Expected,
        place: impl FnOnce(Target<'_, P>, u32) -> u32,
    ) -> Option<()> {
        let first = self.response_packet(expected.msn, expected.posn);
        let last = config.packets(self.request.length).saturating_sub(1);
        let most = last
            .checked_sub(first)?
            .min(self.unanswered.checked_sub(1)?);
        let target = Target::Work(self.local.as_ref()?, first.saturating_mul(config.mtu));
        self.unanswered = self.unanswered.saturating_sub(place(target, most));
        Some(())
    }

    /// The number of a packet among all those of its response.
    #[inline]
    fn response_packet(&self, msn: Serial, posn: u32) -> u32 {
        let segment = msn.since(self.msn);
        segment.saturating_mul(MAX_PACKETS).saturating_add(posn)
    }

    /// The range of a segment.
    #[inline]
    fn segment(&self, config: &Config, rdma: &Rdma, segment: u32) -> Reth {
        let size = if self.msn == self.last_msn {
            u32::MAX
        } else {
            config.mtu.saturating_mul(MAX_PACKETS)
        };
        let start = segment.saturating_mul(size);
        Reth {
            address: rdma.address.wrapping_add(start.into()),
            key: rdma.key,
            length: self.request.length.saturating_sub(start).min(size),
        }
    }
}
