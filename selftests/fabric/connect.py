# SPDX-License-Identifier: GPL-2.0
"""Each way to reach a peer, tried once between the hosts of a fabric."""

from collections.abc import Sequence

from lib import harness
from lib.fabric import Fabric
from lib.traffic import crossing

# Several full packets at any path MTU.
PING_BYTES = 20000
PINGS = 4


def addresses(net: Fabric, version: int = 4) -> list[str]:
    """The hosts' addresses, once both have a GID."""
    chosen = [host.ipv4 if version == 4 else host.ipv6 for host in net.hosts]
    for host, address in zip(net.hosts, chosen, strict=True):
        host.gid_index(address)
    return chosen


def rdma_cm(net: Fabric, server: str, client: str = "") -> None:
    """Connect to b's address `server`, perhaps from a's `client`, and check reads and writes."""
    options = f"-a {server} -V -S {PING_BYTES} -C {PINGS}"
    bind = f"-I {client}" if client else ""
    with crossing(net.hosts, 2 * PINGS * PING_BYTES):
        net.run_pair(f"rping -s {options}", f"rping -c {options} {bind}", timeout=30)


def _run(net: Fabric, ends: Sequence[str], program: str, cases: str) -> None:
    harness.run(program, net, cases, 90, ends=list(zip(net.hosts, ends, strict=True)))


def reliable(net: Fabric, ends: Sequence[str]) -> None:
    """Connect two RC queue pairs, with the first GIDs that have these addresses."""
    _run(net, ends, "verbs_transfer", "inline_data")


def datagrams(net: Fabric, ends: Sequence[str]) -> None:
    """Send a datagram each way. Neither may be lost."""
    _run(net, ends, "verbs_datagram", "reply_to_the_address_in_the_header")


def every_way(net: Fabric, version: int = 4, bind: bool = False) -> None:
    """RC, UD and rdma_cm, whose client may `bind` to its address."""
    ends = addresses(net, version)
    reliable(net, ends)
    datagrams(net, ends)
    rdma_cm(net, ends[1], ends[0] if bind else "")
