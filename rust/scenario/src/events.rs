// SPDX-License-Identifier: GPL-2.0

//! Turns a scenario's events into changes of links and routes.

use std::collections::BTreeSet;

use crate::document::Entry;
use crate::limits::{Budget, Resource};
use crate::links::{Fabric, Update, PROPERTIES, SELECTORS};
use crate::plan::{Change, Event, Nanos, State};
use crate::Result;

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Fail,
    Down,
    Restore,
    /// The switches notice an earlier failure.
    Reroute,
}

const ACTIONS: [(&str, Action); 3] = [
    ("fail", Action::Fail),
    ("down", Action::Down),
    ("restore", Action::Restore),
];

struct Step<'a> {
    at: Nanos,
    action: Option<Action>,
    table: &'a Entry,
    links: BTreeSet<usize>,
}

fn steps<'a>(table: &'a Entry, fabric: &Fabric, budget: &mut Budget) -> Result<Vec<Step<'a>>> {
    let own = ["at", "action", "reroute", "name"];
    table.allow(&[&own[..], &SELECTORS, &PROPERTIES].concat())?;
    let at = table.need("at", "\"500ms\"")?.time()?;
    let action = table.read("action", |it| it.choice(&ACTIONS))?;
    if action.is_some() == PROPERTIES.iter().any(|key| table.get(key).is_some()) {
        return Err(table.error(
            "an event has either an action (fail, down or restore) \
             or new properties, such as loss = \"5%\"",
        ));
    }
    let reroute = table.read("reroute", Entry::time)?;
    if reroute.is_some() && action != Some(Action::Fail) {
        return Err((table.at("reroute")).error("reroute goes only with action = \"fail\""));
    }
    let links = fabric.select(table, budget)?;
    let later = reroute.map(|delay| (at + delay, Some(Action::Reroute)));
    let step = |(at, action)| Step {
        at,
        action,
        table,
        links: links.clone(),
    };
    Ok([(at, action)].into_iter().chain(later).map(step).collect())
}

/// The strings of a value, as the file has them.
fn words(entry: &Entry) -> String {
    match entry.text() {
        Ok(text) => text.into(),
        Err(_) => Vec::from_iter(entry.items().iter().map(words)).join(", "),
    }
}

impl Step<'_> {
    /// What it concerns: a node, two ends of a cable, or words.
    fn target(&self, fabric: &Fabric) -> (String, Option<String>) {
        let ends = |link: &usize| {
            let link = &fabric.links[*link];
            [link.from, link.to].map(|node| &fabric.nodes[node].name)
        };
        let is_shared = |name: &&String| self.links.iter().all(|link| ends(link).contains(name));
        let first = self.links.first().into_iter().flat_map(ends);
        let shared = Vec::from_iter(first.filter(is_shared));
        match (&shared[..], self.table.get("node").map(words)) {
            (_, Some(node)) if shared.contains(&&node) => return (node, None),
            (&[a, b], _) => return (a.clone(), Some(b.clone())),
            _ => {}
        }
        let selectors = SELECTORS.iter().filter_map(|key| self.table.get(key));
        let parts = Vec::from_iter(selectors.map(|it| match &*it.key {
            "node" => words(it),
            "between" => Vec::from_iter(it.items().iter().map(words)).join(" to "),
            key => format!("{key} {}", words(it)),
        }));
        if parts.is_empty() {
            return ("every link".into(), None);
        }
        (parts.join(" "), None)
    }

    fn verb(&self) -> String {
        match self.action {
            Some(Action::Fail) => "fails".into(),
            Some(Action::Down) => "goes down".into(),
            Some(Action::Restore) => "returns".into(),
            Some(Action::Reroute) => "is routed round".into(),
            None => {
                let given = PROPERTIES.iter().filter_map(|key| self.table.get(key));
                let parts = Vec::from_iter(given.map(|it| format!("{} {}", it.key, words(it))));
                format!("gets {}", parts.join(", "))
            }
        }
    }
}

/// Reads the events, and puts them in order.
pub(crate) fn read(root: &Entry, fabric: &Fabric, budget: &mut Budget) -> Result<Vec<Event>> {
    let mut all = Vec::new();
    for table in root.get("event").map_or(&[][..], Entry::items) {
        all.extend(steps(table, fabric, budget)?);
    }
    all.sort_by_key(|step| step.at);

    let mut current = Vec::from_iter(fabric.links.iter().map(|link| link.properties));
    let (mut avoided, mut events) = (BTreeSet::new(), Vec::new());
    for mut step in all {
        let update = Update::read(step.table, fabric.frame)?;
        // A cable has a carrier in both directions or in neither.
        let reverse = step.links.iter().map(|link| link ^ 1);
        let reverse = Vec::from_iter(reverse.filter(|&link| match step.action {
            Some(Action::Restore) => current[link].state == State::Down,
            action => action == Some(Action::Down),
        }));
        step.links.extend(reverse);

        let (mut links, mut is_rerouted) = (Vec::new(), false);
        for &link in &step.links {
            let (initial, properties) = (&fabric.links[link], &mut current[link]);
            match step.action {
                Some(Action::Fail) if properties.state == State::Down => {}
                Some(Action::Fail) => properties.state = State::Silent,
                Some(Action::Down) => {
                    properties.state = State::Down;
                    is_rerouted |= avoided.insert(link);
                }
                Some(Action::Restore) => {
                    *properties = initial.properties;
                    is_rerouted |= avoided.remove(&link);
                }
                Some(Action::Reroute) => {
                    is_rerouted |= properties.state != State::Up && avoided.insert(link);
                    continue;
                }
                None => update.apply(properties, initial.from < fabric.topology.hosts),
            }
            let properties = *properties;
            links.push(Change { link, properties });
        }
        if is_rerouted {
            budget.spend(step.table, Resource::Routing, fabric.routing_steps())?;
            budget.spend(step.table, Resource::Entries, avoided.len() as u64)?;
        } else if links.is_empty() {
            continue;
        }
        let ((target, peer), action) = (step.target(fabric), step.verb());
        let planes = BTreeSet::from_iter(step.links.iter().map(|&it| fabric.links[it].plane));
        events.push(Event {
            at_ns: step.at,
            label: match &peer {
                Some(peer) => format!("{target} to {peer} {action}"),
                None => format!("{target} {action}"),
            },
            target,
            peer,
            plane: planes.first().copied().filter(|_| planes.len() == 1),
            action,
            links,
            avoided: is_rerouted.then(|| avoided.iter().copied().collect()),
            routes: None,
        });
    }
    Ok(events)
}
