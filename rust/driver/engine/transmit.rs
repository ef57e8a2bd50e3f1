// SPDX-License-Identifier: GPL-2.0

//! Builds an engine's packets in a [`TxBatch`](crate::net::TxBatch).

use super::{
    host::{Host, Kernel, Qp},
    memory::remote,
    Io,
};
use crate::{
    memory::{Keys, Paging},
    net::{Flow, PacketWriter},
    queue::Data,
};
use metaroce_abstractions::rdma::{self, Span};
use metaroce_transport::{Fault, Header, Payload, Run, Steering, Transmission};

/// The hop limit of answers, and of packets whose address gives none.
pub(super) const HOP_LIMIT: u8 = 64;

/// The traffic class that has `dscp`, and no ECN.
pub(super) fn traffic_class(dscp: u32) -> u8 {
    (dscp as u8) << 2
}

/// The traffic class that a program gave, or else the one that has `dscp`, with no ECN.
pub(super) fn chosen_class(given: u8, dscp: u32) -> u8 {
    traffic_class(if given >> 2 == 0 {
        dscp
    } else {
        (given >> 2).into()
    })
}

/// The `length` bytes at `offset`.
#[inline]
pub(super) fn part(bytes: &[u8], offset: u32, length: usize) -> Result<&[u8], Fault> {
    let rest = bytes.get(offset as usize..);
    rest.and_then(|rest| rest.get(..length))
        .ok_or(Fault::Denied)
}

/// Fills `room` with `bytes` from `offset` on.
#[inline]
pub(super) fn copy(bytes: &[u8], offset: u32, room: &mut [u8]) -> Result<(), Fault> {
    if !room.is_empty() {
        room.copy_from_slice(part(bytes, offset, room.len())?);
    }
    Ok(())
}

/// The same with the bytes of a request.
#[inline]
pub(crate) fn gather(
    keys: &Keys,
    (data, offset): (&Data, u32),
    room: &mut [u8],
    paging: Paging<'_>,
) -> Result<(), Fault> {
    match data.inline() {
        Some(bytes) => copy(bytes, offset, room),
        None => keys
            .gather((data.sges(), offset), room, paging)
            .map_err(Fault::from),
    }
}

/// Adds a packet whose payload, of `length` bytes, `fill` writes.
#[inline]
pub(super) fn append(
    writer: &mut PacketWriter<'_>,
    header: &Header,
    length: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let head = header.bytes().len();
    writer.push(head + length + header.pad(), |packet| {
        header.write_to(packet);
        let rest = packet.get_mut(head..).unwrap_or_default();
        let (payload, pad) = rest.split_at_mut_checked(length).unwrap_or_default();
        if !pad.is_empty() {
            pad.fill(0);
        }
        fill(payload)
    })
}

/// Sends a packet that has no payload, and so cannot fail.
pub(super) fn send_header(io: &mut Io<'_, '_>, flow: &Flow, header: &Header) {
    let _ = append(&mut io.tx.writer(flow), header, 0, |_| Ok(()));
}

impl Qp<'_> {
    /// Calls `action` with the `length` bytes from `payload` on, or fewer if a list's entry ends.
    #[inline]
    fn with_payload<R>(
        &self,
        payload: Payload<'_, Kernel>,
        length: usize,
        paging: Paging<'_>,
        action: impl FnOnce(Span<'_>) -> R,
    ) -> Result<R, Fault> {
        let right = rdma::Access::REMOTE_READ;
        match payload {
            Payload::None | Payload::Bytes(_) => return Err(Fault::Denied),
            Payload::Work { work, offset, .. } => self.keys.with_local(
                (work.data().ok_or(Fault::Denied)?.sges(), offset),
                length,
                (rdma::Access::NONE, paging),
                action,
            ),
            Payload::Remote { tag, remote: reth } => {
                let place = (remote(reth.address, reth.key), self.number(tag));
                self.keys_for(right)?
                    .with_remote(place, length, (right, paging), action)
            }
        }
        .map_err(Fault::from)
    }

    /// Sends a run with one lookup of its key. Returns `None`, having sent nothing, unless one key
    /// grants all of its bytes and they are present.
    #[inline(never)]
    fn send_contiguous<'a>(
        &self,
        writer: &mut PacketWriter<'_>,
        run: &mut impl Run<'a, Kernel>,
    ) -> Option<Result<(), (u32, Fault)>> {
        let (payload, packets) = run.shape();
        let each = payload.length() as usize;
        let length = each.checked_mul(packets as usize)?;
        self.with_payload(payload, length, Paging::Shorten, |mut span| {
            (span.length() == length).then(|| {
                run.each(|header, _| {
                    let part = span.take_front(each).ok_or(Fault::Denied)?;
                    append(writer, header, each, |room| {
                        part.read(room).ok_or(Fault::Denied)
                    })
                })
            })
        })
        .ok()?
    }
}

impl Transmission<Kernel> for Host<'_, '_, '_, Qp<'_>> {
    fn backlog(&mut self, path: Option<u8>) -> u32 {
        self.io.tx.count_backlog();
        self.qp
            .paths
            .and_then(|paths| paths.backlog(path, &self.io.shared.ports))
            .unwrap_or(0)
    }

    #[inline]
    fn shares_bursts(&self) -> bool {
        self.io.tx.is_shared()
    }

    #[inline]
    fn shared_port(&mut self, offer: u16) -> u16 {
        self.io.tx.shared_port(offer)
    }

    #[inline(never)]
    fn transmit<'a>(
        &mut self,
        steering: Steering,
        mut run: impl Run<'a, Kernel>,
    ) -> Result<(), (u32, Fault)> {
        let (qp, ports) = (&self.qp, &self.io.shared.ports);
        let Some(flow) = qp.paths.and_then(|paths| paths.flow(steering, ports)) else {
            return Ok(());
        };
        let writer = &mut self.io.tx.writer(&flow);
        if run.shape().1 > 1 {
            if let Some(outcome) = qp.send_contiguous(writer, &mut run) {
                return outcome;
            }
        }
        run.each(|header, payload| {
            append(
                writer,
                header,
                payload.length() as usize,
                |room| match payload {
                    Payload::None => Ok(()),
                    Payload::Bytes(bytes) => copy(bytes, 0, room),
                    Payload::Work {
                        tag, work, offset, ..
                    } => {
                        let data = work.data().ok_or(Fault::Denied)?;
                        gather(qp.keys, (data, offset), room, qp.queues.faults.paging(tag))
                    }
                    Payload::Remote { tag, .. } => {
                        let paging = qp.queues.faults.paging(tag);
                        qp.with_payload(payload, room.len(), paging, |span| span.read(room))?
                            .ok_or(Fault::Denied)
                    }
                },
            )
        })
    }
}
