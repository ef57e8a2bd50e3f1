// SPDX-License-Identifier: GPL-2.0

//! Loads and unloads algorithms, with libbpf.

use super::names;
use crate::system;
use anyhow::{anyhow, bail, ensure, Context, Result};
use libbpf_rs::{
    libbpf_sys::BPF_F_LINK, MapCore, MapHandle, MapType, ObjectBuilder, OpenObject, PrintLevel,
};
use metaroce_transport::cc::{Name, BUILT_IN, NAME_SIZE, VERSION};
use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    sync::Mutex,
};

/// What libbpf has said since the last failure. The verifier's log comes this way.
static MESSAGES: Mutex<String> = Mutex::new(String::new());

fn remember(_: PrintLevel, message: String) {
    if let Ok(mut messages) = MESSAGES.lock() {
        messages.push_str(message.trim_start_matches("libbpf: "));
    }
}

/// Where `struct metaroce_cc_ops` has its member `replace`.
const REPLACE: usize = NAME_SIZE + size_of::<u64>();

/// What the verifier says when the module finds one of these in a program.
const UNSUPPORTED: &str = "attach to unsupported member";
const FORBIDDEN: &str = "an algorithm may not sleep, use may_goto, or call a kfunc or a function \
                         that is not static";

/// An error of libbpf's, with its messages.
fn explain(error: libbpf_rs::Error) -> anyhow::Error {
    let messages = MESSAGES
        .lock()
        .map(|mut messages| std::mem::take(&mut *messages));
    let mut messages = messages.unwrap_or_default();
    if messages.contains(UNSUPPORTED) {
        messages += FORBIDDEN;
    }
    anyhow!("{error:#}\n{}", messages.trim_end())
}

/// libbpf's complaints would be about anything else.
fn need_root() -> io::Result<()> {
    match rustix::process::geteuid().is_root() {
        true => Ok(()),
        false => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

/// An algorithm's file.
pub struct Object {
    pub name: Name,
    inner: OpenObject,
}

impl Object {
    /// Reads the file. This needs neither root nor the module.
    pub fn open(path: &Path) -> Result<Self> {
        let mut magic = Vec::new();
        File::open(path)?.take(4).read_to_end(&mut magic)?;
        ensure!(
            magic == b"\x7fELF",
            "it is not a BPF object; `make -C examples/cc` compiles NAME.bpf.c into NAME.bpf.o"
        );
        libbpf_rs::set_print(Some((PrintLevel::Warn, remember)));
        let inner = ObjectBuilder::default().open_file(path).map_err(explain)?;

        let maps: Vec<_> = inner
            .maps()
            .filter(|map| map.map_type() == MapType::StructOps)
            .collect();
        let [map] = &maps[..] else {
            bail!("it must have one METAROCE_CC_ALGORITHM");
        };
        let ops = map.initial_value().unwrap_or_default();
        ensure!(
            ops.get(NAME_SIZE..)
                .is_some_and(|rest| rest.starts_with(&VERSION.to_ne_bytes())),
            "it was not compiled with this version of metaroce-cc.h"
        );
        ensure!(
            map.map_flags() & BPF_F_LINK == 0,
            "an algorithm in the section .struct_ops.link would end with this command"
        );
        let name = Name::new(&ops[..NAME_SIZE])?;
        Ok(Self { name, inner })
    }

    /// Gives it to the module, which it loads first if need be. It takes the place of another of its
    /// name only if it may `replace` that.
    pub fn load(mut self, replace: bool) -> Result<()> {
        need_root()?;
        if !Path::new("/sys/module/metaroce").exists() {
            system::run("modprobe", &["metaroce"])?;
        }
        ensure!(
            Path::new("/sys/kernel/btf/metaroce").exists(),
            "the module was built without BTF, so it can load no algorithm\n\
             build it again with pahole installed, against a kernel tree that has its vmlinux and \
             CONFIG_DEBUG_INFO_BTF_MODULES"
        );
        let name = self.name.as_str();
        let old = names::map_of(name)?;
        ensure!(
            replace || old.is_none(),
            "{name} is loaded already; --replace takes its place"
        );
        let old = old.map(registration).transpose()?;
        for mut map in self
            .inner
            .maps_mut()
            .filter(|map| map.map_type() == MapType::StructOps)
        {
            if let Some(member) = map.initial_value_mut().and_then(|ops| ops.get_mut(REPLACE)) {
                *member = replace.into();
            }
        }

        let mut object = self
            .inner
            .load()
            .map_err(explain)
            .context("the kernel refuses it")?;
        for mut map in object
            .maps_mut()
            .filter(|map| map.map_type() == MapType::StructOps)
        {
            let link = map.attach_struct_ops().map_err(explain);
            link.context("the module refuses it, and its log in `dmesg` says why")?
                .disconnect();
        }
        old.map_or(Ok(()), unregister)
    }
}

/// The BPF map of a loaded algorithm, if this program can unregister it.
fn registration(id: u32) -> Result<MapHandle> {
    let map = MapHandle::from_map_id(id)?;
    ensure!(
        map.info()?.info.map_flags & BPF_F_LINK == 0,
        "a BPF link holds it; `bpftool link` shows which has the map {id}"
    );
    Ok(map)
}

fn unregister(map: MapHandle) -> Result<()> {
    Ok(map.delete(&0u32.to_ne_bytes())?)
}

pub fn unload(name: &str) -> Result<()> {
    ensure!(!BUILT_IN.contains(&name), "it is built in");
    let Some(id) = names::map_of(name)? else {
        let loaded = Vec::from_iter(names::loaded()?.into_iter().map(|(name, _)| name));
        match loaded.is_empty() {
            true => bail!("no algorithm is loaded"),
            false => bail!("it is not among the loaded ones: {}", loaded.join(", ")),
        }
    };
    need_root()?;
    unregister(registration(id)?)
}
