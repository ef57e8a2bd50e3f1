// SPDX-License-Identifier: GPL-2.0

//! Encrypted echoes. Only the device has the keys, so it sends the requests and lists the replies.

use crate::system::configfs::Configfs;
use anyhow::{Context, Result};
use std::{
    collections::HashSet,
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

/// How often the lists are read. They hold only the latest entries.
pub const POLL: Duration = Duration::from_millis(2);

pub struct DeviceEcho {
    configfs: Configfs,
    device: String,
    file: String,
}

impl DeviceEcho {
    /// Only root can.
    pub fn open(device: &str) -> Result<Self> {
        let (configfs, file) = (Configfs::open()?, format!("{device}/echo"));
        (configfs.open_to_write(&file)).context("cannot have the device send echo requests")?;
        Ok(Self {
            configfs,
            device: device.into(),
            file,
        })
    }

    /// Sends a request from `source`, by the netdev `ifindex`, to the host at `destination`.
    pub fn send(
        &self,
        (ifindex, source, destination): (u32, SocketAddr, SocketAddr),
        (run, id): (u32, u16),
        size: u16,
    ) -> io::Result<()> {
        let (from, port, to) = (source.ip(), source.port(), destination.ip());
        let request = format!("{ifindex} {from} {port} {to} {size} {run} {id}");
        self.configfs.write(&self.file, &request)
    }

    /// The ids of the latest replies to `run`, each with the time when it came.
    pub fn replies(&self, run: u32) -> Result<Vec<(u16, Instant)>> {
        let text = self.configfs.read(&self.file)?;
        let (now, prefix) = (Instant::now(), format!("{run} "));
        let reply = |line: &str| {
            let (id, age) = line.strip_prefix(&prefix)?.split_once(' ')?;
            let age = Duration::from_micros(age.parse().ok()?);
            Some((id.parse().ok()?, now.checked_sub(age)?))
        };
        Ok(text.lines().filter_map(reply).collect())
    }

    /// The addresses and source ports from which packets under another key have come since `start`.
    pub fn mismatches(&self, start: Instant) -> Result<HashSet<SocketAddr>> {
        let all = self.configfs.mismatches(&self.device)?.into_iter();
        let recent = all.filter(|&(_, age)| age <= start.elapsed());
        Ok(recent.map(|(peer, _)| peer).collect())
    }
}
