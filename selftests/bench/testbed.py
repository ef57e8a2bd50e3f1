# SPDX-License-Identifier: GPL-2.0
"""Where the two ends of a run are: in namespaces of this host, or on two hosts."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Protocol

from cc.algorithms import example, loaded
from lib import fabric
from lib.fabric import Fabric
from lib.host import Host, Port, configure
from lib.rendezvous import Rendezvous

from .cases import Link

DEVICE = "bench0"
OFFLOADS = ("tx-tcp-segmentation", "generic-segmentation-offload", "tx-udp-segmentation")
# Emulated on a busy host, rxe can take this long over one case.
TIMEOUT = 900

# Runs a server's command and its client. Returns the client's output.
Runner = Callable[[str], str]


class Testbed(Protocol):
    """Two ends. `description` names them in a report."""

    description: str

    def connect(self, driver: str, link: Link) -> AbstractContextManager[Runner]:
        """Give each end a device of `driver`, on a link in that state."""
        ...


@contextmanager
def offloads_off(host: Host) -> Iterator[None]:
    """Turn the segmentation offloads of the host's netdev off, and later back as they were."""
    (features,) = json.loads(host.run(f"ethtool --json -k {host.netdev}"))
    active = [name for name in OFFLOADS if features[name]["active"]]

    def turn(state: str) -> None:
        if active:
            host.run(f"ethtool -K {host.netdev} " + " ".join(f"{n} {state}" for n in active))

    turn("off")
    try:
        yield
    finally:
        turn("on")


@contextmanager
def algorithm(link: Link, *hosts: Host) -> Iterator[None]:
    """Load the link's algorithm, if it has one, and choose it on the hosts."""
    with ExitStack() as stack:
        if link.algorithm:
            stack.enter_context(loaded(example(link.algorithm)))
            configure(*hosts, cc=link.algorithm)
        yield


class Veth:
    """Two namespaces and a veth pair. The CPU that sends a packet receives it, unless `rps`."""

    def __init__(self, rps: bool = False) -> None:
        self.description = "one veth pair, with RPS" if rps else "one veth pair"
        self._rps = rps

    @contextmanager
    def connect(self, driver: str, link: Link) -> Iterator[Runner]:
        """See `Testbed`."""
        with fabric.direct(driver, mtu=link.mtu) as net, ExitStack() as stack:
            for host in () if link.offloads else net.hosts:
                stack.enter_context(offloads_off(host))
            for host in net.hosts if self._rps else ():
                host.receive_on(host.netdev, 2)
            stack.enter_context(algorithm(link, *net.hosts))
            yield lambda command: net.run_pair(command, timeout=TIMEOUT)[1]


class TwoHosts:
    """This host and another, each running the same cases and keeping step over TCP.

    The netdev keeps its MTU. A case for a smaller one asks perftest for smaller packets.
    """

    def __init__(self, netdev: str, peer: str, serving: bool) -> None:
        self.description = f"{netdev} to {peer}"
        self._serving = serving
        here = Host(None, DEVICE)
        (interface,) = json.loads(here.run(f"ip -j address show dev {netdev}"))
        addresses = [each["local"] for each in interface["addr_info"] if each["family"] == "inet"]
        if not addresses:
            raise ValueError(f"{netdev} has no IPv4 address")
        here.ports = [Port(netdev, addresses[0], "")]
        self._net = Fabric(here, Host(None, DEVICE, [Port(netdev, peer, "")]))
        self._meet = Rendezvous(addresses[0], peer, serving, TIMEOUT).meet

    def _run(self, command: str) -> str:
        here = self._net.a
        if not self._serving:
            self._meet(command)
            return here.run(self._net.expand(f"{command} {{peer}}", here), TIMEOUT)
        with here.serve(self._net.expand(command, here)) as server:
            self._meet(command)
            return server.wait(TIMEOUT)

    @contextmanager
    def connect(self, driver: str, link: Link) -> Iterator[Runner]:
        """See `Testbed`. On the serving host, the runner returns the server's output."""
        here = self._net.a
        if here.sysfs.exists():
            raise FileExistsError(f"an RDMA device named {DEVICE} exists already")
        with ExitStack() as stack:
            if not link.offloads:
                stack.enter_context(offloads_off(here))
            stack.callback(here.delete_device)
            here.add_device(fabric.each_end(driver)[self._serving])
            stack.enter_context(algorithm(link, here))
            yield self._run
            self._meet(driver)
