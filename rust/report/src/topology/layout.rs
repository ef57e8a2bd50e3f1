// SPDX-License-Identifier: GPL-2.0

//! Where the nodes of a topology go: on a grid, around a circle, or in a row for each tier.

use crate::{plot::Point, rows::Node};
use std::{collections::BTreeMap, f64::consts::TAU};

pub(super) const WIDTH: f64 = 2000.0;
const MARGIN: f64 = 90.0;
const ROW: f64 = 200.0;
/// The most height of a grid, and that of a circle.
const HEIGHT: f64 = 1200.0;

#[derive(Clone, Copy)]
enum Shape {
    Rows,
    /// It has cells of this size.
    Grid(f64),
    Circle,
}

pub(super) struct Layout {
    shape: Shape,
    pub(super) height: f64,
    /// The place of each node.
    pub(super) places: Vec<Point>,
    /// The room that each has to itself.
    pub(super) room: Vec<f64>,
}

fn polar((x, y): Point, radius: f64, angle: f64) -> Point {
    (x + radius * angle.cos(), y + radius * angle.sin())
}

/// The nodes for which `key` has a value, by that value.
fn gather<K: Ord>(count: usize, key: impl Fn(usize) -> Option<K>) -> BTreeMap<K, Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, at) in (0..count).filter_map(|at| Some((key(at)?, at))) {
        groups.entry(key).or_default().push(at);
    }
    groups
}

/// Whether `nodes` get a layout in which planes can lie side by side.
pub(super) fn has_rows(nodes: &[Node]) -> bool {
    nodes.iter().all(|it| it.x.is_none() && it.group.is_none())
}

impl Layout {
    /// Each of `links` is two indices of `nodes`.
    pub(super) fn new(nodes: &[&Node], links: &[[usize; 2]]) -> Self {
        let mut layout = Self {
            shape: Shape::Rows,
            height: 0.0,
            places: vec![(0.0, 0.0); nodes.len()],
            room: vec![0.0; nodes.len()],
        };
        let mut switch_of = vec![None; nodes.len()];
        for [host, switch] in links.iter().flat_map(|&[a, b]| [[a, b], [b, a]]) {
            if nodes[host].tier == 0 && nodes[switch].tier != 0 {
                switch_of[host].get_or_insert(switch);
            }
        }
        let hosts = gather(nodes.len(), |at| switch_of[at]);
        // A host is placed by its switch, and every other node by itself.
        let own = |at: usize| switch_of[at].is_none().then_some(nodes[at]);
        let all = |has: fn(&Node) -> bool| (0..nodes.len()).filter_map(own).all(has);
        if all(|node| node.x.is_some()) {
            let cell = |at| own(at).and_then(|node| Some((node.x?, node.y.unwrap_or(0))));
            layout.grid(&gather(nodes.len(), cell), &hosts);
        } else if all(|node| node.group.is_some()) {
            layout.circle(&gather(nodes.len(), |at| own(at)?.group), &hosts);
        } else {
            layout.rows(nodes, &switch_of);
        }
        layout
    }

    fn put(&mut self, node: usize, place: Point, room: f64) {
        (self.places[node], self.room[node]) = (place, room);
    }

    fn rows(&mut self, nodes: &[&Node], switch_of: &[Option<usize>]) {
        let tiers = gather(nodes.len(), |at| Some(nodes[at].tier));
        let step = ROW.min(HEIGHT / tiers.len() as f64);
        self.height = 2.0 * MARGIN + step * tiers.len().saturating_sub(1) as f64;
        for (row, mut tier) in tiers.into_values().enumerate() {
            tier.sort_by_key(|at| (nodes[*at].plane, switch_of[*at]));
            let room = (WIDTH - MARGIN) / tier.len() as f64;
            for (column, node) in tier.into_iter().enumerate() {
                let x = MARGIN / 2.0 + room * (column as f64 + 0.5);
                self.put(node, (x, self.height - MARGIN - step * row as f64), room);
            }
        }
    }

    fn grid(
        &mut self,
        cells: &BTreeMap<(u32, u32), Vec<usize>>,
        hosts: &BTreeMap<usize, Vec<usize>>,
    ) {
        let count =
            |of: fn(&(u32, u32)) -> u32| f64::from(cells.keys().map(of).max().unwrap_or(0)) + 1.0;
        let (columns, rows) = (count(|cell| cell.0), count(|cell| cell.1));
        let size = ((WIDTH - 2.0 * MARGIN) / columns)
            .min(HEIGHT / rows)
            .min(ROW);
        (self.shape, self.height) = (Shape::Grid(size), rows * size + MARGIN);
        for (&(x, y), nodes) in cells {
            let x = WIDTH / 2.0 + size * (f64::from(x) - (columns - 1.0) / 2.0);
            let place = (x, MARGIN / 2.0 + size * (f64::from(y) + 0.5));
            for &node in nodes {
                self.put(node, place, size * 0.7);
                let hosts = hosts.get(&node).map_or(&[][..], Vec::as_slice);
                // They fan out below it and to the right, between its links.
                let step = TAU / 4.0 / (hosts.len() + 1) as f64;
                for (at, host) in hosts.iter().enumerate() {
                    let place = polar(place, size * 0.4, step * (at + 1) as f64);
                    self.put(*host, place, size * 0.4 * step);
                }
            }
        }
    }

    fn circle(&mut self, groups: &BTreeMap<u32, Vec<usize>>, hosts: &BTreeMap<usize, Vec<usize>>) {
        (self.shape, self.height) = (Shape::Circle, HEIGHT);
        let (centre, outer) = ((WIDTH / 2.0, HEIGHT / 2.0), HEIGHT / 2.0 - 20.0);
        let inner = outer - MARGIN;
        // An empty place follows each group.
        let places =
            Vec::from_iter((groups.values()).flat_map(|it| it.iter().map(Some).chain([None])));
        let step = TAU / places.len() as f64;
        for (at, node) in places.into_iter().enumerate() {
            let Some(&node) = node else { continue };
            let angle = step * at as f64;
            self.put(node, polar(centre, inner, angle), inner * step);
            let hosts = hosts.get(&node).map_or(&[][..], Vec::as_slice);
            let fan = step.min(0.3) / hosts.len() as f64;
            for (at, host) in hosts.iter().enumerate() {
                let angle = angle + fan * (at as f64 - (hosts.len() - 1) as f64 / 2.0);
                self.put(
                    *host,
                    polar(centre, outer, angle),
                    (outer * fan).min(MARGIN / 2.0),
                );
            }
        }
    }

    /// The point towards which a link bends, if a straight one would run through other nodes.
    pub(super) fn bend(&self, [a, b]: [usize; 2], is_between_switches: bool) -> Option<Point> {
        let ((ax, ay), (bx, by)) = (self.places[a], self.places[b]);
        let (x, y) = ((ax + bx) / 2.0, (ay + by) / 2.0);
        let length = (ax - bx).hypot(ay - by);
        match self.shape {
            Shape::Rows if ay == by && length > 1.5 * self.room[a] => {
                Some((x, y - (length / 5.0).min(1.6 * MARGIN)))
            }
            Shape::Grid(size) if length > 1.5 * size && ax == bx => Some((x - size * 0.6, y)),
            Shape::Grid(size) if length > 1.5 * size => Some((x, y - size * 0.6)),
            Shape::Circle if is_between_switches => {
                let pull = (length / HEIGHT).min(0.6);
                Some((x + (WIDTH / 2.0 - x) * pull, y + (HEIGHT / 2.0 - y) * pull))
            }
            _ => None,
        }
    }
}
