// SPDX-License-Identifier: GPL-2.0

//! The checks of a device and of its planes.

use super::{encryption, error, ok, peer, warning, Findings, Outcome};
use crate::{
    config::Layout,
    key::Encryption,
    system::{
        configfs::{Configfs, Plane},
        network::{self, Interface},
        rdma::{ForeignPort, Link},
        run,
    },
    uapi::ABI_VERSION,
};
use anyhow::Result;
use metaroce_transport::{
    framing::overhead,
    settings::{Framing, Protocols, PSP_PORT},
    Settings,
};
use std::{fs, io, net::IpAddr};

/// Without any of these, the kernel handles each packet of a batch alone.
const OFFLOADS: [(&str, &str); 4] = [
    ("scatter-gather", "sg"),
    ("tx-checksumming", "tx"),
    ("tx-udp-segmentation", "tx-udp-segmentation"),
    ("generic-receive-offload", "gro"),
];

fn verbs(link: &Link) -> Result<Outcome> {
    if link.abi != ABI_VERSION {
        return Ok(error(
            format!(
                "the module has ABI {}, and the installed tools {ABI_VERSION}",
                link.abi
            ),
            "install both from one version, then reload the module",
        ));
    }
    let node = format!("/dev/infiniband/{}", link.node);
    if let Err(cause) = fs::File::options().read(true).write(true).open(&node) {
        let cure = match cause.kind() {
            io::ErrorKind::NotFound => "in a container, pass /dev/infiniband in",
            _ => "install rdma-core, whose udev rules open it to all users",
        };
        return Ok(error(format!("cannot open {node}: {cause}"), cure));
    }
    Ok(match run("ibv_devinfo", &["-d", &link.name]) {
        Ok(_) => ok(format!("ABI {ABI_VERSION}, and libibverbs opens {node}")),
        Err(cause) if cause.is::<io::Error>() => ok(format!("ABI {ABI_VERSION}, {node}")),
        Err(cause) => error(
            format!(
                "libibverbs cannot open the device: {}",
                cause.to_string().replace('\n', "; ")
            ),
            "build and install the provider again",
        ),
    })
}

fn gids(link: &Link, netdev: &str, framing: Framing) -> Result<Outcome> {
    let mut table = link.gids()?;
    table.retain(|(_, gid)| framing != Framing::Udp || !gid.is_unicast_link_local());
    let shown = table
        .iter()
        .map(|(index, gid)| format!("{index} is {}", gid.to_canonical()));
    Ok(match table[..] {
        [] => warning(
            "none that a router would forward, and most programs ask for one",
            format!("sudo ip address add ADDRESS/LENGTH dev {netdev}"),
        ),
        _ => ok(format!("index {}", shown.collect::<Vec<_>>().join(", "))),
    })
}

fn port(settings: &Settings) -> Outcome {
    if settings.is_encrypted() {
        return ok(format!("UDP port {PSP_PORT}, which firewalls must let in"));
    }
    let port = settings.udp_port;
    let ports = match settings.protocols() {
        Protocols::MetaRoce => format!("port {port}"),
        Protocols::RoceV2 => "port 4791".into(),
        Protocols::Auto => format!("ports {port} and 4791"),
    };
    match Settings::DEFAULT.udp_port {
        usual if usual == port => ok(format!("UDP {ports}, which firewalls must let in")),
        usual => warning(
            format!("UDP port {port}, where peers expect {usual}"),
            format!("set udp_port={port} on every peer"),
        ),
    }
}

fn state(device: &str, plane: &Plane, interface: &Interface) -> Outcome {
    let netdev = &plane.netdev;
    if !interface.has_flag("UP") {
        error("down", format!("sudo ip link set {netdev} up"))
    } else if !plane.up {
        error("no carrier", "check the cable and the port at its far end")
    } else if plane.drained {
        warning(
            "drained",
            format!("sudo metaroce undrain {device} {netdev}"),
        )
    } else {
        ok(format!("plane {} is up", plane.index))
    }
}

/// The largest path MTU whose packets fit `interface`.
fn path_mtu(interface: &Interface, settings: &Settings) -> Option<u16> {
    let room = interface.mtu.saturating_sub(overhead(
        settings.source_routes != 0,
        settings.is_encrypted(),
    ));
    (room >= 256).then(|| 1 << room.min(4096).ilog2())
}

fn mtu(interface: &Interface, settings: &Settings) -> Outcome {
    let best = 4096 + overhead(settings.source_routes != 0, settings.is_encrypted());
    let Interface { name, mtu, .. } = interface;
    let cure = format!("sudo ip link set {name} mtu {best}, as on every switch and peer");
    match path_mtu(interface, settings) {
        Some(4096) => ok(format!("{mtu} carries packets of 4096 bytes")),
        Some(size) => warning(format!("{mtu} carries packets of only {size} bytes"), cure),
        None => error(
            format!("{mtu} is too small for a packet of 256 bytes"),
            cure,
        ),
    }
}

