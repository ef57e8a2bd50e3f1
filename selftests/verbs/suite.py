# SPDX-License-Identifier: GPL-2.0
"""Runs the suite's C programs, each of which holds both ends of its connections."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from lib import fabric, ktap, process
from lib.fabric import Fabric, Faults
from lib.host import Host
from lib.process import Process
from lib.traffic import DRIVER, crossing

HOSTILE = Faults(loss=3, duplicate=3, corrupt=3, reorder=25, delay_ms=0.5)
TIMEOUT = 900


def start(name: str, *ends: tuple[Host, str], cases: str = "", disruption: str = "") -> Process:
    """Start verbs_NAME between two hosts' addresses."""
    places = [word for host, address in ends for word in (host.device, address)]
    return Process([f"verbs_{name}", "-x", disruption, *places, *cases.split()])


def finish(program: Process) -> None:
    """Wait for a program, and show its results as a nested test's. A skip there is one here."""
    with program:
        try:
            program.wait(TIMEOUT, check=False)
        finally:
            ktap.log(program.output)
    assert program.status == 0, f"exit status {program.status}"
    if skipped := re.findall(r"^ok \d+ (\w+) # SKIP", program.stdout, re.MULTILINE):
        raise ktap.Skip(" ".join(skipped))


def run(name: str, net: Fabric, cases: str = "", disruption: str = "") -> None:
    """Run verbs_NAME, or some of its cases, from a to b over IPv4."""
    ends = [(host, host.ipv4) for host in net.hosts]
    finish(start(name, *ends, cases=cases, disruption=disruption))


def on_clean_link(name: str, cases: str = "", mtu: int = fabric.MTU) -> None:
    """Run over a cable, which keeps batches whole."""
    with fabric.direct(DRIVER, mtu=mtu) as net, crossing(net.hosts, 1):
        run(name, net, cases)


def on_hostile_link(name: str, cases: str = "", mtu: int = fabric.MTU) -> None:
    """Run with loss, duplication, corruption and reordering, per packet and in both directions."""
    with fabric.routed(HOSTILE, DRIVER, mtu=mtu) as net, crossing(net.hosts, 1):
        run(name, net, cases)
        assert net.drops(), "the link lost nothing"


def resources() -> str:
    """How many objects of each kind every device has."""
    return process.run("rdma resource show")


def await_resources(before: str, timeout: float = 30) -> None:
    """Wait until the devices have the objects that they had `before`."""
    process.wait_for(lambda: resources() == before, "resources to be freed", timeout)


@contextmanager
def leaving_no_resources() -> Iterator[None]:
    """Require that `rdma resource` ends where it started."""
    before = resources()
    yield
    await_resources(before)
