// SPDX-License-Identifier: GPL-2.0

//! One CPU's supply of memory for outgoing packets.
//!
//! The page allocator zeroes what it gives out, which would cost as much as a copy. So chunks are
//! kept while the stack uses them, and filled again when it has let go.

use core::iter;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};
use metaroce_abstractions::net::Chunk;

/// Enough for a full batch.
const CHUNK_SIZE: u16 = u16::MAX;

const CHUNK_PAGES: usize = (CHUNK_SIZE as usize).div_ceil(PAGE_SIZE);

/// The most chunks kept: 4 MiB.
const CAPACITY: usize = 64;

/// Chunks that have been filled.
pub(super) struct Pages {
    /// The one that was filled last, and may have room left.
    current: Option<Chunk>,
    /// A ring of `in_use` chunks that the stack was still using, the oldest at `oldest`.
    ring: KBox<[Option<Chunk>; CAPACITY]>,
    oldest: usize,
    in_use: usize,
    /// Chunks that it has let go of. The last is the most likely to be in the CPU's cache.
    unused: KVec<Chunk>,
}

impl Pages {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            current: None,
            ring: KBox::init(pin_init::init_array_from_fn(|_| None), GFP_KERNEL)?,
            oldest: 0,
            in_use: 0,
            unused: KVec::with_capacity(CAPACITY, GFP_KERNEL)?,
        })
    }

    /// Takes a chunk with room for at least `len` bytes.
    #[inline]
    pub(super) fn take(&mut self, len: u16) -> Result<Chunk> {
        if let Some(mut chunk) = self.current.take() {
            chunk.recycle();
            if chunk.spare() >= len.into() {
                return Ok(chunk);
            }
            self.retire(chunk);
        }
        self.collect();
        match self.unused.pop() {
            Some(chunk) => Ok(chunk),
            // Large blocks are the first thing that a busy machine runs out of.
            None => Chunk::new(CHUNK_SIZE).or_else(|_| Chunk::new(len)),
        }
    }

    /// Gives a chunk back.
    #[inline]
    pub(super) fn put(&mut self, chunk: Chunk) {
        if let Some(previous) = self.current.replace(chunk) {
            self.retire(previous);
        }
    }

    /// About how many pages there are.
    pub(super) fn count(&self) -> usize {
        (usize::from(self.current.is_some()) + self.in_use + self.unused.len()) * CHUNK_PAGES
    }

    /// Gives up about that many pages, and returns how many. Those that the stack still uses go
    /// last, and are freed when it lets go.
    pub(super) fn shrink(&mut self, wanted: usize) -> usize {
        let chunks = wanted.div_ceil(CHUNK_PAGES);
        let next = || {
            (self.unused.pop())
                .or_else(|| self.pop_oldest())
                .or_else(|| self.current.take())
        };
        iter::from_fn(next).take(chunks).count() * CHUNK_PAGES
    }

    /// Keeps `chunk` until the stack lets go of it. The oldest makes room, so that a buffer stuck
    /// in some queue cannot hold up the rest for long.
    fn retire(&mut self, chunk: Chunk) {
        if chunk.size() < CHUNK_SIZE.into() {
            return;
        }
        if self.in_use + self.unused.len() >= CAPACITY && self.pop_oldest().is_none() {
            return;
        }
        self.ring[(self.oldest + self.in_use) % CAPACITY] = Some(chunk);
        self.in_use += 1;
    }

    /// Moves the chunks that the stack has let go of to `unused`.
    fn collect(&mut self) {
        while self.ring[self.oldest % CAPACITY]
            .as_mut()
            .is_some_and(Chunk::recycle)
        {
            if let Some(chunk) = self.pop_oldest() {
                // The two lists together never exceed the capacity of this one.
                let _ = self.unused.push_within_capacity(chunk);
            }
        }
    }

    fn pop_oldest(&mut self) -> Option<Chunk> {
        let chunk = self.ring[self.oldest % CAPACITY].take()?;
        self.oldest = (self.oldest + 1) % CAPACITY;
        self.in_use -= 1;
        Some(chunk)
    }
}
