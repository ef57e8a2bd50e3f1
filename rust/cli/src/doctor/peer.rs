// SPDX-License-Identifier: GPL-2.0

//! The check of the way to a peer, by echo requests.

use super::{encryption::COMPARE, error, ok, warning, Outcome};
use crate::{
    ping::{payload_for_mtu, udp_port, Path, Prober, Route, Schedule},
    system::{configfs::Plane, rdma::Link},
};
use anyhow::Result;
use metaroce_transport::{framing::overhead, settings::Protocols, Settings};
use std::{collections::BTreeMap, net::IpAddr, time::Duration};

const SCHEDULE: Schedule = Schedule {
    count: 3,
    ports: 4,
    first_port: None,
    interval: Duration::from_millis(50),
    timeout: Duration::from_secs(1),
};

const LEAST_MTU: u16 = 256;

/// What the probes of one route have shown.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Reach {
    /// Packets of the port's MTU get there and back.
    Full,
    /// They do not fit. This is the largest path MTU that does, if it is known.
    Small(Option<u16>),
    /// The host says that nothing has the port.
    Refused,
    Silent,
    /// The peer has another key.
    Mismatch,
    /// This host has no key for it.
    NoKey,
    /// Encrypted probes cannot be sent without privilege.
    Unsent,
    /// No error came, and replies cannot be seen without privilege.
    Unseen,
    /// Probes do not take source routes.
    SourceRouted,
    /// The peer will be sent RoCEv2, which has no echo.
    RoceV2,
}

impl Reach {
    /// What the errors on some paths show, or else `otherwise`.
    fn from_errors(paths: &[Path], otherwise: Self) -> Self {
        let reach = |path: &Path| match path.errno {
            _ if path.has_mismatch => Some(Self::Mismatch),
            Some(libc::ECONNREFUSED) => Some(Self::Refused),
            Some(libc::EMSGSIZE) => Some(Self::Small(None)),
            Some(libc::ENOKEY | libc::EXDEV) => Some(Self::NoKey),
            _ => None,
        };
        paths.iter().find_map(reach).unwrap_or(otherwise)
    }

    fn outcome(self, peer: IpAddr, settings: &Settings, mtu: u16) -> Outcome {
        let (port, is_encrypted) = (udp_port(settings), settings.is_encrypted());
        let link_mtu = u32::from(mtu) + overhead(false, is_encrypted);
        match self {
            Self::Full => ok(format!("{peer} answers packets of {mtu} bytes")),
            Self::Small(fits) => error(
                match fits {
                    Some(fits) => format!("the path to {peer} carries packets of only {fits} bytes, not {mtu}"),
                    None => format!("the path to {peer} does not carry packets of {mtu} bytes"),
                },
                format!("give the peer and every switch an MTU of {link_mtu}, or lower this host's to theirs"),
            ),
            Self::Mismatch => error(format!("key mismatch: {peer} answers under another key"), COMPARE),
            Self::NoKey => error(
                format!("there is no key for {peer}, or it is another tenant's"),
                "load one with `metaroce key load`, and check the prefixes of the profiles that have keys",
            ),
            Self::Unsent => warning(
                format!("{peer} was not probed, because only root can send encrypted probes"),
                "run this with sudo",
            ),
            Self::Refused if is_encrypted => error(
                format!("{peer} has no device with encryption on: UDP port {port} is closed"),
                "on the peer, load the key and then: sudo metaroce set mr0 encryption=psp",
            ),
            Self::Refused => error(
                format!("{peer} has no MetaRoCE device on UDP port {port}; RoCEv2, such as rxe, needs protocol=auto"),
                "set that here, or on the peer: sudo rdma link add mr0 type metaroce netdev INTERFACE",
            ),
            Self::Silent => error(
                format!("{peer} does not answer on UDP port {port}"),
                "run `metaroce doctor --peer` there too, let the port through both firewalls, and encrypt at both ends or at neither",
            ),
            Self::Unseen => warning(
                format!("no error came from {peer}, but only root can see whether it answers"),
                "run this with sudo",
            ),
            Self::SourceRouted => warning(
                format!("{peer} was not probed, because probes do not take source routes"),
                "try it with ibv_rc_pingpong",
            ),
            Self::RoceV2 => warning(
                format!("{peer} will be sent RoCEv2, which cannot be probed"),
                "try it with ibv_rc_pingpong",
            ),
        }
    }
}

