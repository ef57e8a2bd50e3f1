// SPDX-License-Identifier: GPL-2.0

//! The congestion control algorithms that are loaded, and their values of the setting `cc`.
//!
//! A name keeps its value until the module goes. So a setting never comes to mean another
//! algorithm, and means its own again when that is loaded anew.

use core::fmt::{self, Display, Write};
use kernel::{
    prelude::*,
    str::Formatter,
    sync::{rcu, Arc},
};
use metaroce_abstractions::{
    bpf,
    module_file::{ModuleFile, Text},
    new_bh_lock,
    sync::{BhLock, RcuCell},
};
use metaroce_transport::cc::{self, Event, Name, Words, BUILT_IN, FIRST_LOADED};

/// The algorithms that may be loaded at once. Their list fits in a page.
const MAX_LOADED: usize = 64;
/// The names that may be used while the module is loaded.
const MAX_NAMES: usize = 1024;

struct Entry {
    name: Name,
    program: Option<bpf::Program>,
}

/// By value, from [`FIRST_LOADED`] on. It has room for [`MAX_NAMES`].
static TABLE: RcuCell<BhLock<KVec<Entry>>> = RcuCell::new();

fn with_table<R>(act: impl FnOnce(&mut KVec<Entry>) -> Option<R>) -> Option<R> {
    let rcu = rcu::read_lock();
    let table = TABLE.get(&rcu)?;
    let mut entries = table.lock();
    act(&mut entries)
}

fn with_entry<R>(value: u32, act: impl FnOnce(&Entry) -> Option<R>) -> Option<R> {
    let index = value.checked_sub(FIRST_LOADED)? as usize;
    with_table(|table| act(table.get(index)?))
}

/// Lets algorithms be loaded, for as long as it exists.
pub(crate) struct Algorithms {
    _list: ModuleFile,
}

impl Algorithms {
    pub(crate) fn new(module: &'static ThisModule) -> Result<Self> {
        let entries = KVec::with_capacity(MAX_NAMES, GFP_KERNEL)?;
        let table = Arc::pin_init(new_bh_lock!(entries, "cc::TABLE"), GFP_KERNEL)?;
        let list = ModuleFile::new::<Self>(module)?;
        TABLE.replace(Some(table));
        // The built-in ones are reason enough to go on.
        if let Err(error) = bpf::register::<Self>(module) {
            pr_warn!(
                "no congestion control algorithm can be loaded: {:?}\n",
                error
            );
        }
        Ok(Self { _list: list })
    }
}

impl Drop for Algorithms {
    fn drop(&mut self) {
        TABLE.replace(None);
    }
}

fn refuse(error: Error, reason: impl Display) -> Error {
    pr_info!("{}\n", core::format_args!("{reason}"));
    error
}

/// The entry for an algorithm that is to be loaded. It has a program only if that is to be `replaced`.
fn entry_for(table: &mut KVec<Entry>, name: Name, replaced: bool) -> Result<&mut Entry> {
    let known = table.iter().position(|entry| entry.name == name);
    let loaded = table.iter().filter(|entry| entry.program.is_some());
    if !replaced && loaded.clone().any(|entry| entry.name == name) {
        return Err(EEXIST);
    }
    let index = known.unwrap_or(table.len());
    if loaded.filter(|entry| entry.name != name).count() == MAX_LOADED || index == MAX_NAMES {
        return Err(ENOSPC);
    }
    if known.is_none() {
        let program = None;
        table.push_within_capacity(Entry { name, program })?;
    }
    table.get_mut(index).ok_or(ENOSPC)
}

