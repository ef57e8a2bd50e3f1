// SPDX-License-Identifier: GPL-2.0

//! What the planes of one network namespace share for sending.

use super::{
    demux::Demux,
    pages::Pages,
    routes::Routes, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use metaroce_abstractions::{
    net::Namespace,
    new_bh_lock,
    percpu::PerCpu,
    sync::BhLock, //
};

/// What a CPU keeps at hand for sending.
pub(super) struct Cache {
    pub(super) pages: Pages,
    pub(super) routes: Routes,
}

/// A namespace that has planes. It must be dropped in process context.
pub(super) struct Network {
    pub(super) namespace: Namespace,
    pub(super) demux: Arc<Demux>,
    pub(super) caches: PerCpu<BhLock<Cache>>,
}

impl Network {
    pub(super) fn new(namespace: Namespace) -> Result<Arc<Self>> {
        let caches = PerCpu::new(|| {
            let cache = Cache {
                pages: Pages::new()?,
                routes: Routes::new()?,
            };
            Ok(new_bh_lock!(cache, "Network::caches"))
        })?;
        let network = Self {
            demux: Demux::new(namespace.clone())?,
            namespace,
            caches,
        };
        Ok(Arc::new(network, GFP_KERNEL)?)
    }
}
