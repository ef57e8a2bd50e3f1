// SPDX-License-Identifier: GPL-2.0

//! Units of time.

/// A time or a duration in nanoseconds. Times come from any clock that does not run backwards.
pub type Nanos = u64;

/// A microsecond.
pub(crate) const US: Nanos = 1000;

/// A millisecond.
pub(crate) const MS: Nanos = 1000 * US;

/// A setting in `unit`s, as a duration.
#[inline]
pub(crate) fn nanos(value: u32, unit: Nanos) -> Nanos {
    unit.saturating_mul(value.into())
}
