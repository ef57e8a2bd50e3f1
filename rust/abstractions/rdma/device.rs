// SPDX-License-Identifier: GPL-2.0

//! The life of a device.
//!
//! | State        | Who frees it                 | What a [`Handle`] can do |
//! |--------------|------------------------------|--------------------------|
//! | Allocated    | [`NewDevice`], when dropped  | Nothing                  |
//! | Registered   | The core, when it unregisters| Everything               |
//! | Unregistered | The last [`Handle`]          | Nothing                  |

use super::{
    object::Object,
    ops,
    Operations,
    PORT, //
};
use crate::{
    bindings,
    net::NetDevice, //
};
use core::{
    marker::PhantomData,
    mem::ManuallyDrop,
    ptr::NonNull, //
};
use kernel::{
    error::to_result,
    prelude::*,
    str::CString,
    sync::Arc, //
};

/// What follows the core's `ib_device`.
pub(super) struct DeviceData<T> {
    pub(super) driver: Arc<T>,
    pub(super) counters: KVec<bindings::rdma_stat_desc>,
}

pub(super) type DeviceObject<T> = Object<bindings::ib_device, DeviceData<T>>;

/// A device that is not registered yet.
///
/// # Invariants
///
/// The handle's device is an allocated [`DeviceObject<T>`], which has its data if and only if it
/// has its operations.
pub struct NewDevice<T: Operations> {
    handle: Handle,
    _driver: PhantomData<T>,
}

impl<T: Operations> NewDevice<T> {
    /// Allocates a device whose addresses are those of `netdev`.
    pub fn new(netdev: &NetDevice, guid: [u8; 8]) -> Result<Self> {
        // SAFETY: The size covers an `ib_device`, and the network device is alive.
        let raw =
            unsafe { bindings::ib_alloc_device_for(DeviceObject::<T>::SIZE, netdev.as_raw()) };
        let raw = NonNull::new(raw).ok_or(ENOMEM)?;
        // SAFETY: The device is alive.
        let handle = unsafe { Handle::new(raw) };
        // INVARIANT: It has neither data nor operations.
        let this = Self {
            handle,
            _driver: PhantomData,
        };

        // SAFETY: Nobody else knows the device yet.
        let device = unsafe { &mut *raw.as_ptr() };
        device.node_type = bindings::RDMA_NODE_IB_CA as u8;
        device.node_guid = u64::from_ne_bytes(guid);
        for (place, &byte) in device.node_desc.iter_mut().zip(T::ATTR.hca_type.to_bytes()) {
            *place = byte;
        }
        device.phys_port_cnt = PORT;
        device.num_comp_vectors = c_int::try_from(kernel::cpu::nr_cpu_ids())?;
        device.local_dma_lkey = super::DMA_KEY;
        device.uverbs_cmd_mask |= ops::DOORBELLS;
        // SAFETY: The device is alive, and has the port.
        to_result(unsafe { bindings::ib_device_set_netdev(device, netdev.as_raw(), PORT) })?;
        Ok(this)
    }

    /// Returns a handle, for the driver's data to keep.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Registers the device. Whether or not that works, [`Operations::removed`] is called once.
    ///
    /// `module` must be the one that holds the driver's [`Registration`](super::Registration).
    pub fn register(self, module: &'static ThisModule, name: &CStr, driver: Arc<T>) -> Result {
        let counters = ops::counter_descriptions::<T>().inspect_err(|_| driver.removed())?;

        let raw = self.handle.as_raw();
        // SAFETY: By the invariant the device has no data yet. Only the pointer to its operations
        // can lead anyone else to the data, and the table is copied.
        unsafe {
            DeviceObject::init(raw, DeviceData { driver, counters });
            bindings::ib_set_device_ops(raw, &ops::table::<T>(module));
            bindings::ib_mark_name_assigned_by_user(raw);
        }
        // SAFETY: The device is complete. With no DMA device, DMA addresses are kernel addresses.
        to_result(unsafe {
            bindings::ib_register_device(raw, name.as_char_ptr(), core::ptr::null_mut())
        })?;

        // The core frees the device from here on.
        let this = ManuallyDrop::new(self);
        // SAFETY: `this` is not used again, and its destructor does not run.
        drop(unsafe { core::ptr::read(&this.handle) });
        Ok(())
    }
}

