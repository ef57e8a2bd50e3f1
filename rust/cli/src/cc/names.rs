// SPDX-License-Identifier: GPL-2.0

//! The algorithms that the module has, and the values of the setting `cc` that stand for them here.
//!
//! Settings are numbers in this program, and only their text reaches the module. So any numbering of
//! the names will do.

use anyhow::{bail, Context, Result};
use metaroce_transport::cc::{Name, BUILT_IN, FIRST_LOADED};
use std::{
    fs, io,
    sync::{Mutex, MutexGuard},
};

const LIST: &str = "/sys/module/metaroce/cc_algorithms";

/// The names that are not built in, by value. Each has whether it is about to be loaded.
fn numbered() -> MutexGuard<'static, Vec<(Name, bool)>> {
    static NAMES: Mutex<Vec<(Name, bool)>> = Mutex::new(Vec::new());
    NAMES.lock().expect("nothing panics under this lock")
}

fn number(name: Name, is_promised: bool) -> u32 {
    let mut names = numbered();
    let index = names
        .iter()
        .position(|(known, _)| *known == name)
        .unwrap_or_else(|| {
            names.push((name, false));
            names.len() - 1
        });
    names[index].1 |= is_promised;
    FIRST_LOADED + index as u32
}

/// The loaded algorithms, each with the id of its BPF map. Without the module there are none.
pub fn loaded() -> Result<Vec<(String, u32)>> {
    let text = match fs::read_to_string(LIST) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        text => text.with_context(|| format!("cannot read {LIST}"))?,
    };
    let lines = text.lines().filter_map(|line| line.split_once(' '));
    lines
        .map(|(name, id)| Ok((name.into(), id.parse()?)))
        .collect()
}

/// The id of the BPF map of the algorithm `name`, if that is loaded.
pub fn map_of(name: &str) -> Result<Option<u32>> {
    Ok(loaded()?
        .into_iter()
        .find_map(|(known, id)| (known == name).then_some(id)))
}

/// Lets [`parse`] take the name of an algorithm that this program will load.
pub fn promise(name: Name) {
    number(name, true);
}

/// The value for what a device has, which may have been unloaded since.
pub fn parse_stored(text: &str) -> Result<u32> {
    Ok(match BUILT_IN.iter().position(|name| *name == text) {
        Some(value) => value as u32,
        None => number(Name::new(text.as_bytes())?, false),
    })
}

/// The value for an algorithm that can be chosen.
pub fn parse(text: &str) -> Result<u32> {
    let text = text.trim_ascii();
    let mut known: Vec<_> = BUILT_IN.iter().map(ToString::to_string).collect();
    known.extend(loaded()?.into_iter().map(|(name, _)| name));
    for (name, is_promised) in numbered().iter() {
        if *is_promised && !known.contains(&name.to_string()) {
            known.push(name.to_string());
        }
    }
    if !known.iter().any(|name| name == text) {
        bail!(
            "cc takes {}, not {text:?}; `metaroce cc load` adds others",
            known.join(" or ")
        );
    }
    parse_stored(text)
}

/// The name for a value.
pub fn show(value: u32) -> String {
    match value.checked_sub(FIRST_LOADED) {
        Some(index) => numbered()[index as usize].0.to_string(),
        None => BUILT_IN[value as usize].into(),
    }
}
