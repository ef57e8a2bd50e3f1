// SPDX-License-Identifier: GPL-2.0

//! The keys of a protection domain, and every access through them.
//!
//! A key is a random 24-bit index above a byte that starts out random too, but that belongs to the
//! owner of a window or of a fast registration. Local and remote keys are the same.
//!
//! Apart from [`Reservation`], all of this works in atomic context, though not with interrupts off.

use super::{
    fast,
    user::UserRegion,
    window::WindowState,
    Fault,
    Origin,
    Paging,
    Request,
    Target, //
};
use crate::{memory::Pd, queue::List};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use metaroce_abstractions::{
    random,
    rdma::{
        Access,
        FastRegion,
        KernelRequest,
        Remote,
        Sge,
        Span,
        DMA_KEY, //
    },
    sync::{
        CountedGuard,
        RcuCell,
        RcuTable,
        ReadGuard, //
    },
    uapi,
};
use metaroce_transport::Location;

const INDEX_SHIFT: u32 = 8;

pub(super) fn index(key: u32) -> u32 {
    key >> INDEX_SHIFT
}

/// Returns `key` with the lowest byte of `other`.
pub(super) fn with_owner_byte(key: u32, other: u32) -> u32 {
    key & !0xff | other & 0xff
}

/// What an index names.
pub(super) enum Entry {
    /// Reregistration replaces the region.
    User(RcuCell<UserRegion, CountedGuard>),
    Fast(Arc<FastRegion>),
    Window(Arc<WindowState>),
}

/// An index in a domain's table. Dropping it sleeps until nothing is accessed through it.
pub(super) struct Reservation {
    pd: Arc<Pd>,
    key: u32,
}

impl Reservation {
    /// Reserves a random key.
    pub(super) fn new(pd: &Arc<Pd>) -> Result<Self> {
        loop {
            let key = random::u32();
            // Programs use all zeroes and all ones to mean no key.
            if index(key) == 0 || index(key) == index(u32::MAX) {
                continue;
            }
            // The quotas keep the table at most one part in 32 full.
            match Self::with_key(pd, key) {
                Err(error) if error == EBUSY => continue,
                result => return result,
            }
        }
    }

    /// Reserves `key`, or fails with `EBUSY`.
    pub(super) fn with_key(pd: &Arc<Pd>, key: u32) -> Result<Self> {
        pd.keys.table.reserve(index(key))?;
        Ok(Self {
            pd: pd.clone(),
            key,
        })
    }

    pub(super) fn key(&self) -> u32 {
        self.key
    }

    pub(super) fn pd(&self) -> &Pd {
        &self.pd
    }

    /// Makes the key name `entry`.
    pub(super) fn publish(&self, entry: Entry) -> Result<Arc<Entry>> {
        let entry = Arc::new(entry, GFP_KERNEL_ACCOUNT)?;
        self.pd.keys.table.publish(index(self.key), entry.clone())?;
        Ok(entry)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        drop(self.pd.keys.table.remove(index(self.key)));
    }
}

#[pin_data]
pub(crate) struct Keys {
    #[pin]
    table: RcuTable<Entry, CountedGuard>,
}

