// SPDX-License-Identifier: GPL-2.0

//! Sends echo requests along routes, and matches the replies to them.

use super::{
    device::{DeviceEcho, POLL},
    echo::{self, Listener, Sender},
    path::Path,
    route::Route,
};
use crate::system::configfs::Plane;
use anyhow::{Context, Result};
use metaroce_transport::{framing::FIRST_SOURCE_PORT, settings::PSP_PORT, Settings};
use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    thread::sleep,
    time::{Duration, Instant},
};

/// Between any two probes. A device rate-limits its stateless replies.
const LEAST_GAP: Duration = Duration::from_millis(2);

/// The search for a source: the most probes on a path, ports for a source, and sources at once.
const SEARCH_COUNT: u32 = 3;
const SEARCH_PORTS: u16 = 4;
const SEARCH_SOURCES: usize = 128;

/// How a route is probed.
#[derive(Clone, Copy)]
pub struct Schedule {
    /// Probes from each source port.
    pub count: u32,
    pub ports: u16,
    pub first_port: Option<u16>,
    /// Between the probes of a path.
    pub interval: Duration,
    /// For the last replies.
    pub timeout: Duration,
}

pub struct Prober {
    schedule: Schedule,
    udp_port: u16,
    traffic_class: u32,
    /// One bit for each plane that may carry data.
    ready: u16,
    /// The device, if it encrypts.
    encrypting: Option<String>,
    replies: Replies,
}

/// Where the replies are seen.
enum Replies {
    Nowhere,
    Socket(Listener),
    /// It sends the requests too.
    Device(DeviceEcho),
}

/// The UDP port that a device with these `settings` sends to.
pub fn udp_port(settings: &Settings) -> u16 {
    match settings.is_encrypted() {
        true => PSP_PORT,
        false => settings.udp_port as u16,
    }
}

/// The probes of some paths, all of one size.
struct Run {
    /// Tells its replies from those to any other run.
    number: u32,
    packet_size: usize,
    paths: Vec<(Sender, Path)>,
    /// The path and the time of each probe that has not been answered, by id.
    outstanding: HashMap<u16, (usize, Instant)>,
    start: Instant,
    /// The addresses and ports of the paths on which the peer has used another key.
    mismatches: HashSet<SocketAddr>,
}

impl Run {
    fn answered(&mut self, id: u16, time: Instant) {
        if let Some((index, sent)) = self.outstanding.remove(&id) {
            self.paths[index]
                .1
                .answered(time.saturating_duration_since(sent));
        }
    }
}

fn any_answers(paths: &[Path]) -> bool {
    paths.iter().any(Path::answers)
}

impl Prober {
    /// Until it [listens](Self::listen), it learns only of errors.
    pub fn new(
        (device, settings): (&str, &Settings),
        planes: &[Plane],
        schedule: Schedule,
    ) -> Self {
        let ready = planes.iter().filter(|plane| plane.is_ready());
        Self {
            schedule,
            udp_port: udp_port(settings),
            traffic_class: settings.data_dscp << 2,
            ready: ready.map(|plane| 1 << plane.index).sum(),
            encrypting: settings.is_encrypted().then(|| device.into()),
            replies: Replies::Nowhere,
        }
    }

    pub fn is_encrypted(&self) -> bool {
        self.encrypting.is_some()
    }

    /// Takes the replies that come over one version of IP. It needs `CAP_NET_RAW`, or with
    /// encryption root.
    pub fn listen(&mut self, ipv4: bool) -> Result<()> {
        self.replies = match &self.encrypting {
            Some(device) => Replies::Device(DeviceEcho::open(device)?),
            None => Replies::Socket(Listener::open(ipv4).context("cannot open a raw socket")?),
        };
        Ok(())
    }

    /// Returns the paths of each route, as requests with `size` bytes of payload find them.
    pub fn probe(&mut self, routes: &[Route], size: u16) -> Result<Vec<Vec<Path>>> {
        self.run(routes, size, self.schedule)
    }

