# SPDX-License-Identifier: GPL-2.0
"""Races, scribbled rings and mutated packets."""

from lib import fabric, ktap
from lib.traffic import counting, crossing

from . import support

MUTATIONS = "ordered_connection unordered_connection datagrams"
# The mutants must get far enough to meet each of these.
REACHED = (
    *("data_received", "acks_received", "datagrams_received", "duplicates"),
    *("drop_crc", "drop_short", "drop_version", "drop_source_qp", "drop_no_qp"),
    *("nak_access_sent", "nak_invalid_sent", "brnr_sent"),
)


def races() -> None:
    """Objects go while packets for them arrive on another CPU."""
    with fabric.direct() as net, crossing(net.hosts, 1):
        support.run("races", net)


def races_with_late_packets() -> None:
    """The same, with packets that arrive afterwards and out of order."""
    with fabric.routed(fabric.Faults(loss=1, reorder=25)) as net, crossing(net.hosts, 1):
        support.run("races", net)


def rings() -> None:
    """An unprivileged process misuses all that the kernel shares with it."""
    with fabric.direct() as net, support.quiet_log():
        support.run("rings", net)


def packets() -> None:
    """A peer sends nonsense."""
    with fabric.direct() as net:
        with support.quiet_log(), counting(net.b) as moved:
            support.run("packets", net, MUTATIONS)
        ktap.log(" ".join(f"{name}={count}" for name, count in moved[0].items()))
        assert not [name for name in REACHED if not moved[0][name]]


def strangers() -> None:
    """A flood for no queue pair gets few answers. A very slow machine skips this."""
    with fabric.direct() as net, support.quiet_log():
        support.run("packets", net, "strangers_get_few_answers")


def held_packets() -> None:
    """A peer withholds the packet that all the others wait for."""
    with fabric.direct() as net, support.quiet_log():
        support.run("packets", net, "peer_cannot_make_us_hold_more_than_the_limit")
