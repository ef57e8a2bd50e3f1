// SPDX-License-Identifier: GPL-2.0

//! Bounds on what a fabric without faults or queues allows. No run can beat them, but not every
//! fabric can reach them: connections are taken to compete only on the links of their hosts.

use std::collections::BTreeMap;

use crate::links::Fabric;
use crate::plan::{Connection, Kind, Nanos, Workload};
use crate::routes::Routes;

/// The rate and the least delay of all shortest paths between two nodes.
#[derive(Clone, Copy)]
struct Way {
    mbps: u64,
    delay: Nanos,
}

pub(crate) struct Bounds<'a> {
    fabric: &'a Fabric,
    routes: Routes,
    mtu: u32,
    /// Between two switches.
    known: BTreeMap<(usize, usize), Way>,
}

/// The nanoseconds that `bytes` take.
fn time(bytes: f64, mbps: f64) -> f64 {
    bytes * 8000.0 / mbps
}

/// The connections that can fill a link, which of a request and its response is the longer. With them
/// comes the most that the others add, as a share.
fn bulk<'a>(all: &'a [Connection], workloads: &[Workload]) -> (Vec<&'a Connection>, f64) {
    let (mut bulk, mut extra) = (Vec::new(), 0.0);
    for own in all.chunk_by(|a, b| a.workload == b.workload) {
        if workloads[own[0].workload].kind != Kind::RequestResponse {
            bulk.extend(own);
            continue;
        }
        for pair in own.chunks(2) {
            let [request, response] = [&pair[0], &pair[1]].map(Connection::mean_size);
            bulk.push(&pair[usize::from(response > request)]);
            extra = f64::max(extra, request.min(response) / request.max(response));
        }
    }
    (bulk, extra)
}

impl<'a> Bounds<'a> {
    pub(crate) fn new(fabric: &'a Fabric, mtu: u32) -> Self {
        Self {
            fabric,
            routes: Routes::new(fabric.graph.clone()),
            mtu,
            known: BTreeMap::new(),
        }
    }

    fn link(&self, link: usize) -> Way {
        let properties = &self.fabric.links[link].properties;
        Way {
            mbps: (properties.mbps).min(properties.policer_mbps.unwrap_or(u64::MAX)),
            delay: properties.delay_ns,
        }
    }

    /// From a switch to that of `host`. Its rate is that of the narrowest stage.
    fn across(&mut self, switch: usize, plane: usize, host: usize) -> Way {
        let graph = &self.fabric.graph;
        let edge = graph.target(graph.port(host, plane));
        if let Some(&way) = self.known.get(&(switch, edge)) {
            return way;
        }
        let (mut stage, mut mbps) = (BTreeMap::from([(switch, 0)]), u64::MAX);
        while !stage.contains_key(&edge) {
            let (mut next, mut width) = (BTreeMap::new(), 0);
            for (&switch, &so_far) in &stage {
                for &link in self.routes.next_hops(switch, plane, host) {
                    let (link, way) = (link as usize, self.link(link as usize));
                    let delay = next.entry(graph.target(link)).or_insert(Nanos::MAX);
                    *delay = Nanos::min(*delay, so_far + way.delay);
                    width += way.mbps;
                }
            }
            (stage, mbps) = (next, mbps.min(width));
        }
        let delay = stage[&edge];
        *(self.known.entry((switch, edge))).or_insert(Way { mbps, delay })
    }

    /// From host to host, over all planes.
    fn between(&mut self, from: usize, to: usize) -> Way {
        let (graph, mut mbps, mut delay) = (&self.fabric.graph, 0, Nanos::MAX);
        for plane in 0..graph.planes() {
            let (first, last) = (graph.port(from, plane), graph.port(to, plane) ^ 1);
            let middle = self.across(graph.target(first), plane, to);
            let [first, last] = [first, last].map(|link| self.link(link));
            mbps += first.mbps.min(middle.mbps).min(last.mbps);
            delay = delay.min(first.delay + middle.delay + last.delay);
        }
        Way { mbps, delay }
    }

    /// The share of a link that a workload's payload can fill.
    fn efficiency(&self, workload: &Workload) -> f64 {
        f64::from(self.mtu) / f64::from(self.mtu + workload.transport.overhead())
    }

    /// Fills in a connection's bounds.
    pub(crate) fn connection(&mut self, connection: &mut Connection, workload: &Workload) {
        let there = self.between(connection.from, connection.to);
        connection.mbps = there.mbps as f64 * self.efficiency(workload);
        connection.delay_ns = there.delay;
        connection.rtt_ns = there.delay + self.between(connection.to, connection.from).delay;
    }

    /// For each host that sends, or else for each that receives: the goodput that its links allow,
    /// and the bytes of its finite connections.
    fn loads(&self, all: &[&Connection], workloads: &[Workload], sends: bool) -> Vec<(f64, f64)> {
        #[derive(Default)]
        struct Load {
            /// By the other host. Connections between the same hosts share their paths.
            paths: BTreeMap<usize, f64>,
            efficiency: f64,
            bytes: f64,
        }

        let mut loads = BTreeMap::<usize, Load>::new();
        for it in all {
            let (own, other) = if sends {
                (it.from, it.to)
            } else {
                (it.to, it.from)
            };
            let load = loads.entry(own).or_default();
            let path = load.paths.entry(other).or_default();
            *path = it.mbps.max(*path);
            load.efficiency = (load.efficiency).max(self.efficiency(&workloads[it.workload]));
            load.bytes += it.bytes().unwrap_or(0) as f64;
        }
        let bound = |(host, load): (usize, Load)| {
            let ports = self.fabric.graph.exits(host).iter();
            let links = ports.map(|&port| self.link(port ^ usize::from(!sends)).mbps);
            let mbps = links.sum::<u64>() as f64 * load.efficiency;
            (mbps.min(load.paths.values().sum()), load.bytes)
        };
        loads.into_iter().map(bound).collect()
    }

    /// The most Mb/s of some connections together and, if all are finite, the time when they can end.
    pub(crate) fn together(
        &self,
        all: &[Connection],
        workloads: &[Workload],
    ) -> (f64, Option<Nanos>) {
        let (bulk, extra) = bulk(all, workloads);
        let hop = all.iter().map(|it| it.delay_ns).min().unwrap_or(0);
        let sides = [true, false].map(|sends| self.loads(&bulk, workloads, sends));
        let [sent, received] = [0, 1].map(|side| sides[side].iter().map(|it| it.0).sum::<f64>());
        let first = all.iter().map(|it| it.start_ns).min();
        let busiest = (sides.iter().flatten()).map(|&(mbps, bytes)| time(bytes, mbps) as Nanos);
        let by_hosts = first.map(|first| first.saturating_add(busiest.max().unwrap_or(0)));
        let end = all.iter().fold(by_hosts, |end, it| {
            let count = it.count?;
            let paced = (count - 1).saturating_mul(it.period_ns);
            let by_depth = count.div_ceil(it.depth).saturating_mul(it.rtt_ns);
            let by_lead = count.checked_div(it.lead).unwrap_or(0).saturating_mul(hop);
            let alone = it
                .ideal_ns(it.bytes()?)
                .max(paced)
                .max(by_depth)
                .max(by_lead);
            Some(end?.max(it.start_ns.saturating_add(alone)))
        });
        (f64::min(sent, received) * (1.0 + extra), end)
    }
}
