// SPDX-License-Identifier: GPL-2.0

//! Measurements. Each has a fixed seed, so its figures repeat exactly on any machine.

pub mod algorithms;
pub mod collectives;
pub mod datacentre;
pub mod lab;
pub mod sharing;
mod streams;
mod table;

use metaroce_transport::{settings::Key, Settings};

pub use table::Table;

/// A measurement, which starts from the settings that it is given.
pub type Experiment = fn(&Settings) -> Table;

/// Every experiment, with its name.
pub const ALL: [(&str, Experiment); 9] = [
    ("incast", datacentre::incast_table),
    ("trimming", datacentre::trimming_table),
    ("loss", collectives::loss_table),
    ("planes", collectives::planes_table),
    ("algorithms", algorithms::table),
    ("lab", lab::table),
    ("sharing", sharing::table),
    ("cubic", sharing::cubic_table),
    ("random-loss", sharing::random_loss_table),
];

/// Applies a `NAME=VALUE`.
pub fn assign(settings: &mut Settings, assignment: &str) -> Result<(), String> {
    let (name, value) =
        (assignment.split_once('=')).ok_or_else(|| format!("'{assignment}' is not NAME=VALUE"))?;
    let key = Key::named(name).ok_or_else(|| format!("there is no setting '{name}'"))?;
    settings.set(key, value).map_err(|why| why.to_string())
}

/// `settings` after some valid assignments, separated by spaces.
pub fn with(settings: &Settings, assignments: &str) -> Settings {
    let mut changed = *settings;
    for assignment in assignments.split_whitespace() {
        assign(&mut changed, assignment).expect("the assignment is valid");
    }
    changed
}
