// SPDX-License-Identifier: GPL-2.0

//! Keeps the addresses of every plane in the port's GID table.
//!
//! The RDMA core follows the addresses of one netdev and of those above it. For each other plane it
//! is asked to scan again, and is told during that scan that the plane is the port's netdev.
//!
//! Linking the planes as upper devices of the first would spare that, but others read those links
//! too. A bond takes each of its lower devices for a slave, XDP refuses to attach below another
//! program, and a NIC's own RoCE device would get the GIDs of all planes.

use crate::net::{
    Ports,
    MAX_PLANES, //
};
use core::net::Ipv6Addr;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            Relaxed, //
        },
        rcu, //
    }, //
};
use metaroce_abstractions::{
    net::NetDevice,
    rdma::{
        GidEntry,
        Handle, //
    }, //
};

/// The size of the table.
pub(super) const TABLE_LEN: u16 = 128;

/// The index of the GID that the core makes from an Ethernet address.
const DEFAULT_GID: u16 = 0;

const NO_TASK: i32 = -1;

/// The scan that is in progress. Only the task that scans reads what it wrote here.
pub(super) struct Gids {
    task: Atomic<i32>,
    plane: Atomic<u32>,
}

impl Gids {
    pub(super) const fn new() -> Self {
        Self {
            task: Atomic::new(NO_TASK),
            plane: Atomic::new(0),
        }
    }

    /// The port's netdev, as the caller is to see it.
    pub(super) fn netdev(&self, ports: &Ports) -> Option<ARef<NetDevice>> {
        if self.task.load(Relaxed) == current!().pid() {
            ports.netdev(self.plane.load(Relaxed) as u8)
        } else {
            ports.first()
        }
    }

    /// Brings the table up to date. Callers exclude each other. Takes the RTNL.
    pub(super) fn update(&self, ib: &Handle, ports: &Ports) -> Result {
        for entry in read(ib)? {
            if !is_current(&entry, ports) {
                // The core offers no way to remove just one. The others come back below.
                ib.remove_gids(&entry.netdev)?;
            }
        }
        for plane in 0..MAX_PLANES as u8 {
            let Some(netdev) = ports.netdev(plane).filter(|_| !ports.is_withdrawn(plane)) else {
                continue;
            };
            if has_more_addresses(netdev, &read(ib)?)? {
                self.plane.store(plane.into(), Relaxed);
                self.task.store(current!().pid(), Relaxed);
                let result = ib.add_gids();
                self.task.store(NO_TASK, Relaxed);
                result?;
            }
        }
        Ok(())
    }
}

fn read(ib: &Handle) -> Result<KVec<GidEntry>> {
    let mut table = KVec::new();
    for entry in (0..TABLE_LEN).filter_map(|index| ib.gid(index).ok()) {
        table.push(entry, GFP_KERNEL)?;
    }
    Ok(table)
}

/// Whether `entry` is to stay, or else is one that the core will remove by itself.
fn is_current(entry: &GidEntry, ports: &Ports) -> bool {
    let (rcu, netdev) = (rcu::read_lock(), &*entry.netdev);
    let mut below = (0..MAX_PLANES as u8).filter(|&plane| {
        let lower = ports.netdev(plane).filter(|_| !ports.is_withdrawn(plane));
        lower.is_some_and(|lower| *lower == *netdev || lower.is_below(netdev, &rcu))
    });
    below.next().is_some_and(|plane| {
        u32::from(plane) == ports.present().trailing_zeros()
            || entry.index == DEFAULT_GID
            // A link that is taken down loses its IPv6 addresses, and must keep the other GIDs.
            || (!netdev.is_up() && Ipv6Addr::from(entry.gid.0).to_ipv4_mapped().is_none())
            || netdev.has_address(entry.gid.0.into(), &rcu)
    })
}

/// Whether `plane` or a netdev above it has an address that `table` lacks, and has room for.
fn has_more_addresses(plane: ARef<NetDevice>, table: &[GidEntry]) -> Result<bool> {
    let listed = || table.iter().filter(|entry| entry.index != DEFAULT_GID);
    if listed().count() + 1 >= TABLE_LEN.into() {
        return Ok(false);
    }
    let lacks = |netdev: &NetDevice, address: Ipv6Addr| {
        !(table.iter()).any(|entry| entry.gid.0 == address.octets() && *entry.netdev == *netdev)
    };
    let mut netdevs = plane.uppers()?;
    netdevs.push(plane, GFP_KERNEL)?;
    Ok(netdevs.iter().any(|netdev| {
        let rcu = rcu::read_lock();
        let mut addresses = netdev.addresses(&rcu);
        addresses.any(|address| lacks(netdev, address))
    }))
}
