#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Mutated, replayed and withheld packets, and a flood."""

from lib import fabric, harness, ktap
from lib.traffic import counting

# The mutants must get far enough to meet each of these.
REACHED = (
    *("data_received", "acks_received", "datagrams_received", "duplicates"),
    *("drop_crc", "drop_short", "drop_version", "drop_source_qp", "drop_no_qp", "drop_epoch"),
    *("nak_access_sent", "nak_invalid_sent", "brnr_sent"),
)


def inject(net: fabric.Fabric, cases: str, effort: int = 1) -> None:
    """The program sends from a's namespace."""
    with harness.quiet_log(), net.a.entered():
        harness.run("robust_packets", net, cases, harness.LONG_TIMEOUT, effort=effort)


@ktap.mark("quick", "x1", effort=1)
@ktap.mark("debug", "x100", effort=100)
def test_mutations(effort: int) -> None:
    """A peer sends nonsense: 10,000 packets times `effort`."""
    with fabric.direct() as net:
        with counting(net.b) as moved:
            inject(net, "ordered_connection unordered_connection datagrams", effort)
        ktap.log(" ".join(f"{name}={count}" for name, count in moved[0].items()))
        assert not [name for name in REACHED if not moved[0][name]]


@ktap.mark("quick", "x1", effort=1)
@ktap.mark("debug", "x100", effort=100)
def test_flood(effort: int) -> None:
    """A flood for no queue pair gets few answers. A very slow machine skips this."""
    with fabric.direct() as net:
        inject(net, "strangers_get_few_answers", effort)


def test_held_packets() -> None:
    """A peer withholds the packet that all the others wait for."""
    with fabric.direct() as net:
        inject(net, "peer_cannot_make_us_hold_more_than_the_limit")


ktap.main()
