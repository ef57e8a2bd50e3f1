#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Netdevs above a plane work in any namespace and VRF, and are kept apart."""

import os
import socket
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from fabric import connect, topology
from fabric.stream import streaming
from lib import fabric, harness, ktap
from lib.fabric import Fabric
from lib.host import Host, Namespace, Port
from lib.process import run, wait_for
from lib.traffic import counting
from verbs import stranger
from wire.packet import UDP_PORT

IPV6_FREEBIND = 78
MACVLAN = "macvlan mode bridge"
# An empty datagram for a queue pair that does not exist.
DATAGRAM = struct.pack("!BxHIIH18x", 0xDF, 0, 7, 7, 0x8000)


def send(space: Namespace, destination: str, packet: bytes, **options: str) -> None:
    """Send one UDP datagram, perhaps from a forged `source` or in a `vrf`."""
    family = socket.AF_INET6 if ":" in destination else socket.AF_INET
    with space.entered(), socket.socket(family, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        sender.setsockopt(
            socket.SOL_SOCKET, socket.SO_BINDTODEVICE, options.get("vrf", "").encode()
        )
        if family == socket.AF_INET6:
            sender.setsockopt(socket.IPPROTO_IPV6, IPV6_FREEBIND, 1)
        sender.bind((options.get("source", ""), 0))
        sender.sendto(packet, (destination, UDP_PORT))


@contextmanager
def pods(net: Fabric, kind: str = MACVLAN, lower: str = "") -> Iterator[Fabric]:
    """A container on each host, with a netdev of `kind` on each plane, or on `lower`."""
    with fabric.namespaces("pod_a", "pod_b") as spaces:
        ends = []
        for number, (host, space) in enumerate(zip(net.hosts, spaces, strict=True), 1):
            pod = Host(space.netns, host.device)
            for plane, port in enumerate(host.ports):
                own = Port(f"net{plane}", f"10.9.{plane}.{number}", f"fd00:9:{plane}::{number}")
                pod.ports.append(own)
                host.batch(
                    "ip",
                    f"link add {own.netdev} link {lower or port.netdev} type {kind}",
                    f"link set {own.netdev} netns {pod.netns}",
                )
                pod.batch(
                    "ip",
                    "link set lo up",
                    f"link set {own.netdev} up",
                    f"address add {own.ipv4}/24 dev {own.netdev}",
                    f"address add {own.ipv6}/64 dev {own.netdev} nodad",
                )
            ends.append(pod)
        yield Fabric(ends[0], ends[1])


@ktap.mark("quick", "macvlan", kind=MACVLAN)
@ktap.mark("long", "macvlan_ipv6", kind=MACVLAN, version=6)
@ktap.mark("long", "ipvlan", kind="ipvlan mode l2")
@ktap.mark("long", "ipvlan_l3s", kind="ipvlan mode l3s")
@ktap.mark("long", "vlan", kind="vlan id 7")
@ktap.mark("long", "macvlan_on_a_vlan", kind=MACVLAN, lower="tagged")
def test_container(kind: str, version: int = 4, lower: str = "") -> None:
    with fabric.direct() as net:
        for host, peer in (net.hosts, net.hosts[::-1]):
            if lower:
                host.batch("ip", f"link add {lower} link eth0 up type vlan id 7")
            if "l3s" in kind:
                host.batch("ip", f"route add 10.9.0.0/24 via {peer.ipv4}")
        with pods(net, kind, lower) as inside:
            connect.every_way(inside, version)


@ktap.mark("long")
def test_container_uses_every_plane() -> None:
    with fabric.direct(planes=2) as net, pods(net) as inside:
        for pod, peer in (inside.hosts, inside.hosts[::-1]):
            pod.batch("ip", f"route add {peer.ipv4} via {peer.ports[1].ipv4} metric 2")
            pod.batch("ip", f"route add {peer.ipv4} dev net0 metric 1")
        with streaming(inside, depth=2) as stream:
            stream.advance(8)
            net.a.batch("tc", f"qdisc add dev eth0 root {topology.DEAD.netem()}")
            stream.advance(32)
        inside.b.gid_index(inside.b.ports[1].ipv4)
        connect.rdma_cm(inside, inside.b.ports[1].ipv4)


def test_container_is_deleted_under_traffic() -> None:
    with fabric.direct() as net, pods(net) as inside:
        connect.addresses(inside)
        with harness.traffic(inside, "holder") as (holder,):
            holder.wait_output("# moving")
            # The end of a cable goes only once the namespace is being taken apart.
            inside.a.batch("ip", f"link add tie type veth peer tie netns {net.a.netns}")
            run(f"ip netns delete {inside.a.netns}")
            holder.wait_output("# failed")
            wait_for(lambda: "tie" not in net.a.run("ip link"), "the namespace to go")
        connect.reliable(net, connect.addresses(net))


@ktap.mark("long")
def test_netdev_moves_on_and_frees_the_port() -> None:
    with fabric.direct() as net, pods(net) as inside, fabric.namespaces("next") as (other,):
        assert f":{UDP_PORT} " in inside.a.run("ss -uan")
        inside.a.batch("ip", f"link set net0 netns {other.netns}")
        assert f":{UDP_PORT} " not in inside.a.run("ss -uan")
        other.batch("ip", "link set net0 up", f"address add {inside.a.ipv4}/24 dev net0")
        connect.every_way(Fabric(Host(other.netns, net.a.device, inside.a.ports), inside.b))


def forge_write(net: Fabric, space: Namespace, destination: str, **options: str) -> None:
    """Send what a's first write would be, from a's address in `space`. b must refuse it."""
    ends = list(zip(net.hosts, connect.addresses(net, 6), strict=True))
    with harness.start("verbs_source", net, ends=ends) as program:
        send(space, destination, stranger.first_write(program), source=net.a.ipv6, **options)
        stranger.await_outcome(program, net.b)
    assert [net.b.counters()[name] for name in stranger.OUTCOMES] == [1, 0]


def test_container_cannot_pose_as_the_hosts_peer() -> None:
    with fabric.direct() as net, pods(net) as inside:
        inside.b.batch("ip", f"address add {net.a.ipv6}/128 dev lo")
        forge_write(net, inside.b, inside.b.ipv6)


@ktap.mark("quick", "ipv4", version=4)
@ktap.mark("long", "ipv6", version=6)
def test_vrf(version: int) -> None:
    with fabric.direct() as net:
        for host in net.hosts:
            topology.enslave(host)
        # rdma_cm knows the VRF only by the source address.
        connect.every_way(net, version, bind=True)
        own = connect.addresses(net, version)[0]
        connect.reliable(Fabric(net.a, net.a), [own, own])
        for host in net.hosts:
            host.batch("ip", "link delete red")
        connect.reliable(net, connect.addresses(net, version))


@ktap.mark("long")
def test_socket_in_a_vrf_cannot_pose_as_the_peer() -> None:
    with fabric.direct() as net:
        topology.enslave(net.b)
        forge_write(net, net.b, net.b.ipv6, vrf="red")


def add_tenant(host: Host, lower: str, *addresses: str) -> None:
    """Give a host the macvlan `tenant` on `lower`, in the VRF `blue`."""
    host.batch(
        "ip",
        "link add blue up type vrf table 11",
        f"link add tenant link {lower} master blue up type {MACVLAN}",
        *(f"address add {address} dev tenant" for address in addresses),
    )


def test_other_vrf_cannot_pose_as_the_peer() -> None:
    with fabric.direct() as net:
        add_tenant(net.b, "eth0", "fd00:9::2/64")
        net.b.batch("ip", f"address add {net.a.ipv6}/128 dev blue")
        forge_write(net, net.b, "fd00:9::2", vrf="blue")


def test_connection_keeps_out_of_another_vrf() -> None:
    with fabric.direct(planes=2) as net:
        ends = connect.addresses(net)
        add_tenant(net.a, "eth1", f"{net.a.ipv4}/24")
        connect.every_way(net)
        assert ends[1] not in net.a.run("ip neighbour show dev tenant")


def test_vrf_set_up_by_another_user() -> None:
    networkd = "setpriv --reuid 1 --inh-caps +net_admin --ambient-caps +net_admin"
    with fabric.direct() as net:
        for host in net.hosts:
            host.run(f"{networkd} ip link add red up type vrf table 10")
            host.run(f"{networkd} ip link set eth0 master red")
        connect.reliable(net, connect.addresses(net))


def test_device_on_loopback_leaves_others_alone() -> None:
    with fabric.direct() as net:
        other = Host(net.a.netns, f"{net.a.device}_lo", [Port("lo", "127.0.0.1", "::1")])
        try:
            other.add_device()
            for host, address in ((net.a, net.a.ipv4), (net.a, net.a.ipv6), (other, other.ipv4)):
                connect.reliable(Fabric(host, host), [address, address])
        finally:
            other.delete_device()


def test_broadcast_is_delivered_once() -> None:
    packet = DATAGRAM + struct.pack("<I", zlib.crc32(DATAGRAM))
    with fabric.direct() as net, pods(net), counting(net.b) as moved:
        for destination in ("10.0.0.255", "255.255.255.255"):
            send(net.a, destination, packet, source=net.a.ipv4)
        wait_for(lambda: net.b.counters()["rx_packets"] >= 2, "the broadcasts")
    assert moved[0]["rx_packets"] == 2, moved[0]


def test_multicast_is_delivered_on_every_cpu() -> None:
    cpus = os.sched_getaffinity(0)
    with fabric.direct() as net:
        try:
            for cpu in cpus:
                os.sched_setaffinity(0, {cpu})
                harness.run("verbs_datagram", net, "multicast_reaches_each_member")
        finally:
            os.sched_setaffinity(0, cpus)


ktap.main()
