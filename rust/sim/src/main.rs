// SPDX-License-Identifier: GPL-2.0

//! The simulator's command line.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::process::{self, ExitCode};
use std::{fmt, panic, thread};

use clap::builder::PossibleValuesParser;
use clap::Parser;
use metaroce_sim::{experiments, trial};
use metaroce_transport::Counter;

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
    /// Measure throughput, fairness and completion times
    Measure {
        /// The experiments [default: all]
        #[arg(value_parser = PossibleValuesParser::new(experiments::ALL.map(|it| it.0)))]
        names: Vec<String>,
        /// Fix a setting, even one that the experiment would vary
        #[arg(long, value_name = "NAME=VALUE")]
        set: Vec<String>,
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
        Command::Measure { names, set } => measure(&names, &set),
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

fn measure(names: &[String], assignments: &[String]) -> ExitCode {
    let mut options = experiments::Options::default();
    for assignment in assignments {
        if let Err(why) = options.set(assignment) {
            eprintln!("metaroce-sim: {why}");
            return ExitCode::from(2);
        }
    }
    for (name, experiment) in experiments::ALL {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            print(format_args!("{name}\n\n{}", experiment(&options)));
        }
    }
    ExitCode::SUCCESS
}
