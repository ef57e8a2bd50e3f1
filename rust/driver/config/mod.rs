// SPDX-License-Identifier: GPL-2.0

//! The settings of a device, and its profiles (spec 10.2).
//!
//! A queue pair takes a copy when it becomes ready to receive, so connections read none of this.

mod files;
mod keys;

pub(crate) use files::{
    DeviceDirectory,
    Root, //
};

use crate::{
    cc,
    net::{
        Ports,
        Prefix,
        TenantId, //
    }, //
};
use core::net::Ipv6Addr;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use metaroce_abstractions::{
    error::ENAMETOOLONG,
    new_bh_lock,
    sync::BhLock,
    uapi, //
};
use metaroce_transport::{
    settings::{Cipher, Invalid, Key, Overrides, Protocols},
    Settings,
};

/// Profiles of a device.
const MAX_PROFILES: usize = 64;
/// Prefixes of a profile.
const MAX_PREFIXES: usize = 64;

/// Stands for the setting `protocol` while any profile has its own.
const BY_PEER: u32 = u32::MAX;

/// The name of a profile, padded with NULs as in the provider's command.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(crate) struct ProfileName(pub(crate) [u8; uapi::METAROCE_PROFILE_NAME_SIZE as usize]);

impl ProfileName {
    fn new(text: &[u8]) -> Result<Self> {
        if !text.iter().all(u8::is_ascii_graphic) {
            return Err(EINVAL);
        }
        let mut name = Self::default();
        name.0
            .get_mut(..text.len())
            .ok_or(ENAMETOOLONG)?
            .copy_from_slice(text);
        Ok(name)
    }

    pub(crate) fn as_str(&self) -> &str {
        core::str::from_utf8(&self.0)
            .unwrap_or_default()
            .trim_end_matches('\0')
    }
}

struct Profile {
    name: ProfileName,
    /// What its keys go by, if it gets any.
    tenant: TenantId,
    overrides: Overrides,
    prefixes: KVec<Prefix>,
}

impl Profile {
    fn over(&self, settings: Settings) -> Settings {
        settings.with(&self.overrides)
    }

    fn longest_match(&self, address: Ipv6Addr) -> Option<u32> {
        self.prefixes
            .iter()
            .filter_map(|prefix| prefix.matches(address))
            .max()
    }
}

struct Table {
    device: Settings,
    /// Has room for [`MAX_PROFILES`].
    profiles: KVec<KBox<Profile>>,
    /// That of the profile that was made last.
    last_tenant: TenantId,
}

impl Table {
    fn position(&self, name: ProfileName) -> Result<usize> {
        self.profiles
            .iter()
            .position(|profile| profile.name == name)
            .ok_or(ENOENT)
    }

    fn profile(&mut self, name: ProfileName) -> Result<&mut Profile> {
        let position = self.position(name)?;
        Ok(self.profiles.get_mut(position).ok_or(ENOENT)?)
    }

    /// The profile with the longest prefix of `peer`.
    fn profile_of(&self, peer: Ipv6Addr) -> Option<&KBox<Profile>> {
        (self.profiles.iter())
            .filter_map(|profile| Some((profile.longest_match(peer)?, profile)))
            .max_by_key(|&(length, _)| length)
            .map(|(_, profile)| profile)
    }

    /// The profiles' own values of `protocol`, but for that of the one to `skip`.
    fn protocols(&self, skip: Option<ProfileName>) -> impl Iterator<Item = u32> + '_ {
        let profiles = self.profiles.iter().filter(move |it| Some(it.name) != skip);
        profiles.filter_map(|profile| profile.overrides.get(Key::Protocol))
    }
}

/// Whether a value of `protocol`, the `device`'s or one of its `profiles`', needs RoCEv2's port.
fn needs_roce(device: u32, mut profiles: impl Iterator<Item = u32>) -> bool {
    let needs = |value| Protocols::from_value(value) != Protocols::MetaRoce;
    needs(device) || profiles.any(needs)
}

fn refuse(reason: Invalid) -> Error {
    pr_info!("{}\n", core::format_args!("{reason}"));
    EINVAL
}

fn parse(key: Key, text: &str) -> Result<u32> {
    match key {
        Key::Cc => cc::parse(text),
        _ => (key.kind().parse(text)).ok_or_else(|| refuse(Invalid::Value(key))),
    }
}

