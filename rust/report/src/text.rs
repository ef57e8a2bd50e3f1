// SPDX-License-Identifier: GPL-2.0

//! Names and other text that users choose.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::{fmt, ops::Deref, sync::Arc};

/// Tells a spreadsheet that a cell is text.
const QUOTE: char = '\'';

/// A cell that starts with one of these gets a [`QUOTE`]. A spreadsheet may skip white space.
const SPECIAL: [char; 9] = ['=', '+', '-', '@', '\t', '\r', '\n', ' ', QUOTE];

/// The characters that a label keeps.
const LABEL: usize = 56;

/// A cell of text, which no spreadsheet takes for a formula. It is cheap to clone.
#[derive(Clone, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Text(Arc<str>);

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self)
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.starts_with(SPECIAL) {
            true => out.serialize_str(&format!("{QUOTE}{self}")),
            false => out.serialize_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let cell = String::deserialize(input)?;
        Ok(cell.strip_prefix(QUOTE).unwrap_or(&cell).into())
    }
}

/// `text` without what would drive a terminal, or is not allowed in XML.
pub(crate) fn printable(text: &str) -> String {
    text.replace(
        |it: char| it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}'),
        " ",
    )
}

/// The same, and short enough for a picture.
pub(crate) fn label(text: &str) -> String {
    match text.char_indices().nth(LABEL) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}
