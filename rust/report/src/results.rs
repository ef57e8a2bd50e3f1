// SPDX-License-Identifier: GPL-2.0

//! A directory's rows, gathered by run.

use crate::{
    distinct,
    files::{read, try_read},
    plot::Mark,
    rows::{self, About, Row, FORMAT},
    series::{self, Series, Timeline, Total},
    Text,
};
use anyhow::{ensure, Context, Result};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

pub(crate) struct Results {
    pub(crate) about: About,
    pub(crate) runs: Vec<Run>,
}

/// All that is known of a run. What is called steady leaves out the warm-up.
#[derive(Default)]
pub(crate) struct Run {
    pub(crate) row: rows::Run,
    pub(crate) name: String,
    pub(crate) nodes: Vec<rows::Node>,
    pub(crate) links: Vec<rows::Link>,
    /// In the order of time.
    pub(crate) events: Vec<rows::Event>,
    pub(crate) timeline: Timeline,
    /// In bits.
    pub(crate) goodput: Series,
    pub(crate) steady_bits: f64,
    pub(crate) connections: BTreeMap<Text, Connection>,
    pub(crate) flows: BTreeMap<FlowId, Flow>,
    /// The bits that the recorded flows delivered on each plane.
    pub(crate) planes: BTreeMap<u32, Series>,
    pub(crate) ports: BTreeMap<PortId, Port>,
    /// The drops, marks and trims of all ports.
    pub(crate) signals: [Series; 3],
    pub(crate) counters: BTreeMap<Text, Series>,
    pub(crate) workloads: BTreeMap<Text, Workload>,
    pub(crate) measures: Vec<rows::Measure>,
}

/// Bits, over the time for which it had work.
#[derive(Default)]
pub(crate) struct Connection {
    group: Text,
    pub(crate) goodput: Series,
    pub(crate) steady: Total,
}

/// A flow that moves to another plane counts as another.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct FlowId {
    pub(crate) connection: Text,
    pub(crate) flow: u32,
    pub(crate) plane: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Flow {
    pub(crate) window: Series,
    pub(crate) rtt: Series,
}

#[derive(Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct PortId {
    from: Text,
    to: Text,
    plane: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Port {
    /// The deepest sample of each bin.
    pub(crate) depth: Series,
    pub(crate) steady_depth: u64,
    /// Drops, marks and trims.
    pub(crate) steady_signals: [u64; 3],
}

/// The steady completions. Each list is sorted by itself.
#[derive(Default)]
pub(crate) struct Workload {
    pub(crate) times: Vec<f64>,
    pub(crate) ideals: Vec<f64>,
    pub(crate) slowdowns: Vec<f64>,
}

/// The plane that is an event's target, if one is.
pub(crate) fn whole_plane(event: &rows::Event) -> Option<u32> {
    (event.plane).filter(|plane| *event.target == format!("plane {plane}"))
}

impl Run {
    fn new(row: rows::Run, about: &About) -> Self {
        let swept = (!row.sweep.is_empty()).then(|| format!("{} {}", about.sweep, row.sweep));
        let variant = (!row.variant.is_empty()).then(|| row.variant.to_string());
        Self {
            name: Vec::from_iter(variant.into_iter().chain(swept)).join(", "),
            row,
            ..Self::default()
        }
    }

    pub(crate) fn warm_up(&self) -> f64 {
        self.row.warm_up_s.unwrap_or(0.0)
    }

    /// Whether it was not skipped.
    pub(crate) fn has_run(&self) -> bool {
        self.row.duration_s > 0.0
    }

    /// The times of all its workloads, or whatever else `list` picks, sorted.
    pub(crate) fn completions(&self, list: fn(&Workload) -> &[f64]) -> Vec<f64> {
        let mut all = Vec::from_iter(self.workloads.values().flat_map(list).copied());
        series::sort(&mut all);
        all
    }

