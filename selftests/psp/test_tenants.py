#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A profile's key reaches its own addresses, and nothing else."""

import errno
from contextlib import contextmanager

from fabric import connect
from fabric.stream import streaming
from lib import fabric, harness, ktap
from lib.fabric import Fabric
from lib.host import Host, Port, configure
from psp import datagrams
from psp.codec import OpenSsl
from psp.datagrams import listening
from psp.keys import Keys, count, encrypted, rises
from psp.peer import Peer, datagram, tapping

SUBNETS = {"red": "10.9.1", "blue": "10.9.2"}


def add_tenant(hosts, name, prefixes):
    for host in hosts:
        (host.configfs / "profiles" / name).mkdir()
    configure(*hosts, **{f"profiles/{name}/prefixes": prefixes})
    keys = Keys.new()
    keys.load(*hosts, profile=name)
    return keys


@contextmanager
def containers(net, name):
    """A tenant with a container on each host. It has a route to every address."""
    with fabric.namespaces(f"{name}_a", f"{name}_b") as spaces:
        pods = []
        for number, (host, space) in enumerate(zip(net.hosts, spaces, strict=True), 1):
            port = Port(name, f"{SUBNETS[name]}.{number}", "")
            pods.append(Host(space.netns, host.device, [port]))
            host.batch(
                "ip",
                f"link add {name} link eth0 type macvlan mode bridge",
                f"link set {name} netns {space.netns}",
            )
            pods[-1].batch(
                "ip",
                "link set lo up",
                f"link set {name} up",
                f"address add {port.ipv4}/8 dev {name}",
            )
        for host in net.hosts:
            host.batch("ip", f"route add {SUBNETS[name]}.0/24 dev eth0")
        add_tenant(net.hosts, name, f"{SUBNETS[name]}.0/24")
        yield Fabric(*pods)


def connect_error(host, own, peer, profile=""):
    output = datagrams.start(host, "connect_as_nobody", own, peer, PROFILE=profile).wait()
    return int(output.partition("# error ")[2].split()[0])


def test_containers_are_kept_apart():
    with (
        encrypted() as (net, _),
        containers(net, "red") as red,
        containers(net, "blue") as blue,
        listening(red.b) as listener,
    ):
        connect.rdma_cm(red, red.b.ipv4)
        with rises(net.a, "tx_tenant", 2):
            listener.tell(blue.a, "from blue's address")
            listener.tell(blue.a, "from red's address", source=red.a.ipv4)
        assert connect_error(blue.a, blue.a.ipv4, red.b.ipv4) == errno.EPERM
        assert connect_error(blue.a, red.a.ipv4, red.b.ipv4) == errno.EPERM
        assert connect_error(red.a, red.a.ipv4, red.b.ipv4) == 0

        # An address that nobody owns does not lead to the device's key.
        blue.a.batch("ip", "address add 10.0.0.7/24 dev blue")
        assert connect_error(blue.a, "10.0.0.7", net.b.ipv4) == errno.EPERM

        # Blue's key is good for blue's addresses, but not for red's queue pair.
        with rises(net.b, "drop_tenant"):
            datagrams.Listener(listener.program, blue.b.ipv4, listener.qpn).tell(
                blue.a, "by blue's"
            )
        # A host that has only blue's key, and no scruples.
        configure(net.a, **{"profiles/red/prefixes": "", "profiles/blue/prefixes": "10.9.0.0/16"})
        with rises(net.b, "drop_wrong_key"), rises(net.b, "drop_tenant"):
            listener.tell(red.a, "under blue's key")
            listener.tell(blue.a, "between tenants")
        configure(net.a, **{"profiles/red/prefixes": "10.9.1.0/24"})
        listener.tell(red.a, "right")
        listener.hears("right0")


@ktap.mark("long")
def test_group_reaches_only_its_senders_tenant():
    group = "239.1.1.9"
    with (
        encrypted() as (net, _),
        containers(net, "red") as red,
        containers(net, "blue") as blue,
        listening(red.b, group=group) as member,
        listening(blue.b, group=group) as outsider,
    ):
        with rises(net.b, "drop_tenant"):
            member.tell(red.a, "red")
        member.hears("red0")
        member.tell(blue.a, "blue")
        outsider.hears("blue0")
        assert member.heard == ["red0"]


def test_naming_a_profile_gives_no_key():
    with encrypted() as (net, _):
        add_tenant([net.a], "other", "10.7.0.0/16")
        ends = (net.a, net.a.ipv4, net.b.ipv4)
        assert connect_error(*ends, "other") == errno.EPERM
        add_tenant([net.a], "own", net.b.ipv4)
        assert connect_error(*ends, "own") == 0


@ktap.mark("long")
def test_connection_takes_no_other_tenants_packets():
    """They claim its peer's address, and go to an address of their own tenant."""
    with encrypted() as (net, _), streaming(net, writes=1) as stream:
        stream.reach(1)
        net.b.batch("ip", "address add 10.0.0.12/24 dev eth0")
        keys = add_tenant(net.hosts, "other", "10.0.0.12")
        (number,) = {int(it.split()[0]) for it in qp_lines(net.b)}
        aside = Fabric(net.a, Host(net.b.netns, net.b.device, [Port("eth0", "10.0.0.12", "")]))
        with tapping(net, net.a) as tap, rises(net.b, "drop_tenant"):
            peer = Peer(aside, tap, OpenSsl(keys))
            peer.send(peer.seal(1, datagram(number, "stray")))
            peer.confirm()


def qp_lines(host):
    return host.run(f"rdma resource show qp link {host.device} type RC").split(" lqpn ")[1:]


@ktap.mark("long")
def test_tenant_falls_back_to_no_other_key():
    with encrypted() as (net, _):
        add_tenant(net.hosts, "all", "10.0.0.0/24")
        with harness.start("robust_traffic", net, "holder") as program:
            program.wait_output("# moving")
            with rises(net.a, "tx_no_key"):
                configure(net.a, **{"profiles/all/key": "none"})
            sent = count(net.a, "tx_packets")
            with rises(net.a, "tx_tenant"):
                (net.a.configfs / "profiles/all").rmdir()
            assert count(net.a, "tx_packets") == sent


ktap.main()
