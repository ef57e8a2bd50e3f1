// SPDX-License-Identifier: GPL-2.0

//! The simulator's command line.

mod scenarios;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::{fmt, panic, thread};

use clap::Parser;
use metaroce_sim::trial;
use metaroce_transport::Counter;

use scenarios::{Overrides, Scenario};

/// Runs the transport on a simulated fabric.
#[derive(Parser)]
enum Command {
    /// Run random workloads under random faults, and check all that happens
    Trials {
        /// How many seeds to try
        #[arg(default_value_t = 1000)]
        count: usize,
        /// The first seed
        #[arg(long, default_value_t = 0)]
        first: u64,
        /// Skip the seeds of other kinds
        #[arg(long)]
        kind: Option<trial::Kind>,
        /// How many to run at once [default: one for each processor]
        #[arg(long)]
        threads: Option<NonZeroUsize>,
        /// Stop after this many have failed
        #[arg(long, default_value = "10")]
        failures: NonZeroUsize,
    },
    /// Run one trial again, and print its plan and every event
    Replay {
        /// Its seed
        seed: u64,
    },
    /// Simulate a scenario, and make its report
    Run(Scenario),
    /// Check a scenario for the lab, and write its plan.json
    Plan(Scenario),
    /// Make the report of what the lab has recorded
    Report {
        /// Where the CSV files are
        directory: PathBuf,
    },
    /// Simulate scenarios, and print each workload's figures
    Measure {
        /// Files, directories, or names in examples/scenarios [default: those of the manual]
        names: Vec<PathBuf>,
        #[command(flatten)]
        overrides: Overrides,
    },
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Trials {
            count,
            first,
            kind,
            threads,
            failures,
        } => {
            let threads = threads.or(thread::available_parallelism().ok());
            // The report has the messages.
            panic::set_hook(Box::new(|_| {}));
            let seeds = (first..=u64::MAX)
                .filter(|seed| kind.is_none_or(|kind| kind == trial::Kind::of(*seed)))
                .take(count);
            let report = trial::campaign(seeds, threads.map_or(1, usize::from), failures.get());
            print_report(&report)
        }
        Command::Replay { seed } => {
            print(format_args!("passed: {:?}", trial::run(seed, Some(print))));
            ExitCode::SUCCESS
        }
        Command::Run(scenario) => scenarios::exit(scenario.run()),
        Command::Plan(scenario) => scenarios::exit(scenario.plan()),
        Command::Report { directory } => scenarios::exit(scenarios::report(&directory)),
        Command::Measure { names, overrides } => {
            scenarios::exit(scenarios::measure(&names, &overrides))
        }
    }
}

/// Prints a line, or ends quietly if the reader has gone.
fn print(line: fmt::Arguments<'_>) {
    if writeln!(io::stdout(), "{line}").is_err() {
        process::exit(1);
    }
}

fn print_report(report: &trial::Report) -> ExitCode {
    for failure in &report.failures {
        print(format_args!("seed {}: {}", failure.seed, failure.message));
    }
    let (passed, failed) = (report.passed, report.failures.len());
    print(format_args!(
        "{passed} passed, {failed} failed, {} packets",
        report.packets
    ));
    if failed > 0 {
        print(format_args!("To see why: metaroce-sim replay SEED"));
        return ExitCode::FAILURE;
    }
    let names = Counter::ALL.iter().map(|counter| counter.name());
    let missed = (names.chain(trial::WRAPS)).filter(|name| !report.reached.contains_key(name));
    print(format_args!(
        "never reached: {}",
        Vec::from_iter(missed).join(" ")
    ));
    ExitCode::SUCCESS
}
