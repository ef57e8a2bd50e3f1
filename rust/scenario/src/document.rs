// SPDX-License-Identifier: GPL-2.0

//! A TOML file as a tree that can be changed, and whose entries remember their lines.

use std::fmt::Display;
use std::ops::RangeInclusive;

use toml::de::{DeTable, DeValue};

use crate::{expand, Error, Result};

/// It comes with text that is copied from a web page.
const NO_BREAK_SPACE: char = '\u{a0}';
const NAME_LENGTH: usize = 100;

/// A key and its value. The items of a list have the list's key.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) key: String,
    /// `None` stands for the command line.
    pub(crate) line: Option<usize>,
    pub(crate) value: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    /// Any scalar. Its key decides how it is read, so quotes are optional wherever TOML allows.
    Text(String),
    List(Vec<Entry>),
    Table(Vec<Entry>),
}

/// Finds the line of an offset.
type Lines<'a> = &'a dyn Fn(usize) -> Option<usize>;

fn table(table: &DeTable<'_>, lines: Lines<'_>) -> Value {
    let mut pairs = Vec::from_iter(table.iter());
    pairs.sort_by_key(|(key, _)| key.span().start);
    let entries = pairs.into_iter().map(|(key, value)| {
        Entry::from_toml(key.get_ref(), key.span().start, value.get_ref(), lines)
    });
    Value::Table(entries.collect())
}

/// Ends a message with the name that is nearest to `typed`, or else with some of the names.
pub(crate) fn suggest<'a>(typed: &str, names: impl Iterator<Item = &'a str> + Clone) -> String {
    const LISTED: usize = 20;

    let typed = String::from_iter(typed.to_lowercase().chars().take(NAME_LENGTH));
    let distance = |name: &'a str| (strsim::damerau_levenshtein(&typed, name), name);
    match names.clone().map(distance).min_by_key(|it| it.0) {
        Some((distance, name)) if distance <= 1 + typed.len() / 5 => {
            format!("did you mean {name}?")
        }
        None => "there are none".into(),
        Some(_) => {
            let more = names.clone().nth(LISTED).map(|_| "...");
            let listed = Vec::from_iter(names.take(LISTED).chain(more));
            format!("there are: {}", listed.join(", "))
        }
    }
}

