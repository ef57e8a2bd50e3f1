// SPDX-License-Identifier: GPL-2.0

//! The network stack, as a protocol that sends and receives whole batches of packets sees it.
//!
//! To send, write packets into a [`Chunk`], attach them to a [`Datagram`] or an [`EthernetFrame`],
//! and transmit the [`Outgoing`] buffer that results. A [`UdpListener`] or an [`EthernetListener`]
//! hands each [`Incoming`] buffer to a [`Receiver`], in the softirq in which it arrived.

mod chunk;
mod device;
mod ethernet;
mod incoming;
mod ip;
mod neighbour;
mod notifier;
mod outgoing;
mod route;
pub mod task;
mod udp;

pub use self::{
    chunk::Chunk,
    device::{
        Mac,
        Namespace,
        NetDevice, //
    },
    ethernet::{
        EthernetFrame,
        EthernetListener, //
    },
    incoming::{
        Delivery,
        Envelope,
        Incoming,
        Reader,
        Receiver, //
    },
    ip::{
        Datagram,
        UdpHeaders, //
    },
    neighbour::Neighbour,
    notifier::{
        AddressNotifier,
        DeviceEvent,
        Family,
        Notifier, //
    },
    outgoing::{
        Annotated,
        Outgoing,
        OutgoingQueue,
        Segments, //
    },
    route::{
        Route,
        RouteKey, //
    },
    udp::{
        Membership,
        SendBuffer,
        UdpListener, //
    }, //
};

use crate::bindings;

/// Sleeps until every receiver and every sender that is now at work has finished.
pub fn synchronize() {
    // SAFETY: An FFI call with no requirements.
    unsafe { bindings::synchronize_net() };
}

/// Continues the CRC-32 of Ethernet and zlib, which starts at zero, with the widest instructions
/// that the CPU has.
#[inline]
pub fn crc32(crc: u32, bytes: &[u8]) -> u32 {
    // SAFETY: The function reads exactly the bytes of the slice.
    !unsafe { bindings::crc32_le(!crc, bytes.as_ptr().cast(), bytes.len()) }
}
