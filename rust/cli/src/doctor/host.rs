// SPDX-License-Identifier: GPL-2.0

//! The checks of the host itself.

use super::{error, ok, warning, Findings, Outcome};
use crate::system::{rdma::MODULE, run};
use anyhow::Result;
use metaroce_transport::Settings;
use rustix::process::{getrlimit, Resource};
use std::{
    fs, io,
    net::{Ipv4Addr, Ipv6Addr, UdpSocket},
    path::{Path, PathBuf},
};

const INSTALL: &str = "run `make && sudo make install`, or install the packages";
const DRIVER_FILE: &str = "/etc/libibverbs.d/metaroce.driver";
/// Programs commonly register this much.
const ENOUGH_LOCKED_MEMORY: u64 = 1 << 30;

fn file_has(path: &str, text: &str) -> bool {
    fs::read_to_string(path).is_ok_and(|contents| contents.contains(text))
}

fn module() -> Result<Outcome> {
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    if Path::new(MODULE).exists() {
        return Ok(ok(format!("loaded in Linux {release}")));
    }
    let config = fs::read_to_string(format!("/boot/config-{release}"));
    if config.is_ok_and(|config| !config.contains("\nCONFIG_RUST=y")) {
        let cure = "boot a kernel that has it; on Debian 13, one from trixie-backports";
        return Ok(error(
            format!("Linux {release} was built without Rust"),
            cure,
        ));
    }
    let Ok(signer) = run("modinfo", &["--field=signer", "metaroce"]) else {
        return Ok(error(format!("not installed for Linux {release}"), INSTALL));
    };
    let wants_signature = file_has("/sys/module/module/parameters/sig_enforce", "Y")
        || ["[integrity]", "[confidentiality]"]
            .iter()
            .any(|mode| file_has("/sys/kernel/security/lockdown", mode));
    let enrol = "enrol DKMS's key: sudo mokutil --import /var/lib/dkms/mok.pub";
    Ok(match (wants_signature, signer.trim().is_empty()) {
        (false, _) => error("installed, but not loaded", "sudo modprobe metaroce"),
        (true, true) => error(
            "not signed, and the kernel loads only signed modules (Secure Boot)",
            format!("install the packages, and {enrol}"),
        ),
        (true, false) => error(
            "not loaded, and the kernel loads only modules signed by a key that it knows",
            format!("sudo modprobe metaroce; if the key is rejected, {enrol}"),
        ),
    })
}

fn libibverbs() -> Result<Option<PathBuf>> {
    let cache = run("ldconfig", &["--print-cache"])?;
    let entry = cache
        .lines()
        .find(|line| line.trim_start().starts_with("libibverbs.so.1 "));
    Ok(entry
        .and_then(|line| line.split_once(" => "))
        .map(|(_, path)| path.into()))
}

/// The version of the private interface, which names both a symbol version and every provider.
fn private_abi(library: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(library);
    let (_, rest) = text.split_once("IBVERBS_PRIVATE_")?;
    Some(rest.chars().take_while(char::is_ascii_digit).collect())
}

fn provider() -> Result<Outcome> {
    let Some(library) = libibverbs()? else {
        return Ok(error(
            "libibverbs is not installed",
            "sudo apt install libibverbs1",
        ));
    };
    let library = library.canonicalize()?;
    let abi = private_abi(&fs::read(&library)?).unwrap_or_default();
    let plugin = library.with_file_name(format!("libibverbs/libmetaroce-rdmav{abi}.so"));
    let registered = file_has(DRIVER_FILE, "driver metaroce");
    Ok(match (plugin.exists(), registered) {
        (true, true) => ok(plugin.display().to_string()),
        (true, false) => error(
            format!("{DRIVER_FILE} is missing"),
            format!("echo 'driver metaroce' | sudo tee {DRIVER_FILE}"),
        ),
        (false, true) => error(
            format!("{} is missing", plugin.display()),
            format!("each version of libibverbs needs its own build: {INSTALL}"),
        ),
        (false, false) => error(format!("{} is missing", plugin.display()), INSTALL),
    })
}

fn memlock() -> Outcome {
    match getrlimit(Resource::Memlock).current {
        None => ok("unlimited"),
        Some(bytes) if bytes >= ENOUGH_LOCKED_MEMORY => ok(format!("{} MiB", bytes >> 20)),
        Some(bytes) => warning(
            format!(
                "a user other than root can register only {} KiB",
                bytes >> 10
            ),
            "add `* - memlock unlimited` to /etc/security/limits.conf, and log in again",
        ),
    }
}

/// A device holds its own port, so this is of interest only while there is none.
fn default_port() -> Outcome {
    let port = Settings::DEFAULT.udp_port as u16;
    let errors = [
        UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).err(),
        UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port)).err(),
    ];
    if errors
        .iter()
        .flatten()
        .any(|error| error.kind() == io::ErrorKind::AddrInUse)
    {
        let cure = format!("stop the program that `sudo ss -uap sport = {port}` shows");
        return error(
            format!("UDP port {port} is taken, so no device can be added"),
            cure,
        );
    }
    ok(format!("UDP port {port} is free"))
}

pub fn examine(findings: &mut Findings, has_device: bool) {
    findings.add("host", "module", module());
    findings.add("host", "provider", provider());
    findings.add("host", "memlock", Ok(memlock()));
    if !has_device {
        findings.add("host", "port", Ok(default_port()));
        let cure = "sudo rdma link add mr0 type metaroce netdev INTERFACE";
        findings.add(
            "host",
            "device",
            Ok(error("none in this network namespace", cure)),
        );
    }
}