impl Entry {
    /// Reads a file.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        let text = (encoding_rs::UTF_8.decode(bytes).0)
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .replace(NO_BREAK_SPACE, " ");
        let ends = Vec::from_iter(text.match_indices('\n').map(|(offset, _)| offset));
        let lines = |offset| Some(ends.partition_point(|&end| end < offset) + 1);
        let root = DeTable::parse(&text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let hint = "a line is [SECTION] or KEY = VALUE, as in rate = \"100Mb/s\"";
            Error::new(lines(start), format!("{}; {hint}", error.message()))
        })?;
        Ok(Self {
            key: "a scenario".into(),
            line: Some(1),
            value: table(root.get_ref(), &lines),
        })
    }

    /// Reads a value from the command line: TOML, or else plain text.
    pub(crate) fn argument(key: &str, text: &str) -> Self {
        match DeValue::parse(text) {
            Ok(value) => Self::from_toml(key, 0, value.get_ref(), &|_| None),
            Err(_) => Self {
                key: key.into(),
                line: None,
                value: Value::Text(text.into()),
            },
        }
    }

    fn from_toml(key: &str, offset: usize, value: &DeValue<'_>, lines: Lines<'_>) -> Self {
        let value = match value {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Integer(number) => Value::Text(
                i128::from_str_radix(number.as_str(), number.radix())
                    .map_or_else(|_| number.to_string(), |number| number.to_string()),
            ),
            DeValue::Float(number) => Value::Text(number.as_str().into()),
            DeValue::Boolean(is_true) => Value::Text(is_true.to_string()),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Array(items) => {
                Value::List(Vec::from_iter((items.iter()).map(|it| {
                    Self::from_toml(key, it.span().start, it.get_ref(), lines)
                })))
            }
            DeValue::Table(inner) => table(inner, lines),
        };
        Self {
            key: key.into(),
            line: lines(offset),
            value,
        }
    }

    pub(crate) fn error(&self, message: impl Display) -> Error {
        match self.line {
            Some(_) => Error::new(self.line, message),
            None => Error::new(None, format!("--set: {message}")),
        }
    }

    /// An error that says what its key `takes`.
    pub(crate) fn expected(&self, takes: impl Display) -> Error {
        let found = match &self.value {
            Value::Text(text) => format!("{:?}", String::from_iter(text.chars().take(60))),
            Value::List(_) => "this list".into(),
            Value::Table(_) => "this table".into(),
        };
        let key = self.key.escape_debug();
        self.error(format!("{key} takes {takes}, not {found}"))
    }

    /// The entries of a table.
    pub(crate) fn fields(&self) -> Result<&[Self]> {
        match &self.value {
            Value::Table(fields) => Ok(fields),
            _ => Err(self.expected(format!("a table, as in [{}]", self.key))),
        }
    }

    /// The items of a list. Anything else stands for a list of one.
    pub(crate) fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Checks that it is a table with no other keys than these.
    pub(crate) fn allow(&self, keys: &[&str]) -> Result<()> {
        let mut fields = self.fields()?.iter();
        let Some(field) = fields.find(|field| !keys.contains(&&*field.key)) else {
            return Ok(());
        };
        let hint = if expand::KEYS.contains(&&*field.key) && field.fields().is_err() {
            "move it above the first table".into()
        } else {
            suggest(&field.key, keys.iter().copied())
        };
        Err(field.error(format!("{:?} is no key of {}; {hint}", field.key, self.key)))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        match &self.value {
            Value::Table(fields) => fields.iter().find(|field| field.key == key),
            _ => None,
        }
    }

    /// The entry to blame for a key: its own, or this table.
    pub(crate) fn at(&self, key: &str) -> &Self {
        self.get(key).unwrap_or(self)
    }

    /// A key that must be there. `example` is a value for it.
    pub(crate) fn need(&self, key: &str, example: &str) -> Result<&Self> {
        let missing = || format!("{} needs {key}, as in {key} = {example}", self.key);
        self.get(key).ok_or_else(|| self.error(missing()))
    }

    /// Reads a key that may be missing.
    pub(crate) fn read<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Reads a scalar with `parse`, which accepts what the key `takes`.
    pub(crate) fn convert<'a, T>(
        &'a self,
        takes: impl Display,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T> {
        match &self.value {
            Value::Text(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                return Err(self.error("this text is not UTF-8; save the file in that encoding"))
            }
            Value::Text(text) => parse(text.trim()),
            _ => None,
        }
        .ok_or_else(|| self.expected(takes))
    }

    pub(crate) fn text(&self) -> Result<&str> {
        self.convert("a string", Some)
    }

    pub(crate) fn name(&self) -> Result<&str> {
        let takes = format!("a name of 1 to {NAME_LENGTH} printable characters");
        self.convert(takes, |text| {
            let fits = (1..=NAME_LENGTH).contains(&text.chars().count());
            (fits && !text.contains(char::is_control)).then_some(text)
        })
    }

    pub(crate) fn number(&self, range: RangeInclusive<u64>) -> Result<u64> {
        let (least, most) = (range.start(), range.end());
        let takes = format!("a whole number from {least} to the limit of {most}");
        self.convert(takes, |text| {
            text.parse().ok().filter(|it| range.contains(it))
        })
    }

    /// A number of things, of which there must be one.
    pub(crate) fn count(&self, most: usize) -> Result<usize> {
        Ok(self.number(1..=most as u64)? as usize)
    }

    pub(crate) fn flag(&self) -> Result<bool> {
        self.convert("true or false", |text| match text {
            "true" | "on" => Some(true),
            "false" | "off" => Some(false),
            _ => None,
        })
    }

    /// Reads one of some words.
    pub(crate) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let words = Vec::from_iter(choices.iter().map(|choice| choice.0));
        self.convert(format!("one of {}", words.join(", ")), |text| {
            let mut choices = choices.iter();
            Some(choices.find(|it| it.0.eq_ignore_ascii_case(text))?.1)
        })
    }
}
