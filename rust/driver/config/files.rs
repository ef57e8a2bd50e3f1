// SPDX-License-Identifier: GPL-2.0

//! The settings as configfs shows them.
//!
//! ```text
//! metaroce/DEVICE/SETTING
//! metaroce/DEVICE/{planes,drain,undrain,remove_plane}
//! metaroce/DEVICE/{key,keys,mismatches,echo}
//! metaroce/DEVICE/profiles/PROFILE/{SETTING,prefixes,key,keys}
//! ```

use super::{DeviceSettings, ProfileName};
use crate::{cc, net::MAX_PLANES};
use core::fmt::Write;
use kernel::{
    prelude::*,
    str::CString,
    sync::Arc, //
};
use metaroce_abstractions::configfs::{
    Contents,
    Directory,
    Mode, //
};
use metaroce_transport::settings::{Key, INHERIT};

/// The module's directory.
pub(crate) struct Root(Arc<Directory>);

struct NoFiles;

impl Contents for NoFiles {}

fn show_value(key: Key, value: u32, out: &mut dyn Write) -> Result {
    Ok(match key {
        Key::Cc => writeln!(out, "{}", cc::name(value)),
        _ => writeln!(out, "{}", key.kind().show(value)),
    }?)
}

impl Root {
    pub(crate) fn new(module: &'static ThisModule) -> Result<Self> {
        let directory = Directory::new(c"metaroce", KBox::new(NoFiles, GFP_KERNEL)?, module)?;
        Ok(Self(Arc::new(directory, GFP_KERNEL)?))
    }

    pub(crate) fn add_device(
        &self,
        name: &CStr,
        device: Arc<DeviceSettings>,
    ) -> Result<DeviceDirectory> {
        let files = KBox::new(DeviceFiles(device.clone()), GFP_KERNEL)?;
        let directory = Arc::new(Directory::add(&self.0, name, files)?, GFP_KERNEL)?;
        let profiles = KBox::new(Profiles(device), GFP_KERNEL)?;
        Ok(DeviceDirectory {
            _profiles: Directory::add(&directory, c"profiles", profiles)?,
            directory,
            name: name.try_into()?,
        })
    }
}

/// A device's directory. Dropping it waits for writers, which may take the RTNL lock.
pub(crate) struct DeviceDirectory {
    _profiles: Directory,
    directory: Arc<Directory>,
    name: CString,
}

impl DeviceDirectory {
    /// Gives the directory the device's present name.
    pub(crate) fn set_name(&mut self, name: CString) {
        if *self.name == *name {
            return;
        }
        match self.directory.rename(&name) {
            Ok(()) => self.name = name,
            Err(error) => pr_warn!("{:?} keeps its name in configfs: {:?}\n", self.name, error),
        }
    }
}

#[derive(Clone, Copy)]
enum DeviceFile {
    Planes,
    Drain,
    Undrain,
    RemovePlane,
    Key,
    Keys,
    Mismatches,
    Echo,
    Setting(Key),
}

impl DeviceFile {
    fn at(index: usize) -> Option<Self> {
        let others = [
            Self::Planes,
            Self::Drain,
            Self::Undrain,
            Self::RemovePlane,
            Self::Key,
            Self::Keys,
            Self::Mismatches,
            Self::Echo,
        ];
        match index.checked_sub(others.len()) {
            Some(index) => Key::ALL.get(index).copied().map(Self::Setting),
            None => others.get(index).copied(),
        }
    }
}

struct DeviceFiles(Arc<DeviceSettings>);

pub(super) fn text_of(name: &[u8]) -> &str {
    let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
    core::str::from_utf8(name).unwrap_or("?")
}

impl DeviceFiles {
    /// Each plane, with the name of its network device.
    fn planes(&self) -> impl Iterator<Item = (u8, [u8; 16])> + '_ {
        (0..MAX_PLANES as u8).filter_map(|plane| Some((plane, self.0.ports.netdev(plane)?.name())))
    }

    fn plane(&self, netdev: &str) -> Result<u8> {
        let (plane, _) = self
            .planes()
            .find(|(_, name)| text_of(name) == netdev)
            .ok_or(ENODEV)?;
        Ok(plane)
    }

    fn show_planes(&self, out: &mut dyn Write) -> Result {
        let ports = &self.0.ports;
        for (plane, name) in self.planes() {
            let up = ports.netdev(plane).is_some_and(|netdev| netdev.is_up());
            let state = match (up, ports.drained() & (1 << plane) != 0) {
                (true, false) => "up",
                (true, true) => "drained",
                (false, false) => "down",
                (false, true) => "down drained",
            };
            writeln!(out, "{plane} {} {state}", text_of(&name))?;
        }
        Ok(())
    }
}

