#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Limits, each just met and just passed. The verbs suite has those of one queue's size."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from lib import fabric, harness, ktap, process
from lib.host import configure
from lib.traffic import counting
from robust import memory

CGROUPS = Path("/sys/fs/cgroup")
MAX_PLANES = 16
MAX_FLOWS = 256
MAX_PROFILES = 64
# The cases of robust_limits that each need new devices.
FILLING = (
    *("domains", "address_handles", "regions", "windows", "completion_queues"),
    *("shared_receive_queues", "queue_pairs", "multicast_groups_and_members"),
    *("deepest_queues_fill_and_complete", "longest_message"),
)


@contextmanager
def _cgroup() -> Iterator[Path]:
    """Move this process to a new cgroup that has the memory controller."""
    home = CGROUPS / Path("/proc/self/cgroup").read_text().strip().removeprefix("0::/")
    group = CGROUPS / f"robust{os.getpid()}"
    (CGROUPS / "cgroup.subtree_control").write_text("+memory")
    group.mkdir()
    (group / "cgroup.procs").write_text("0")
    try:
        yield group
    finally:
        (home / "cgroup.procs").write_text("0")
        group.rmdir()


def test_small_limits() -> None:
    """Those that are quick to reach, and that queues count against a cgroup's."""
    cases = "rings_are_charged_to_the_cgroup keys_are_unrelated reads_in_flight address_pairs"
    with fabric.direct() as net, _cgroup() as group:
        env = {"ROBUST_CGROUP": str(group)}
        harness.run("robust_limits", net, cases, harness.LONG_TIMEOUT, env=env)


def test_packet_pages() -> None:
    """Reclaim harms no traffic, and gets back all the pages that are kept for packets."""

    def reclaimed() -> int:
        memory.shrink_caches()
        return memory.packet_blocks()

    if memory.PAGE >= memory.PACKET_BLOCK:
        raise ktap.Skip("a block of packets is one page here, and looks like any other")
    with fabric.direct() as net:
        idle = reclaimed()
        with harness.traffic(net, "large_packets_to_a_shared_queue"):
            for _ in range(10):
                memory.shrink_caches()
        with harness.traffic(net, "large_packets_to_a_shared_queue"):
            pass
        assert memory.packet_blocks() > idle
        process.wait_for(lambda: reclaimed() <= idle, "the pages to be freed")


@ktap.mark("long")
def test_planes() -> None:
    """Traffic uses a device with the most planes, which takes no more."""
    with fabric.direct(planes=MAX_PLANES) as net:
        net.a.batch("ip", "link add extra type veth")
        with ktap.raises(process.CommandError, "No space left"):
            net.a.run(f"rdma link add {net.a.device} type metaroce netdev extra")
        with harness.traffic(net, "small_packets"):
            pass


@ktap.mark("long")
def test_flows_and_profiles() -> None:
    """The most flows carry traffic through loss."""
    with fabric.routed(fabric.Faults(loss=1, delay_ms=2)) as net:
        with ktap.raises(OSError, "Invalid argument"):
            configure(net.a, tx_flows=MAX_FLOWS + 1)
        configure(net.a, tx_flows=MAX_FLOWS, initial_window=MAX_FLOWS, fast_start_burst=1)
        with counting(net.b) as moved, harness.traffic(net, "large_packets_to_a_shared_queue"):
            pass
        assert not moved[0]["nak_flow_sent"]

        for number in range(MAX_PROFILES):
            (net.a.configfs / f"profiles/p{number}").mkdir()
        with ktap.raises(OSError, "No space left"):
            (net.a.configfs / "profiles/x").mkdir()


def fill(case: str) -> None:
    # Each ring is a mapping.
    Path("/proc/sys/vm/max_map_count").write_text(str(1 << 20))
    with fabric.direct() as net:
        harness.run("robust_limits", net, case, harness.LONG_TIMEOUT)


ktap.main(ktap.Case(case, partial(fill, case), "long") for case in FILLING)
