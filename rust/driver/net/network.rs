// SPDX-License-Identifier: GPL-2.0

//! What the interfaces of one network namespace share for sending.

use super::{
    demux::Demux,
    pages::Pages,
    routes::Routes,
    Flow, //
};
use kernel::{
    prelude::*,
    sync::{
        rcu,
        Arc,
        ArcBorrow, //
    }, //
};
use metaroce_abstractions::{
    net::{Namespace, SendBuffer},
    new_bh_lock,
    percpu::PerCpu,
    shrinker::{
        Shrink,
        Shrinker, //
    },
    sync::{
        BhGuard,
        BhLock,
        RcuTable, //
    }, //
};

/// The destinations whose queued bytes can be counted apart.
const SEND_BUFFERS: usize = 61;

/// What a CPU keeps at hand for sending.
pub(super) struct Cache {
    pub(super) pages: Pages,
    pub(super) routes: Routes,
}

/// The caches of all CPUs.
pub(super) struct Caches(PerCpu<BhLock<Cache>>);

impl Caches {
    fn new() -> Result<Self> {
        let cache = || {
            let (pages, routes) = (Pages::new()?, Routes::new()?);
            Ok(new_bh_lock!(Cache { pages, routes }, "Caches"))
        };
        PerCpu::new(cache).map(Self)
    }

    /// Locks the cache of the CPU that the caller is running on.
    #[inline]
    pub(super) fn local(&self) -> BhGuard<'_, Cache> {
        self.0.local().lock()
    }
}

/// The objects are pages, so that reclaim weighs these caches as it does the page cache.
impl Shrink for Caches {
    fn count(&self) -> usize {
        self.0.iter().map(|cache| cache.lock().pages.count()).sum()
    }

    fn shrink(&self, wanted: usize) -> usize {
        self.0.iter().fold(0, |freed, cache| {
            freed + cache.lock().pages.shrink(wanted.saturating_sub(freed))
        })
    }
}

/// A namespace that has interfaces. It must be dropped in process context.
pub(super) struct Network {
    pub(super) namespace: Namespace,
    /// Its [cookie](Namespace::cookie), by which an address names it without keeping it.
    pub(super) netns: u64,
    pub(super) demux: Arc<Demux>,
    pub(super) caches: Shrinker<Caches>,
    send_buffers: KVec<SendBuffer>,
}

impl Network {
    pub(super) fn new(namespace: Namespace) -> Result<Arc<Self>> {
        let mut send_buffers = KVec::new();
        for _ in 0..SEND_BUFFERS {
            send_buffers.push(SendBuffer::new(&namespace)?, GFP_KERNEL)?;
        }
        let network = Self {
            send_buffers,
            netns: namespace.cookie(),
            demux: Demux::new(namespace.clone())?,
            namespace,
            caches: Shrinker::register(c"metaroce-packets", Caches::new()?)?,
        };
        Ok(Arc::new(network, GFP_KERNEL)?)
    }

    /// What counts the queued bytes of `flow`, and of others to its destination.
    #[inline]
    pub(super) fn send_buffer(&self, flow: &Flow) -> Option<&SendBuffer> {
        let hash = (flow.destination.to_bits() as u32).wrapping_add(flow.ifindex.wrapping_mul(17));
        self.send_buffers.get(hash as usize % SEND_BUFFERS)
    }
}

/// Every [`Network`], as the data path finds them.
#[pin_data]
pub(super) struct Networks {
    /// By the low half of the cookie.
    #[pin]
    table: RcuTable<Network>,
}

impl Networks {
    pub(super) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(pin_init!(Self { table <- RcuTable::new() }), GFP_KERNEL)
    }

    pub(super) fn insert(&self, network: &Arc<Network>) -> Result {
        self.table.publish(network.netns as u32, network.clone())
    }

    /// Takes `network` out, and waits until the data path has let go of it.
    pub(super) fn remove(&self, network: &Network) {
        self.table.remove(network.netns as u32);
    }

    pub(super) fn get<'a>(
        &'a self,
        netns: u64,
        rcu: &'a rcu::Guard,
    ) -> Option<ArcBorrow<'a, Network>> {
        let network = self.table.get(netns as u32, rcu);
        network.filter(|network| network.netns == netns)
    }

    pub(super) fn iter<'a>(
        &'a self,
        rcu: &'a rcu::Guard,
    ) -> impl Iterator<Item = ArcBorrow<'a, Network>> {
        self.table.iter(rcu).map(|(_, network)| network)
    }
}
