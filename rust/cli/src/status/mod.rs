// SPDX-License-Identifier: GPL-2.0

//! `status`, `top` and `record`.

mod health;
mod prometheus;
mod record;
mod snapshot;
mod top;
mod view;

pub use record::{Record, Report};
pub use top::Top;

use crate::{report, table};
use anyhow::Result;
use snapshot::Snapshot;
use std::{io::Write, thread::sleep, time::Duration};

/// Show devices, planes, queue pairs and flows
///
/// Rates and shares are measured over a short interval. A flow is "down" if its path has failed,
/// "stalled" if it times out and delivers nothing, "lossy" if it resends over 2% of its packets,
/// and "slow" if its round trip is over four times, and 1 ms more than, that of its best sibling.
/// A plane is "avoided" if a busy queue pair has moved all its traffic to other planes.
#[derive(clap::Args)]
pub struct Status {
    /// The device to show [default: all]
    device: Option<String>,
    /// Leave out queue pairs and flows
    #[arg(short, long)]
    brief: bool,
    /// Seconds over which to measure
    #[arg(short, long, value_name = "SECONDS", default_value = "0.5", value_parser = crate::seconds)]
    interval: Duration,
    /// Print Prometheus's text format
    #[arg(long, conflicts_with_all = ["json", "interval"])]
    prometheus: bool,
}

impl Status {
    pub fn run(self, json: bool) -> Result<bool> {
        let mut snapshot = Snapshot::take(self.device.as_deref())?;
        if !self.prometheus && snapshot.has_flows() {
            sleep(self.interval);
            snapshot = Snapshot::take(self.device.as_deref())?.since(&snapshot);
        }
        if self.brief {
            snapshot
                .devices
                .iter_mut()
                .for_each(|device| device.qps.clear());
        }
        if self.prometheus {
            std::io::stdout().write_all(prometheus::render(&snapshot).as_bytes())?;
        } else if json {
            report(&snapshot)?;
        } else {
            table::print(&view::render(&snapshot, true))?;
        }
        Ok(true)
    }
}

/// The packets that the flows of `device` have in flight on a plane.
pub fn in_flight(device: &str, plane: u64) -> Result<u64> {
    let devices = Snapshot::take(Some(device))?.devices;
    let flows = devices
        .iter()
        .flat_map(|device| &device.qps)
        .flat_map(|qp| &qp.flows);
    Ok(flows
        .filter(|flow| flow.plane == plane)
        .map(|flow| flow.window.in_flight)
        .sum())
}