impl Contents for DeviceFiles {
    fn file(&self, index: usize) -> Option<(&str, Mode)> {
        Some(match DeviceFile::at(index)? {
            DeviceFile::Planes => ("planes", Mode::ReadOnly),
            DeviceFile::Drain => ("drain", Mode::WriteOnly),
            DeviceFile::Undrain => ("undrain", Mode::WriteOnly),
            DeviceFile::RemovePlane => ("remove_plane", Mode::WriteOnly),
            DeviceFile::Key => ("key", Mode::WriteOnly),
            DeviceFile::Keys => ("keys", Mode::ReadOnly),
            DeviceFile::Mismatches => ("mismatches", Mode::ReadOnly),
            DeviceFile::Echo => ("echo", Mode::ReadWrite),
            DeviceFile::Setting(key) => (key.name(), Mode::ReadWrite),
        })
    }

    fn show(&self, index: usize, out: &mut dyn Write) -> Result {
        match DeviceFile::at(index) {
            Some(DeviceFile::Planes) => self.show_planes(out),
            Some(DeviceFile::Keys) => self.0.show_keys(None, out),
            Some(DeviceFile::Mismatches) => self.0.ports.psp.reports.show_mismatches(out),
            Some(DeviceFile::Echo) => self.0.ports.psp.reports.show_replies(out),
            Some(DeviceFile::Setting(key)) => show_value(key, self.0.current().value(key), out),
            _ => Err(EPERM),
        }
    }

    fn store(&self, index: usize, text: &str) -> Result {
        let ports = &self.0.ports;
        match DeviceFile::at(index) {
            Some(DeviceFile::Drain) => ports.set_drained(self.plane(text)?, true),
            Some(DeviceFile::Undrain) => ports.set_drained(self.plane(text)?, false),
            Some(DeviceFile::RemovePlane) => ports.remove_plane(self.plane(text)?),
            Some(DeviceFile::Key) => self.0.set_keys(None, text),
            Some(DeviceFile::Echo) => ports.ping(&text.parse()?, self.0.data_dscp()),
            Some(DeviceFile::Setting(key)) => self.0.set(key, text),
            _ => Err(EPERM),
        }
    }
}

struct Profiles(Arc<DeviceSettings>);

impl Contents for Profiles {
    fn make_directory(&self, name: &CStr) -> Result<KBox<dyn Contents>> {
        let name = ProfileName::new(name.to_bytes())?;
        self.0.add_profile(name)?;
        Ok(KBox::new(
            ProfileFiles {
                device: self.0.clone(),
                name,
            },
            GFP_KERNEL,
        )?)
    }
}

/// The files of a profile that come before its settings.
const PREFIXES: usize = 0;
const KEY: usize = 1;
const KEYS: usize = 2;

/// Owns a profile.
struct ProfileFiles {
    device: Arc<DeviceSettings>,
    name: ProfileName,
}

fn profile_key(file: usize) -> Option<Key> {
    Key::of_profiles().nth(file.checked_sub(KEYS + 1)?)
}

impl Contents for ProfileFiles {
    fn file(&self, index: usize) -> Option<(&str, Mode)> {
        Some(match index {
            PREFIXES => ("prefixes", Mode::ReadWrite),
            KEY => ("key", Mode::WriteOnly),
            KEYS => ("keys", Mode::ReadOnly),
            _ => (profile_key(index)?.name(), Mode::ReadWrite),
        })
    }

    fn show(&self, index: usize, out: &mut dyn Write) -> Result {
        match index {
            KEY => return Err(EPERM),
            KEYS => return self.device.show_keys(Some(self.name), out),
            _ => {}
        }
        let mut table = self.device.table.lock();
        let profile = table.profile(self.name)?;
        let Some(key) = profile_key(index) else {
            return Ok(profile
                .prefixes
                .iter()
                .try_for_each(|prefix| writeln!(out, "{prefix}"))?);
        };
        match profile.overrides.get(key) {
            Some(value) => show_value(key, value, out),
            None => Ok(writeln!(out, "{INHERIT}")?),
        }
    }

    fn store(&self, index: usize, text: &str) -> Result {
        let settings = &self.device;
        match profile_key(index) {
            Some(key) => settings.set_override(self.name, key, (text != INHERIT).then_some(text)),
            None if index == PREFIXES => settings.set_prefixes(self.name, text),
            None if index == KEY => settings.set_keys(Some(self.name), text),
            None => Err(EPERM),
        }
    }
}

impl Drop for ProfileFiles {
    fn drop(&mut self) {
        self.device.remove_profile(self.name);
    }
}
