// SPDX-License-Identifier: GPL-2.0

//! The kinds of value that a setting takes, and their text.

use core::fmt;

/// One, in the unit of a [`Kind::Decimal`].
pub const UNIT: u32 = 1000;

/// The values that a setting takes. It displays as a description of them.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Kind {
    /// A whole number from the first bound to the second.
    Integer(u32, u32),
    /// A number with up to three decimals. It and its bounds are stored in thousandths.
    Decimal(u32, u32),
    /// One of these words, stored as its index.
    Choice(&'static [&'static str]),
    /// `off` or `on`, stored as 0 or 1. Those digits are accepted too.
    Switch,
}

impl Kind {
    /// Reads a value, ignoring space around it.
    pub fn parse(self, text: &str) -> Option<u32> {
        let text = text.trim_ascii();
        let value = match (self, text) {
            (Self::Integer(..), _) => digits(text)?,
            (Self::Decimal(..), _) => thousandths(text)?,
            (Self::Choice(words), _) => words.iter().position(|word| *word == text)? as u32,
            (Self::Switch, "off" | "0") => 0,
            (Self::Switch, "on" | "1") => 1,
            (Self::Switch, _) => return None,
        };
        match self {
            Self::Integer(min, max) | Self::Decimal(min, max) => {
                (min..=max).contains(&value).then_some(value)
            }
            Self::Choice(_) | Self::Switch => Some(value),
        }
    }

    /// The text of a value.
    pub fn show(self, value: u32) -> impl fmt::Display {
        Shown(self, value)
    }
}

fn digits(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn thousandths(text: &str) -> Option<u32> {
    let (whole, decimals) = text.split_once('.').unwrap_or((text, "0"));
    let scale = match decimals.len() {
        1 => 100,
        2 => 10,
        3 => 1,
        _ => return None,
    };
    digits(whole)?
        .checked_mul(UNIT)?
        .checked_add(digits(decimals)?.checked_mul(scale)?)
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Integer(min, max) | Self::Decimal(min, max) => {
                write!(f, "{} to {}", self.show(min), self.show(max))
            }
            Self::Choice(words) => words.iter().enumerate().try_for_each(|(index, word)| {
                write!(f, "{}{word}", if index == 0 { "" } else { " or " })
            }),
            Self::Switch => f.write_str("off or on"),
        }
    }
}

struct Shown(Kind, u32);

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(kind, value) = *self;
        match kind {
            Kind::Integer(..) => write!(f, "{value}"),
            Kind::Decimal(..) => match (value / UNIT, value % UNIT) {
                (whole, 0) => write!(f, "{whole}"),
                (whole, rest) if rest % 100 == 0 => write!(f, "{whole}.{}", rest / 100),
                (whole, rest) if rest % 10 == 0 => write!(f, "{whole}.{:02}", rest / 10),
                (whole, rest) => write!(f, "{whole}.{rest:03}"),
            },
            Kind::Choice(words) => f.write_str(words.get(value as usize).unwrap_or(&"?")),
            Kind::Switch => f.write_str(if value == 0 { "off" } else { "on" }),
        }
    }
}
