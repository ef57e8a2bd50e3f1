// SPDX-License-Identifier: GPL-2.0

//! Memory that holds a ring, and that user space may map and rewrite at any moment.
//!
//! No reference to an entry ever exists: entries are copied in and out by value. The indices in
//! the header are only messages to and from the other side, and every access masks its index.
//!
//! C header: `uapi/rdma/metaroce-abi.h`

pub mod abi;

use self::abi::RingInfo;
use crate::{
    rdma::{Mapping, SharedMemory, Udata},
    uapi::metaroce_ring_header as Header,
};
use core::mem::offset_of;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        Arc,
    },
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A word of a ring's header.
#[derive(Clone, Copy)]
#[repr(usize)]
pub enum Word {
    /// The number of entries written.
    Producer = offset_of!(Header, producer),
    /// The number of entries done with.
    Consumer = offset_of!(Header, consumer),
    /// A set of `RING_*` flags.
    Flags = offset_of!(Header, flags),
    /// The number of requests for an event at the next completion.
    ArmNext = offset_of!(Header, arm_next),
    /// The number of requests for an event at the next solicited completion.
    ArmSolicited = offset_of!(Header, arm_solicited),
}

/// A header and a power of two of slots, zeroed at first and charged to the creator's cgroup.
///
/// Dropping a ring may sleep.
///
/// # Invariants
///
/// - `memory` has room for a [`Header`] and `mask + 1` slots of `slot_size` bytes, a multiple of 8.
/// - The kernel accesses it only through this type, by atomic and volatile operations, which its
///   memory model allows to race.
pub struct Ring {
    memory: Arc<SharedMemory>,
    mask: u32,
    slot_size: usize,
}

impl Ring {
    /// Allocates a ring of at least `entries` slots of at least `slot_size` bytes.
    pub fn new(entries: u32, slot_size: usize) -> Result<Arc<Self>> {
        let slots = entries.checked_next_power_of_two().ok_or(EINVAL)?;
        let slot_size = slot_size.checked_next_multiple_of(8).ok_or(EINVAL)?;
        let size = slot_size
            .checked_mul(slots as usize)
            .and_then(|size| size.checked_add(size_of::<Header>()))
            .filter(|&size| i32::try_from(size).is_ok())
            .ok_or(EINVAL)?;
        // INVARIANT: The memory is new, and `size` did not overflow.
        let ring = Self {
            memory: SharedMemory::new(size)?,
            mask: slots - 1,
            slot_size,
        };
        Ok(Arc::new(ring, GFP_KERNEL_ACCOUNT)?)
    }

    /// Returns the number of slots.
    #[inline]
    pub fn slots(&self) -> u32 {
        self.mask + 1
    }

    /// Lets the calling program map the ring until the [`Mapping`] is dropped, and says how.
    pub fn share(&self, udata: &Udata<'_>) -> Result<(Mapping, RingInfo)> {
        let mapping = udata.share(self.memory.clone())?;
        let info = RingInfo {
            mmap_offset: mapping.offset(),
            mmap_size: self.memory.size() as u32,
            slots_offset: size_of::<Header>() as u32,
            slots: self.slots(),
            slot_size: self.slot_size as u32,
        };
        Ok((mapping, info))
    }

    #[inline]
    fn word(&self, word: Word) -> &Atomic<u32> {
        // SAFETY: Each `Word` is the offset of an aligned `u32` in the header, which lives as long
        // as `self`. The kernel accesses those words only through this function.
        unsafe { Atomic::from_ptr(self.memory.as_ptr().add(word as usize).cast()) }
    }

    /// Reads a word of the header, before any later access.
    #[inline]
    pub fn load(&self, word: Word) -> u32 {
        self.word(word).load(Acquire)
    }

    /// Writes a word of the header, after any earlier access.
    #[inline]
    pub fn store(&self, word: Word, value: u32) {
        self.word(word).store(value, Release);
    }

    /// Tells user space where the entries have moved to.
    pub fn set_successor(&self, successor: &RingInfo) {
        let header = self.memory.as_ptr().cast::<Header>();
        // SAFETY: The allocation starts with a header, and `RingInfo` has no padding.
        unsafe { (&raw mut (*header).successor).write_volatile(*successor) };
    }

    /// Returns the address of `length` bytes at `offset` in a slot, if they are whole words in it.
    #[inline]
    fn locate(&self, index: u32, offset: usize, length: usize) -> Result<*mut u64> {
        if (offset | length) % 8 != 0 || offset.saturating_add(length) > self.slot_size {
            return Err(EINVAL);
        }
        let slot = ((index & self.mask) as usize).wrapping_mul(self.slot_size);
        // SAFETY: The masked index names a slot of the allocation, and `offset` is within that.
        Ok(unsafe {
            self.memory
                .as_ptr()
                .add(size_of::<Header>())
                .add(slot)
                .add(offset)
        }
        .cast())
    }

    /// Fills `values` from `offset` in entry `index`, reading each byte once.
    ///
    /// Fails if they do not lie within the slot.
    #[inline]
    pub fn read_slice<T: FromBytes>(&self, index: u32, offset: usize, values: &mut [T]) -> Result {
        let from = self.locate(index, offset, size_of_val(values))?;
        let to = values.as_mut_ptr().cast::<u64>();
        for word in 0..size_of_val(values) / 8 {
            // SAFETY: `locate` vouches for these aligned words of the ring. `values` is as long,
            // and any bits are a valid `T`.
            unsafe { to.add(word).write_unaligned(from.add(word).read_volatile()) };
        }
        Ok(())
    }

    /// Returns a copy of the value at `offset` in entry `index`.
    #[inline]
    pub fn read<T: FromBytes>(&self, index: u32, offset: usize) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read_slice(index, offset, core::slice::from_mut(&mut value))?;
        Ok(value)
    }

    /// Copies `values` to `offset` in entry `index`. Fails if they do not lie within the slot.
    #[inline]
    pub fn write<T: Immutable + IntoBytes>(
        &self,
        index: u32,
        offset: usize,
        values: &[T],
    ) -> Result {
        let to = self.locate(index, offset, size_of_val(values))?;
        let from = values.as_ptr().cast::<u64>();
        for word in 0..size_of_val(values) / 8 {
            // SAFETY: `locate` vouches for these aligned words of the ring. `values` is as long,
            // and has no padding.
            unsafe { to.add(word).write_volatile(from.add(word).read_unaligned()) };
        }
        Ok(())
    }

    /// Copies the entries from `first` up to `end` to the same indices of `new_ring`. Fails if its
    /// slots are too small.
    pub fn copy_to(&self, new_ring: &Self, first: u32, end: u32) -> Result {
        let count = end.wrapping_sub(first);
        for index in (0..count).map(|step| first.wrapping_add(step)) {
            for offset in (0..self.slot_size).step_by(8) {
                new_ring.write(index, offset, &[self.read::<u64>(index, offset)?])?;
            }
        }
        Ok(())
    }
}
