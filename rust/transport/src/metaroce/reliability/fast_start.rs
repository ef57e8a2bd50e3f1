// SPDX-License-Identifier: GPL-2.0

//! The order in which fast start fills the flows (6.1.3).

/// The shape of a fast start.
pub(crate) struct FastStart {
    pub(crate) flows: u32,
    pub(crate) paths: u32,
    pub(crate) burst: u32,
}

impl FastStart {
    /// The flow for the packet that follows `sent` others, and how many it takes in a row.
    ///
    /// One flow of each path fills in turn up to the burst, then the next set; at last all flows
    /// take one packet each (figures 6.2 and 6.3).
    pub(crate) fn next(&self, sent: u32) -> Option<(u16, u32)> {
        let paths = self.paths.min(self.flows).max(1);
        let (flow, packets) = match sent.checked_sub(self.flows.saturating_mul(self.burst)) {
            Some(later) => (later, 1),
            None if paths == 1 => (
                sent.checked_div(self.burst)?,
                self.burst.saturating_sub(sent.checked_rem(self.burst)?),
            ),
            None => {
                let set = sent.checked_div(paths.saturating_mul(self.burst))?;
                let first = set.saturating_mul(paths);
                (first.saturating_add(sent.checked_rem(paths)?), 1)
            }
        };
        Some((flow.checked_rem(self.flows)? as u16, packets))
    }
}
