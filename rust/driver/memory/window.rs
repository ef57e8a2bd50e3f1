// SPDX-License-Identifier: GPL-2.0

//! Memory windows: a peer's view of part of a region, with rights and a key of its own.

use super::{
    keys::{
        Entry,
        Reservation, //
    },
    user::UserRegion,
    Fault,
    Grant,
    Origin,
    Paging,
    Request,
    Target, //
};
use crate::{limits::Charge, memory::Pd};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};
use metaroce_abstractions::{
    new_bh_lock,
    rdma::{
        self,
        Access,
        WindowType, //
    },
    sync::{
        BhLock,
        CountedGuard, //
    },
    uapi,
};

/// The rights that a window can give.
const RIGHTS: Access = Access::REMOTE_READ
    .union(Access::REMOTE_WRITE)
    .union(Access::REMOTE_ATOMIC)
    .union(Access::ZERO_BASED);

/// Keeps its region from being deregistered.
///
/// In atomic context it is dropped under a [`CountedGuard`]. Deregistration, which it has held up
/// until then, waits for that, and so this is never the region's last reference.
struct Binding {
    grant: Grant,
    region: Arc<UserRegion>,
    /// Where the window starts in the region.
    offset: u64,
    /// The queue pair that bound it.
    qp: u32,
}

impl Binding {
    fn new(
        key: u32,
        region: ArcBorrow<'_, UserRegion>,
        bind: &uapi::metaroce_bind,
        access: Access,
        qp: u32,
    ) -> Result<Self, Fault> {
        let offset = region.grant.admit(&Request {
            key: bind.mr_lkey,
            address: bind.addr,
            length: usize::try_from(bind.length).map_err(|_| Fault::Range)?,
            access: Access::WINDOW_BIND,
            qp: None,
            paging: Paging::Ignore,
        })?;
        let writable = region.grant.access.contains(Access::LOCAL_WRITE);
        let grant = Grant::new(key, access, bind.addr, bind.length, writable)?;
        region.add_window()?;
        Ok(Self {
            grant,
            region: region.into(),
            offset,
            qp,
        })
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        self.region.remove_window();
    }
}

#[pin_data]
pub(super) struct WindowState {
    kind: WindowType,
    #[pin]
    binding: BhLock<Option<Binding>>,
}

impl WindowState {
    pub(super) fn access<R>(
        &self,
        request: &Request<'_>,
        action: impl FnOnce(Target<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let qp = request.qp.ok_or(Fault::Key)?;
        let binding = self.binding.lock();
        let binding = binding.as_ref().ok_or(Fault::Key)?;
        if self.kind == WindowType::Two && binding.qp != qp {
            return Err(Fault::Key);
        }
        let offset = binding.offset.saturating_add(binding.grant.admit(request)?);
        binding.region.access(offset, request, action)
    }

    /// Binds the window under the new `key`. One of type 1 is unbound by a length of zero.
    pub(super) fn bind(
        &self,
        key: u32,
        region: Option<ArcBorrow<'_, UserRegion>>,
        bind: &uapi::metaroce_bind,
        qp: u32,
        _rcu: &CountedGuard,
    ) -> Result<(), Fault> {
        // Programs pass a region's flags here, of which the local ones mean nothing.
        let access = Access::from_bits(bind.access & RIGHTS.bits()).ok_or(Fault::Rights)?;
        let mut binding = self.binding.lock();
        *binding = match self.kind {
            WindowType::One if bind.length == 0 => None,
            WindowType::One if access.contains(Access::ZERO_BASED) => return Err(Fault::Rights),
            WindowType::Two if binding.is_some() => return Err(Fault::Key),
            WindowType::Two if bind.length == 0 => return Err(Fault::Range),
            _ => Some(Binding::new(
                key,
                region.ok_or(Fault::Key)?,
                bind,
                access,
                qp,
            )?),
        };
        Ok(())
    }

    pub(super) fn invalidate(
        &self,
        key: u32,
        origin: Origin,
        qp: u32,
        _rcu: &CountedGuard,
    ) -> Result<(), Fault> {
        let mut binding = self.binding.lock();
        let allowed = match (&*binding, origin) {
            (None, _) => origin == Origin::Local,
            (Some(bound), _) => bound.grant.key == key && bound.qp == qp,
        };
        if !allowed || self.kind != WindowType::Two {
            return Err(Fault::Key);
        }
        *binding = None;
        Ok(())
    }
}

pub(crate) struct Window {
    reservation: Reservation,
    _quota: Charge,
}

impl<D: rdma::Operations<Pd = Pd>> rdma::MemoryWindow<D> for Window {
    fn create(pd: &Arc<Pd>, kind: WindowType) -> Result<Self> {
        let _quota = pd.mw_quota.take()?;
        let state = pin_init!(WindowState {
            kind,
            binding <- new_bh_lock!(None, "WindowState::binding"),
        });
        let reservation = Reservation::new(pd)?;
        reservation.publish(Entry::Window(Arc::pin_init(state, GFP_KERNEL_ACCOUNT)?))?;
        Ok(Self {
            reservation,
            _quota,
        })
    }

    fn key(&self) -> u32 {
        self.reservation.key()
    }
}
