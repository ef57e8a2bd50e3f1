// SPDX-License-Identifier: GPL-2.0

//! Devices, counters and queue pairs, as the RDMA core reports them.

use super::netlink::{dump, number, request, text, Value};
use crate::uapi::DRIVER_ID;
use anyhow::{bail, Context, Result};
use metaroce_transport::Counter;
use netlink_packet_core::DefaultNla;
use std::{collections::BTreeMap, fs, io, net::Ipv6Addr, path::Path};

/// Exists while the module is loaded.
pub const MODULE: &str = "/sys/module/metaroce";
const PORT: u32 = 1;
const PORT_ACTIVE: u64 = 4;

/// From `enum rdma_nldev_command`.
mod command {
    pub const GET: u16 = 1;
    pub const NEWLINK: u16 = 3;
    pub const DELLINK: u16 = 4;
    pub const PORT_GET: u16 = 5;
    pub const RES_QP_GET: u16 = 10;
    pub const GET_CHARDEV: u16 = 15;
    pub const STAT_GET: u16 = 17;
}

/// From `enum rdma_nldev_attr`.
mod attr {
    pub const DEV_INDEX: u16 = 1;
    pub const DEV_NAME: u16 = 2;
    pub const PORT_INDEX: u16 = 3;
    pub const PORT_STATE: u16 = 12;
    pub const RES_QP: u16 = 19;
    pub const RES_LQPN: u16 = 21;
    pub const RES_RQPN: u16 = 22;
    pub const RES_TYPE: u16 = 26;
    pub const RES_STATE: u16 = 27;
    pub const RES_PID: u16 = 28;
    pub const RES_KERN_NAME: u16 = 29;
    pub const NDEV_NAME: u16 = 51;
    pub const DRIVER: u16 = 52;
    pub const DRIVER_STRING: u16 = 54;
    pub const DRIVER_U32: u16 = 57;
    pub const DRIVER_U64: u16 = 59;
    pub const LINK_TYPE: u16 = 65;
    pub const CHARDEV_TYPE: u16 = 69;
    pub const CHARDEV_NAME: u16 = 70;
    pub const CHARDEV_ABI: u16 = 71;
    pub const UVERBS_DRIVER_ID: u16 = 73;
    pub const STAT_HWCOUNTERS: u16 = 80;
    pub const STAT_HWCOUNTER_ENTRY_NAME: u16 = 82;
    pub const STAT_HWCOUNTER_ENTRY_VALUE: u16 = 83;
}

/// A metaroce device.
pub struct Link {
    index: u32,
    pub name: String,
    pub active: bool,
    /// Whether its planes are in this network namespace.
    pub local: bool,
    /// Its node in `/dev/infiniband`.
    pub node: String,
    /// The version of its interface to the provider.
    pub abi: u64,
}

/// A port of another driver's device, which lies on an interface of this network namespace.
pub struct ForeignPort {
    pub device: String,
    pub netdev: String,
    /// Whether it was registered before the device that it is compared with.
    pub is_older: bool,
}

/// A group of the driver's own attributes.
#[derive(Default)]
pub struct Details {
    pub numbers: BTreeMap<String, u64>,
    pub texts: BTreeMap<String, String>,
}

/// A queue pair or a tag.
pub struct QueuePair {
    pub number: u64,
    pub peer_number: Option<u64>,
    pub kind: &'static str,
    pub state: &'static str,
    pub pid: Option<u64>,
    /// The module that owns a kernel client's.
    pub module: Option<String>,
    pub details: Details,
    pub flows: Vec<Details>,
}

impl Link {
    /// Every metaroce device, by name.
    pub fn all() -> Result<Vec<Self>> {
        let devices = match dump(command::GET, &[]) {
            // The RDMA core is not loaded.
            Err(error) if error.raw_os_error() == Some(libc::EPROTONOSUPPORT) => Vec::new(),
            devices => devices.context("cannot list the RDMA devices")?,
        };
        let mut links: Vec<_> = devices
            .iter()
            .filter_map(|d| Self::probe(Value(d)))
            .collect();
        links.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(links)
    }

