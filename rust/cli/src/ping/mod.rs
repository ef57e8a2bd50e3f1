// SPDX-License-Identifier: GPL-2.0

//! `ping`.

mod echo;
mod path;

use crate::{
    config::Layout,
    report,
    system::{
        configfs::{Configfs, Plane},
        network,
        rdma::Link,
    },
    table,
};
use anyhow::{bail, ensure, Context, Result};
use clap::value_parser;
use echo::{Listener, Sender};
use metaroce_transport::{framing::FIRST_SOURCE_PORT, Settings};
use path::{Path, Verdict};
use serde::Serialize;
use serde_json::json;
use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    time::{Duration, Instant},
};

/// Between any two probes. A device rate-limits its stateless replies.
const LEAST_GAP: Duration = Duration::from_millis(2);

/// Find out which paths to a peer work
///
/// Sends MetaRoCE echo requests by each plane that has a route to an ADDRESS, from several source
/// ports, which a multipath network spreads over its routes. The peer's device answers them. It
/// fails if a path never answers, or if a plane has no route. It needs CAP_NET_RAW.
#[derive(clap::Args)]
pub struct Ping {
    /// The peer: a name or an address, or one address for each plane
    #[arg(value_name = "ADDRESS", required = true)]
    addresses: Vec<String>,
    /// Probes on each path
    #[arg(short, long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    count: u32,
    /// The device to send from [default: the first that has a route]
    #[arg(short, long)]
    device: Option<String>,
    /// Source ports to try on each plane
    #[arg(short, long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=256))]
    ports: u16,
    /// The first source port [default: a random one]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    source_port: Option<u16>,
    /// Bytes of payload
    #[arg(short, long, value_name = "BYTES", default_value_t = 0, value_parser = value_parser!(u16).range(..=8192))]
    size: u16,
    /// Seconds between the probes of a path
    #[arg(short, long, value_name = "SECONDS", default_value = "0.2", value_parser = crate::seconds)]
    interval: Duration,
    /// Seconds to wait for the last replies
    #[arg(short = 'W', long, value_name = "SECONDS", default_value = "1", value_parser = crate::seconds)]
    timeout: Duration,
}

/// A plane, and the addresses that it has a route to.
type Reach = (Plane, Vec<IpAddr>);

/// How the path at `path` is probed.
struct Prober {
    path: usize,
    sender: Sender,
    destination: SocketAddr,
}

/// The probes that have not been answered.
struct Outstanding {
    listener: Listener,
    run: u32,
    packet_size: usize,
    /// The path and the time of each, by id.
    probes: HashMap<u16, (usize, Instant)>,
}

impl Outstanding {
    /// Takes one datagram, if it comes before `deadline`. Returns whether there is time left.
    fn receive(&mut self, paths: &mut [Path], deadline: Instant) -> Result<bool> {
        let datagram = self
            .listener
            .receive(deadline.saturating_duration_since(Instant::now()))?;
        let now = Instant::now();
        let ids = datagram
            .chunks(self.packet_size)
            .filter_map(|it| echo::reply_id(self.run, it));
        for (path, sent) in ids.filter_map(|id| self.probes.remove(&id)) {
            paths[path].answered(now - sent);
        }
        Ok(now < deadline)
    }
}

fn resolve(name: &str) -> Result<IpAddr> {
    let mut found = (name, 0)
        .to_socket_addrs()
        .with_context(|| format!("cannot find {name}"))?;
    let address = found
        .next()
        .with_context(|| format!("{name} has no address"))?
        .ip();
    ensure!(
        !address.is_multicast() && !address.is_unspecified(),
        "{name} is not one host"
    );
    Ok(address.to_canonical())
}

impl Ping {
    /// The device to use, and what each of its planes reaches.
    fn choose(&self, configfs: &Configfs, addresses: &[IpAddr]) -> Result<(String, Vec<Reach>)> {
        let mut links = Link::select(self.device.as_deref())?;
        links.retain(|link| link.local);
        ensure!(
            !links.is_empty(),
            "there is no such metaroce device in this network namespace"
        );
        for link in links {
            let reach = |plane: Plane| {
                let mut reached = addresses.to_vec();
                reached.retain(|&address| network::reaches(&plane.netdev, address));
                (plane, reached)
            };
            let planes: Vec<_> = configfs
                .planes(&link.name)?
                .into_iter()
                .map(reach)
                .collect();
            if planes.iter().any(|(_, reached)| !reached.is_empty()) {
                return Ok((link.name, planes));
            }
        }
        bail!("no plane has a route to {}", self.addresses.join(" or "))
    }

