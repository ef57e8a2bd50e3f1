// SPDX-License-Identifier: GPL-2.0

//! A queue that grows on demand and whose elements keep their index.

use crate::{Allocator, Platform};

/// A queue indexed by free-running numbers. It may have gaps.
pub(crate) struct Ring<P: Platform, T> {
    /// Its length is zero or a power of two. Slots outside the queue are `None`.
    slots: P::Array<Option<T>>,
    head: u32,
    len: u32,
}

impl<P: Platform, T> Default for Ring<P, T> {
    fn default() -> Self {
        Self::starting_at(0)
    }
}

impl<P: Platform, T> Ring<P, T> {
    const SMALLEST: u32 = 4;

    /// An empty queue whose first element will have this index.
    pub(crate) fn starting_at(head: u32) -> Self {
        Self {
            slots: Default::default(),
            head,
            len: 0,
        }
    }

    /// The index of the oldest slot.
    #[inline]
    pub(crate) fn head(&self) -> u32 {
        self.head
    }

    /// The index after the newest slot.
    #[inline]
    pub(crate) fn end(&self) -> u32 {
        self.head.wrapping_add(self.len)
    }

    /// The number of slots, gaps included.
    #[inline]
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How far `index` lies after the head.
    #[inline]
    pub(crate) fn offset(&self, index: u32) -> u32 {
        index.wrapping_sub(self.head)
    }

    /// The index that lies `offset` after the head.
    #[inline]
    pub(crate) fn index(&self, offset: u32) -> u32 {
        self.head.wrapping_add(offset)
    }

    /// The indices of the slots from `offset` on.
    #[inline]
    pub(crate) fn indices_from(&self, offset: u32) -> impl DoubleEndedIterator<Item = u32> {
        let head = self.head;
        (offset..self.len).map(move |offset| head.wrapping_add(offset))
    }

    #[inline]
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        let slot = self.slots.get(self.position(index))?;
        slot.as_ref().filter(|_| self.offset(index) < self.len)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.slot(index)?.as_mut()
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<&T> {
        self.get(self.head)
    }

    /// Removes an element and leaves a gap.
    #[inline]
    pub(crate) fn take(&mut self, index: u32) -> Option<T> {
        self.slot(index)?.take()
    }

    /// Makes room for `len` slots in all, if memory allows.
    #[inline]
    pub(crate) fn reserve(&mut self, host: &mut impl Allocator<P>, len: u32) -> bool {
        len as usize <= self.slots.len() || self.grow(host, len).is_some()
    }

    /// Makes room for one more slot, if memory allows.
    #[inline]
    pub(crate) fn reserve_one(&mut self, host: &mut impl Allocator<P>) -> bool {
        self.reserve(host, self.len.saturating_add(1))
    }

    /// Stores an element, extending the queue to reach it. The room must have been reserved.
    #[inline]
    pub(crate) fn insert(&mut self, index: u32, element: T) {
        let offset = self.offset(index);
        if (offset as usize) < self.slots.len() {
            self.len = self.len.max(offset.wrapping_add(1));
        }
        if let Some(slot) = self.slot(index) {
            *slot = Some(element);
        }
    }

    /// Appends an element. The room must have been reserved.
    #[inline]
    pub(crate) fn push(&mut self, element: T) {
        self.insert(self.end(), element);
    }

    /// Moves the head on by one, even if the queue is empty, and returns what was there.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let element = self.take(self.head);
        self.head = self.head.wrapping_add(1);
        self.len = self.len.saturating_sub(1);
        element
    }

    /// Like [`Self::pop`], but drops the element where it is. A large one would cost a copy.
    #[inline]
    pub(crate) fn discard_front(&mut self) {
        self.clear(self.head);
        self.head = self.head.wrapping_add(1);
        self.len = self.len.saturating_sub(1);
    }

    /// The same for [`Self::take`].
    #[inline]
    pub(crate) fn clear(&mut self, index: u32) {
        if let Some(slot) = self.slot(index) {
            *slot = None;
        }
    }

    /// Exchanges two slots of the queue.
    pub(crate) fn swap(&mut self, a: u32, b: u32) {
        let first = self.take(a);
        let second = self
            .slot(b)
            .and_then(|slot| core::mem::replace(slot, first));
        if let Some(slot) = self.slot(a) {
            *slot = second;
        }
    }

    /// Frees the memory of an empty queue.
    pub(crate) fn shrink(&mut self) {
        if self.is_empty() {
            self.slots = Default::default();
        }
    }

    #[inline]
    fn position(&self, index: u32) -> usize {
        index as usize & self.slots.len().wrapping_sub(1)
    }

    #[inline]
    fn slot(&mut self, index: u32) -> Option<&mut Option<T>> {
        let (position, inside) = (self.position(index), self.offset(index) < self.len);
        self.slots.get_mut(position).filter(|_| inside)
    }

    #[cold]
    fn grow(&mut self, host: &mut impl Allocator<P>, len: u32) -> Option<()> {
        let capacity = len.max(Self::SMALLEST).checked_next_power_of_two()?;
        let mut grown = Self {
            slots: host.allocate(capacity as usize, || None)?,
            head: self.head,
            len: self.len,
        };
        for index in self.indices_from(0) {
            *grown.slot(index)? = self.take(index);
        }
        *self = grown;
        Some(())
    }
}

/// Lengthens an array to `len` with default elements, if memory allows.
#[cold]
pub(crate) fn lengthen<P: Platform, T: Default>(
    host: &mut impl Allocator<P>,
    array: &mut P::Array<T>,
    len: usize,
) -> Option<()> {
    if len > array.len() {
        *array = collect(host, len, array.iter_mut().map(core::mem::take))?;
    }
    Some(())
}

/// Allocates an array of the first `len` of `elements`.
pub(crate) fn collect<P: Platform, T: Default>(
    host: &mut impl Allocator<P>,
    len: usize,
    mut elements: impl Iterator<Item = T>,
) -> Option<P::Array<T>> {
    match len {
        0 => Some(Default::default()),
        _ => host.allocate(len, || elements.next().unwrap_or_default()),
    }
}
