// SPDX-License-Identifier: GPL-2.0

//! All that can be configured of one device, and the rules that it must keep.

use crate::{cc, system::configfs::Configfs};
use anyhow::{anyhow, bail, ensure, Context, Result};
use ipnet::IpNet;
use metaroce_transport::{
    settings::Invalid,
    settings::{Key, Overrides, Scope, INHERIT},
    Settings,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

pub type Prefixes = BTreeSet<IpNet>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    /// The netdev of each plane, by index.
    pub planes: BTreeMap<u64, String>,
    pub settings: Settings,
    pub profiles: BTreeMap<String, Profile>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub prefixes: Prefixes,
    overrides: Overrides,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            prefixes: Prefixes::new(),
            overrides: Overrides::NONE,
        }
    }
}

impl Profile {
    /// The profile's own value of a setting.
    pub fn get(&self, key: Key) -> Option<u32> {
        self.overrides.get(key)
    }

    pub fn set(&mut self, key: Key, value: Option<u32>) {
        self.overrides.set(key, value);
    }

    /// The settings of a queue pair that has this profile.
    pub fn over(&self, settings: Settings) -> Settings {
        settings.with(&self.overrides)
    }

    fn read(configfs: &Configfs, directory: &str) -> Result<Self> {
        let prefixes = configfs.read(&format!("{directory}/prefixes"))?;
        let mut profile = Self {
            prefixes: parse_prefixes(&prefixes)?,
            ..Self::default()
        };
        for key in Key::of_profiles() {
            let text = configfs.read(&format!("{directory}/{}", key.name()))?;
            let own = (text != INHERIT).then(|| parse_stored(key, &text));
            profile.set(key, own.transpose()?);
        }
        Ok(profile)
    }
}

impl Layout {
    pub fn read(configfs: &Configfs, device: &str) -> Result<Self> {
        let planes = configfs.planes(device)?.into_iter();
        let planes = planes.map(|plane| (plane.index, plane.netdev)).collect();
        let mut layout = Self {
            planes,
            ..Self::default()
        };
        for &key in Key::ALL {
            let text = configfs.read(&format!("{device}/{}", key.name()))?;
            *layout.settings.value_mut(key) = parse_stored(key, &text)
                .context("the loaded module is of another version than this command")?;
        }
        for name in configfs.profiles(device)? {
            let profile = Profile::read(configfs, &format!("{device}/profiles/{name}"))?;
            layout.profiles.insert(name, profile);
        }
        Ok(layout)
    }

    /// Checks the rules that the module enforces after every write.
    pub fn check(&self) -> Result<()> {
        self.settings.check()?;
        let mut owners = BTreeMap::new();
        for (name, profile) in &self.profiles {
            profile
                .over(self.settings)
                .check()
                .with_context(|| format!("in profile {name}"))?;
            for prefix in &profile.prefixes {
                if let Some(other) = owners.insert(prefix, name) {
                    bail!("the profiles {other} and {name} both have the prefix {prefix}");
                }
            }
        }
        Ok(())
    }
}

/// Finds a setting. If `name` is none, the error suggests one, or one of `other_names`.
pub fn parse_key(name: &str, other_names: &[&str]) -> Result<Key> {
    Key::named(name).ok_or_else(|| {
        let names = Key::ALL
            .iter()
            .map(|key| key.name())
            .chain(other_names.iter().copied());
        let typed = name.to_lowercase();
        let nearest = names
            .map(|known| (strsim::damerau_levenshtein(&typed, known), known))
            .min();
        match nearest {
            Some((..=3, known)) => anyhow!("there is no setting {name:?}; did you mean {known}?"),
            _ => anyhow!("there is no setting {name:?}; `metaroce get DEVICE` lists them"),
        }
    })
}

/// A value that the module shows.
fn parse_stored(key: Key, text: &str) -> Result<u32> {
    match key {
        Key::Cc => cc::names::parse_stored(text),
        _ => parse_value(key, text),
    }
}

pub fn show_value(key: Key, value: u32) -> String {
    match key {
        Key::Cc => cc::names::show(value),
        _ => key.kind().show(value).to_string(),
    }
}

pub fn parse_value(key: Key, text: &str) -> Result<u32> {
    if key == Key::Cc {
        return cc::names::parse(text);
    }
    key.kind()
        .parse(text)
        .ok_or_else(|| anyhow!("{}, not {text:?}", Invalid::Value(key)))
}

/// A setting's value in a profile.
pub fn parse_override(key: Key, text: &str) -> Result<Option<u32>> {
    ensure!(
        key.scope() == Scope::Profile,
        "{} is set on a device, not a profile",
        key.name()
    );
    (text != INHERIT)
        .then(|| parse_value(key, text))
        .transpose()
}

/// Takes `ADDRESS/LENGTH`, or an address alone for that one host.
pub fn parse_prefix(text: &str) -> Result<IpNet> {
    let prefix = text
        .parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let prefix = prefix.map_err(|_| anyhow!("{text:?} is not a prefix like 10.1.0.0/16"))?;
    ensure!(
        prefix == prefix.trunc(),
        "{text} has host bits; did you mean {}?",
        prefix.trunc()
    );
    let address = prefix.addr();
    ensure!(
        address == address.to_canonical(),
        "write {text} as an IPv4 prefix"
    );
    Ok(prefix)
}

/// Takes prefixes with commas or space between them.
pub fn parse_prefixes(text: &str) -> Result<Prefixes> {
    text.replace(',', " ")
        .split_whitespace()
        .map(parse_prefix)
        .collect()
}

pub fn show_prefixes(prefixes: &Prefixes, separator: &str) -> String {
    prefixes
        .iter()
        .map(IpNet::to_string)
        .collect::<Vec<_>>()
        .join(separator)
}

/// Checks a name that is to become a directory.
pub fn check_name(what: &str, name: &str, longest: usize) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    ensure!(
        (1..=longest).contains(&name.len()) && name.bytes().all(allowed) && !name.starts_with('.'),
        "{name:?} cannot name a {what}: use up to {longest} letters, digits, '_', '-' and '.'"
    );
    Ok(())
}

/// Checks a name as the kernel's `dev_valid_name` does. A `%` would be replaced by a number.
pub fn check_netdev_name(name: &str) -> Result<()> {
    const LONGEST: usize = libc::IFNAMSIZ - 1;

    // The kernel's white space is that of Latin-1.
    let allowed = |byte: u8| !b"/:%\0 \t\n\x0b\x0c\r\xa0".contains(&byte);
    ensure!(
        (1..=LONGEST).contains(&name.len()) && name.bytes().all(allowed) && !matches!(name, "." | ".."),
        "{name:?} cannot name a network interface: use up to {LONGEST} bytes, with no space, '/', ':' or '%'"
    );
    Ok(())
}
