// SPDX-License-Identifier: GPL-2.0

//! What an encapsulation puts around each packet. It is written under no queue pair's lock.

use super::{
    Encapsulation,
    Flow,
    Ports, //
};
use crate::counters::Counter;
use kernel::sync::rcu;
use metaroce_abstractions::net::{
    crc32,
    Segments, //
};

/// Fills in the header and the trailer of each of a burst's `packets`, or says how to count the
/// failure.
#[inline]
pub(super) fn seal(
    ports: &Ports,
    flow: &Flow,
    packets: Segments<'_>,
    rcu: &rcu::Guard,
) -> Result<(), Counter> {
    match flow.encapsulation {
        Encapsulation::Udp => packets.for_each(add_crc),
        // GSO numbers a burst's IPv4 headers from zero.
        Encapsulation::Roce => packets.zip(0..u16::MAX).for_each(|(packet, id)| {
            if let Some((bytes, icrc)) = packet.split_last_chunk_mut() {
                *icrc = flow.icrc((id, true), bytes).unwrap_or_default();
            }
        }),
        Encapsulation::Psp(_) => ports.encrypt(flow, packets, rcu)?,
        Encapsulation::Ethernet(_) => {}
        Encapsulation::Esun(_) => {
            for (header, packet) in packets.filter_map(<[u8]>::split_first_chunk_mut) {
                *header = flow.esun_header();
                add_crc(packet);
            }
        }
    }
    Ok(())
}

#[inline]
fn add_crc(packet: &mut [u8]) {
    if let Some((bytes, crc)) = packet.split_last_chunk_mut() {
        *crc = crc32(0, bytes).to_le_bytes();
    }
}
