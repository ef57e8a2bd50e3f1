// SPDX-License-Identifier: GPL-2.0

//! Results, and the statistics that go into them.

use std::fmt;

use crate::time::Nanos;

/// Rows of text under a heading. It displays as a simple table of reStructuredText.
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub(super) fn new(heading: &[&str]) -> Self {
        Self(vec![heading.iter().map(|cell| cell.to_string()).collect()])
    }

    /// One with a column of names, and one for each of the `variants`.
    pub(super) fn with_columns(first: &str, variants: &[String]) -> Self {
        let mut table = Self(Vec::new());
        table.named_row(first, variants.iter().cloned());
        table
    }

    pub(super) fn named_row(&mut self, name: &str, cells: impl Iterator<Item = String>) {
        self.0
            .push(std::iter::once(name.into()).chain(cells).collect());
    }

    pub(super) fn row(&mut self, cells: &[&dyn fmt::Display]) {
        self.0
            .push(cells.iter().map(|cell| cell.to_string()).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.0.iter().map(|row| row[column].len()).max();
        let widths: Vec<_> = (0..self.0[0].len()).filter_map(width).collect();
        let rule: Vec<_> = widths.iter().map(|width| "=".repeat(*width)).collect();
        let heading = [&rule, &self.0[0], &rule];
        for row in heading.into_iter().chain(&self.0[1..]).chain([&rule]) {
            let cells = row.iter().zip(&widths);
            let line = Vec::from_iter(cells.map(|(cell, &n)| format!("{cell:n$}"))).join("  ");
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub(super) fn duration(nanos: Nanos) -> String {
    match nanos as f64 {
        nanos @ ..1e6 => format!("{:.0} us", nanos / 1e3),
        nanos @ ..1e9 => format!("{:.2} ms", nanos / 1e6),
        nanos => format!("{:.2} s", nanos / 1e9),
    }
}

/// The least value that `percent` of `values` do not exceed.
pub(super) fn percentile(values: &[Nanos], percent: usize) -> Nanos {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    sorted[(sorted.len() * percent).div_ceil(100).saturating_sub(1)]
}

/// Jain's index: 1 if all shares are equal, and 1/n if one of n has everything.
pub(super) fn fairness(shares: &[f64]) -> f64 {
    let squares: f64 = shares.iter().map(|share| share * share).sum();
    shares.iter().sum::<f64>().powi(2) / (shares.len() as f64 * squares)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_match_their_definitions() {
        let values: Vec<_> = (1..=200).rev().collect();
        assert_eq!(
            [50, 99, 100].map(|p| percentile(&values, p)),
            [100, 198, 200]
        );
        assert_eq!(fairness(&[3.0, 3.0]), 1.0);
        assert_eq!(fairness(&[8.0, 0.0, 0.0, 0.0]), 0.25);
    }
}
