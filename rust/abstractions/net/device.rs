// SPDX-License-Identifier: GPL-2.0

//! Network devices and the namespaces that hold them.
//!
//! C headers: `include/linux/netdevice.h`, `include/net/net_namespace.h`

use crate::bindings;
use core::{
    iter,
    net::{
        Ipv4Addr,
        Ipv6Addr, //
    },
    ptr,
    ptr::NonNull, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        aref::{
            ARef,
            AlwaysRefCounted, //
        },
        rcu, //
    },
    types::Opaque, //
};

/// An Ethernet address.
pub type Mac = [u8; 6];

/// A network device. Its removal waits for every reference.
///
/// # Invariants
///
/// The device has been registered, and is not yet freed.
#[repr(transparent)]
pub struct NetDevice(Opaque<bindings::net_device>);

// SAFETY: Any thread may drop a reference to a device.
unsafe impl Send for NetDevice {}

// SAFETY: The methods read only what the stack lets lockless readers see.
unsafe impl Sync for NetDevice {}

// SAFETY: A device is not freed until `dev_put` has undone each `dev_hold`.
unsafe impl AlwaysRefCounted for NetDevice {
    #[inline]
    fn inc_ref(&self) {
        // SAFETY: By the invariant the device is valid.
        unsafe { bindings::dev_hold(self.as_raw()) };
    }

    #[inline]
    unsafe fn dec_ref(device: NonNull<Self>) {
        // SAFETY: The caller gives up a reference.
        unsafe { bindings::dev_put(device.as_ptr().cast()) };
    }
}

impl PartialEq for NetDevice {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl NetDevice {
    /// # Safety
    ///
    /// `device` has been registered, and a reference, the RTNL or RCU keeps it for `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw<'a>(device: *mut bindings::net_device) -> &'a Self {
        // SAFETY: `Self` is transparent, and the caller vouches for the invariant.
        unsafe { &*device.cast() }
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    /// The interface index.
    #[inline]
    pub fn index(&self) -> u32 {
        // SAFETY: By the invariant the device is valid.
        (unsafe { bindings::netdev_ifindex(self.as_raw()) }) as u32
    }

    /// The most bytes that a frame may carry.
    pub fn mtu(&self) -> u32 {
        // SAFETY: By the invariant the device is valid.
        unsafe { bindings::netdev_mtu(self.as_raw()) }
    }

    /// The hardware address.
    pub fn mac(&self) -> Mac {
        let mut mac = Mac::default();
        // SAFETY: Every device has `MAX_ADDR_LEN` bytes of address, and `mac` takes the six copied.
        unsafe { bindings::netdev_read_mac(self.as_raw(), mac.as_mut_ptr()) };
        mac
    }

    /// The name, followed by at least one zero.
    pub fn name(&self) -> [u8; bindings::IFNAMSIZ as usize] {
        let mut name = [0; bindings::IFNAMSIZ as usize];
        // SAFETY: By the invariant the device is valid, and `name` has `IFNAMSIZ` bytes.
        unsafe { bindings::netdev_read_name(self.as_raw(), name.as_mut_ptr()) };
        name
    }

    /// Whether the device is up and has a carrier.
    pub fn is_up(&self) -> bool {
        // SAFETY: By the invariant the device is valid.
        unsafe {
            bindings::netif_running(self.as_raw()) && bindings::netif_carrier_ok(self.as_raw())
        }
    }

    /// Whether the device is up, but has no carrier.
    pub fn lacks_carrier(&self) -> bool {
        // SAFETY: By the invariant the device is valid.
        unsafe {
            bindings::netif_running(self.as_raw()) && !bindings::netif_carrier_ok(self.as_raw())
        }
    }

    /// The VLAN identifier, if this is a VLAN.
    pub fn vlan_id(&self) -> Option<u16> {
        // SAFETY: By the invariant the device is valid.
        unsafe { bindings::is_vlan_dev(self.as_raw()) }
            // SAFETY: The device is valid, and is a VLAN.
            .then(|| unsafe { bindings::vlan_dev_vlan_id(self.as_raw()) })
    }

    /// The index of the VRF that this device is, or is a member of. Zero if there is none.
    pub fn vrf(&self, _rcu: &rcu::Guard) -> u32 {
        // SAFETY: By the invariant the device is valid, and the RCU read lock is held.
        (unsafe { bindings::netdev_l3mdev_ifindex(self.as_raw()) }) as u32
    }

