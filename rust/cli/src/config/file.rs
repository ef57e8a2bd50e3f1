// SPDX-License-Identifier: GPL-2.0

//! The configuration file.

use super::{
    keys::KeySource,
    layout::{self, Layout, Prefixes, Profile},
};
use crate::{cc, uapi::PROFILE_NAME_SIZE};
use anyhow::{bail, ensure, Context};
use metaroce_transport::{
    settings::{Key, Kind},
    Settings, MAX_PATHS,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    path::PathBuf,
};
use toml::{
    de::{DeTable, DeValue},
    Spanned,
};

/// It comes with text that is copied from a web page.
const NO_BREAK_SPACE: char = '\u{a0}';
const VERSION: &str = "1";
/// `IB_DEVICE_NAME_MAX`, less the terminator.
const DEVICE_NAME_SIZE: usize = 63;
/// The module's limits: a device's profiles, and a profile's prefixes.
const MAX_PROFILES: usize = 64;
const MAX_PREFIXES: usize = 64;

pub type Devices = BTreeMap<String, Device>;

#[derive(Debug, Default, PartialEq)]
pub struct Configuration {
    /// The congestion control algorithms to load, by name.
    pub cc_objects: BTreeMap<String, PathBuf>,
    pub devices: Devices,
}

#[derive(Debug, PartialEq)]
pub struct Device {
    pub layout: Layout,
    pub planes_line: usize,
    pub key_files: Vec<KeySource>,
}

#[derive(Debug)]
pub struct Error {
    pub line: usize,
    pub message: String,
}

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
    /// The setting that it names, and its value as `parse` reads it.
    fn setting<T>(
        &self,
        other_names: &[&str],
        parse: fn(Key, &str) -> anyhow::Result<T>,
    ) -> anyhow::Result<(Key, T)> {
        let key = layout::parse_key(self.name, other_names)?;
        let text = text_of(self.name, key.kind(), self.value.get_ref())?;
        Ok((key, parse(key, &text)?))
    }
}

/// Reads all of a file: it notes each mistake, and goes on without that entry.
struct Reader<'a> {
    line_ends: Vec<usize>,
    /// The netdevs that have been given to a device.
    taken: BTreeSet<&'a str>,
    /// Those of the device that is being read.
    key_files: Vec<KeySource>,
    errors: Vec<Error>,
}

impl<'a> Reader<'a> {
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn blame(&mut self, line: usize, message: impl Display) {
        let message = format!("{message:#}");
        self.errors.push(Error { line, message });
    }

    fn accept<T>(&mut self, entry: Entry<'_>, result: anyhow::Result<T>) -> Option<T> {
        result.map_err(|error| self.blame(entry.line, error)).ok()
    }

    /// In the file's order, so that of two entries that clash the later is blamed.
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

