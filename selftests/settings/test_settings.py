#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Documentation/settings.rst, checked against the module: configfs, `rdma res` and tracepoints."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from lib import TREE, fabric, ktap
from lib.host import Host
from lib.process import run, wait_for

PAGE = TREE / "Documentation/settings.rst"
ENTRY = re.compile(r"^``(\w+)`` = (\S+) \((.*?)(; device only)?\)$", re.MULTILINE)
NOT_SETTINGS = {"planes", "drain", "undrain", "remove_plane", "profiles"}
NOT_SETTINGS |= {"key", "keys", "mismatches", "echo"}
TRACING = Path("/sys/kernel/tracing")
WRITES = "ib_write_bw -d {dev} -x {gid} -s 65536 --run_infinitely"


def read(file: Path) -> str:
    return file.read_text().strip()


def refused(file: Path, text: object, code: int = errno.EINVAL) -> None:
    before = read(file)
    try:
        file.write_text(f"{text}\n")
    except OSError as error:
        assert error.errno == code, f"{file.name}={text}: {error}"
    else:
        raise AssertionError(f"{file.name}={text} was accepted")
    assert read(file) == before


def profile(host: Host, name: str, **values: object) -> Path:
    made = host.configfs / "profiles" / name
    made.mkdir()
    for file, value in values.items():
        (made / file).write_text(f"{value}\n")
    return made


def details(host: Host) -> list[dict[str, str]]:
    """What the host's one connection shows: its own values, and then each flow's."""
    shown = run(f"rdma -dd resource show qp link {host.device} type RC")
    return [dict(re.findall(r"drv_(\w+) (\S+)", part)) for part in re.split("(?=drv_flow )", shown)]


@contextmanager
def tracing() -> Iterator[None]:
    (TRACING / "trace").write_text("")
    (TRACING / "events/metaroce/enable").write_text("1")
    try:
        yield
    finally:
        (TRACING / "events/metaroce/enable").write_text("0")


def test_defaults_and_ranges_are_as_documented() -> None:
    if not PAGE.exists():
        raise ktap.Skip("the documentation is not beside the tests")
    entries = ENTRY.findall(PAGE.read_text())
    with fabric.direct() as net:
        device, inheriting = net.a.configfs, profile(net.a, "empty")
        assert {file.name for file in device.iterdir()} - NOT_SETTINGS == {e[0] for e in entries}
        for name, default, values, device_only in entries:
            file = device / name
            assert read(file) == default, f"{name} is {read(file)}, not {default}"
            assert (inheriting / name).exists() != bool(device_only), name
            if bounds := re.match(r"(\S+) to ([\d.]+)", values):
                step = Decimal("0.001" if "steps" in values else 1)
                refused(file, Decimal(bounds[1]) - step)
                refused(file, Decimal(bounds[2]) + step)
            else:
                for word in values.split(" or "):
                    file.write_text(word)
                    assert read(file) == word
            for nonsense in ("", "x", "1e3", 1 << 32):
                refused(file, nonsense)
            file.write_text(default)


def test_rules_between_settings_hold_in_every_profile() -> None:
    with fabric.direct() as net:
        device = net.a.configfs
        refused(device / "udp_port", 4791)
        slow = profile(net.a, "slow", rto_min_us=100_000)
        refused(slow / "rto_max_ms", 99)
        refused(device / "rto_max_ms", 99)
        (slow / "rto_min_us").write_text("inherit")
        assert read(slow / "rto_min_us") == "inherit"
        (device / "rto_max_ms").write_text("99")


def test_prefixes() -> None:
    with fabric.direct() as net:
        first = profile(net.a, "first", prefixes="10.8.0.0/16 fd00::1") / "prefixes"
        assert read(first).split() == ["10.8.0.0/16", "fd00::1/128"]
        for bad in ("10.8.0.1/16", "10.0.0.0/33", "::/129", "10.0.0.0/", "host"):
            refused(first, bad)
        refused(profile(net.a, "second") / "prefixes", "10.8.0.0/16", errno.EEXIST)
        net.a.delete_device()
        assert not net.a.configfs.exists()


def test_longest_prefix_chooses_the_profile() -> None:
    with fabric.direct() as net:
        profile(net.a, "wide", prefixes="10.0.0.0/8", tx_flows=2)
        profile(net.a, "narrow", prefixes="10.0.0.0/24", tx_flows=3)
        profile(net.a, "other", prefixes="10.0.0.1 ::/0", tx_flows=4)
        with net.pair(WRITES):
            wait_for(lambda: net.b.counters()["data_received"] > 1000, "traffic", 60)
            own, *flows = details(net.a)
            assert (own["profile"], own["peer"], own["flows"]) == ("narrow", net.b.ipv4, "3"), own
            assert [flow["flow"] for flow in flows] == ["0", "1", "2"]
            assert all(int(flow["sport"]) >= 49152 and int(flow["srtt_us"]) for flow in flows)
            assert sum(int(flow["delivered"]) for flow in flows) > 500
            assert "profile" not in details(net.b)[0]


def test_tracepoints() -> None:
    def traced(event: str) -> bool:
        return f"metaroce_{event}: qpn=" in read(TRACING / "trace")

    with fabric.routed() as net, tracing(), net.pair([*WRITES.split(), "-u", "20"]):
        wait_for(lambda: net.b.counters()["data_received"], "traffic", 60)
        net.set_faults(fabric.Faults(loss=5))
        wait_for(lambda: traced("loss"), "a loss")
        net.set_faults(fabric.Faults(loss=100))
        wait_for(lambda: traced("timeout") and traced("path_change"), "a timeout and a new port")


@ktap.mark("quick", "metaroce", protocol="metaroce")
@ktap.mark("quick", "rocev2", protocol="rocev2")
def test_congestion_tracepoints(protocol: str) -> None:
    def traced(event: str) -> list[list[int]]:
        lines = re.findall(rf"metaroce_{event}: (.*)", read(TRACING / "trace"))
        return [[int(value) for value in re.findall(r"=(\d+)", line)] for line in lines]

    def windows() -> list[int]:
        events = traced("window")
        assert all(own <= total for _, _, own, total in events), events
        return [own for qpn, flow, own, _ in events if [qpn, flow] == events[0][:2]]

    faults = fabric.Faults(loss=5, delay_ms=2, rate_mbit=20)
    with fabric.routed(faults, driver=protocol) as net, tracing(), net.pair(WRITES):
        wait_for(lambda: len(windows()) > 2 and traced("rtt"), "windows and round trips", 60)
        assert all(before != after for before, after in pairwise(windows()))
        assert all(rtt > 2e6 and srtt > 2e6 for _, _, rtt, srtt in traced("rtt")), traced("rtt")


ktap.main()