impl Keys {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { table <- RcuTable::new() })
    }

    /// Returns the program's region that has the index of `key`. Dropping that may sleep.
    pub(super) fn region(&self, key: u32) -> Option<Arc<UserRegion>> {
        let rcu = CountedGuard::lock();
        match &*self.table.get(index(key), &rcu)? {
            Entry::User(region) => region.get(&rcu).map(Arc::from),
            _ => None,
        }
    }

    /// Checks `request`, and has `action` carry it out while the key cannot be revoked.
    #[inline]
    fn access<R>(
        &self,
        request: Request<'_>,
        action: impl FnOnce(Target<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let rcu = CountedGuard::lock();
        match &*self.table.get(index(request.key), &rcu).ok_or(Fault::Key)? {
            Entry::User(region) => {
                let region = region.get(&rcu).ok_or(Fault::Key)?;
                region.access(region.grant.admit(&request)?, &request, action)
            }
            Entry::Fast(region) => fast::access(region, &request, action),
            Entry::Window(window) => window.access(&request, action),
        }
    }

    /// Calls `action` for each part of `list` that holds some of `length` bytes from `offset` on,
    /// with that part's place among those bytes.
    #[inline]
    fn walk(
        &self,
        (list, offset): (List<'_>, u32),
        length: usize,
        how: (Access, Paging<'_>),
        mut action: impl FnMut(Span<'_>, Range<usize>) -> Option<()>,
    ) -> Result<(), Fault> {
        let mut done = 0;
        while done < length {
            let at = offset.checked_add(done as u32).ok_or(Fault::Range)?;
            let end = self.with_local((list, at), length - done, how, |span| {
                let end = done + span.length();
                action(span, done..end).and(Some(end))
            })?;
            done = end.ok_or(Fault::Range)?;
        }
        Ok(())
    }

    /// Calls `action` on `most` bytes of `list` from `offset` on, or fewer if their SGE ends.
    #[inline]
    pub(crate) fn with_local<R>(
        &self,
        (list, offset): (List<'_>, u32),
        most: usize,
        how: (Access, Paging<'_>),
        action: impl FnOnce(Span<'_>) -> R,
    ) -> Result<R, Fault> {
        match list {
            List::Program(sges) => self.with_sges((sges, offset), most, how, action),
            List::Kernel(request) => self.with_kernel((request, offset), most, how.0, action),
        }
    }

    /// Kept out of line, so that programs do not pay for it.
    #[inline(never)]
    fn with_kernel<R>(
        &self,
        (request, offset): (&KernelRequest, u32),
        most: usize,
        access: Access,
        action: impl FnOnce(Span<'_>) -> R,
    ) -> Result<R, Fault> {
        match request.part(offset).ok_or(Fault::Range)? {
            Sge { lkey: DMA_KEY, .. } => request.with_dma(offset, most, action).ok_or(Fault::Range),
            part => self.with_sges((&[part], 0), most, (access, Paging::Shorten), action),
        }
    }

    #[inline]
    fn with_sges<R>(
        &self,
        (list, mut offset): (&[Sge], u32),
        most: usize,
        (access, paging): (Access, Paging<'_>),
        action: impl FnOnce(Span<'_>) -> R,
    ) -> Result<R, Fault> {
        for sge in list {
            match offset.checked_sub(sge.length) {
                Some(beyond) => offset = beyond,
                None => {
                    let request = Request {
                        key: sge.lkey,
                        address: sge.addr.checked_add(offset.into()).ok_or(Fault::Range)?,
                        length: most.min((sge.length - offset) as usize),
                        access,
                        qp: None,
                        paging,
                    };
                    return self.access(request, |target| Ok(action(target.span)));
                }
            }
        }
        Err(Fault::Range)
    }

    /// Calls `action` on the `length` bytes at `remote`, if the peer of `qp` has `access`.
    #[inline]
    pub(crate) fn with_remote<R>(
        &self,
        (remote, qp): (Remote, u32),
        length: usize,
        how: (Access, Paging<'_>),
        action: impl FnOnce(Span<'_>) -> R,
    ) -> Result<R, Fault> {
        let request = Request::remote(remote, length, how, qp);
        self.access(request, |target| Ok(action(target.span)))
    }

    /// Checks that all of a work request's list may be read, and if `writable` written.
    pub(crate) fn check_list(&self, list: List<'_>, writable: bool) -> Result<(), Fault> {
        let access = if writable {
            Access::LOCAL_WRITE
        } else {
            Access::NONE
        };
        let sges = match list {
            List::Program(sges) => sges,
            List::Kernel(request) => {
                let (length, how) = (request.length() as usize, (access, Paging::Shorten));
                return self.walk((list, 0), length, how, |_, _| Some(()));
            }
        };
        sges.iter()
            .filter(|sge| sge.length > 0)
            .try_for_each(|sge| {
                let (key, address, length) = (sge.lkey, sge.addr, sge.length as usize);
                self.access(
                    Request {
                        key,
                        address,
                        length,
                        access,
                        qp: None,
                        paging: Paging::Ignore,
                    },
                    |_| Ok(()),
                )
            })
    }

    /// Fills `buffer` from a work request's list, starting that many bytes into it.
    pub(crate) fn gather(
        &self,
        from: (List<'_>, u32),
        buffer: &mut [u8],
        paging: Paging<'_>,
    ) -> Result<(), Fault> {
        self.walk(from, buffer.len(), (Access::NONE, paging), |span, part| {
            span.read(buffer.get_mut(part)?)
        })
    }

    /// Places `data` in a work request's list, starting that many bytes into it.
    pub(crate) fn scatter(
        &self,
        to: (List<'_>, u32),
        data: &[u8],
        paging: Paging<'_>,
    ) -> Result<(), Fault> {
        self.walk(
            to,
            data.len(),
            (Access::LOCAL_WRITE, paging),
            |span, part| span.write(data.get(part)?),
        )
    }

    /// Checks that the peer of `qp` has the rights `access` to `length` bytes at `remote`.
    pub(crate) fn check(
        &self,
        remote: Remote,
        length: u64,
        access: Access,
        qp: u32,
    ) -> Result<Location, Fault> {
        let length = usize::try_from(length).map_err(|_| Fault::Range)?;
        let request = Request::remote(remote, length, (access, Paging::Ignore), qp);
        self.access(request, |target| Ok(target.location))
    }

    /// Serves a peer's write.
    pub(crate) fn write(
        &self,
        to: (Remote, u32),
        data: &[u8],
        paging: Paging<'_>,
    ) -> Result<(), Fault> {
        self.with_remote(to, data.len(), (Access::REMOTE_WRITE, paging), |span| {
            span.write(data)
        })?
        .ok_or(Fault::Range)
    }

    /// Serves a peer's atomic, and returns the word's old value. `change` may be called again.
    pub(crate) fn atomic(
        &self,
        (remote, qp): (Remote, u32),
        paging: Paging<'_>,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        let how = (Access::REMOTE_ATOMIC, paging);
        let request = Request::remote(remote, size_of::<u64>(), how, qp);
        self.access(request, |target| {
            target.span.update(change).ok_or(Fault::Alignment)
        })
    }

    /// Invalidates a window of type 2, or for a peer a fast registration.
    pub(crate) fn invalidate(&self, key: u32, origin: Origin, qp: u32) -> Result<(), Fault> {
        let rcu = CountedGuard::lock();
        match self.table.get(index(key), &rcu).as_deref() {
            Some(Entry::Fast(region)) if origin == Origin::Remote => fast::invalidate(region, key),
            Some(Entry::Window(window)) => window.invalidate(key, origin, qp, &rcu),
            _ => Err(Fault::Key),
        }
    }

    /// Binds the window that has the index of `key`, on behalf of `qp`.
    pub(crate) fn bind(&self, key: u32, bind: &uapi::metaroce_bind, qp: u32) -> Result<(), Fault> {
        let rcu = CountedGuard::lock();
        let (window, region) = (
            self.table.get(index(key), &rcu),
            self.table.get(index(bind.mr_lkey), &rcu),
        );
        let region = match region.as_deref() {
            Some(Entry::User(region)) => region.get(&rcu),
            _ => None,
        };
        match window.as_deref() {
            Some(Entry::Window(window)) => {
                window.bind(with_owner_byte(key, bind.new_rkey), region, bind, qp, &rcu)
            }
            _ => Err(Fault::Key),
        }
    }
}

impl<'a> Request<'a> {
    fn remote(
        remote: Remote,
        length: usize,
        (access, paging): (Access, Paging<'a>),
        qp: u32,
    ) -> Self {
        Self {
            key: remote.rkey,
            address: remote.addr,
            length,
            access,
            qp: Some(qp),
            paging,
        }
    }
}
