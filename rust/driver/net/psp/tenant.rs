// SPDX-License-Identifier: GPL-2.0

//! Whose keys a packet is under, and which queue pairs may use them.
//!
//! A profile that has been given keys is a tenant, and owns the addresses in its prefixes. Only
//! addresses choose a key, so no program can ask for one.

use super::{
    keys::Keyring,
    Psp, //
};
use crate::net::{
    Flow,
    Ports,
    Prefix, //
};
use core::{
    iter,
    net::Ipv6Addr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        rcu,
        Arc,
        ArcBorrow, //
    }, //
};
use metaroce_abstractions::{
    net::task,
    sync::{
        RcuCell,
        RcuTable, //
    }, //
};

/// Names the device or one of its profiles. No other profile of the device ever has the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct TenantId(u32);

impl TenantId {
    /// That of two addresses that no key may join.
    pub(crate) const NONE: Self = Self(0);

    /// The device's own, which has the addresses that no profile's has.
    pub(crate) const DEVICE: Self = Self(1);

    pub(crate) fn next(self) -> Option<Self> {
        self.0.checked_add(1).map(Self)
    }
}

pub(super) struct Tenant {
    pub(super) id: TenantId,
    prefixes: RcuCell<KVec<Prefix>>,
    pub(super) keys: RcuCell<Keyring>,
}

impl Tenant {
    pub(super) fn new(id: TenantId) -> Result<Arc<Self>> {
        let tenant = Self {
            id,
            prefixes: RcuCell::new(),
            keys: RcuCell::new(),
        };
        Ok(Arc::new(tenant, GFP_KERNEL)?)
    }

    pub(super) fn set_prefixes(&self, prefixes: &[Prefix]) -> Result {
        let mut copy = KVec::new();
        copy.extend_from_slice(prefixes, GFP_KERNEL)?;
        self.prefixes.replace(Some(Arc::new(copy, GFP_KERNEL)?));
        Ok(())
    }

    fn longest_match(&self, address: Ipv6Addr, rcu: &rcu::Guard) -> Option<u32> {
        let prefixes = self.prefixes.get(rcu)?;
        prefixes.iter().filter_map(|it| it.matches(address)).max()
    }
}

#[pin_data]
pub(super) struct Tenants {
    device: Arc<Tenant>,
    /// By id.
    #[pin]
    profiles: RcuTable<Tenant>,
    /// Whether there are any of those.
    has_profiles: Atomic<bool>,
}

impl Tenants {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            device: Tenant::new(TenantId::DEVICE)?,
            profiles <- RcuTable::new(),
            has_profiles: Atomic::new(false),
        })
    }

    pub(super) fn get(&self, id: TenantId) -> Option<Arc<Tenant>> {
        match id {
            TenantId::DEVICE => Some(self.device.clone()),
            TenantId(index) => self.profiles.get(index, &rcu::read_lock()).map(Arc::from),
        }
    }

    /// Each in turn. The caller may sleep between two.
    pub(super) fn iter(&self) -> impl Iterator<Item = Arc<Tenant>> + '_ {
        iter::successors(Some(self.device.clone()), |previous| {
            let rcu = rcu::read_lock();
            let (_, tenant) = self.profiles.find(previous.id.next()?.0, &rcu)?;
            Some(tenant.into())
        })
    }

    pub(super) fn add(&self, tenant: Arc<Tenant>) -> Result {
        self.profiles.publish(tenant.id.0, tenant)?;
        self.has_profiles.store(true, Relaxed);
        Ok(())
    }

    fn remove(&self, id: TenantId) {
        drop(self.profiles.remove(id.0));
        let remain = self.profiles.find(0, &rcu::read_lock()).is_some();
        self.has_profiles.store(remain, Relaxed);
    }

    pub(super) fn clear(&self) {
        self.iter().for_each(|it| drop(it.keys.replace(None)));
    }

    /// The profile with the longest prefix of `address`, among those that are tenants.
    fn owner<'a>(
        &'a self,
        address: Ipv6Addr,
        rcu: &'a rcu::Guard,
    ) -> Option<ArcBorrow<'a, Tenant>> {
        let matching = (self.profiles.iter(rcu))
            .filter_map(|(_, tenant)| Some((tenant.longest_match(address, rcu)?, tenant)));
        matching.max_by_key(|&(length, _)| length).map(|it| it.1)
    }
}

impl Psp {
    /// Gives a profile's tenant these addresses, if it has one.
    pub(crate) fn set_prefixes(&self, id: TenantId, prefixes: &[Prefix]) -> Result {
        let _changing = self.changing.lock();
        (self.tenants.get(id)).map_or(Ok(()), |tenant| tenant.set_prefixes(prefixes))
    }

