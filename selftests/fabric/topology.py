# SPDX-License-Identifier: GPL-2.0
"""Fabrics with several ways between two hosts.

    planes       a ethP ------------------- to_a [ router P ] to_b ------------------- ethP b
    leaf_spine   a eth0 --- [ leaf ] ethP --- to_a [ spine P ] to_b --- ethP [ leaf ] --- eth0 b

Either way, `Fabric.set_faults` and `Fabric.drops` call router or spine P a plane.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lib import fabric
from lib.fabric import MTU, ROUTER, Fabric, Faults
from lib.host import Host, Namespace, Port, configure

DEAD = Faults(loss=100)

# As in trim.bpf.c.
TRIM_PERIOD = 16
TRIMMED_DSCP = 9

# The subnet of each host, as lib.fabric numbers them, and the router's link to it.
SIDES = {1: "to_a", 2: "to_b"}
FIRST_MARK = 100


def link(rate_mbit: float, rtt_ms: float = 1, loss: float = 0) -> Faults:
    """A bottleneck with a queue of 1,000 packets."""
    return Faults(rate_mbit=rate_mbit, delay_ms=rtt_ms / 2, loss=loss, limit=1000)


def carried(net: Fabric) -> list[int]:
    """The bytes that each router has taken in from a's side."""
    totals = []
    for router in net.routers:
        with router.entered():
            table = Path("/proc/thread-self/net/dev").read_text()
        totals.append(int(table.partition("to_a:")[2].split()[0]))
    return totals


def queue_statistics(router: Namespace, kind: str) -> dict[str, int]:
    """What tc says of a router's qdisc toward b."""
    qdiscs = json.loads(router.run("tc -j -s qdisc show dev to_b"))
    return dict(next(qdisc for qdisc in qdiscs if qdisc["kind"] == kind))


def route_to_hosts(net: Fabric, plane: int) -> None:
    """Tell the router of a plane the way to the hosts' first addresses."""
    routes = [
        f"route replace {address} via {gateway}"
        for host in net.hosts
        for address, gateway in (
            (host.ipv4, host.ports[plane].ipv4),
            (host.ipv6, host.ports[plane].ipv6),
        )
    ]
    if plane:
        net.routers[plane].batch("ip", *routes)


@contextmanager
def planes(count: int, faults: Faults | None = None) -> Iterator[Fabric]:
    """Planes, each of which has a route to the first addresses of both hosts."""
    with fabric.routed(faults, planes=count) as net:
        for side, host, peer in ((1, net.a, net.b), (2, net.b, net.a)):
            routes = [
                f"route add {address} via {gateway} metric {plane + 1}"
                for plane in range(count)
                for address, gateway in (
                    (peer.ipv4, f"10.{plane}.{side}.{ROUTER}"),
                    (peer.ipv6, f"fd00:{plane}:{side}::{ROUTER}"),
                )
            ]
            host.batch("ip", *routes)
        for plane in range(count):
            route_to_hosts(net, plane)
        yield net


def set_carrier(net: Fabric, plane: int, host: Host, up: bool) -> None:
    """Pull a host's cable out of one of the `planes`, or put it back."""
    router, netdev = net.routers[plane], SIDES[net.hosts.index(host) + 1]
    router.sysctl("net.ipv6.conf.all.keep_addr_on_down", 1)
    router.batch("ip", f"link set {netdev} {'up' if up else 'down'}")
    if up:
        route_to_hosts(net, plane)


def enslave(host: Host) -> None:
    """Put a host's first link in the VRF `red`. It keeps its addresses, but not its routes."""
    host.sysctl("net.ipv6.conf.all.keep_addr_on_down", 1)
    host.batch("ip", "link add red up type vrf table 10", f"link set {host.netdev} master red")


def _attach(host: Host, leaf: Host, side: int, spines: int, mtu: int) -> None:
    """Cable a host to its leaf, which hashes the other side's traffic over the spines."""
    v4, v6 = f"10.100.{side}.", f"fd00:100:{side}::"
    host.ports = [Port("eth0", f"{v4}1", f"{v6}1")]
    leaf.batch(
        "ip",
        f"link add edge mtu {mtu} type veth peer eth0 mtu {mtu} netns {host.netns}",
        f"address add {v4}{ROUTER}/24 dev edge",
        f"address add {v6}{ROUTER}/64 dev edge nodad",
        "link set edge up",
        f"route add 10.100.{3 - side}.0/24 "
        + " ".join(f"nexthop via 10.{spine}.{side}.{ROUTER}" for spine in range(spines)),
    )
    for name in ("ipv4.ip_forward", "ipv6.conf.all.forwarding", "ipv4.fib_multipath_hash_policy"):
        leaf.sysctl(f"net.{name}", 1)
    host.batch(
        "ip",
        "link set lo up",
        f"address add {v4}1/24 dev eth0",
        f"address add {v6}1/64 dev eth0 nodad",
        "link set eth0 up",
        f"route add default via {v4}{ROUTER}",
        f"route add default via {v6}{ROUTER}",
    )


