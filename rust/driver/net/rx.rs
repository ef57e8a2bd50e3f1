// SPDX-License-Identifier: GPL-2.0

//! The packets of a received buffer, checked and each in one piece.

use super::{
    Encapsulation,
    Origin,
    Ports, //
};
use crate::counters::{Counter, Counters};
use kernel::prelude::*;
use metaroce_abstractions::{
    net::{
        crc32,
        Incoming,
        Reader, //
    },
    new_bh_lock,
    percpu::PerCpu,
    sync::{
        BhGuard,
        BhLock, //
    }, //
};
use metaroce_transport::{
    self as transport,
    framing::{CRC_LEN, MAX_HEADER},
    psp, Frame, Outer,
};

/// The longest packet: that of the largest path MTU.
const MAX_PACKET: usize = MAX_HEADER + 8192 + CRC_LEN;

/// The CRCs of this many bytes hold a lock too briefly to be worth a pass of their own.
const BRIEF: usize = 512;

/// The CRC of any bytes that end with their own.
const CRC_RESIDUE: u32 = 0x2144_df1c;

/// Where a CPU puts a packet that arrived in pieces together.
pub(super) type Scratch = BhLock<KVVec<u8>>;

/// What is known of the packet at a batch's offset.
#[derive(Clone, Copy)]
struct Checked {
    len: usize,
    gathered: bool,
    trimmed: bool,
}

/// Packets that arrived together, with the same outer headers. They may be for different QPs.
pub(crate) struct Batch<'a> {
    origin: Origin,
    outer: Outer,
    ports: &'a Ports,
    /// The buffer, and where to gather its packets. Decrypted ones are in none.
    source: Option<(&'a Incoming, &'a PerCpu<Scratch>)>,
    gathered: Option<BhGuard<'a, KVVec<u8>>>,
    reader: Reader<'a>,
    size: usize,
    segment: usize,
    /// The first packet's IPv4 identification and Don't Fragment flag.
    ipv4: (u16, bool),
    /// Whether all packets have that identification, as far as is known.
    has_fixed_id: bool,
    offset: usize,
    /// The packets before this offset have the right mCRC.
    verified: usize,
    current: Option<Checked>,
}

impl Ports {
    /// Counts the packets of `buffer` as received, and returns their number.
    #[inline]
    pub(super) fn count_received(&self, origin: &Origin, buffer: &Incoming) -> u64 {
        let packets = buffer.size().div_ceil(buffer.segment_size().max(1)).max(1) as u64;
        self.counters.inc(Counter::RxBatches);
        self.counters.received(packets, origin.flow.is_multicast());
        self.counters.add(Counter::RxBytes, buffer.size() as u64);
        packets
    }
}

impl<'a> Batch<'a> {
    pub(super) fn new_scratch() -> Result<impl PinInit<Scratch>> {
        let bytes = KVVec::from_elem(0, MAX_PACKET, GFP_KERNEL)?;
        Ok(new_bh_lock!(bytes, "Batch::scratch"))
    }

    /// The packets of `buffer`, from the offset `start`.
    #[inline]
    pub(super) fn new(
        ports: &'a Ports,
        (origin, ipv4): (Origin, (u16, bool)),
        buffer: &'a Incoming,
        start: usize,
        scratch: &'a PerCpu<Scratch>,
    ) -> Self {
        let (size, segment) = (buffer.size(), buffer.segment_size().max(1));
        ports.count_received(&origin, buffer);
        if size <= start {
            ports.counters.inc(transport::Counter::DropShort);
        }
        let mut batch = Self {
            origin,
            outer: origin.outer(),
            ports,
            source: Some((buffer, scratch)),
            gathered: None,
            reader: buffer.reader(),
            size,
            segment,
            ipv4,
            has_fixed_id: false,
            offset: start,
            verified: 0,
            current: None,
        };
        if size > segment.max(BRIEF) && origin.flow.encapsulation == Encapsulation::Udp {
            batch.verify(buffer);
        }
        batch
    }

    /// Authentic `packets` of `segment` bytes, each still between its PSP header and its ICV.
    #[inline]
    pub(super) fn decrypted(
        ports: &'a Ports,
        origin: Origin,
        packets: &'a [u8],
        segment: usize,
    ) -> Self {
        let packets = packets.get(psp::HEADER_LEN..).unwrap_or_default();
        Self {
            origin,
            outer: origin.outer(),
            ports,
            source: None,
            gathered: None,
            reader: Reader::of_bytes(packets),
            size: packets.len(),
            segment,
            ipv4: Default::default(),
            has_fixed_id: false,
            offset: 0,
            verified: 0,
            current: None,
        }
    }

    /// Checks the mCRCs before any queue pair is locked, so that its flows can use several CPUs. It
    /// stops at a packet that is damaged or cannot be read in place, and leaves the rest to `check`.
    #[inline(never)]
    fn verify(&mut self, buffer: &Incoming) {
        let (mut reader, mut offset) = (buffer.reader(), 0);
        let (mut crc, mut left) = (0, self.segment);
        while let Some(mut block) = reader.block_from(offset) {
            while let Some((bytes, rest)) = block.split_at_checked(left) {
                if crc32(crc, bytes) != CRC_RESIDUE {
                    return;
                }
                offset = offset.wrapping_add(left);
                self.verified = offset;
                (block, crc, left) = (rest, 0, self.segment.min(self.size.wrapping_sub(offset)));
                if left == 0 {
                    return;
                }
            }
            if !block.is_empty() {
                crc = crc32(crc, block);
                (offset, left) = (offset.wrapping_add(block.len()), left - block.len());
            }
        }
    }

