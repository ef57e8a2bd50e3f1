// SPDX-License-Identifier: GPL-2.0

//! The names of algorithms, and the values of the setting `cc` that stand for them.

use crate::settings::{CcAlgorithm, INHERIT};
use core::fmt;

/// The names of the built-in algorithms. The value of each is its index.
pub const BUILT_IN: &[&str] = CcAlgorithm::NAMES;

/// The values from this one on are for the host to give to the names of loaded algorithms.
pub const FIRST_LOADED: u32 = BUILT_IN.len() as u32;

/// `METAROCE_CC_NAME_SIZE`.
pub const NAME_SIZE: usize = 16;

/// A name that a loaded algorithm may have.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Name([u8; NAME_SIZE]);

/// Why a name will not do.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum BadName {
    /// It is empty or too long, or has other characters.
    Malformed,
    /// It has another meaning for `cc`.
    Reserved,
}

impl Name {
    /// Takes the name in `bytes`, which ends at the first NUL if there is one.
    pub fn new(bytes: &[u8]) -> Result<Self, BadName> {
        let text = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
        let is_word = text.first().is_some_and(u8::is_ascii_alphabetic);
        if !is_word || text.len() >= NAME_SIZE || !text.iter().all(is_allowed) {
            return Err(BadName::Malformed);
        }
        let mut reserved = BUILT_IN.iter().chain(&[INHERIT, "default"]);
        if reserved.any(|word| word.as_bytes() == text) {
            return Err(BadName::Reserved);
        }
        let mut name = [0; NAME_SIZE];
        name.iter_mut().zip(text).for_each(|(to, from)| *to = *from);
        Ok(Self(name))
    }

    /// Its text.
    pub fn as_str(&self) -> &str {
        let padded = core::str::from_utf8(&self.0).unwrap_or_default();
        padded.trim_end_matches('\0')
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Display for BadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => {
                "an algorithm's name is a letter and up to 14 more letters, digits, '_', '-' or '.'"
            }
            Self::Reserved => {
                "an algorithm cannot have the name of a built-in one, `default` or `inherit`"
            }
        })
    }
}

impl core::error::Error for BadName {}
