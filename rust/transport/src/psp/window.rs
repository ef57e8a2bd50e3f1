// SPDX-License-Identifier: GPL-2.0

//! The replay window of one stream: a ring of words, as in RFC 6479.

use core::ops::DerefMut;

/// Enough for 65,472 packets to overtake one: twice what a connection can have in flight by default.
pub const WINDOW_WORDS: usize = 1024;

/// Lets each sequence number pass at most once, in any order.
pub struct Window<W> {
    floor: u32,
    /// The number of the word that has the highest sequence number yet.
    newest: u32,
    words: W,
}

impl<W: DerefMut<Target = [u64]>> Window<W> {
    /// A window that refuses all below `floor`. `words` are [`WINDOW_WORDS`] zeros.
    pub fn new(floor: u32, words: W) -> Self {
        Self {
            floor,
            newest: floor / u64::BITS,
            words,
        }
    }

    #[inline]
    fn word(&mut self, number: u32) -> Option<&mut u64> {
        self.words.get_mut(number as usize % WINDOW_WORDS)
    }

    /// Records the sequence number of an authentic packet, and tells whether it is known to be new.
    #[inline]
    pub fn admit(&mut self, sequence: u32) -> bool {
        let number = sequence / u64::BITS;
        if sequence < self.floor || self.newest.saturating_sub(number) as usize >= WINDOW_WORDS {
            return false;
        }
        for passed in (self.newest..number).take(WINDOW_WORDS) {
            if let Some(word) = self.word(passed.wrapping_add(1)) {
                *word = 0;
            }
        }
        self.newest = self.newest.max(number);
        let bit = 1 << (sequence % u64::BITS);
        self.word(number)
            .is_some_and(|word| core::mem::replace(word, *word | bit) & bit == 0)
    }
}
