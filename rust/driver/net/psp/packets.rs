// SPDX-License-Identifier: GPL-2.0

//! Received PSP packets: those of a buffer, and copies that wait.

use crate::net::Origin;
use core::net::Ipv6Addr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};
use metaroce_abstractions::{
    alloc,
    net::{
        Incoming,
        Reader, //
    }, //
};
use metaroce_transport::{
    framing::MAX_HEADER,
    psp::{Header, HEADER_LEN, ICV_LEN},
};

/// The longest packet: that of the largest path MTU.
const MAX_PACKET: usize = HEADER_LEN + MAX_HEADER + 8192 + ICV_LEN;

/// The least that a packet counts as against a [`Budget`], which so bounds their number too.
const LEAST_COST: usize = 1024;

/// How packets arrived.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) origin: Origin,
    /// Their destination or, if that is a group, an address of this host to answer from.
    pub(super) local: Ipv6Addr,
}

impl Arrival {
    pub(super) fn is_for_group(&self) -> bool {
        self.local != self.origin.flow.destination
    }
}

/// A bound on the memory of some [`Packet`]s.
pub(super) struct Budget {
    used: Arc<Atomic<usize>>,
    limit: usize,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Result<Self> {
        let used = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        Ok(Self { used, limit })
    }

    /// A packet of `len` zeros, if the bound and the allocator allow.
    pub(super) fn packet(&self, arrival: &Arrival, len: usize) -> Option<Packet> {
        // The allocator rounds up.
        let cost = len.next_power_of_two().max(LEAST_COST);
        let before = self.used.fetch_add(cost, Relaxed);
        let mut packet = Packet {
            arrival: *arrival,
            bytes: KVec::new(),
            cost,
            used: self.used.clone(),
        };
        (before.saturating_add(cost) <= self.limit).then_some(())?;
        packet.bytes.resize(len, 0, alloc::atomic()).ok()?;
        Some(packet)
    }
}

/// A packet that waits, with its header and its ICV.
pub(super) struct Packet {
    pub(super) arrival: Arrival,
    pub(super) bytes: KVec<u8>,
    cost: usize,
    used: Arc<Atomic<usize>>,
}

// It only points to what is pinned.
impl Unpin for Packet {}

impl Drop for Packet {
    fn drop(&mut self) {
        self.used.add(self.cost.wrapping_neg(), Relaxed);
    }
}

/// Encrypted packets. All have one size, except that the last may be shorter. They are only read: a
/// buffer may share its pages with a capture, another socket or a sender on this host.
pub(super) struct Packets<'a> {
    /// A packet that has waited is in none.
    buffer: Option<&'a Incoming>,
    reader: Reader<'a>,
    offset: usize,
    size: usize,
    pub(super) segment: usize,
}

impl<'a> Packets<'a> {
    #[inline]
    pub(super) fn of_buffer(buffer: &'a Incoming) -> Self {
        Self {
            buffer: Some(buffer),
            reader: buffer.reader(),
            offset: 0,
            size: buffer.size(),
            segment: buffer.segment_size().max(1),
        }
    }

    /// One that has waited for the worker.
    pub(super) fn waited(bytes: &'a [u8]) -> Self {
        Self {
            buffer: None,
            reader: Reader::of_bytes(bytes),
            offset: 0,
            size: bytes.len(),
            segment: bytes.len().max(1),
        }
    }

    pub(super) fn has_waited(&self) -> bool {
        self.buffer.is_none()
    }

    /// The bytes from the current packet on.
    #[inline]
    pub(super) fn remaining(&self) -> usize {
        self.size.saturating_sub(self.offset)
    }

    /// The current packet's length.
    #[inline]
    pub(super) fn current_len(&self) -> usize {
        self.remaining().min(self.segment)
    }

    #[inline]
    pub(super) fn advance(&mut self) {
        self.offset = self.offset.saturating_add(self.segment);
    }

    /// The current packet, if it is in one piece that nobody can change.
    #[inline]
    pub(super) fn contiguous(&mut self) -> Option<&[u8]> {
        self.reader.seek(self.offset);
        self.reader.get(self.offset, self.current_len())
    }

    /// Fills `target` from the start of the current packet.
    pub(super) fn copy_to(&self, target: &mut [u8]) -> Option<()> {
        match self.buffer {
            Some(buffer) => buffer.copy_to(self.offset, target).ok()?,
            None => target.copy_from_slice(self.reader.get(self.offset, target.len())?),
        }
        Some(())
    }

    /// The current packet's header, if there is such a packet and it is well formed.
    #[inline]
    pub(super) fn header(&mut self) -> Option<Header> {
        let len = Some(self.current_len()).filter(|len| (1..=MAX_PACKET).contains(len))?;
        let mut bytes = [0; HEADER_LEN];
        match self.contiguous() {
            Some(packet) => bytes = *packet.first_chunk()?,
            None => self.copy_to(&mut bytes)?,
        }
        Header::parse(&bytes, len)
    }
}
