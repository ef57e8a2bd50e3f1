// SPDX-License-Identifier: GPL-2.0

//! The variable part of a work request, copied out of its ring.

use kernel::{alloc::AllocError, prelude::*};
use metaroce_abstractions::{
    alloc::Account,
    rdma::{KernelRequest, Sge},
    ring::Ring,
};

/// The number of entries that need no allocation, which is also room for 64 inline bytes.
const EMBEDDED: usize = 4;

enum Storage {
    Embedded([Sge; EMBEDDED]),
    Allocated(KVec<Sge>),
    Kernel(KernelRequest),
}

/// The ranges of a request, whose keys have not been checked.
#[derive(Clone, Copy)]
pub(crate) enum List<'a> {
    Program(&'a [Sge]),
    /// Only the request itself can follow their DMA addresses.
    Kernel(&'a KernelRequest),
}

/// The local side of a request: a list of ranges, or the bytes themselves.
pub(crate) struct Data {
    storage: Storage,
    /// The number of entries in use.
    count: u16,
    /// If not zero, the entries are only room for this many bytes.
    inline_length: u16,
}

impl Default for Data {
    #[inline]
    fn default() -> Self {
        Self {
            storage: Storage::Embedded(Default::default()),
            count: 0,
            inline_length: 0,
        }
    }
}

impl From<KernelRequest> for Data {
    fn from(request: KernelRequest) -> Self {
        Self {
            storage: Storage::Kernel(request),
            count: 0,
            inline_length: 0,
        }
    }
}

impl Data {
    /// Copies a list of `count` ranges from `offset` in entry `index`, whose slot has room for it.
    #[inline(always)]
    pub(super) fn read_list(
        &mut self,
        (ring, index, offset): (&Ring, u32, usize),
        count: u16,
        account: &Account,
    ) -> Result<(), AllocError> {
        if usize::from(count) > EMBEDDED {
            self.storage = Self::allocate(count, account)?;
        }
        let room = match &mut self.storage {
            Storage::Embedded(entries) => entries.get_mut(..count.into()).unwrap_or_default(),
            Storage::Allocated(entries) => entries,
            Storage::Kernel(_) => &mut [],
        };
        self.count = ring.read_slice(index, offset, room).map_or(0, |()| count);
        Ok(())
    }

    /// Like [`Self::read_list`], for `length` inline bytes.
    #[inline]
    pub(super) fn read_inline(
        &mut self,
        place: (&Ring, u32, usize),
        length: u16,
        account: &Account,
    ) -> Result<(), AllocError> {
        self.inline_length = length;
        self.read_list(place, length.div_ceil(size_of::<Sge>() as u16), account)
    }

    #[cold]
    fn allocate(count: u16, account: &Account) -> Result<Storage, AllocError> {
        account
            .charge(|flags| KVec::from_elem(Sge::default(), count.into(), flags))
            .map(Storage::Allocated)
    }

    #[inline]
    fn entries(&self) -> &[Sge] {
        match &self.storage {
            Storage::Embedded(entries) => entries.get(..self.count.into()).unwrap_or_default(),
            Storage::Allocated(entries) => entries,
            Storage::Kernel(_) => &[],
        }
    }

    /// The bytes of an inline request.
    #[inline]
    pub(crate) fn inline(&self) -> Option<&[u8]> {
        match self.inline_length {
            0 => None,
            length => self.entries().as_bytes().get(..length.into()),
        }
    }

    /// The ranges. An inline request has none.
    #[inline]
    pub(crate) fn sges(&self) -> List<'_> {
        match (&self.storage, self.inline_length) {
            (Storage::Kernel(request), _) => List::Kernel(request),
            (_, 0) => List::Program(self.entries()),
            _ => List::Program(&[]),
        }
    }

    /// The number of bytes in all.
    #[inline(always)]
    pub(super) fn length(&self) -> u64 {
        match self.sges() {
            List::Program([sge]) => sge.length.into(),
            List::Program(sges) => {
                let ranges = sges.iter().map(|sge| u64::from(sge.length));
                ranges.fold(self.inline_length.into(), u64::wrapping_add)
            }
            List::Kernel(request) => request.length(),
        }
    }
}
