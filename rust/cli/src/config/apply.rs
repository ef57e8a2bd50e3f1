// SPDX-License-Identifier: GPL-2.0

//! `apply`.

use super::{
    commit::{commit, show},
    file::{self, Devices},
    keys,
    layout::Layout,
    plan::{plan, Change, Step},
};
use crate::{
    cc,
    key::Encryption,
    system::{configfs::Configfs, network::Interface, rdma::Link},
};
use anyhow::{anyhow, ensure, Context, Result};
use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

/// Far more than the largest configuration needs.
const MAX_FILE_SIZE: u64 = 1 << 20;

const EXAMPLE: &str = r#"For example:

  version = 1
  cc_objects = ["/etc/metaroce/dctcp.bpf.o"]

  [devices.mr0]
  planes = ["eth0", "eth1"]
  tx_flows = 16

  [devices.mr0.profiles.far]
  prefixes = ["10.8.0.0/16"]
  cc = "dctcp"

metaroce.service applies /etc/metaroce.toml at boot."#;

/// Make devices, planes and profiles from a TOML file
///
/// Each device in the file becomes exactly what the file says: a setting that is left out returns
/// to its default, and other planes and profiles are removed. Other devices are left alone. Either
/// all the changes are made, or none, and applying a file again changes nothing.
///
/// The congestion control algorithms in `cc_objects` are loaded first, unless one of the same name
/// is loaded already. Each `key_file` is loaded last; without one, the keys that are loaded stay.
#[derive(clap::Args)]
#[command(after_long_help = EXAMPLE)]
pub struct Apply {
    /// The configuration
    file: PathBuf,
    /// Show the changes without making them
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Show what the file makes on a host with no devices; this needs no module
    #[arg(short, long, conflicts_with = "dry_run")]
    check: bool,
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_SIZE + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_SIZE,
        "it is larger than 1 MiB"
    );
    Ok(bytes)
}

/// The devices of this network namespace.
fn present(links: &[Link]) -> Result<BTreeMap<String, Layout>> {
    let read = |link: &Link| {
        Ok((
            link.name.clone(),
            Layout::read(&Configfs::open()?, &link.name)?,
        ))
    };
    links.iter().filter(|link| link.local).map(read).collect()
}

impl Apply {
    /// One line for each of the file's mistakes.
    fn refusal(&self, errors: &[file::Error]) -> anyhow::Error {
        let path = self.file.display();
        let lines = errors
            .iter()
            .map(|it| format!("{path}:{}: {}", it.line, it.message));
        anyhow!(Vec::from_iter(lines).join("\n"))
    }

    fn changes(&self, wanted: &Devices) -> Result<Vec<Change>> {
        let links = Link::all()?;
        let mut present = present(&links)?;
        let interfaces = Interface::all()?;
        let (mut changes, mut errors) = (Vec::new(), Vec::new());
        for (name, device) in wanted {
            let line = device.planes_line;
            let mut blame = |message| errors.push(file::Error { line, message });
            if links.iter().any(|link| link.name == *name && !link.local) {
                blame(format!(
                    "there is a device {name} already, in another network namespace"
                ));
            }
            for netdev in device.layout.planes.values() {
                if !interfaces.iter().any(|interface| interface.name == *netdev) {
                    blame(format!("there is no network interface {netdev}"));
                }
                let mut others = present
                    .iter()
                    .filter(|(other, _)| !wanted.contains_key(*other));
                let has_it = |layout: &Layout| layout.planes.values().any(|found| found == netdev);
                if let Some((other, _)) = others.find(|(_, layout)| has_it(layout)) {
                    blame(format!("{netdev} is a plane of {other}"));
                }
            }
            match plan(
                name,
                present.remove(name).unwrap_or_default(),
                &device.layout,
            ) {
                Ok(planned) => changes.extend(planned),
                Err(error) => blame(format!("{error:#}")),
            }
        }
        errors.sort_by_key(|error| error.line);
        ensure!(errors.is_empty(), self.refusal(&errors));
        // A plane leaves one device before it joins another.
        changes.sort_by_key(|change| !matches!(change.step, Step::RemovePlane(_)));
        Ok(changes)
    }

    pub fn run(self, json: bool) -> Result<bool> {
        let path = self.file.display();
        let bytes = read(&self.file).with_context(|| format!("cannot read {path}"))?;
        let wanted = file::parse(&bytes).map_err(|errors| self.refusal(&errors))?;
        let (mut objects, wanted) = (wanted.cc_objects, wanted.devices);
        if !self.check {
            let loaded = cc::names::loaded()?;
            objects.retain(|name, _| loaded.iter().all(|(other, _)| other != name));
        }
        let mut changes: Vec<_> = if self.check {
            let from_nothing = wanted
                .iter()
                .map(|(name, device)| plan(name, Layout::default(), &device.layout));
            from_nothing
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .flatten()
                .collect()
        } else {
            self.changes(&wanted)?
        };
        changes.splice(..0, objects.iter().map(Change::load));
        let loads = keys::plan(&wanted, &self.file, !self.check);
        changes.extend(loads.map_err(|errors| self.refusal(&errors))?);
        if !self.check && !self.dry_run {
            commit(&changes)?;
            for device in wanted.keys() {
                Encryption::read(&Configfs::open()?, device)?.warn();
            }
        }
        show(&changes, json)?;
        Ok(true)
    }
}
