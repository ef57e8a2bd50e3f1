#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Scapy and tshark judge our RoCEv2 packets, and we judge Scapy's."""

import os
import signal
import socket
import tempfile
from functools import cache
from pathlib import Path

from lib import fabric, harness, ktap
from lib.process import run, wait_for
from lib.traffic import counting
from roce import links

DIRECTORY = tempfile.TemporaryDirectory()
PORT = 4791
RC, UC, UD, CNP = 0x00, 0x20, 0x60, 0x81
WRITE_ONLY, ACK, COMPARE_SWAP, FETCH_ADD, FLUSH, ATOMIC_WRITE = 0x0A, 0x11, 0x13, 0x14, 0x1C, 0x1D
OPCODES = {
    *range(RC, FETCH_ADD + 1),
    *(0x16, 0x17, FLUSH, ATOMIC_WRITE),
    *range(UC, UC + 12),
    *(UD + 4, UD + 5, CNP),
}
ECT0 = 2
# The router reports congestion on all that it forwards to us. Linux 7.2 refuses the one-byte store
# that "ip6 ecn set" makes.
MARKING = """table inet marking { chain forward {
    type filter hook forward priority 0
    oifname to_a meta nfproto ipv4 ip ecn set ce
    oifname to_a meta nfproto ipv6 @nh,0,16 set 0x6030
}
}"""


@cache
def scapy():
    """Its layers. They take seconds to import, which listing the cases should not."""
    from scapy.contrib import roce

    return roce


@cache
def capture(ipv6):
    """The file of what host a sent, as the router received it, and Scapy's reading of it."""
    from scapy.utils import RawPcapReader

    path = Path(DIRECTORY.name, f"ipv{6 if ipv6 else 4}.pcap")
    with fabric.routed(driver=links.driver("ours")) as net:
        net.ipv6 = ipv6
        router = net.routers[0]
        router.run("nft -f -", stdin=MARKING)
        options = f"-n -i to_a -Q in -s 2048 -B 8192 -Z root --immediate-mode -w {path}"
        with router.spawn(f"tcpdump {options} udp port {PORT}") as dump:
            dump.wait_output("listening on")
            with counting(net.a) as moved:
                harness.run("roce_opcodes", net)
            dump.kill(signal.SIGINT)
    with RawPcapReader(str(path)) as reader:
        frames = [scapy().Ether(data) for data, _ in reader]
    (sent,) = moved
    assert len(frames) == sent["tx_packets"] > sent["tx_batches"], (len(frames), sent)
    return path, frames


def both_families(test):
    return ktap.mark("long", "ipv4", ipv6=False)(ktap.mark("long", "ipv6", ipv6=True)(test))


@both_families
def test_scapy_accepts_every_icrc(ipv6):
    """The kernel has cut the batches into packets, and numbered their IPv4 headers."""
    headers = [frame[scapy().BTH] for frame in capture(ipv6)[1]]
    ktap.log(f"{len(headers)} packets")
    for bth in headers:
        assert bth.compute_icrc(None) == bth.icrc.to_bytes(4), bth.firstlayer().show(dump=True)
    assert not (odd := {bth.opcode for bth in headers} ^ OPCODES), odd


@both_families
def test_requests_can_be_marked(ipv6):
    for frame in capture(ipv6)[1]:
        if frame[scapy().BTH].opcode <= WRITE_ONLY:
            assert (frame.tc if ipv6 else frame.tos) & 3 == ECT0, frame.summary()


