#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Connections that rdma_cm makes and ends, one after another, all work and leave nothing behind."""

from apps.programs import LOSSY
from lib import harness, ktap
from lib.traffic import crossing, over


@ktap.mark("long", "clean", rounds=3000, faults=None)
# Each datagram that rdma_cm loses costs it seconds.
@ktap.mark("long", "lossy", rounds=100, faults=LOSSY)
def test_rounds(rounds, faults):
    with over(faults) as net:
        before = harness.resources()
        with crossing(net.hosts, 16 * rounds):
            net.run_pair(
                f"apps_connections serve {{addr}} {rounds}",
                f"apps_connections call {{peer}} {rounds}",
                harness.TIMEOUT,
            )
        harness.await_resources(before)


ktap.main()
