// SPDX-License-Identifier: GPL-2.0

//! PSP (4.1), but for the ciphers, which are the host's.
//!
//! ```text
//!   IP | UDP | next header, length, crypt offset, flags | SPI | IV | MetaRoCE packet | ICV
//! ```
//!
//! A sender picks a random SPI when it gets a master key. The IV is the number of a [`Stream`], which
//! is what it sends from one address to another, and a sequence number in that. PSP neither detects
//! replays nor covers the addresses. So a receiver takes a stream's packets only once the sender has
//! answered a [`Challenge`], and then keeps a [`Window`].

mod challenge;
mod key_file;
mod message;
mod stream;
mod window;

pub use challenge::{Challenge, StreamId, LONGEST_LOOKBACK};
pub use key_file::{HexKey, KeyFile, KeyFileError, MASTER_KEY_LEN};
pub use message::{encode_ping, ping_reply, Message, Question};
pub use stream::{Stream, StreamNumbers};
pub use window::{Window, WINDOW_WORDS};

use crate::settings::Cipher;

/// The length of the header.
pub const HEADER_LEN: usize = 16;

/// The length of the integrity check value, which ends a packet.
pub const ICV_LEN: usize = 16;

/// How much longer a packet is than with the mCRC.
pub const EXPANSION: u32 = (HEADER_LEN + ICV_LEN - crate::framing::CRC_LEN) as u32;

/// What a master key's fingerprint is the CMAC of. No derivation has an input of this length.
pub const FINGERPRINT_INPUT: &[u8] = b"metaroce key id";

/// MetaRoCE has no protocol number. RFC 3692 sets this one aside for experiments.
const NEXT_HEADER: u8 = 253;

/// The header's length in units of 8 bytes, less one.
const EXTENSION_LEN: u8 = 1;

const PHASE_SHIFT: u32 = 31;
const SPI_MASK: u32 = (1 << PHASE_SHIFT) - 1;

impl Cipher {
    /// The length of its key.
    pub const fn key_len(self) -> usize {
        match self {
            Self::AesGcm128 => 16,
            Self::AesGcm256 => 32,
        }
    }

    /// The byte with the version and the flags.
    const fn flags(self) -> u8 {
        match self {
            Self::AesGcm128 => 0x01,
            Self::AesGcm256 => 0x05,
        }
    }
}

/// What, with a master key, determines a packet's key.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Association {
    /// The security parameters index.
    pub spi: u32,
    /// The cipher.
    pub cipher: Cipher,
}

impl Association {
    /// One under the master key number `phase`. An SPI of zero is reserved.
    pub fn new(phase: usize, cipher: Cipher, random: u32) -> Self {
        let spi = (u32::from(phase != 0) << PHASE_SHIFT) | (random & SPI_MASK).max(1);
        Self { spi, cipher }
    }

    /// Tells it from all others under its master key.
    #[inline]
    pub fn index(self) -> u32 {
        ((self.cipher as u32) << PHASE_SHIFT) | (self.spi & SPI_MASK)
    }

    /// The blocks whose AES-CMACs under the master key are its key, one after the other.
    pub fn derivation(self) -> impl Iterator<Item = [u8; 16]> {
        let (label, blocks, bits) = match self.cipher {
            Cipher::AesGcm128 => (*b"Pv0\0", 1, 128),
            Cipher::AesGcm256 => (*b"Pv1\0", 2, 256),
        };
        let label = u32::from_be_bytes(label);
        (1..=blocks).map(move |counter| concatenate([counter, label, self.spi, bits]))
    }
}

/// Which of the two master keys `spi` is under.
#[inline]
pub fn phase(spi: u32) -> usize {
    (spi >> PHASE_SHIFT) as usize
}

#[inline]
fn concatenate(words: [u32; 4]) -> [u8; 16] {
    let append = |all: u128, word: u32| (all << u32::BITS) | u128::from(word);
    words.into_iter().fold(0, append).to_be_bytes()
}

/// The PSP header.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Header {
    /// Its SPI and its version.
    pub association: Association,
    /// The upper half of the IV.
    pub stream: u32,
    /// The lower half.
    pub sequence: u32,
    /// The words after it that are authenticated, but not encrypted.
    pub crypt_offset: u8,
}

impl Header {
    /// Decodes the header of a packet of `len` bytes in all, if that can be one of ours.
    #[inline]
    pub fn parse(bytes: &[u8; HEADER_LEN], len: usize) -> Option<Self> {
        let &[NEXT_HEADER, EXTENSION_LEN, crypt_offset @ ..64, flags, ..] = bytes else {
            return None;
        };
        let ciphers = [Cipher::AesGcm128, Cipher::AesGcm256];
        let all = u128::from_be_bytes(*bytes);
        let header = Self {
            association: Association {
                spi: (all >> 64) as u32,
                cipher: ciphers.into_iter().find(|it| it.flags() == flags)?,
            },
            stream: (all >> 32) as u32,
            sequence: all as u32,
            crypt_offset,
        };
        let fits = len.checked_sub(ICV_LEN)? >= header.associated_len();
        (fits && header.association.spi & SPI_MASK != 0).then_some(header)
    }

    /// Encodes it.
    #[inline]
    pub fn encode(&self) -> [u8; HEADER_LEN] {
        let Association { spi, cipher } = self.association;
        let first = [
            NEXT_HEADER,
            EXTENSION_LEN,
            self.crypt_offset,
            cipher.flags(),
        ];
        concatenate([u32::from_be_bytes(first), spi, self.stream, self.sequence])
    }

    /// GCM's nonce: the SPI and the IV.
    #[inline]
    pub fn nonce(&self) -> [u8; 12] {
        let [_, _, _, _, nonce @ ..] = self.encode();
        nonce
    }

    /// The bytes from the header's start that are GCM's associated data.
    #[inline]
    pub fn associated_len(&self) -> usize {
        HEADER_LEN.saturating_add(usize::from(self.crypt_offset) << 2)
    }
}

/// What lies between a packet's header and its ICV.
#[inline]
pub fn payload(packet: &[u8]) -> &[u8] {
    let end = packet.len().saturating_sub(ICV_LEN);
    packet.get(HEADER_LEN..end).unwrap_or_default()
}
