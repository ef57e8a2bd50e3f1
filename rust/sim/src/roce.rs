// SPDX-License-Identifier: GPL-2.0

//! RoCEv2's headers, as chapter 9 of the InfiniBand specification gives them.
//!
//! This shares no code with the transport's codec, so that a mistake in either one shows.

use metaroce_transport::Reth;

/// How many PSNs there are.
pub const PSNS: u32 = 1 << 24;

/// The opcodes of RC, and the bits that make them another service's.
#[expect(missing_docs, reason = "they have the specification's names")]
pub mod opcode {
    pub const SEND_FIRST: u8 = 0x00;
    pub const SEND_MIDDLE: u8 = 0x01;
    pub const SEND_LAST: u8 = 0x02;
    pub const SEND_LAST_IMMEDIATE: u8 = 0x03;
    pub const SEND_ONLY: u8 = 0x04;
    pub const SEND_ONLY_IMMEDIATE: u8 = 0x05;
    pub const WRITE_FIRST: u8 = 0x06;
    pub const WRITE_MIDDLE: u8 = 0x07;
    pub const WRITE_LAST: u8 = 0x08;
    pub const WRITE_LAST_IMMEDIATE: u8 = 0x09;
    pub const WRITE_ONLY: u8 = 0x0a;
    pub const WRITE_ONLY_IMMEDIATE: u8 = 0x0b;
    pub const READ_REQUEST: u8 = 0x0c;
    pub const READ_RESPONSE_FIRST: u8 = 0x0d;
    pub const READ_RESPONSE_MIDDLE: u8 = 0x0e;
    pub const READ_RESPONSE_LAST: u8 = 0x0f;
    pub const READ_RESPONSE_ONLY: u8 = 0x10;
    pub const ACKNOWLEDGE: u8 = 0x11;
    pub const ATOMIC_ACKNOWLEDGE: u8 = 0x12;
    pub const COMPARE_SWAP: u8 = 0x13;
    pub const FETCH_ADD: u8 = 0x14;
    pub const SEND_LAST_INVALIDATE: u8 = 0x16;
    pub const SEND_ONLY_INVALIDATE: u8 = 0x17;
    pub const FLUSH: u8 = 0x1c;
    pub const ATOMIC_WRITE: u8 = 0x1d;
    pub const UC: u8 = 0x20;
    pub const UD: u8 = 0x60;
    pub const CNP: u8 = 0x81;
}

/// The syndromes of an AETH.
pub mod syndrome {
    /// An ack that gives no credit count.
    pub const ACK: u8 = 0x1f;
    /// An RNR NAK, to which the code of its timer is added.
    pub const RNR: u8 = 0x20;
    /// A NAK for a PSN sequence error.
    pub const SEQUENCE: u8 = 0x60;
    /// A NAK for an invalid request.
    pub const INVALID_REQUEST: u8 = 0x61;
    /// A NAK for a remote access error.
    pub const REMOTE_ACCESS: u8 = 0x62;
    /// A NAK for a remote operational error.
    pub const REMOTE_OPERATION: u8 = 0x63;
}

use opcode::*;

/// A packet's headers. The fields that its opcode lacks are zero.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Packet {
    /// The opcode.
    pub opcode: u8,
    /// The solicited event bit.
    pub solicited: bool,
    /// The transport header version.
    pub version: u8,
    /// The P_Key.
    pub pkey: u16,
    /// The queue pair that it is for.
    pub destination: u32,
    /// Whether it asks for an ack.
    pub ack_request: bool,
    /// The PSN.
    pub psn: u32,
    /// The RETH, or the address and key of an atomic.
    pub remote: Reth,
    /// The immediate, the key to invalidate, or the FETH.
    pub word: u32,
    /// What an atomic adds or swaps in, or in its response what it found.
    pub value: u64,
    /// What an atomic compares with.
    pub compare: u64,
    /// The AETH's syndrome.
    pub syndrome: u8,
    /// The AETH's MSN.
    pub msn: u32,
    /// The payload's length, without padding.
    pub length: u32,
}

/// The headers that may follow the BTH.
#[derive(Clone, Copy)]
enum Extension {
    Reth,
    Word,
    AtomicEth,
    Aeth,
    AtomicAckEth,
    /// A DETH, or half of a CNP's reserved bytes.
    Ignored,
}

