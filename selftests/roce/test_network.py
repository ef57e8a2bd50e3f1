#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""RoCEv2 on the network path that it shares with MetaRoCE: batches, VRFs and containers."""

from lib import fabric, harness, ktap

CASES = "rc_first_end_sends datagrams_arrive_once"
ONE_BY_ONE = "--rate_limit 2000 --rate_units p --rate_limit_type SW --burst_size 1"


@ktap.mark("long", "fixed_ids", options=f"-s 64 {ONE_BY_ONE}", fewer_than="tx_batches")
@ktap.mark("long", "rising_ids", options="-s 65536", fewer_than="tx_packets")
def test_gro_keeps_the_icrc(options: str, fewer_than: str) -> None:
    """Lone packets all have the IPv4 id 0, and those of a burst count up. GRO merges both kinds."""
    with fabric.routed(driver="rocev2") as net:
        (router,) = net.routers
        router.run("ethtool -K to_b tso off")
        router.run("tc qdisc replace dev to_b root netem slot 5ms 5ms")
        net.b.run("ethtool -K eth0 gro on")
        net.run_pair(f"ib_write_bw -d {{dev}} -x {{gid}} -n 100 {options}")
        counters = net.b.counters()
        assert counters["rx_batches"] < net.a.counters()[fewer_than], counters
        assert not counters["drop_crc"], counters


def test_ipv6() -> None:
    with fabric.direct("auto+rxe") as net:
        net.ipv6 = True
        for host in net.hosts:
            host.gid_index(host.ipv6)
        harness.run("roce_auto", net, CASES)


def test_vrf() -> None:
    with fabric.direct("rocev2") as net:
        for host in net.hosts:
            host.batch("ip", "link add red up type vrf table 10", "link set eth0 master red")
            host.gid_index()
        harness.run("roce_auto", net, CASES)


def test_container() -> None:
    with fabric.direct("rxe+rocev2") as net, fabric.namespaces("container") as (container,):
        net.b.run(f"ip link add guest link eth0 netns {container.netns} type macvlan")
        container.batch("ip", "address add 10.0.0.3/24 dev guest", "link set guest up")
        net.b.gid_index("10.0.0.3")
        harness.run("roce_auto", net, CASES, ends=[(net.a, net.a.ipv4), (net.b, "10.0.0.3")])


ktap.main(tier="long")
