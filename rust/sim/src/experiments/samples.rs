// SPDX-License-Identifier: GPL-2.0

//! Watches a run at intervals, for the plots of its report.

use std::collections::BTreeMap;

use metaroce_report::rows::{Completion, Count, Flow, Goodput, Queue};
use metaroce_report::Text;
use metaroce_scenario::plan::{Connection, Kind};
use metaroce_transport::Counter;

use super::traffic::{Socket, Traffic};
use crate::fabric::LinkStats;
use crate::time::{seconds, Nanos};

/// Beyond this many connections, goodput is summed for each sender.
const CONNECTIONS: usize = 4096;
/// About this many paths have their flows watched.
const WATCHED_PATHS: usize = 64;

const COUNTERS: [Counter; 6] = [
    Counter::Retransmits,
    Counter::Timeouts,
    Counter::CnpReceived,
    Counter::RpCnpHandled,
    Counter::EntropyChanges,
    Counter::PathFailovers,
];

/// What a run adds to the files of a report. Their column `run` is still to be filled in.
#[derive(Debug, Default)]
pub(super) struct Rows {
    pub(super) goodput: Vec<Goodput>,
    pub(super) flows: Vec<Flow>,
    pub(super) queues: Vec<Queue>,
    pub(super) counts: Vec<Count>,
    pub(super) completions: Vec<Completion>,
}

/// It keeps each total as it was at the last sample.
pub(super) struct Sampler {
    pub(super) rows: Rows,
    time: Nanos,
    nodes: Vec<Text>,
    connections: Vec<Text>,
    /// For each connection, those that its goodput is to be compared with.
    groups: Vec<Text>,
    bytes: Vec<u64>,
    /// By connection and flow.
    flows: BTreeMap<(usize, u16), u64>,
    links: Vec<LinkStats>,
    counters: [u64; COUNTERS.len()],
}

impl Sampler {
    pub(super) fn new(traffic: &Traffic<'_>) -> Self {
        let (variant, world) = (traffic.variant, &traffic.world);
        let text = |name: &String| Text::from(name.as_str());
        let group = |it: &Connection| match &variant.workloads[it.workload] {
            workload if workload.kind != Kind::RequestResponse => Text::default(),
            workload if it.lead > 0 => text(&workload.name),
            workload => format!("{} responses", workload.name).into(),
        };
        Self {
            rows: Rows::default(),
            time: 0,
            nodes: variant.nodes.iter().map(|it| text(&it.name)).collect(),
            connections: Vec::from_iter(variant.connections.iter().map(|it| text(&it.name))),
            groups: variant.connections.iter().map(group).collect(),
            bytes: vec![0; variant.connections.len()],
            flows: BTreeMap::new(),
            links: world.fabric.links.iter().map(|link| link.stats).collect(),
            counters: COUNTERS.map(|counter| world.total(counter)),
        }
    }

    pub(super) fn sample(&mut self, traffic: &mut Traffic<'_>) {
        if std::mem::replace(&mut self.time, traffic.now()) == traffic.now() {
            return;
        }
        self.goodput(traffic);
        self.flows(traffic);
        self.queues(traffic);
        for (counter, last) in COUNTERS.into_iter().zip(&mut self.counters) {
            let total = traffic.world.total(counter);
            let count = total - std::mem::replace(last, total);
            self.rows.counts.extend((count > 0).then(|| Count {
                time_s: seconds(self.time),
                counter: counter.name().into(),
                count,
                ..Count::default()
            }));
        }
        for it in &mut traffic.connections {
            it.was_busy = it.is_busy();
        }
    }

    fn goodput(&mut self, traffic: &Traffic<'_>) {
        let plans = &traffic.variant.connections;
        let is_summed = plans.len() > CONNECTIONS;
        let mut amounts = BTreeMap::<usize, u64>::new();
        for (index, last) in self.bytes.iter_mut().enumerate() {
            let total = traffic.bytes(index);
            let bytes = total - std::mem::replace(last, total);
            if bytes > 0 || traffic.connections[index].was_busy {
                let key = if is_summed { plans[index].from } else { index };
                *amounts.entry(key).or_default() += bytes;
            }
        }
        let row = |connection, group, bytes| Goodput {
            time_s: seconds(self.time),
            connection,
            group,
            bytes,
            ..Goodput::default()
        };
        let idle = (amounts.is_empty()).then(|| row(Text::default(), Text::default(), 0));
        let busy = amounts.into_iter().map(|(key, bytes)| {
            if is_summed {
                row(self.nodes[key].clone(), Text::default(), bytes)
            } else {
                row(
                    self.connections[key].clone(),
                    self.groups[key].clone(),
                    bytes,
                )
            }
        });
        self.rows.goodput.extend(busy.chain(idle));
    }

    fn flows(&mut self, traffic: &Traffic<'_>) {
        // An even step would see only requests, and no responses.
        let step = (self.connections.len() * traffic.variant.planes).div_ceil(WATCHED_PATHS) | 1;
        let watched = traffic.connections.iter().enumerate().step_by(step);
        for (index, it) in watched.filter(|(_, it)| it.was_busy) {
            let row = Flow {
                time_s: seconds(self.time),
                connection: self.connections[index].clone(),
                ..Flow::default()
            };
            match it.socket {
                Some(Socket::Rdma(end)) => {
                    for flow in traffic.world.endpoint(end).flows() {
                        let last = self.flows.insert((index, flow.flow), flow.delivered_bytes);
                        self.rows.flows.push(Flow {
                            flow: flow.flow.into(),
                            plane: Some(flow.path.into()),
                            window_packets: Some(flow.window.into()),
                            rtt_s: (flow.srtt > 0).then(|| seconds(flow.srtt)),
                            bytes: flow.delivered_bytes.checked_sub(last.unwrap_or(0)),
                            ..row.clone()
                        });
                    }
                }
                Some(Socket::Tcp(tcp)) => self.rows.flows.push(Flow {
                    window_packets: Some(traffic.world.tcp[tcp].window().floor()),
                    ..row
                }),
                None => {}
            }
        }
    }

    fn queues(&mut self, traffic: &Traffic<'_>) {
        let links = traffic.world.fabric.links.iter().zip(&mut self.links);
        for ((link, last), plan) in links.zip(&traffic.variant.links) {
            let (now, last) = (link.stats, std::mem::replace(last, link.stats));
            let amounts @ [depth_bytes, drops, marks, trims] = [
                link.depth(traffic.world.now()),
                now.overflowed + now.lost - last.overflowed - last.lost,
                now.marked - last.marked,
                now.trimmed - last.trimmed,
            ];
            self.rows.queues.extend((amounts != [0; 4]).then(|| Queue {
                time_s: seconds(self.time),
                from: self.nodes[plan.from].clone(),
                to: self.nodes[plan.to].clone(),
                plane: Some(plan.plane as u32),
                depth_bytes,
                drops,
                marks,
                trims,
                ..Queue::default()
            }));
        }
    }
}
