#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Packets fit their routes, and have the priority of their traffic class."""

import json

from fabric import connect, topology
from lib import fabric, ktap
from lib.fabric import Fabric
from lib.host import Host, Port, configure
from lib.traffic import counting

# rdma_cm takes this to fit 4,096 bytes of payload. Over IPv6 it does not.
TIGHT_MTU = 4192


def fragmented(host: Host) -> int:
    """How many packets IP has cut into fragments."""
    counters = json.loads(host.run("nstat -jasz IpFragOKs Ip6FragOKs"))["kernel"]
    return int(sum(counters.values()))


def connect_whole(net: Fabric) -> None:
    """Connect over IPv6. No packet may be too big."""
    with counting(*net.hosts) as moved:
        connect.rdma_cm(net, connect.addresses(net, 6)[1])
    for host, counters in zip(net.hosts, moved, strict=True):
        assert not counters["tx_too_big"] and not fragmented(host), counters


@ktap.mark("quick", "both", server_mtu=TIGHT_MTU)
@ktap.mark("long", "client", server_mtu=9000)
def test_rdma_cm_on_a_tight_link(server_mtu: int) -> None:
    with fabric.direct(mtu=TIGHT_MTU) as net:
        net.b.batch("ip", f"link set eth0 mtu {server_mtu}")
        connect_whole(net)


@ktap.mark("long")
def test_rdma_cm_to_a_server_on_a_tight_link() -> None:
    with fabric.routed(mtu=9000) as net:
        net.b.batch("ip", f"link set eth0 mtu {TIGHT_MTU}")
        connect.rdma_cm(net, connect.addresses(net, 6)[1])


@ktap.mark("long")
def test_rdma_cm_over_source_routes() -> None:
    with topology.source_routed(2, mtu=fabric.MTU) as net:
        connect_whole(net)


@ktap.mark("quick", "ipv4", version=4)
@ktap.mark("long", "ipv6", version=6)
@ktap.mark("long", "ipv4_in_a_vrf", version=4, vrf=True)
@ktap.mark("long", "ipv6_in_a_vrf", version=6, vrf=True)
def test_router_says_too_big(version: int, vrf: bool = False) -> None:
    with fabric.routed() as net:
        for side, host in enumerate(net.hosts if vrf else (), 1):
            topology.enslave(host)
            host.batch(
                "ip",
                f"route add 10.0.0.0/16 via 10.0.{side}.{fabric.ROUTER} vrf red",
                f"route add fd00::/32 via fd00:0:{side}::{fabric.ROUTER} vrf red",
            )
        routes = ("10.0.1.1/32", "fd00:0:1::1/128", "10.0.2.1/32", "fd00:0:2::1/128")
        net.routers[0].batch(
            "ip",
            *(
                f"route add {route} dev {netdev} mtu lock 1500"
                for route, netdev in zip(routes, ("to_a", "to_a", "to_b", "to_b"), strict=True)
            ),
        )
        ends = connect.addresses(net, version)
        # The first connection learns of the limit when it has its MTU already.
        connect.rdma_cm(net, ends[1], ends[0])
        before = [fragmented(host) for host in net.hosts]
        assert all(before), before
        connect.rdma_cm(net, ends[1], ends[0])
        assert [fragmented(host) for host in net.hosts] == before


def test_traffic_class_sets_the_priority() -> None:
    with fabric.direct() as net:
        tally = topology.Tally(net.b, data="vlan pcp 3", acks="vlan pcp 5")
        for number, host in enumerate(net.hosts, 1):
            host.batch(
                "ip",
                "link add tagged link eth0 up type vlan id 7 egress-qos-map 2:3 4:5",
                f"address add 10.9.0.{number}/24 dev tagged",
            )
            host.ports = [Port("eth0", f"10.9.0.{number}", "")]
        # IP_TOS makes priority 2 of this, and 4 of the acks' DSCP.
        configure(*net.hosts, data_dscp=26)
        connect.rdma_cm(net, connect.addresses(net)[1])
        frames = tally.read()
    assert frames["data"] and frames["acks"], frames


ktap.main()
