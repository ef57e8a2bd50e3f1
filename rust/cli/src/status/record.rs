// SPDX-License-Identifier: GPL-2.0

//! `record` and `report`.

use super::snapshot::{Device, Qp, Snapshot};
use crate::report;
use anyhow::{ensure, Result};
use metaroce_report::{
    render,
    rows::{About, Count, Event, Flow, Goodput, Measure, Run},
    table, write, Recording, Text, PAGE,
};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
};
use std::{
    collections::HashMap,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

/// The counters that are recorded.
const COUNTERS: [&str; 7] = [
    "data_received",
    "retransmits",
    "timeouts",
    "cnp_received",
    "rp_cnp_handled",
    "trim_notices_received",
    "path_failovers",
];

/// Record devices over time, and make a page of plots
///
/// It samples the goodput of each queue pair, the window and round trip of each flow, the state of
/// the planes and some counters, until the time is over or it is interrupted. The directory gets
/// them as CSV files, and report.html, which needs no network.
#[derive(clap::Args)]
pub struct Record {
    /// The device to record [default: all]
    device: Option<String>,
    /// The directory to write. An earlier recording there is replaced
    #[arg(short, long, value_name = "DIRECTORY")]
    output: PathBuf,
    /// Seconds between samples
    #[arg(short, long, value_name = "SECONDS", default_value = "0.5", value_parser = crate::seconds)]
    interval: Duration,
    /// Stop after this many seconds [default: when interrupted]
    #[arg(short, long, value_name = "SECONDS", value_parser = crate::seconds)]
    duration: Option<Duration>,
}

/// Make the page of plots from the CSV files of a recording or an experiment
#[derive(clap::Args)]
pub struct Report {
    /// The directory that holds them, and gets report.html
    directory: PathBuf,
}

/// One device's run.
struct Track {
    run: Run,
    /// The latest sample, which was taken at `run.duration_s`.
    last: Device,
    received_bytes: u64,
}

/// The name of a queue pair in the report.
fn name(qp: &Qp) -> Text {
    let peer = qp.peer.as_ref().map(|peer| format!(" to {peer}"));
    format!("{} QP {}{}", qp.owner, qp.number, peer.unwrap_or_default()).into()
}

impl Track {
    fn new(run: u32, device: Device) -> Self {
        Self {
            run: Run {
                run,
                variant: device.name.as_str().into(),
                ..Run::default()
            },
            last: device,
            received_bytes: 0,
        }
    }

    /// Records a queue pair, unless it had no work. Returns whether it had.
    fn add_qp(&self, out: &mut Recording, qp: &Qp, earlier: Option<&Qp>) -> Result<bool> {
        let (run, time_s, connection) = (self.run.run, self.run.duration_s, name(qp));
        let delivered = qp.flows.iter().map(|flow| {
            let before = earlier.and_then(|qp| qp.flows.iter().find(|old| old.flow == flow.flow));
            let before = before.map(|old| old.totals).unwrap_or_default();
            flow.totals.since(before).delivered_bytes
        });
        let delivered = Vec::from_iter(delivered);
        let bytes = delivered.iter().sum();
        if bytes == 0 && qp.flows.iter().all(|flow| flow.window.in_flight == 0) {
            return Ok(false);
        }
        for (flow, bytes) in qp.flows.iter().zip(delivered) {
            out.add(&Flow {
                run,
                time_s,
                connection: connection.clone(),
                flow: flow.flow as u32,
                plane: Some(flow.plane as u32),
                window_packets: Some(flow.window.window as f64),
                rtt_s: Some(flow.window.srtt_us as f64 / 1e6).filter(|rtt| *rtt > 0.0),
                bytes: Some(bytes),
            })?;
        }
        out.add(&Goodput {
            run,
            time_s,
            connection,
            bytes,
            ..Goodput::default()
        })?;
        Ok(true)
    }

    /// Records what has happened since the last sample.
    fn add(&mut self, out: &mut Recording, time_s: f64, device: Device) -> Result<()> {
        self.run.duration_s = time_s;
        let run = self.run.run;
        let earlier: HashMap<_, _> = self.last.qps.iter().map(|qp| (qp.number, qp)).collect();
        let mut is_busy = false;
        for qp in &device.qps {
            is_busy |= self.add_qp(out, qp, earlier.get(&qp.number).copied())?;
        }
        if !is_busy {
            out.add(&Goodput {
                run,
                time_s,
                ..Goodput::default()
            })?;
        }

        let growth = |counter: &str| {
            let [then, now] = [&self.last, &device].map(|it| it.counters.get(counter).copied());
            now.unwrap_or(0).saturating_sub(then.unwrap_or(0))
        };
        for (counter, count) in COUNTERS.map(|counter| (counter, growth(counter))) {
            if count != 0 {
                out.add(&Count {
                    run,
                    time_s,
                    counter: counter.into(),
                    count,
                })?;
            }
        }
        self.received_bytes += growth("rx_bytes");

        let [then, now] = [&self.last, &device].map(|it| {
            Vec::from_iter(
                it.planes
                    .iter()
                    .map(|it| (&*it.link.netdev, it.link.state())),
            )
        });
        let changed = now.iter().copied().filter(|plane| !then.contains(plane));
        let removed = (then.iter()).filter(|(old, _)| now.iter().all(|(new, _)| new != old));
        for (netdev, state) in changed.chain(removed.map(|(netdev, _)| (*netdev, "removed"))) {
            let (target, action) = (netdev.into(), format!("is {state}").into());
            out.add(&Event {
                run,
                time_s,
                target,
                action,
                ..Event::default()
            })?;
        }
        self.last = device;
        Ok(())
    }

    /// Takes a sample. A device that cannot be read ends its run, and what it did is kept.
    fn sample(&mut self, out: &mut Recording, start: Instant) -> Result<()> {
        match Snapshot::take(Some(&self.last.name)) {
            Ok(snapshot) => {
                let time_s = start.elapsed().as_micros() as f64 / 1e6;
                (snapshot.devices.into_iter()).try_for_each(|device| self.add(out, time_s, device))
            }
            Err(error) => {
                self.run.error = format!("{error:#}").into();
                Ok(())
            }
        }
    }

    fn is_running(&self) -> bool {
        self.run.error.is_empty()
    }

    fn finish(self, out: &mut Recording) -> Result<Run> {
        if self.run.duration_s > 0.0 {
            out.add(&Measure {
                run: self.run.run,
                measure: "Received".into(),
                value: self.received_bytes as f64 * 8.0 / self.run.duration_s,
                unit: "b/s".into(),
            })?;
        }
        Ok(self.run)
    }
}

/// Receives a message for the first signal that asks the program to end. The next one ends it.
fn interruptions() -> Result<Receiver<()>> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        for (earlier, signal) in signals.forever().enumerate() {
            let _ = match earlier {
                0 => sender.send(()).ok(),
                _ => signal_hook::low_level::emulate_default_handler(signal).ok(),
            };
        }
    });
    Ok(receiver)
}

