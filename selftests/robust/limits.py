# SPDX-License-Identifier: GPL-2.0
"""Limits, each just met and just passed. The verbs suite has those of one queue's size."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from lib import fabric, ktap, process
from lib.traffic import counting

from . import memory, support

CGROUPS = Path("/sys/fs/cgroup")
MAX_PLANES = 16
MAX_FLOWS = 256
MAX_PROFILES = 64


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


def small_limits() -> None:
    """Those that are quick to reach, and that queues count against a cgroup's."""
    cases = "rings_are_charged_to_the_cgroup keys_are_unrelated reads_in_flight address_pairs"
    with fabric.direct() as net, _cgroup() as group:
        support.run("limits", net, cases, {"ROBUST_CGROUP": str(group)})


def packet_pages() -> None:
    """Reclaim harms no traffic, and gets back all the pages that are kept for packets."""

    def reclaimed() -> int:
        memory.shrink_caches()
        return memory.packet_blocks()

    with fabric.direct() as net:
        idle = reclaimed()
        with support.traffic(net, "large_packets_to_a_shared_queue"):
            for _ in range(10):
                memory.shrink_caches()
        with support.traffic(net, "large_packets_to_a_shared_queue"):
            pass
        assert memory.packet_blocks() > idle
        process.wait_for(lambda: reclaimed() <= idle, "the pages to be freed")


def _refusal(action: partial[object]) -> str:
    try:
        action()
    except (OSError, process.CommandError) as error:
        return str(error)
    return "accepted"


def planes() -> None:
    """Traffic uses a device with the most planes, which takes no more."""
    with fabric.direct(planes=MAX_PLANES) as net:
        net.a.batch("ip", "link add extra type veth")
        add = partial(net.a.run, f"rdma link add {net.a.device} type metaroce netdev extra")
        assert "No space left" in (refusal := _refusal(add)), refusal
        with support.traffic(net, "small_packets"):
            pass


def flows_and_profiles() -> None:
    """The most flows carry traffic through loss."""
    with fabric.routed(fabric.Faults(loss=1, delay_ms=2)) as net:
        settings = net.a.configfs
        too_many = partial((settings / "tx_flows").write_text, str(MAX_FLOWS + 1))
        assert "Invalid argument" in (refusal := _refusal(too_many)), refusal
        wanted = {"tx_flows": MAX_FLOWS, "initial_window": MAX_FLOWS, "fast_start_burst": 1}
        for name, value in wanted.items():
            (settings / name).write_text(str(value))
        with counting(net.b) as moved, support.traffic(net, "large_packets_to_a_shared_queue"):
            pass
        assert not moved[0]["nak_flow_sent"]

        for number in range(MAX_PROFILES):
            (settings / f"profiles/p{number}").mkdir()
        assert "No space left" in (refusal := _refusal(partial((settings / "profiles/x").mkdir)))


def _run(cases: str) -> None:
    with fabric.direct() as net:
        support.run("limits", net, cases)


def program_cases(*names: str) -> list[ktap.Case]:
    """Cases of robust_limits, each on new devices."""
    return [(f"limits/{name}", partial(_run, name)) for name in names]