    /// The device's addresses, tentative ones included. Those of IPv4 are IPv4-mapped.
    pub fn addresses<'a>(&'a self, _rcu: &'a rcu::Guard) -> impl Iterator<Item = Ipv6Addr> + 'a {
        // SAFETY: The device is valid, and RCU keeps the entries of both of its lists for `'a`.
        // The address in an entry never changes.
        unsafe {
            let first = bindings::in_ifaddr_first(self.as_raw());
            let ipv4 = iter::successors(NonNull::new(first), |entry| {
                NonNull::new(bindings::in_ifaddr_next(entry.as_ptr()))
            });
            let first = bindings::inet6_ifaddr_first(self.as_raw());
            let ipv6 = iter::successors(NonNull::new(first), |entry| {
                NonNull::new(bindings::inet6_ifaddr_next(entry.as_ptr()))
            });
            let ipv4 = ipv4.map(|entry| (*entry.as_ptr()).ifa_address.to_ne_bytes());
            Iterator::chain(
                ipv4.map(|address| Ipv4Addr::from(address).to_ipv6_mapped()),
                ipv6.map(|entry| (*entry.as_ptr()).addr.in6_u.u6_addr8.into()),
            )
        }
    }

    /// Whether `address` is one of the device's.
    pub fn has_address(&self, address: Ipv6Addr, rcu: &rcu::Guard) -> bool {
        self.addresses(rcu).any(|own| own == address)
    }

    /// The link's speed in Mb/s, if the driver knows it. Takes the RTNL.
    pub fn speed(&self) -> Option<u32> {
        let mut link = bindings::ethtool_link_ksettings::default();
        self.with_namespace(|_| {
            // SAFETY: The device is registered, the RTNL is held and `link` is valid for writes.
            to_result(unsafe { bindings::__ethtool_get_link_ksettings(self.as_raw(), &mut link) })
        })
        .ok()?;
        Some(link.base.speed).filter(|&speed| speed != 0 && speed != bindings::SPEED_UNKNOWN as u32)
    }

    /// Whether `upper` is stacked on this device, as a VLAN, a bond or a bridge is.
    pub fn is_below(&self, upper: &Self, _rcu: &rcu::Guard) -> bool {
        // SAFETY: Both devices are valid, and the RCU read lock is held.
        unsafe { bindings::netdev_has_upper_dev_all_rcu(self.as_raw(), upper.as_raw()) }
    }

    /// The first device that this one is stacked on.
    pub fn first_lower<'a>(&'a self, _rcu: &'a rcu::Guard) -> Option<&'a Self> {
        // SAFETY: By the invariant the device is valid, and the RCU read lock is held.
        let lower = unsafe { bindings::netdev_first_lower_rcu(self.as_raw()) };
        // SAFETY: A device found under RCU lasts until the lock is released, after `'a`.
        (!lower.is_null()).then(|| unsafe { Self::from_raw(lower) })
    }

    /// Every device that is stacked on this one, directly or not, in any namespace.
    pub fn uppers(&self) -> Result<KVec<ARef<Self>>> {
        /// # Safety
        ///
        /// Only the walk below calls this.
        unsafe extern "C" fn visit(
            upper: *mut bindings::net_device,
            walk: *mut bindings::netdev_nested_priv,
        ) -> c_int {
            // SAFETY: The walk passes a device that RCU keeps, and the list that it was lent.
            let (upper, list) = unsafe {
                let list = (*walk).data.cast::<KVec<ARef<NetDevice>>>();
                (NetDevice::from_raw(upper), &mut *list)
            };
            list.push(upper.into(), GFP_ATOMIC)
                .map_or(ENOMEM.to_errno(), |()| 0)
        }

        let mut list = KVec::new();
        let mut walk = bindings::netdev_nested_priv {
            data: ptr::from_mut(&mut list).cast(),
            ..Default::default()
        };
        let _rcu = rcu::read_lock();
        // SAFETY: The device is valid, the RCU read lock is held, and `walk` outlives the call.
        to_result(unsafe {
            bindings::netdev_walk_all_upper_dev_rcu(self.as_raw(), Some(visit), &mut walk)
        })?;
        Ok(list)
    }

