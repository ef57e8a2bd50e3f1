// SPDX-License-Identifier: GPL-2.0

//! The checks of a device's keys.

use super::{error, ok, warning, Outcome};
use crate::key::{Encryption, KeyId};

pub const COMPARE: &str =
    "load one key file on both hosts; `metaroce status` shows each one's fingerprints";

/// There are none for a device that has nothing to do with encryption.
pub fn examine(device: &str, encryption: &Encryption) -> Vec<Outcome> {
    if !encryption.on {
        let has_keys = !encryption.keys.is_empty() || !encryption.tenants.is_empty();
        let cure = format!("sudo metaroce set {device} encryption=psp");
        return Vec::from_iter(has_keys.then(|| warning("loaded, but encryption is off", cure)));
    }
    let mut outcomes = vec![match &encryption.fault {
        Some(fault) => error(format!("it sends nothing: {}", fault.cause), &fault.cure),
        None => ok(encryption.summary()),
    }];
    outcomes.extend(
        encryption
            .tenants
            .iter()
            .map(|(name, keys)| match keys[..] {
                [] => error(
                    format!("profile {name} has no key, so its addresses are cut off"),
                    format!("sudo metaroce key load {device} FILE --profile {name}"),
                ),
                _ => ok(format!("profile {name} has {}", KeyId::list(keys))),
            }),
    );
    outcomes.extend(
        encryption
            .mismatches
            .iter()
            .map(|(peer, age)| warning(format!("key mismatch with {peer}, {age} s ago"), COMPARE)),
    );
    outcomes.extend(encryption.uncovered.iter().map(|name| {
        error(
            format!("profile {name} sends nothing: PSP cannot cover protocol=rocev2"),
            format!("sudo metaroce set {device} --profile {name} protocol=inherit"),
        )
    }));
    outcomes
}
