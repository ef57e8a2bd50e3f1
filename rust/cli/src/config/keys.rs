// SPDX-License-Identifier: GPL-2.0

//! The key files that a configuration names.

use super::{
    file::{Devices, Error},
    plan::{Change, Step},
};
use crate::{
    key::{self, KeyId, KeyText},
    system::configfs::Configfs,
};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq)]
pub struct KeySource {
    /// The profile that it is for, or else the device.
    profile: Option<String>,
    path: PathBuf,
    line: usize,
}

impl KeySource {
    pub fn new(profile: Option<&str>, path: Option<&str>, line: usize) -> Result<Self> {
        let path = path.filter(|path| !path.is_empty());
        Ok(Self {
            profile: profile.map(Into::into),
            path: (path.context("key_file takes a path, like \"/etc/metaroce.key\"")?).into(),
            line,
        })
    }

    /// Whether `device` has the keys of the file at `path` already. It may not exist yet.
    fn is_loaded(&self, device: &str, path: &Path) -> Result<bool> {
        let wanted = KeyText::read(path)?.ids()?;
        let directory = key::directory(device, self.profile.as_deref());
        let loaded = Configfs::open().and_then(|it| KeyId::read(&it, &directory));
        Ok(loaded.ok().flatten() == Some(wanted))
    }
}

/// The loads that the file `configuration` asks for. They cannot be undone, so they come after all
/// other changes. With `examine`, each key file is checked, and left out if it is loaded.
pub fn plan(
    devices: &Devices,
    configuration: &Path,
    examine: bool,
) -> Result<Vec<Change>, Vec<Error>> {
    let (mut changes, mut errors) = (Vec::new(), Vec::new());
    for (name, device) in devices {
        // A tenant's addresses are under the device's keys until it has its own.
        let mut sources = Vec::from_iter(&device.key_files);
        sources.sort_by_key(|source| source.profile.is_none());
        for source in sources {
            let path = configuration.with_file_name("").join(&source.path);
            match examine.then(|| source.is_loaded(name, &path)) {
                Some(Ok(true)) => {}
                Some(Err(error)) => errors.push(Error {
                    line: source.line,
                    message: format!("{error:#}"),
                }),
                Some(Ok(false)) | None => changes.push(Change {
                    device: name.clone(),
                    step: Step::LoadKeys(source.profile.clone(), path),
                    undo: Step::RestoreKeys,
                }),
            }
        }
    }
    errors.sort_by_key(|error| error.line);
    errors.is_empty().then_some(changes).ok_or(errors)
}
