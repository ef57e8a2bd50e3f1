// SPDX-License-Identifier: GPL-2.0

//! Numbers as people read them.

use crate::plot::is_drawable;

/// What a number counts.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Unit {
    BitRate,
    Seconds,
    Bytes,
    /// Things, in thousands or millions if there are many.
    Count,
    /// A share of 1, as a percentage.
    Share,
    /// A multiple.
    Times,
    Plain,
}

impl Unit {
    /// The smallest multiple, and the names of it and of each next that is a thousand times more.
    fn multiples(self) -> (f64, &'static [&'static str]) {
        match self {
            Self::BitRate => (1.0, &[" b/s", " kb/s", " Mb/s", " Gb/s", " Tb/s"]),
            Self::Seconds => (1e-9, &[" ns", " µs", " ms", " s"]),
            Self::Bytes => (1.0, &[" B", " kB", " MB", " GB", " TB"]),
            Self::Count => (1.0, &["", " k", " M", " G"]),
            Self::Share => (0.01, &["%"]),
            Self::Times => (1.0, &["×"]),
            Self::Plain => (1.0, &[""]),
        }
    }

    /// `value` to three significant digits, without trailing zeros.
    pub(crate) fn show(self, value: f64) -> String {
        if value == 0.0 {
            return "0".into();
        }
        if !is_drawable(value) {
            return "-".into();
        }
        let (smallest, names) = self.multiples();
        let (mut value, mut at) = (value / smallest, 0);
        while value.abs() >= 999.5 && at + 1 < names.len() {
            (value, at) = (value / 1000.0, at + 1);
        }
        let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) as usize;
        let digits = format!("{value:.decimals$}");
        let digits = match decimals {
            0 => &digits,
            _ => digits.trim_end_matches('0').trim_end_matches('.'),
        };
        format!("{digits}{}", names[at])
    }
}

/// Such as "1 host" or "2 hosts".
pub(crate) fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

#[cfg(test)]
mod tests {
    use super::Unit::*;

    #[test]
    fn figures_have_three_digits() {
        assert_eq!(BitRate.show(999_600.0), "1 Mb/s");
        assert_eq!(BitRate.show(12.34e9), "12.3 Gb/s");
        assert_eq!(Seconds.show(0.0001), "100 µs");
        assert_eq!(Seconds.show(86_400.0), "86400 s");
        assert_eq!(Share.show(0.9876), "98.8%");
        assert_eq!(Plain.show(-0.012345), "-0.0123");
    }
}
