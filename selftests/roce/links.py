# SPDX-License-Identifier: GPL-2.0
"""Who is at the two ends of a RoCEv2 link, and what the link does to packets."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from lib import ktap, traffic
from lib.fabric import Fabric, Faults

# Host a is the client, the initiator or the first requester.
WITH_RXE = {"to_rxe": "rocev2+rxe", "from_rxe": "rxe+rocev2"}
ROLES = {**WITH_RXE, "ours": "rocev2"}

# RoCEv2 takes a packet that overtakes for a loss, and sends its whole window again.
LOSSY = Faults(loss=1, reorder=1, delay_ms=0.5)
HOSTILE = Faults(loss=1, duplicate=3, corrupt=1, reorder=1, delay_ms=0.5)
# For the C cases. Only this timer, here 67 ms, recovers a lost last packet.
SHORT_TIMEOUT = {"SELFTEST_ACK_TIMEOUT": "14"}
# Otherwise UCX drops every datagram that rxe receives, whoever sent it.
UCX_ON_RXE = {"UCX_UD_VERBS_ETH_DGID_CHECK": "n"}


def driver(role: str) -> str:
    """A role's drivers. SELFTEST_DRIVER=rxe shows whether rxe fails a case by itself."""
    return os.environ.get("SELFTEST_DRIVER", ROLES[role])


def toward(receiver: str, faults: Faults) -> Faults:
    """The faults on the way to a driver.

    If a read's response overtakes an ack, rxe fails its queue pair and its kernel warns.
    """
    return replace(faults, reorder=0) if receiver == "rxe" else faults


@contextmanager
def link(role: str, faults: Faults | None = None, ipv6: bool = False) -> Iterator[Fabric]:
    """The fabric of `traffic.over` for a role."""
    with traffic.over(faults, driver=driver(role)) as net:
        net.ipv6 = ipv6
        for host, way_in in ((net.a, "to_b"), (net.b, "to_a")):
            if faults and host.driver == "rxe":
                net.set_faults(toward(host.driver, faults), toward=host)
                net.routers[0].keep_order(way_in)
                host.keep_order(host.netdev)
        yield net


def cases(
    name: str, test: Callable[[Fabric], object], faults: Faults | None = None, ipv6: bool = False
) -> Iterator[ktap.Case]:
    """The cases NAME/ROLE, with rxe at either end."""

    def run(role: str) -> None:
        with link(role, faults, ipv6) as net:
            test(net)

    return (ktap.Case(f"{name}/{role}", partial(run, role)) for role in WITH_RXE)