    /// The device `name`, or all of them.
    pub fn select(name: Option<&str>) -> Result<Vec<Self>> {
        name.map_or_else(Self::all, |name| Ok(vec![Self::named(name)?]))
    }

    pub fn named(name: &str) -> Result<Self> {
        let links = Self::all()?;
        let names = links
            .iter()
            .map(|link| &*link.name)
            .collect::<Vec<_>>()
            .join(", ");
        match links.into_iter().find(|link| link.name == name) {
            Some(link) => Ok(link),
            None if names.is_empty() => bail!("there is no metaroce device {name}, nor any other"),
            None => bail!("there is no metaroce device {name}, only {names}"),
        }
    }

    /// Returns `None` for another driver's device, and for one that has just gone.
    fn probe(device: Value<'_>) -> Option<Self> {
        let index = device.number_of(attr::DEV_INDEX)? as u32;
        let question = [
            number(attr::DEV_INDEX, index),
            text(attr::CHARDEV_TYPE, "uverbs"),
        ];
        let node = request(command::GET_CHARDEV, &question).ok()?;
        let node = Value(&node);
        if node.number_of(attr::UVERBS_DRIVER_ID)? != DRIVER_ID {
            return None;
        }
        let port = request(command::PORT_GET, &Self::port(index)).ok()?;
        Some(Self {
            index,
            name: device.text_of(attr::DEV_NAME)?,
            active: Value(&port).number_of(attr::PORT_STATE)? == PORT_ACTIVE,
            local: Value(&port).child(attr::NDEV_NAME).is_some(),
            node: node.text_of(attr::CHARDEV_NAME)?,
            abi: node.number_of(attr::CHARDEV_ABI)?,
        })
    }

    fn port(index: u32) -> [DefaultNla; 2] {
        [
            number(attr::DEV_INDEX, index),
            number(attr::PORT_INDEX, PORT),
        ]
    }

    /// Creates the device `name` on `netdev`, or gives it another plane.
    pub fn add(name: &str, netdev: &str) -> Result<()> {
        let link = [
            text(attr::DEV_NAME, name),
            text(attr::LINK_TYPE, "metaroce"),
            text(attr::NDEV_NAME, netdev),
        ];
        let Err(error) = request(command::NEWLINK, &link) else {
            return Ok(());
        };
        let cause = match error.raw_os_error() {
            Some(libc::EADDRINUSE) => "another program has the UDP port",
            Some(libc::EEXIST | libc::ENFILE) => "another device has that name or that interface",
            Some(libc::EINVAL | libc::EPROTONOSUPPORT) if !Path::new(MODULE).exists() => {
                "the module does not load, and `metaroce doctor` says why"
            }
            _ => return Err(error.into()),
        };
        Err(error).context(cause)
    }

    pub fn delete(self) -> io::Result<()> {
        request(command::DELLINK, &[number(attr::DEV_INDEX, self.index)]).map(drop)
    }

