#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Every plane's addresses are GIDs, and a job starts on a host that has lost a plane."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv6Address

from fabric import connect, topology
from fabric.stream import streaming
from lib import fabric, ktap
from lib.fabric import ROUTER, Fabric
from lib.host import Host, Port, configure
from lib.process import wait_for


def gids(host: Host) -> set[tuple[str, str]]:
    """The IPv4 addresses in the GID table, each with the name of its netdev."""
    found = set()
    for entry in (host.sysfs / "ports/1/gids").iterdir():
        with suppress(OSError):
            if address := IPv6Address(entry.read_text().strip()).ipv4_mapped:
                netdev = (host.sysfs / "ports/1/gid_attrs/ndevs" / entry.name).read_text()
                found.add((str(address), netdev.strip()))
    return found


def expect_gids(host: Host, *wanted: tuple[str, str]) -> None:
    with suppress(TimeoutError):
        wait_for(lambda: gids(host) == set(wanted), "the GIDs", 10)
    assert gids(host) == set(wanted), gids(host)


def test_gids_follow_the_planes() -> None:
    with fabric.direct(planes=2) as net, fabric.namespaces("away") as (away,):
        a, first, second = net.a, ("10.0.0.1", "eth0"), ("10.1.0.1", "eth1")
        expect_gids(a, first, second)
        assert "upper_" not in a.run("ls /sys/class/net/eth0/")
        a.batch(
            "ip",
            "address add 10.7.0.1/24 dev eth1",
            "link add vlan link eth1 up type vlan id 8",
            "address add 10.8.0.1/24 dev vlan",
        )
        vlan = ("10.8.0.1", "vlan")
        expect_gids(a, first, second, ("10.7.0.1", "eth1"), vlan)
        a.batch("ip", "address delete 10.7.0.1/24 dev eth1")
        expect_gids(a, first, second, vlan)
        configure(a, remove_plane="eth1")
        expect_gids(a, first)
        a.run(f"rdma link add {a.device} type metaroce netdev eth1")
        expect_gids(a, first, second, vlan)
        a.batch("ip", f"link set eth0 netns {away.netns}")
        expect_gids(a, second, vlan)
        connect.rdma_cm(net, net.b.ports[1].ipv4)


@ktap.mark("long", "bond", kind="bond mode active-backup", plane="top")
@ktap.mark("long", "bridge", kind="bridge", plane="top")
@ktap.mark("long", "bond_member", kind="bond mode active-backup", plane="eth1")
@ktap.mark("long", "bridge_member", kind="bridge", plane="eth1")
def test_second_plane_is_stacked(kind: str, plane: str) -> None:
    with fabric.direct(None, planes=2) as net:
        for number, host in enumerate(net.hosts, 1):
            host.batch(
                "ip",
                f"link add top mtu {fabric.MTU} up type {kind}",
                "address flush dev eth1",
                "link set eth1 down",
                "link set eth1 master top",
                "link set eth1 up",
                f"address add 10.9.0.{number}/24 dev top",
            )
            host.ports[1] = Port(plane, f"10.9.0.{number}", "")
            host.add_device()
            expect_gids(host, (host.ipv4, "eth0"), (f"10.9.0.{number}", "top"))
        connect.rdma_cm(net, "10.9.0.2")
        net.a.batch("ip", "link delete top")
        expect_gids(net.a, (net.a.ipv4, "eth0"))


@contextmanager
def one_address(ecmp: bool = False, metrics: tuple[int, int] = (1, 2)) -> Iterator[Fabric]:
    """Two routed planes. Each host has its first addresses on both, and resolves its neighbours."""
    with fabric.routed(driver=None, planes=2) as net:
        for side, host, peer in ((1, net.a, net.b), (2, net.b, net.a)):
            lines = ["neighbour flush all nud permanent"]
            lines += [f"address add {host.ipv4}/32 dev eth1"]
            lines += [f"address add {host.ipv6}/128 dev eth1 nodad"]
            for own, far, gateway in (
                (host.ipv4, peer.ipv4, f"10.{{}}.{side}.{ROUTER}"),
                (host.ipv6, peer.ipv6, f"fd00:{{}}:{side}::{ROUTER}"),
            ):
                route = f"route add {far} src {own}"
                hops = [f"via {gateway.format(plane)}" for plane in range(2)]
                if ecmp:
                    lines += [f"{route} nexthop {hops[0]} nexthop {hops[1]}"]
                else:
                    lines += [
                        f"{route} {hop} metric {n}" for hop, n in zip(hops, metrics, strict=True)
                    ]
            host.batch("ip", *lines)
            host.add_device()
            wait_for(lambda: (host.ipv4, "eth1") in gids(host), "eth1's GIDs")  # noqa: B023
        topology.route_to_hosts(net, 1)
        # rdma_cm takes a new neighbour in any namespace for a change to its peer, and gives up.
        net.routers[1].batch(
            "ip",
            *(
                f"neighbour add {address} lladdr 02:00:00:01:{side:02x}:01 dev {netdev}"
                for (side, netdev), host in zip(topology.SIDES.items(), net.hosts, strict=True)
                for address in (host.ipv4, host.ipv6)
            ),
        )
        yield net


