// SPDX-License-Identifier: GPL-2.0

//! News of network devices and their addresses, in every namespace.
//!
//! C header: `include/linux/netdevice.h`

use super::NetDevice;
use crate::bindings;
use kernel::{
    container_of,
    error::to_result,
    prelude::*,
    types::Opaque, //
};

/// What happened to a device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeviceEvent {
    /// Its state, carrier or MTU may have changed.
    Changed,
    /// It has entered a namespace, or another device was stacked on it or taken off.
    Restacked,
    /// It is leaving its namespace. References to it must be dropped.
    Removed,
}

/// Calls a function, which may sleep but runs under the RTNL, for each [`DeviceEvent`].
///
/// Making a notifier reports existing devices as changed, and dropping it reports them as removed.
///
/// # Invariants
///
/// `block` is registered, and calls [`Self::notify`].
#[pin_data(PinnedDrop)]
pub struct Notifier {
    handler: fn(&NetDevice, DeviceEvent),
    #[pin]
    block: Opaque<bindings::notifier_block>,
}

// SAFETY: Any thread may unregister a notifier.
unsafe impl Send for Notifier {}

// SAFETY: `&Notifier` offers nothing.
unsafe impl Sync for Notifier {}

impl Notifier {
    /// Registers `handler`.
    pub fn new(handler: fn(&NetDevice, DeviceEvent)) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            handler,
            // SAFETY: `block` is valid for writes and pinned, `handler` is in place for the calls
            // that start at once, and `drop` unregisters the block.
            block <- Opaque::try_ffi_init(|block: *mut bindings::notifier_block| unsafe {
                block.write(bindings::notifier_block {
                    notifier_call: Some(Self::notify),
                    ..Default::default()
                });
                to_result(bindings::register_netdevice_notifier(block))
            }),
        })
    }

    /// # Safety
    ///
    /// Only the device notifier chain calls this, with the `block` field of a `Self`.
    unsafe extern "C" fn notify(
        block: *mut bindings::notifier_block,
        command: c_ulong,
        info: *mut c_void,
    ) -> c_int {
        let event = match command as bindings::netdev_cmd {
            bindings::netdev_cmd_NETDEV_UP
            | bindings::netdev_cmd_NETDEV_DOWN
            | bindings::netdev_cmd_NETDEV_CHANGE
            | bindings::netdev_cmd_NETDEV_CHANGEMTU => DeviceEvent::Changed,
            bindings::netdev_cmd_NETDEV_REGISTER | bindings::netdev_cmd_NETDEV_CHANGEUPPER => {
                DeviceEvent::Restacked
            }
            bindings::netdev_cmd_NETDEV_UNREGISTER => DeviceEvent::Removed,
            _ => return bindings::NOTIFY_DONE as c_int,
        };
        // SAFETY: `block` is that field, and `handler` was set before it was registered.
        let handler = unsafe { (*container_of!(Opaque::cast_from(block), Self, block)).handler };
        // SAFETY: The chain passes a `netdev_notifier_info`, and keeps its device during the call.
        let device =
            unsafe { NetDevice::from_raw((*info.cast::<bindings::netdev_notifier_info>()).dev) };
        handler(device, event);
        bindings::NOTIFY_DONE as c_int
    }
}

#[pinned_drop]
impl PinnedDrop for Notifier {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant the block is registered.
        unsafe { bindings::unregister_netdevice_notifier(self.block.get()) };
    }
}

/// A version of IP.
#[derive(Clone, Copy)]
pub enum Family {
    /// IPv4.
    Ipv4,
    /// IPv6.
    Ipv6,
}

/// Calls a function, which must not sleep, after any device has gained or lost an address.
///
/// # Invariants
///
/// `block` is registered on the chain of `family`, and calls [`Self::notify`].
#[pin_data(PinnedDrop)]
pub struct AddressNotifier {
    family: Family,
    handler: fn(),
    #[pin]
    block: Opaque<bindings::notifier_block>,
}

// SAFETY: Any thread may unregister a notifier.
unsafe impl Send for AddressNotifier {}

// SAFETY: `&AddressNotifier` offers nothing.
unsafe impl Sync for AddressNotifier {}

impl AddressNotifier {
    /// Registers `handler` for the addresses of `family`.
    pub fn new(family: Family, handler: fn()) -> impl PinInit<Self, Error> {
        let register = match family {
            Family::Ipv4 => bindings::register_inetaddr_notifier,
            Family::Ipv6 => bindings::register_inet6addr_notifier,
        };
        try_pin_init!(Self {
            family,
            handler,
            // SAFETY: `block` is valid for writes and pinned, `handler` is in place, and `drop`
            // unregisters the block.
            block <- Opaque::try_ffi_init(|block: *mut bindings::notifier_block| unsafe {
                block.write(bindings::notifier_block {
                    notifier_call: Some(Self::notify),
                    ..Default::default()
                });
                to_result(register(block))
            }),
        })
    }

    /// # Safety
    ///
    /// Only an address notifier chain calls this, with the `block` field of a `Self`.
    unsafe extern "C" fn notify(
        block: *mut bindings::notifier_block,
        _command: c_ulong,
        _address: *mut c_void,
    ) -> c_int {
        // SAFETY: `block` is that field, and `handler` was set before it was registered.
        let handler = unsafe { (*container_of!(Opaque::cast_from(block), Self, block)).handler };
        handler();
        bindings::NOTIFY_DONE as c_int
    }
}

#[pinned_drop]
impl PinnedDrop for AddressNotifier {
    fn drop(self: Pin<&mut Self>) {
        let unregister = match self.family {
            Family::Ipv4 => bindings::unregister_inetaddr_notifier,
            Family::Ipv6 => bindings::unregister_inet6addr_notifier,
        };
        // SAFETY: By the invariant the block is on that chain. This waits for its last call.
        unsafe { unregister(self.block.get()) };
    }
}
