// SPDX-License-Identifier: GPL-2.0

//! Entries of the ARP and neighbour discovery tables.
//!
//! C header: `include/net/neighbour.h`

use super::{
    route::has_ipv6,
    NetDevice, //
};
use crate::bindings;
use core::ptr::{
    self,
    NonNull, //
};
use kernel::prelude::*;

/// A link-layer address of any kind.
type LinkAddress = [u8; bindings::MAX_ADDR_LEN as usize];

const NULL_ADDRESS: LinkAddress = [0; bindings::MAX_ADDR_LEN as usize];

/// A reference to a neighbour. The removal of its device waits for it.
///
/// Interrupts must be on for all of its methods.
///
/// # Invariants
///
/// The pointer owns a reference to an entry.
pub struct Neighbour(NonNull<bindings::neighbour>);

// SAFETY: Any thread may use and release a neighbour.
unsafe impl Send for Neighbour {}

impl Neighbour {
    /// Calls `visit` with each neighbour that is being resolved, and its device.
    ///
    /// `visit` runs under the table's lock, so it must keep a neighbour that it wants to change.
    pub fn for_each_incomplete<F: FnMut(&NetDevice, Self)>(mut visit: F) {
        /// # Safety
        ///
        /// Only the walk below calls this.
        unsafe extern "C" fn call<F: FnMut(&NetDevice, Neighbour)>(
            entry: *mut bindings::neighbour,
            visit: *mut c_void,
        ) {
            // SAFETY: The walk passes the closure that it was lent, and an entry to which the
            // locked table has a reference. An entry keeps its device.
            unsafe {
                if u32::from(bindings::neigh_state(entry)) == bindings::NUD_INCOMPLETE {
                    bindings::neigh_hold(entry);
                    let neighbour = Neighbour(NonNull::new_unchecked(entry));
                    (*visit.cast::<F>())(NetDevice::from_raw((*entry).dev), neighbour);
                }
            }
        }

        let ipv6 = has_ipv6().then_some(&raw mut bindings::nd_tbl);
        for table in [Some(&raw mut bindings::arp_tbl), ipv6]
            .into_iter()
            .flatten()
        {
            let visit = ptr::from_mut(&mut visit).cast();
            // SAFETY: The table has been set up, and the closure outlives the call.
            unsafe { bindings::neigh_for_each(table, Some(call::<F>), visit) };
        }
    }

    /// Ends the resolution with an address of zeroes, which wakes those who wait for it.
    pub fn resolve_to_null(&self) {
        self.update(bindings::NUD_STALE);
    }

    /// Makes the neighbour unreachable, unless it has got a real address meanwhile.
    pub fn fail_if_null(&self) {
        let mut address = NULL_ADDRESS;
        // SAFETY: By the invariant the entry is valid, and `address` has room for any address.
        unsafe { bindings::neigh_ha_snapshot(address.as_mut_ptr(), self.0.as_ptr()) };
        if address == NULL_ADDRESS {
            self.update(bindings::NUD_FAILED);
        }
    }

    /// With no flags, this changes neither a static entry nor the address of a valid one.
    fn update(&self, state: u32) {
        // SAFETY: By the invariant the entry is valid, and no address is longer than this one.
        unsafe {
            bindings::neigh_update(self.0.as_ptr(), NULL_ADDRESS.as_ptr(), state as u8, 0, 0)
        };
    }
}

impl Drop for Neighbour {
    fn drop(&mut self) {
        // SAFETY: By the invariant the reference is ours.
        unsafe { bindings::neigh_release(self.0.as_ptr()) };
    }
}
