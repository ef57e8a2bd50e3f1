// SPDX-License-Identifier: GPL-2.0

//! A set of 256 bits: a window of FSNs, or a set of tags.

/// A set of the numbers below [`Bitmap::BITS`]. Greater ones are never members.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Bitmap(pub [u64; 4]);

impl Bitmap {
    /// The size of an ack's vectors (4.2.3).
    pub const BITS: u32 = 256;

    /// The empty set.
    pub const EMPTY: Self = Self([0; 4]);

    /// Whether `bit` is a member.
    #[inline]
    pub fn contains(&self, bit: u32) -> bool {
        self.word(bit / 64) & mask(bit) != 0
    }

    /// Adds `bit`.
    #[inline]
    pub fn insert(&mut self, bit: u32) {
        if let Some(word) = self.0.get_mut(bit as usize / 64) {
            *word |= mask(bit);
        }
    }

    /// Removes `bit`.
    #[inline]
    pub fn remove(&mut self, bit: u32) {
        if let Some(word) = self.0.get_mut(bit as usize / 64) {
            *word &= !mask(bit);
        }
    }

    /// Whether it has no members.
    #[inline]
    pub fn is_empty(&self) -> bool {
        let [a, b, c, d] = self.0;
        a | b | c | d == 0
    }

    /// The least member that is not below `bit`.
    #[inline]
    pub fn first_from(&self, mut bit: u32) -> Option<u32> {
        while bit < Self::BITS {
            match self.word(bit / 64).wrapping_shr(bit) {
                0 => bit = (bit | 63).wrapping_add(1),
                rest => return Some(bit.wrapping_add(rest.trailing_zeros())),
            }
        }
        None
    }

    /// The members, ascending.
    #[inline]
    pub fn members(self) -> impl Iterator<Item = u32> {
        core::iter::successors(self.first_from(0), move |bit| {
            self.first_from(bit.wrapping_add(1))
        })
    }

    /// One more than the greatest member, or zero.
    pub fn end(&self) -> u32 {
        let mut words = self.0.iter().zip([64u32, 128, 192, 256]);
        words
            .rfind(|(word, _)| **word != 0)
            .map_or(0, |(word, end)| end.wrapping_sub(word.leading_zeros()))
    }

    /// The least number that is not a member.
    #[inline]
    pub fn first_gap(&self) -> u32 {
        Self(self.0.map(|word| !word))
            .first_from(0)
            .unwrap_or(Self::BITS)
    }

    /// The members that `other` lacks.
    #[inline]
    #[must_use]
    pub fn without(mut self, other: &Self) -> Self {
        for (word, other) in self.0.iter_mut().zip(other.0) {
            *word &= !other;
        }
        self
    }

    /// Subtracts `steps` from every member, and drops those that were smaller.
    #[inline]
    pub fn slide(&mut self, steps: u32) {
        if self.is_empty() {
            return;
        }
        self.0 = [0u32, 1, 2, 3].map(|index| {
            let low = index.wrapping_add(steps / 64);
            let pair =
                (u128::from(self.word(low.wrapping_add(1))) << 64) | u128::from(self.word(low));
            pair.wrapping_shr(steps % 64) as u64
        });
    }

    #[inline]
    fn word(&self, index: u32) -> u64 {
        self.0.get(index as usize).copied().unwrap_or(0)
    }
}

#[inline]
fn mask(bit: u32) -> u64 {
    1u64.wrapping_shl(bit)
}
