// SPDX-License-Identifier: GPL-2.0

//! The configuration file.

use super::layout::{self, Layout, Profile};
use crate::uapi::PROFILE_NAME_SIZE;
use anyhow::{anyhow, bail, ensure, Context};
use metaroce_transport::{
    settings::{Key, Kind},
    Settings, MAX_PATHS,
};
use std::collections::{BTreeMap, BTreeSet};
use toml::{
    de::{DeTable, DeValue},
    Spanned,
};

/// It comes with text that is copied from a web page.
const NO_BREAK_SPACE: char = '\u{a0}';
const VERSION: &str = "1";
/// `IB_DEVICE_NAME_MAX`, less the terminator.
const DEVICE_NAME_SIZE: usize = 63;

pub type Devices = BTreeMap<String, Device>;

#[derive(Debug, PartialEq)]
pub struct Device {
    pub layout: Layout,
    pub planes_line: usize,
}

#[derive(Debug)]
pub struct Error {
    pub line: usize,
    pub message: String,
}

type Result<T> = std::result::Result<T, Error>;
type Value<'a> = Spanned<DeValue<'a>>;

/// A value as `metaroce set` would take it.
fn text_of(name: &str, kind: Kind, value: &DeValue<'_>) -> anyhow::Result<String> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        DeValue::Float(number) => number.as_str().parse::<f64>()?.to_string(),
        DeValue::Boolean(on) if kind == Kind::Switch => if *on { "on" } else { "off" }.into(),
        other => bail!("{name} takes {kind}, not a TOML {}", other.type_str()),
    })
}

/// A key and its value.
#[derive(Clone, Copy)]
struct Entry<'a> {
    name: &'a str,
    line: usize,
    value: &'a Value<'a>,
}

impl Entry<'_> {
    /// Adds this entry's line number to an error.
    fn blame<T>(&self, result: anyhow::Result<T>) -> Result<T> {
        result.map_err(|error| Error {
            line: self.line,
            message: format!("{error:#}"),
        })
    }

    fn fail<T>(&self, message: &str) -> Result<T> {
        self.blame(Err(anyhow!("{message}")))
    }

    /// The setting that it names, and the text of its value.
    fn setting(&self, other_names: &[&str]) -> anyhow::Result<(Key, String)> {
        let key = layout::parse_key(self.name, other_names)?;
        Ok((key, text_of(self.name, key.kind(), self.value.get_ref())?))
    }
}

struct Reader<'a> {
    text: &'a str,
    /// The netdevs that have been given to a device.
    taken: BTreeSet<String>,
}

impl<'a> Reader<'a> {
    fn line(&self, offset: usize) -> usize {
        self.text
            .bytes()
            .take(offset)
            .filter(|&byte| byte == b'\n')
            .count()
            + 1
    }

