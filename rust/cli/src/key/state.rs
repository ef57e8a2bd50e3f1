// SPDX-License-Identifier: GPL-2.0

//! What a device shows of its encryption.

use super::directory;
use crate::system::configfs::Configfs;
use anyhow::{Context, Result};
use metaroce_transport::{
    settings::{Key, INHERIT},
    Settings,
};
use serde::Serialize;
use std::{collections::BTreeMap, net::IpAddr, time::Duration};

/// For how long a peer is reported after its last packet under a wrong key.
const RECENT: Duration = Duration::from_secs(60);

/// A master key, without its secret.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct KeyId {
    /// 0 or 1.
    pub number: usize,
    pub fingerprint: String,
    /// Whether it is the one to encrypt with.
    pub send: bool,
}

impl KeyId {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(' ');
        Some(Self {
            number: words.next()?.parse().ok()?,
            fingerprint: words.next()?.into(),
            send: words.next()? == "send",
        })
    }

    /// The keys of the device or the profile that has `directory`, unless that is no tenant.
    pub fn read(configfs: &Configfs, directory: &str) -> Result<Option<Vec<Self>>> {
        let text = configfs.read(&format!("{directory}/keys"))?;
        let lines = text.lines().filter(|&line| line != "none");
        let keys =
            lines.map(|line| Self::parse(line).with_context(|| format!("{line:?} is no key")));
        (text != INHERIT).then(|| keys.collect()).transpose()
    }

    pub fn list(keys: &[Self]) -> String {
        let show = |key: &Self| {
            let role = if key.send { "" } else { " (only to receive)" };
            format!("key{} {}{role}", key.number, key.fingerprint)
        };
        match keys {
            [] => "no key".into(),
            keys => Vec::from_iter(keys.iter().map(show)).join(", "),
        }
    }
}

/// Why a device sends nothing.
#[derive(Serialize)]
pub struct Fault {
    pub cause: String,
    pub cure: String,
}

#[derive(Serialize)]
pub struct Encryption {
    #[serde(skip)]
    device: String,
    pub on: bool,
    pub cipher: String,
    pub keys: Vec<KeyId>,
    /// The profiles that have keys of their own, or have had.
    pub tenants: BTreeMap<String, Vec<KeyId>>,
    pub fault: Option<Fault>,
    /// The profiles that send nothing because they have `protocol=rocev2`.
    pub uncovered: Vec<String>,
    /// The peers that have lately used another key, each with the seconds since.
    pub mismatches: BTreeMap<IpAddr, u64>,
}

impl Encryption {
    pub fn read(configfs: &Configfs, device: &str) -> Result<Self> {
        let mut settings = Settings::DEFAULT;
        for key in [
            Key::Encryption,
            Key::Cipher,
            Key::Protocol,
            Key::Encapsulation,
        ] {
            let text = configfs.read(&format!("{device}/{}", key.name()))?;
            *settings.value_mut(key) = key.kind().parse(&text).context("unknown setting")?;
        }
        let mut this = Self {
            device: device.into(),
            on: settings.is_encrypted(),
            cipher: settings.get(Key::Cipher).to_string(),
            keys: KeyId::read(configfs, device)?.unwrap_or_default(),
            tenants: BTreeMap::new(),
            fault: None,
            uncovered: Vec::new(),
            mismatches: BTreeMap::new(),
        };
        for name in configfs.profiles(device)? {
            let directory = directory(device, Some(&name));
            if this.on && configfs.read(&format!("{directory}/protocol"))? == "rocev2" {
                this.uncovered.push(name.clone());
            }
            let keys = KeyId::read(configfs, &directory)?;
            this.tenants.extend(keys.map(|keys| (name, keys)));
        }
        if this.on {
            this.fault = this.find_fault(&settings);
            let recent = configfs.mismatches(device)?.into_iter();
            let recent = recent.filter(|&(_, age)| age < RECENT);
            // The latest comes last.
            (this.mismatches).extend(recent.map(|(peer, age)| (peer.ip(), age.as_secs())));
        }
        Ok(this)
    }

    fn find_fault(&self, settings: &Settings) -> Option<Fault> {
        let device = &self.device;
        if let Some(key) = settings.obstacle_to_psp() {
            let (name, usual) = (key.name(), Settings::DEFAULT.get(key));
            return Some(Fault {
                cause: format!("PSP cannot cover {name}={}", settings.get(key)),
                cure: format!("sudo metaroce set {device} {name}={usual}"),
            });
        }
        (self.keys.is_empty() && self.tenants.values().all(Vec::is_empty)).then(|| Fault {
            cause: "encryption is on, and no key is loaded".into(),
            cure: format!("sudo metaroce key load {device} FILE"),
        })
    }

    /// Says why the device sends nothing, if that is so.
    pub fn complaint(&self) -> Option<String> {
        let Fault { cause, cure } = self.fault.as_ref()?;
        Some(format!(
            "{} sends nothing: {cause}; run `{cure}`",
            self.device
        ))
    }

    /// Prints that.
    pub fn warn(&self) {
        if let Some(complaint) = self.complaint() {
            eprintln!("metaroce: {complaint}");
        }
    }

    /// The cipher and the device's own keys.
    pub fn summary(&self) -> String {
        format!("PSP with {}, {}", self.cipher, KeyId::list(&self.keys))
    }
}
