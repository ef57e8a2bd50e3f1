// SPDX-License-Identifier: GPL-2.0

//! A snapshot as tables, which fit 80 columns unless the names are long.

use super::{
    health::{Activity, Health},
    snapshot::{Device, Flow, Plane, Qp, Snapshot, Window},
};
use crate::{
    key::{Encryption, KeyId},
    table::{duration, percent, rate, table, Line, Tone},
};

const HEADINGS: [&str; 8] = [
    "", ">RATE", ">WINDOW", ">RTT", ">ECN", ">RESENT", ">TOTAL", "HEALTH",
];

type Row = (Tone, [String; HEADINGS.len()]);

/// Faults are in capitals, so that they stand out without colour too.
fn verdict(health: Health) -> (Tone, &'static str) {
    match health {
        Health::Idle => (Tone::Faint, "idle"),
        Health::Ok => (Tone::Plain, "ok"),
        Health::Avoided => (Tone::Warning, "AVOIDED"),
        Health::Slow => (Tone::Warning, "SLOW"),
        Health::Lossy => (Tone::Warning, "LOSSY"),
        Health::Stalled => (Tone::Alarm, "STALLED"),
        Health::Down => (Tone::Alarm, "DOWN"),
    }
}

fn rtt(microseconds: u64) -> String {
    match microseconds {
        0 => "-".into(),
        _ => duration(microseconds as f64),
    }
}

fn plane_row(plane: &Plane) -> (Tone, [String; 9]) {
    let (tone, health) = verdict(plane.activity.health);
    let cells = [
        plane.link.index.to_string(),
        plane.link.netdev.clone(),
        plane.link.state().into(),
        plane.flow_count.to_string(),
        rate(plane.activity.bits_per_second),
        rtt(plane.srtt_us),
        percent(plane.activity.ecn_share),
        percent(plane.activity.retransmit_share),
        health.into(),
    ];
    (tone, cells)
}

fn row(name: String, activity: &Activity, window: &Window, retransmitted: u64) -> Row {
    let (tone, health) = verdict(activity.health);
    let cells = [
        name,
        rate(activity.bits_per_second),
        format!("{}/{}", window.in_flight, window.window),
        rtt(window.srtt_us),
        percent(activity.ecn_share),
        percent(activity.retransmit_share),
        retransmitted.to_string(),
        health.into(),
    ];
    (tone, cells)
}

fn flow_row(device: &Device, flow: &Flow) -> Row {
    let plane = device
        .planes
        .iter()
        .find(|plane| plane.link.index == flow.plane);
    let netdev = plane.map_or("?", |plane| &plane.link.netdev);
    let name = format!("  flow {} {netdev}:{}", flow.flow, flow.source_port);
    row(
        name,
        &flow.activity,
        &flow.window,
        flow.totals.retransmitted,
    )
}

fn qp_title(qp: &Qp) -> Line {
    let mut text = format!("QP {} {} {} {}", qp.number, qp.kind, qp.state, qp.owner);
    text.extend(qp.pid.map(|pid| format!("({pid})")));
    text.extend((qp.tag != 0).then(|| format!(" tag {}", qp.tag)));
    text.extend(qp.peer.as_ref().map(|peer| format!(" -> {peer}")));
    text.extend(qp.peer_number.map(|number| format!(" QP {number}")));
    text.extend(qp.protocol.as_ref().map(|name| format!(" over {name}")));
    text.extend(
        qp.profile
            .as_ref()
            .map(|profile| format!(" profile {profile}")),
    );
    Line::new(
        if qp.state == "ERR" {
            Tone::Alarm
        } else {
            Tone::Plain
        },
        text,
    )
}

/// Each queue pair's title, followed by its sum and its flows. Unhealthy flows always show.
fn qp_lines(device: &Device, all_flows: bool) -> Vec<Line> {
    let rows_of = |qp: &Qp| -> Vec<Row> {
        let retransmitted = qp.flows.iter().map(|flow| flow.totals.retransmitted).sum();
        let name = format!("  all {} flows", qp.flows.len());
        let sum =
            (!qp.flows.is_empty()).then(|| row(name, &qp.activity, &qp.window, retransmitted));
        let shown = qp
            .flows
            .iter()
            .filter(|flow| all_flows || flow.activity.health > Health::Ok);
        sum.into_iter()
            .chain(shown.map(|flow| flow_row(device, flow)))
            .collect()
    };
    let rows: Vec<_> = device.qps.iter().map(rows_of).collect();
    let counts: Vec<_> = rows.iter().map(Vec::len).collect();
    let mut laid_out = table(HEADINGS, rows.into_iter().flatten()).into_iter();

    let headings = laid_out
        .next()
        .filter(|_| counts.iter().any(|&count| count != 0));
    let mut lines = Vec::from_iter(headings);
    for (qp, count) in device.qps.iter().zip(counts) {
        lines.push(qp_title(qp));
        lines.extend(laid_out.by_ref().take(count));
    }
    lines
}

fn encryption_lines(encryption: &Encryption) -> Vec<Line> {
    if !encryption.on {
        return Vec::new();
    }
    let mut lines = vec![Line::new(Tone::Plain, encryption.summary())];
    lines.extend(encryption.tenants.iter().map(|(name, keys)| {
        let tone = if keys.is_empty() {
            Tone::Alarm
        } else {
            Tone::Plain
        };
        Line::new(tone, format!("profile {name}: {}", KeyId::list(keys)))
    }));
    let fault = (encryption.fault.iter()).map(|it| format!("SENDS NOTHING: {}", it.cause));
    let mismatches = (encryption.mismatches.iter())
        .map(|(peer, age)| format!("KEY MISMATCH with {peer}, {age} s ago"));
    let uncovered = (encryption.uncovered.iter())
        .map(|name| format!("profile {name} SENDS NOTHING: PSP cannot cover protocol=rocev2"));
    lines.extend(
        fault
            .chain(uncovered)
            .chain(mismatches)
            .map(|it| Line::new(Tone::Alarm, it)),
    );
    lines
}

fn device_lines(device: &Device, all_flows: bool) -> Vec<Line> {
    let (tone, state) = if device.active {
        (Tone::Title, "active")
    } else {
        (Tone::Alarm, "DOWN")
    };
    let sent = rate(device.activity.bits_per_second);
    let title = format!(
        "{}: {state}, queue pairs: {}, sending {sent}",
        device.name, device.qp_count
    );
    let headings = [
        ">PLANE", "NETDEV", "STATE", ">FLOWS", ">RATE", ">RTT", ">ECN", ">RESENT", "HEALTH",
    ];

    let mut lines = vec![Line::new(tone, title)];
    lines.extend(encryption_lines(&device.encryption));
    lines.extend(table(headings, device.planes.iter().map(plane_row)));
    if !device.qps.is_empty() {
        lines.push(Line::default());
        lines.extend(qp_lines(device, all_flows));
    }
    lines
}

pub fn render(snapshot: &Snapshot, all_flows: bool) -> Vec<Line> {
    if snapshot.devices.is_empty() {
        let hint = "No metaroce device. Make one: rdma link add mr0 type metaroce netdev eth0";
        return vec![Line::new(Tone::Plain, hint)];
    }
    let devices = snapshot
        .devices
        .iter()
        .map(|device| device_lines(device, all_flows));
    devices
        .flat_map(|lines| [Line::default()].into_iter().chain(lines))
        .skip(1)
        .collect()
}