fn offloads(interface: &Interface) -> Result<Outcome> {
    let name = &interface.name;
    let features = run("ethtool", &["--show-features", name])?;
    // One that the hardware lacks reads "off [fixed]". A veth passes batches on without GRO.
    let is_off = |feature| {
        features
            .lines()
            .any(|line| line == format!("{feature}: off"))
    };
    let off = OFFLOADS
        .iter()
        .filter(|(feature, _)| is_off(feature))
        .map(|&(_, flag)| flag);
    let off: Vec<_> = off
        .filter(|&flag| flag != "gro" || !interface.is_veth())
        .collect();
    Ok(match off[..] {
        [] => ok("on, as far as the interface has them"),
        _ => warning(
            format!("off: {}", off.join(", ")),
            format!("sudo ethtool -K {name} {} on", off.join(" on ")),
        ),
    })
}

/// `netdevs` are the plane `netdev` and the interfaces above it.
fn routes(netdev: &str, netdevs: &[&str], peers: &[IpAddr]) -> Result<Outcome> {
    let reaches = |peer| netdevs.iter().any(|netdev| network::reaches(netdev, peer));
    let cure = |to: &str| format!("sudo ip route append {to} via GATEWAY dev {netdev}");
    if let Some(first) = peers.first() {
        return Ok(match peers.iter().find(|&&peer| reaches(peer)) {
            Some(peer) => ok(format!("one leads to {peer}")),
            None => error(format!("none leads to {first}"), cure(&first.to_string())),
        });
    }
    Ok(match network::route_count(netdevs)? {
        0 => warning("none leaves by this plane", cure("PREFIX")),
        count => ok(format!("{count} by this plane")),
    })
}

/// A strict filter drops what comes in by any plane but the one of the best route back.
fn reverse_path(netdev: &str) -> Result<Outcome> {
    let mode = |name| fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{name}/rp_filter"));
    Ok(match mode("all")?.max(mode(netdev)?).trim() {
        "1" => warning(
            "strict, so it may drop packets that arrive by this plane",
            format!("sudo sysctl net/ipv4/conf/{netdev}/rp_filter=2"),
        ),
        _ => ok("not strict"),
    })
}

/// rdma_cm gives an address to the oldest device that has it as a GID.
fn rdma_cm(link: &Link, netdevs: &[&str]) -> Result<Outcome> {
    let ports = link.foreign_ports()?.into_iter();
    let sharing = ports.filter(|port| netdevs.contains(&&*port.netdev));
    let Some(ForeignPort {
        device,
        netdev,
        is_older,
    }) = sharing.max_by_key(|port| port.is_older)
    else {
        return Ok(ok("no other RDMA device has its addresses"));
    };
    let effect = match is_older {
        true => "takes rdma_cm's connections, because it was added first",
        false => "will take rdma_cm's connections whenever it is added first",
    };
    Ok(warning(
        format!("{device} is on {netdev} too, and {effect}"),
        format!("sudo rdma link delete {device}, or turn its RDMA off if it is hardware"),
    ))
}

pub fn examine(findings: &mut Findings, link: &Link, peers: &[IpAddr]) -> Result<()> {
    let device = &link.name;
    findings.add(device, "verbs", verbs(link));
    if !link.local {
        let cure = "run this under `ip netns exec`";
        findings.add(
            device,
            "planes",
            Ok(warning("in another network namespace", cure)),
        );
        return Ok(());
    }
    let configfs = Configfs::open()?;
    let planes = configfs.planes(device)?;
    let settings = Layout::read(&configfs, device).map_or_else(
        |cause| {
            let cure =
                "install the module and the command from one version, then reload the module";
            findings.add(device, "settings", Ok(error(format!("{cause:#}"), cure)));
            Settings::DEFAULT
        },
        |layout| layout.settings,
    );
    if let Some(first) = planes.first() {
        findings.add(
            device,
            "gids",
            gids(link, &first.netdev, settings.framing()),
        );
    }
    findings.add(device, "port", Ok(port(&settings)));
    let mut can_send = true;
    match Encryption::read(&configfs, device) {
        Ok(state) => {
            can_send = state.fault.is_none();
            for outcome in encryption::examine(device, &state) {
                findings.add(device, "keys", Ok(outcome));
            }
        }
        Err(cause) => findings.add(device, "keys", Err(cause)),
    }

    let interfaces = Interface::all()?;
    let is_plane = |it: &&Interface| planes.iter().any(|plane| plane.netdev == it.name);
    let mtus = interfaces
        .iter()
        .filter(is_plane)
        .map(|it| path_mtu(it, &settings));
    let mut answers = match mtus.min().flatten() {
        Some(mtu) if can_send && settings.framing() == Framing::Udp => {
            peer::examine(link, &planes, &settings, mtu, peers)?
        }
        _ => Default::default(),
    };
    for plane in &planes {
        let Some(interface) = interfaces.iter().find(|it| it.name == plane.netdev) else {
            continue;
        };
        let subject = &format!("{device}/{}", plane.netdev);
        let netdevs = network::with_uppers(&interfaces, &plane.netdev);
        findings.add(subject, "link", Ok(state(device, plane, interface)));
        findings.add(subject, "mtu", Ok(mtu(interface, &settings)));
        findings.add(subject, "rdma_cm", rdma_cm(link, &netdevs));
        if settings.framing() == Framing::Udp {
            findings.add(subject, "offloads", offloads(interface));
            findings.add(subject, "routes", routes(&plane.netdev, &netdevs, peers));
            if planes.len() > 1 {
                findings.add(subject, "rp_filter", reverse_path(&plane.netdev));
            }
            for outcome in answers.remove(&plane.index).unwrap_or_default() {
                findings.add(subject, "peer", Ok(outcome));
            }
        }
    }
    Ok(())
}
