#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Checked traffic of every kind over two planes, whose faults keep changing, for $SOAK_SECONDS."""

import itertools
import os
import random
import time

from fabric import topology
from lib import ktap
from lib.fabric import Fabric, Faults
from lib.traffic import counting
from robust import memory, support

SECONDS = float(os.environ.get("SOAK_SECONDS", "60"))
CASES = ("small_packets", "large_packets_to_a_shared_queue", "long_lists", "short_connections")
SHIFTS_PER_PURGE = 8
dice = random.Random(os.environ.get("ROBUST_SEED", "1"))


def shift_faults(net: Fabric) -> None:
    """Give each plane new faults. One of them may lose everything, or its link."""
    for plane in range(2):
        loss, duplicate, corrupt = (dice.choice((0, 0, 1, 3, 10)) for _ in range(3))
        net.set_faults(Faults(loss, duplicate, corrupt, reorder=dice.choice((0, 25))), plane)
    if dice.random() < 0.3:
        net.set_faults(Faults(loss=100), dice.randrange(2), dice.choice((None, *net.hosts)))
    topology.set_carrier(net, 1, net.b, up=dice.random() >= 0.15)


def weather(net: Fabric, seconds: float) -> None:
    """Run the traffic for that long."""
    with support.traffic(net, *CASES) as programs:
        end = time.monotonic() + seconds
        for shifts in itertools.count():
            if time.monotonic() >= end or any(program.status is not None for program in programs):
                break
            if shifts % SHIFTS_PER_PURGE == 0:
                memory.purge_vmalloc()
            shift_faults(net)
            time.sleep(dice.uniform(1, 5))
        net.set_faults(Faults())
        topology.set_carrier(net, 1, net.b, up=True)


def test_soak() -> None:
    with topology.planes(2) as net, counting(*net.hosts) as moved:
        # The first tenth fills the caches.
        weather(net, SECONDS / 10)
        with memory.flat():
            weather(net, SECONDS * 9 / 10)
    for name in ("rx_packets", "rx_bytes", "retransmits", "duplicates", "path_failovers"):
        ktap.log(f"{name}: {(total := sum(counters[name] for counters in moved))}")
        assert total


ktap.run(ktap.cases(globals()))
