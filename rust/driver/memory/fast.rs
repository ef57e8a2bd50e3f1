// SPDX-License-Identifier: GPL-2.0

//! A kernel client's region for fast registration.

use super::{
    keys::index,
    Fault,
    Grant,
    Origin,
    Request,
    Target, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use metaroce_abstractions::{
    new_bh_lock, new_irq_lock,
    rdma::{
        Access,
        FastRegistration,
        Pages, //
    },
    sync::{
        BhLock,
        IrqLock, //
    },
};
use metaroce_transport::Location;

#[pin_data]
pub(super) struct FastRegion {
    #[pin]
    current: BhLock<Current>,
    /// The pages of the next registration. A client may list them while the last is still valid,
    /// and a peer that holds the old key must not reach them. Nests inside `current`.
    #[pin]
    pub(super) next: IrqLock<Pages>,
}

struct Current {
    grant: Option<Grant>,
    pages: Pages,
}

impl FastRegion {
    pub(super) fn new(max_pages: usize) -> Result<Arc<Self>> {
        let current = Current {
            grant: None,
            pages: Pages::with_capacity(max_pages)?,
        };
        let next = Pages::with_capacity(max_pages)?;
        let region = pin_init!(Self {
            current <- new_bh_lock!(current, "FastRegion::current"),
            next <- new_irq_lock!(next, "FastRegion::next"),
        });
        Arc::pin_init(region, GFP_KERNEL)
    }

    pub(super) fn access<R>(
        &self,
        request: &Request,
        action: impl FnOnce(Target<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let current = self.current.lock();
        let offset = current.grant.as_ref().ok_or(Fault::Key)?.admit(request)?;
        action(Target {
            span: current
                .pages
                .span(offset, request.length)
                .ok_or(Fault::Range)?,
            location: Location {
                space: index(request.key).into(),
                address: offset,
            },
        })
    }

    pub(super) fn register(&self, registration: &FastRegistration) -> Result<(), Fault> {
        let &FastRegistration {
            key,
            access,
            iova,
            length,
        } = registration;
        let grant = Grant::new(
            key,
            access,
            iova,
            length,
            access.contains(Access::LOCAL_WRITE),
        )?;
        let mut current = self.current.lock();
        if current.grant.is_some() {
            return Err(Fault::Key);
        }
        current
            .pages
            .copy_from(&self.next.lock())
            .map_err(|_| Fault::Range)?;
        current.grant = Some(grant);
        Ok(())
    }

    pub(super) fn invalidate(&self, key: u32, origin: Origin) -> Result<(), Fault> {
        const REMOTE: Access = Access::REMOTE_READ
            .union(Access::REMOTE_WRITE)
            .union(Access::REMOTE_ATOMIC);

        let mut current = self.current.lock();
        match (current.grant, origin) {
            // Any key: the owner may have advanced it, or the peer invalidated it already.
            (_, Origin::Local) => {}
            (Some(grant), Origin::Remote)
                if grant.key == key && grant.access.intersects(REMOTE) => {}
            (_, Origin::Remote) => return Err(Fault::Key),
        }
        current.grant = None;
        Ok(())
    }
}
