// SPDX-License-Identifier: GPL-2.0

//! The rows of the CSV files, whose columns `Documentation/reports.rst` describes.
//!
//! `run` is the number of a [`Run`], and `time_s` counts from its start. An amount belongs to the
//! interval that ends at `time_s`. `None` and an empty [`Text`] mean that something is not known.

#![expect(missing_docs, reason = "the manual describes the columns")]

use crate::Text;
use serde::{de::DeserializeOwned, Deserialize, Serialize};

/// The version of the files.
pub const FORMAT: u32 = 1;

/// A row of one of the files.
pub trait Row: Serialize + DeserializeOwned {
    /// The name of that file.
    const FILE: &'static str;
}

/// What was recorded. The file has one row.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct About {
    pub format: u32,
    pub name: Text,
    #[serde(default)]
    pub description: Text,
    pub source: Text,
    /// The name of what is swept.
    #[serde(default)]
    pub sweep: Text,
    pub seed: Option<u64>,
}

impl Default for About {
    fn default() -> Self {
        Self {
            format: FORMAT,
            name: Text::default(),
            description: Text::default(),
            source: Text::default(),
            sweep: Text::default(),
            seed: None,
        }
    }
}

/// One variant at one swept value.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Run {
    pub run: u32,
    #[serde(default)]
    pub variant: Text,
    /// The swept value, as the user wrote it.
    #[serde(default)]
    pub sweep: Text,
    pub sweep_value: Option<f64>,
    /// Zero if it is unknown, or the run was skipped.
    pub duration_s: f64,
    pub warm_up_s: Option<f64>,
    pub ideal_bps: Option<f64>,
    pub ideal_s: Option<f64>,
    #[serde(default)]
    pub error: Text,
}

/// A host, which has tier 0 and no plane, or a switch. Names may repeat across planes.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Node {
    pub run: u32,
    pub node: Text,
    pub tier: u32,
    pub plane: Option<u32>,
    pub group: Option<u32>,
    pub x: Option<u32>,
    pub y: Option<u32>,
}

/// A cable.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Link {
    pub run: u32,
    pub from: Text,
    pub to: Text,
    pub plane: Option<u32>,
    pub rate_bps: Option<f64>,
    pub delay_s: Option<f64>,
}

/// Something that happened to `target`, or to its link to `peer`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Event {
    pub run: u32,
    pub time_s: f64,
    pub target: Text,
    #[serde(default)]
    pub peer: Text,
    pub plane: Option<u32>,
    pub action: Text,
}

/// The payload that a connection with work to do has delivered. These rows define the intervals,
/// so one in which no connection had work gets a row with no name.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Goodput {
    pub run: u32,
    pub time_s: f64,
    pub connection: Text,
    /// Fairness compares only the connections of one group.
    #[serde(default)]
    pub group: Text,
    pub bytes: u64,
}

/// The state of a flow at its sender.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Flow {
    pub run: u32,
    pub time_s: f64,
    pub connection: Text,
    pub flow: u32,
    pub plane: Option<u32>,
    pub window_packets: Option<f64>,
    pub rtt_s: Option<f64>,
    pub bytes: Option<u64>,
}

/// The state of an egress port. A row of zeros may be left out.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Queue {
    pub run: u32,
    pub time_s: f64,
    pub from: Text,
    pub to: Text,
    pub plane: Option<u32>,
    pub depth_bytes: u64,
    pub drops: u64,
    pub marks: u64,
    pub trims: u64,
}

/// The growth of a counter, over all hosts. A zero may be left out.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Count {
    pub run: u32,
    pub time_s: f64,
    pub counter: Text,
    pub count: u64,
}

/// A message, a request or a collective, which took `time_s`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Completion {
    pub run: u32,
    pub workload: Text,
    pub bytes: u64,
    pub start_s: f64,
    pub time_s: f64,
    pub ideal_s: Option<f64>,
}

/// Any other result, for a column of the summary.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Measure {
    pub run: u32,
    pub measure: Text,
    pub value: f64,
    #[serde(default)]
    pub unit: Text,
}

macro_rules! files {
    ($($row:ty => $file:literal,)*) => {
        $(impl Row for $row {
            const FILE: &'static str = $file;
        })*

        /// The names of all the CSV files.
        pub(crate) const FILES: &[&str] = &[$($file),*];
    };
}

files! {
    About => "about.csv",
    Run => "runs.csv",
    Node => "nodes.csv",
    Link => "links.csv",
    Event => "events.csv",
    Goodput => "goodput.csv",
    Flow => "flows.csv",
    Queue => "queues.csv",
    Count => "counters.csv",
    Completion => "completions.csv",
    Measure => "measures.csv",
    crate::Summary => "summary.csv",
}
