// SPDX-License-Identifier: GPL-2.0

//! `key`.

mod file;
mod rotate;
mod state;

pub use file::KeyText;
pub use state::{Encryption, KeyId};

use crate::{
    report,
    system::{configfs::Configfs, rdma::Link},
};
use anyhow::{ensure, Context, Result};
use metaroce_transport::psp::KeyFile;
use rotate::Step;
use serde_json::json;
use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

/// Make, load and rotate the keys for encryption
///
/// Generate one key file, copy it to each host by a safe way, and there run `metaroce key load` and
/// `metaroce set DEVICE encryption=psp`. No command prints a key, only its fingerprint.
#[derive(clap::Args)]
pub struct Key {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a new key file that only its owner can read; it overwrites nothing
    Generate {
        /// The key file
        file: PathBuf,
    },
    /// Replace the keys of a device or of a profile by those of a file
    ///
    /// Traffic under a key that stays is not disturbed. A profile that gets keys becomes a tenant:
    /// the addresses in its prefixes then use no others.
    Load {
        #[command(flatten)]
        owner: Owner,
        /// The key file, which nobody but its owner may have access to
        file: PathBuf,
    },
    /// Wipe the keys of a device or of a profile, whose encrypted traffic then stops
    Unload {
        #[command(flatten)]
        owner: Owner,
    },
    /// Take a key file one step through a rotation
    ///
    /// The steps are add, switch and retire. After each, load the file on every host before you take
    /// the next. No packet is lost that way.
    Rotate {
        /// The key file
        file: PathBuf,
        /// The step
        step: Step,
    },
    /// Show the fingerprints of a file's keys, to compare with those in `metaroce status`
    Show {
        /// The key file
        file: PathBuf,
    },
}

#[derive(clap::Args)]
struct Owner {
    /// The device
    device: String,
    /// This profile of it instead
    #[arg(short, long, value_name = "NAME")]
    profile: Option<String>,
}

/// The directory in configfs of `profile`, or else of `device`.
pub fn directory(device: &str, profile: Option<&str>) -> String {
    profile.map_or(device.into(), |name| format!("{device}/profiles/{name}"))
}

impl Owner {
    /// Checks that it exists, and returns its directory.
    fn find(&self, configfs: &Configfs) -> Result<String> {
        let Self { device, profile } = self;
        if let Some(name) = profile {
            ensure!(
                configfs.profiles(device)?.contains(name),
                "{device} has no profile {name}; add it with `metaroce set {device} --profile {name} prefixes=PREFIX`"
            );
        }
        Ok(directory(device, profile.as_deref()))
    }

    /// Loads `text`, or else unloads. Returns the keys that it then has.
    fn change(&self, text: Option<&KeyText>) -> Result<Vec<KeyId>> {
        Link::named(&self.device)?;
        let configfs = Configfs::open()?;
        let directory = self.find(&configfs)?;
        match text {
            Some(text) => text.load(&configfs, &directory)?,
            None => (configfs.write(&format!("{directory}/key"), "none"))
                .context("cannot unload the keys")?,
        }
        Encryption::read(&configfs, &self.device)?.warn();
        Ok(KeyId::read(&configfs, &directory)?.unwrap_or_default())
    }

    fn name(&self) -> String {
        let profile = self.profile.as_ref();
        profile.map_or(self.device.clone(), |it| {
            format!("{} profile {it}", self.device)
        })
    }
}

fn generate(path: &Path) -> Result<KeyText> {
    let digits = file::random_key()?;
    let text = KeyText::new(&KeyFile {
        keys: [Some(file::hex_key(&digits)?), None],
        send: 0,
        newest: 0,
    })?;
    text.create(path)?;
    Ok(text)
}

impl Key {
    pub fn run(self, json: bool) -> Result<bool> {
        let named = |path: &Path| path.display().to_string();
        let mut advice = None;
        let (name, keys) = match &self.action {
            Action::Generate { file } => (named(file), generate(file)?.ids()?),
            Action::Load { owner, file } => {
                (owner.name(), owner.change(Some(&KeyText::read(file)?))?)
            }
            Action::Unload { owner } => (owner.name(), owner.change(None)?),
            Action::Rotate { file, step } => {
                advice = Some(step.advice());
                (named(file), step.take(file)?.ids()?)
            }
            Action::Show { file } => (named(file), KeyText::read(file)?.ids()?),
        };
        if json {
            report(&json!({"keys": keys}))?;
        } else {
            let mut out = io::stdout().lock();
            writeln!(out, "{name}: {}", KeyId::list(&keys))?;
            advice.map_or(Ok(()), |advice| writeln!(out, "{advice}"))?;
        }
        Ok(true)
    }
}
