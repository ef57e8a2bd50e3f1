// SPDX-License-Identifier: GPL-2.0

//! News of network devices, in every namespace.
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
