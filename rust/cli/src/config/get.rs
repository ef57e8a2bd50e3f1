// SPDX-License-Identifier: GPL-2.0

//! `get`.

use super::layout::{parse_key, show_prefixes, show_value, Layout, Profile};
use crate::{
    report,
    system::{configfs::Configfs, rdma::Link},
    table::{self, table, Line, Tone},
    Usage,
};
use anyhow::{bail, Result};
use metaroce_transport::{
    settings::{Key, Kind, UNIT},
    Settings,
};
use serde_json::{json, Map, Value};

/// Show a device's settings
///
/// Without a KEY, the device's profiles follow, each with what it overrides.
#[derive(clap::Args)]
pub struct Get {
    /// The device
    device: String,
    /// The settings to show [default: all]
    #[arg(value_name = "KEY")]
    keys: Vec<String>,
    /// Show the values that a queue pair with this profile gets
    #[arg(short, long, value_name = "NAME")]
    profile: Option<String>,
    /// Leave out the settings that have their default
    #[arg(short, long)]
    changed: bool,
    /// Add each setting's default, range and meaning
    #[arg(short, long, conflicts_with = "json")]
    describe: bool,
}

/// Settings as a JSON object, with the types that a configuration file gives them.
fn object(values: impl Iterator<Item = (Key, u32)>) -> Map<String, Value> {
    let typed = |key: Key, value: u32| match key.kind() {
        Kind::Integer(..) => json!(value),
        Kind::Decimal(..) => json!(f64::from(value) / f64::from(UNIT)),
        Kind::Choice(_) => json!(show_value(key, value)),
        Kind::Switch => json!(value != 0),
    };
    values
        .map(|(key, value)| (key.name().into(), typed(key, value)))
        .collect()
}

fn overrides(profile: &Profile) -> impl Iterator<Item = (Key, u32)> + '_ {
    Key::of_profiles().filter_map(|key| Some((key, profile.get(key)?)))
}

fn profile_object(profile: &Profile) -> Value {
    let prefixes: Vec<_> = profile.prefixes.iter().map(ToString::to_string).collect();
    json!({"prefixes": prefixes, "settings": object(overrides(profile))})
}

fn assignment((key, value): (Key, u32)) -> String {
    format!("{}={}", key.name(), show_value(key, value))
}

fn profile_line((name, profile): (&String, &Profile)) -> Line {
    let prefixes = format!("prefixes={}", show_prefixes(&profile.prefixes, ","));
    let words: Vec<_> = [prefixes]
        .into_iter()
        .chain(overrides(profile).map(assignment))
        .collect();
    Line::new(Tone::Plain, format!("profile {name}: {}", words.join(" ")))
}

fn described(values: impl Iterator<Item = (Key, u32)>) -> Vec<Line> {
    let row = |(key, value): (Key, u32)| {
        let cells = [
            key.name().into(),
            show_value(key, value),
            Settings::DEFAULT.get(key).to_string(),
            key.kind().to_string(),
            key.help().into(),
        ];
        (Tone::Plain, cells)
    };
    table(
        ["KEY", "VALUE", "DEFAULT", "RANGE", "MEANING"],
        values.map(row),
    )
}

impl Get {
    fn settings(&self, layout: &Layout) -> Result<Settings> {
        let Some(name) = &self.profile else {
            return Ok(layout.settings);
        };
        match layout.profiles.get(name) {
            Some(profile) => Ok(profile.over(layout.settings)),
            None => bail!("{} has no profile {name}", self.device),
        }
    }

    pub fn run(self, json: bool) -> Result<bool> {
        let keys = match &self.keys[..] {
            [] => Key::ALL.to_vec(),
            names => names
                .iter()
                .map(|name| parse_key(name, &[]))
                .collect::<Result<_>>()
                .map_err(Usage)?,
        };
        Link::named(&self.device)?;
        let mut layout = Layout::read(&Configfs::open()?, &self.device)?;
        let settings = self.settings(&layout)?;
        if !self.keys.is_empty() || self.profile.is_some() {
            layout.profiles.clear();
        }
        let values = (keys.into_iter().map(|key| (key, settings.value(key))))
            .filter(|&(key, value)| !self.changed || value != Settings::DEFAULT.value(key));

        if json {
            let profiles = layout.profiles.iter();
            let profiles: Map<_, _> = profiles
                .map(|(name, profile)| (name.clone(), profile_object(profile)))
                .collect();
            report(&json!({"settings": object(values), "profiles": profiles}))?;
        } else {
            let mut lines = match self.describe {
                true => described(values),
                false => values
                    .map(|value| Line::new(Tone::Plain, assignment(value)))
                    .collect(),
            };
            lines.extend(layout.profiles.iter().map(profile_line));
            table::print(&lines)?;
        }
        Ok(true)
    }
}