/// How far each of `routes` reaches. They all lead to `peer`.
fn probe(mut prober: Prober, routes: &mut [Route], peer: IpAddr, mtu: u16) -> Result<Vec<Reach>> {
    if prober.listen(peer.is_ipv4()).is_err() {
        if prober.is_encrypted() {
            return Ok(vec![Reach::Unsent; routes.len()]);
        }
        let results = prober.probe(routes, payload_for_mtu(mtu))?;
        let reach = |paths: &Vec<Path>| Reach::from_errors(paths, Reach::Unseen);
        return Ok(results.iter().map(reach).collect());
    }
    let reach = |paths: &Vec<Path>| match paths.iter().any(Path::answers) {
        true => Reach::Small(None),
        false => Reach::from_errors(paths, Reach::Silent),
    };
    let mut reaches = Vec::from_iter(prober.survey(routes, 0)?.iter().map(reach));
    for size in (LEAST_MTU.ilog2()..=mtu.ilog2())
        .rev()
        .map(|bits| 1 << bits)
    {
        let (open, routes): (Vec<_>, Vec<_>) = (reaches.iter_mut().zip(routes.iter().cloned()))
            .filter(|(reach, _)| **reach == Reach::Small(None))
            .unzip();
        let results = prober.probe(&routes, payload_for_mtu(size))?;
        for (reach, paths) in open.into_iter().zip(results) {
            if paths.iter().any(Path::answers) {
                *reach = match size == mtu {
                    true => Reach::Full,
                    false => Reach::Small(Some(size)),
                };
            }
        }
    }
    Ok(reaches)
}

/// The outcomes of each plane that is up and has a route to any of `peers`. `mtu` is the port's.
pub fn examine(
    link: &Link,
    planes: &[Plane],
    settings: &Settings,
    mtu: u16,
    peers: &[IpAddr],
) -> Result<BTreeMap<u64, Vec<Outcome>>> {
    let up = Vec::from_iter(planes.iter().filter(|plane| plane.up).cloned());
    let mut results = Vec::new();
    for &peer in peers {
        let mut routes = Route::find(link, &up, &[peer], None)?;
        let protocols = settings.protocols();
        let mut reaches = match settings.source_routes {
            _ if protocols == Protocols::RoceV2 => vec![Reach::RoceV2; routes.len()],
            0 => probe(
                Prober::new((&link.name, settings), planes, SCHEDULE),
                &mut routes,
                peer,
                mtu,
            )?,
            _ => vec![Reach::SourceRouted; routes.len()],
        };
        if protocols == Protocols::Auto
            && !settings.is_encrypted()
            && reaches.contains(&Reach::Refused)
        {
            reaches.fill(Reach::RoceV2);
        }
        results.extend(routes.into_iter().zip(reaches));
    }

    // With an address for each plane, a default route may lead a plane to the others' in vain.
    let answered = || {
        results
            .iter()
            .filter(|(_, reach)| matches!(reach, Reach::Full | Reach::Small(_)))
    };
    let is_expected = |route: &Route| {
        answered().any(|(other, _)| other.plane == route.plane)
            && answered().any(|(other, _)| other.address == route.address)
    };
    let mut outcomes = BTreeMap::<_, Vec<_>>::new();
    for (route, reach) in &results {
        if *reach != Reach::Silent || !is_expected(route) {
            let outcome = reach.outcome(route.address, settings, mtu);
            outcomes.entry(route.plane).or_default().push(outcome);
        }
    }
    Ok(outcomes)
}
