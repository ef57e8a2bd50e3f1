// SPDX-License-Identifier: GPL-2.0

//! The commands that take scenarios.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fmt, thread};

use anyhow::{Context, Result};
use clap::Args;
use metaroce_scenario::{Backend, Options, Plan};
use metaroce_sim::experiments::{record, run_all, Table};

use crate::print;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/scenarios");

/// The scenarios whose figures the manual gives.
const MEASURED: [&str; 10] = [
    "incast",
    "trimming",
    "loss",
    "planes",
    "algorithms",
    "protocols",
    "lab",
    "sharing",
    "cubic",
    "random-loss",
];

/// A scenario that cannot run as it is.
#[derive(Debug)]
struct Mistake {
    text: String,
    is_unsupported: bool,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Mistake {}

/// The status is 2 after a mistake in a scenario, and 1 after any other error.
pub(crate) fn exit(result: Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Mistake>() => {
            eprintln!("{error}");
            ExitCode::from(2)
        }
        Err(error) => {
            eprintln!("metaroce-sim: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[derive(Args)]
pub(crate) struct Overrides {
    /// Fix a key or a setting, even one that is varied, as in link.loss=1% or cc=swift
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Run only the variants with these names
    #[arg(long, value_name = "NAME")]
    variant: Vec<String>,
    /// How many variants to simulate at once [default: one for each processor]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
}

impl Overrides {
    fn load(&self, path: &Path, backend: Backend) -> Result<Plan, Mistake> {
        let options = Options {
            set: self.set.clone(),
            variants: self.variant.clone(),
        };
        let plan = metaroce_scenario::load(path, backend, &options).map_err(|error| Mistake {
            text: error.in_file(path),
            is_unsupported: error.is_unsupported,
        })?;
        for skipped in &plan.skipped {
            eprintln!("skipped: {}", skipped.in_file(path));
        }
        Ok(plan)
    }

    fn threads(&self) -> usize {
        let threads = self.threads.or(thread::available_parallelism().ok());
        threads.map_or(1, usize::from)
    }
}

#[derive(Args)]
pub(crate) struct Scenario {
    /// The scenario's file
    file: PathBuf,
    /// Where the results go [default: build/experiments/NAME]
    #[arg(long, value_name = "DIRECTORY")]
    out: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Scenario {
    fn load(&self, backend: Backend) -> Result<(Plan, PathBuf)> {
        let plan = self.overrides.load(&self.file, backend)?;
        let default = || Path::new("build/experiments").join(&plan.name);
        let directory = self.out.clone().unwrap_or_else(default);
        Ok((plan, directory))
    }

    pub(crate) fn run(&self) -> Result<()> {
        let (plan, directory) = self.load(Backend::Simulator)?;
        let mut recording = record::begin(&plan, &directory, "simulator")?;
        let mut packets = 0;
        run_all(&plan, self.overrides.threads(), |index, outcome| {
            packets += outcome.packets;
            record::add(&mut recording, &plan, index, outcome)
        })?;
        recording.finish()?;
        print(format_args!("{packets} data packets simulated"));
        report(&directory)
    }

    pub(crate) fn plan(&self) -> Result<()> {
        let (plan, directory) = self.load(Backend::Lab)?;
        let mut recording = record::begin(&plan, &directory, "lab")?;
        for index in 0..plan.variants.len() {
            record::add_planned(&mut recording, &plan, index)?;
        }
        recording.finish()?;
        let path = directory.join("plan.json");
        fs::write(&path, serde_json::to_vec(&plan)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

pub(crate) fn report(directory: &Path) -> Result<()> {
    let table = metaroce_report::table(&metaroce_report::render(directory)?);
    let page = directory.join(metaroce_report::PAGE);
    print(format_args!("{table}\n{}", page.display()));
    Ok(())
}

/// The files that an argument of `measure` stands for.
fn files(name: &Path) -> Result<Vec<PathBuf>> {
    let example = Path::new(EXAMPLES).join(name);
    let places = [name.into(), example.with_extension("toml"), example];
    let path = places.into_iter().find(|path: &PathBuf| path.exists());
    let path = path.ok_or_else(|| Mistake {
        text: format!("{name:?} is no file, and nothing in examples/scenarios"),
        is_unsupported: false,
    })?;
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        files.push(entry?.path());
    }
    files.retain(|file| file.extension().is_some_and(|it| it == "toml"));
    files.sort();
    Ok(files)
}

pub(crate) fn measure(names: &[PathBuf], overrides: &Overrides) -> Result<()> {
    let measured = MEASURED.map(PathBuf::from);
    let mut plans = Vec::new();
    for name in if names.is_empty() {
        &measured[..]
    } else {
        names
    } {
        let files = files(name)?;
        for file in &files {
            match overrides.load(file, Backend::Simulator) {
                Err(why) if why.is_unsupported && files.len() > 1 => eprintln!("skipped: {why}"),
                plan => plans.push(plan?),
            }
        }
    }
    for plan in plans {
        let mut table = Table::default();
        run_all(&plan, overrides.threads(), |index, outcome| {
            table.add(&plan.variants[index], &outcome);
            Ok(())
        })?;
        print(format_args!("{}\n\n{table}", plan.name));
    }
    Ok(())
}