    /// The connections of each group.
    pub(crate) fn groups(&self) -> Vec<Vec<&Connection>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for connection in self.connections.values() {
            groups
                .entry(&connection.group)
                .or_default()
                .push(connection);
        }
        groups.into_values().collect()
    }

    /// Whether its goodput is summed for each host.
    pub(crate) fn is_by_host(&self) -> bool {
        let first = self.connections.keys().next();
        self.nodes.iter().any(|node| Some(&node.node) == first)
    }

    /// What tells a plane from the others, if there are others.
    fn plane_suffix(&self, plane: Option<u32>) -> String {
        let has_planes = self.nodes.iter().any(|node| node.plane > Some(0));
        let plane = plane.filter(|_| has_planes);
        plane.map_or_else(String::new, |plane| format!(" (plane {plane})"))
    }

    pub(crate) fn port_name(&self, port: &PortId) -> String {
        format!(
            "{} → {}{}",
            port.from,
            port.to,
            self.plane_suffix(port.plane)
        )
    }

    /// Its events. Those with one time and one action count as one.
    pub(crate) fn marks(&self) -> Vec<Mark> {
        let alike = |a: &rows::Event, b: &rows::Event| a.time_s == b.time_s && a.action == b.action;
        let mark = |events: &[rows::Event]| {
            let first = &events[0];
            let mut text = first.target.to_string();
            text.extend((!first.peer.is_empty()).then(|| format!("–{}", first.peer)));
            text += &self.plane_suffix(first.plane.filter(|_| whole_plane(first).is_none()));
            text.extend((events.len() > 1).then(|| format!(" and {} more:", events.len() - 1)));
            Mark {
                at: first.time_s,
                text: format!("{text} {}", first.action).trim().into(),
            }
        };
        self.events.chunk_by(alike).map(mark).collect()
    }

    fn add_goodput(&mut self, row: rows::Goodput) {
        let (at, bits) = (self.timeline.at(row.time_s), row.bytes as f64 * 8.0);
        let (is_steady, seconds) = (at.end > self.warm_up(), at.end - at.start);
        self.goodput.add(at, bits, 0.0);
        if is_steady {
            self.steady_bits += bits;
        }
        if !row.connection.is_empty() {
            let connection = self.connections.entry(row.connection).or_default();
            connection.group = row.group;
            connection.goodput.add(at, bits, seconds);
            if is_steady {
                connection.steady.add(bits, seconds);
            }
        }
    }

    fn add_flow(&mut self, row: rows::Flow) {
        let at = self.timeline.at(row.time_s);
        let id = FlowId {
            connection: row.connection,
            flow: row.flow,
            plane: row.plane,
        };
        let flow = self.flows.entry(id).or_default();
        if let Some(window) = row.window_packets {
            flow.window.add(at, window, 1.0);
        }
        // A flow without a window measures nothing, and one that has had no ack reports zero.
        let is_open = row.window_packets != Some(0.0);
        if let Some(rtt) = row.rtt_s.filter(|rtt| is_open && *rtt > 0.0) {
            flow.rtt.add(at, rtt, 1.0);
        }
        if let Some((plane, bytes)) = row.plane.zip(row.bytes) {
            (self.planes.entry(plane).or_default()).add(at, bytes as f64 * 8.0, 0.0);
        }
    }

    fn add_queue(&mut self, row: rows::Queue) {
        let at = self.timeline.at(row.time_s);
        let is_steady = at.end > self.warm_up();
        let id = PortId {
            from: row.from,
            to: row.to,
            plane: row.plane,
        };
        let port = self.ports.entry(id).or_default();
        port.depth.raise(at, row.depth_bytes as f64);
        if is_steady {
            port.steady_depth = port.steady_depth.max(row.depth_bytes);
        }
        for (kind, count) in [row.drops, row.marks, row.trims].into_iter().enumerate() {
            self.signals[kind].add(at, count as f64, 0.0);
            if is_steady {
                port.steady_signals[kind] = port.steady_signals[kind].saturating_add(count);
            }
        }
    }

    fn add_count(&mut self, row: rows::Count) {
        let at = self.timeline.at(row.time_s);
        (self.counters.entry(row.counter).or_default()).add(at, row.count as f64, 0.0);
    }

    fn add_completion(&mut self, row: rows::Completion) {
        if row.start_s + row.time_s <= self.warm_up() {
            return;
        }
        let workload = self.workloads.entry(row.workload).or_default();
        workload.times.push(row.time_s);
        if let Some(ideal) = row.ideal_s.filter(|ideal| *ideal > 0.0) {
            workload.ideals.push(ideal);
            workload.slowdowns.push(row.time_s / ideal);
        }
    }

    fn sort(&mut self) {
        (self.events).sort_by(|a, b| a.time_s.total_cmp(&b.time_s));
        for it in self.workloads.values_mut() {
            for list in [&mut it.times, &mut it.ideals, &mut it.slowdowns] {
                series::sort(list);
            }
        }
    }
}

