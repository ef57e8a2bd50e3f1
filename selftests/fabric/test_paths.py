#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Planes, ECMP paths and source routes are all used, left when they fail, and used again."""

from collections.abc import Sequence

from fabric import topology
from fabric.stream import KIB, Stream, streaming, transfer
from fabric.topology import DEAD, carried, link
from lib import fabric, ktap
from lib.fabric import Fabric
from lib.host import configure
from lib.process import CommandError
from lib.traffic import counting

# Slow enough that an emulated CPU fills four of them.
LINK = link(10)
# More than probes and retransmissions add up to while a case waits.
REAL_TRAFFIC = 256 * KIB


def ipv6(net: Fabric) -> list[str]:
    """The hosts' IPv6 addresses."""
    return [host.ipv6 for host in net.hosts]


def expect_use(stream: Stream, net: Fabric, routers: Sequence[int]) -> None:
    """Wait until data has crossed each of these routers."""
    before = carried(net)

    def used() -> bool:
        after = carried(net)
        return all(after[index] - before[index] > REAL_TRAFFIC for index in routers)

    stream.until(used, f"data through routers {list(routers)}")


def expect_disuse(stream: Stream, net: Fabric, router: int) -> None:
    """Wait until 32 writes in a row have sent less than one write's worth to this router."""

    def unused() -> bool:
        before = carried(net)[router]
        stream.advance(32)
        return carried(net)[router] - before < stream.size

    stream.until(unused, f"data to leave router {router}")


def die_and_heal(net: Fabric, addresses: Sequence[str] | None = None) -> None:
    """One of four routers drops everything for a while."""
    with counting(net.a) as moved, streaming(net, addresses=addresses) as stream:
        expect_use(stream, net, range(4))
        net.set_faults(DEAD, plane=2)
        expect_disuse(stream, net, 2)
        net.set_faults(LINK, plane=2)
        expect_use(stream, net, range(4))
    for name in ("path_failovers", "probes_sent", "path_recoveries"):
        assert moved[0][name], f"{name} did not move"


@ktap.mark("quick", "ipv4", version=4)
@ktap.mark("long", "ipv6", version=6)
def test_plane_dies_silently(version: int) -> None:
    with topology.planes(4, LINK) as net:
        die_and_heal(net, ipv6(net) if version == 6 else None)


@ktap.mark("long", "local", end=0)
@ktap.mark("long", "remote", end=1)
def test_plane_loses_carrier(end: int) -> None:
    with topology.planes(2, LINK) as net, streaming(net) as stream:
        expect_use(stream, net, [0, 1])
        topology.set_carrier(net, 0, net.hosts[end], up=False)
        expect_disuse(stream, net, 0)
        assert "ACTIVE" in (net.hosts[end].sysfs / "ports/1/state").read_text()
        topology.set_carrier(net, 0, net.hosts[end], up=True)
        expect_use(stream, net, [0, 1])


@ktap.mark("long")
def test_plane_dead_from_the_start() -> None:
    with topology.planes(2, LINK) as net:
        net.set_faults(DEAD, plane=0)
        with streaming(net) as stream:
            expect_disuse(stream, net, 0)
            net.set_faults(LINK, plane=0)
            expect_use(stream, net, [0, 1])


@ktap.mark("long")
def test_plane_dead_one_way() -> None:
    with topology.planes(2, LINK) as net, streaming(net) as stream:
        expect_use(stream, net, [0, 1])
        net.set_faults(DEAD, plane=1, toward=net.a)
        expect_disuse(stream, net, 1)


@ktap.mark("long")
def test_lossy_plane_is_relieved() -> None:
    with topology.planes(2, LINK) as net, streaming(net) as stream:
        expect_use(stream, net, [0, 1])
        net.set_faults(link(10, loss=60), plane=1)
        stream.advance(16)
        before = carried(net)
        stream.advance(64)
        good, lossy = (now - old for now, old in zip(carried(net), before, strict=True))
        assert lossy < good / 2, f"the good plane got {good} bytes, and the lossy one {lossy}"


def test_drain_remove_and_add() -> None:
    with topology.planes(2, LINK) as net, streaming(net) as stream:
        expect_use(stream, net, [0, 1])
        for host in net.hosts:
            configure(host, drain="eth1")
            expect_disuse(stream, net, 1)
            configure(host, undrain="eth1")
            expect_use(stream, net, [0, 1])
        configure(net.a, remove_plane="eth1")
        expect_disuse(stream, net, 1)
        net.a.run(f"rdma link add {net.a.device} type metaroce netdev eth1")
        expect_use(stream, net, [0, 1])