    /// In the file's order, so that the first mistake is the one reported.
    fn sorted(&self, table: &'a DeTable<'a>) -> Vec<Entry<'a>> {
        let entry = |(name, value): (&'a Spanned<std::borrow::Cow<'a, str>>, _)| Entry {
            name: name.get_ref(),
            line: self.line(name.span().start),
            value,
        };
        let mut entries: Vec<_> = table.iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.line);
        entries
    }

    fn table(&self, entry: Entry<'a>, form: &str) -> Result<Vec<Entry<'a>>> {
        match entry.value.get_ref() {
            DeValue::Table(table) => Ok(self.sorted(table)),
            _ => entry.fail(&format!("{} must be a table, as in [{form}]", entry.name)),
        }
    }

    /// The strings of a list, each as an entry of that name.
    fn list(&self, entry: Entry<'a>, example: &str) -> Result<Vec<Entry<'a>>> {
        let wrong = format!(
            "{} takes a list of strings, like [\"{example}\"]",
            entry.name
        );
        let DeValue::Array(values) = entry.value.get_ref() else {
            return entry.fail(&wrong);
        };
        let item = |value: &'a Value<'a>| {
            let item = Entry {
                line: self.line(value.span().start),
                value,
                ..entry
            };
            let name = value.get_ref().as_str();
            name.map_or_else(|| item.fail(&wrong), |name| Ok(Entry { name, ..item }))
        };
        values.iter().map(item).collect()
    }

    fn planes(&mut self, entry: Entry<'a>) -> Result<BTreeMap<u64, String>> {
        let netdevs = self.list(entry, "eth0")?;
        if !(1..=MAX_PATHS).contains(&netdevs.len()) {
            return entry.fail(&format!("a device has 1 to {MAX_PATHS} planes"));
        }
        if let Some(again) = netdevs.iter().find(|it| !self.taken.insert(it.name.into())) {
            return again.fail(&format!("{} is a plane already", again.name));
        }
        Ok((0..)
            .zip(netdevs.iter().map(|netdev| netdev.name.into()))
            .collect())
    }

    fn profile(&self, entry: Entry<'a>, layout: &mut Layout) -> Result<()> {
        entry.blame(layout::check_name("profile", entry.name, PROFILE_NAME_SIZE))?;
        let mut profile = Profile::default();
        let entries = self.table(entry, "devices.DEVICE.profiles.PROFILE")?;
        for field in &entries {
            if field.name == "prefixes" {
                for item in self.list(*field, "10.1.0.0/16")? {
                    profile
                        .prefixes
                        .insert(item.blame(layout::parse_prefix(item.name))?);
                }
            } else {
                let (key, text) = field.blame(field.setting(&["prefixes"]))?;
                profile.set(key, field.blame(layout::parse_override(key, &text))?);
            }
        }
        check(profile.over(layout.settings), entry, &entries)?;
        layout.profiles.insert(entry.name.into(), profile);
        entries
            .iter()
            .find(|field| field.name == "prefixes")
            .unwrap_or(&entry)
            .blame(layout.check())
    }

    fn device(&mut self, entry: Entry<'a>) -> Result<Device> {
        entry.blame(layout::check_name("device", entry.name, DEVICE_NAME_SIZE))?;
        let mut layout = Layout::default();
        let (mut planes_line, mut profiles) = (None, Vec::new());
        let entries = self.table(entry, "devices.DEVICE")?;
        for &field in &entries {
            match field.name {
                "planes" => (layout.planes, planes_line) = (self.planes(field)?, Some(field.line)),
                "profiles" => profiles = self.table(field, "devices.DEVICE.profiles.PROFILE")?,
                _ => {
                    let (key, text) = field.blame(field.setting(&["planes", "profiles"]))?;
                    *layout.settings.value_mut(key) =
                        field.blame(layout::parse_value(key, &text))?;
                }
            }
        }
        let missing = || format!("{} has no planes: add planes = [\"eth0\"]", entry.name);
        let planes_line = entry.blame(planes_line.with_context(missing))?;
        check(layout.settings, entry, &entries)?;
        profiles
            .into_iter()
            .try_for_each(|profile| self.profile(profile, &mut layout))?;
        Ok(Device {
            layout,
            planes_line,
        })
    }
}

/// Checks the rules between settings, and blames the last field that the broken one names.
fn check(settings: Settings, table: Entry<'_>, fields: &[Entry<'_>]) -> Result<()> {
    let Err(rule) = settings.check().map_err(|rule| rule.to_string()) else {
        return Ok(());
    };
    let named = |field: &&Entry<'_>| rule.split(' ').any(|word| word == field.name);
    fields.iter().rfind(named).unwrap_or(&table).fail(&rule)
}

fn check_version(value: &DeValue<'_>) -> anyhow::Result<()> {
    let number = value.as_integer().map(|number| number.as_str());
    let known = number.or(value.as_str()) == Some(VERSION);
    ensure!(
        known,
        "this metaroce reads only files with version = {VERSION}"
    );
    Ok(())
}

