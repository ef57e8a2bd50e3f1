// SPDX-License-Identifier: GPL-2.0

//! Recognises the packets of a run by their bytes, at a fraction of the cost of parsing them.

use super::{
    data::{ACK_REQUEST, FLAGS_OFFSET, FSN_OFFSET, POSN_OFFSET},
    Packet,
};

/// The words of the longest headers that a packet in the middle of a message has: a write's.
const WORDS: usize = 6;

/// The words of the shortest.
const COMMON_WORDS: usize = 4;

/// The headers that follow those of a data packet in its flow and in its message.
///
/// A successor has the next FSN and the next POSN, and differs in nothing else but its A bit.
#[derive(Clone, Debug)]
pub struct Successor {
    /// The headers of the latest packet, with the A bit set.
    words: [u64; WORDS],
    offset: usize,
    payload: usize,
    length: usize,
}

/// A packet of a run.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Follower<'a> {
    /// Its payload.
    pub payload: &'a [u8],
    /// Its A bit.
    pub ack_request: bool,
}

impl Successor {
    /// Expects what follows `packet`, which was parsed from `bytes`.
    #[inline]
    pub fn of(packet: &Packet, bytes: &[u8]) -> Option<Self> {
        let offset = packet.offset as usize;
        let words = load(bytes, offset)?;
        (offset == 8 * WORDS || offset == 8 * COMMON_WORDS).then_some(Self {
            words,
            offset,
            payload: packet.length as usize,
            length: bytes.len(),
        })
    }

    /// Whether `bytes` are the expected packet.
    #[inline]
    pub fn is(&self, bytes: &[u8]) -> bool {
        self.clone().take(bytes).is_some()
    }

    /// Takes `bytes` if they are the expected packet, and then expects the next.
    #[inline]
    pub fn take<'a>(&mut self, bytes: &'a [u8]) -> Option<Follower<'a>> {
        let mut expected = self.words;
        increment(&mut expected, FSN_OFFSET);
        increment(&mut expected, POSN_OFFSET);
        let found = load(bytes, self.offset)?;
        let differences = (found.iter().zip(expected)).fold(0, |all, (a, b)| all | (a ^ b));
        if differences != 0 || bytes.len() != self.length {
            return None;
        }
        self.words = expected;
        Some(Follower {
            payload: bytes.get(self.offset..)?.get(..self.payload)?,
            ack_request: bytes.get(FLAGS_OFFSET)? & ACK_REQUEST != 0,
        })
    }
}

/// The first `length` bytes of a packet as big-endian words, with the A bit set.
#[inline]
fn load(bytes: &[u8], length: usize) -> Option<[u64; WORDS]> {
    let head = bytes.first_chunk::<{ 8 * WORDS }>()?;
    let mut words = [0; WORDS];
    for (index, (word, chunk)) in words.iter_mut().zip(head.chunks_exact(8)).enumerate() {
        if index < COMMON_WORDS || length == 8 * WORDS {
            *word = u64::from_be_bytes(*chunk.first_chunk()?);
        }
    }
    *words.get_mut(FLAGS_OFFSET / 8)? |= u64::from(ACK_REQUEST) << (56 - FLAGS_OFFSET % 8 * 8);
    Some(words)
}

/// Adds one to the 16-bit field at `offset`.
#[inline]
fn increment(words: &mut [u64; WORDS], offset: usize) {
    if let Some(word) = words.get_mut(offset / 8) {
        // At the top of the word, the field loses its carry.
        let turn = (offset as u32 % 8).wrapping_mul(8);
        *word = (word.rotate_left(turn).wrapping_add(1 << 48)).rotate_right(turn);
    }
}
