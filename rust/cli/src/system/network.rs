// SPDX-License-Identifier: GPL-2.0

//! Interfaces and routes of this network namespace, as iproute2 reports them.

use super::run;
use anyhow::{Context, Result};
use serde::{de::DeserializeOwned, de::IgnoredAny, Deserialize};
use serde_json::Value;
use std::net::IpAddr;

fn ip<T: DeserializeOwned>(arguments: &[&str]) -> Result<Vec<T>> {
    let output = run("ip", &[&["-json"], arguments].concat())?;
    serde_json::from_str(&output).context("cannot understand the output of ip")
}

#[derive(Deserialize)]
pub struct Interface {
    #[serde(rename = "ifname")]
    pub name: String,
    pub mtu: u32,
    flags: Vec<String>,
    #[serde(default)]
    linkinfo: Value,
    /// The interface below it or, for a veth, its other end.
    link: Option<String>,
    master: Option<String>,
}

impl Interface {
    pub fn all() -> Result<Vec<Self>> {
        ip(&["-details", "link", "show"])
    }

    pub fn is_veth(&self) -> bool {
        self.linkinfo["info_kind"] == "veth"
    }

    /// Whether it lies directly on `lower`, as a VLAN or a bond does.
    fn is_upper_of(&self, lower: &Self) -> bool {
        let is_child = self.link.as_ref() == Some(&lower.name) && !self.is_veth();
        let is_master = lower.master.as_ref() == Some(&self.name);
        is_child || (is_master && self.linkinfo["info_kind"] != "vrf")
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|found| found == flag)
    }
}

/// `netdev`, and then every interface above it. A plane carries the traffic of them all.
pub fn with_uppers<'a>(interfaces: &'a [Interface], netdev: &str) -> Vec<&'a str> {
    let mut found = Vec::from_iter(interfaces.iter().find(|it| it.name == netdev));
    while let Some(upper) = interfaces.iter().find(|upper| {
        found.iter().all(|it| it.name != upper.name) && found.iter().any(|it| upper.is_upper_of(it))
    }) {
        found.push(upper);
    }
    found.iter().map(|interface| &*interface.name).collect()
}

/// Tells whether there is a route to `destination` that leaves by `netdev`.
pub fn reaches(netdev: &str, destination: IpAddr) -> bool {
    // Without `fibmatch`, the kernel takes any IPv4 address that has no route for a neighbour.
    let question = [
        "route",
        "get",
        "fibmatch",
        &destination.to_string(),
        "oif",
        netdev,
    ];
    ip::<IgnoredAny>(&question).is_ok_and(|routes| !routes.is_empty())
}

/// The number of unicast routes that leave by any of `netdevs`, apart from link-local ones.
pub fn route_count(netdevs: &[&str]) -> Result<usize> {
    #[derive(Deserialize)]
    struct Hop {
        dev: Option<String>,
    }

    #[derive(Deserialize)]
    struct Route {
        dst: String,
        dev: Option<String>,
        #[serde(default)]
        nexthops: Vec<Hop>,
    }

    let routes = ip::<Route>(&["route", "show", "table", "all", "type", "unicast"])?;
    let leaves = |route: &&Route| {
        let mut used = route
            .nexthops
            .iter()
            .map(|hop| &hop.dev)
            .chain([&route.dev]);
        route.dst != "fe80::/64"
            && used.any(|found| netdevs.contains(&found.as_deref().unwrap_or_default()))
    };
    Ok(routes.iter().filter(leaves).count())
}
