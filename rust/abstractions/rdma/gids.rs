// SPDX-License-Identifier: GPL-2.0

//! A port's table of addresses.
//!
//! C header: `include/rdma/ib_cache.h`

use super::{
    Gid,
    Handle,
    PORT, //
};
use crate::{
    bindings,
    net::NetDevice, //
};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::{
        aref::ARef,
        rcu, //
    }, //
};

/// A copy of an entry of the table.
pub struct GidEntry {
    /// Its place. The core keeps the first for an address that it makes from an Ethernet address.
    pub index: u16,
    /// The address.
    pub gid: Gid,
    /// The network device that has it.
    pub netdev: ARef<NetDevice>,
}

impl GidEntry {
    /// # Safety
    ///
    /// `entry` is an error, or an entry of a registered device whose reference the caller gives up.
    unsafe fn from_raw(entry: *const bindings::ib_gid_attr) -> Result<Self> {
        let entry = from_err_ptr(entry.cast_mut())?;
        let _rcu = rcu::read_lock();
        // SAFETY: The entry is valid until our reference is put, and RCU keeps its network device.
        unsafe {
            let netdev = from_err_ptr(bindings::rdma_read_gid_attr_ndev_rcu(entry));
            let copy = netdev.map(|netdev| Self {
                index: (*entry).index,
                gid: Gid::from_raw(&(*entry).gid),
                netdev: NetDevice::from_raw(netdev).into(),
            });
            bindings::rdma_put_gid_attr(entry);
            copy
        }
    }
}

impl Handle {
    /// Returns the entry at `index`. Works in any context.
    pub fn gid(&self, index: u16) -> Result<GidEntry> {
        // SAFETY: The device is registered, and the call returns a reference or an error.
        self.registered(|raw| unsafe {
            GidEntry::from_raw(bindings::rdma_get_gid_attr(raw, PORT, index.into()))
        })
    }

    /// Returns the first entry that has `gid`. Works in any context.
    pub fn find_gid(&self, gid: Gid) -> Result<GidEntry> {
        let gid = bindings::ib_gid { raw: gid.0 };
        let (kind, any) = (
            bindings::ib_gid_type_IB_GID_TYPE_ROCE_UDP_ENCAP,
            core::ptr::null_mut(),
        );
        // SAFETY: The device is registered, and the call returns a reference or an error.
        self.registered(|raw| unsafe {
            GidEntry::from_raw(bindings::rdma_find_gid_by_port(raw, &gid, kind, PORT, any))
        })
    }

    /// Adds the addresses of [`Operations::netdev`](super::Operations::netdev) and of the network
    /// devices above it. The core asks for it once, from the caller's task. Takes the RTNL lock.
    pub fn add_gids(&self) -> Result {
        self.registered(|raw| {
            // SAFETY: The device is registered, and has the port.
            unsafe { bindings::rdma_roce_rescan_port(raw, PORT) };
            Ok(())
        })
    }

    /// Removes every entry of `netdev`. May sleep.
    pub fn remove_gids(&self, netdev: &NetDevice) -> Result {
        self.registered(|raw| {
            // SAFETY: The device is registered and has the port, and `netdev` is alive.
            unsafe { bindings::roce_del_all_netdev_gids(raw, PORT, netdev.as_raw()) };
            Ok(())
        })
    }
}