    /// The entries of the GID table that are in use.
    pub fn gids(&self) -> Result<Vec<(u32, Ipv6Addr)>> {
        let entry = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.ok()?;
            let gid: Ipv6Addr = fs::read_to_string(entry.path()).ok()?.trim().parse().ok()?;
            Some((entry.file_name().to_str()?.parse().ok()?, gid)).filter(|_| !gid.is_unspecified())
        };
        let directory = format!("/sys/class/infiniband/{}/ports/{PORT}/gids", self.name);
        let entries =
            fs::read_dir(&directory).with_context(|| format!("cannot read {directory}"))?;
        let mut table: Vec<_> = entries.filter_map(entry).collect();
        table.sort_unstable();
        Ok(table)
    }

    pub fn foreign_ports(&self) -> Result<Vec<ForeignPort>> {
        let port = |message: &Vec<u8>| {
            Some(ForeignPort {
                device: Value(message).text_of(attr::DEV_NAME)?,
                netdev: Value(message).text_of(attr::NDEV_NAME)?,
                is_older: Value(message).number_of(attr::DEV_INDEX)? < self.index.into(),
            })
        };
        let mut ports = Vec::new();
        for device in dump(command::GET, &[]).context("cannot list the RDMA devices")? {
            let foreign = Self::probe(Value(&device)).is_none();
            if let Some(index) = Value(&device)
                .number_of(attr::DEV_INDEX)
                .filter(|_| foreign)
            {
                // It may have gone meanwhile.
                let messages = dump(command::PORT_GET, &[number(attr::DEV_INDEX, index as u32)]);
                ports.extend(messages.iter().flatten().filter_map(port));
            }
        }
        Ok(ports)
    }

    /// The port's counters and the device's, which only the initial namespace's sysfs has.
    pub fn counters(&self) -> Result<BTreeMap<String, u64>> {
        let mut counters = self.port_counters()?;
        let directory = format!("/sys/class/infiniband/{}/hw_counters", self.name);
        if !Path::new(&directory).exists() {
            return Ok(counters);
        }
        for counter in Counter::ALL.iter().skip(Counter::ON_PORT) {
            let path = format!("{directory}/{}", counter.name());
            let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
            counters.insert(counter.name().into(), text.trim().parse()?);
        }
        Ok(counters)
    }

    fn port_counters(&self) -> Result<BTreeMap<String, u64>> {
        let answer = request(command::STAT_GET, &Self::port(self.index))
            .with_context(|| format!("cannot read the counters of {}", self.name))?;
        let entries = Value(&answer).child(attr::STAT_HWCOUNTERS).into_iter();
        let counter = |(_, entry): (u16, Value<'_>)| {
            let name = entry.text_of(attr::STAT_HWCOUNTER_ENTRY_NAME)?;
            Some((name, entry.number_of(attr::STAT_HWCOUNTER_ENTRY_VALUE)?))
        };
        Ok(entries
            .flat_map(Value::children)
            .filter_map(counter)
            .collect())
    }

    pub fn queue_pairs(&self) -> Result<Vec<QueuePair>> {
        let messages = dump(command::RES_QP_GET, &[number(attr::DEV_INDEX, self.index)])
            .with_context(|| format!("cannot list the queue pairs of {}", self.name))?;
        let tables = messages
            .iter()
            .filter_map(|message| Value(message).child(attr::RES_QP));
        Ok(tables
            .flat_map(Value::children)
            .filter_map(|(_, qp)| QueuePair::parse(qp))
            .collect())
    }
}

impl QueuePair {
    fn parse(entry: Value<'_>) -> Option<Self> {
        const STATES: [&str; 7] = ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"];

        let mut groups = entry
            .child(attr::DRIVER)
            .map(groups)
            .unwrap_or_default()
            .into_iter();
        Some(Self {
            number: entry.number_of(attr::RES_LQPN)?,
            peer_number: entry.number_of(attr::RES_RQPN),
            kind: match entry.number_of(attr::RES_TYPE)? {
                1 => "GSI",
                2 => "RC",
                3 => "UC",
                4 => "UD",
                _ => "DRIVER",
            },
            state: STATES
                .get(entry.number_of(attr::RES_STATE)? as usize)
                .unwrap_or(&"?"),
            pid: entry.number_of(attr::RES_PID),
            module: entry.text_of(attr::RES_KERN_NAME),
            details: groups.next().unwrap_or_default(),
            flows: groups.collect(),
        })
    }
}

/// Splits a list of names and values: the name `flow` starts each group but the first.
fn groups(table: Value<'_>) -> Vec<Details> {
    let mut groups = Vec::new();
    let mut group = Details::default();
    let mut name = None;
    for (kind, value) in table.children() {
        match (kind, name.take()) {
            (attr::DRIVER_STRING, None) => {
                name = Some(value.text());
                if name.as_deref() == Some("flow") {
                    groups.push(std::mem::take(&mut group));
                }
            }
            (attr::DRIVER_STRING, Some(name)) => group.texts.extend([(name, value.text())]),
            (attr::DRIVER_U32 | attr::DRIVER_U64, Some(name)) => {
                group
                    .numbers
                    .extend(value.number().map(|number| (name, number)));
            }
            // Padding, or a hint on how to print the value.
            (_, unanswered) => name = unanswered,
        }
    }
    groups.push(group);
    groups
}
