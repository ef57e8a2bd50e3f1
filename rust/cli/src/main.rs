// SPDX-License-Identifier: GPL-2.0

//! The `metaroce` command.
//!
//! Each subcommand's `run` returns whether all is well, or an error if it could not find out.

#![forbid(unsafe_code)]

mod cc;
mod config;
mod doctor;
mod drain;
mod key;
mod manual;
mod ping;
mod status;
mod system;
mod table;
mod uapi;

use anyhow::Result;
use clap::{Parser, Subcommand};
use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

/// Set up, check and watch software MetaRoCE devices
///
/// A device is made by `rdma link add mr0 type metaroce netdev eth0`, or by `metaroce apply`. The
/// exit status is 0 on success, 1 on failure or if a check finds a fault, and 2 for a wrong
/// command line.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Print JSON
    #[arg(short, long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Doctor(doctor::Doctor),
    Status(status::Status),
    Top(status::Top),
    Record(status::Record),
    Report(status::Report),
    Ping(ping::Ping),
    Get(config::Get),
    Set(config::Set),
    Apply(config::Apply),
    Cc(cc::Cc),
    Key(key::Key),
    Drain(drain::Drain),
    Undrain(drain::Undrain),
    #[command(hide = true)]
    Manual(manual::Manual),
}

/// A mistake in the command line that clap cannot see.
#[derive(Debug)]
struct Usage(anyhow::Error);

impl Usage {
    /// The status with which clap exits.
    const STATUS: u8 = 2;
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#}", self.0)
    }
}

impl std::error::Error for Usage {}

/// Parses a time given on the command line.
fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("it takes 0.001 to 86400 seconds")
}

/// Prints a command's result as JSON.
fn report(result: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(
        io::stdout(),
        "{}",
        serde_json::to_string_pretty(result)?
    )?)
}

fn main() -> ExitCode {
    let Arguments { json, command } = Arguments::parse();
    let result = match command {
        Command::Doctor(command) => command.run(json),
        Command::Status(command) => command.run(json),
        Command::Top(command) => command.run(json),
        Command::Record(command) => command.run(json),
        Command::Report(command) => command.run(json),
        Command::Ping(command) => command.run(json),
        Command::Get(command) => command.run(json),
        Command::Set(command) => command.run(json),
        Command::Apply(command) => command.run(json),
        Command::Cc(command) => command.run(json),
        Command::Key(command) => command.run(json),
        Command::Drain(command) => command.run(json),
        Command::Undrain(command) => command.run(json),
        Command::Manual(command) => command.run(),
    };
    match result {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            match error.downcast_ref().map(io::Error::kind) {
                // The reader has closed the pipe.
                Some(io::ErrorKind::BrokenPipe) => {}
                Some(io::ErrorKind::PermissionDenied) => {
                    eprintln!("metaroce: {error:#}; try it as root");
                }
                _ => (format!("{error:#}").lines()).for_each(|line| eprintln!("metaroce: {line}")),
            }
            match error.is::<Usage>() {
                true => Usage::STATUS.into(),
                false => ExitCode::FAILURE,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_bounded() {
        assert_eq!(seconds("0.25"), Ok(Duration::from_millis(250)));
        for text in ["0", "-1", "nan", "inf", "1e30", "1s", ""] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