@contextmanager
def leaf_spine(
    spines: int, faults: Faults | None = None, driver: str | None = "metaroce", mtu: int = MTU
) -> Iterator[tuple[Fabric, tuple[Host, Host]]]:
    """Hosts with one link each, and the leaves between them. IPv4 takes ECMP, hashed on ports."""
    with (
        fabric.routed(faults, driver=None, planes=spines, mtu=mtu) as core,
        fabric.namespaces("a", "b") as spaces,
        ExitStack() as devices,
    ):
        a, b = (Host(s.netns, leaf.device) for s, leaf in zip(spaces, core.hosts, strict=True))
        for side, host, leaf in zip(SIDES, (a, b), core.hosts, strict=True):
            _attach(host, leaf, side, spines, mtu)
            for spine, port in zip(core.routers, leaf.ports, strict=True):
                spine.batch("ip", f"route add 10.100.{side}.0/24 via {port.ipv4}")
            if driver:
                devices.callback(host.delete_device)
                host.add_device(driver)
        yield Fabric(a, b, core.routers), core.hosts


@contextmanager
def ecmp(
    paths: int, faults: Faults | None = None, driver: str | None = "metaroce", seed: int = 1
) -> Iterator[Fabric]:
    """Hosts whose leaves choose among equal-cost paths. `seed` picks their hash function."""
    with leaf_spine(paths, faults, driver) as (net, leaves):
        for leaf in leaves:
            leaf.sysctl("net.ipv4.fib_multipath_hash_seed", seed)
        yield net


@contextmanager
def source_routed(spines: int, faults: Faults | None = None, mtu: int = 4400) -> Iterator[Fabric]:
    """Hosts whose IPv6 addresses meet only by SRv6, with one segment list through each spine.

    Spine P has the segment fd00:P:e::. The leaf of side S has fd00:100:dS::, which decapsulates.
    """
    with leaf_spine(spines, faults, mtu=mtu) as (net, leaves):
        for number, spine in enumerate(net.routers):
            spine.batch("ip", f"route add fd00:{number}:e:: encap seg6local action End dev to_a")
        for side, host, leaf in zip(SIDES, net.hosts, leaves, strict=True):
            far, peer = 3 - side, net.hosts[2 - side]
            end = f"encap seg6local action End.DX6 nh6 {host.ipv6} dev edge"
            leaf.batch("ip", f"route add fd00:100:d{side}:: {end}")
            for number, spine in enumerate(net.routers):
                spine.batch("ip", f"route add fd00:100:d{side}:: via {leaf.ports[number].ipv6}")
                mark = FIRST_MARK + number
                segments = f"encap seg6 mode encap segs fd00:{number}:e::,fd00:100:d{far}::"
                host.batch("ip", f"route add {peer.ipv6} {segments} dev eth0 table {mark}")
                host.run(f"ip -6 rule add fwmark {mark} table {mark}")
        configure(*net.hosts, source_route_mark=FIRST_MARK, source_routes=spines)
        yield net


def trim(router: Namespace) -> None:
    """Have a router trim one in `TRIM_PERIOD` of the long packets toward b."""
    router.batch(
        "tc",
        "qdisc add dev to_b clsact",
        "filter add dev to_b egress bpf direct-action obj /usr/local/bin/trim.bpf.o sec tc",
    )


class Tally:
    """Counts the frames that reach a host's first link and match an nftables expression."""

    def __init__(self, host: Host, **matches: str) -> None:
        self.host = host
        rules = "".join(f'{match} counter comment "{name}"\n' for name, match in matches.items())
        hook = f"type filter hook ingress device {host.netdev} priority 0"
        host.run("nft -f -", stdin=f"table netdev tally {{\nchain in {{\n{hook}\n{rules}}}\n}}\n")

    def read(self) -> dict[str, int]:
        """The count for each name."""
        items = json.loads(self.host.run("nft -j list table netdev tally"))["nftables"]
        rules = (item["rule"] for item in items if "rule" in item)
        return {rule["comment"]: rule["expr"][-1]["counter"]["packets"] for rule in rules}
