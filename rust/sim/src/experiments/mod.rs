// SPDX-License-Identifier: GPL-2.0

//! Runs the plan of a scenario. All that is random comes from its seed, so figures repeat exactly.

mod batch;
mod figures;
mod network;
pub mod record;
mod samples;
mod table;
mod traffic;

use metaroce_bpf::Object;
use metaroce_scenario::plan::Variant;
use metaroce_transport::{settings::Key, Settings};

use crate::time::{EventQueue, Nanos};
pub use batch::run_all;
pub use figures::{Figures, Outcome};
use samples::Sampler;
pub use table::Table;
use traffic::Traffic;

/// What a run does at a time of its own choosing.
enum Task {
    /// Applies the plan's event with this index.
    Event(usize),
    /// Posts what has become due on a connection.
    Post(usize),
    Sample,
    EndWarmUp,
}

/// Runs one variant. `progress` is told now and then what share of it is done.
pub fn run(variant: &Variant, mut progress: impl FnMut(f64)) -> Result<Outcome, String> {
    let algorithm = variant.bpf.as_deref().map(Object::load).transpose()?;
    let mut traffic = Traffic::connect(variant, network::world(variant), algorithm.as_ref());
    let origin = traffic.origin;
    let mut agenda = EventQueue::default();
    for (index, event) in variant.events.iter().enumerate() {
        agenda.push(origin + event.at_ns, Task::Event(index));
    }
    agenda.push(origin + variant.warm_up_ns, Task::EndWarmUp);
    agenda.push(origin + variant.interval_ns, Task::Sample);
    for (index, connection) in variant.connections.iter().enumerate() {
        agenda.push(origin + connection.start_ns, Task::Post(index));
    }

    let mut sampler = Sampler::new(&traffic);
    let mut baseline = figures::Baseline::new(&traffic);
    let end = origin + variant.duration_ns;
    while !traffic.is_done() {
        let until = agenda.next_time().map_or(end, |time| time.min(end));
        if let Some((endpoint, event)) = traffic.world.next_event(until) {
            traffic.handle(endpoint, &event, &mut agenda);
            continue;
        }
        let Some((now, task)) = agenda.pop().filter(|_| until < end) else {
            break;
        };
        match task {
            Task::Event(index) => network::apply(&mut traffic.world, &variant.events[index]),
            Task::Post(index) => traffic.wake(index, &mut agenda),
            Task::EndWarmUp => baseline = figures::Baseline::new(&traffic),
            Task::Sample => {
                sampler.sample(&mut traffic);
                progress(traffic.progress());
                agenda.push(now + interval(variant, now - origin), Task::Sample);
            }
        }
    }
    algorithm.as_ref().map_or(Ok(()), Object::check)?;
    sampler.sample(&mut traffic);
    Ok(Outcome::new(traffic, &baseline, sampler.rows))
}

/// A run that lasts far longer than expected takes no more samples for that than it has doublings.
fn interval(variant: &Variant, now: Nanos) -> Nanos {
    variant.interval_ns << (now / variant.expected_ns / 2).max(1).ilog2()
}

/// `settings` after some valid assignments `NAME=VALUE`, separated by spaces.
pub fn with(settings: &Settings, assignments: &str) -> Settings {
    let mut changed = *settings;
    for assignment in assignments.split_whitespace() {
        let (name, value) = assignment.split_once('=').expect("it is NAME=VALUE");
        let key = Key::named(name).expect("the setting exists");
        changed.set(key, value).expect("the value is valid");
    }
    changed
}
