// SPDX-License-Identifier: GPL-2.0

//! An ordered map that knows its size, and never sleeps.

use core::iter;
use kernel::rbtree::RBTree;
use metaroce_abstractions::alloc;

pub(super) struct Table<K, V> {
    tree: RBTree<K, V>,
    len: usize,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            tree: RBTree::new(),
            len: 0,
        }
    }
}

impl<K: Ord, V> Table<K, V> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.tree.get_mut(key)
    }

    /// Adds or replaces an entry, if there is memory.
    pub(super) fn insert(&mut self, key: K, value: V) -> Option<()> {
        let old = self.tree.try_create_and_insert(key, value, alloc::atomic());
        self.len += usize::from(old.ok()?.is_none());
        Some(())
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        self.tree.remove(key).inspect(|_| self.len -= 1)
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&K, &mut V) -> bool) {
        let mut next = self.tree.cursor_front_mut();
        while let Some(mut cursor) = next {
            let (key, value) = cursor.current_mut();
            next = if keep(key, value) {
                cursor.move_next()
            } else {
                self.len -= 1;
                // At the end this gives the entry before, which has been seen.
                let is_last = cursor.peek_next().is_none();
                cursor.remove_current().0.filter(|_| !is_last)
            };
        }
    }

    /// The values, in the order of their keys.
    pub(super) fn into_values(mut self) -> impl Iterator<Item = V> {
        iter::from_fn(move || {
            let (_, node) = self.tree.cursor_front_mut()?.remove_current();
            Some(node.to_key_value().1)
        })
    }
}
