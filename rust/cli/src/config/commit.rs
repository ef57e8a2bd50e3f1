// SPDX-License-Identifier: GPL-2.0

//! Makes a list of changes: all of them, or none.

use super::{
    layout::{show_prefixes, show_value},
    plan::{show_override, Change, Step},
};
use crate::{
    cc,
    key::{self, KeyText},
    report,
    system::{configfs::Configfs, rdma::Link},
};
use anyhow::{bail, Context, Result};
use serde_json::json;
use std::io::{self, Write};

fn perform(device: &str, step: &Step) -> Result<()> {
    // Adding the first device loads the module, and only then is there a directory to open.
    let write = |file: &str, text: &str| -> Result<()> {
        match Configfs::open()?.write(&format!("{device}/{file}"), text) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                Err(error).context(match file.rsplit('/').next() {
                    Some("protocol") => "rxe or another program has RoCEv2's UDP port 4791",
                    Some("encryption") => "another program has PSP's UDP port 1000",
                    _ => "another program has the UDP port",
                })
            }
            result => Ok(result?),
        }
    };
    let profile = |name| format!("{device}/profiles/{name}");
    match step {
        Step::AddDevice(netdev) | Step::AddPlane(netdev) => Link::add(device, netdev),
        Step::Load(_, path) => cc::Object::open(path)?.load(false),
        Step::Unload(name, _) => cc::unload(name),
        Step::RemoveDevice => Ok(Link::named(device)?.delete()?),
        Step::RemovePlane(netdev) => write("remove_plane", netdev),
        Step::AddProfile(name) => Ok(Configfs::open()?.make_directory(&profile(name))?),
        Step::RemoveProfile(name) => Ok(Configfs::open()?.remove_directory(&profile(name))?),
        Step::Setting(key, value) => write(key.name(), &show_value(*key, *value)),
        Step::Override(name, key, value) => write(
            &format!("profiles/{name}/{}", key.name()),
            &show_override(*key, *value),
        ),
        Step::LoadKeys(profile, path) => {
            let directory = key::directory(device, profile.as_deref());
            KeyText::read(path)?.load(&Configfs::open()?, &directory)
        }
        Step::RestoreKeys => bail!("the module has wiped them"),
        Step::Prefixes(name, prefixes) => write(
            &format!("profiles/{name}/prefixes"),
            &show_prefixes(prefixes, " "),
        ),
    }
}

/// If the kernel refuses a change, those before it are undone.
pub fn commit(changes: &[Change]) -> Result<()> {
    for (done, Change { device, step, .. }) in changes.iter().enumerate() {
        let Err(error) = perform(device, step) else {
            continue;
        };
        let mut outcome = "nothing was changed";
        for Change { device, undo, .. } in changes[..done].iter().rev() {
            if let Err(error) = perform(device, undo) {
                eprintln!("metaroce: {device}: cannot {undo} again: {error:#}");
                outcome = "some changes remain";
            }
        }
        return Err(error).context(format!("{outcome}: {device}: cannot {step}"));
    }
    Ok(())
}

pub fn show(changes: &[Change], json: bool) -> Result<()> {
    if json {
        let entry = |it: &Change| json!({"device": it.device, "change": it.step.to_string()});
        return report(&json!({"changes": changes.iter().map(entry).collect::<Vec<_>>()}));
    }
    let mut out = io::stdout().lock();
    if changes.is_empty() {
        writeln!(out, "nothing to change")?;
    }
    Ok(changes
        .iter()
        .try_for_each(|it| writeln!(out, "{}: {}", it.device, it.step))?)
}