/// The settings of one device. They stay valid under each profile's overrides.
#[pin_data]
pub(crate) struct DeviceSettings {
    /// Held across a change of values, which may sleep between its check and its effect.
    #[pin]
    changing: Mutex<()>,
    #[pin]
    table: BhLock<Table>,
    ports: Arc<Ports>,
    /// Copies of the settings that the data path reads.
    hold_mib: Atomic<u32>,
    data_dscp: Atomic<u32>,
    protocol: Atomic<u32>,
}

impl DeviceSettings {
    pub(crate) fn new(ports: Arc<Ports>) -> Result<Arc<Self>> {
        let settings = try_pin_init!(Self {
            changing <- new_mutex!(()),
            table <- new_bh_lock!(Table {
                device: Settings::DEFAULT,
                profiles: KVec::with_capacity(MAX_PROFILES, GFP_KERNEL)?,
                last_tenant: TenantId::DEVICE,
            }),
            ports,
            hold_mib: Atomic::new(Settings::DEFAULT.device_hold_mib),
            data_dscp: Atomic::new(Settings::DEFAULT.data_dscp),
            protocol: Atomic::new(Settings::DEFAULT.protocol),
        });
        Arc::pin_init(settings, GFP_KERNEL)
    }

    /// The setting `device_hold_mib`, in bytes.
    pub(crate) fn hold_limit(&self) -> usize {
        (self.hold_mib.load(Relaxed) as usize).saturating_mul(1 << 20)
    }

    /// The device's own `data_dscp`.
    pub(crate) fn data_dscp(&self) -> u32 {
        self.data_dscp.load(Relaxed)
    }

    /// The setting `protocol` of the profile with the longest prefix of `peer`, or else of the device.
    #[inline]
    pub(crate) fn protocols(&self, peer: Ipv6Addr) -> Protocols {
        self.narrow(Protocols::from_value(match self.protocol.load(Relaxed) {
            BY_PEER => self.protocol_of(peer),
            value => value,
        }))
    }

    /// Under encryption `auto` has only MetaRoCE to choose.
    #[inline]
    fn narrow(&self, protocols: Protocols) -> Protocols {
        match protocols {
            Protocols::Auto if self.ports.is_encrypted() => Protocols::MetaRoce,
            protocols => protocols,
        }
    }

    #[cold]
    fn protocol_of(&self, peer: Ipv6Addr) -> u32 {
        let table = self.table.lock();
        let own = table
            .profile_of(peer)
            .and_then(|it| it.overrides.get(Key::Protocol));
        own.unwrap_or(table.device.protocol)
    }

    fn publish_protocol(&self, table: &Table) {
        let own = table.protocols(None).next();
        self.protocol
            .store(own.map_or(table.device.protocol, |_| BY_PEER), Relaxed);
    }

    /// The device's own settings.
    pub(crate) fn current(&self) -> Settings {
        self.table.lock().device
    }

    pub(crate) fn has_profile(&self, name: ProfileName) -> bool {
        self.table.lock().position(name).is_ok()
    }

    /// The settings of the profile `wanted`, or else of the one with the longest prefix of `peer`,
    /// or else of the device. Fails with `EPERM` if `wanted` has keys, but not those of `tenant`.
    pub(crate) fn choose(
        &self,
        wanted: Option<ProfileName>,
        (peer, tenant): (Ipv6Addr, TenantId),
    ) -> Result<(Settings, Option<ProfileName>)> {
        let table = self.table.lock();
        let profile = match wanted {
            Some(name) => table.profiles.get(table.position(name)?),
            None => table.profile_of(peer),
        };
        let named = wanted.and(profile).map(|profile| profile.tenant);
        if named.is_some_and(|named| named != tenant && self.ports.psp.is_tenant(named)) {
            return Err(EPERM);
        }
        let mut settings = profile.map_or(table.device, |profile| profile.over(table.device));
        settings.protocol = self.narrow(settings.protocols()) as u32;
        Ok((settings, profile.map(|profile| profile.name)))
    }

