// SPDX-License-Identifier: GPL-2.0

//! The module's directory in configfs.

use anyhow::{Context, Result};
use rustix::mount::{fsconfig_create, fsmount, fsopen, FsMountFlags, FsOpenFlags, MountAttrFlags};
use serde::Serialize;
use std::{
    fs,
    io::{self, Write},
    net::SocketAddr,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    time::Duration,
};

const USUAL_PLACE: &str = "/sys/kernel/config/metaroce";

/// One line of a device's `planes`.
#[derive(Clone, Serialize)]
pub struct Plane {
    #[serde(rename = "plane")]
    pub index: u64,
    pub netdev: String,
    pub up: bool,
    pub drained: bool,
}

impl Plane {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let (index, netdev, state) = (words.next()?, words.next()?, words.next()?);
        Some(Self {
            index: index.parse().ok()?,
            netdev: netdev.into(),
            up: state != "down",
            drained: words.next().unwrap_or(state) == "drained",
        })
    }

    /// Whether data may be sent on it.
    pub fn is_ready(&self) -> bool {
        self.up && !self.drained
    }

    pub fn state(&self) -> &'static str {
        match (self.up, self.drained) {
            (false, _) => "down",
            (true, true) => "drained",
            (true, false) => "up",
        }
    }
}

/// Paths are relative to the module's directory.
pub struct Configfs {
    root: PathBuf,
    _mount: Option<OwnedFd>,
}

/// A mount that only this process sees, and that ends with it.
fn mount_privately() -> io::Result<OwnedFd> {
    let context = fsopen("configfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    Ok(fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::empty(),
    )?)
}

impl Configfs {
    /// Works for root even where configfs is not mounted, as under `ip netns exec`.
    pub fn open() -> Result<Self> {
        if Path::new(USUAL_PLACE).exists() {
            return Ok(Self {
                root: USUAL_PLACE.into(),
                _mount: None,
            });
        }
        let mount = mount_privately().context("configfs is not mounted on /sys/kernel/config")?;
        let root = format!("/proc/self/fd/{}/metaroce", mount.as_raw_fd()).into();
        Ok(Self {
            root,
            _mount: Some(mount),
        })
    }

    pub fn read(&self, path: &str) -> Result<String> {
        let text = fs::read_to_string(self.root.join(path));
        Ok(text
            .with_context(|| format!("cannot read {USUAL_PLACE}/{path}"))?
            .trim()
            .into())
    }

    pub fn open_to_write(&self, path: &str) -> io::Result<fs::File> {
        fs::File::options().write(true).open(self.root.join(path))
    }

    pub fn write_bytes(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.open_to_write(path)?.write_all(bytes)
    }

    pub fn write(&self, path: &str, text: &str) -> io::Result<()> {
        self.write_bytes(path, format!("{text}\n").as_bytes())
    }

    pub fn make_directory(&self, path: &str) -> io::Result<()> {
        fs::create_dir(self.root.join(path))
    }

    pub fn remove_directory(&self, path: &str) -> io::Result<()> {
        fs::remove_dir(self.root.join(path))
    }

    pub fn planes(&self, device: &str) -> Result<Vec<Plane>> {
        let text = self.read(&format!("{device}/planes"))?;
        let plane = |line| Plane::parse(line).with_context(|| format!("{line:?} is no plane"));
        text.lines().map(plane).collect()
    }

    /// The latest senders of packets under another key, each with the time since.
    pub fn mismatches(&self, device: &str) -> Result<Vec<(SocketAddr, Duration)>> {
        let entry = |line: &str| {
            let mut words = line.split(' ');
            let peer = SocketAddr::new(words.next()?.parse().ok()?, words.next()?.parse().ok()?);
            Some((peer, Duration::from_micros(words.next()?.parse().ok()?)))
        };
        let text = self.read(&format!("{device}/mismatches"))?;
        let entry = |line| entry(line).with_context(|| format!("{line:?} is no mismatch"));
        text.lines().map(entry).collect()
    }

    pub fn profiles(&self, device: &str) -> Result<Vec<String>> {
        let names = fs::read_dir(self.root.join(device).join("profiles")).and_then(|entries| {
            entries
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect()
        });
        names.with_context(|| format!("cannot list the profiles of {device}"))
    }
}
