// SPDX-License-Identifier: GPL-2.0

//! Many trials at once.

use std::collections::BTreeMap;

use std::panic::catch_unwind;
use std::sync::Mutex;
use std::thread;

/// A trial that failed.
#[derive(Debug)]
pub struct Failure {
    /// Its seed.
    pub seed: u64,
    /// What the checker or the transport panicked with.
    pub message: String,
}

/// The sum of many trials.
#[derive(Debug, Default)]
pub struct Report {
    /// How many passed.
    pub passed: u64,
    /// The packets that those sent.
    pub packets: u64,
    /// How many of those reached each counter and wrap.
    pub reached: BTreeMap<&'static str, u64>,
    /// The others, by seed.
    pub failures: Vec<Failure>,
}

/// Runs the trials of `seeds` on `threads` threads, and stops early after `most_failures`.
pub fn campaign(
    seeds: impl Iterator<Item = u64> + Send,
    threads: usize,
    most_failures: usize,
) -> Report {
    let shared = Mutex::new((seeds, Report::default()));
    let lock = || shared.lock().expect("trials run outside the lock");
    let next_seed = || {
        let (seeds, report) = &mut *lock();
        seeds
            .next()
            .filter(|_| report.failures.len() < most_failures)
    };
    let work = || {
        while let Some(seed) = next_seed() {
            let result = catch_unwind(|| super::run(seed, None));
            lock().1.add(seed, result);
        }
    };
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(work);
        }
    });
    let mut report = std::mem::take(&mut lock().1);
    report.failures.sort_by_key(|failure| failure.seed);
    report
}

impl Report {
    fn add(&mut self, seed: u64, result: thread::Result<super::Outcome>) {
        match result {
            Ok(outcome) => {
                self.passed += 1;
                self.packets += outcome.packets;
                for name in outcome.reached {
                    *self.reached.entry(name).or_default() += 1;
                }
            }
            Err(panic) => {
                let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
                let message = text.or_else(|| panic.downcast_ref().cloned());
                self.failures.push(Failure {
                    seed,
                    message: message.unwrap_or_default(),
                });
            }
        }
    }
}