impl<T: Operations> Drop for NewDevice<T> {
    fn drop(&mut self) {
        // SAFETY: The device is allocated and not registered. If it has its operations, this calls
        // `dealloc_driver`, which takes the data that it then has.
        unsafe { bindings::ib_dealloc_device(self.handle.as_raw()) };
    }
}

/// A reference to a device, which does not delay its removal. Dropping it may sleep.
///
/// # Invariants
///
/// It holds a reference to the `struct device` in the `ib_device`, and so keeps the memory of both.
pub struct Handle(NonNull<bindings::ib_device>);

// SAFETY: Any thread may release a reference to a device.
unsafe impl Send for Handle {}

// SAFETY: The core functions that the methods call do their own locking.
unsafe impl Sync for Handle {}

impl Handle {
    /// # Safety
    ///
    /// `raw` must be alive.
    pub(super) unsafe fn new(raw: NonNull<bindings::ib_device>) -> Self {
        // SAFETY: By the function's contract.
        unsafe { bindings::get_device(bindings::ib_device_dev(raw.as_ptr())) };
        // INVARIANT: The reference was just taken.
        Self(raw)
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_device {
        self.0.as_ptr()
    }

    /// Runs `action` while keeping the device registered, or fails with `ENODEV` if it is not.
    pub(super) fn registered<R>(
        &self,
        action: impl FnOnce(*mut bindings::ib_device) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: By the invariant the memory is there.
        if !unsafe { bindings::ib_device_try_get(self.as_raw()) } {
            return Err(ENODEV);
        }
        let result = action(self.as_raw());
        // SAFETY: The registration was taken above.
        unsafe { bindings::ib_device_put(self.as_raw()) };
        result
    }

    /// Returns the present name of the device.
    pub fn name(&self) -> Result<CString> {
        let name = self.registered(|raw| {
            // SAFETY: The device is alive. The core may be renaming it, hence the volatile read.
            Ok(unsafe { (&raw const (*raw).name).read_volatile() })
        })?;
        Ok(CString::try_from(
            CStr::from_bytes_until_nul(&name).map_err(|_| EINVAL)?,
        )?)
    }

    /// Tells clients that the port has become active, or has ceased to be.
    pub fn port_changed(&self, active: bool) -> Result {
        self.registered(|device| {
            let event = if active {
                bindings::ib_event_type_IB_EVENT_PORT_ACTIVE
            } else {
                bindings::ib_event_type_IB_EVENT_PORT_ERR
            };
            let mut event = bindings::ib_event {
                device,
                event,
                ..Default::default()
            };
            event.element.port_num = PORT;
            // SAFETY: The device is registered, and the event is copied.
            unsafe { bindings::ib_dispatch_event(&event) };
            Ok(())
        })
    }

    /// Takes the port's addresses from `netdev` from now on. Takes the RTNL lock.
    pub fn set_netdev(&self, netdev: &NetDevice) -> Result {
        self.registered(|raw| {
            // SAFETY: The device is registered, and takes its own reference to `netdev`.
            to_result(unsafe { bindings::ib_device_set_netdev(raw, netdev.as_raw(), PORT) })?;
            // SAFETY: The device is registered.
            unsafe { bindings::rdma_roce_rescan_device(raw) };
            Ok(())
        })
    }

    /// Has the device removed soon, as by `rdma link delete`.
    pub fn unregister_queued(&self) -> Result {
        self.registered(|raw| {
            // SAFETY: The device is registered, and has `dealloc_driver`.
            unsafe { bindings::ib_unregister_device_queued(raw) };
            Ok(())
        })
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        // SAFETY: By the invariant the device is alive.
        unsafe { Self::new(self.0) }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: By the invariant the reference is ours.
        unsafe { bindings::put_device(bindings::ib_device_dev(self.as_raw())) };
    }
}
