// SPDX-License-Identifier: GPL-2.0

//! The picture of a run's hosts, switches and links.

mod layout;

use crate::{
    plot::{colour, ALARM, GREY},
    results::{whole_plane, Run},
    rows::{Link, Node},
    spread,
    text::label,
    unit::{counted, Unit},
};
use layout::{has_rows, Layout, WIDTH};
use maud::{html, Markup};
use plotters::style::RGBColor;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// With more links than this, one plane stands for all.
const MOST_FOR_ALL_PLANES: usize = 600;
/// With more than this in a plane, a sample of them is drawn.
const MOST_LINKS: usize = 6000;
/// With more nodes than this, they do not show their names to the pointer.
const MOST_TITLES: usize = 300;

const FONT: f64 = 24.0;

fn hex(RGBColor(red, green, blue): RGBColor) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// The least and the greatest of `values`, if there are any.
fn range(unit: Unit, values: impl Iterator<Item = f64> + Clone) -> Option<String> {
    let (low, high) = (values.clone().reduce(f64::min)?, values.reduce(f64::max)?);
    Some(match low == high {
        true => unit.show(low),
        false => format!("{} to {}", unit.show(low), unit.show(high)),
    })
}

/// What the run has, in words.
fn describe(run: &Run, planes: usize) -> String {
    let hosts = run.nodes.iter().filter(|node| node.tier == 0).count();
    let mut text = format!(
        "{}, {} and {}",
        counted(hosts, "host", "hosts"),
        counted(run.nodes.len() - hosts, "switch", "switches"),
        counted(run.links.len(), "link", "links"),
    );
    let rates = range(Unit::BitRate, run.links.iter().filter_map(|it| it.rate_bps));
    let delays = range(Unit::Seconds, run.links.iter().filter_map(|it| it.delay_s));
    text.extend(rates.map(|rates| format!(" of {rates}")));
    text.extend(delays.map(|delays| format!(", each with a delay of {delays}")));
    text.extend((planes > 1).then(|| format!(", in {planes} planes")));
    text + "."
}

/// What a run's events touch.
struct Targets<'a> {
    /// A name, the name of its peer or none, and a plane or all.
    named: HashSet<(&'a str, &'a str, Option<u32>)>,
    planes: HashSet<u32>,
}

impl<'a> Targets<'a> {
    fn new(run: &'a Run) -> Self {
        Self {
            named: (run
                .events
                .iter()
                .map(|it| (&*it.target, &*it.peer, it.plane)))
            .collect(),
            planes: run.events.iter().filter_map(whole_plane).collect(),
        }
    }

    fn has(&self, target: &'a str, peer: &'a str, plane: Option<u32>) -> bool {
        [plane, None]
            .iter()
            .any(|it| self.named.contains(&(target, peer, *it)))
            || plane.is_some_and(|plane| self.planes.contains(&plane))
    }

    fn has_node(&self, node: &'a Node) -> bool {
        self.has(&node.node, "", node.plane)
    }

    fn has_link(&self, [a, b]: [&'a Node; 2]) -> bool {
        let plane = a.plane.or(b.plane);
        let has_end = |a: &'a Node, b: &'a Node| {
            self.has(&a.node, &b.node, plane) || self.has(&a.node, "", plane)
        };
        has_end(a, b) || has_end(b, a)
    }
}

/// The ends of those `links` that join two of `nodes`.
fn ends(nodes: &[&Node], links: &[Link]) -> Vec<[usize; 2]> {
    let mut named = HashMap::<&str, Vec<usize>>::new();
    for (at, node) in nodes.iter().enumerate() {
        named.entry(&node.node).or_default().push(at);
    }
    let find = |name: &str, plane: Option<u32>| {
        let fits = |at: &usize| plane.zip(nodes[*at].plane).is_none_or(|(a, b)| a == b);
        named.get(name)?.iter().copied().find(fits)
    };
    let ends = |link: &Link| Some([find(&link.from, link.plane)?, find(&link.to, link.plane)?]);
    links.iter().filter_map(ends).collect()
}

struct Picture<'a> {
    nodes: Vec<&'a Node>,
    links: Vec<[usize; 2]>,
    layout: Layout,
    targets: Targets<'a>,
    /// Each plane has a colour.
    has_planes: bool,
}

