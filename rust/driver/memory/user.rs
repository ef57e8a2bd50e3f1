// SPDX-License-Identifier: GPL-2.0

//! A region of a program's memory.

use super::{
    Fault,
    Grant,
    Request,
    Target, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed,
            Release, //
        },
        Arc,
    },
};
use metaroce_abstractions::rdma::{
    Access,
    PinnedMemory,
    UserMemory, //
};
use metaroce_transport::Location;

/// The window count of a region to which no more windows may be bound.
const RETIRED: u32 = u32::MAX;

/// Never changes: reregistration makes another. The last reference is dropped in process context.
pub(super) struct UserRegion {
    pub(super) grant: Grant,
    memory: Arc<PinnedMemory>,
    /// The program's address of the first byte.
    start: u64,
    /// The address that the program asked for, which a zero-based grant does not keep.
    iova: u64,
    /// How many windows are bound to it, or [`RETIRED`].
    windows: Atomic<u32>,
}

impl UserRegion {
    /// Pins `memory`.
    pub(super) fn new(key: u32, memory: &UserMemory<'_>, access: Access) -> Result<Arc<Self>> {
        let pinned = Arc::new(memory.pin(access.is_writable())?, GFP_KERNEL_ACCOUNT)?;
        Self::over(key, pinned, memory.start, memory.iova, access)
    }

    /// Returns the same memory with other rights.
    pub(super) fn with_access(&self, access: Access) -> Result<Arc<Self>> {
        if access.is_writable() && !self.memory.is_writable() {
            return Err(EACCES);
        }
        Self::over(
            self.grant.key,
            self.memory.clone(),
            self.start,
            self.iova,
            access,
        )
    }

    fn over(
        key: u32,
        memory: Arc<PinnedMemory>,
        start: u64,
        iova: u64,
        access: Access,
    ) -> Result<Arc<Self>> {
        let writable = access.contains(Access::LOCAL_WRITE);
        let grant = Grant::new(key, access, iova, memory.length(), writable).map_err(|_| EINVAL)?;
        let region = Self {
            grant,
            memory,
            start,
            iova,
            windows: Atomic::new(0),
        };
        Ok(Arc::new(region, GFP_KERNEL_ACCOUNT)?)
    }

    #[inline]
    pub(super) fn resolve(&self, request: &Request) -> Result<Target<'_>, Fault> {
        self.target(self.grant.admit(request)?, request.length)
    }

    /// Returns `length` bytes from `offset` on, whatever the region's own rights.
    #[inline]
    pub(super) fn target(&self, offset: u64, length: usize) -> Result<Target<'_>, Fault> {
        Ok(Target {
            span: self.memory.span(offset, length).ok_or(Fault::Range)?,
            location: Location {
                space: 0,
                address: self.start.wrapping_add(offset),
            },
        })
    }

    /// Counts one more window, unless the region is retired.
    pub(super) fn add_window(&self) -> Result<(), Fault> {
        let mut count = self.windows.load(Relaxed);
        while let Err(now) =
            self.windows
                .cmpxchg(count, count.checked_add(1).ok_or(Fault::Key)?, Full)
        {
            count = now;
        }
        Ok(())
    }

    pub(super) fn remove_window(&self) {
        self.windows.fetch_sub(1, Release);
    }

    /// Refuses further windows, or fails with `EBUSY` if any is bound.
    pub(super) fn retire(&self) -> Result {
        self.windows
            .cmpxchg(0, RETIRED, Full)
            .map(drop)
            .map_err(|_| EBUSY)
    }
}
