// SPDX-License-Identifier: GPL-2.0

//! A set of positions, kept as ranges.

use std::ops::Range;

/// Disjoint ranges, none empty.
#[derive(Debug)]
pub(super) struct Ranges(Vec<Range<u64>>);

pub(super) fn overlap(a: &Range<u64>, b: &Range<u64>) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

impl Ranges {
    pub(super) fn new(range: Range<u64>) -> Self {
        Self(Vec::from_iter((!range.is_empty()).then_some(range)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn meets(&self, range: &Range<u64>) -> bool {
        self.0.iter().any(|own| overlap(own, range) > 0)
    }

    /// Removes `range`, and returns whether all of it was in the set.
    pub(super) fn remove(&mut self, range: &Range<u64>) -> bool {
        let mut removed = 0;
        while let Some(index) = self.0.iter().position(|own| overlap(own, range) > 0) {
            let own = self.0.swap_remove(index);
            removed += overlap(&own, range);
            let rest = [own.start..range.start, range.end..own.end];
            self.0
                .extend(rest.into_iter().filter(|part| !part.is_empty()));
        }
        removed == range.end - range.start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_position_is_removed_once() {
        let mut ranges = Ranges::new(10..20);
        assert!(ranges.remove(&(12..15)));
        assert!(ranges.meets(&(11..13)) && !ranges.meets(&(12..15)));
        assert!(!ranges.remove(&(10..16)));
        assert!(!ranges.is_empty());
        assert!(ranges.remove(&(16..20)));
        assert!(ranges.is_empty());
    }
}
