#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Every verb gives the right bytes and the right completions, on clean and on hostile links."""

from functools import partial

from lib import fabric, harness, ktap
from lib.traffic import DRIVER, counting, crossing, over

HOSTILE = fabric.Faults(loss=3, duplicate=3, corrupt=3, reorder=25, delay_ms=0.5)
LINKS = {"clean": None, "hostile": HOSTILE}
# The links on which all the cases of verbs_NAME run, each with its tier.
PROGRAMS = {
    "arguments": {"clean": "quick"},
    "transfer": {"clean": "quick", "hostile": "quick"},
    "errors": {"clean": "quick", "hostile": "long"},
    "queues": {"clean": "quick", "hostile": "long"},
    "memory": {"clean": "quick", "hostile": "long"},
    "datagram": {"clean": "quick"},
    "tags": {"clean": "quick", "hostile": "quick"},
    "reduce": {"hostile": "quick"},
    "ordering": {"clean": "long", "hostile": "quick"},
    "large": {"clean": "long", "hostile": "long"},
}
JUMBO = 9000
BASICS = "sends writes reads fetch_add_applies_once"


def run(program: str, faults: fabric.Faults | None, mtu: int = fabric.MTU) -> None:
    with over(faults, mtu) as net, crossing(net.hosts, 1):
        harness.run(program, net)


def test_direct_verbs() -> None:
    run("verbs_direct", HOSTILE, JUMBO)


def test_only_rc_holds_packets() -> None:
    with fabric.routed(HOSTILE) as net:
        with counting(*net.hosts) as driver:
            harness.run("verbs_direct", net, "driver_queue_pair_with_full_sequence_numbers")
        with counting(*net.hosts) as rc:
            harness.run("verbs_transfer", net, "writes")
    assert [moved["held"] for moved in driver] == [0, 0]
    assert sum(moved["held"] for moved in rc) > 0


def test_ipv6() -> None:
    with fabric.direct(DRIVER) as net, crossing(net.hosts, 1):
        ends = [(host, host.ipv6) for host in net.hosts]
        harness.run("verbs_transfer", net, f"{BASICS} every_mtu", ends=ends)
        harness.run("verbs_datagram", net, ends=ends)


def test_both_ends_on_one_device() -> None:
    with fabric.direct(DRIVER) as net, crossing((net.a,), 1):
        for address in (net.a.ipv4, net.a.ipv6):
            harness.run("verbs_transfer", net, BASICS, ends=[(net.a, address)] * 2)


ktap.main(
    ktap.Case(f"{name}/{link}", partial(run, f"verbs_{name}", LINKS[link]), tier)
    for name, tiers in PROGRAMS.items()
    for link, tier in tiers.items()
)
