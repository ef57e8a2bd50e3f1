#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""doctor finds what is broken, and its cures work."""

import json
from contextlib import contextmanager
from pathlib import Path

from cli.command import attempt, data, taken, text
from lib import fabric, ktap
from lib.ktap import expect
from lib.process import run, wait_for

USER = "setpriv --reuid=65534"


def problems(host, options="", prefix=""):
    process = attempt(host, f"--json doctor {options}", prefix)
    findings = [it for it in json.loads(process.stdout)["findings"] if it["level"] != "ok"]
    assert process.status == any(it["level"] == "error" for it in findings), process.output
    return {it["check"]: it for it in findings}


@contextmanager
def hidden(path):
    moved = path.rename(f"{path}.hidden")
    try:
        yield
    finally:
        moved.rename(path)


def test_doctor_cures_a_device():
    with fabric.direct(planes=2) as net:
        a = net.a
        assert problems(a) == {}
        a.batch("ip", "link set eth1 mtu 1500")
        a.run("ethtool -K eth1 tx-udp-segmentation off")
        a.sysctl("net.ipv4.conf.eth1.rp_filter", 1)
        found = problems(a)
        assert found.keys() == {"mtu", "offloads", "rp_filter"}, found
        expect(found["mtu"]["message"], "only 1024 bytes")
        for problem in found.values():
            assert problem["subject"] == f"{a.device}/eth1"
            a.run(problem["cure"].removeprefix("sudo ").split(",")[0])
        assert problems(a, f"--peer {net.b.ipv4} --peer {net.b.ports[1].ipv4}") == {}

        assert problems(a, "--peer 203.0.113.1").keys() == {"routes"}
        a.batch("ip", "address flush dev eth0", "link set eth1 down", "address flush dev eth1")
        wait_for(lambda: problems(a).keys() == {"gids", "link", "routes"}, "the GIDs to go")
        expect(text(a, "doctor", 1), "ERROR", "cure: sudo ip link set eth1 up")


def peer_problem(host, address, prefix=""):
    problem = problems(host, f"--peer {address}", prefix)["peer"]
    return f"{problem['level']}: {problem['message']}"


@ktap.mark("long")
def test_doctor_finds_a_peer_that_is_not_metaroce():
    with fabric.direct(driver=None) as net:
        a, b = net.hosts
        a.add_device()
        b.add_device("rxe")
        b.sysctl("net.ipv4.icmp_ratelimit", 0)
        for prefix in ("", USER):
            expect(peer_problem(a, b.ipv4, prefix), "error", "no MetaRoCE device", "rxe")
        b.run(
            "nft add table ip6 t; add chain ip6 t c { type filter hook input priority 0; };"
            "add rule ip6 t c udp dport 2766 drop"
        )
        expect(peer_problem(a, b.ipv6), "error", "does not answer")
        expect(peer_problem(a, b.ipv6, USER), "warning", "only root")


@ktap.mark("long")
def test_doctor_finds_a_narrow_path():
    with fabric.routed() as net:
        a, b = net.hosts
        # The longest packet over IPv4 just fits.
        net.routers[0].batch("ip", "link set to_b mtu 4180")
        assert "peer" not in problems(a, f"--peer {b.ipv4}")
        expect(peer_problem(a, b.ipv6), "error", "only 2048 bytes")
        expect(peer_problem(a, b.ipv6, USER), "error", "does not carry packets of 4096")
        # No ICMP error tells of this.
        b.batch("ip", "link set eth0 mtu 1500")
        expect(peer_problem(a, b.ipv4), "error", "only 1024 bytes")


def test_doctor_follows_a_vlan():
    with fabric.direct() as net:
        for number, host in enumerate(net.hosts, 1):
            host.batch(
                "ip",
                "link add vlan7 link eth0 up type vlan id 7",
                f"address add 10.7.0.{number}/24 dev vlan7",
            )
        assert problems(net.a, "--peer 10.7.0.2") == {}


def test_doctor_warns_of_rxe_on_a_plane():
    with fabric.direct() as net:
        a = net.a
        a.batch("rdma", "link add rxe0 type rxe netdev eth0")
        try:
            expect(problems(a)["rdma_cm"]["message"], "rxe0", "whenever it is added first")
            assert problems(net.b) == {}
            a.delete_device()
            a.add_device()
            problem = problems(a)["rdma_cm"]
            expect(problem["message"], "rxe0", "takes rdma_cm's connections")
            a.run(problem["cure"].removeprefix("sudo ").split(",")[0])
            assert problems(a) == {}
        finally:
            a.run("rdma link delete rxe0", check=False)


def test_doctor_names_a_missing_provider():
    (plugin,) = Path("/usr/lib").glob("*/libibverbs/libmetaroce-rdmav*.so")
    with fabric.direct() as net:
        for path in (plugin, Path("/etc/libibverbs.d/metaroce.driver")):
            with hidden(path):
                expect(problems(net.a)["provider"]["message"], str(path), "is missing")
        found = problems(net.a, prefix="prlimit --memlock=65536")
        expect(found["memlock"]["message"], "64 KiB")


def test_doctor_on_a_host_without_a_device():
    with fabric.namespaces("empty") as (host,):
        run("rmmod metaroce")
        try:
            with taken(host, 2766):
                found = problems(host)
            assert data(host, "status") == {"devices": []}
        finally:
            run("modprobe metaroce")
        assert found.keys() == {"module", "port", "device"}, found
        expect(found["module"]["cure"], "modprobe metaroce")


ktap.main()