    /// How the packets arrived.
    #[inline]
    pub(crate) fn origin(&self) -> &Origin {
        &self.origin
    }

    /// What an engine needs of that.
    #[inline]
    pub(crate) fn outer(&self) -> Outer {
        self.outer
    }

    /// Whether no packet remains.
    #[inline]
    fn is_empty(&self) -> bool {
        self.offset >= self.size
    }

    /// The first packet that remains. Damaged ones are counted and passed over.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<Frame<'_>> {
        while self.current.is_none() && !self.is_empty() {
            self.current = self.check(self.segment.min(self.size - self.offset));
            if self.current.is_none() {
                self.advance();
            }
        }
        let packet = self.current?;
        let head = self.bytes(packet.gathered, packet.len)?;
        Some(Frame {
            head,
            length: head.len(),
            trimmed: packet.trimmed,
        })
    }

    /// The bytes of the packet that [`Self::peek`] gave.
    #[inline]
    pub(crate) fn current(&self) -> Option<&[u8]> {
        self.bytes(self.current?.gathered, self.current?.len)
    }

    /// Moves on to the next packet.
    #[inline]
    pub(crate) fn advance(&mut self) {
        self.offset = self.offset.saturating_add(self.segment);
        self.current = None;
    }

    #[inline]
    fn bytes(&self, gathered: bool, len: usize) -> Option<&[u8]> {
        if gathered {
            self.gathered.as_ref()?.get(..len)
        } else {
            self.reader.get(self.offset, len)
        }
    }

    #[inline]
    fn counters(&self) -> &'a Counters {
        &self.ports.counters
    }

    /// Checks the `len` bytes at the offset, and counts them if they must be dropped.
    #[inline]
    fn check(&mut self, len: usize) -> Option<Checked> {
        self.reader.seek(self.offset);
        let gathered = self.reader.get(self.offset, len).is_none();
        if len > MAX_PACKET || (gathered && self.gather(len).is_none()) {
            self.counters().inc(Counter::DropUnreadable);
            return None;
        }
        let checked = |len, trimmed| Checked {
            len,
            gathered,
            trimmed,
        };
        if self.offset < self.verified {
            return Some(checked(len.saturating_sub(CRC_LEN), false));
        }
        match self.origin.flow.encapsulation {
            Encapsulation::Udp | Encapsulation::Esun(_) => {}
            Encapsulation::Roce => return Some(checked(self.check_icrc(gathered, len)?, false)),
            Encapsulation::Psp(_) => {
                // All but the last are followed by the next one's header.
                let len = len.min(self.segment.saturating_sub(psp::HEADER_LEN));
                return Some(checked(len.saturating_sub(psp::ICV_LEN), false));
            }
            Encapsulation::Ethernet(_) => return Some(checked(len, false)),
        }
        let reason = match self.bytes(gathered, len)?.split_last_chunk() {
            Some((bytes, crc)) if crc32(0, bytes) == u32::from_le_bytes(*crc) => {
                return Some(checked(bytes.len(), false));
            }
            Some(_) if self.is_trimmed() => {
                return Some(checked(len, true));
            }
            Some(_) => transport::Counter::DropCrc,
            None => transport::Counter::DropShort,
        };
        self.counters().inc(reason);
        None
    }

    /// The same for RoCEv2. Returns the length without the ICRC.
    #[inline(never)]
    fn check_icrc(&mut self, gathered: bool, len: usize) -> Option<usize> {
        let (packet, crc) = self.bytes(gathered, len)?.split_last_chunk().unzip();
        let (packet, (first_id, dont_fragment)) = (packet.unwrap_or_default(), self.ipv4);
        let (len, index) = (packet.len(), self.offset.checked_div(self.segment)? as u16);
        let icrc = |is_fixed| {
            let id = first_id.wrapping_add(if is_fixed { 0 } else { index });
            self.origin.flow.icrc((id, dont_fragment), packet)
        };
        let reason = match icrc(self.has_fixed_id) {
            None => transport::Counter::DropShort,
            expected if expected.as_ref() == crc => return Some(len),
            // GRO merges packets whose identifications count up or stay the same, and UDP does not
            // record which.
            _ if index != 0 && icrc(!self.has_fixed_id).as_ref() == crc => {
                self.has_fixed_id = !self.has_fixed_id;
                return Some(len);
            }
            _ => transport::Counter::DropCrc,
        };
        self.counters().inc(reason);
        None
    }

    /// Whether the outer headers say that a switch has trimmed the packets.
    #[cold]
    fn is_trimmed(&self) -> bool {
        let flow = &self.origin.flow;
        flow.encapsulation == Encapsulation::Udp && self.ports.means_trimmed(flow.dscp())
    }

    /// Copies the `len` bytes at the offset to this CPU's scratch space.
    fn gather(&mut self, len: usize) -> Option<()> {
        let (buffer, scratch) = self.source?;
        if self.gathered.is_none() {
            // It is taken only if a reply to another batch came straight back, through a bridge.
            self.gathered = scratch.local().try_lock();
        }
        let target = self.gathered.as_mut()?.get_mut(..len)?;
        buffer.copy_to(self.offset, target).ok()?;
        self.counters().inc(Counter::RxGathered);
        Some(())
    }
}