impl Record {
    pub fn run(self, json: bool) -> Result<bool> {
        let interruptions = interruptions()?;
        let devices = Snapshot::take(self.device.as_deref())?.devices;
        let start = Instant::now();
        ensure!(!devices.is_empty(), "there is no metaroce device");
        let names = Vec::from_iter(devices.iter().map(|device| &*device.name)).join(", ");
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        let about = About {
            name: format!("{names} on {host}").into(),
            description: "Goodput is the acknowledged payload that this host sent.".into(),
            source: "metaroce record".into(),
            ..About::default()
        };
        let mut out = Recording::create(&self.output, &about)?;
        if !json {
            eprintln!("recording {names}; Ctrl-C ends it");
        }

        let mut tracks = Vec::from_iter((0..).zip(devices).map(|(run, it)| Track::new(run, it)));
        // These stay if the program is killed, so that `report` can show what it has recorded.
        let unfinished = tracks.iter().map(|track| Run {
            error: "the recording has not ended, or was killed".into(),
            ..track.run.clone()
        });
        write(&self.output, &Vec::from_iter(unfinished))?;

        let (end, mut due) = (self.duration.unwrap_or(Duration::MAX), Duration::ZERO);
        while due < end && tracks.iter().any(Track::is_running) {
            // Samples that came too late are not made up for.
            due = (due + self.interval).max(start.elapsed()).min(end);
            let wait = due.saturating_sub(start.elapsed());
            if interruptions.recv_timeout(wait).is_ok() {
                due = end;
            }
            for track in tracks.iter_mut().filter(|track| track.is_running()) {
                track.sample(&mut out, start)?;
            }
            out.flush()?;
        }
        let is_whole = tracks.iter().all(Track::is_running);
        let runs = tracks.into_iter().map(|track| track.finish(&mut out));
        write(&self.output, &runs.collect::<Result<Vec<_>>>()?)?;
        out.finish()?;
        publish(&self.output, json)?;
        Ok(is_whole)
    }
}

impl Report {
    pub fn run(self, json: bool) -> Result<bool> {
        publish(&self.directory, json).map(|()| true)
    }
}

/// Makes the page, and prints the summary.
fn publish(directory: &Path, json: bool) -> Result<()> {
    let summaries = render(directory)?;
    if json {
        return report(&summaries);
    }
    let page = directory.join(PAGE);
    Ok(writeln!(
        io::stdout(),
        "{}{}",
        table(&summaries),
        page.display()
    )?)
}
