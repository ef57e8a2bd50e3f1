#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What the scripted peer cannot ask of any device: another UDP port, and a second plane."""

from dataclasses import replace
from ipaddress import IPv6Address

from lib import ktap
from wire import device
from wire.frame import Frame
from wire.link import Link
from wire.packet import UDP_PORT, decode, seal
from wire.session import FIRST_PORT, converse
from wire.verbs import PATIENCE, QpType, eventually

OTHER_PORT = 2767


def on_two_planes(case, udp_port=UDP_PORT):
    with device.cabled(planes=2) as net:
        (net.a.configfs / "udp_port").write_text(str(udp_port))
        with device.bench(net, QpType.DRIVER, ipv6=False, profile=False, port=udp_port) as bench:
            converse(bench, lambda peer: case(net, peer))


def test_udp_port():
    def case(_, peer):
        peer.connect()
        peer.deliver(peer.make.write())
        work = peer.post()
        peer.acknowledge(*peer.data(1))
        peer.completed(work)

    on_two_planes(case, OTHER_PORT)


def write_from_a_second_address(net, peer):
    """The QP is connected over IPv4 on plane 0. This is IPv6 on plane 1."""
    peer.connect()
    near, far = (host.ports[1].ipv6 for host in (net.b, net.a))
    write = peer.make.write()
    frame = Frame(data=b"", source=near, destination=far, source_port=FIRST_PORT)
    with Link(near, far, UDP_PORT) as link:
        with peer.counts(drop_source_address=1):
            link.send(replace(frame, data=seal(peer.encode(write))))
        peer.holds(0, bytes(4))
        peer.greet(IPv6Address(near).packed)
        link.send(replace(frame, data=seal(peer.encode(write))))
        answer = link.receive(PATIENCE)
    assert answer and answer.source == link.remote and decode(answer.body).covers(0)
    peer.holds(0, b"data")


def test_any_address_of_the_peer_on_any_plane():
    on_two_planes(write_from_a_second_address)


def test_drained_plane_still_receives():
    def case(net, peer):
        (net.a.configfs / "drain").write_text("eth1")
        write_from_a_second_address(net, peer)

    on_two_planes(case)


def test_acks_report_the_ready_ports():
    def case(net, peer):
        def reports(ports):
            eventually(lambda: peer.deliver(peer.make.write()).ports == ports or None, bin(ports))

        peer.connect()
        reports(0b11)
        for state, ports in (("down", 0b01), ("up", 0b11)):
            net.b.run(f"ip link set eth1 {state}")
            reports(ports)
        for action, ports in (("drain", 0b01), ("undrain", 0b11)):
            (net.a.configfs / action).write_text("eth1")
            reports(ports)

    on_two_planes(case)


ktap.main(tier="long")
