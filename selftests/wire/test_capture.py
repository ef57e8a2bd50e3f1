#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Captures of real programs on a lossy link, judged by code that the transport does not share."""

import signal
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from lib import fabric, ktap
from lib.host import Host
from wire import device, tshark
from wire.checker import Checker
from wire.frame import ECT0, Encapsulation, build, read_pcap
from wire.history import Facts
from wire.packet import Ack, Control, Data, Echo, Op, Status, decode

MTU = 1024
LOSSY = fabric.Faults(loss=5, delay_ms=2)
DIRECTORY = tempfile.TemporaryDirectory()


def record(net, program, addresses, gids):
    """Runs a perftest program from a to b. Returns each host's address and capture."""
    paths = [Path(DIRECTORY.name, f"{host.netns}.pcap") for host in net.hosts]
    with ExitStack() as stack:
        dumps = []
        for host, path in zip(net.hosts, paths, strict=True):
            host.run(f"ethtool -K {host.netdev} tx off tx-udp-segmentation off")
            options = f"-n -i {host.netdev} -s 2048 -B 32768 -Z root --immediate-mode -w {path}"
            dumps.append(stack.enter_context(host.spawn(f"tcpdump {options} not tcp")))
        for dump in dumps:
            dump.wait_output("listening on")
        client, server = (f"{program} -d {{dev}} -x {gid} -F" for gid in gids)
        net.run_pair(server, client + " {peer}")
        for dump in dumps:
            dump.kill(signal.SIGINT)
            assert "\n0 packets dropped by kernel" in dump.output, dump.output
    return list(zip(addresses, paths, strict=True))


def capture(program, ipv6=False):
    with fabric.routed(LOSSY) as net:
        addresses = [host.ipv6 if ipv6 else host.ipv4 for host in net.hosts]
        return record(net, program, addresses, map(Host.gid_index, net.hosts, addresses))


def judged(address, path):
    """Requires that a host broke no rule. Returns what it sent, and what it received."""
    checker = Checker([address], Facts(mtu=MTU, link_gbps=device.VETH_GBPS, ports=1))
    sent, received = [], []
    for number, frame in read_pcap(path):
        packet = checker.observe(number, frame)
        (sent if packet else received).append((packet or decode(frame.body), frame))
    assert not checker.violations, checker.report()[:5000]
    return sent, received


def data(packets):
    return [(packet, frame) for packet, frame in packets if isinstance(packet, Data)]


@cache
def writes():
    return capture(f"ib_write_bw -m {MTU} -s 100001 -n 12")


@cache
def judged_writes():
    return [judged(*end) for end in writes()]


def test_lossy_writes_meet_section_9_2():
    (sent, _), (answers, _) = judged_writes()
    assert len({packet.identity for packet, _ in data(sent)}) >= 12 * 98
    assert all(frame.ecn == ECT0 for _, frame in data(sent))
    assert any(isinstance(packet, Ack) and packet.kind == Status.SACK for packet, _ in answers)


def test_two_modules_greet_and_share_one_connection_id():
    ends = [[packet for packet, _ in sent] for sent, _ in judged_writes()]
    assert all(any(isinstance(p, Echo) and p.greeting for p in sent) for sent in ends)
    (shared,) = {packet.connection_id for sent in ends for packet in sent} - {0}
    assert all(sum(p.connection_id == shared for p in sent) > len(sent) / 2 for sent in ends)


def test_flows_use_at_least_four_source_ports():
    (sent, _), _ = judged_writes()
    first_ports = {packet.flow: frame.source_port for packet, frame in data(sent)[::-1]}
    assert len(set(first_ports.values())) == len(first_ports) >= 4, first_ports
    assert all(frame.source_port >= 49152 for _, frame in sent)


def test_retransmissions_are_close_to_drops():
    (sent, _), (_, received) = judged_writes()
    drops = len(data(sent)) - len(data(received))
    again = sum(packet.retransmitted for packet, _ in data(sent))
    ktap.log(f"{len(data(sent))} data packets, {drops} dropped, {again} retransmitted")
    # A lost ack at the end of a flow's burst also costs a retransmission.
    assert 20 <= drops <= again <= 1.5 * drops


def test_wireshark_reads_the_capture():
    _, (_, path) = writes()
    assert tshark.compare(path) > 1000


def _meets_the_rules(program, opcodes):
    ends = [judged(*end) for end in capture(program, ipv6=True)]
    assert {packet.opcode for sent, _ in ends for packet, _ in data(sent)} == opcodes


def test_lossy_reads_over_ipv6():
    _meets_the_rules(f"ib_read_bw -m {MTU} -s 9001 -n 20", {Op.READ, Op.READ_RESPONSE})


def test_lossy_sends_over_ipv6():
    _meets_the_rules(f"ib_send_bw -m {MTU} -s 9001 -n 20", {Op.SEND, Op.SEND_LAST})


def test_lossy_atomics_over_ipv6():
    _meets_the_rules("ib_atomic_bw -n 60", {Op.FETCH_ADD, Op.ATOMIC_RESPONSE})


def test_datagrams():
    with fabric.direct() as net:
        addresses = [host.ipv4 for host in net.hosts]
        gids = map(Host.gid_index, net.hosts)
        sent, _ = judged(*record(net, "ib_send_lat -c UD -s 5 -n 10", addresses, gids)[0])
    assert len(sent) >= 10
    assert {(type(p), p.type, p.flow, len(p.payload)) for p, _ in sent} == {
        (Control, 0x8000, 0, 20)
    }


def _at_layer_2(encapsulation):
    """Sends whose last packet has one byte. Returns its length, padding and frame's length."""
    with fabric.direct() as net:
        for host in net.hosts:
            (host.configfs / "encapsulation").write_text(encapsulation.name.lower())
        macs = [h.run(f"cat /sys/class/net/{h.netdev}/address").strip() for h in net.hosts]
        program = f"ib_send_bw -m {MTU} -s {MTU + 1} -n 10"
        ends = record(net, program, macs, map(Host.gid_index, net.hosts))
    (sent, received), _ = (judged(*end) for end in ends)
    assert {frame.encapsulation for _, frame in sent + received} == {encapsulation}
    last = [(packet, frame) for packet, frame in data(sent) if packet.opcode == Op.SEND_LAST]
    assert len(last) >= 10
    return {(len(packet.payload), packet.pad, len(build(frame))) for packet, frame in last}


def test_ethernet():
    assert _at_layer_2(Encapsulation.ETHERNET) == {(1, 13, 60)}


def test_esun():
    assert _at_layer_2(Encapsulation.ESUN) == {(1, 7, 62)}


ktap.main(tier="long")
