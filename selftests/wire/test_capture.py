#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Captures of real programs on a lossy link, judged by code that the transport does not share."""

import signal
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from lib import fabric, ktap
from wire import tshark
from wire.checker import Checker
from wire.device import VETH_GBPS
from wire.frame import ECT0, read_pcap
from wire.history import Facts
from wire.packet import Ack, Data, Op, Status, decode

MTU = 1024
LOSSY = fabric.Faults(loss=5, delay_ms=2)
DIRECTORY = tempfile.TemporaryDirectory()


def capture(program, ipv6=False):
    """Runs a perftest program from a to b. Returns each host's address and capture."""
    with fabric.routed(LOSSY) as net, ExitStack() as stack:
        ends, dumps, commands = [], [], []
        for host in net.hosts:
            address = host.ipv6 if ipv6 else host.ipv4
            path = Path(DIRECTORY.name, f"{host.netns}.pcap")
            host.run(f"ethtool -K {host.netdev} tx off")
            options = f"-n -i {host.netdev} -s 2048 -B 32768 -Z root --immediate-mode -w {path}"
            dumps.append(stack.enter_context(host.spawn(f"tcpdump {options} udp")))
            commands.append(f"{program} -d {{dev}} -x {host.gid_index(address)} -F")
            ends.append((address, path))
        for dump in dumps:
            dump.wait_output("listening on")
        net.run_pair(commands[1], commands[0] + " {peer}")
        for dump in dumps:
            dump.kill(signal.SIGINT)
            assert "\n0 packets dropped by kernel" in dump.output, dump.output
    return ends


def judged(address, path):
    """Requires that a host broke no rule. Returns what it sent, and what it received."""
    checker = Checker([address], Facts(mtu=MTU, link_gbps=VETH_GBPS, ports=1))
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


if __name__ == "__main__":
    ktap.run(ktap.cases(globals()))
