// SPDX-License-Identifier: GPL-2.0

//! Header prediction: matches the next packet by its bytes, which is much cheaper than parsing.

use super::{
    data::{ACK_REQUEST, FLAGS_OFFSET, FSN_OFFSET, POSN_OFFSET},
    Packet,
};
use crate::Frame;

/// The words of the longest headers that a packet in the middle of a message has: a write's.
const WORDS: usize = 6;

/// The words of the shortest.
const COMMON_WORDS: usize = 4;

/// The headers expected of the packet that follows a data packet in its flow and its message.
///
/// They have the next FSN and the next POSN, and differ in nothing else but the A bit.
#[derive(Clone, Debug)]
pub struct PredictedHeader {
    /// The headers of the latest packet, with the A bit set.
    words: [u64; WORDS],
    offset: usize,
    length: usize,
}

impl PredictedHeader {
    /// Predicts what follows `packet`, which was parsed from `frame`.
    #[inline]
    pub fn after(packet: &Packet, frame: Frame<'_>) -> Option<Self> {
        let offset = packet.offset as usize;
        let words = load(frame.head, offset)?;
        (offset == 8 * WORDS || offset == 8 * COMMON_WORDS).then_some(Self {
            words,
            offset,
            length: frame.length,
        })
    }

    /// Where the payload begins.
    #[inline]
    pub(crate) fn offset(&self) -> u32 {
        self.offset as u32
    }

    /// If `frame` is as predicted, returns its A bit and predicts the packet after it.
    #[inline]
    pub fn take(&mut self, frame: Frame<'_>) -> Option<bool> {
        let mut expected = self.words;
        increment(&mut expected, FSN_OFFSET);
        increment(&mut expected, POSN_OFFSET);
        let found = load(frame.head, self.offset)?;
        let differences = (found.iter().zip(expected)).fold(0, |all, (a, b)| all | (a ^ b));
        if differences != 0 || frame.length != self.length || frame.trimmed {
            return None;
        }
        self.words = expected;
        Some(frame.head.get(FLAGS_OFFSET)? & ACK_REQUEST != 0)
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
        // With the field rotated to the top of the word, its carry is discarded.
        let turn = (offset as u32 % 8).wrapping_mul(8);
        *word = (word.rotate_left(turn).wrapping_add(1 << 48)).rotate_right(turn);
    }
}
