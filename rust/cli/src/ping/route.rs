// SPDX-License-Identifier: GPL-2.0

//! The ways by which each plane might reach an address.

use crate::system::{
    configfs::Plane,
    network::{self, Interface},
    rdma::Link,
};
use anyhow::Result;
use socket2::{Domain, Socket, Type};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// Where probes come from.
#[derive(Clone, PartialEq)]
pub struct Source {
    /// The plane's interface, or one above it.
    pub netdev: String,
    pub address: IpAddr,
}

/// A plane that has a route to an address.
#[derive(Clone)]
pub struct Route {
    pub plane: u64,
    pub address: IpAddr,
    pub source: Source,
    /// A program may send from any GID on any plane, and only trying shows which of them the
    /// network and the peer can answer.
    pub(super) other_sources: Vec<Source>,
}

/// The source that the kernel gives a packet to `destination`, if it would send one. `wanted` may
/// be the unspecified address.
fn source_address(netdev: Option<&str>, wanted: IpAddr, destination: IpAddr) -> Option<IpAddr> {
    let destination = SocketAddr::new(destination, 1);
    let socket = Socket::new(Domain::for_address(destination), Type::DGRAM, None).ok()?;
    socket.bind_device(netdev.map(str::as_bytes)).ok()?;
    socket.bind(&SocketAddr::new(wanted, 0).into()).ok()?;
    socket.connect(&destination.into()).ok()?;
    Some(socket.local_addr().ok()?.as_socket()?.ip())
}

fn same_scope(a: IpAddr, b: IpAddr) -> bool {
    match (a, b) {
        (IpAddr::V6(a), IpAddr::V6(b)) => a.is_unicast_link_local() == b.is_unicast_link_local(),
        _ => a.is_ipv4() == b.is_ipv4(),
    }
}

/// The sources for `destination` by any of `netdevs`, the likeliest first: the GID that rdma_cm
/// would take, the kernel's choice for each interface, and the other GIDs.
fn sources(netdevs: &[&str], gids: &[IpAddr], destination: IpAddr) -> Vec<Source> {
    let any = match destination {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let usual = source_address(None, any, destination).filter(|it| gids.contains(it));
    let gids = gids
        .iter()
        .copied()
        .filter(|&gid| same_scope(gid, destination));
    let mut sources = Vec::new();
    for wanted in usual.into_iter().chain([any]).chain(gids) {
        for source in netdevs
            .iter()
            .filter_map(|it| Source::new(it, wanted, destination))
        {
            if !sources.contains(&source) {
                sources.push(source);
            }
        }
    }
    if sources.is_empty() {
        // Its probes will fail, and say why.
        sources.extend(netdevs.first().map(|&netdev| Source {
            netdev: netdev.into(),
            address: any,
        }));
    }
    sources
}

impl Source {
    fn new(netdev: &str, wanted: IpAddr, destination: IpAddr) -> Option<Self> {
        Some(Self {
            netdev: netdev.into(),
            address: source_address(Some(netdev), wanted, destination)?,
        })
    }
}

impl Route {
    /// The routes of `planes` to `addresses`, from `only_source` if there is one.
    pub fn find(
        link: &Link,
        planes: &[Plane],
        addresses: &[IpAddr],
        only_source: Option<IpAddr>,
    ) -> Result<Vec<Self>> {
        let interfaces = Interface::all()?;
        let gids = Vec::from_iter(link.gids()?.iter().map(|(_, gid)| gid.to_canonical()));
        let mut routes = Vec::new();
        for plane in planes {
            for &address in addresses {
                let mut netdevs = network::with_uppers(&interfaces, &plane.netdev);
                netdevs.retain(|netdev| network::reaches(netdev, address));
                let mut sources = match only_source {
                    Some(only) => (netdevs.iter())
                        .filter_map(|netdev| Source::new(netdev, only, address))
                        .collect(),
                    None => sources(&netdevs, &gids, address),
                };
                if !sources.is_empty() {
                    routes.push(Self {
                        plane: plane.index,
                        address,
                        source: sources.remove(0),
                        other_sources: sources,
                    });
                }
            }
        }
        Ok(routes)
    }

    /// The same route from `source` alone.
    pub(super) fn with_source(&self, source: &Source) -> Self {
        Self {
            source: source.clone(),
            other_sources: Vec::new(),
            ..*self
        }
    }
}