    /// Changes one of the device's own settings.
    fn set(&self, key: Key, text: &str) -> Result {
        let _changing = self.changing.lock();
        let mut settings = self.current();
        *settings.value_mut(key) = parse(key, text)?;
        settings.check().map_err(refuse)?;
        (self.table.lock().profiles.iter())
            .try_for_each(|profile| profile.over(settings).check())
            .map_err(refuse)?;
        let roce = needs_roce(settings.protocol, self.table.lock().protocols(None));
        self.ports.configure(&settings, roce)?;
        self.hold_mib.store(settings.device_hold_mib, Relaxed);
        self.data_dscp.store(settings.data_dscp, Relaxed);
        if key == Key::Cipher {
            (self.ports.psp).set_cipher(Cipher::from_value(settings.cipher));
        }
        if matches!(key, Key::Encryption | Key::Protocol | Key::Encapsulation) {
            self.warn_if_silent(&settings);
        }
        let mut table = self.table.lock();
        table.device = settings;
        self.publish_protocol(&table);
        Ok(())
    }

    /// Overrides a setting in a profile or, without `text`, removes the override.
    fn set_override(&self, name: ProfileName, key: Key, text: Option<&str>) -> Result {
        let value = text.map(|text| parse(key, text)).transpose()?;

        let _changing = self.changing.lock();
        let device = self.current();
        let mut settings = self.table.lock().profile(name)?.over(device);
        *settings.value_mut(key) = value.unwrap_or(device.value(key));
        settings.check().map_err(refuse)?;
        if key == Key::Protocol {
            let roce = settings.protocols() != Protocols::MetaRoce
                || needs_roce(device.protocol, self.table.lock().protocols(Some(name)));
            self.ports.configure(&device, roce)?;
            if settings.is_encrypted() && settings.protocols() == Protocols::RoceV2 {
                let name = name.as_str();
                pr_warn!("profile {name} sends nothing: PSP cannot cover protocol=rocev2\n");
            }
        }
        let mut table = self.table.lock();
        table.profile(name)?.overrides.set(key, value);
        self.publish_protocol(&table);
        Ok(())
    }

    /// Replaces a profile's prefixes. Fails with `EEXIST` if another profile has one of them.
    fn set_prefixes(&self, name: ProfileName, text: &str) -> Result {
        let mut prefixes = KVec::with_capacity(MAX_PREFIXES, GFP_KERNEL)?;
        for word in text.split_ascii_whitespace() {
            if prefixes.len() == MAX_PREFIXES {
                return Err(E2BIG);
            }
            prefixes.push(word.parse()?, GFP_KERNEL)?;
        }
        let _changing = self.changing.lock();
        let mut table = self.table.lock();
        let tenant = table.profile(name)?.tenant;
        let others = table.profiles.iter().filter(|profile| profile.name != name);
        if others
            .flat_map(|other| other.prefixes.iter())
            .any(|taken| prefixes.contains(taken))
        {
            return Err(EEXIST);
        }
        drop(table);
        self.ports.psp.set_prefixes(tenant, &prefixes)?;
        self.table.lock().profile(name)?.prefixes = prefixes;
        Ok(())
    }

    fn add_profile(&self, name: ProfileName) -> Result {
        let profile = Profile {
            name,
            tenant: TenantId::NONE,
            overrides: Overrides::NONE,
            prefixes: KVec::new(),
        };
        let mut profile = KBox::new(profile, GFP_KERNEL)?;
        let mut table = self.table.lock();
        if table.position(name).is_ok() {
            return Err(EEXIST);
        }
        if table.profiles.len() == MAX_PROFILES {
            return Err(ENOSPC);
        }
        profile.tenant = table.last_tenant.next().ok_or(ENOSPC)?;
        table.last_tenant = profile.tenant;
        Ok(table.profiles.push_within_capacity(profile)?)
    }

    /// Removes a profile with its keys, and closes RoCEv2's port if only that needed it.
    fn remove_profile(&self, name: ProfileName) {
        let _changing = self.changing.lock();
        if let Ok(tenant) = self.tenant(Some(name)) {
            self.ports.psp.remove_tenant(tenant);
        }
        let mut table = self.table.lock();
        let had_roce = needs_roce(table.device.protocol, table.protocols(None));
        table.profiles.retain(|profile| profile.name != name);
        self.publish_protocol(&table);
        let device = table.device;
        let roce = needs_roce(device.protocol, table.protocols(None));
        drop(table);
        if had_roce && !roce {
            // If this fails the port stays open, and its packets are dropped.
            let _ = self.ports.configure(&device, false);
        }
    }
}
