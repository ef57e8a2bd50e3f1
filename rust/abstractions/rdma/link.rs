// SPDX-License-Identifier: GPL-2.0

//! A type of link, which `rdma link add` makes devices of.
//!
//! C header: `include/rdma/rdma_netlink.h`

use super::Operations;
use crate::{
    bindings,
    net::NetDevice, //
};
use core::ptr::null_mut;
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::atomic::{
        Acquire,
        Atomic,
        Full,
        Release, //
    },
    types::Opaque,
};

/// A driver of software devices.
pub trait Driver: Send + Sync + 'static {
    /// Its devices.
    type Device: Operations;

    /// The word after `type` in `rdma link add`.
    const LINK_TYPE: &'static CStr;

    /// Serves `rdma link add`, whether or not a device has that name already.
    fn new_link(&self, name: &CStr, netdev: &NetDevice) -> Result;

    /// Tells that a device, perhaps another driver's, has been renamed.
    ///
    /// No device is named or renamed until this returns. It may sleep, but must not wait for a
    /// device to be registered or unregistered.
    fn renamed(&self);
}

/// The [`Link`] of the module's one [`Registration`]: the core's callbacks have no argument for it.
static LINK: Atomic<*mut c_void> = Atomic::new(null_mut());

struct Link<T> {
    ops: Opaque<bindings::rdma_link_ops>,
    /// The core tells of a new name only to its clients.
    client: Opaque<bindings::ib_client>,
    driver: T,
}

/// A registered type of link. Dropping it removes all its devices, then drops the driver.
///
/// # Invariants
///
/// `ops` and `client` are registered, and [`LINK`] points to the box's contents.
pub struct Registration<T: Driver>(Pin<KBox<Link<T>>>);

// SAFETY: Any thread may unregister the link type, and `T` is `Send`.
unsafe impl<T: Driver> Send for Registration<T> {}

// SAFETY: `&self` gives access to nothing.
unsafe impl<T: Driver> Sync for Registration<T> {}

impl<T: Driver> Registration<T> {
    /// Registers `driver`. Fails with `EBUSY` if the module has a registration already.
    pub fn new(driver: T) -> Result<Self> {
        let ops = Opaque::new(bindings::rdma_link_ops {
            type_: T::LINK_TYPE.as_char_ptr(),
            newlink: Some(Self::new_link),
            ..Default::default()
        });
        let client = Opaque::new(bindings::ib_client {
            name: T::LINK_TYPE.as_char_ptr(),
            rename: Some(Self::rename),
            ..Default::default()
        });
        let link = KBox::pin(
            Link {
                ops,
                client,
                driver,
            },
            GFP_KERNEL,
        )?;
        let pointer = core::ptr::from_ref(&*link).cast_mut().cast();
        LINK.cmpxchg(null_mut(), pointer, Full).map_err(|_| EBUSY)?;
        // SAFETY: The exchange made this the only registration, and it has no device yet.
        unsafe { super::sysfs::init(&T::Device::ATTR) };
        // SAFETY: `client` is pinned. `drop` unregisters it, as the core does if this fails.
        to_result(unsafe { bindings::ib_register_client(link.client.get()) })
            .inspect_err(|_| LINK.store(null_mut(), Release))?;
        // SAFETY: `ops` is pinned, and `drop` unregisters it.
        unsafe { bindings::rdma_link_register(link.ops.get()) };
        // INVARIANT: Established just above.
        Ok(Self(link))
    }

    /// # Safety
    ///
    /// Only the core calls this, with a C string and a network device that it holds.
    unsafe extern "C" fn new_link(name: *const c_char, netdev: *mut bindings::net_device) -> c_int {
        // SAFETY: Unregistering waits for this call, so by the invariant `LINK` is our link.
        let link = unsafe { &*LINK.load(Acquire).cast::<Link<T>>() };
        // SAFETY: By the function's contract.
        let (name, netdev) = unsafe { (CStr::from_char_ptr(name), NetDevice::from_raw(netdev)) };
        from_result(|| link.driver.new_link(name, netdev).map(|()| 0))
    }

    /// # Safety
    ///
    /// Only the core calls this, for our client.
    unsafe extern "C" fn rename(_device: *mut bindings::ib_device, _data: *mut c_void) {
        // SAFETY: `LINK` is our link while the client is registered, and unregistering waits for
        // this call.
        let link = unsafe { &*LINK.load(Acquire).cast::<Link<T>>() };
        link.driver.renamed();
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: Both are registered by the invariant. Every device with this identifier has
        // `dealloc_driver`, as `ib_unregister_driver` demands.
        unsafe {
            bindings::rdma_link_unregister(self.0.ops.get());
            bindings::ib_unregister_driver(T::Device::DRIVER_ID);
            bindings::ib_unregister_client(self.0.client.get());
            // A namespace that exits may still be removing its copy of a device's sysfs files.
            bindings::net_ns_barrier();
        }
        LINK.store(null_mut(), Release);
    }
}
