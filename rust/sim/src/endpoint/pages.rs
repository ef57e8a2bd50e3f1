// SPDX-License-Identifier: GPL-2.0

//! On-demand paging: the pages that are missing, and the host's work to fetch them.

use std::collections::BTreeSet;

use fastrand::Rng;
use metaroce_transport::Fault;

use super::Place;
use crate::time::Nanos;

const PAGE_SIZE: u64 = 4096;

/// How an endpoint's memory is paged. By default it is pinned.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paging {
    /// Whether a page is missing until it is first fetched.
    pub starts_missing: bool,
    /// The chance that an access finds one of its pages evicted.
    pub eviction: f64,
    /// The longest that a fetch takes.
    pub fetch_time: Nanos,
}

type Page = (Place, u64);

pub(super) struct Pages {
    pub(super) paging: Paging,
    /// The accesses that have found a page missing.
    pub(super) faults: u64,
    /// Every access is denied.
    pub(super) unmapped: bool,
    fetched: BTreeSet<Page>,
    fetching: BTreeSet<Page>,
    fetch_end: Option<Nanos>,
    rng: Rng,
}

impl Pages {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            paging: Paging::default(),
            faults: 0,
            unmapped: false,
            fetched: BTreeSet::new(),
            fetching: BTreeSet::new(),
            fetch_end: None,
            rng: Rng::with_seed(seed),
        }
    }

    /// Fails if a page of the `length` bytes from `start` on is missing, and fetches the first such.
    pub(super) fn access(&mut self, place: Place, start: u64, length: u32) -> Result<(), Fault> {
        if self.unmapped {
            return Err(Fault::Denied);
        }
        let Paging {
            starts_missing,
            eviction,
            ..
        } = self.paging;
        let missing = (start / PAGE_SIZE..(start + u64::from(length)).div_ceil(PAGE_SIZE))
            .map(|number| (place, number))
            .find(|page| {
                self.fetching.contains(page)
                    || starts_missing && !self.fetched.contains(page)
                    || eviction > 0.0 && self.rng.f64() < eviction
            });
        let Some(page) = missing else {
            return Ok(());
        };
        self.faults += 1;
        self.fetching.insert(page);
        Err(Fault::NotPresent)
    }

    /// Starts a fetch, if a page needs one and none is under way.
    pub(super) fn start_fetch(&mut self, now: Nanos) {
        if self.fetch_end.is_none() && !self.fetching.is_empty() {
            self.fetch_end = Some(now + 1 + self.rng.u64(..=self.paging.fetch_time));
        }
    }

    /// When the fetch that is under way ends.
    pub(super) fn deadline(&self) -> Option<Nanos> {
        self.fetch_end
    }

    /// Ends a fetch that is due. At times it leaves a page for the next.
    pub(super) fn end_fetch(&mut self, now: Nanos) -> bool {
        if self.fetch_end.take_if(|end| *end <= now).is_none() {
            return false;
        }
        let is_partial = self.fetching.len() > 1 && self.rng.bool();
        let left = is_partial.then(|| self.fetching.pop_first()).flatten();
        self.fetched.extend(std::mem::take(&mut self.fetching));
        self.fetching.extend(left);
        true
    }
}