impl bpf::Registry for Algorithms {
    fn register(offer: bpf::Offer<'_>) -> Result {
        if offer.version() != cc::VERSION {
            return Err(refuse(
                EINVAL,
                "the algorithm is for another version of metaroce-cc.h",
            ));
        }
        let name = Name::new(offer.name()).map_err(|reason| refuse(EINVAL, reason))?;
        let replaces = offer.replaces();
        let insert = |entry: &mut Entry| entry.program = Some(offer.accept());
        let inserted = with_table(|table| Some(entry_for(table, name, replaces).map(insert)));
        inserted
            .unwrap_or(Err(ENODEV))
            .map_err(|error| match error == EEXIST {
                true => refuse(
                    error,
                    core::format_args!("an algorithm {name} is loaded already"),
                ),
                false => refuse(
                    error,
                    core::format_args!(
                "at most {MAX_LOADED} algorithms can be loaded, under {MAX_NAMES} names in all"
            ),
                ),
            })
    }

    fn unregister(id: u32) {
        let take = |entry: &mut Entry| entry.program.take_if(|program| program.id() == id);
        with_table(|table| table.iter_mut().find_map(take));
    }
}

/// A reference to a loaded algorithm, which keeps it working after it is unloaded.
pub(crate) struct Program(bpf::Program);

impl Program {
    /// The one that `value` stands for, if it is loaded.
    pub(crate) fn find(value: u32) -> Option<Self> {
        with_entry(value, |entry| entry.program.clone()).map(Self)
    }
}

impl cc::Program for Program {
    #[inline]
    fn handles(&self, event: Event) -> bool {
        self.0.handles(event as usize)
    }

    #[inline]
    fn run(&self, event: Event, words: &mut Words) {
        self.0.run(event as usize, words);
    }
}

/// The value for the name of an algorithm that is built in or loaded.
pub(crate) fn parse(text: &str) -> Result<u32> {
    let is_it = |entry: &Entry| entry.name.as_str() == text && entry.program.is_some();
    let loaded = || with_table(|table| Some(BUILT_IN.len() + table.iter().position(is_it)?));
    let value = BUILT_IN
        .iter()
        .position(|name| *name == text)
        .or_else(loaded);
    if let Some(value) = value {
        return Ok(value as u32);
    }
    // printk formats with interrupts off, where the table's lock must not be taken.
    let mut known = KVec::from_elem(
        0,
        (MAX_LOADED + BUILT_IN.len()) * 2 * cc::NAME_SIZE,
        GFP_KERNEL,
    )?;
    let (mut out, mut lead) = (Formatter::new(&mut known), "cc takes");
    each(|name, _| write!(out, "{} {name}", core::mem::replace(&mut lead, " or")))?;
    let length = out.bytes_written();
    let known = known
        .get(..length)
        .and_then(|text| core::str::from_utf8(text).ok());
    Err(refuse(EINVAL, known.unwrap_or_default()))
}

/// The name that a value stands for.
pub(crate) fn name(value: u32) -> impl Display {
    Shown(value, with_entry(value, |entry| Some(entry.name)))
}

struct Shown(u32, Option<Name>);

impl Display for Shown {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let built_in = BUILT_IN.get(self.0 as usize).copied();
        out.write_str(
            built_in
                .or(self.1.as_ref().map(Name::as_str))
                .unwrap_or("?"),
        )
    }
}

/// Calls `show` with the name of each algorithm that can be chosen, and the id of its BPF map.
fn each(mut show: impl FnMut(&str, Option<u32>) -> fmt::Result) -> fmt::Result {
    BUILT_IN.iter().try_for_each(|name| show(name, None))?;
    let describe = |entry: &Entry| Some((entry.name, entry.program.as_ref().map(|it| it.id())));
    (FIRST_LOADED..)
        .map_while(|value| with_entry(value, describe))
        .filter(|(_, id)| id.is_some())
        .try_for_each(|(name, id)| show(name.as_str(), id))
}

impl Text for Algorithms {
    const NAME: &'static CStr = c"cc_algorithms";

    fn show(out: &mut dyn Write) -> fmt::Result {
        each(|name, id| match id {
            Some(id) => writeln!(out, "{name} {id}"),
            None => writeln!(out, "{name}"),
        })
    }
}
