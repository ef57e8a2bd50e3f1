// SPDX-License-Identifier: GPL-2.0

//! The module's settings in a scenario.

use metaroce_transport::cc::FIRST_LOADED;
use metaroce_transport::settings::{Key, Kind, Scope};
use metaroce_transport::Settings;
use serde::{Serialize, Serializer};

use crate::document::{suggest, Entry};
use crate::Result;

/// Changes of settings, in an order in which each is accepted. Each has its value and the text of that.
#[derive(Clone, Debug, Default)]
pub struct Assignments(Vec<(Key, u32, String)>);

/// What a table of settings goes on top of.
#[derive(Clone, Copy)]
pub(crate) struct Base<'a> {
    pub(crate) settings: Settings,
    /// The name of the algorithm that the variant loads.
    pub(crate) algorithm: Option<&'a str>,
}

impl Serialize for Assignments {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, _, text)| (key.name(), text)))
    }
}

/// A setting and its value as the module takes it.
fn assignment(field: &Entry, scope: Scope, algorithm: Option<&str>) -> Result<(Key, u32, String)> {
    let key = Key::named(&field.key).ok_or_else(|| {
        let hint = suggest(&field.key, Key::ALL.iter().map(|key| key.name()));
        field.error(format!("there is no setting {:?}; {hint}", field.key))
    })?;
    if matches!(
        key,
        Key::Encapsulation | Key::Encryption | Key::SourceRoutes
    ) {
        let why = "a scenario's switches route plain UDP";
        return Err(field.error(format!("{} cannot be set: {why}", key.name())));
    }
    if scope == Scope::Profile && key.scope() == Scope::Device {
        let why = "is a whole device's, so it belongs under [settings]";
        return Err(field.error(format!("{} {why}", key.name())));
    }
    if let Some(name) = algorithm.filter(|_| key == Key::Cc) {
        if field.text().is_ok_and(|text| text == name) {
            return Ok((key, FIRST_LOADED, name.into()));
        }
    }
    let takes = match key {
        Key::Cc => format!(
            "{} or {}",
            key.kind(),
            algorithm.unwrap_or("the algorithm of a `bpf` object")
        ),
        _ => key.kind().to_string(),
    };
    let value = match key.kind() {
        Kind::Switch => field.flag().ok().map(u32::from),
        _ => None,
    };
    let value = field.convert(takes, |text| value.or(key.kind().parse(text)))?;
    Ok((key, value, key.kind().show(value).to_string()))
}

impl Assignments {
    /// Reads a table of settings that go on top of `base`. A device has the algorithm that is loaded,
    /// unless its table says otherwise.
    pub(crate) fn read(table: Option<&Entry>, base: Base<'_>, scope: Scope) -> Result<Self> {
        let mut waiting = Vec::new();
        for field in table.map_or(Ok(&[][..]), Entry::fields)? {
            waiting.push((field, assignment(field, scope, base.algorithm)?));
        }
        let mut ordered = Vec::new();
        if scope == Scope::Device && waiting.iter().all(|(_, (key, ..))| *key != Key::Cc) {
            ordered.extend(
                base.algorithm
                    .map(|name| (Key::Cc, FIRST_LOADED, name.into())),
            );
        }
        // A rule between two settings may let one change only after the other.
        let mut settings = base.settings;
        while !waiting.is_empty() {
            let next = waiting.iter().position(|(_, (key, value, _))| {
                let mut changed = settings;
                *changed.value_mut(*key) = *value;
                changed.check().is_ok()
            });
            let (field, (key, value, text)) = waiting.remove(next.unwrap_or(0));
            *settings.value_mut(key) = value;
            settings.check().map_err(|why| field.error(why))?;
            ordered.push((key, value, text));
        }
        Ok(Self(ordered))
    }

    pub(crate) fn are_among(&self, others: &Self) -> bool {
        self.0.iter().all(|own| others.0.contains(own))
    }

    pub(crate) fn set_protocol(&mut self, name: &str) {
        let value = Key::Protocol.kind().parse(name).expect("it is a protocol");
        self.0.retain(|(key, ..)| *key != Key::Protocol);
        self.0.push((Key::Protocol, value, name.into()));
    }

    /// The result of these changes to the settings that they were read for.
    pub fn over(&self, mut base: Settings) -> Settings {
        for (key, value, _) in &self.0 {
            *base.value_mut(*key) = *value;
        }
        base
    }
}