    fn table(&mut self, entry: Entry<'a>, form: &str) -> Option<Vec<Entry<'a>>> {
        let DeValue::Table(table) = entry.value.get_ref() else {
            self.blame(
                entry.line,
                format!("{} must be a table, as in [{form}]", entry.name),
            );
            return None;
        };
        Some(self.sorted(table))
    }

    /// The strings of a list, each as an entry of that name.
    fn list(&mut self, entry: Entry<'a>, example: &str) -> Vec<Entry<'a>> {
        let wrong = format!(
            "{} takes a list of strings, like [\"{example}\"]",
            entry.name
        );
        let DeValue::Array(values) = entry.value.get_ref() else {
            self.blame(entry.line, wrong);
            return Vec::new();
        };
        let mut items = Vec::new();
        for value in values.iter() {
            let line = self.line(value.span().start);
            match value.get_ref().as_str() {
                Some(name) => items.push(Entry { name, line, value }),
                None => self.blame(line, &wrong),
            }
        }
        items
    }

    fn planes(&mut self, entry: Entry<'a>) -> BTreeMap<u64, String> {
        let count = entry.value.get_ref().as_array().map(|list| list.len());
        if count.is_some_and(|count| !(1..=MAX_PATHS).contains(&count)) {
            self.blame(entry.line, format!("a device has 1 to {MAX_PATHS} planes"));
        }
        let netdevs = self.list(entry, "eth0");
        for &netdev in &netdevs {
            let valid = self.accept(netdev, layout::check_netdev_name(netdev.name));
            if valid.is_some() && !self.taken.insert(netdev.name) {
                self.blame(netdev.line, format!("{} is a plane already", netdev.name));
            }
        }
        (0..)
            .zip(netdevs.iter().map(|netdev| netdev.name.into()))
            .collect()
    }

    /// The prefixes of the profile `name`, which must not be those of another in `layout`.
    fn prefixes(&mut self, entry: Entry<'a>, name: &str, layout: &Layout) -> Prefixes {
        let mut prefixes = Prefixes::new();
        for item in self.list(entry, "10.1.0.0/16") {
            let Some(prefix) = self.accept(item, layout::parse_prefix(item.name)) else {
                continue;
            };
            let mut others = layout.profiles.iter();
            if let Some((other, _)) = others.find(|(_, it)| it.prefixes.contains(&prefix)) {
                let message =
                    format!("the profiles {other} and {name} both have the prefix {prefix}");
                self.blame(item.line, message);
            }
            prefixes.insert(prefix);
        }
        if prefixes.len() > MAX_PREFIXES {
            self.blame(
                entry.line,
                format!("a profile has at most {MAX_PREFIXES} prefixes"),
            );
        }
        prefixes
    }

    /// Checks the rules between settings, and blames the last field that each broken one names.
    /// The settings of those rules return to their defaults, so that no profile is blamed too.
    fn check(
        &mut self,
        settings: &mut Settings,
        table: Entry<'_>,
        fields: &[Entry<'_>],
        refused: &[&str],
    ) {
        while let Err(rule) = settings.check().map_err(|rule| rule.to_string()) {
            let is_named = |name: &str| rule.split(' ').any(|word| word == name);
            // A value that was refused is missing, and the rule might have held with it.
            if !refused.iter().any(|name| is_named(name)) {
                let last = fields.iter().rfind(|field| is_named(field.name));
                self.blame(last.unwrap_or(&table).line, &rule);
            }
            let before = *settings;
            for &key in Key::ALL.iter().filter(|key| is_named(key.name())) {
                *settings.value_mut(key) = Settings::DEFAULT.value(key);
            }
            if *settings == before {
                break;
            }
        }
    }

    fn key_file(&mut self, entry: Entry<'a>, profile: Option<&str>) {
        let source = KeySource::new(profile, entry.value.get_ref().as_str(), entry.line);
        let source = self.accept(entry, source);
        self.key_files.extend(source);
    }

    fn profile(&mut self, entry: Entry<'a>, layout: &Layout) -> Option<Profile> {
        self.accept(
            entry,
            layout::check_name("profile", entry.name, PROFILE_NAME_SIZE),
        );
        if layout.profiles.len() == MAX_PROFILES {
            self.blame(
                entry.line,
                format!("a device has at most {MAX_PROFILES} profiles"),
            );
        }
        let mut profile = Profile::default();
        let fields = self.table(entry, "devices.DEVICE.profiles.PROFILE")?;
        let mut refused = Vec::new();
        for &field in &fields {
            if field.name == "prefixes" {
                profile.prefixes = self.prefixes(field, entry.name, layout);
                continue;
            }
            if field.name == "key_file" {
                self.key_file(field, Some(entry.name));
                continue;
            }
            match self.accept(
                field,
                field.setting(&["prefixes", "key_file"], layout::parse_override),
            ) {
                Some((key, value)) => profile.set(key, value),
                None => refused.push(field.name),
            }
        }
        self.check(&mut profile.over(layout.settings), entry, &fields, &refused);
        Some(profile)
    }

    fn device(&mut self, entry: Entry<'a>) -> Option<Device> {
        self.accept(
            entry,
            layout::check_name("device", entry.name, DEVICE_NAME_SIZE),
        );
        let mut layout = Layout::default();
        let (mut planes_line, mut profiles, mut refused) = (None, None, Vec::new());
        let fields = self.table(entry, "devices.DEVICE")?;
        for &field in &fields {
            match field.name {
                "planes" => (layout.planes, planes_line) = (self.planes(field), Some(field.line)),
                "key_file" => self.key_file(field, None),
                "profiles" => profiles = self.table(field, "devices.DEVICE.profiles.PROFILE"),
                _ => {
                    let setting =
                        field.setting(&["planes", "profiles", "key_file"], layout::parse_value);
                    match self.accept(field, setting) {
                        Some((key, value)) => *layout.settings.value_mut(key) = value,
                        None => refused.push(field.name),
                    }
                }
            }
        }
        if planes_line.is_none() {
            let message = format!("{} has no planes: add planes = [\"eth0\"]", entry.name);
            self.blame(entry.line, message);
        }
        self.check(&mut layout.settings, entry, &fields, &refused);
        for entry in profiles.unwrap_or_default() {
            let profile = self.profile(entry, &layout);
            layout
                .profiles
                .extend(profile.map(|it| (entry.name.into(), it)));
        }
        Some(Device {
            layout,
            key_files: std::mem::take(&mut self.key_files),
            planes_line: planes_line?,
        })
    }

    fn cc_objects(&mut self, entry: Entry<'a>) -> BTreeMap<String, PathBuf> {
        let mut objects = BTreeMap::new();
        for item in self.list(entry, "/etc/metaroce/dctcp.bpf.o") {
            let path = PathBuf::from(item.name);
            if path.is_relative() {
                self.blame(item.line, format!("{path:?} must be an absolute path"));
                continue;
            }
            let object = cc::Object::open(&path).with_context(|| format!("cannot load {path:?}"));
            let Some(name) = self.accept(item, object).map(|object| object.name) else {
                continue;
            };
            cc::names::promise(name);
            if objects.insert(name.to_string(), path).is_some() {
                self.blame(
                    item.line,
                    format!("an earlier object has the algorithm {name} too"),
                );
            }
        }
        objects
    }

    fn root(&mut self, root: &'a DeTable<'a>) -> Configuration {
        let mut file = Configuration::default();
        let entries = self.sorted(root);
        match entries.iter().find(|entry| entry.name == "version") {
            Some(&entry) => {
                // The rest may be right for that version.
                if self
                    .accept(entry, check_version(entry.value.get_ref()))
                    .is_none()
                {
                    return file;
                }
            }
            None => self.blame(1, format!("the file must begin with version = {VERSION}")),
        }
        // The devices may name these algorithms.
        if let Some(&entry) = entries.iter().find(|entry| entry.name == "cc_objects") {
            file.cc_objects = self.cc_objects(entry);
        }
        for entry in entries
            .into_iter()
            .filter(|it| !matches!(it.name, "version" | "cc_objects"))
        {
            if entry.name != "devices" {
                let hint = "all but the version and cc_objects belongs under [devices.DEVICE]";
                self.blame(entry.line, format!("unknown key {:?}: {hint}", entry.name));
                continue;
            }
            for entry in self.table(entry, "devices.DEVICE").unwrap_or_default() {
                file.devices
                    .extend(self.device(entry).map(|it| (entry.name.into(), it)));
            }
        }
        file
    }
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

/// Returns what the file asks for, or else all its mistakes in the order of their lines.
pub fn parse(bytes: &[u8]) -> Result<Configuration, Vec<Error>> {
    // Only comments may hold more than ASCII, so a legacy encoding loses nothing.
    let text = encoding_rs::UTF_8
        .decode(bytes)
        .0
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace(NO_BREAK_SPACE, " ");
    let (root, syntax_errors) = DeTable::parse_recoverable(&text);
    let mut reader = Reader {
        line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect(),
        taken: BTreeSet::new(),
        key_files: Vec::new(),
        errors: Vec::new(),
    };
    let configuration = reader.root(root.get_ref());

    // Whatever else seems wrong with a line that is not TOML may only follow from that.
    let mut malformed = BTreeMap::new();
    for error in &syntax_errors {
        let line = reader.line(error.span().map_or(0, |span| span.start));
        malformed.entry(line).or_insert(error.message());
    }
    reader
        .errors
        .retain(|error| !malformed.contains_key(&error.line));
    for (line, message) in malformed {
        reader.blame(line, message);
    }
    reader.errors.sort_by_key(|error| error.line);
    match reader.errors.is_empty() {
        true => Ok(configuration),
        false => Err(reader.errors),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../metaroce.toml");

    #[test]
    fn the_example_means_what_it_says() {
        let layout = &parse(EXAMPLE.as_bytes()).unwrap().devices["mr0"].layout;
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

    fn with_device(rest: &str) -> Result<Devices, Vec<Error>> {
        parse(format!("version = 1\n[devices.mr0]\nplanes = ['eth0']\n{rest}").as_bytes())
            .map(|file| file.devices)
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
            ("cc = 'swfit'", 4, "cc takes tolerant or baseline or swift"),
            (
                "qwnd_min = 9\ninitial_window = 8\ntx_flows = 1",
                5,
                "must not exceed",
            ),
            ("key_file = 1", 4, "takes a path"),
            ("keyfile = 'a'", 4, "did you mean key_file"),
            ("[devices.mr1]", 4, "mr1 has no planes"),
            ("[devices.mr1]\nplanes = 'eth1'", 5, "a list of strings"),
            ("[devices.mr1]\nplanes = []", 5, "1 to 16 planes"),
            (
                "[devices.mr1]\nplanes = [\n'eth1',\n'eth0']",
                7,
                "eth0 is a plane already",
            ),
            (
                "[devices.'../x']\nplanes = ['eth1']",
                4,
                "cannot name a device",
            ),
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
            let errors = with_device(rest).unwrap_err();
            assert!(
                matches!(&errors[..], [it] if it.line == line && it.message.contains(words)),
                "{rest}: {errors:?}"
            );
        }
    }

    fn blamed_lines(rest: &str) -> Vec<usize> {
        let errors = with_device(rest).err().unwrap_or_default();
        errors.iter().map(|error| error.line).collect()
    }

    #[test]
    fn every_mistake_is_reported() {
        let rest = "tx_flow = 4
            cc = swift
            udp_port = 4791
            qwnd_min = 200
            [devices.mr0.profiles.a]
            prefixes = ['x', 'y']
            [devices.a]
            beta = 7";
        assert_eq!(blamed_lines(rest), [4, 5, 6, 7, 9, 9, 10, 11]);
    }

    #[test]
    fn a_refused_value_breaks_no_rule() {
        assert_eq!(blamed_lines("rto_min_us = 900000\nrto_max_ms = 'x'"), [5]);
    }

    #[test]
    fn a_plane_has_a_name_that_linux_allows() {
        let lines = |name| blamed_lines(&format!("[devices.mr1]\nplanes = [\"{name}\"]"));
        for name in [
            "",
            ".",
            "..",
            "a b",
            "a/b",
            "eth0:1",
            "eth%d",
            "a\\u0000",
            "sixteen-letters!",
        ] {
            assert_eq!(lines(name), [5], "{name}");
        }
        for name in ["enp1s0f0np0.100", "br-lan", "a@b", ".x"] {
            assert!(lines(name).is_empty(), "{name}");
        }
    }

    #[test]
    fn the_limits_are_the_modules() {
        let module = include_str!("../../../driver/config/mod.rs");
        assert!(module.contains(&format!("MAX_PROFILES: usize = {MAX_PROFILES};")));
        assert!(module.contains(&format!("MAX_PREFIXES: usize = {MAX_PREFIXES};")));

        let profiles = (0..=MAX_PROFILES).map(|n| format!("profiles.p{n} = {{}}"));
        let rest = Vec::from_iter(profiles).join("\n");
        assert_eq!(blamed_lines(&rest), [4 + MAX_PROFILES]);
        let prefixes = Vec::from_iter((0..=MAX_PREFIXES).map(|n| format!("10.0.0.{n}")));
        assert_eq!(
            blamed_lines(&format!("profiles.a.prefixes = {prefixes:?}")),
            [4]
        );
    }

    #[test]
    fn the_version_is_checked_first() {
        assert!(parse(b"").unwrap_err()[0].message.contains("version = 1"));
        let errors = parse(b"novelty = 1\nversion = 2").unwrap_err();
        assert!(matches!(errors[..], [Error { line: 2, .. }]), "{errors:?}");
    }
}
