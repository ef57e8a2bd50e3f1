// SPDX-License-Identifier: GPL-2.0

//! Putting a packet together in an outbox.

use crate::{
    memory::{Fault, Keys},
    net::{Flow, Origin, Outbox, Train},
    queue::Data,
};
use metaroce_transport::wire::{Header, Packet};

/// The hop limit of answers, and of packets whose address gives none.
pub(super) const HOP_LIMIT: u8 = 64;

/// The `length` bytes at `offset`.
#[inline]
pub(super) fn part(bytes: &[u8], offset: u32, length: usize) -> Option<&[u8]> {
    bytes.get(offset as usize..)?.get(..length)
}

/// Fills `room` with the bytes of a request, from `offset` on.
#[inline]
pub(super) fn gather(keys: &Keys, data: &Data, offset: u32, room: &mut [u8]) -> Result<(), Fault> {
    match data.inline() {
        Some(bytes) => {
            room.copy_from_slice(part(bytes, offset, room.len()).ok_or(Fault::Range)?);
            Ok(())
        }
        None => keys.gather(data.sges(), offset, room),
    }
}

/// Adds a packet whose payload, of `length` bytes, `fill` writes.
#[inline]
pub(super) fn push<E>(
    outbox: &mut Outbox<'_>,
    flow: &Flow,
    header: &Header,
    length: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
) -> Result<(), E> {
    append(&mut outbox.train(flow), header, length, fill)
}

/// The same, for one of several packets on a flow.
#[inline]
pub(super) fn append<E>(
    train: &mut Train<'_, '_>,
    header: &Header,
    length: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
) -> Result<(), E> {
    let head = header.bytes().len();
    train.push(head + length + header.pad(), |packet| {
        header.write_to(packet);
        let rest = packet.get_mut(head..).unwrap_or_default();
        let (payload, pad) = rest.split_at_mut_checked(length).unwrap_or_default();
        if !pad.is_empty() {
            pad.fill(0);
        }
        fill(payload)
    })
}

/// Adds an answer to a packet from `origin`.
pub(super) fn reply(
    outbox: &mut Outbox<'_>,
    origin: &Origin,
    traffic_class: u8,
    header: &Header,
    payload: &[u8],
) {
    let flow = Flow {
        traffic_class,
        hop_limit: HOP_LIMIT,
        ..origin.reply()
    };
    let Ok(()) = push(outbox, &flow, header, payload.len(), |room| {
        if room.len() == payload.len() && !room.is_empty() {
            room.copy_from_slice(payload);
        }
        Ok::<_, core::convert::Infallible>(())
    });
}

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

/// The payload of `packet`, which was parsed from `bytes`.
#[inline]
pub(super) fn payload<'a>(packet: &Packet, bytes: &'a [u8]) -> &'a [u8] {
    part(bytes, packet.offset, packet.length as usize).unwrap_or_default()
}
