// SPDX-License-Identifier: GPL-2.0

//! A sparse map from a program's page numbers to kernel addresses.
//!
//! A leaf exists only while one of its pages is present. So the table's size follows the memory in
//! use, and not the length of the region.

use core::ops::Range;
use kernel::{
    alloc::flags::__GFP_NOWARN,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
};

/// The pages in a leaf, whose first has a number that is a multiple of this.
pub(super) const LEAF_PAGES: usize = 64;

/// Returns the first of `pages` that share a leaf.
pub(super) fn first_leaf(pages: Range<usize>) -> Range<usize> {
    pages.start..pages.end.min((pages.start | (LEAF_PAGES - 1)) + 1)
}

/// Returns where in their leaf the first of `pages` are.
fn slots(pages: Range<usize>) -> Range<usize> {
    let first = pages.start % LEAF_PAGES;
    first..first + first_leaf(pages).len()
}

/// The kernel address of a page and a flag, or zero if the page is absent.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) struct Entry(usize);

impl Entry {
    pub(super) const ABSENT: Self = Self(0);
    const WRITABLE: usize = 1;

    pub(super) fn new(address: usize, writable: bool) -> Self {
        Self(address | if writable { Self::WRITABLE } else { 0 })
    }

    /// Returns the page's address, if it may be read, and if `write` written.
    fn address(self, write: bool) -> Option<usize> {
        let allowed = self != Self::ABSENT && (!write || self.0 & Self::WRITABLE != 0);
        allowed.then_some(self.0 & !Self::WRITABLE)
    }
}

type Entries = KBox<[Entry; LEAF_PAGES]>;

/// An empty leaf, allocated before the table is locked.
pub(super) struct Leaf(RBTreeNode<usize, Entries>);

impl Leaf {
    /// Allocates the leaf that `page` belongs in.
    pub(super) fn new(page: usize) -> Result<Self> {
        let flags = GFP_KERNEL_ACCOUNT | __GFP_NOWARN;
        let entries = KBox::init(pin_init::init_array_from_fn(|_| Entry::ABSENT), flags)?;
        RBTreeNode::new(page / LEAF_PAGES, entries, flags).map(Self)
    }
}

#[derive(Default)]
pub(super) struct PageTable {
    /// By page number over [`LEAF_PAGES`].
    leaves: RBTree<usize, Entries>,
}

impl PageTable {
    /// Yields the address of each of `pages`, until one is absent or, if `write`, read-only.
    pub(super) fn present(
        &self,
        pages: Range<usize>,
        write: bool,
    ) -> impl Iterator<Item = usize> + '_ {
        (pages.start / LEAF_PAGES..pages.end.div_ceil(LEAF_PAGES))
            .map_while(|leaf| self.leaves.get(&leaf))
            .flat_map(|entries| entries.iter())
            .skip(pages.start % LEAF_PAGES)
            .take(pages.len())
            .map_while(move |entry| entry.address(write))
    }

    /// Counts the last of `pages` that are present, and if `write` writable.
    pub(super) fn present_at_end(&self, pages: Range<usize>, write: bool) -> usize {
        (pages.start / LEAF_PAGES..pages.end.div_ceil(LEAF_PAGES))
            .rev()
            .map_while(|leaf| self.leaves.get(&leaf))
            .flat_map(|entries| entries.iter().rev())
            .skip(pages.end.next_multiple_of(LEAF_PAGES) - pages.end)
            .take(pages.len())
            .map_while(|entry| entry.address(write))
            .count()
    }

    /// Adds `entries` for the pages from `first` on, which all belong in `spare`.
    pub(super) fn insert(&mut self, first: usize, entries: &[Entry], spare: Leaf) {
        let key = first / LEAF_PAGES;
        if !entries.is_empty() && self.leaves.get(&key).is_none() {
            self.leaves.insert(spare.0);
        }
        let Some(leaf) = self.leaves.get_mut(&key) else {
            return;
        };
        for (slot, &entry) in leaf.iter_mut().skip(first % LEAF_PAGES).zip(entries) {
            // Fetching a page for reading leaves it writable if it is.
            if slot.address(true).is_none() {
                *slot = entry;
            }
        }
    }

    /// Removes those of `pages` that are in the first leaf to cover any. Returns the rest.
    pub(super) fn remove_some(&mut self, pages: Range<usize>) -> Range<usize> {
        let first = pages.start / LEAF_PAGES;
        let Some(mut cursor) = self.leaves.cursor_lower_bound_mut(&first) else {
            return pages.end..pages.end;
        };
        let (key, entries) = cursor.current_mut();
        let pages = pages.start.max(key * LEAF_PAGES)..pages.end;
        if let Some(removed) = entries.get_mut(slots(pages.clone())) {
            removed.fill(Entry::ABSENT);
        }
        if entries.iter().all(|&entry| entry == Entry::ABSENT) {
            drop(cursor.remove_current().1);
        }
        first_leaf(pages.clone()).end..pages.end
    }
}
