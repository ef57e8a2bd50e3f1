// SPDX-License-Identifier: GPL-2.0

//! Lets connections begin from a GID whose link has no carrier.
//!
//! Before the RDMA core passes an address to a driver it resolves the next hop on the GID's netdev,
//! and fails if nobody answers. Over UDP the device has no use for the answer, and another plane can
//! carry the packets. So on a link that cannot answer, a resolution is ended with a null address.
//! One interval later the neighbour is failed, as it soon would have been, so that the host's own
//! routing still learns of it.

use super::{
    interfaces::Interface,
    network::Networks, //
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
    net::{
        Neighbour,
        NetDevice, //
    },
    new_bh_lock,
    sync::BhLock,
    timer::{
        self,
        Timer, //
    }, //
};
use metaroce_transport::Nanos;

/// No event tells of a resolution that begins, so the tables are polled. The core waits a second.
const INTERVAL: Nanos = 50_000_000;

/// The most neighbours in one interval.
const BATCH: usize = 256;

/// Polls the neighbour tables while a device has a plane without a carrier, and another that works.
#[pin_data]
pub(super) struct Resolver {
    networks: Arc<Networks>,
    /// The neighbours that have the null address.
    #[pin]
    resolved: BhLock<KVec<Neighbour>>,
    #[pin]
    timer: Timer<Resolver>,
}

impl Resolver {
    /// Creates a resolver that must be [shut down](Self::shutdown).
    pub(super) fn new(networks: Arc<Networks>) -> Result<Arc<Self>> {
        let resolved = KVec::with_capacity(BATCH, GFP_KERNEL)?;
        let this = pin_init!(Self {
            networks,
            resolved <- new_bh_lock!(resolved, "Resolver::resolved"),
            timer <- Timer::new(),
        });
        let this: Arc<Self> = Arc::pin_init(this, GFP_KERNEL)?;
        this.timer.attach(this.clone(), Self::poll)?;
        Ok(this)
    }

    /// Starts polling, if a change to a plane calls for it.
    pub(super) fn start(&self) {
        self.timer.arm(timer::now().saturating_add(INTERVAL));
    }

    pub(super) fn shutdown(&self) {
        self.timer.shutdown();
        self.resolved
            .lock()
            .iter()
            .for_each(Neighbour::fail_if_null);
    }

    fn poll(this: ArcBorrow<'_, Self>) {
        let mut resolved = this.resolved.lock();
        resolved.iter().for_each(Neighbour::fail_if_null);
        resolved.clear();

        let rcu = rcu::read_lock();
        let is_needed = this.networks.iter(&rcu).any(|network| {
            let mut interfaces = network.demux.interfaces.iter(&rcu);
            interfaces.any(|(_, interface)| is_bypassed(&interface))
        });
        if !is_needed {
            return;
        }
        Neighbour::for_each_incomplete(|netdev, neighbour| {
            if this.covers(netdev, &rcu).unwrap_or(false) {
                // The rest wait for the next interval.
                let _ = resolved.push_within_capacity(neighbour);
            }
        });
        resolved.iter().for_each(Neighbour::resolve_to_null);
        this.start();
    }

    fn covers(&self, netdev: &NetDevice, rcu: &rcu::Guard) -> Option<bool> {
        let network = self.networks.get(netdev.namespace(rcu)?.cookie(), rcu)?;
        let interface = network.demux.interfaces.get(netdev.index(), rcu)?;
        Some(is_bypassed(&interface))
    }
}

/// Whether `interface` has lost its link, and other planes carry its device's packets.
fn is_bypassed(interface: &Interface) -> bool {
    // A bond above the plane may well have another link.
    interface.netdev.lacks_carrier()
        && !interface.plane.netdev.is_up()
        && interface.plane.ports.ready() != 0
}
