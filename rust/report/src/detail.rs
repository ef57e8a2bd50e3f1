// SPDX-License-Identifier: GPL-2.0

//! The plots of one run.

use crate::{
    plot::{colour, Curve, Mark, Plot, Point, Stroke, GREY, MOST_COLOURS},
    results::{Flow, Run},
    series::{by_bin, distribution, quantile, Series},
    unit::{counted, Unit},
};
use std::collections::{BTreeMap, BTreeSet};

/// More series than this are drawn as their mean and their range.
const MOST_LINES: usize = 32;

/// The ports whose queues are drawn by themselves.
const MOST_PORTS: usize = 5;

const MOST_COUNTERS: usize = 12;

/// The names of [`Run::signals`].
pub(crate) const SIGNALS: [&str; 3] = ["Drops", "Marks", "Trims"];

/// One of the series of a plot.
struct Member<'a> {
    name: String,
    /// Its plane or its connection, which gives it a colour if there are too many for one each.
    group: String,
    series: &'a Series,
}

struct Detail<'a> {
    run: &'a Run,
    marks: Vec<Mark>,
}

impl Detail<'_> {
    fn over_time(&self, title: &str, unit: Unit, curves: Vec<Curve>) -> Plot {
        Plot::over_time(title, (self.run.timeline.end(), &self.marks), unit, curves)
    }

    /// One quantile of each bin.
    fn quantiles(&self, bins: &BTreeMap<usize, Vec<f64>>, share: f64) -> Vec<Point> {
        let values = (bins.iter()).filter_map(|(bin, all)| Some((*bin, quantile(all, share)?)));
        self.run.timeline.sparse_curve(values)
    }

    /// The areas between two quantiles.
    fn band(&self, bins: &BTreeMap<usize, Vec<f64>>, shares: [f64; 2]) -> Vec<Point> {
        let [low, high] = shares.map(|share| self.quantiles(bins, share));
        let is_gap = |point: &Point| point.1.is_nan();
        let parts = low.split(is_gap).zip(high.split(is_gap));
        let outlines = parts.flat_map(|(low, high)| {
            (low.iter().chain(high.iter().rev()).copied()).chain([(0.0, f64::NAN)])
        });
        outlines.collect()
    }

    /// As much of `members` as stays legible: each by name, each by its group, or their range.
    fn family(&self, mut members: Vec<Member<'_>>) -> Vec<Curve> {
        members.retain(|member| !member.series.is_empty());
        members.sort_by(|a, b| a.group.cmp(&b.group));
        let names = BTreeSet::from_iter(members.iter().map(|member| &*member.group));
        let mut groups = Vec::from_iter(names);
        if !(2..=MOST_COLOURS).contains(&groups.len()) {
            groups.clear();
        }
        let most = if groups.is_empty() {
            MOST_COLOURS
        } else {
            MOST_LINES
        };
        if members.len() <= most {
            let line = |(at, member): (usize, &Member<'_>)| {
                let points = self.run.timeline.sparse_curve(member.series.means());
                match groups.iter().position(|group| *group == member.group) {
                    Some(at) if members.len() > MOST_COLOURS => {
                        Curve::new(&member.group, colour(at), Stroke::Thin, points)
                    }
                    _ => Curve::new(&member.name, colour(at), Stroke::Line, points),
                }
            };
            return members.iter().enumerate().map(line).collect();
        }

        let all = by_bin(members.iter().map(|member| member.series));
        let band = |name, opacity, shares| {
            Curve::new(name, GREY, Stroke::Area(opacity), self.band(&all, shares))
        };
        let mean = |name: &str, at, bins: &BTreeMap<usize, Vec<f64>>| {
            let means =
                (bins.iter()).map(|(bin, all)| (*bin, all.iter().sum::<f64>() / all.len() as f64));
            Curve::new(
                name,
                colour(at),
                Stroke::Line,
                self.run.timeline.sparse_curve(means),
            )
        };
        let mut curves = vec![
            band("all", 0.15, [0.0, 1.0]),
            band("middle 80%", 0.3, [0.1, 0.9]),
        ];
        if groups.is_empty() {
            curves.push(mean("mean", 0, &all));
        }
        for (at, group) in groups.into_iter().enumerate() {
            let members = members.iter().filter(|member| member.group == group);
            let bins = by_bin(members.map(|member| member.series));
            curves.push(mean(&format!("mean of {group}"), at, &bins));
        }
        curves
    }

    fn connections(&self) -> Plot {
        let members = self.run.connections.iter().map(|(name, it)| Member {
            name: name.to_string(),
            group: String::new(),
            series: &it.goodput,
        });
        let all = match (self.run.is_by_host(), self.run.connections.len()) {
            (true, count) => counted(count, "host", "hosts"),
            (false, count) => counted(count, "connection", "connections"),
        };
        let curves = self.family(members.collect());
        self.over_time(&format!("Goodput of {all}"), Unit::BitRate, curves)
    }

    fn planes(&self) -> Plot {
        let planes = self.run.planes.iter().filter(|_| self.run.planes.len() > 1);
        let curves = planes.map(|(plane, bits)| {
            let (name, points) = (format!("plane {plane}"), bits.rates(&self.run.timeline));
            Curve::new(&name, colour(*plane as usize), Stroke::Line, points)
        });
        let title = "Goodput of the recorded flows, by plane";
        self.over_time(title, Unit::BitRate, curves.collect())
    }

    fn flows(&self, quantity: &str, unit: Unit, series: fn(&Flow) -> &Series) -> Plot {
        let flows = &self.run.flows;
        let has_planes = BTreeSet::from_iter(flows.keys().map(|id| id.plane)).len() > 1;
        let members = flows.iter().map(|(id, flow)| {
            let (name, connection) = (format!("flow {}", id.flow), &id.connection);
            let plane = id
                .plane
                .filter(|_| has_planes)
                .map(|it| format!("plane {it}"));
            Member {
                name: match &plane {
                    Some(plane) => format!("{connection} {name}, {plane}"),
                    None => format!("{connection} {name}"),
                },
                group: plane.unwrap_or_else(|| connection.to_string()),
                series: series(flow),
            }
        });
        let mut ids = Vec::from_iter(flows.keys().map(|id| (&id.connection, id.flow)));
        ids.dedup();
        let is_sample = self.run.is_by_host()
            || ids.chunk_by(|a, b| a.0 == b.0).count() < self.run.connections.len();
        let sample = if is_sample { "a sample of " } else { "" };
        let title = format!(
            "{quantity} of {sample}{}",
            counted(ids.len(), "flow", "flows")
        );
        self.over_time(&title, unit, self.family(members.collect()))
    }

    /// The queues that held most, and the deepest of the rest at each time.
    fn queues(&self) -> Plot {
        let ports = self
            .run
            .ports
            .iter()
            .map(|(id, it)| (it.depth.sum(), id, &it.depth));
        let mut ports = Vec::from_iter(ports.filter(|port| port.0 > 0.0));
        ports.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (named, rest) = ports.split_at(ports.len().min(MOST_PORTS));
        let mut curves = Vec::new();
        if !rest.is_empty() {
            let deepest = |bin| {
                rest.iter()
                    .map(|port| port.2.sum_at(bin))
                    .fold(0.0, f64::max)
            };
            let mut outline = self.run.timeline.curve(deepest);
            outline.extend([(self.run.timeline.end(), 0.0), (outline[0].0, 0.0)]);
            let name = format!("deepest of {}", counted(rest.len(), "other", "others"));
            curves.push(Curve::new(&name, GREY, Stroke::Area(0.25), outline));
        }
        for (at, (_, id, depth)) in named.iter().enumerate() {
            let points = self.run.timeline.curve(|bin| depth.sum_at(bin));
            curves.push(Curve::new(
                &self.run.port_name(id),
                colour(at),
                Stroke::Line,
                points,
            ));
        }
        self.over_time("Queue depth", Unit::Bytes, curves)
    }

    /// A plot of how often something happened, if it did.
    fn rate(&self, name: &str, counts: &Series) -> Option<Plot> {
        let curve = Curve::new(
            "",
            colour(0),
            Stroke::Line,
            counts.rates(&self.run.timeline),
        );
        let title = format!("{name} per second");
        (counts.sum() > 0.0).then(|| self.over_time(&title, Unit::Count, vec![curve]))
    }

    fn completions(&self) -> Plot {
        let mut curves = Vec::new();
        for (at, (name, it)) in self.run.workloads.iter().take(MOST_COLOURS).enumerate() {
            let (times, ideals) = (distribution(&it.times), distribution(&it.ideals));
            let own = self.run.workloads.len() > 1;
            let tint = if own { colour(at) } else { GREY };
            curves.push(Curve::new(name, colour(at), Stroke::Line, times));
            curves.push(Curve::new(
                &format!("{name}, ideal"),
                tint,
                Stroke::Thin,
                ideals,
            ));
        }
        Plot::distributions("Completion time", Unit::Seconds, curves)
    }
}

/// The plots of `run`. Those for which it has no data are empty.
pub(crate) fn plots(run: &Run) -> Vec<Plot> {
    let marks = run.marks();
    let detail = Detail { run, marks };
    let mut plots = vec![
        detail.flows("Window, in packets,", Unit::Plain, |flow| &flow.window),
        detail.flows("Round trip", Unit::Seconds, |flow| &flow.rtt),
        detail.connections(),
        detail.planes(),
        detail.completions(),
        detail.queues(),
    ];
    let signals = SIGNALS.iter().zip(&run.signals);
    plots.extend(signals.filter_map(|(name, counts)| detail.rate(name, counts)));
    let counters = (run.counters.iter()).filter_map(|(name, counts)| detail.rate(name, counts));
    plots.extend(counters.take(MOST_COUNTERS));
    plots
}
