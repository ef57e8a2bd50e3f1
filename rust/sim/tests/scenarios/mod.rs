// SPDX-License-Identifier: GPL-2.0

//! Runs the scenarios in this directory, and the shipped ones.

use std::path::Path;

use metaroce_scenario::{Backend, Options};
use metaroce_sim::experiments::{self, Outcome};

/// Runs the one case that is left after choosing a `variant`, if there are any, and these `changes`.
/// No queue pair may fail.
pub fn run(name: &str, variant: &str, changes: &[&str]) -> Outcome {
    let options = Options {
        set: changes.iter().map(|change| change.to_string()).collect(),
        variants: Vec::from_iter((!variant.is_empty()).then(|| variant.into())),
    };
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let places = ["tests/scenarios", "../../examples/scenarios"];
    let mut paths = (places.iter()).map(|place| top.join(place).join(format!("{name}.toml")));
    let path = paths.find(|path| path.exists()).unwrap();
    let plan = metaroce_scenario::load(&path, Backend::Simulator, &options).unwrap();
    assert_eq!(plan.variants.len(), 1);
    let outcome = experiments::run(&plan.variants[0], |_| {}).unwrap();
    assert_eq!(outcome.error, None);
    outcome
}
