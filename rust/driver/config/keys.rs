// SPDX-License-Identifier: GPL-2.0

//! The keys of a device and of its profiles.

use super::{
    DeviceSettings,
    ProfileName,
    MAX_PREFIXES, //
};
use crate::net::TenantId;
use core::fmt::Write;
use kernel::prelude::*;
use metaroce_transport::{psp::KeyFile, Settings};

/// In place of a key file, this unloads the keys.
const NONE: &str = "none";

impl DeviceSettings {
    /// What the keys of `profile` go by, or else those of the device.
    pub(super) fn tenant(&self, profile: Option<ProfileName>) -> Result<TenantId> {
        profile.map_or(Ok(TenantId::DEVICE), |name| {
            Ok(self.table.lock().profile(name)?.tenant)
        })
    }

    /// Takes the text of a key file, or changes nothing.
    pub(super) fn set_keys(&self, profile: Option<ProfileName>, text: &str) -> Result {
        let _changing = self.changing.lock();
        let tenant = self.tenant(profile)?;
        if text == NONE {
            self.ports.psp.unload(tenant);
            self.warn_if_silent(&self.current());
            return Ok(());
        }
        let file = KeyFile::parse(text).map_err(|fault| {
            pr_info!("no key was loaded: {}\n", core::format_args!("{fault}"));
            EINVAL
        })?;
        let mut prefixes = KVec::with_capacity(MAX_PREFIXES, GFP_KERNEL)?;
        if let Some(name) = profile {
            let mut table = self.table.lock();
            let mut own = table.profile(name)?.prefixes.iter();
            own.try_for_each(|&prefix| prefixes.push_within_capacity(prefix))?;
        }
        self.ports.psp.load(tenant, &prefixes, &file)
    }

    pub(super) fn show_keys(&self, profile: Option<ProfileName>, out: &mut dyn Write) -> Result {
        self.ports.psp.show_keys(self.tenant(profile)?, out)
    }

    /// Says why, if the device can send nothing with these `settings` and the keys that it has.
    pub(super) fn warn_if_silent(&self, settings: &Settings) {
        let Some(netdev) = self.ports.first().filter(|_| settings.is_encrypted()) else {
            return;
        };
        let name = netdev.name();
        let name = super::files::text_of(&name);
        if let Some(key) = settings.obstacle_to_psp() {
            pr_warn!(
                "the device on {name} sends nothing: PSP cannot cover {}\n",
                core::format_args!("{}={}", key.name(), settings.get(key))
            );
        } else if !self.ports.psp.has_key() {
            pr_warn!(
                "the device on {name} sends nothing: encryption is on, and no key is loaded\n"
            );
        }
    }
}
