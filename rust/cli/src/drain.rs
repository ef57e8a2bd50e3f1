// SPDX-License-Identifier: GPL-2.0

//! `drain` and `undrain`.

use crate::{
    report, status,
    system::{
        configfs::{Configfs, Plane},
        rdma::Link,
    },
};
use anyhow::{bail, ensure, Context, Result};
use std::{
    io::{self, Write},
    thread::sleep,
    time::{Duration, Instant},
};

const POLL: Duration = Duration::from_millis(20);

/// Move traffic off a plane, before work on its link
///
/// The device stops sending data on the plane and asks its peers to do the same. The command
/// returns once this host has nothing in flight there.
#[derive(clap::Args)]
pub struct Drain {
    #[command(flatten)]
    target: Target,
    /// Drain even the last working plane, which stops all traffic
    #[arg(short, long)]
    force: bool,
    /// Seconds to wait for the packets in flight
    #[arg(short, long, value_name = "SECONDS", default_value = "10", value_parser = crate::seconds)]
    timeout: Duration,
}

/// Take a drained plane back into use
#[derive(clap::Args)]
pub struct Undrain {
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct Target {
    /// The device
    device: String,
    /// The plane's network interface
    netdev: String,
}

impl Target {
    /// The plane, and the device's others.
    fn find(&self) -> Result<(Plane, Vec<Plane>)> {
        let Self { device, netdev } = self;
        Link::named(device)?;
        let mut planes = Configfs::open()?.planes(device)?;
        let Some(position) = planes.iter().position(|plane| plane.netdev == *netdev) else {
            let names: Vec<_> = planes.iter().map(|plane| &*plane.netdev).collect();
            bail!(
                "{device} has no plane on {netdev}, only on {}",
                names.join(", ")
            );
        };
        Ok((planes.remove(position), planes))
    }

    /// `action` is the name of the file that does it.
    fn act(&self, action: &str) -> Result<()> {
        let Self { device, netdev } = self;
        let written = Configfs::open()?.write(&format!("{device}/{action}"), netdev);
        written.with_context(|| format!("cannot {action} {netdev}"))
    }

    fn show(&self, json: bool) -> Result<bool> {
        let (plane, _) = self.find()?;
        if json {
            report(&plane)?;
        } else {
            let (device, state) = (&self.device, plane.state());
            writeln!(
                io::stdout(),
                "{device}: plane {} on {} is {state}",
                plane.index,
                plane.netdev
            )?;
        }
        Ok(true)
    }
}

impl Drain {
    pub fn run(self, json: bool) -> Result<bool> {
        let Target { device, netdev } = &self.target;
        let (plane, others) = self.target.find()?;
        ensure!(
            self.force || !plane.is_ready() || others.iter().any(Plane::is_ready),
            "{netdev} is the last working plane of {device}; --force drains it all the same"
        );
        self.target.act("drain")?;
        let deadline = Instant::now() + self.timeout;
        while let packets @ 1.. = status::in_flight(device, plane.index)? {
            ensure!(
                Instant::now() < deadline,
                "{netdev} is drained, but {packets} packets are still in flight on it"
            );
            sleep(POLL);
        }
        self.target.show(json)
    }
}

impl Undrain {
    pub fn run(self, json: bool) -> Result<bool> {
        self.target.find()?;
        self.target.act("undrain")?;
        self.target.show(json)
    }
}
