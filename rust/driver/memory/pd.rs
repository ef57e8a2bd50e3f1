// SPDX-License-Identifier: GPL-2.0

//! Protection domains.
//!
//! A domain has its own keys and its own address handles. What belongs to another domain cannot
//! even be named, so there is no check to forget.

use super::ah::AhTable;
use crate::{
    limits::{Charge, Quota, Quotas},
    memory::{Keys, PagingUsers},
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use metaroce_abstractions::rdma::{
    self,
    Advice,
    AhAttr,
    Sge, //
};

#[pin_data]
pub(crate) struct Pd {
    #[pin]
    pub(crate) keys: Keys,
    #[pin]
    pub(crate) addresses: AhTable,
    pub(crate) ah_quota: Quota,
    pub(crate) mr_quota: Quota,
    pub(crate) mw_quota: Quota,
    pub(crate) paging: Arc<PagingUsers>,
    _quota: Charge,
}

impl Pd {
    /// Returns the address that a program's work request names. Not with interrupts off.
    pub(crate) fn address(&self, number: u32) -> Option<AhAttr> {
        self.addresses.get(number)
    }
}

impl<D: rdma::Operations + AsRef<Quotas> + AsRef<Arc<PagingUsers>>> rdma::ProtectionDomain<D>
    for Pd
{
    fn create(device: &Arc<D>) -> Result<Arc<Self>> {
        let quotas: &Quotas = (**device).as_ref();
        let paging: &Arc<PagingUsers> = (**device).as_ref();
        let pd = try_pin_init!(Self {
            _quota: quotas.pd.take()?,
            keys <- Keys::new(),
            addresses <- AhTable::new(),
            ah_quota: quotas.ah.clone(),
            mr_quota: quotas.mr.clone(),
            mw_quota: quotas.mw.clone(),
            paging: paging.clone(),
        });
        Arc::pin_init(pd, GFP_KERNEL_ACCOUNT)
    }

    fn advise(&self, range: &Sge, advice: Advice, wait: bool) -> Result {
        let region = self.keys.region(range.lkey).ok_or(EFAULT)?;
        region.prefetch(range, advice, wait)
    }
}
