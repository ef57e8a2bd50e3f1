// SPDX-License-Identifier: GPL-2.0

//! The module's settings in a scenario.

use metaroce_transport::settings::{Key, Kind, Scope};
use metaroce_transport::Settings;
use serde::{Serialize, Serializer};

use crate::document::{suggest, Entry};
use crate::Result;

/// Changes of settings, in an order in which each is accepted.
#[derive(Clone, Debug, Default)]
pub struct Assignments(Vec<(Key, String)>);

impl Serialize for Assignments {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, text)| (key.name(), text)))
    }
}

/// A setting and its value as the module takes it.
fn assignment(field: &Entry, scope: Scope) -> Result<(Key, String)> {
    let key = Key::named(&field.key).ok_or_else(|| {
        let hint = suggest(&field.key, Key::ALL.iter().map(|key| key.name()));
        field.error(format!("there is no setting {:?}; {hint}", field.key))
    })?;
    if matches!(key, Key::Encapsulation | Key::SourceRoutes) {
        let why = "a scenario's switches route plain UDP";
        return Err(field.error(format!("{} cannot be set: {why}", key.name())));
    }
    if scope == Scope::Profile && key.scope() == Scope::Device {
        let why = "is a whole device's, so it belongs under [settings]";
        return Err(field.error(format!("{} {why}", key.name())));
    }
    let value = match key.kind() {
        Kind::Switch => field.flag().ok().map(u32::from),
        _ => None,
    };
    let value = field.convert(key.kind(), |text| value.or(key.kind().parse(text)))?;
    Ok((key, key.kind().show(value).to_string()))
}

impl Assignments {
    /// Reads a table of settings that go on top of `base`.
    pub(crate) fn read(table: Option<&Entry>, mut base: Settings, scope: Scope) -> Result<Self> {
        let mut waiting = Vec::new();
        for field in table.map_or(Ok(&[][..]), Entry::fields)? {
            waiting.push((field, assignment(field, scope)?));
        }
        // A rule between two settings may let one change only after the other.
        let mut ordered = Vec::new();
        while !waiting.is_empty() {
            let mut candidates = waiting.iter();
            let next = candidates.position(|(_, (key, text))| base.set(*key, text).is_ok());
            let (field, (key, text)) = waiting.remove(next.unwrap_or(0));
            base.set(key, &text).map_err(|why| field.error(why))?;
            ordered.push((key, text));
        }
        Ok(Self(ordered))
    }

    pub(crate) fn are_among(&self, others: &Self) -> bool {
        self.0.iter().all(|own| others.0.contains(own))
    }

    pub(crate) fn set_protocol(&mut self, name: &str) {
        self.0.retain(|(key, _)| *key != Key::Protocol);
        self.0.push((Key::Protocol, name.into()));
    }

    /// The result of these changes to the settings that they were read for.
    pub fn over(&self, mut base: Settings) -> Settings {
        for (key, text) in &self.0 {
            base.set(*key, text).expect("it was accepted when read");
        }
        base
    }
}
