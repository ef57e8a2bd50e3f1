// SPDX-License-Identifier: GPL-2.0

//! Protection domains and what belongs to them: regions, windows, their keys, and address handles.
//!
//! Nothing keeps a region's memory between batches. Each access looks its key up, checks rights and
//! range, and copies, all under one guard that whoever revokes the key waits for:
//!
//! | Key               | Guard        | Revoked by                                      |
//! |-------------------|--------------|-------------------------------------------------|
//! | Program's region  | Counted RCU  | Deregistration, which may sleep for its readers |
//! | Fast registration | Its own lock | Invalidation, which may run in a softirq        |
//! | Window            | Its own lock | Invalidation or binding, likewise               |
//! | DMA key           | Its queue's  | The completion of the kernel client's request   |
//!
//! So the common case writes to no shared cache line. The locks nest inside a queue pair's and
//! outside a CPU's cache, and no two keys' are held at once. An access to an on-demand region also
//! holds the lock of its page table, which whoever takes a page away waits for.

mod ah;
mod fast;
mod faults;
mod keys;
mod on_demand;
mod paging_queues;
mod pd;
mod region;
mod user;
mod window;

pub(crate) use self::{
    ah::Ah,
    fast::register,
    faults::{
        PageFault,
        PageFaults,
        Paging, //
    },
    keys::Keys,
    paging_queues::PagingUsers,
    pd::Pd,
    region::Region,
    window::Window, //
};

use metaroce_abstractions::rdma::{
    Access,
    Span, //
};
use metaroce_transport::Location;

/// Why an access was refused.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Fault {
    /// The key names nothing that is valid here.
    Key,
    /// The key does not allow it.
    Rights,
    /// Some of the bytes lie outside the region or the list.
    Range,
    /// The target of an atomic is not an aligned word.
    Alignment,
    /// An on-demand page is missing.
    NotPresent,
    /// An on-demand page could not be fetched.
    Unmapped,
}

impl From<Fault> for metaroce_transport::Fault {
    #[inline]
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::NotPresent => Self::NotPresent,
            _ => Self::Denied,
        }
    }
}

/// Who asks for a key to be invalidated.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Origin {
    /// A local work request.
    Local,
    /// The peer's send with invalidate.
    Remote,
}

/// An access to be checked.
#[derive(Clone, Copy)]
struct Request<'a> {
    key: u32,
    address: u64,
    length: usize,
    /// The rights that it needs.
    access: Access,
    /// The queue pair through which a peer asks, or `None` for a local work request.
    qp: Option<u32>,
    paging: Paging<'a>,
}

/// What an access that was allowed may touch.
struct Target<'a> {
    span: Span<'a>,
    location: Location,
}

/// What a valid key allows.
#[derive(Clone, Copy)]
struct Grant {
    key: u32,
    access: Access,
    iova: u64,
    length: u64,
}

impl Grant {
    /// Checks that only writable memory grants remote writes, and that the range does not wrap.
    fn new(
        key: u32,
        access: Access,
        iova: u64,
        length: u64,
        writable: bool,
    ) -> Result<Self, Fault> {
        if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC) && !writable {
            return Err(Fault::Rights);
        }
        let iova = if access.contains(Access::ZERO_BASED) {
            0
        } else {
            iova
        };
        iova.checked_add(length.saturating_sub(1))
            .ok_or(Fault::Range)?;
        Ok(Self {
            key,
            access,
            iova,
            length,
        })
    }

    /// Returns the offset of the first byte of `request`, if it is allowed.
    #[inline]
    fn admit(&self, request: &Request<'_>) -> Result<u64, Fault> {
        if request.key != self.key {
            return Err(Fault::Key);
        }
        if !self.access.contains(request.access) {
            return Err(Fault::Rights);
        }
        // A flush of the whole region names no range.
        if request.length == 0 && request.access == Access::FLUSH_GLOBAL {
            return Ok(0);
        }
        self.offset(request.address, request.length as u64)
    }

    /// Returns the offset of `address`, if `length` bytes from there on are all inside.
    #[inline]
    fn offset(&self, address: u64, length: u64) -> Result<u64, Fault> {
        let offset = address.checked_sub(self.iova).ok_or(Fault::Range)?;
        let room = self.length.checked_sub(offset).ok_or(Fault::Range)?;
        (length <= room).then_some(offset).ok_or(Fault::Range)
    }
}
