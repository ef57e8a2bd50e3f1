#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Addresses, links, peers and devices that come and go."""

import json
import os

from lib import fabric, harness, ktap
from lib.host import Host
from lib.traffic import DRIVER, counting, crossing

RPING_BYTES = 2 * 10 * 8000


def link_local(host: Host) -> str:
    (link,) = json.loads(host.run(f"ip -j -6 address show dev {host.netdev} scope link"))
    return str(next(entry["local"] for entry in link["addr_info"] if entry))


def test_pingpong_on_each_gid() -> None:
    with fabric.direct(DRIVER) as net:
        for addresses in zip(*((h.ipv4, h.ipv6, link_local(h)) for h in net.hosts), strict=True):
            client, server = (
                f"ibv_rc_pingpong -d {host.device} -g {host.gid_index(address)} -c -n 10"
                for host, address in zip(net.hosts, addresses, strict=True)
            )
            with crossing(net.hosts, 20 * 4096):
                net.run_pair(server, f"{client} {{peer}}")


def test_ipsec_policy_applies() -> None:
    with fabric.direct() as net:
        if "Cannot open netlink" in net.a.run("sh -c 'ip xfrm policy 2>&1'", check=False):
            raise ktap.Skip("the kernel has no IPsec")
        for address, peer in ((net.a.ipv4, net.b.ipv4), (net.a.ipv6, net.b.ipv6)):
            net.a.run(f"ip xfrm policy add dst {peer} proto udp dport 2766 dir out action block")
            client, server = (
                f"ibv_rc_pingpong -d {host.device} -g {host.gid_index(own)} -e"
                for host, own in ((net.a, address), (net.b, peer))
            )
            with counting(*net.hosts) as moved, net.pair(server, f"{client} {{peer}}") as ends:
                ends[1].wait_output("retry counter exceeded")
            assert moved[0]["tx_no_route"] and not moved[1]["rx_packets"], moved


def rping_above(*links: str) -> None:
    """Put an address on `upper`, which `links` stack on eth0, and connect through it."""
    with fabric.direct(DRIVER) as net:
        for number, host in enumerate(net.hosts, 1):
            address = f"10.9.0.{number}"
            host.batch("ip", *links, f"address add {address}/24 dev upper", "link set upper up")
            host.gid_index(address)
        options = "-a 10.9.0.2 -V -S 8000 -C 10"
        with crossing(net.hosts, RPING_BYTES):
            net.run_pair(f"rping -s {options}", f"rping -c {options}")


def test_address_on_a_vlan() -> None:
    rping_above("link add upper link eth0 type vlan id 7")


def test_address_on_a_bond() -> None:
    rping_above(
        "link add upper mtu 4200 type bond mode active-backup",
        "link set eth0 down",
        "link set eth0 master upper",
    )


def test_two_senders_on_one_cpu_at_high_loss() -> None:
    """The links deliver on the sender's CPU, so pinning the programs confines everything."""
    cpus = os.sched_getaffinity(0)
    with fabric.routed(fabric.Faults(loss=10), DRIVER) as net, crossing(net.hosts, 1):
        os.sched_setaffinity(0, {min(cpus)})
        try:
            senders = [harness.start("verbs_transfer", net, "sends writes") for _ in range(2)]
        finally:
            os.sched_setaffinity(0, cpus)
        for sender in senders:
            harness.finish(sender)
        assert net.drops()


@ktap.mark("quick", "100", case="a_hundred_connections")
@ktap.mark("long", "3000", case="thousands_of_connections")
def test_connections_leave_nothing(case: str) -> None:
    with fabric.direct(DRIVER) as net:
        before = harness.resources()
        harness.run("verbs_lifetime", net, case)
        harness.await_resources(before)


def disrupted(net: fabric.Fabric, case: str, command: str) -> None:
    harness.run("verbs_lifetime", net, case, disruption=command)


def test_peer_namespace_is_deleted() -> None:
    with fabric.routed(driver=DRIVER) as net:
        disrupted(net, "peer_is_deleted", f"ip netns delete {net.b.netns}")
        net.b.await_removal()


def test_peer_falls_silent() -> None:
    with fabric.routed(driver=DRIVER) as net:
        silence = f"tc -n {net.routers[0].netns} qdisc replace dev to_b root netem loss 100%"
        disrupted(net, "peer_falls_silent", silence)


def test_device_is_deleted_while_in_use() -> None:
    with fabric.direct(DRIVER) as net:
        disrupted(net, "device_is_removed", f"timeout 20 rdma link del {net.a.device}")


def test_netdev_is_deleted_while_in_use() -> None:
    with fabric.routed(driver=DRIVER) as net:
        delete = f"timeout 20 ip -n {net.a.netns} link delete eth0"
        disrupted(net, "device_is_removed", delete)
        net.a.await_removal()


def test_port_follows_the_link() -> None:
    with fabric.direct(DRIVER) as net:
        ip = f"ip -n {net.b.netns} link"
        toggle = f"{ip} set eth0 $({ip} show up dev eth0 | grep -q eth0 && echo down || echo up)"
        disrupted(net, "port_follows_the_link", toggle)


ktap.main()