@both_families
def test_tshark_decodes(ipv6):
    """It must agree with Scapy on the BTH, and find roce_opcodes.c's numbers behind it."""
    path, frames = capture(ipv6)
    shared = {"opcode": "opcode", "destqp": "dqpn", "psn": "psn", "padcnt": "padcount"}
    expected = {
        "reth.dmalen": {5, 6 * 1024 + 1},
        "atomiceth.swapdt": {11, 22},
        "atomiceth.cmpdt": {111},
        "atomicacketh.origremdt": {100, 111},
        "deth.q_key": {0x11223344},
    }
    fields = [*(f"bth.{name}" for name in shared), *expected]
    columns = " ".join(f"-e infiniband.{name}" for name in fields)
    lines = run(f"tshark -n -r {path} -T fields -E occurrence=f {columns}").splitlines()
    rows = [
        {name: int(text, 0) for name, text in zip(fields, line.split("\t"), strict=True) if text}
        for line in lines
    ]
    for row, frame in zip(rows, frames, strict=True):
        for name, scapys in shared.items():
            assert row[f"bth.{name}"] == getattr(frame[scapy().BTH], scapys), (row, frame.summary())
    for name, values in expected.items():
        found = {row[name] for row in rows if name in row}
        assert values <= found <= values | {0, 8}, (name, found)


def bad_packets(net, qp, psn, memory, rkey):
    """The peer's first write, spoilt in one way at a time, with the counter that it must move."""
    roce = scapy()

    def write(source=net.a.ipv4, length=8, **changes):
        ip = roce.IP(src=source, dst=net.b.ipv4, id=77) / roce.UDP(sport=50000, chksum=0)
        bth = roce.BTH(**{"opcode": WRITE_ONLY, "dqpn": qp, "psn": psn, "ackreq": 1, **changes})
        reth = memory.to_bytes(8) + rkey.to_bytes(4) + (8).to_bytes(4)
        return bytes(ip / bth / (reth + b"stranger")[: 16 + length])

    def changed(packet, offset):
        return packet[:offset] + bytes([packet[offset] ^ 1]) + packet[offset + 1 :]

    runt = roce.IP(src=net.a.ipv4, dst=net.b.ipv4) / roce.UDP(dport=PORT) / bytes(8)
    return {
        "wrong ICRC": (write(icrc=1), "drop_crc"),
        "changed payload": (changed(write(), 60), "drop_crc"),
        "changed IP id": (changed(write(), 5), "drop_crc"),
        "no BTH": (bytes(runt), "drop_short"),
        "half a RETH": (write(length=-8), "drop_short"),
        "version": (write(version=1), "drop_version"),
        "partition": (write(pkey=0x8001), "drop_pkey"),
        "reliable datagram": (write(opcode=0x40 + WRITE_ONLY), "drop_transport"),
        "UC on RC": (write(opcode=UC + WRITE_ONLY), "drop_no_qp"),
        "no queue pair": (write(dqpn=0xABCDEF), "drop_no_qp"),
        "queue pair 0": (write(dqpn=0), "drop_no_qp"),
        "third host": (write(source="10.0.0.3"), "drop_source_address"),
        "ahead": (write(psn=psn + 1), "out_of_sequence"),
        "duplicate": (write(psn=psn - 1), "duplicates"),
    }


def discards(host):
    counters = host.counters().items()
    return {n: v for n, v in counters if n.startswith(("drop_", "ack_", "duplicates", "out_of_"))}


@ktap.mark("long")
def test_each_bad_packet_is_one_counted_drop():
    """None may change memory or harm the connection, which the C program checks at its end."""
    scapy()
    wrong = []
    with links.link("from_rxe") as net, harness.start("verbs_source", net) as program:
        program.wait_output("# connected")
        _, *numbers = map(int, program.stdout.partition("# connected")[2].split())
        with net.a.entered():
            sender = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
        after = discards(net.b)
        with sender:
            for name, (packet, counter) in bad_packets(net, *numbers).items():
                before = after
                sender.sendto(packet, (net.b.ipv4, 0))
                after = wait_for(lambda: (now := discards(net.b)) != before and now, name, 5)  # noqa: B023
                moved = {key: after[key] - before[key] for key in after if after[key] > before[key]}
                if moved != {counter: 1}:
                    wrong.append(f"{name}: {moved}, not {counter}")
        os.killpg(program.popen.pid, signal.SIGTERM)
        harness.finish(program)
    assert not wrong, "\n".join(wrong)


ktap.main()
