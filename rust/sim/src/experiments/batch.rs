// SPDX-License-Identifier: GPL-2.0

//! Runs a plan's variants side by side, and shows how far they are.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, Result};
use metaroce_scenario::plan::{Plan, Variant};

use super::table::duration;
use super::{run, Outcome};

enum News {
    /// This share is done.
    Progress(f64),
    Ended(Box<Result<Outcome, String>>),
}

/// A line on standard error, for a run that takes long.
struct Meter {
    start: Instant,
    due: Duration,
    /// A terminal has one line that is rewritten.
    is_terminal: bool,
    is_shown: bool,
}

impl Meter {
    fn show(&mut self, name: &str, share: f64) {
        let elapsed = self.start.elapsed();
        if elapsed < self.due {
            return;
        }
        let left = elapsed.as_secs_f64() * (1.0 - share) / share.max(1e-3);
        let text = format!("{name}: {:.0}%, about {left:.0} s left", 100.0 * share);
        if self.is_terminal {
            eprint!("\r\x1b[K{text}");
            (self.due, self.is_shown) = (elapsed + Duration::from_millis(200), true);
        } else {
            eprintln!("{text}");
            self.due = elapsed + Duration::from_secs(5).max(elapsed / 10);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.is_shown {
            eprint!("\r\x1b[K");
        }
    }
}

/// A run ends with its finite work, whatever else the scenario had planned.
fn warn_if_early(variant: &Variant, outcome: &Outcome) {
    let events = variant.events.iter().map(|it| (it.at_ns, &*it.label));
    let starts = variant.workloads.iter().map(|it| (it.start_ns, &*it.name));
    let mut planned = (events.chain(starts)).chain([(variant.warm_up_ns, "warm_up")]);
    if let Some((time, what)) = planned.find(|it| it.0 > outcome.duration) {
        let (end, time) = (duration(outcome.duration), duration(time));
        let name = format!("the run {}", variant.name);
        eprintln!(
            "warning: {} ended after {end}, before {what:?} at {time}",
            name.trim_end()
        );
    }
}

/// Runs every variant on up to this many `threads`, and gives `take` their outcomes in order.
pub fn run_all(
    plan: &Plan,
    threads: usize,
    mut take: impl FnMut(usize, Outcome) -> Result<()>,
) -> Result<()> {
    let (next, count) = (&AtomicUsize::new(0), plan.variants.len());
    thread::scope(|scope| {
        let (sender, news) = mpsc::channel();
        for _ in 0..threads.min(count) {
            let sender = sender.clone();
            scope.spawn(move || loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(variant) = plan.variants.get(index) else {
                    return;
                };
                let result = run(variant, |it| _ = sender.send((index, News::Progress(it))));
                if sender.send((index, News::Ended(result.into()))).is_err() {
                    return;
                }
            });
        }
        drop(sender);

        let mut meter = Meter {
            start: Instant::now(),
            due: Duration::from_secs(2),
            is_terminal: io::stderr().is_terminal(),
            is_shown: false,
        };
        let (mut shares, mut ended, mut taken) = (vec![0.0; count], BTreeMap::new(), 0);
        for (index, news) in news {
            shares[index] = match news {
                News::Progress(share) => share,
                News::Ended(result) => {
                    ended.insert(index, result.map_err(|why| anyhow!(why))?);
                    1.0
                }
            };
            meter.show(&plan.name, shares.iter().sum::<f64>() / count as f64);
            while let Some(outcome) = ended.remove(&taken) {
                warn_if_early(&plan.variants[taken], &outcome);
                take(taken, outcome)?;
                taken += 1;
            }
        }
        Ok(())
    })
}