    fn open(&self, planes: &[Reach], settings: &Settings) -> Result<(Vec<Path>, Vec<Prober>)> {
        let first = self
            .source_port
            .unwrap_or_else(|| fastrand::u16(FIRST_SOURCE_PORT..));
        let (mut paths, mut probers) = (Vec::new(), Vec::new());
        for (plane, addresses) in planes {
            if addresses.is_empty() {
                paths.push(Path::new(plane.index, &plane.netdev));
            }
            let mut ports = (first..=u16::MAX).chain(FIRST_SOURCE_PORT..first);
            for &address in addresses {
                let destination = SocketAddr::new(address, settings.udp_port as u16);
                for _ in 0..self.ports {
                    let class = settings.data_dscp << 2;
                    let sender = Sender::open(&plane.netdev, destination, &mut ports, class)
                        .with_context(|| format!("cannot send by {}", plane.netdev))?;
                    let mut path = Path::new(plane.index, &plane.netdev);
                    (path.address, path.source_port) = (Some(address), Some(sender.port));
                    probers.push(Prober {
                        path: paths.len(),
                        sender,
                        destination,
                    });
                    paths.push(path);
                }
            }
        }
        Ok((paths, probers))
    }

    fn probe(&self, paths: &mut [Path], probers: &[Prober], ipv4: bool, ready: u16) -> Result<()> {
        let run = fastrand::u32(..);
        let mut outstanding = Outstanding {
            listener: Listener::open(ipv4).context("cannot open a raw socket")?,
            run,
            packet_size: echo::request(run, 0, ready, self.size).len(),
            probes: HashMap::new(),
        };
        let gap = (self.interval / probers.len() as u32).max(LEAST_GAP);
        let mut next = Instant::now();
        for (prober, id) in (0..self.count)
            .flat_map(|_| probers)
            .zip((0..=u16::MAX).cycle())
        {
            while outstanding.receive(paths, next)? {}
            let request = echo::request(run, id, ready, self.size);
            let now = Instant::now();
            paths[prober.path].sent += 1;
            match prober.sender.send(&request, prober.destination) {
                Ok(()) => drop(outstanding.probes.insert(id, (prober.path, now))),
                Err(error) => paths[prober.path].error = Some(error.to_string()),
            }
            next = now + gap;
        }
        let deadline = Instant::now() + self.timeout;
        while !outstanding.probes.is_empty() && outstanding.receive(paths, deadline)? {}
        Ok(())
    }

    pub fn run(self, json: bool) -> Result<bool> {
        #[derive(Serialize)]
        struct Judged<'a> {
            #[serde(flatten)]
            path: &'a Path,
            verdict: Verdict,
        }

        let addresses: Vec<_> = self
            .addresses
            .iter()
            .map(|name| resolve(name))
            .collect::<Result<_>>()?;
        let ipv4 = addresses.iter().all(IpAddr::is_ipv4);
        ensure!(
            ipv4 || addresses.iter().all(IpAddr::is_ipv6),
            "ping IPv4 and IPv6 separately"
        );
        let configfs = Configfs::open()?;
        let (device, planes) = self.choose(&configfs, &addresses)?;
        let ready = planes.iter().filter(|(plane, _)| plane.is_ready());
        let ready = ready.map(|(plane, _)| 1 << plane.index).sum();

        let (mut paths, probers) =
            self.open(&planes, &Layout::read(&configfs, &device)?.settings)?;
        self.probe(&mut paths, &probers, ipv4, ready)?;
        if json {
            let paths = paths.iter().map(|path| Judged {
                path,
                verdict: path.verdict(),
            });
            report(&json!({"device": device, "paths": paths.collect::<Vec<_>>()}))?;
        } else {
            table::print(&path::render(&paths))?;
        }
        Ok(paths.iter().all(|path| path.received != 0))
    }
}
