// SPDX-License-Identifier: GPL-2.0

//! A snapshot in Prometheus's text format.

use super::snapshot::Snapshot;
use metaroce_transport::Counter;
use std::collections::BTreeMap;

/// Metrics by name, since the format wants the samples of each together.
#[derive(Default)]
struct Metrics(BTreeMap<String, String>);

impl Metrics {
    /// A name that ends in `_total` is a counter.
    fn add(&mut self, name: &str, help: &str, labels: &str, value: impl std::fmt::Display) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let text = self.0.entry(name.to_owned()).or_insert_with(|| {
            format!("# HELP metaroce_{name} {help}\n# TYPE metaroce_{name} {kind}\n")
        });
        *text += &format!("metaroce_{name}{{{labels}}} {value}\n");
    }
}

fn quoted(value: &str) -> String {
    format!(
        "\"{}\"",
        value
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n")
    )
}

pub fn render(snapshot: &Snapshot) -> String {
    let mut out = Metrics::default();
    for device in &snapshot.devices {
        let of_device = format!("device={}", quoted(&device.name));
        out.add(
            "port_active",
            "Whether the port is active.",
            &of_device,
            u8::from(device.active),
        );
        out.add(
            "queue_pairs",
            "Queue pairs and tags.",
            &of_device,
            device.qp_count,
        );
        for (name, value) in &device.counters {
            let known = Counter::ALL.iter().find(|counter| counter.name() == name);
            let help = known.map_or("A counter of the driver.", |counter| counter.help());
            out.add(&format!("{name}_total"), help, &of_device, value);
        }
        for plane in &device.planes {
            let link = &plane.link;
            let labels = format!(
                "{of_device},plane=\"{}\",netdev={}",
                link.index,
                quoted(&link.netdev)
            );
            out.add(
                "plane_up",
                "Whether the link is up.",
                &labels,
                u8::from(link.up),
            );
            out.add(
                "plane_drained",
                "Whether it is drained.",
                &labels,
                u8::from(link.drained),
            );
            out.add(
                "plane_flows",
                "Flows that use it.",
                &labels,
                plane.flow_count,
            );
        }
        for qp in &device.qps {
            let labels = format!("{of_device},qp=\"{}\"", qp.number);
            if let Some(window) = qp.aggregate_window {
                let help = "The window of all connections to its destination.";
                out.add("qp_aggregate_window_packets", help, &labels, window);
            }
            if let Some(permille) = qp.random_loss_permille {
                let help = "The loss on the way to its peer that was found to be random.";
                out.add("qp_random_loss_ratio", help, &labels, permille as f64 / 1e3);
            }
        }
        for (qp, flow) in device
            .qps
            .iter()
            .flat_map(|qp| qp.flows.iter().map(move |f| (qp, f)))
        {
            let labels = format!("{of_device},qp=\"{}\",flow=\"{}\"", qp.number, flow.flow);
            let (window, totals) = (&flow.window, &flow.totals);
            for (name, help, value) in [
                ("flow_plane", "The plane that it uses.", flow.plane),
                (
                    "flow_path_up",
                    "Whether its path works.",
                    flow.path_up.into(),
                ),
                ("flow_window_packets", "Its window.", window.window),
                (
                    "flow_in_flight_packets",
                    "Packets not yet acknowledged.",
                    window.in_flight,
                ),
                (
                    "flow_delivered_packets_total",
                    "Packets acknowledged.",
                    totals.delivered,
                ),
                (
                    "flow_delivered_bytes_total",
                    "Payload acknowledged.",
                    totals.delivered_bytes,
                ),
                (
                    "flow_marked_packets_total",
                    "Packets marked by ECN.",
                    totals.marked,
                ),
                (
                    "flow_retransmitted_packets_total",
                    "Packets sent again.",
                    totals.retransmitted,
                ),
                (
                    "flow_spurious_retransmits_total",
                    "Packets sent again that had only been late.",
                    totals.spurious,
                ),
                (
                    "flow_timeouts_total",
                    "Expiries of its timer.",
                    totals.timeouts,
                ),
            ] {
                out.add(name, help, &labels, value);
            }
            let seconds = window.srtt_us as f64 / 1e6;
            out.add(
                "flow_rtt_seconds",
                "Its smoothed round-trip time.",
                &labels,
                seconds,
            );
        }
    }
    out.0.into_values().collect()
}
