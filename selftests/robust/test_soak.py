#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Checked traffic of every kind over two planes, whose faults keep changing, for $SOAK_SECONDS."""

import itertools
import os
import random
import time
from contextlib import nullcontext

from fabric import topology
from lib import fabric, harness, ktap
from lib.fabric import Fabric, Faults
from lib.traffic import counting
from robust import memory
from roce import links

SECONDS = float(os.environ.get("SOAK_SECONDS", "60"))
CASES = ("small_packets", "large_packets_to_a_shared_queue", "long_lists", "short_connections")
SHIFTS_PER_PURGE = 8
rng = random.Random(os.environ.get("ROBUST_SEED", "1"))


def shift_faults(net: Fabric) -> None:
    """Give each plane new faults. One of them may lose everything, or its link."""
    for plane in range(2):
        loss, duplicate, corrupt = (rng.choice((0, 0, 1, 3, 10)) for _ in range(3))
        net.set_faults(Faults(loss, duplicate, corrupt, reorder=rng.choice((0, 25))), plane)
    if rng.random() < 0.3:
        net.set_faults(Faults(loss=100), rng.randrange(2), rng.choice((None, *net.hosts)))
    topology.set_carrier(net, 1, net.b, up=rng.random() >= 0.15)


def run_traffic(net: Fabric, seconds: float) -> None:
    """Run the traffic for that long, and keep changing the faults."""
    with harness.traffic(net, *CASES) as programs:
        end = time.monotonic() + seconds
        for shifts in itertools.count():
            if time.monotonic() >= end or any(program.status is not None for program in programs):
                break
            if shifts % SHIFTS_PER_PURGE == 0:
                memory.purge_vmalloc()
            shift_faults(net)
            time.sleep(rng.uniform(1, 5))
        net.set_faults(Faults())
        topology.set_carrier(net, 1, net.b, up=True)


def test_soak() -> None:
    with topology.planes(2) as net, counting(*net.hosts) as moved:
        # The first tenth fills the caches.
        run_traffic(net, SECONDS / 10)
        with memory.flat():
            run_traffic(net, SECONDS * 9 / 10)
    for name in ("rx_packets", "rx_bytes", "retransmits", "duplicates", "path_failovers"):
        ktap.log(f"{name}: {(total := sum(counters[name] for counters in moved))}")
        assert total


def test_rocev2() -> None:
    """A tenth as long, on one path. RoCEv2 gives up on one that loses as much as those above."""
    with fabric.routed(links.HOSTILE, "rocev2") as net, counting(*net.hosts) as moved:
        for seconds, check in ((SECONDS / 100, nullcontext), (SECONDS / 10, memory.flat)):
            with check(), harness.traffic(net, *CASES):
                time.sleep(seconds)
    assert all(counters["retransmits"] and counters["duplicates"] for counters in moved)


ktap.main(tier="soak")
