// SPDX-License-Identifier: GPL-2.0

//! A few figures for each run.

use crate::{
    distinct,
    results::Run,
    rows::Measure,
    series::{fairness, quantile},
    text::printable,
    unit::Unit,
    Text,
};
use serde::{Deserialize, Serialize};

/// The figures of a run after its warm-up. `None` means that something was not measured.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Summary {
    /// The run's number.
    pub run: u32,
    /// Its variant.
    pub variant: Text,
    /// Its swept value.
    pub sweep: Text,
    /// How long it ran, with the warm-up.
    pub duration_s: f64,
    /// The payload that all connections delivered in a second.
    pub goodput_bps: f64,
    /// The ideal time over the duration, or else the goodput over the ideal goodput.
    pub of_ideal: Option<f64>,
    /// Jain's index of the rates that the connections had while they had work, in the least fair group.
    pub fairness: Option<f64>,
    /// The median completion time.
    pub p50_s: Option<f64>,
    /// Its 99th percentile.
    pub p99_s: Option<f64>,
    /// The 99th percentile of a completion time over its ideal.
    pub slowdown_p99: Option<f64>,
    /// The deepest sample of any queue.
    pub peak_queue_bytes: Option<u64>,
    /// The packets that the fabric dropped.
    pub drops: Option<u64>,
    /// Those that it marked.
    pub marks: Option<u64>,
    /// Those that it trimmed.
    pub trims: Option<u64>,
    /// Why the run failed or did not finish.
    pub error: Text,
    /// Its other results, which have a file of their own.
    #[serde(skip)]
    pub measures: Vec<Measure>,
}

impl Summary {
    pub(crate) fn new(run: &Run) -> Self {
        let row = &run.row;
        let seconds = row.duration_s - run.timeline.start_after(run.warm_up());
        let goodput = (seconds > 0.0 && !run.goodput.is_empty()).then(|| run.steady_bits / seconds);
        let by_rate = goodput.zip(row.ideal_bps).map(|(rate, ideal)| rate / ideal);
        let by_time = (row.ideal_s.filter(|_| row.error.is_empty())).map(|it| it / row.duration_s);
        let indices = run.groups().into_iter().filter_map(|group| {
            fairness(&Vec::from_iter(
                group.iter().filter_map(|it| it.steady.mean()),
            ))
        });
        let times = run.completions(|it| &it.times);

        // A fabric whose queues stayed empty has no rows for them.
        let has_queues = run.has_run() && !(run.ports.is_empty() && run.links.is_empty());
        let depths = run.ports.values().map(|port| port.steady_depth);
        let [drops, marks, trims] = [0, 1, 2].map(|kind| {
            let counts = run.ports.values().map(|port| port.steady_signals[kind]);
            has_queues.then(|| counts.fold(0, u64::saturating_add))
        });
        Self {
            run: row.run,
            variant: row.variant.clone(),
            sweep: row.sweep.clone(),
            duration_s: row.duration_s,
            goodput_bps: goodput.unwrap_or(0.0),
            of_ideal: by_time.or(by_rate).filter(|share| share.is_finite()),
            fairness: indices.reduce(f64::min),
            p50_s: quantile(&times, 0.5),
            p99_s: quantile(&times, 0.99),
            slowdown_p99: quantile(&run.completions(|it| &it.slowdowns), 0.99),
            peak_queue_bytes: has_queues.then(|| depths.max().unwrap_or(0)),
            drops,
            marks,
            trims,
            error: row.error.clone(),
            measures: run.measures.clone(),
        }
    }
}

/// One figure of every run.
pub(crate) struct Column {
    pub(crate) heading: String,
    pub(crate) unit: Unit,
    pub(crate) values: Vec<Option<f64>>,
}

impl Column {
    pub(crate) fn cell(&self, row: usize) -> String {
        self.values[row].map_or_else(|| "-".into(), |value| self.unit.show(value))
    }
}

/// The figures that some run has.
pub(crate) fn columns(summaries: &[Summary]) -> Vec<Column> {
    let column = |heading: &str, unit, value: &dyn Fn(&Summary) -> Option<f64>| Column {
        heading: heading.into(),
        unit,
        values: (summaries.iter())
            .map(|it| value(it).filter(|_| it.duration_s > 0.0))
            .collect(),
    };
    let float = |count: Option<u64>| count.map(|count| count as f64);
    let is_trimmed = summaries.iter().any(|it| it.trims > Some(0));
    let mut columns = vec![
        column("Goodput", Unit::BitRate, &|it| {
            Some(it.goodput_bps).filter(|rate| *rate > 0.0 || it.error.is_empty())
        }),
        column("Of ideal", Unit::Share, &|it| it.of_ideal),
        column("Duration", Unit::Seconds, &|it| Some(it.duration_s)),
        column("Fairness", Unit::Plain, &|it| it.fairness),
        column("Median time", Unit::Seconds, &|it| it.p50_s),
        column("p99 time", Unit::Seconds, &|it| it.p99_s),
        column("p99 slowdown", Unit::Times, &|it| it.slowdown_p99),
        column("Peak queue", Unit::Bytes, &|it| float(it.peak_queue_bytes)),
        column("Drops", Unit::Count, &|it| float(it.drops)),
        column("Marks", Unit::Count, &|it| float(it.marks)),
        column("Trims", Unit::Count, &|it| {
            float(it.trims.filter(|_| is_trimmed))
        }),
    ];
    let measures = summaries.iter().flat_map(|it| &it.measures);
    for (name, unit) in distinct(measures.map(|it| (&it.measure, &it.unit))) {
        let (heading, shown) = match &**unit {
            "" => (name.to_string(), Unit::Plain),
            "b/s" => (name.to_string(), Unit::BitRate),
            "s" => (name.to_string(), Unit::Seconds),
            "B" => (name.to_string(), Unit::Bytes),
            _ => (format!("{name} ({unit})"), Unit::Plain),
        };
        let is_it = |it: &&Measure| (&it.measure, &it.unit) == (name, unit);
        let value = |it: &Summary| Some(it.measures.iter().find(is_it)?.value);
        columns.push(column(&heading, shown, &value));
    }
    columns.retain(|column| column.values.iter().any(Option::is_some));
    columns
}

/// The summaries as aligned lines for a terminal.
pub fn table(summaries: &[Summary]) -> String {
    let mut lines = vec![String::new(); summaries.len() + 1];
    let mut append = |heading: &str, cell: &dyn Fn(usize) -> String, is_number: bool| {
        let cells = Vec::from_iter((0..summaries.len()).map(|row| printable(&cell(row))));
        if cells.iter().all(String::is_empty) {
            return;
        }
        let cells = [vec![printable(heading)], cells].concat();
        let width = cells.iter().map(|it| it.chars().count()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            let padding = " ".repeat(width - cell.chars().count());
            *line += &match is_number {
                true => format!("{padding}{cell}  "),
                false => format!("{cell}{padding}  "),
            };
        }
    };
    append("Variant", &|row| summaries[row].variant.to_string(), false);
    append("Sweep", &|row| summaries[row].sweep.to_string(), false);
    for column in columns(summaries) {
        append(&column.heading, &|row| column.cell(row), true);
    }
    append("Error", &|row| summaries[row].error.to_string(), false);
    (lines.iter().flat_map(|line| [line.trim_end(), "\n"])).collect()
}
