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
        a.batch("ip", "address flush dev eth0", "link set eth1 down")
        wait_for(lambda: problems(a).keys() == {"gids", "link", "routes"}, "the GIDs to go")
        expect(text(a, "doctor", 1), "ERROR", "cure: sudo ip link set eth1 up")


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
