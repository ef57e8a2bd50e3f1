// SPDX-License-Identifier: GPL-2.0

//! Records a run as CSV files, and makes one page of plots from them.
//!
//! The simulator, the lab and `metaroce record` all write the [`rows`] of one format into a
//! directory, and [`render`] knows nothing else of them.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod comparison;
mod detail;
mod files;
mod page;
mod plot;
mod results;
pub mod rows;
mod series;
mod summary;
mod text;
mod topology;
mod unit;

pub use files::{read, write, Recording};
pub use summary::{table, Summary};
pub use text::Text;

use anyhow::Result;
use results::Results;
use std::path::Path;

/// The name of the page.
pub const PAGE: &str = "report.html";

/// The name of its first plot of goodput, as a file of its own.
pub const PICTURE: &str = "goodput.svg";

/// Writes [`PAGE`], [`PICTURE`] and `summary.csv` beside the CSV files in `directory`.
pub fn render(directory: &Path) -> Result<Vec<Summary>> {
    let results = Results::load(directory)?;
    let summaries = Vec::from_iter(results.runs.iter().map(Summary::new));
    let page = page::page(&results, &summaries)?;
    files::replace(directory, PAGE, page.0.as_bytes())?;
    if let Some(plot) = comparison::goodput(&results).first() {
        files::replace(directory, PICTURE, plot.svg()?.as_bytes())?;
    }
    write(directory, &summaries)?;
    Ok(summaries)
}

/// At most `most` of `items`, evenly spread, with the first and the last.
fn spread<T>(items: &[T], most: usize) -> impl Iterator<Item = &T> {
    let count = items.len().min(most);
    (0..count).map(move |at| &items[at * (items.len() - 1) / (count - 1).max(1)])
}

/// `items` without repeats, in the order of their first appearance. It is for short lists.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut found = Vec::new();
    for item in items {
        if !found.contains(&item) {
            found.push(item);
        }
    }
    found
}
