// SPDX-License-Identifier: GPL-2.0

//! `ping`.

mod device;
mod echo;
mod path;
mod probe;
mod route;

pub use echo::payload_for_mtu;
pub use path::Path;
pub use probe::{udp_port, Prober, Schedule};
pub use route::Route;

use crate::{
    config::Layout,
    key::Encryption,
    report,
    system::{
        configfs::{Configfs, Plane},
        rdma::Link,
    },
    table, Usage,
};
use anyhow::{bail, ensure, Context, Result};
use clap::value_parser;
use metaroce_transport::settings::Protocols;
use path::Verdict;
use serde::Serialize;
use serde_json::json;
use std::{
    net::{IpAddr, ToSocketAddrs},
    time::Duration,
};

/// Find out which paths to a peer work
///
/// Sends MetaRoCE echo requests by each plane that has a route to an ADDRESS, from several source
/// ports, which a multipath network spreads over its routes. The peer's device answers them. If a
/// plane gets no answer, the device's other addresses are tried as the source. It fails if a path
/// never answers, or if a plane has no route. It needs CAP_NET_RAW. With encryption it needs root,
/// and tells a peer that has another key from a dead path.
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
    /// The source address on every plane [default: one that gets answers]
    #[arg(short = 'S', long, value_name = "ADDRESS")]
    source: Option<IpAddr>,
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

fn resolve(name: &str) -> Result<IpAddr> {
    let mut found = (name, 0)
        .to_socket_addrs()
        .with_context(|| format!("cannot find {name}"))?;
    let address = found
        .next()
        .with_context(|| format!("{name} has no address"))?;
    Ok(address.ip().to_canonical())
}

/// Checks that `addresses` are of single hosts, and of one version of IP.
pub fn check_addresses(addresses: &[IpAddr]) -> Result<()> {
    for address in addresses {
        ensure!(
            !address.is_multicast() && !address.is_unspecified(),
            "{address} is not one host"
        );
    }
    ensure!(
        addresses.iter().all(IpAddr::is_ipv4) || addresses.iter().all(IpAddr::is_ipv6),
        "ping IPv4 and IPv6 separately"
    );
    Ok(())
}

impl Ping {
    /// The device to use, with its planes and their routes.
    fn choose(
        &self,
        configfs: &Configfs,
        addresses: &[IpAddr],
    ) -> Result<(String, Vec<Plane>, Vec<Route>)> {
        let mut links = Link::select(self.device.as_deref())?;
        links.retain(|link| link.local);
        ensure!(
            !links.is_empty(),
            "there is no such metaroce device in this network namespace"
        );
        for link in links {
            let planes = configfs.planes(&link.name)?;
            let routes = Route::find(&link, &planes, addresses, self.source)?;
            if !routes.is_empty() {
                return Ok((link.name, planes, routes));
            }
        }
        let from = self
            .source
            .map(|source| format!(" from {source}"))
            .unwrap_or_default();
        bail!(
            "no plane has a route{from} to {}",
            self.addresses.join(" or ")
        )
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
        check_addresses(&[&addresses[..], self.source.as_slice()].concat()).map_err(Usage)?;
        let configfs = Configfs::open()?;
        let (device, planes, mut routes) = self.choose(&configfs, &addresses)?;
        let settings = Layout::read(&configfs, &device)?.settings;
        if let Some(complaint) = Encryption::read(&configfs, &device)?.complaint() {
            bail!(complaint);
        }
        ensure!(
            settings.protocols() != Protocols::RoceV2,
            "{device} has protocol=rocev2, and RoCEv2 has no echo"
        );
        let schedule = Schedule {
            count: self.count,
            ports: self.ports,
            first_port: self.source_port,
            interval: self.interval,
            timeout: self.timeout,
        };
        let mut prober = Prober::new((&device, &settings), &planes, schedule);
        let ipv4 = addresses.iter().all(IpAddr::is_ipv4);
        prober.listen(ipv4)?;

        let mut paths =
            Vec::from_iter(prober.survey(&mut routes, self.size)?.into_iter().flatten());
        let unrouted = planes
            .iter()
            .filter(|plane| routes.iter().all(|it| it.plane != plane.index));
        paths.extend(unrouted.map(|plane| Path::new(plane.index, &plane.netdev)));
        paths.sort_by_key(|path| path.plane);
        if json {
            let paths = paths.iter().map(|path| Judged {
                path,
                verdict: path.verdict(),
            });
            report(&json!({"device": device, "paths": paths.collect::<Vec<_>>()}))?;
        } else {
            table::print(&path::render(&paths))?;
        }
        Ok(paths.iter().all(Path::answers))
    }
}