fn extensions(opcode: u8) -> Option<&'static [Extension]> {
    use Extension::*;

    Some(match opcode {
        SEND_FIRST | SEND_MIDDLE | SEND_LAST | SEND_ONLY => &[],
        WRITE_MIDDLE | WRITE_LAST | READ_RESPONSE_MIDDLE => &[],
        SEND_LAST_IMMEDIATE | SEND_ONLY_IMMEDIATE | WRITE_LAST_IMMEDIATE => &[Word],
        SEND_LAST_INVALIDATE | SEND_ONLY_INVALIDATE => &[Word],
        WRITE_FIRST | WRITE_ONLY | READ_REQUEST | ATOMIC_WRITE => &[Reth],
        WRITE_ONLY_IMMEDIATE => &[Reth, Word],
        READ_RESPONSE_FIRST | READ_RESPONSE_LAST | READ_RESPONSE_ONLY | ACKNOWLEDGE => &[Aeth],
        ATOMIC_ACKNOWLEDGE => &[Aeth, AtomicAckEth],
        COMPARE_SWAP | FETCH_ADD => &[AtomicEth],
        FLUSH => &[Word, Reth],
        CNP => &[Ignored, Ignored],
        _ if opcode ^ UC <= WRITE_ONLY_IMMEDIATE => return extensions(opcode ^ UC),
        _ if opcode == UD | SEND_ONLY => &[Ignored],
        _ if opcode == UD | SEND_ONLY_IMMEDIATE => &[Ignored, Word],
        _ => return None,
    })
}

impl Packet {
    /// Decodes a packet of `length` bytes, less its ICRC. Also returns where its payload begins.
    pub fn parse(head: &[u8], length: usize) -> Option<(Self, u32)> {
        let mut offset = 0;
        let mut take = |bytes: usize| {
            let field = head.iter().skip(offset).take(bytes);
            offset += bytes;
            field.fold(0, |value, byte| (value << 8) | u64::from(*byte))
        };
        let (opcode, flags) = (take(1) as u8, take(1) as u8);
        let mut packet = Self {
            opcode,
            solicited: flags & 0x80 != 0,
            version: flags & 0xf,
            pkey: take(2) as u16,
            destination: take(4) as u32 % PSNS,
            ack_request: take(1) & 0x80 != 0,
            psn: take(3) as u32,
            ..Self::default()
        };
        for extension in extensions(opcode)? {
            match extension {
                Extension::Reth => {
                    (packet.remote.address, packet.remote.key) = (take(8), take(4) as u32);
                    packet.remote.length = take(4) as u32;
                }
                Extension::Word => packet.word = take(4) as u32,
                Extension::AtomicEth => {
                    (packet.remote.address, packet.remote.key) = (take(8), take(4) as u32);
                    (packet.value, packet.compare) = (take(8), take(8));
                }
                Extension::Aeth => (packet.syndrome, packet.msn) = (take(1) as u8, take(3) as u32),
                Extension::AtomicAckEth => packet.value = take(8),
                Extension::Ignored => _ = take(8),
            }
        }
        packet.length = length.checked_sub(offset + usize::from((flags >> 4) & 3))? as u32;
        Some((packet, offset as u32))
    }

    /// The bytes of its headers, and its length with payload and padding.
    pub fn encode(&self) -> (Vec<u8>, usize) {
        let mut bytes = Vec::new();
        let mut put = |count: usize, value: u64| bytes.extend(&value.to_be_bytes()[8 - count..]);
        let pad = (self.length.wrapping_neg() % 4) as u8;
        let flags = (u8::from(self.solicited) << 7) | (pad << 4) | self.version;
        put(1, self.opcode.into());
        put(1, flags.into());
        put(2, self.pkey.into());
        put(4, self.destination.into());
        put(1, u64::from(self.ack_request) << 7);
        put(3, self.psn.into());
        let Reth { address, key, .. } = self.remote;
        for extension in extensions(self.opcode).unwrap_or_default() {
            let fields: &[(usize, u64)] = match extension {
                Extension::Reth => &[
                    (8, address),
                    (4, key.into()),
                    (4, self.remote.length.into()),
                ],
                Extension::Word => &[(4, self.word.into())],
                Extension::AtomicEth => &[
                    (8, address),
                    (4, key.into()),
                    (8, self.value),
                    (8, self.compare),
                ],
                Extension::Aeth => &[(1, self.syndrome.into()), (3, self.msn.into())],
                Extension::AtomicAckEth => &[(8, self.value)],
                Extension::Ignored => &[(8, 0)],
            };
            fields.iter().for_each(|&(count, value)| put(count, value));
        }
        let length = bytes.len() + self.length as usize + usize::from(pad);
        (bytes, length)
    }

    /// Its opcode, or if it is UC's the same one of RC.
    pub fn operation(&self) -> u8 {
        self.opcode & !UC
    }

    /// Whether it goes from a requester to a responder.
    pub fn is_request(&self) -> bool {
        !matches!(self.opcode, READ_RESPONSE_FIRST..=ATOMIC_ACKNOWLEDGE | CNP)
    }

    /// Whether it is a request that has a response.
    pub fn needs_response(&self) -> bool {
        matches!(
            self.opcode,
            READ_REQUEST | COMPARE_SWAP | FETCH_ADD | FLUSH | ATOMIC_WRITE
        )
    }

    /// The PSNs that it takes as a request: for a read, one for each response.
    pub fn span(&self, mtu: u32) -> u32 {
        match self.opcode {
            READ_REQUEST => self.remote.length.div_ceil(mtu).max(1),
            _ => 1,
        }
    }
}
