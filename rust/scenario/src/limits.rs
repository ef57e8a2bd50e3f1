// SPDX-License-Identifier: GPL-2.0

//! What each back end can run. Work is counted before it is done, so a refusal is quick.

use crate::document::Entry;
use crate::{Error, Result};

pub(crate) const FILE_BYTES: u64 = 1 << 20;
pub(crate) const VARIANTS: usize = 256;
/// The keys of one table, and the entries of all variants' copies of the file.
pub(crate) const TABLE_KEYS: usize = 1024;
pub(crate) const COPIED_ENTRIES: usize = 4_000_000;
/// Bounds a count of switches or hosts, so that the products of such counts do not overflow.
pub(crate) const COUNT: usize = 4096;

/// What runs a plan.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Backend {
    /// `rust/sim`.
    Simulator,
    /// Namespaces in a VM, with the real module.
    Lab,
}

/// Something that a scenario can have too much of.
#[derive(Clone, Copy)]
pub(crate) enum Resource {
    Hosts,
    Switches,
    Cables,
    Workloads,
    Connections,
    TcpConnections,
    Commands,
    BufferMib,
    Seconds,
    Samples,
    Mbps,
    Messages,
    /// The rest are counted over all variants.
    Packets,
    /// Links, connections, sizes of messages, and what rules and events select.
    Entries,
    /// Links between switches, once for each destination and each change of routes.
    Routing,
}

impl Resource {
    /// Its name, and its limits in the simulator and in the lab.
    fn limits(self) -> (&'static str, u64, u64) {
        match self {
            Self::Hosts => ("hosts", COUNT as u64, 64),
            Self::Switches => ("switches", 16_384, 256),
            Self::Cables => ("cables", 131_072, 2048),
            Self::Workloads => ("workloads", 1024, 64),
            Self::Connections => ("connections", 65_536, 65_536),
            Self::TcpConnections => ("TCP connections", 65_536, 1024),
            Self::BufferMib => ("MiB for a message on each connection", u64::MAX, 2048),
            Self::Samples => ("samples", 10_000, 2000),
            Self::Commands => ("commands", 0, 512),
            Self::Seconds => ("seconds", 3600, 600),
            Self::Mbps => ("Mb/s of goodput", u64::MAX, 10_000),
            Self::Messages => ("messages", 10_000_000, 10_000_000),
            Self::Packets => ("packets in all", 1_000_000_000, 100_000_000),
            Self::Entries => ("entries in its plan", 8_000_000, 8_000_000),
            Self::Routing => ("steps to find its routes", 200_000_000, 200_000_000),
        }
    }
}

/// What the variants so far have used.
pub(crate) struct Budget {
    pub(crate) backend: Backend,
    spent: [u64; Resource::Routing as usize + 1],
}

impl Budget {
    pub(crate) fn new(backend: Backend) -> Self {
        Self {
            backend,
            spent: Default::default(),
        }
    }

    /// Blames `entry` if one variant cannot have this `amount`.
    pub(crate) fn check(&self, entry: &Entry, resource: Resource, amount: u64) -> Result<()> {
        let (name, in_simulator, in_lab) = resource.limits();
        let (place, limit) = match self.backend {
            Backend::Simulator => ("simulator", in_simulator),
            Backend::Lab => ("lab", in_lab),
        };
        if amount <= limit {
            return Ok(());
        }
        let other = if amount <= in_simulator {
            "; try ON=sim"
        } else {
            ""
        };
        Err(entry.error(format!(
            "the scenario needs {amount} {name}, and the limit in the {place} is {limit}{other}"
        )))
    }

    /// Blames `entry` if all variants together cannot have this `amount` more.
    pub(crate) fn spend(&mut self, entry: &Entry, resource: Resource, amount: u64) -> Result<()> {
        let spent = self.spent[resource as usize].saturating_add(amount);
        self.spent[resource as usize] = spent;
        self.check(entry, resource, spent)
    }

    /// Blames `entry` for `what`, unless the plan is for this `backend`.
    pub(crate) fn only_on(&self, backend: Backend, entry: &Entry, what: &str) -> Result<()> {
        let place = match backend {
            _ if backend == self.backend => return Ok(()),
            Backend::Simulator => "the simulator, with ON=sim",
            Backend::Lab => "the lab, with ON=lab",
        };
        Err(Error {
            is_unsupported: true,
            ..entry.error(format!("{what} runs only in {place}"))
        })
    }
}
