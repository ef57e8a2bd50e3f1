// SPDX-License-Identifier: GPL-2.0

//! The results of one path's probes.

use crate::table::{duration, table, Line, Tone};
use serde::Serialize;
use std::{io, net::IpAddr, time::Duration};

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Lossy,
    Dead,
    /// The peer is there, and has another key.
    KeyMismatch,
    /// The plane has a route to none of the addresses, so it was not probed.
    NoRoute,
}

/// A plane, a pair of addresses and a source port.
#[derive(Default, Serialize)]
pub struct Path {
    pub plane: u64,
    pub netdev: String,
    pub source: Option<IpAddr>,
    pub address: Option<IpAddr>,
    pub source_port: Option<u16>,
    pub sent: u32,
    pub received: u32,
    /// The last error that a probe met, on this host or as ICMP reported it.
    error: Option<String>,
    #[serde(skip)]
    pub errno: Option<i32>,
    #[serde(skip)]
    pub has_mismatch: bool,
    rtt_min_us: Option<u64>,
    rtt_mean_us: Option<u64>,
    rtt_max_us: Option<u64>,
    #[serde(skip)]
    rtt_sum_us: u64,
}

impl Path {
    pub fn new(plane: u64, netdev: &str) -> Self {
        Self {
            plane,
            netdev: netdev.into(),
            ..Self::default()
        }
    }

    pub fn answered(&mut self, rtt: Duration) {
        let rtt = rtt.as_micros() as u64;
        self.received += 1;
        self.rtt_sum_us += rtt;
        self.rtt_mean_us = Some(self.rtt_sum_us / u64::from(self.received));
        self.rtt_min_us = Some(self.rtt_min_us.map_or(rtt, |least| least.min(rtt)));
        self.rtt_max_us = self.rtt_max_us.max(Some(rtt));
    }

    pub fn failed(&mut self, error: io::Error) {
        (self.error, self.errno) = (Some(error.to_string()), error.raw_os_error());
    }

    pub fn answers(&self) -> bool {
        self.received != 0
    }

    pub fn verdict(&self) -> Verdict {
        match self.received {
            _ if self.address.is_none() => Verdict::NoRoute,
            0 if self.has_mismatch => Verdict::KeyMismatch,
            0 => Verdict::Dead,
            received if received < self.sent => Verdict::Lossy,
            _ => Verdict::Ok,
        }
    }

    fn row(&self) -> (Tone, [String; 10]) {
        let (tone, verdict) = match self.verdict() {
            Verdict::Ok => (Tone::Plain, "ok"),
            Verdict::Lossy => (Tone::Warning, "LOSSY"),
            Verdict::Dead => (Tone::Alarm, "DEAD"),
            Verdict::KeyMismatch => (Tone::Alarm, "KEY MISMATCH"),
            Verdict::NoRoute => (Tone::Alarm, "NO ROUTE"),
        };
        let rtt = |rtt: Option<u64>| rtt.map_or("-".into(), |rtt| duration(rtt as f64));
        let address = |address: Option<IpAddr>| address.map_or("-".into(), |it| it.to_string());
        let cells = [
            self.plane.to_string(),
            self.netdev.clone(),
            address(self.source),
            address(self.address),
            self.source_port.map_or("-".into(), |port| port.to_string()),
            format!("{}/{}", self.received, self.sent),
            rtt(self.rtt_min_us),
            rtt(self.rtt_mean_us),
            rtt(self.rtt_max_us),
            self.error
                .as_ref()
                .map_or(verdict.into(), |error| format!("{verdict}: {error}")),
        ];
        (tone, cells)
    }
}

pub fn render(paths: &[Path]) -> Vec<Line> {
    let headings = [
        ">PLANE", "NETDEV", "SOURCE", "ADDRESS", ">PORT", ">REPLIES", ">MIN", ">MEAN", ">MAX",
        "PATH",
    ];
    let mut lines = table(headings, paths.iter().map(Path::row));
    let answering = paths.iter().filter(|path| path.answers()).count();
    lines.push(Line::new(
        Tone::Plain,
        format!("{answering} of {} paths answer", paths.len()),
    ));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_and_the_times_follow_the_replies() {
        let mut path = Path::new(0, "eth0");
        assert_eq!(path.verdict(), Verdict::NoRoute);
        (path.address, path.sent) = (Some([10, 0, 0, 2].into()), 2);
        assert_eq!(path.verdict(), Verdict::Dead);
        path.answered(Duration::from_micros(300));
        assert_eq!(path.verdict(), Verdict::Lossy);
        path.answered(Duration::from_micros(100));
        assert_eq!(path.verdict(), Verdict::Ok);
        let times = [path.rtt_min_us, path.rtt_mean_us, path.rtt_max_us];
        assert_eq!(times, [100, 200, 300].map(Some));
    }
}
