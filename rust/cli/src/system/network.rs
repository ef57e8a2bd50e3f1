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
}

impl Interface {
    pub fn all() -> Result<Vec<Self>> {
        ip(&["-details", "link", "show"])
    }

    pub fn is_veth(&self) -> bool {
        self.linkinfo["info_kind"] == "veth"
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|found| found == flag)
    }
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

/// The number of unicast routes that leave by `netdev`, apart from the link-local one.
pub fn route_count(netdev: &str) -> Result<usize> {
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
        let mut netdevs = route
            .nexthops
            .iter()
            .map(|hop| &hop.dev)
            .chain([&route.dev]);
        route.dst != "fe80::/64" && netdevs.any(|found| found.as_deref() == Some(netdev))
    };
    Ok(routes.iter().filter(leaves).count())
}
