// SPDX-License-Identifier: GPL-2.0

//! Measurements. Each has a fixed seed, so its figures repeat exactly on any machine.

pub mod algorithms;
pub mod collectives;
pub mod datacentre;
pub mod lab;
pub mod protocols;
pub mod sharing;
mod streams;
mod table;

use metaroce_transport::{settings::Key, Settings};

pub use table::Table;

/// A measurement.
pub type Experiment = fn(&Options) -> Table;

/// Every experiment, with its name.
pub const ALL: [(&str, Experiment); 10] = [
    ("incast", datacentre::incast_table),
    ("trimming", datacentre::trimming_table),
    ("loss", |it| collectives::loss_table(&it.settings)),
    ("planes", |it| collectives::planes_table(&it.settings)),
    ("algorithms", algorithms::table),
    ("protocols", protocols::table),
    ("lab", |it| lab::table(&it.settings)),
    ("sharing", |it| sharing::table(&it.settings)),
    ("cubic", |it| sharing::cubic_table(&it.settings)),
    ("random-loss", |it| sharing::random_loss_table(&it.settings)),
];

/// The settings that an experiment starts from.
#[derive(Default)]
pub struct Options {
    settings: Settings,
    /// Those that the user has set, which no experiment varies.
    fixed: Vec<Key>,
}

impl Options {
    /// Applies a `NAME=VALUE`.
    pub fn set(&mut self, assignment: &str) -> Result<(), String> {
        self.fixed.push(assign(&mut self.settings, assignment)?);
        Ok(())
    }

    /// The names and the settings of the variants to compare, each given as for [`with`].
    ///
    /// What the user has set overrides them, and those that then do not differ count once.
    fn variants(&self, variants: &[&str]) -> (Vec<String>, Vec<Settings>) {
        let (mut names, mut all) = (Vec::new(), Vec::new());
        for variant in variants {
            let (mut settings, mut name) = (self.settings, Vec::new());
            for assignment in variant.split_whitespace() {
                let mut changed = settings;
                // It may conflict with what the user has set.
                let Ok(key) = assign(&mut changed, assignment) else {
                    continue;
                };
                if !self.fixed.contains(&key) {
                    settings = changed;
                }
                name.push(format!("{}={}", key.name(), settings.get(key)));
            }
            if !all.contains(&settings) {
                names.push(name.join(" "));
                all.push(settings);
            }
        }
        (names, all)
    }
}

/// Applies a `NAME=VALUE`.
fn assign(settings: &mut Settings, assignment: &str) -> Result<Key, String> {
    let (name, value) =
        (assignment.split_once('=')).ok_or_else(|| format!("'{assignment}' is not NAME=VALUE"))?;
    let key = Key::named(name).ok_or_else(|| format!("there is no setting '{name}'"))?;
    settings.set(key, value).map_err(|why| why.to_string())?;
    Ok(key)
}

/// `settings` after some valid assignments, separated by spaces.
pub fn with(settings: &Settings, assignments: &str) -> Settings {
    let mut changed = *settings;
    for assignment in assignments.split_whitespace() {
        assign(&mut changed, assignment).expect("the assignment is valid");
    }
    changed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_user_sets_is_not_varied() {
        let both = ["cc=tolerant", "cc=swift"];
        assert_eq!(Options::default().variants(&both).0, both);
        for assignment in ["cc=tolerant", "cc=baseline"] {
            let mut options = Options::default();
            options.set(assignment).unwrap();
            let expected = (vec![assignment.into()], vec![options.settings]);
            assert_eq!(options.variants(&both), expected);
        }
    }
}
