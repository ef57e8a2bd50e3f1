// SPDX-License-Identifier: GPL-2.0

//! The calling task's place in the network.
//!
//! C headers: `include/linux/nsproxy.h`, `include/linux/capability.h`

use crate::bindings;

/// The [cookie](super::Namespace::cookie) of its namespace. A task that is exiting has none.
pub fn namespace() -> Option<u64> {
    // SAFETY: An FFI call with no requirements.
    let proxy = unsafe { bindings::current_nsproxy() };
    // SAFETY: Only the task itself replaces its proxy, which keeps the namespace.
    (!proxy.is_null()).then(|| unsafe { bindings::nsproxy_net_cookie(proxy) })
}

/// Whether it is in the initial namespace, and has `CAP_NET_ADMIN` over the whole host.
pub fn is_host_admin() -> bool {
    // SAFETY: FFI calls with no requirements.
    unsafe { namespace() == Some(bindings::init_net_cookie()) && bindings::current_is_net_admin() }
}
