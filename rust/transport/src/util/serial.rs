// SPDX-License-Identifier: GPL-2.0

//! The 16-bit sequence numbers that wrap: FSN, MSN and CSN (chapter 2).

/// A sequence number.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Serial(pub u16);

impl Serial {
    /// The number `steps` later.
    #[inline]
    #[must_use]
    pub fn plus(self, steps: u32) -> Self {
        Self(self.0.wrapping_add(steps as u16))
    }

    /// The number just before.
    #[inline]
    #[must_use]
    pub fn previous(self) -> Self {
        Self(self.0.wrapping_sub(1))
    }

    /// The steps from `earlier` forward to this one.
    #[inline]
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0).into()
    }

    /// Whether this one lies in the half of the circle that precedes `other` (4.2.3).
    #[inline]
    pub fn before(self, other: Self) -> bool {
        self.since(other) >= 1 << 15
    }

    /// The CSN and the MSN that a PSN stands for (10.3).
    pub(crate) fn split(psn: u32) -> (Self, Self) {
        (Self((psn >> 16) as u16), Self(psn as u16))
    }
}
