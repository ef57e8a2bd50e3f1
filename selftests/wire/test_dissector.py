#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The Wireshark dissector on every type of packet, and on broken ones."""

import tempfile
from dataclasses import replace
from functools import cache
from ipaddress import IPv6Address
from pathlib import Path

from lib import ktap
from wire import tshark
from wire.frame import Encapsulation, Frame, write_pcap
from wire.packet import (
    Ack,
    AtomicEth,
    Control,
    Data,
    Op,
    Packet,
    Reth,
    Status,
    Unreliable,
    seal,
    vector,
)
from wire.test_packet import LITERALS
from wire.test_rules import CONVERSATION, EXTENDED, RETURNED

UC_WRITE = Unreliable(
    flags=3, posn=70000, message=2**40, word=9, address=2**63, rkey=5, length=2**30, payload=b"abc"
)
PACKETS = [
    UC_WRITE,
    Unreliable(flags=12, message=1, word=0x1234),
    *CONVERSATION.values(),
    *EXTENDED.values(),
    *(packet for _, packet in LITERALS),
    Data(opcode=Op.SEND_INVALIDATE, word=0x1234, payload=b"abcde"),
    Data(opcode=Op.READ_IMM, reth=Reth(2**64 - 1, 2, 3), word=4),
    Data(opcode=0xD6, atomic=AtomicEth(8, 1, 2**63, 0)),
    Ack(status=Status.SACK, cumulative=65500, max_fsn=220, payload=vector(65500, [65502, 0, 220])),
    Ack(status=Status.HRNR, payload=vector(0, [2])),
]
ENVELOPES = {
    Encapsulation.IPV4: ("10.0.0.1", "10.0.0.2"),
    Encapsulation.IPV6: ("fd00::1", "fd00::2"),
    Encapsulation.ETHERNET: ("02:00:00:00:00:01", "02:00:00:00:00:02"),
    Encapsulation.ESUN: ("02:00:00:00:00:01", "02:00:00:00:00:02"),
}
PROBLEMS = ("short", "mcrc", "opcode", "version")
WRITE = CONVERSATION["write end"]
DATAGRAM = bytes.fromhex("11223344 03000005 0a0b0c0d") + b"hello\0\0\0"
SACK = Ack(status=Status.BRNR + 3, max_fsn=5, payload=vector(0, [2, 5]) + vector(0, [3]))


def framed(data, kind=Encapsulation.IPV4):
    source, destination = ENVELOPES[kind]
    frame = Frame(data=data, source=source, destination=destination, encapsulation=kind)
    return replace(frame, data=seal(data) if frame.has_mcrc else data, source_port=49152)


def captured(frames, reader):
    with tempfile.TemporaryDirectory() as directory:
        write_pcap(Path(directory, "capture.pcap"), frames)
        return reader(Path(directory, "capture.pcap"))


@cache
def oddities():
    """One run of tshark serves the cases below, since it is slow to start."""
    whole = WRITE.encode()
    frames = {
        "holes": framed(SACK.encode()),
        "mcrc": replace(framed(whole), data=whole + bytes(4)),
        "opcode": framed(Packet(opcode=0xC5).encode()),
        "version": framed(replace(WRITE, version=1).encode()),
        "reduction": framed(Data(opcode=0xD7, atomic=AtomicEth(8, 1, 3, 1)).encode()),
        "solicited": framed(Data(opcode=Op.SEND_LAST, reserved=True).encode()),
        "datagram": framed(Control(type=0x8000, payload=DATAGRAM).encode()),
        "uc": framed(UC_WRITE.encode()),
        "trim": framed(Control(type=0x8001, flow=2, identifier=77).encode()),
        "greeting": framed(EXTENDED["greeting"].encode() + IPv6Address("fd00::7").packed),
        "returned": framed(RETURNED.encode()),
        **{name: framed(EXTENDED[name].encode()) for name in ("greeting reply", "flush", "long")},
        "esun": replace(framed(whole, Encapsulation.ESUN), traffic_class=5 << 5 | 3),
        **{length: framed(whole[:length]) for length in range(len(whole) - 5)},
    }
    problems = [f"metaroce.expert.{name}" for name in PROBLEMS]
    fields = ["_ws.col.info", "metaroce.missing", "metaroce.backoff", "_ws.lua.error", *problems]
    fields += ["metaroce_esun.class", "metaroce_esun.ecn", "metaroce.qkey", "metaroce.reduction"]
    fields += ["metaroce.solicited", "metaroce.datagram.solicited", "metaroce.greeting.address"]
    rows = captured(frames.values(), lambda path: tshark.dissect(path, fields))
    return dict(zip(frames, rows, strict=True))


def test_every_field_agrees_with_the_codec():
    assert {packet.opcode for packet in PACKETS} >= set(Op) - {Op.RELIABLE_CONTROL}
    frames = [framed(packet.encode(), kind) for kind in ENVELOPES for packet in PACKETS]
    assert captured(frames, tshark.compare) == len(frames)


def test_holes_and_backoff_are_worked_out():
    assert oddities()["holes"] == {
        "_ws.col.info": "BRNR QP=0 Flow=0 FSN=0 Max=5 Missing=2",
        "metaroce.missing": "1,4",
        "metaroce.backoff": "40",
    }


def test_esun_header():
    row = oddities()["esun"]
    assert (row["metaroce_esun.class"], row["metaroce_esun.ecn"]) == ("5", "3")
    assert row["_ws.col.info"].endswith("FSN=4 Tag=0 MSN=1 POSN=2 Len=5")


def test_extensions():
    rows = oddities()
    assert rows["reduction"]["metaroce.reduction"] == "Or"
    assert [rows[name]["metaroce.solicited"] for name in ("solicited", "esun")] == ["True", "False"]
    assert rows["trim"] == {"_ws.col.info": "Trim Notice QP=0 Flow=2 Id=77"}
    assert rows["uc"] == {"_ws.col.info": f"UC Write QP=0 Flow=0 Message={2**40} POSN=70000 Len=3"}
    assert rows["datagram"] == {
        "_ws.col.info": "Datagram QP=0 Flow=0 Id=0 Len=5",
        "metaroce.qkey": "0x11223344",
        "metaroce.datagram.solicited": "True",
    }


def test_ends_that_greet():
    rows = oddities()
    assert rows["greeting"]["metaroce.greeting.address"] == "fd00::7"
    expected = {
        "greeting": "Greeting QP=0 Flow=0 Id=65535 Epoch=1 PeerEpoch=0",
        "returned": "Greeting Returned QP=0 Flow=0 Id=65535 Epoch=1 PeerEpoch=0",
        "greeting reply": "Greeting Reply QP=0 Flow=0 Conn=47 Id=65535 Epoch=1 PeerEpoch=300",
        "flush": "Flush QP=0 Flow=0 Conn=47 FSN=2 Tag=0 MSN=2 POSN=0",
        "long": "Write QP=0 Flow=0 Conn=47 FSN=1 Tag=0 MSN=1 POSN=65536 Len=256",
    }
    assert {name: rows[name]["_ws.col.info"] for name in expected} == expected


def test_broken_packets_are_flagged():
    for name, row in oddities().items():
        problem = "short" if isinstance(name, int) else name
        expected = {f"metaroce.expert.{problem}"} if problem in PROBLEMS else set()
        assert {key for key in row if "expert" in key or "error" in key} == expected, (name, row)


ktap.main(tier="host")
