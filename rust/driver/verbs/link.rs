// SPDX-License-Identifier: GPL-2.0

//! `rdma link add`: a new device, or one more plane of a device that has the name already.

use super::device::Device;
use crate::{config, memory::PagingUsers, net};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
};
use metaroce_abstractions::{
    net::NetDevice,
    rdma, //
};

/// A registered device, with its directory of settings.
struct Listed {
    device: Arc<Device>,
    directory: config::DeviceDirectory,
}

/// The module's devices.
#[pin_data]
pub(crate) struct Devices {
    #[pin]
    list: Mutex<KVec<Listed>>,
    pub(super) paging: Arc<PagingUsers>,
}

impl Devices {
    fn find(&self, name: &CStr) -> Option<Arc<Device>> {
        let list = self.list.lock();
        let mut devices = list.iter().map(|listed| &listed.device);
        devices
            .find(|device| device.ib.name().is_ok_and(|own| *own == *name))
            .cloned()
    }

    /// Takes `device` off the list, if it is there.
    pub(crate) fn remove(&self, device: &Device) {
        self.list
            .lock()
            .retain(|listed| !core::ptr::eq(&*listed.device, device));
    }
}

/// The module's state. It is dropped after the last device.
pub(crate) struct Links {
    module: &'static ThisModule,
    /// Held while a link is added, so that two with one name make one device.
    adding: Pin<KBox<Mutex<()>>>,
    devices: Arc<Devices>,
    settings: config::Root,
    _stack: net::Stack,
}

impl Links {
    pub(crate) fn new(module: &'static ThisModule) -> Result<Self> {
        let devices = try_pin_init!(Devices {
            list <- new_mutex!(KVec::new()),
            paging: PagingUsers::new()?,
        });
        Ok(Self {
            module,
            adding: KBox::pin_init(new_mutex!(()), GFP_KERNEL)?,
            devices: Arc::pin_init(devices, GFP_KERNEL)?,
            _stack: net::Stack::new()?,
            settings: config::Root::new(module)?,
        })
    }

    fn list(&self, device: &Arc<Device>) -> Result {
        let mut list = self.devices.list.lock();
        // A device can be removed as soon as it is registered, and would then stay listed for good.
        // It can be renamed too.
        let name = device.ib.name()?;
        let directory = self
            .settings
            .add_device(&name, device.qps.shared.settings.clone())?;
        Ok(list.push(
            Listed {
                device: device.clone(),
                directory,
            },
            GFP_KERNEL,
        )?)
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.devices.paging.drain();
    }
}

impl rdma::Driver for Links {
    type Device = Device;

    const LINK_TYPE: &'static CStr = c"metaroce";

    fn new_link(&self, name: &CStr, netdev: &NetDevice) -> Result {
        let _adding = self.adding.lock();
        if let Some(device) = self.devices.find(name) {
            return device.ports.add_plane(netdev);
        }
        let device = Device::create(self.module, name, netdev, self.devices.clone())?;
        self.list(&device).inspect_err(|_| device.remove())
    }

    fn renamed(&self) {
        for Listed { device, directory } in self.devices.list.lock().iter_mut() {
            if let Ok(name) = device.ib.name() {
                directory.set_name(name);
            }
        }
    }
}