    /// The device's namespace, unless it is being removed or moved to another.
    pub fn namespace(&self, _rcu: &rcu::Guard) -> Option<Namespace> {
        let (raw, index) = (self.as_raw(), self.index() as c_int);
        // SAFETY: By the invariant the device is valid. A namespace outlasts its registered devices
        // by a grace period, and its loopback device is not removed before any other.
        unsafe {
            let listed = bindings::netdev_is_registered(raw)
                && bindings::dev_get_by_index_rcu(bindings::dev_net(raw), index) == raw;
            listed.then(|| Namespace(Self::from_raw(bindings::dev_net_loopback(raw)).into()))
        }
    }

    /// Calls `act` with the device's namespace, and keeps the device registered there meanwhile.
    ///
    /// Takes the RTNL. Fails with `ENODEV` if the device is being removed.
    pub fn with_namespace<R>(&self, act: impl FnOnce(Namespace) -> Result<R>) -> Result<R> {
        // SAFETY: An FFI call with no requirements.
        unsafe { bindings::rtnl_lock() };
        // SAFETY: By the invariant the device is valid.
        let result = if unsafe { bindings::netdev_is_registered(self.as_raw()) } {
            // SAFETY: The loopback device leaves a namespace last, under the RTNL, so it is there
            // while this device is.
            let loopback = unsafe { Self::from_raw(bindings::dev_net_loopback(self.as_raw())) };
            act(Namespace(loopback.into()))
        } else {
            Err(ENODEV)
        };
        // SAFETY: The lock was taken above.
        unsafe { bindings::rtnl_unlock() };
        result
    }
}

/// A network namespace.
///
/// Holding one does not keep the namespace from being deleted. The deletion announces the removal
/// of each device, and then waits until this is dropped before it takes any protocol apart.
///
/// # Invariants
///
/// The device is the namespace's loopback device, which cannot move to another.
#[derive(Clone)]
pub struct Namespace(ARef<NetDevice>);

impl PartialEq for Namespace {
    fn eq(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

impl Namespace {
    /// The namespace, with its sockets, routing tables and devices in working order.
    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::net {
        // SAFETY: The device is valid.
        unsafe { bindings::dev_net(self.0.as_raw()) }
    }

    /// A number that no other namespace has, or will ever have.
    pub fn cookie(&self) -> u64 {
        // SAFETY: The device is valid, and keeps its namespace.
        unsafe { bindings::dev_net_cookie(self.0.as_raw()) }
    }

    /// The device through which the namespace sends to itself.
    pub fn loopback(&self) -> &NetDevice {
        &self.0
    }

    /// The device with an interface index.
    pub fn device<'a>(&self, index: u32, _rcu: &'a rcu::Guard) -> Option<&'a NetDevice> {
        // SAFETY: The namespace is valid, and the RCU read lock is held.
        let device = unsafe { bindings::dev_get_by_index_rcu(self.as_raw(), index as c_int) };
        // SAFETY: A device found under RCU lasts until the lock is released, after `'a`.
        (!device.is_null()).then(|| unsafe { NetDevice::from_raw(device) })
    }

    /// Whether `address` is local. An IPv6 address must be so in the VRF of `device`.
    pub fn is_local(&self, address: Ipv6Addr, device: &NetDevice, _rcu: &rcu::Guard) -> bool {
        let net = self.as_raw();
        match address.to_ipv4_mapped() {
            // SAFETY: The namespace is valid, and the RCU read lock is held.
            Some(address) => unsafe {
                !bindings::__ip_dev_find(net, address.to_bits().to_be(), false).is_null()
            },
            None if !super::route::has_ipv6() => false,
            // SAFETY: The namespace and the device are valid, and the address outlives the call.
            None => unsafe {
                let (address, banned) = (in6_addr(address), bindings::IFA_F_TENTATIVE);
                bindings::ipv6_chk_addr_and_flags(net, &address, device.as_raw(), true, 0, banned)
                    != 0
            },
        }
    }
}

/// The C form of `address`.
pub(super) fn in6_addr(address: Ipv6Addr) -> bindings::in6_addr {
    let mut raw = bindings::in6_addr::default();
    raw.in6_u.u6_addr8 = address.octets();
    raw
}
