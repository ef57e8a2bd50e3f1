// SPDX-License-Identifier: GPL-2.0

//! Writes a plan, and what its runs achieve, as the CSV files of a report.

use std::path::Path;

use anyhow::Result;
use metaroce_report::rows::{About, Event, Link, Measure, Node, Run};
use metaroce_report::{Recording, Text};
use metaroce_scenario::plan::{Plan, Variant};

use super::Outcome;
use crate::time::{seconds, Nanos};

fn text(text: &Option<String>) -> Text {
    text.as_deref().unwrap_or_default().into()
}

/// Begins a recording with all that needs no run. `source` names the back end.
pub fn begin(plan: &Plan, directory: &Path, source: &str) -> Result<Recording> {
    let mut description = plan.description.clone();
    for skipped in &plan.skipped {
        description += &format!(" Skipped: {}.", skipped.message);
    }
    let seeds = || plan.variants.iter().map(|variant| variant.seed);
    let has_title = !plan.title.is_empty();
    let about = About {
        name: Text::from(if has_title { &*plan.title } else { &plan.name }),
        description: description.trim().into(),
        source: source.into(),
        sweep: text(&plan.sweep),
        seed: seeds().min().filter(|least| Some(*least) == seeds().max()),
        ..About::default()
    };
    let mut recording = Recording::create(directory, &about)?;
    for (variant, run) in plan.variants.iter().zip(0..) {
        fabric(&mut recording, variant, run)?;
    }
    Ok(recording)
}

fn fabric(recording: &mut Recording, variant: &Variant, run: u32) -> Result<()> {
    let name = |node: usize| Text::from(variant.nodes[node].name.as_str());
    for (index, node) in variant.nodes.iter().enumerate() {
        recording.add(&Node {
            run,
            node: name(index),
            tier: node.tier,
            plane: node.plane.map(|plane| plane as u32),
            group: node.group,
            x: node.position.map(|[x, _]| x),
            y: node.position.map(|[_, y]| y),
        })?;
    }
    for cable in variant.links.chunks_exact(2) {
        let [there, back] = [&cable[0].properties, &cable[1].properties];
        recording.add(&Link {
            run,
            from: name(cable[0].from),
            to: name(cable[0].to),
            plane: Some(cable[0].plane as u32),
            rate_bps: Some(there.mbps.min(back.mbps) as f64 * 1e6),
            delay_s: Some(seconds((there.delay_ns + back.delay_ns) / 2)),
        })?;
    }
    Ok(())
}

/// Adds the events that happen before the time `end`.
fn events(recording: &mut Recording, variant: &Variant, run: u32, end: Nanos) -> Result<()> {
    for event in variant.events.iter().filter(|event| event.at_ns <= end) {
        recording.add(&Event {
            run,
            time_s: seconds(event.at_ns),
            target: event.target.as_str().into(),
            peer: text(&event.peer),
            plane: event
                .plane
                .filter(|_| variant.planes > 1)
                .map(|it| it as u32),
            action: event.action.as_str().into(),
        })?;
    }
    Ok(())
}

/// The row of a variant that lasts as long as it may.
fn planned(plan: &Plan, index: usize) -> Run {
    let variant = &plan.variants[index];
    Run {
        run: index as u32,
        variant: variant.variant.as_str().into(),
        sweep: text(&variant.sweep),
        sweep_value: variant.sweep_value,
        duration_s: seconds(variant.duration_ns),
        warm_up_s: (variant.warm_up_ns > 0).then(|| seconds(variant.warm_up_ns)),
        ideal_bps: variant.ideal_bps,
        ideal_s: variant.ideal_ns.map(seconds),
        error: Text::default(),
    }
}

/// Adds a variant that the lab is still to run.
pub fn add_planned(recording: &mut Recording, plan: &Plan, index: usize) -> Result<()> {
    events(recording, &plan.variants[index], index as u32, Nanos::MAX)?;
    recording.add(&planned(plan, index))
}

/// Adds what a variant has achieved.
pub fn add(recording: &mut Recording, plan: &Plan, index: usize, outcome: Outcome) -> Result<()> {
    let run = index as u32;
    events(recording, &plan.variants[index], run, outcome.duration)?;
    let (planned, duration_s) = (planned(plan, index), seconds(outcome.duration));
    recording.add(&Run {
        duration_s,
        warm_up_s: planned.warm_up_s.filter(|it| *it < duration_s),
        error: text(&outcome.error),
        ..planned
    })?;
    let workloads = &plan.variants[index].workloads;
    // The report's own summary is of all workloads together.
    for (workload, figures) in
        (workloads.iter().zip(&outcome.workloads)).filter(|_| workloads.len() > 1)
    {
        recording.add(&Measure {
            run,
            measure: format!("{} goodput", workload.name).into(),
            value: figures.mbps * 1e6,
            unit: "b/s".into(),
        })?;
    }
    macro_rules! add_rows {
        ($($field:ident),*) => {$(
            for mut row in outcome.rows.$field {
                row.run = run;
                recording.add(&row)?;
            }
        )*};
    }
    add_rows!(goodput, flows, queues, counts, completions);
    Ok(())
}
