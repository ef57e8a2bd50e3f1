#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Every verb gives the right bytes and the right completions, on clean and on hostile links."""

from functools import partial

import suite

from lib import fabric, ktap
from lib.traffic import DRIVER, counting, crossing

CLEAN = ["arguments", "transfer", "errors", "queues", "memory", "datagram", "tags"]
HOSTILE = ["transfer", "ordering", "tags"]
JUMBO = 9000
BASICS = "sends writes reads fetch_add_applies_once"


def test_direct_verbs() -> None:
    suite.on_hostile_link("direct", mtu=JUMBO)


def test_reducing_atomics() -> None:
    with fabric.routed(suite.HOSTILE) as net:
        for host in net.hosts:
            suite.run("reduce", net, "refused_unless_enabled")
            (host.configfs / "reducing_atomics").write_text("1")
        with crossing(net.hosts, 1):
            suite.run("reduce", net, "each_applies_once")


def test_only_rc_holds_packets() -> None:
    with fabric.routed(suite.HOSTILE) as net:
        with counting(*net.hosts) as driver:
            suite.run("direct", net, "driver_queue_pair_with_full_sequence_numbers")
        with counting(*net.hosts) as rc:
            suite.run("transfer", net, "writes")
    assert [moved["held"] for moved in driver] == [0, 0]
    assert sum(moved["held"] for moved in rc) > 0


def test_unreliable_connection_carries_data() -> None:
    with fabric.direct() as net:
        net.run_pair("ibv_uc_pingpong -d {dev} -g {gid} -n 20 -c")
        assert net.b.counters()["data_received"] == 20 * 4


def test_ipv6() -> None:
    with fabric.direct(DRIVER) as net, crossing(net.hosts, 1):
        ends = [(host, host.ipv6) for host in net.hosts]
        suite.finish(suite.start("transfer", *ends, cases=f"{BASICS} every_mtu"))
        suite.finish(suite.start("datagram", *ends))


def test_both_ends_on_one_device() -> None:
    with fabric.direct(DRIVER) as net, crossing((net.a,), 1):
        for address in (net.a.ipv4, net.a.ipv6):
            suite.finish(suite.start("transfer", (net.a, address), (net.a, address), cases=BASICS))


ktap.run(
    [
        *((f"{name}/clean", partial(suite.on_clean_link, name)) for name in CLEAN),
        *((f"{name}/hostile", partial(suite.on_hostile_link, name)) for name in HOSTILE),
        *ktap.cases(globals()),
    ]
)
