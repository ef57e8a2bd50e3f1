// SPDX-License-Identifier: GPL-2.0

//! `doctor`.

mod device;
mod encryption;
mod host;
mod peer;

use crate::{
    ping, report,
    system::rdma::Link,
    table::{self, Line, Tone},
    Usage,
};
use anyhow::Result;
use serde::Serialize;
use std::net::IpAddr;

/// Check this host and its devices, and name a cure for each problem
///
/// The checks cover the module, the provider and its ABI, the limit on locked memory, the UDP port,
/// each device's GIDs, keys, links, MTUs, offloads and routes, and other RDMA devices on its links. An
/// error means that programs will fail, and makes the command fail. A warning means that they may
/// be slow or limited.
#[derive(clap::Args)]
pub struct Doctor {
    /// The device to check [default: all in this network namespace]
    device: Option<String>,
    /// Check that each plane carries full packets to a MetaRoCE device at this address, or at one
    /// of these
    #[arg(short, long = "peer", value_name = "ADDRESS")]
    peers: Vec<IpAddr>,
}

#[derive(Clone, Copy, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Error,
}

/// What a check has seen.
#[derive(Serialize)]
struct Outcome {
    level: Level,
    message: String,
    cure: Option<String>,
}

fn ok(message: impl Into<String>) -> Outcome {
    Outcome {
        level: Level::Ok,
        message: message.into(),
        cure: None,
    }
}

fn warning(message: impl Into<String>, cure: impl Into<String>) -> Outcome {
    Outcome {
        level: Level::Warning,
        message: message.into(),
        cure: Some(cure.into()),
    }
}

fn error(message: impl Into<String>, cure: impl Into<String>) -> Outcome {
    Outcome {
        level: Level::Error,
        ..warning(message, cure)
    }
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    /// `host`, a device, or `DEVICE/NETDEV`.
    subject: String,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Default, Serialize)]
struct Findings {
    findings: Vec<Finding>,
}

impl Findings {
    /// A check that could not be made does not stop the others.
    fn add(&mut self, subject: &str, check: &'static str, outcome: Result<Outcome>) {
        let outcome = outcome.unwrap_or_else(|cause| {
            warning(
                format!("not checked: {cause:#}"),
                "install what is missing, or run as root",
            )
        });
        self.findings.push(Finding {
            check,
            subject: subject.into(),
            outcome,
        });
    }

    fn render(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        let mut heading = "";
        for Finding {
            check,
            subject,
            outcome,
        } in &self.findings
        {
            if std::mem::replace(&mut heading, subject) != subject {
                lines.push(Line::new(Tone::Title, subject));
            }
            let (tone, level) = match outcome.level {
                Level::Ok => (Tone::Plain, "ok"),
                Level::Warning => (Tone::Warning, "WARNING"),
                Level::Error => (Tone::Alarm, "ERROR"),
            };
            lines.push(Line::new(
                tone,
                format!("  {level:8}{check:10}{}", outcome.message),
            ));
            let cure = |cure| Line::new(Tone::Plain, format!("{:20}cure: {cure}", ""));
            lines.extend(outcome.cure.as_ref().map(cure));
        }
        lines
    }
}

impl Doctor {
    pub fn run(self, json: bool) -> Result<bool> {
        let peers = Vec::from_iter(self.peers.iter().map(IpAddr::to_canonical));
        for &peer in &peers {
            ping::check_addresses(&[peer]).map_err(Usage)?;
        }
        let mut links = Link::select(self.device.as_deref())?;
        links.retain(|link| link.local || self.device.is_some());
        let mut findings = Findings::default();
        host::examine(&mut findings, !links.is_empty());
        for link in &links {
            device::examine(&mut findings, link, &peers)?;
        }
        if json {
            report(&findings)?;
        } else {
            table::print(&findings.render())?;
        }
        Ok(findings
            .findings
            .iter()
            .all(|finding| finding.outcome.level != Level::Error))
    }
}