@ktap.mark("quick", "ipv4", version=4)
@ktap.mark("long", "ipv6", version=6)
def test_best_route_takes_the_second_plane(version: int) -> None:
    with one_address(metrics=(2, 1)) as net:
        connect.rdma_cm(net, connect.addresses(net, version)[1])


@ktap.mark("long")
def test_ecmp_route_takes_either_plane() -> None:
    with one_address(ecmp=True) as net:
        for seed in range(1, 9):
            net.a.sysctl("net.ipv4.fib_multipath_hash_seed", seed)
            connect.rdma_cm(net, net.b.ipv4)


@ktap.mark("quick", "client", end=0)
@ktap.mark("long", "server", end=1)
@ktap.mark("long", "client_ipv6", end=0, version=6)
@ktap.mark("long", "server_ipv6", end=1, version=6)
@ktap.mark("long", "client_without_routes", end=0, ignore_routes=True)
@ktap.mark("long", "server_without_routes", end=1, ignore_routes=True)
def test_start_with_a_cut_cable(end: int, version: int = 4, ignore_routes: bool = False) -> None:
    with one_address() as net:
        host = net.hosts[end]
        host.sysctl("net.ipv4.conf.all.ignore_routes_with_linkdown", int(ignore_routes))
        before = gids(host)
        topology.set_carrier(net, 0, host, up=False)
        wait_for(lambda: "eth0 down" in (host.configfs / "planes").read_text(), "the cut")
        connect.every_way(net, version)
        # Only a listener that could not answer otherwise costs the plane its GIDs.
        assert (gids(host) != before) == (ignore_routes and host is net.b), gids(host)

        topology.set_carrier(net, 0, host, up=True)
        expect_gids(host, *before)
        wait_for(lambda: "00:00:00:00:00:00" not in host.run("ip neighbour"), "real neighbours")


@ktap.mark("long", "client", end=0)
@ktap.mark("long", "server", end=1)
def test_start_with_a_link_taken_down(end: int) -> None:
    with one_address() as net:
        host = net.hosts[end]
        before = gids(host)
        host.batch("ip", "link set eth0 down")
        expect_gids(host, *(gid for gid in before if gid[1] != "eth0"))
        connect.every_way(net)
        host.batch("ip", "link set eth0 up")
        expect_gids(host, *before)


@ktap.mark("long")
def test_start_with_a_cut_cable_and_no_router() -> None:
    with fabric.direct(None, planes=2) as net:
        for host in net.hosts:
            host.batch("ip", "neighbour flush all nud permanent")
            host.batch("ip", f"address add {host.ipv4}/24 dev eth1")
            host.add_device()
        net.a.batch("ip", "link set eth0 down")
        expect_gids(net.a, (net.a.ipv4, "eth1"), (net.a.ports[1].ipv4, "eth1"))
        connect.every_way(net)


@ktap.mark("quick", "both_ways", one_way=False)
@ktap.mark("long", "one_way", one_way=True)
def test_datagrams_leave_a_silent_plane(one_way: bool) -> None:
    with topology.planes(2) as net:
        net.set_faults(topology.DEAD, plane=0, toward=net.a if one_way else None)
        connect.every_way(net)
        assert net.drops(plane=0), "nothing met the dead plane"


@ktap.mark("long", "device_on_the_bond", planes=["bond"])
@ktap.mark("long", "device_on_its_members", planes=["eth0", "eth1"])
def test_bond_fails_over(planes: list[str]) -> None:
    with fabric.direct(None, planes=2) as net:
        for number, host in enumerate(net.hosts, 1):
            enslave = ("address flush dev {}", "link set {} down", "link set {} master bond")
            host.batch(
                "ip",
                f"link add bond mtu {fabric.MTU} up type bond mode active-backup miimon 50",
                *(line.format(netdev) for netdev in ("eth0", "eth1") for line in enslave),
                f"address add 10.9.0.{number}/24 dev bond",
            )
            host.ports = [Port(netdev, f"10.9.0.{number}", "") for netdev in planes]
            host.add_device()

        def active() -> list[str]:
            path = "/sys/class/net/bond/bonding/active_slave"
            return [host.run(f"cat {path}").strip() for host in net.hosts]

        wait_for(lambda: active() == ["eth0", "eth0"], "the first member")
        with streaming(net, depth=2) as stream:
            stream.advance(8)
            net.a.batch("ip", "link set eth0 down")
            stream.until(lambda: active() == ["eth1", "eth1"], "the failover")
            stream.advance(32)
        connect.every_way(net)


ktap.main()
