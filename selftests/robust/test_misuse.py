#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Races and scribbled rings."""

from lib import fabric, harness, ktap
from lib.traffic import crossing


@ktap.mark("quick", "x1", effort=1)
@ktap.mark("debug", "x10", effort=10)
def test_races(effort: int) -> None:
    """Objects go while packets for them arrive on another CPU."""
    with fabric.direct() as net, crossing(net.hosts, 1):
        harness.run("robust_races", net, timeout=harness.LONG_TIMEOUT, effort=effort)


@ktap.mark("debug")
def test_races_with_late_packets() -> None:
    """The same, with packets that arrive afterwards and out of order."""
    with fabric.routed(fabric.Faults(loss=1, reorder=25)) as net, crossing(net.hosts, 1):
        harness.run("robust_races", net, timeout=harness.LONG_TIMEOUT, effort=5)


@ktap.mark("quick", "x1", effort=1)
@ktap.mark("debug", "x10", effort=10)
def test_rings(effort: int) -> None:
    """An unprivileged process misuses all that the kernel shares with it."""
    with fabric.direct() as net, harness.quiet_log():
        harness.run("robust_rings", net, timeout=harness.LONG_TIMEOUT, effort=effort)


ktap.main()
