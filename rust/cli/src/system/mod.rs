// SPDX-License-Identifier: GPL-2.0

//! The host, as the commands see it.

pub mod configfs;
mod netlink;
pub mod network;
pub mod rdma;

use anyhow::{bail, Context, Result};
use std::process::Command;

/// Runs one of the system's tools, and returns what it printed.
pub fn run(program: &str, arguments: &[&str]) -> Result<String> {
    // An ordinary user's path lacks the directories of some.
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    let output = Command::new(program)
        .args(arguments)
        .env("PATH", path)
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        bail!(
            "{program}: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