    /// The same, but a route that gets no answer changes to a source that does, if it has one.
    pub fn survey(&mut self, routes: &mut [Route], size: u16) -> Result<Vec<Vec<Path>>> {
        let mut results = self.probe(routes, size)?;
        let mut trials = Vec::new();
        for (index, (route, paths)) in routes.iter().zip(&results).enumerate() {
            let others = route.other_sources.iter().filter(|_| !any_answers(paths));
            trials.extend(others.map(|source| (index, route.with_source(source))));
        }
        let brief = Schedule {
            count: self.schedule.count.min(SEARCH_COUNT),
            ports: self.schedule.ports.min(SEARCH_PORTS),
            ..self.schedule
        };
        let mut changed = Vec::new();
        for trials in trials.chunks(SEARCH_SOURCES) {
            let tried = Vec::from_iter(trials.iter().map(|(_, route)| route.clone()));
            for ((index, route), paths) in trials.iter().zip(self.run(&tried, 0, brief)?) {
                if any_answers(&paths) && !changed.contains(index) {
                    routes[*index] = route.clone();
                    changed.push(*index);
                }
            }
        }
        let again = Vec::from_iter(changed.iter().map(|&index| routes[index].clone()));
        for (index, paths) in changed.into_iter().zip(self.probe(&again, size)?) {
            results[index] = paths;
        }
        Ok(results)
    }

    fn open(&self, routes: &[Route], schedule: Schedule) -> Result<Vec<(Sender, Path)>> {
        let first = (schedule.first_port).unwrap_or_else(|| fastrand::u16(FIRST_SOURCE_PORT..));
        let mut paths = Vec::new();
        for Route {
            plane,
            address,
            source,
            ..
        } in routes
        {
            let destination = SocketAddr::new(*address, self.udp_port);
            let mut ports = (first..=u16::MAX).chain(FIRST_SOURCE_PORT..first);
            for _ in 0..schedule.ports {
                let sender = Sender::open(source, destination, &mut ports, self.traffic_class)
                    .with_context(|| format!("cannot send by {}", source.netdev))?;
                let mut path = Path::new(*plane, &source.netdev);
                (path.source, path.address) = (Some(source.address), Some(*address));
                path.source_port = Some(sender.port);
                paths.push((sender, path));
            }
        }
        Ok(paths)
    }

    fn run(&mut self, routes: &[Route], size: u16, schedule: Schedule) -> Result<Vec<Vec<Path>>> {
        let mut run = Run {
            number: fastrand::u32(..),
            packet_size: echo::request(0, 0, self.ready, size).len(),
            paths: self.open(routes, schedule)?,
            outstanding: HashMap::new(),
            start: Instant::now(),
            mismatches: HashSet::new(),
        };
        let count = run.paths.len();
        let gap = (schedule.interval / count.max(1) as u32).max(LEAST_GAP);
        let mut next = Instant::now();
        let turns = (0..schedule.count)
            .take_while(|_| count != 0)
            .flat_map(|_| 0..count);
        for (index, id) in turns.zip((0..=u16::MAX).cycle()) {
            while self.receive(&mut run, next)? {}
            let request = echo::request(run.number, id, self.ready, size);
            let (sender, path) = &mut run.paths[index];
            sender
                .take_error()
                .into_iter()
                .for_each(|it| path.failed(it));
            let now = Instant::now();
            path.sent += 1;
            let sent = match &self.replies {
                Replies::Device(echo) => {
                    (sender.connect()).and_then(|ends| echo.send(ends, (run.number, id), size))
                }
                _ => sender.send(&request),
            };
            match sent {
                Ok(()) => drop(run.outstanding.insert(id, (index, now))),
                Err(error) => path.failed(error),
            }
            next = now + gap;
        }
        let deadline = Instant::now() + schedule.timeout;
        while !run.outstanding.is_empty() && self.receive(&mut run, deadline)? {}

        let mut paths = run.paths.into_iter().map(|(sender, mut path)| {
            sender
                .take_error()
                .into_iter()
                .for_each(|it| path.failed(it));
            let end = path.address.map(|it| SocketAddr::new(it, sender.port));
            path.has_mismatch = end.is_some_and(|end| run.mismatches.contains(&end));
            path
        });
        let of_route = |_| paths.by_ref().take(schedule.ports.into()).collect();
        Ok(routes.iter().map(of_route).collect())
    }

    /// Takes some replies, if they come before `deadline`. Returns whether there is time left.
    fn receive(&mut self, run: &mut Run, deadline: Instant) -> Result<bool> {
        let timeout = deadline.saturating_duration_since(Instant::now());
        match &mut self.replies {
            Replies::Nowhere => sleep(timeout),
            Replies::Socket(listener) => {
                let datagram = listener.receive(timeout)?;
                let (now, number) = (Instant::now(), run.number);
                let packets = datagram.chunks(run.packet_size);
                for id in packets.filter_map(|it| echo::reply_id(number, it)) {
                    run.answered(id, now);
                }
            }
            Replies::Device(echo) => {
                sleep(timeout.min(POLL));
                for (id, time) in echo.replies(run.number)? {
                    run.answered(id, time);
                }
                run.mismatches.extend(echo.mismatches(run.start)?);
            }
        }
        Ok(Instant::now() < deadline)
    }
}