@ktap.mark("long")
def test_device_outlives_all_planes_but_the_last() -> None:
    with topology.planes(3, LINK) as net:
        with streaming(net) as stream:
            expect_use(stream, net, range(3))
            for netdev in ("eth1", "eth0"):
                # The address of the connection must outlive the link too.
                net.a.run(f"ip address replace {net.a.ipv4}/32 dev eth2")
                net.a.run(f"ip link delete {netdev}")
                stream.advance(24)
        net.a.run("ip link delete eth2")
        net.a.await_removal()


@ktap.mark("long")
def test_sixteen_planes_and_one_port() -> None:
    with topology.planes(16, link(2)) as net:
        assert [port.name for port in (net.a.sysfs / "ports").iterdir()] == ["1"]
        net.a.run("ip link add spare type veth peer spare_peer")
        with ktap.raises(CommandError):
            net.a.run(f"rdma link add {net.a.device} type metaroce netdev spare")
        with streaming(net) as stream:
            expect_use(stream, net, range(16))


@ktap.mark("long")
def test_address_pairs() -> None:
    # Here a plane reaches only its own addresses.
    with fabric.routed(LINK, planes=3) as net:
        transfer(net, 16)
        assert max(carried(net)[1:]) < 4 * KIB, "data took a plane that has no route to the peer"
        pair = (net.a.ports[2].ipv4, net.b.ports[2].ipv4)
        with streaming(net, paths=[(f"::ffff:{pair[0]}", f"::ffff:{pair[1]}")]) as stream:
            expect_use(stream, net, [0, 2])
            net.set_faults(DEAD, plane=0)
            expect_disuse(stream, net, 0)


def test_address_pairs_given_to_one_end() -> None:
    with fabric.routed(LINK, planes=3) as net:
        ports = zip(net.a.ports[1:], net.b.ports[1:], strict=True)
        paths = [(f"::ffff:{ours.ipv4}", f"::ffff:{theirs.ipv4}") for ours, theirs in ports]
        with streaming(net, paths=paths, one_sided=True) as stream:
            expect_use(stream, net, range(3))
            # The first plane cannot make up for packets that b refuses on the others.
            net.set_faults(DEAD, plane=0)
            stream.advance(16)
            expect_use(stream, net, [1, 2])


@ktap.mark("long")
def test_ecmp_paths_die() -> None:
    with topology.ecmp(4, LINK) as net, counting(net.a) as moved, streaming(net) as stream:
        expect_use(stream, net, range(4))
        for spine in (0, 1):
            net.set_faults(DEAD, plane=spine)
        stream.advance(64)
        for spine in (0, 1):
            net.set_faults(LINK, plane=spine)
        expect_use(stream, net, range(4))
    assert moved[0]["entropy_changes"], "no flow took a new port"


def test_ecmp_path_dead_from_the_start() -> None:
    with topology.ecmp(2, LINK) as net:
        net.set_faults(DEAD, plane=0)
        with streaming(net, qps=8, depth=2, writes=4) as stream:
            stream.reach(32)
        assert net.drops(plane=0), "no flow met the dead path"


def test_spine_dies() -> None:
    with topology.source_routed(4, LINK) as net:
        die_and_heal(net, ipv6(net))


@ktap.mark("long")
def test_segment_header_gets_room() -> None:
    # 4,096 bytes of payload fit this MTU only without the segment header.
    with topology.source_routed(2, mtu=fabric.MTU) as net, counting(net.a) as moved:
        server, client = (
            f"ib_write_bw -d {host.device} -x {host.gid_index(host.ipv6)} --ipv6 -F -n 20"
            for host in (net.b, net.a)
        )
        net.run_pair(server, f"{client} {{peer}}")
    assert moved[0]["data_sent"] and not moved[0]["tx_too_big"]


@ktap.mark("long")
def test_spraying_over_256_flows() -> None:
    with topology.source_routed(4) as net:
        configure(*net.hosts, tx_flows=256, initial_window=1024, average_window=1)
        ports = net.b.spawn("tcpdump --immediate-mode -lqn -s 96 -B 16384 -Q in -i eth0 udp")
        with ports, streaming(net, size=1024 * KIB, addresses=ipv6(net)) as stream:

            def seen() -> set[str]:
                return {word for word in ports.stdout.split() if word.startswith(net.a.ipv6 + ".")}

            stream.until(lambda: len(seen()) >= 256, "256 source ports")
            expect_use(stream, net, range(4))


ktap.main()
