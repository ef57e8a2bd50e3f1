// SPDX-License-Identifier: GPL-2.0

//! What a kernel client's fast registration allows.

use super::{
    keys::index,
    Fault,
    Grant,
    Request,
    Target, //
};
use metaroce_abstractions::rdma::{
    Access,
    FastRegion,
    FastRegistration,
    KernelRequest, //
};
use metaroce_transport::Location;

fn grant(registration: &FastRegistration) -> Result<Grant, Fault> {
    let &FastRegistration {
        key,
        access,
        iova,
        length,
    } = registration;
    Grant::new(
        key,
        access,
        iova,
        length,
        access.contains(Access::LOCAL_WRITE),
    )
}

/// Carries out a request for a fast registration.
pub(crate) fn register(request: &KernelRequest) -> Result<(), Fault> {
    request
        .register(|registration| grant(registration).is_ok())
        .or(Err(Fault::Key))
}

pub(super) fn access<R>(
    region: &FastRegion,
    request: &Request<'_>,
    action: impl FnOnce(Target<'_>) -> Result<R, Fault>,
) -> Result<R, Fault> {
    let outcome = region.with(|registration, pages| {
        let offset = grant(registration)?.admit(request)?;
        action(Target {
            span: pages.span(offset, request.length).ok_or(Fault::Range)?,
            location: Location {
                space: index(request.key).into(),
                address: offset,
            },
        })
    });
    outcome.ok_or(Fault::Key)?
}

/// Serves a peer's send with invalidate.
pub(super) fn invalidate(region: &FastRegion, key: u32) -> Result<(), Fault> {
    const REMOTE: Access = Access::REMOTE_READ
        .union(Access::REMOTE_WRITE)
        .union(Access::REMOTE_ATOMIC);

    region
        .invalidate_if(|valid| valid.key == key && valid.access.intersects(REMOTE))
        .then_some(())
        .ok_or(Fault::Key)
}
