// SPDX-License-Identifier: GPL-2.0

//! Routes for UDP over IPv4 and IPv6.
//!
//! C headers: `include/net/route.h`, `include/net/ip6_route.h`

use super::{
    device::in6_addr,
    Namespace,
    NetDevice,
    UdpHeaders, //
};
use crate::bindings::{
    self,
    dst_entry, //
};
use core::{
    net::{
        Ipv4Addr,
        Ipv6Addr, //
    },
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::rcu, //
};

/// Everything that routing rules and multipath hashes may look at.
#[derive(Clone, Copy)]
pub struct RouteKey {
    /// The packet's addresses, ports and class.
    pub headers: UdpHeaders,
    /// The device to leave by, or zero for any.
    pub ifindex: u32,
    /// The firewall mark.
    pub mark: u32,
}

/// The result of a route lookup, which can be kept for as long as it [is current](Self::is_current).
///
/// # Invariants
///
/// `dst` owns a reference to a route in `_namespace`, which is for IPv4 if and only if `ipv4`.
pub struct Route {
    dst: NonNull<dst_entry>,
    cookie: u32,
    ipv4: bool,
    _namespace: Namespace,
}

// SAFETY: Any thread may use and release a route.
unsafe impl Send for Route {}

impl Route {
    /// Asks the routing tables, without sleeping. Interrupts must be on.
    pub fn lookup(namespace: &Namespace, key: &RouteKey) -> Result<Self> {
        let addresses = key.headers.ipv4();
        let dst = match addresses {
            Some(addresses) => lookup_ipv4(namespace, key, addresses)?,
            None => lookup_ipv6(namespace, key)?,
        };
        let dst = NonNull::new(dst).ok_or(EINVAL)?;
        let cookie = match addresses {
            Some(_) => 0,
            // SAFETY: `dst` is a valid IPv6 route.
            None => unsafe { bindings::dst_rt6_cookie(dst.as_ptr()) },
        };
        Ok(Self {
            dst,
            cookie,
            ipv4: addresses.is_some(),
            _namespace: namespace.clone(),
        })
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut dst_entry {
        self.dst.as_ptr()
    }

    /// Whether the route is for IPv4.
    #[inline]
    pub fn is_ipv4(&self) -> bool {
        self.ipv4
    }

    /// Whether a new lookup would give the same answer.
    #[inline]
    pub fn is_current(&self, _rcu: &rcu::Guard) -> bool {
        // SAFETY: By the invariant the route is valid, and the RCU read lock is held.
        !unsafe { bindings::dst_check(self.as_raw(), self.cookie) }.is_null()
    }

    /// The device that the route leaves by: the loopback device, for an address of this host.
    pub fn device<'a>(&'a self, _rcu: &'a rcu::Guard) -> &'a NetDevice {
        // SAFETY: A valid route has a device, which RCU keeps even if the route lets go of it.
        unsafe { NetDevice::from_raw(bindings::dst_dev_rcu(self.as_raw())) }
    }

    /// The most bytes of UDP payload in one packet, after any header that the route itself adds.
    #[inline]
    pub fn payload_limit(&self, _rcu: &rcu::Guard) -> u32 {
        // SAFETY: By the invariant the route is valid, and the RCU read lock is held.
        let mtu = unsafe { bindings::dst_mtu(self.as_raw()) };
        mtu.saturating_sub(UdpHeaders::size(self.ipv4))
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        // SAFETY: By the invariant the reference is ours, and its namespace still works.
        unsafe { bindings::dst_release(self.as_raw()) };
    }
}

fn lookup_ipv4(
    namespace: &Namespace,
    key: &RouteKey,
    (source, destination): (Ipv4Addr, Ipv4Addr),
) -> Result<*mut dst_entry> {
    let mut flow = bindings::flowi4::default();
    // SAFETY: `flow` is valid for writes.
    unsafe {
        bindings::flowi4_init_udp(
            &mut flow,
            key.ifindex as c_int,
            key.mark,
            key.headers.traffic_class,
            destination.to_bits().to_be(),
            source.to_bits().to_be(),
            key.headers.destination_port.to_be(),
            key.headers.source_port.to_be(),
        )
    };
    // Given a device and no route through it, IPv4 would assume that the destination is on its link.
    if key.ifindex != 0 && !destination.is_multicast() {
        let _rcu = rcu::read_lock();
        let (mut flow, mut result) = (flow, bindings::fib_result::default());
        // SAFETY: The namespace works, both structures are valid and the RCU read lock is held.
        to_result(unsafe { bindings::fib_lookup(namespace.as_raw(), &mut flow, &mut result) })?;
    }
    // SAFETY: The namespace works, `flow` is valid, and the socket may be null.
    let route =
        unsafe { bindings::ip_route_output_flow(namespace.as_raw(), &mut flow, ptr::null()) };
    // An `rtable` starts with its `dst_entry`.
    Ok(from_err_ptr(route)?.cast())
}

fn lookup_ipv6(namespace: &Namespace, key: &RouteKey) -> Result<*mut dst_entry> {
    let headers = &key.headers;
    // The lookup would choose a source address, which the packet would not carry.
    if headers.source == Ipv6Addr::UNSPECIFIED {
        return Err(EINVAL);
    }
    let mut flow = bindings::flowi6 {
        daddr: in6_addr(headers.destination),
        saddr: in6_addr(headers.source),
        flowlabel: headers.flow_info().to_be(),
        ..Default::default()
    };
    flow.__fl_common.flowic_oif = key.ifindex as c_int;
    flow.__fl_common.flowic_mark = key.mark;
    flow.__fl_common.flowic_proto = super::ip::PROTOCOL_UDP;
    flow.uli.ports.dport = headers.destination_port.to_be();
    flow.uli.ports.sport = headers.source_port.to_be();
    let strict = if key.ifindex == 0 {
        0
    } else {
        bindings::RT6_LOOKUP_F_IFACE as c_int
    };
    // SAFETY: The namespace works, `flow` is valid, and the socket may be null. IPv6 is running,
    // which `has_ipv6` has checked.
    let dst = has_ipv6().then(|| unsafe {
        bindings::ip6_route_output_flags(namespace.as_raw(), ptr::null(), &mut flow, strict)
    });
    let dst = dst.ok_or(EINVAL)?;
    // SAFETY: The lookup always returns a reference to a route, whose `error` is constant.
    to_result(unsafe { (*dst).error }.into()).inspect_err(|_| {
        // SAFETY: The reference is ours.
        unsafe { bindings::dst_release(dst) }
    })?;
    // Unlike IPv4's, the lookup above has not applied IPsec's policies.
    // SAFETY: The namespace works and `flow` is valid. The call takes over our reference, and
    // releases it if it fails.
    from_err_ptr(unsafe { bindings::xfrm_lookup_route6(namespace.as_raw(), dst, &mut flow) })
}

/// Whether IPv6 is running. The kernel's command line can turn it off.
pub(super) fn has_ipv6() -> bool {
    // SAFETY: An FFI call with no requirements.
    unsafe { bindings::ipv6_is_enabled() }
}
