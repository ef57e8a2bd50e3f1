// SPDX-License-Identifier: GPL-2.0

//! Aligned, coloured lines of text.

use crossterm::style::Stylize;
use std::io::{self, IsTerminal, Write};

/// How much attention a line asks for.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Tone {
    #[default]
    Plain,
    Title,
    Faint,
    Warning,
    Alarm,
}

#[derive(Default)]
pub struct Line {
    pub text: String,
    pub tone: Tone,
}

impl Line {
    pub fn new(tone: Tone, text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            tone,
        }
    }

    /// The first `width` characters, with the escape codes of the tone.
    pub fn styled(&self, width: usize) -> String {
        let text: String = self.text.chars().take(width).collect();
        match self.tone {
            Tone::Plain => text,
            Tone::Title => text.bold().to_string(),
            Tone::Faint => text.dim().to_string(),
            Tone::Warning => text.yellow().bold().to_string(),
            Tone::Alarm => text.red().bold().reverse().to_string(),
        }
    }
}

/// Prints lines, in colour on a terminal.
pub fn print(lines: &[Line]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let colour = out.is_terminal() && std::env::var_os("NO_COLOR").is_none();
    lines.iter().try_for_each(|line| match colour {
        true => writeln!(out, "{}", line.styled(usize::MAX)),
        false => writeln!(out, "{}", line.text),
    })
}

/// Lays out rows under their headings. A heading that starts with `>` is aligned to the right.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = (Tone, [String; N])>,
) -> Vec<Line> {
    let titles = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows: Vec<_> = [(Tone::Title, titles)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|(_, cells)| cells[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let lay_out = |(tone, cells): &(Tone, [String; N])| {
        let padded: [String; N] = std::array::from_fn(|column| {
            let (cell, width) = (&cells[column], widths[column]);
            match headings[column].starts_with('>') {
                true => format!("{cell:>width$}"),
                false => format!("{cell:width$}"),
            }
        });
        Line::new(*tone, padded.join("  ").trim_end())
    };
    rows.iter().map(lay_out).collect()
}

/// Three significant digits of `value`, in the largest of `units` that leaves at least one.
/// Each unit is a thousand of the one before.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn rate(bits_per_second: f64) -> String {
    scaled(bits_per_second, &["b/s", "kb/s", "Mb/s", "Gb/s"])
}

pub fn duration(microseconds: f64) -> String {
    scaled(microseconds, &["us", "ms", "s"])
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits() {
        assert_eq!(rate(0.0), "0 b/s");
        assert_eq!(rate(999_600.0), "1.00 Mb/s");
        assert_eq!(rate(12.34e9), "12.3 Gb/s");
        assert_eq!(rate(1600e9), "1600 Gb/s");
        assert_eq!(duration(52.0), "52 us");
        assert_eq!(duration(123_400.0), "123 ms");
    }

    #[test]
    fn columns_line_up() {
        let lines = table(
            ["NAME", ">N", "NOTE"],
            [(Tone::Plain, ["a", "100", ""].map(String::from))],
        );
        let texts: Vec<_> = lines.iter().map(|line| &line.text).collect();
        assert_eq!(texts, ["NAME    N  NOTE", "a     100"]);
    }
}
