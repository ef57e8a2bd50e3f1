// SPDX-License-Identifier: GPL-2.0

//! `cc`.

pub mod names;
mod object;

pub use object::{unload, Object};

use crate::{
    report,
    system::{configfs::Configfs, rdma::Link},
    table::{self, table, Tone},
};
use anyhow::{Context, Result};
use metaroce_transport::{cc::BUILT_IN, settings::INHERIT};
use serde::Serialize;
use serde_json::json;
use std::{
    io::{self, Write},
    path::PathBuf,
};

/// Load, list and unload congestion control algorithms
///
/// An algorithm is a BPF object that is written to <rdma/metaroce-cc.h>. It is there for every
/// device of the host, and `metaroce set DEVICE cc=NAME` chooses it. RoCEv2 always uses DCQCN.
#[derive(clap::Args)]
pub struct Cc {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Load algorithms, until they are unloaded or the host restarts
    ///
    /// The kernel's verifier checks each. To load one at boot, name it in `cc_objects` in the
    /// file for `metaroce apply`.
    Load {
        /// The compiled algorithms
        #[arg(value_name = "OBJECT", required = true)]
        files: Vec<PathBuf>,
        /// Take the place of a loaded algorithm of the same name, for new queue pairs
        #[arg(short, long)]
        replace: bool,
    },
    /// List the algorithms, and the devices and profiles that choose them
    List,
    /// Unload algorithms
    ///
    /// Connected queue pairs keep theirs. A setting that names one stays, and gives new queue
    /// pairs the default algorithm until one of that name is loaded again.
    Unload {
        /// The algorithms
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
    },
}

#[derive(Serialize)]
struct Algorithm {
    name: String,
    state: &'static str,
    /// The id of its BPF map.
    map: Option<u32>,
    /// Each is `DEVICE` or `DEVICE/PROFILE`.
    chosen_by: Vec<String>,
}

const MISSING: &str = "not loaded";

/// Each device and profile that chooses an algorithm, after the name of that.
fn choices() -> Result<Vec<(String, String)>> {
    let mut choices = Vec::new();
    for Link { name: device, .. } in Link::all()? {
        let configfs = Configfs::open()?;
        choices.push((configfs.read(&format!("{device}/cc"))?, device.clone()));
        for profile in configfs.profiles(&device)? {
            let name = configfs.read(&format!("{device}/profiles/{profile}/cc"))?;
            choices.extend((name != INHERIT).then(|| (name, format!("{device}/{profile}"))));
        }
    }
    Ok(choices)
}

fn algorithms() -> Result<Vec<Algorithm>> {
    let new = |name: &str, state, map| Algorithm {
        name: name.into(),
        state,
        map,
        chosen_by: Vec::new(),
    };
    let mut all = Vec::from_iter(BUILT_IN.iter().map(|name| new(name, "built in", None)));
    all.extend((names::loaded()?.iter()).map(|(name, id)| new(name, "loaded", Some(*id))));
    for (name, chooser) in choices()? {
        let index = all
            .iter()
            .position(|it| it.name == name)
            .unwrap_or_else(|| {
                all.push(new(&name, MISSING, None));
                all.len() - 1
            });
        all[index].chosen_by.push(chooser);
    }
    Ok(all)
}

fn list(json: bool) -> Result<()> {
    let all = algorithms()?;
    if json {
        return report(&json!({"algorithms": all}));
    }
    let row = |it: Algorithm| {
        let tone = if it.state == MISSING {
            Tone::Warning
        } else {
            Tone::Plain
        };
        let map = it.map.map(|id| id.to_string()).unwrap_or_default();
        (
            tone,
            [it.name, it.state.into(), map, it.chosen_by.join(" ")],
        )
    };
    let rows = all.into_iter().map(row);
    Ok(table::print(&table(
        ["NAME", "STATE", ">MAP", "CHOSEN BY"],
        rows,
    ))?)
}

/// Does something to each item, and tells of the algorithms that it was `done` to.
fn each<T>(items: &[T], done: &str, json: bool, act: impl Fn(&T) -> Result<String>) -> Result<()> {
    let mut names = Vec::new();
    for item in items {
        let name = act(item)?;
        if !json {
            writeln!(io::stdout(), "{done} {name}")?;
        }
        names.push(name);
    }
    match json {
        true => report(&json!({done: names})),
        false => Ok(()),
    }
}

impl Cc {
    pub fn run(self, json: bool) -> Result<bool> {
        match self.action {
            Action::Load { files, replace } => each(&files, "loaded", json, |path| {
                let load = |object: Object| {
                    let name = object.name.to_string();
                    object.load(replace).map(|()| name)
                };
                let loaded = Object::open(path).and_then(load);
                loaded.with_context(|| format!("cannot load {}", path.display()))
            })?,
            Action::List => list(json)?,
            Action::Unload { names } => {
                each(&names, "unloaded", json, |name| {
                    unload(name).with_context(|| format!("cannot unload {name}"))?;
                    Ok(name.clone())
                })?;
                for (name, chooser) in choices()?.iter().filter(|(name, _)| names.contains(name)) {
                    let default = BUILT_IN[0];
                    eprintln!("metaroce: {chooser} still has cc={name}, so its new queue pairs use {default}");
                }
            }
        }
        Ok(true)
    }
}