pub fn parse(bytes: &[u8]) -> Result<Devices> {
    // Only comments may hold more than ASCII, so a legacy encoding loses nothing.
    let text = encoding_rs::UTF_8
        .decode(bytes)
        .0
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace(NO_BREAK_SPACE, " ");
    let mut reader = Reader {
        text: &text,
        taken: BTreeSet::new(),
    };
    let root = DeTable::parse(&text).map_err(|error| Error {
        line: reader.line(error.span().map_or(0, |span| span.start)),
        message: error.message().into(),
    })?;
    let entries = reader.sorted(root.get_ref());
    match entries.iter().find(|entry| entry.name == "version") {
        Some(entry) => entry.blame(check_version(entry.value.get_ref()))?,
        None => {
            let message = format!("the file must begin with version = {VERSION}");
            return Err(Error { line: 1, message });
        }
    }
    let mut devices = Devices::new();
    for entry in entries.into_iter().filter(|entry| entry.name != "version") {
        if entry.name != "devices" {
            let hint = "all but the version belongs under [devices.DEVICE]";
            return entry.fail(&format!("unknown key {:?}: {hint}", entry.name));
        }
        for device in reader.table(entry, "devices.DEVICE")? {
            devices.insert(device.name.into(), reader.device(device)?);
        }
    }
    Ok(devices)
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../metaroce.toml");

    #[test]
    fn the_example_means_what_it_says() {
        let layout = &parse(EXAMPLE.as_bytes()).unwrap()["mr0"].layout;
        assert_eq!(Vec::from_iter(layout.planes.values()), ["eth0", "eth1"]);
        assert_eq!(
            layout.settings,
            Settings {
                tx_flows: 16,
                ..Settings::DEFAULT
            }
        );
        let far = &layout.profiles["far"];
        assert_eq!(
            layout::show_prefixes(&far.prefixes, " "),
            "10.8.0.0/16 2001:db8:8::/48"
        );
        let expected = Settings {
            rto_max_ms: 1000,
            beta: 250,
            eager_tail: 0,
            ..layout.settings
        };
        assert_eq!(far.over(layout.settings), expected);
    }

    #[test]
    fn encodings_and_line_ends_make_no_difference() {
        let windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
        for bytes in [
            windows.clone().into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            EXAMPLE.replace('\n', "\r").into_bytes(),
            EXAMPLE.replace(' ', "\u{a0}").into_bytes(),
            EXAMPLE.replace("version = 1", "version = '1'").into_bytes(),
            [EXAMPLE.as_bytes(), b"# Z\xfcrich"].concat(),
        ] {
            assert_eq!(parse(&bytes).unwrap(), parse(EXAMPLE.as_bytes()).unwrap());
        }
    }

    fn with_device(rest: &str) -> Result<Devices> {
        parse(format!("version = 1\n[devices.mr0]\nplanes = ['eth0']\n{rest}").as_bytes())
    }

    #[test]
    fn a_number_may_be_written_in_any_way() {
        for text in ["4_096", "0x1000", "+4096", "4096.0", "4.096e3", "'4096'"] {
            let devices = with_device(&format!("rto_min_us = {text}")).unwrap();
            assert_eq!(devices["mr0"].layout.settings.rto_min_us, 4096, "{text}");
        }
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (rest, line, words) in [
            ("tx_flow = 4", 4, "did you mean tx_flows"),
            ("\ntx_flows = 0", 5, "tx_flows takes 1 to 256, not \"0\""),
            ("tx_flows = 1.5", 4, "not \"1.5\""),
            ("tx_flows = true", 4, "not a TOML boolean"),
            ("tx_flows = 4\ntx_flows = 5", 5, "duplicate key"),
            ("cc = swift", 4, "must be quoted"),
            (
                "qwnd_min = 9\ninitial_window = 8\ntx_flows = 1",
                5,
                "must not exceed",
            ),
            ("[devices.mr1]", 4, "mr1 has no planes"),
            ("[devices.mr1]\nplanes = 'eth1'", 5, "a list of strings"),
            ("[devices.mr1]\nplanes = []", 5, "1 to 16 planes"),
            (
                "[devices.mr1]\nplanes = [\n'eth1',\n'eth0']",
                7,
                "eth0 is a plane already",
            ),
            ("[devices.'../x']", 4, "cannot name a device"),
            ("[device.mr1]", 4, "unknown key \"device\""),
            ("[devices.mr0.profile.a]", 4, "did you mean profiles"),
            ("[devices.mr0.profiles.a]\nudp_port = 1", 5, "not a profile"),
            (
                "[devices.mr0.profiles.a]\nprefixes = ['10.0.0.1/8']",
                5,
                "did you mean 10.0.0.0/8",
            ),
            (
                "profiles.a.prefixes = ['::1']\nprofiles.b.prefixes = ['::1']",
                5,
                "both have",
            ),
        ] {
            let error = with_device(rest).unwrap_err();
            assert!(
                error.line == line && error.message.contains(words),
                "{rest}: {error:?}"
            );
        }
    }

    #[test]
    fn the_version_is_checked_first() {
        assert!(parse(b"").unwrap_err().message.contains("version = 1"));
        assert_eq!(parse(b"novelty = 1\nversion = 2").unwrap_err().line, 2);
    }
}
