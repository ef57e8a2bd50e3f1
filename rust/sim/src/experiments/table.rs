// SPDX-License-Identifier: GPL-2.0

//! The figures of every variant and workload, as text.

use std::fmt;

use metaroce_scenario::plan::Variant;

use super::Outcome;
use crate::time::Nanos;

const HEADING: [&str; 14] = [
    "Variant",
    "Workload",
    "Goodput",
    "Of ideal",
    "Time",
    "Fairness",
    "Messages",
    "p50",
    "p99",
    "Longest gap",
    "Round trip",
    "Queueing",
    "Dropped",
    "Error",
];

/// A row for each workload of each variant. It displays as a simple table of reStructuredText,
/// without the columns that are empty.
#[derive(Default)]
pub struct Table(Vec<[String; HEADING.len()]>);

impl Table {
    /// Adds a variant's rows.
    pub fn add(&mut self, variant: &Variant, outcome: &Outcome) {
        let time = |time: Option<Nanos>| time.map(duration).unwrap_or_default();
        for (workload, it) in variant.workloads.iter().zip(&outcome.workloads) {
            let name = Some(&workload.name).filter(|_| variant.workloads.len() > 1);
            self.0.push([
                variant.name.clone(),
                name.cloned().unwrap_or_default(),
                rate(it.mbps),
                percent(it.of_ideal),
                time(it.time),
                (it.fairness.map(|index| format!("{index:.3}"))).unwrap_or_default(),
                it.messages.len().to_string(),
                time(it.percentile(50)),
                time(it.percentile(99)),
                time(it.longest_gap),
                time(it.rtt),
                duration(outcome.queueing),
                percent(outcome.dropped),
                outcome.error.clone().unwrap_or_default(),
            ]);
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            let widest = self.0.iter().map(|row| row[column].chars().count()).max();
            Some((
                column,
                widest.filter(|it| *it > 0)?.max(HEADING[column].len()),
            ))
        };
        let columns = Vec::from_iter((0..HEADING.len()).filter_map(width));
        let rule = Vec::from_iter(columns.iter().map(|it| "=".repeat(it.1))).join("  ");
        let line = |row: &[String; HEADING.len()]| {
            let cells = columns.iter().map(|&(at, n)| format!("{:n$}", row[at]));
            Vec::from_iter(cells).join("  ").trim_end().to_string()
        };
        writeln!(f, "{rule}\n{}\n{rule}", line(&HEADING.map(String::from)))?;
        (self.0.iter()).try_for_each(|row| writeln!(f, "{}", line(row)))?;
        writeln!(f, "{rule}")
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn rate(mbps: f64) -> String {
    match mbps {
        ..10.0 => format!("{mbps:.2} Mb/s"),
        ..1e4 => format!("{mbps:.1} Mb/s"),
        _ => format!("{:.1} Gb/s", mbps / 1e3),
    }
}

pub(super) fn duration(nanos: Nanos) -> String {
    match nanos as f64 {
        nanos @ ..1e6 => format!("{:.0} us", nanos / 1e3),
        nanos @ ..1e9 => format!("{:.2} ms", nanos / 1e6),
        nanos => format!("{:.2} s", nanos / 1e9),
    }
}
