// SPDX-License-Identifier: GPL-2.0

//! The page. Its template escapes all text, and plotters does so in the plots.

use crate::{
    comparison,
    detail::{self, SIGNALS},
    plot::Plot,
    results::{Results, Run},
    spread,
    summary::{columns, Column, Summary},
    topology,
    unit::Unit,
};
use anyhow::Result;
use maud::{html, Markup, PreEscaped, DOCTYPE};
use std::cmp::Reverse;

/// The most runs that get plots of their own, and how many of them are open at first.
const MOST_DETAILS: usize = 16;
const MOST_OPEN: usize = 2;

const MOST_TOPOLOGIES: usize = 4;
const MOST_EVENTS: usize = 24;
const MOST_PORTS: usize = 5;

/// The browser fetches nothing and runs nothing, whatever the page may hold.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

fn figures(plots: &[Plot]) -> Result<Markup> {
    Ok(html! {
        div.plots {
            @for plot in plots.iter().filter(|plot| !plot.is_empty()) {
                figure.wide[plot.is_wide] role="img" aria-label=(plot.title()) {
                    (PreEscaped(plot.svg()?))
                }
            }
        }
    })
}

/// Says that something shows only a part of the runs, if it does.
fn partial(shown: usize, all: usize) -> Markup {
    html! {
        @if shown < all {
            p.note { "These are " (shown) " of the " (all) " runs. The CSV files have them all." }
        }
    }
}

fn summary(results: &Results, summaries: &[Summary], columns: &[Column]) -> Markup {
    let has_variants = summaries.iter().any(|it| !it.variant.is_empty());
    let has_sweep = summaries.iter().any(|it| !it.sweep.is_empty());
    let warm_up = results.runs.iter().map(Run::warm_up).fold(0.0, f64::max);
    html! {
        div.table {
            table {
                tr {
                    @if has_variants { th.text { "Variant" } }
                    @if has_sweep { th.text { (&*results.about.sweep) } }
                    @for column in columns { th { (column.heading) } }
                }
                @for (row, it) in summaries.iter().enumerate() {
                    tr.failed[!it.error.is_empty()] {
                        @if has_variants { td.text { (&*it.variant) } }
                        @if has_sweep { td.text { (&*it.sweep) } }
                        @for column in columns { td { (column.cell(row)) } }
                    }
                }
            }
        }
        @for run in results.runs.iter().filter(|run| !run.row.error.is_empty()) {
            p.failed { @if !run.name.is_empty() { (run.name) ": " } (&*run.row.error) }
        }
        @if warm_up > 0.0 {
            p.note { "The figures leave out a warm-up of " (Unit::Seconds.show(warm_up)) "." }
        }
    }
}

/// Each topology once, with the names of its runs if there are several.
fn topologies(results: &Results) -> Markup {
    let mut pictures = Vec::<(Markup, Vec<&str>)>::new();
    for run in results.runs.iter().filter(|run| !run.nodes.is_empty()) {
        let picture = topology::picture(run);
        match pictures.iter_mut().find(|(it, _)| it.0 == picture.0) {
            Some((_, names)) => names.push(&run.name),
            None => pictures.push((picture, vec![&run.name])),
        }
    }
    html! {
        @if !pictures.is_empty() { h2 { "Topology" } }
        @for (picture, names) in spread(&pictures, MOST_TOPOLOGIES) {
            @if pictures.len() > 1 { h3 { (names.join("; ")) } }
            (picture)
        }
        @if pictures.len() > MOST_TOPOLOGIES {
            p.note { "These are " (MOST_TOPOLOGIES) " of " (pictures.len()) " topologies." }
        }
    }
}

fn events(run: &Run) -> Markup {
    let marks = run.marks();
    html! {
        @if !marks.is_empty() {
            table {
                tr { th { "Time" } th.text { "Event" } }
                @for mark in marks.iter().take(MOST_EVENTS) {
                    tr { td { (Unit::Seconds.show(mark.at)) } td.text { (mark.text) } }
                }
                @if marks.len() > MOST_EVENTS {
                    tr { td {} td.text { "and " (marks.len() - MOST_EVENTS) " more" } }
                }
            }
        }
    }
}

/// The ports that dropped most, or else marked most.
fn ports(run: &Run) -> Markup {
    let mut ports = Vec::from_iter(
        run.ports
            .iter()
            .filter(|(_, it)| it.steady_signals != [0; 3]),
    );
    ports.sort_by_key(|(_, port)| Reverse(port.steady_signals));
    html! {
        @if !ports.is_empty() {
            table {
                tr {
                    th.text { "Port" }
                    @for name in SIGNALS { th { (name) } }
                    th { "Peak queue" }
                }
                @for (id, port) in ports.iter().take(MOST_PORTS) {
                    tr {
                        td.text { (run.port_name(id)) }
                        @for count in port.steady_signals { td { (Unit::Count.show(count as f64)) } }
                        td { (Unit::Bytes.show(port.steady_depth as f64)) }
                    }
                }
                @if ports.len() > MOST_PORTS {
                    tr { td.text colspan="5" { "and " (ports.len() - MOST_PORTS) " more" } }
                }
            }
        }
    }
}

fn details(results: &Results) -> Result<Markup> {
    let runs = results.measured();
    Ok(html! {
        @if !runs.is_empty() { h2 { "Flows and queues" } }
        (partial(MOST_DETAILS, runs.len()))
        @for (at, run) in spread(&runs, MOST_DETAILS).enumerate() {
            details open[at == 0 || runs.len() <= MOST_OPEN] {
                summary { @if run.name.is_empty() { "The run" } @else { (run.name) } }
                (figures(&detail::plots(run))?)
                div.tables { (events(run)) (ports(run)) }
            }
        }
    })
}

pub(crate) fn page(results: &Results, summaries: &[Summary]) -> Result<Markup> {
    let (about, columns) = (&results.about, columns(summaries));
    let sweep = comparison::sweep(results, &columns);
    Ok(html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (&*about.name) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (&*about.name) }
                @if !about.description.is_empty() { p { (&*about.description) } }
                p.note {
                    "Source: " (&*about.source)
                    @if let Some(seed) = about.seed { ", seed " (seed) }
                    ". The data are in the CSV files beside this page."
                }
                (summary(results, summaries, &columns))
                @if !sweep.is_empty() {
                    (figures(&sweep)?)
                    h2 { "Over time" }
                }
                (partial(comparison::shown(results), results.measured().len()))
                (figures(&comparison::goodput(results))?)
                (figures(&comparison::quality(results))?)
                (topologies(results))
                (details(results)?)
            }
        }
    })
}