    /// Removes a profile's tenant, if it has one. Its connections are cut off.
    pub(crate) fn remove_tenant(&self, id: TenantId) {
        let _changing = self.changing.lock();
        self.tenants.remove(id);
    }

    /// Whether a profile has a tenant.
    pub(crate) fn is_tenant(&self, id: TenantId) -> bool {
        self.tenants.profiles.get(id.0, &rcu::read_lock()).is_some()
    }
}

/// The namespace that a queue pair must keep to on a device with tenants, if it must.
#[derive(Clone, Copy)]
pub(crate) struct Clearance(Option<u64>);

impl Clearance {
    /// The kernel serves every tenant.
    pub(crate) const KERNEL: Self = Self(None);

    /// That of the calling program.
    pub(crate) fn of_caller() -> Self {
        Self((!task::is_host_admin()).then(|| task::namespace().unwrap_or(0)))
    }
}

impl Ports {
    /// The tenant of the packets between a `local` address, in the namespace `netns`, and a `peer`.
    ///
    /// That is the one that owns either. The host's own addresses may serve any tenant, but a
    /// container's only the one that owns them.
    #[inline]
    pub(super) fn tenant<'a>(
        &'a self,
        (local, netns): (Ipv6Addr, u64),
        peer: Ipv6Addr,
        rcu: &'a rcu::Guard,
    ) -> Option<ArcBorrow<'a, Tenant>> {
        let tenants = &self.psp.tenants;
        if !tenants.has_profiles.load(Relaxed) {
            return Some(tenants.device.as_arc_borrow());
        }
        let is_host = self.home(rcu)?.netns == netns;
        match (tenants.owner(local, rcu), tenants.owner(peer, rcu)) {
            (Some(ours), Some(theirs)) => Some(ours).filter(|_| ours.id == theirs.id),
            (Some(ours), None) => Some(ours),
            (None, Some(theirs)) => is_host.then_some(theirs),
            (None, None) => (is_host || self.belongs_to(TenantId::DEVICE, netns))
                .then(|| tenants.device.as_arc_borrow()),
        }
    }

    /// The tenant of the packets that are sent on `flow`. A group is in none, so its source decides.
    #[inline]
    pub(super) fn sending_tenant<'a>(
        &'a self,
        flow: &Flow,
        rcu: &'a rcu::Guard,
    ) -> Option<ArcBorrow<'a, Tenant>> {
        let is_multicast = flow.destination.to_canonical().is_multicast();
        let peer = if is_multicast {
            flow.source
        } else {
            flow.destination
        };
        self.tenant((flow.source, flow.netns), peer, rcu)
    }

    /// The same, or [`TenantId::NONE`] if there is none that `clearance` covers.
    pub(crate) fn tenant_of(&self, flow: &Flow, clearance: Clearance) -> TenantId {
        let rcu = rcu::read_lock();
        let tenant = self.sending_tenant(flow, &rcu);
        let tenant = tenant.filter(|_| self.clears(clearance, flow.netns));
        tenant.map_or(TenantId::NONE, |it| it.id)
    }

    fn clears(&self, Clearance(own): Clearance, netns: u64) -> bool {
        own.is_none_or(|own| own == netns) || !self.psp.tenants.has_profiles.load(Relaxed)
    }

    /// Whether a queue pair that has no connection may take the packets of `tenant` on `flow`. Those
    /// for a container's group come by the host's netdev.
    pub(crate) fn admits(&self, clearance: Clearance, tenant: TenantId, flow: &Flow) -> bool {
        let is_multicast = flow.destination.to_canonical().is_multicast();
        let is_member = |netns| is_multicast && self.belongs_to(tenant, netns);
        self.clears(clearance, flow.netns) || clearance.0.is_some_and(is_member)
    }

    /// Whether a container has an address of `tenant`. It is the device's only if it has no profile's,
    /// since every container has addresses that nobody owns, such as link-local ones.
    #[cold]
    fn belongs_to(&self, tenant: TenantId, netns: u64) -> bool {
        let rcu = rcu::read_lock();
        let is_device = tenant == TenantId::DEVICE;
        let decides = |address: Ipv6Addr| {
            let owner = self.psp.tenants.owner(address, &rcu);
            owner.is_some_and(|it| is_device || it.id == tenant)
        };
        let network = self.network(netns, &rcu);
        network.is_some_and(|network| {
            let mut interfaces = network.demux.interfaces.iter(&rcu);
            let found =
                interfaces.any(|(_, it)| self.owns(&it) && it.netdev.addresses(&rcu).any(decides));
            found != is_device
        })
    }
}