impl Picture<'_> {
    fn is_target(&self, link: [usize; 2]) -> bool {
        self.targets.has_link(link.map(|at| self.nodes[at]))
    }

    fn path(&self, link: [usize; 2]) -> String {
        let [(ax, ay), (bx, by)] = link.map(|at| self.layout.places[at]);
        let is_between_switches = link.iter().all(|at| self.nodes[*at].tier != 0);
        match self.layout.bend(link, is_between_switches) {
            Some((x, y)) => format!("M{ax:.0} {ay:.0}Q{x:.0} {y:.0} {bx:.0} {by:.0}"),
            None => format!("M{ax:.0} {ay:.0} {bx:.0} {by:.0}"),
        }
    }

    /// One path for the links of each plane, and one for those that events touch.
    fn links(&self) -> Markup {
        let (targets, others): (Vec<[usize; 2]>, Vec<_>) =
            self.links.iter().partition(|link| self.is_target(**link));
        let mut planes = BTreeMap::<_, String>::new();
        for &[a, b] in spread(&others, MOST_LINKS) {
            let plane = (self.nodes[a].plane.or(self.nodes[b].plane)).filter(|_| self.has_planes);
            *planes.entry(plane).or_default() += &self.path([a, b]);
        }
        let targets: String = spread(&targets, MOST_LINKS)
            .map(|it| self.path(*it))
            .collect();
        let width = (30.0 / (self.links.len() as f64).sqrt()).clamp(0.4, 2.5);
        html! {
            g fill="none" stroke-width=(format!("{width:.1}")) {
                @for (plane, path) in planes {
                    path d=(path) opacity="0.6"
                        stroke=(hex(plane.map_or(GREY, |plane| colour(plane as usize)))) {}
                }
                path d=(targets) stroke=(hex(ALARM)) stroke-width=(format!("{:.1}", width + 0.8)) {}
            }
        }
    }

    /// A dot for a host and a box for a switch, with its name if there is room.
    fn node(&self, at: usize) -> Markup {
        let (node, (x, y), room) = (self.nodes[at], self.layout.places[at], self.layout.room[at]);
        let fill = hex(match node.plane.filter(|_| self.has_planes) {
            _ if self.targets.has_node(node) => ALARM,
            _ if node.tier == 0 => GREY,
            plane => colour(plane.unwrap_or(0) as usize),
        });
        let name = label(&node.node);
        let width = (name.chars().count() as f64 * 0.6 + 0.6) * FONT;
        let is_named = width < room;
        let size = (room * 0.35).clamp(1.5, 11.0);
        let (half_width, half_height) = if is_named {
            (width / 2.0, FONT * 0.75)
        } else {
            (size, size)
        };
        let number = |value: f64| (value * 10.0).round() / 10.0;
        let title = html! { @if self.nodes.len() <= MOST_TITLES { title { (name) } } };
        html! {
            @if node.tier == 0 {
                circle cx=(number(x)) cy=(number(y)) r=(number(size)) fill=(fill) { (title) }
                @if is_named { text x=(number(x)) y=(number(y + 1.6 * FONT)) { (name) } }
            } @else {
                rect x=(number(x - half_width)) y=(number(y - half_height)) rx="3" fill=(fill)
                    width=(number(2.0 * half_width)) height=(number(2.0 * half_height)) { (title) }
                @if is_named { text x=(number(x)) y=(number(y + FONT / 3.0)) fill="#fff" { (name) } }
            }
        }
    }
}

pub(crate) fn picture(run: &Run) -> Markup {
    let planes = BTreeSet::from_iter(run.nodes.iter().filter_map(|node| node.plane));
    let shows_all =
        planes.len() < 2 || has_rows(&run.nodes) && run.links.len() <= MOST_FOR_ALL_PLANES;
    let touched = run.events.iter().find_map(|event| event.plane);
    let only = touched.or(planes.first().copied()).filter(|_| !shows_all);
    let is_shown = |node: &&Node| only.zip(node.plane).is_none_or(|(a, b)| a == b);
    let nodes = Vec::from_iter(run.nodes.iter().filter(is_shown));
    let links = ends(&nodes, &run.links);
    let picture = Picture {
        layout: Layout::new(&nodes, &links),
        nodes,
        links,
        targets: Targets::new(run),
        has_planes: shows_all && planes.len() > 1,
    };
    let has_targets = picture.links.iter().any(|link| picture.is_target(*link));
    html! {
        figure.wide {
            svg viewBox=(format!("0 0 {WIDTH} {:.0}", picture.layout.height)) font-size=(FONT)
                text-anchor="middle" role="img" aria-label="Topology" {
                (picture.links())
                @for at in 0..picture.nodes.len() { (picture.node(at)) }
            }
            figcaption {
                (describe(run, planes.len()))
                @if picture.has_planes { " Each plane has a colour." }
                @if let Some(plane) = only { " This is plane " (plane) "." }
                @if picture.links.len() > MOST_LINKS { " A sample of the links is drawn." }
                @if has_targets { " Events touch what is red." }
            }
        }
    }
}
