// SPDX-License-Identifier: GPL-2.0

//! Whose limits a task is held to.
//!
//! C header: `include/linux/user_namespace.h`

use crate::bindings;
use kernel::task::Kuid;

/// Returns the calling task's user, or the one who made its user namespace.
///
/// Of nested namespaces the outermost counts, unless root made it. Otherwise a user could multiply
/// a limit by their subordinate ids.
pub fn responsible() -> Kuid {
    let mut user = Kuid::current_euid();
    // SAFETY: Only this task can change its own credentials, which keep their namespace alive.
    let mut next = unsafe { (*bindings::current_cred()).user_ns };
    while !next.is_null() {
        // SAFETY: Each namespace keeps its parent alive, and these fields never change.
        let (val, parent) = unsafe { ((*next).owner.val, (*next).parent) };
        if val != 0 {
            user = Kuid::from_raw(kernel::bindings::kuid_t { val });
        }
        next = parent;
    }
    user
}