/// The runs by their numbers, while the other files are read.
struct Loader<'a> {
    directory: &'a Path,
    runs: BTreeMap<u32, Run>,
}

impl Loader<'_> {
    fn load<R: Row>(&mut self, number: fn(&R) -> u32, add: fn(&mut Run, R)) -> Result<()> {
        try_read(self.directory, |row: R| {
            let number = number(&row);
            let run = self.runs.get_mut(&number);
            add(
                run.with_context(|| format!("runs.csv has no run {number}"))?,
                row,
            );
            Ok(())
        })
    }

    /// Finds each run's intervals, which the other files' rows are sorted into.
    fn load_timelines(&mut self) -> Result<()> {
        // Positive floats are ordered as their bits are.
        let mut ends = BTreeMap::<u32, BTreeSet<u64>>::new();
        try_read(self.directory, |row: rows::Goodput| {
            let is_valid = row.time_s > 0.0 && row.time_s.is_finite();
            ensure!(
                is_valid,
                "time_s is the end of an interval, so it must be above 0"
            );
            (ends.entry(row.run).or_default()).insert(row.time_s.to_bits());
            Ok(())
        })?;
        for (number, run) in &mut self.runs {
            let ends = ends.remove(number).into_iter().flatten();
            run.timeline = Timeline::new(ends.map(f64::from_bits).collect(), run.row.duration_s);
            if !run.has_run() {
                run.row.duration_s = run.timeline.end();
            }
            if run.has_run() && run.row.duration_s <= run.warm_up() && run.row.error.is_empty() {
                run.row.error = "it ended within its warm-up".into();
            }
        }
        Ok(())
    }
}

impl Results {
    pub(crate) fn load(directory: &Path) -> Result<Self> {
        let (shown, mut about) = (directory.display(), None);
        read(directory, |row: About| about = Some(row))?;
        let about =
            about.with_context(|| format!("{shown} is no recording: it lacks about.csv"))?;
        let format = about.format;
        ensure!(
            format == FORMAT,
            "{shown} has format {format}, and this version reads {FORMAT}"
        );

        let mut runs = BTreeMap::new();
        try_read(directory, |row: rows::Run| {
            let number = row.run;
            let earlier = runs.insert(number, Run::new(row, &about));
            ensure!(earlier.is_none(), "run {number} is listed twice");
            Ok(())
        })?;
        ensure!(
            !runs.is_empty(),
            "{shown} is unfinished: runs.csv lists no run"
        );

        let mut loader = Loader { directory, runs };
        loader.load_timelines()?;
        loader.load::<rows::Node>(|row| row.run, |run, row| run.nodes.push(row))?;
        loader.load::<rows::Link>(|row| row.run, |run, row| run.links.push(row))?;
        loader.load::<rows::Event>(|row| row.run, |run, row| run.events.push(row))?;
        loader.load::<rows::Measure>(|row| row.run, |run, row| run.measures.push(row))?;
        loader.load::<rows::Goodput>(|row| row.run, Run::add_goodput)?;
        loader.load::<rows::Flow>(|row| row.run, Run::add_flow)?;
        loader.load::<rows::Queue>(|row| row.run, Run::add_queue)?;
        loader.load::<rows::Count>(|row| row.run, Run::add_count)?;
        loader.load::<rows::Completion>(|row| row.run, Run::add_completion)?;
        let mut runs = Vec::from_iter(loader.runs.into_values());
        runs.iter_mut().for_each(Run::sort);
        Ok(Self { about, runs })
    }

    /// The runs that were not skipped.
    pub(crate) fn measured(&self) -> Vec<&Run> {
        self.runs.iter().filter(|run| run.has_run()).collect()
    }

    pub(crate) fn variants(&self) -> Vec<&Text> {
        distinct(self.measured().into_iter().map(|run| &run.row.variant))
    }
}
