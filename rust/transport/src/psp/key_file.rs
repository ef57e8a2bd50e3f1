// SPDX-License-Identifier: GPL-2.0

//! The text that holds master keys, in a file and on its way to the module.
//!
//! Nothing here copies a key, so the caller knows what to wipe. No error quotes the text.

use core::fmt;

/// The length of a master key.
pub const MASTER_KEY_LEN: usize = 32;

const VERSION: &str = "1";

/// A master key as hexadecimal digits. Only a [`KeyFile`] can print it.
#[derive(Clone, Copy)]
pub struct HexKey<'a>(&'a str);

impl<'a> HexKey<'a> {
    /// Checks `digits`.
    pub fn new(digits: &'a str) -> Option<Self> {
        let is_hex = digits.bytes().all(|it| it.is_ascii_hexdigit());
        (is_hex && digits.len() == 2 * MASTER_KEY_LEN).then_some(Self(digits))
    }

    /// Writes the key's bytes.
    pub fn decode(self, key: &mut [u8; MASTER_KEY_LEN]) {
        let mut digits = self.0.chars().filter_map(|digit| digit.to_digit(16));
        let mut next = || digits.next().unwrap_or(0) as u8;
        key.fill_with(|| (next() << 4) | next());
    }
}

/// One master key or, during a rotation, two. The keys that `send` and `newest` name are there.
#[derive(Clone, Copy)]
pub struct KeyFile<'a> {
    /// By the top bit of the SPI.
    pub keys: [Option<HexKey<'a>>; 2],
    /// The one to encrypt with.
    pub send: usize,
    /// The one that a rotation moves to.
    pub newest: usize,
}

/// What is wrong with a key file.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum KeyFileError {
    /// The line with this number, and how.
    Line(usize, &'static str),
    /// The whole.
    File(&'static str),
}

impl fmt::Display for KeyFileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number, fault) => write!(f, "line {number}: {fault}"),
            Self::File(fault) => f.write_str(fault),
        }
    }
}

impl core::error::Error for KeyFileError {}

/// The numbered lines that hold more than a comment, each as a name and a value.
fn fields(text: &str) -> impl Iterator<Item = (usize, Option<(&str, &str)>)> {
    let lines = text.trim_start_matches('\u{feff}').split('\n');
    let lines = lines.map(|line| line.split_once('#').map_or(line, |it| it.0).trim());
    let lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty());
    lines.map(|(number, line)| {
        let field = line.split_once('=');
        let field =
            field.map(|(name, value)| (name.trim(), value.trim().trim_matches(['"', '\''])));
        (number, field)
    })
}

fn fill<T>(field: &mut Option<T>, value: Result<T, &'static str>) -> Result<(), &'static str> {
    field
        .replace(value?)
        .map_or(Ok(()), |_| Err("the name is given twice"))
}

impl<'a> KeyFile<'a> {
    /// Reads `text`.
    pub fn parse(text: &'a str) -> Result<Self, KeyFileError> {
        let mut fields = fields(text);
        match fields.next() {
            Some((_, Some(("version", VERSION)))) => {}
            Some((line, Some(("version", _)))) => {
                return Err(KeyFileError::Line(line, "only version = 1 is known"))
            }
            _ => return Err(KeyFileError::File("a key file begins with version = 1")),
        }
        let key = |value| HexKey::new(value).ok_or("a key is 64 hexadecimal digits");
        let phase = |value: &str| match value {
            "0" => Ok(0),
            "1" => Ok(1),
            _ => Err("the value is 0 or 1"),
        };
        let (mut key0, mut key1, mut send, mut newest) = (None, None, None, None);
        for (line, field) in fields {
            match field {
                Some(("key0", value)) => fill(&mut key0, key(value)),
                Some(("key1", value)) => fill(&mut key1, key(value)),
                Some(("send", value)) => fill(&mut send, phase(value)),
                Some(("newest", value)) => fill(&mut newest, phase(value)),
                _ => Err("expected key0, key1, send or newest, then = and a value"),
            }
            .map_err(|fault| KeyFileError::Line(line, fault))?;
        }
        let keys = [key0, key1];
        let is_there = |&phase: &usize| matches!(keys.get(phase), Some(Some(_)));
        let missing = KeyFileError::File("send and newest must name keys that the file has");
        let send = send.filter(is_there).ok_or(missing)?;
        let newest = newest.or(Some(send)).filter(is_there).ok_or(missing)?;
        Ok(Self { keys, send, newest })
    }

    /// Writes the text, keys and all.
    pub fn write(&self, out: &mut impl fmt::Write) -> fmt::Result {
        writeln!(
            out,
            "# PSP master keys for metaroce. Keep this file secret."
        )?;
        writeln!(out, "version = {VERSION}")?;
        for (phase, key) in self.keys.iter().enumerate() {
            if let Some(HexKey(digits)) = key {
                writeln!(out, "key{phase} = \"{digits}\"")?;
            }
        }
        writeln!(out, "send = {}\nnewest = {}", self.send, self.newest)
    }
}
