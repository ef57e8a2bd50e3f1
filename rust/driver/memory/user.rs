// SPDX-License-Identifier: GPL-2.0

//! A region of a program's memory.

use super::{
    on_demand::OnDemand,
    Fault,
    Grant,
    Paging,
    Pd,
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
    Advice,
    PinnedMemory,
    Sge,
    UserMemory, //
};
use metaroce_transport::Location;

/// The window count of a region to which no more windows may be bound.
const RETIRED: u32 = u32::MAX;

#[derive(Clone)]
enum Memory {
    Pinned(Arc<PinnedMemory>),
    OnDemand(Arc<OnDemand>),
}

/// Never changes: reregistration makes another. The last reference is dropped in process context.
pub(super) struct UserRegion {
    pub(super) grant: Grant,
    memory: Memory,
    /// The program's address of the first byte.
    start: u64,
    /// The address that the program asked for, which a zero-based grant does not keep.
    iova: u64,
    /// How many windows are bound to it, or [`RETIRED`].
    windows: Atomic<u32>,
}

impl UserRegion {
    /// Pins `memory`, unless it is to be paged on demand.
    pub(super) fn new(
        (pd, key): (&Pd, u32),
        memory: &UserMemory<'_>,
        access: Access,
    ) -> Result<Arc<Self>> {
        let backing = if access.contains(Access::ON_DEMAND) {
            Memory::OnDemand(OnDemand::new(memory, &pd.paging)?)
        } else {
            let pinned = memory.pin(access.is_writable())?;
            Memory::Pinned(Arc::new(pinned, GFP_KERNEL_ACCOUNT)?)
        };
        Self::over(key, backing, memory.start, memory.iova, access)
    }

    /// Returns the same memory with other rights. It stays pinned, or on demand.
    pub(super) fn with_access(&self, access: Access) -> Result<Arc<Self>> {
        match (&self.memory, access.contains(Access::ON_DEMAND)) {
            (Memory::Pinned(_), true) | (Memory::OnDemand(_), false) => return Err(EINVAL),
            (Memory::Pinned(pinned), _) if access.is_writable() && !pinned.is_writable() => {
                return Err(EACCES);
            }
            _ => {}
        }
        Self::over(
            self.grant.key,
            self.memory.clone(),
            self.start,
            self.iova,
            access,
        )
    }

    fn over(key: u32, memory: Memory, start: u64, iova: u64, access: Access) -> Result<Arc<Self>> {
        let writable = access.contains(Access::LOCAL_WRITE);
        let length = match &memory {
            Memory::Pinned(memory) => memory.length(),
            Memory::OnDemand(memory) => memory.length(),
        };
        let grant = Grant::new(key, access, iova, length, writable).map_err(|_| EINVAL)?;
        let region = Self {
            grant,
            memory,
            start,
            iova,
            windows: Atomic::new(0),
        };
        Ok(Arc::new(region, GFP_KERNEL_ACCOUNT)?)
    }

    /// Calls `action` on the bytes of `request`, which begin at `offset`, whatever the region's own
    /// rights.
    #[inline]
    pub(super) fn access<R>(
        &self,
        offset: u64,
        request: &Request<'_>,
        action: impl FnOnce(Target<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let location = Location {
            space: 0,
            address: self.start.wrapping_add(offset),
        };
        match &self.memory {
            Memory::Pinned(memory) => {
                let span = memory.span(offset, request.length).ok_or(Fault::Range)?;
                action(Target { span, location })
            }
            Memory::OnDemand(memory) => memory.access(offset, *request, move |span| {
                action(Target { span, location })
            }),
        }
    }

    /// Serves `ibv_advise_mr(3)`, with the errors that it lists.
    pub(super) fn prefetch(&self, range: &Sge, advice: Advice, wait: bool) -> Result {
        let request = Request {
            key: range.lkey,
            address: range.addr,
            length: range.length as usize,
            access: match advice {
                Advice::Write => Access::LOCAL_WRITE,
                Advice::Read | Advice::NoFault => Access::NONE,
            },
            qp: None,
            paging: Paging::Ignore,
        };
        let offset = self.grant.admit(&request).map_err(|fault| match fault {
            Fault::Rights => EPERM,
            _ => EFAULT,
        })?;
        match &self.memory {
            Memory::Pinned(_) => Err(EINVAL),
            Memory::OnDemand(_) if range.length == 0 => Ok(()),
            Memory::OnDemand(memory) => memory.prefetch(offset, request.length, advice, wait),
        }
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
