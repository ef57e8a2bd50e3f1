#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Holds the Python codec to literal bytes, so that it can be trusted as a judge."""

import json
import os
from pathlib import Path

from lib import ktap
from wire.packet import (
    Ack,
    AtomicEth,
    Data,
    Echo,
    Malformed,
    Op,
    Reth,
    RnrCancel,
    decode,
    is_sealed,
    seal,
    vector,
)

VECTORS = os.environ.get("METAROCE_VECTORS")
BASE = {"flow": 0x123, "dst_qp": 0x0A0B0C0D, "src_qp": 0x01020304}
METH = {"fsn": 0x1112, "una": 0x1110, "tag": 0x21, "posn": 0x3132, "csn": 0x4142, "msn": 0x5152}

# Written out from the figures of chapter 8, from after the base header.
LITERALS = [
    (
        "11121110 21e33132 41425152 00000064 61626364 0000000000001000 00000007 00000301"
        " deadbeef 78000000",
        Data(
            opcode=Op.WRITE_IMM_LAST,
            ack_request=True,
            retransmitted=True,
            timed_out=True,
            pad=3,
            rate=100,
            timestamp=0x61626364,
            reth=Reth(0x1000, 7, 0x301),
            word=0xDEADBEEF,
            payload=b"x",
            **BASE,
            **METH,
        ),
    ),
    (
        "11121110 21003132 41425152 00000000 00000000 0000000000000008 00000009"
        " 0000000000000001 0000000000000002",
        Data(opcode=Op.COMPARE_SWAP, pad=0, atomic=AtomicEth(8, 9, 1, 2), **BASE, **METH),
    ),
    (
        "0321fffe 00200100 51520003 00000190 61626364 00000002 00000002",
        Ack(
            ce=3,
            tag=0x21,
            cumulative=0xFFFE,
            max_fsn=0x20,
            status=1,
            cdmsn=0x5152,
            ports=3,
            rate=400,
            timestamp=0x61626364,
            payload=vector(0xFFFE, [0, 0x20], 8),
            **BASE,
        ),
    ),
    ("40214142 00000190", RnrCancel(flows=64, tag=0x21, posted_csn=0x4142, rate=400, **BASE)),
    (
        "00010009 61626364 21030040 0000000f",
        Echo(
            type=1,
            identifier=9,
            timestamp=0x61626364,
            tag=0x21,
            error=3,
            flows=64,
            ports=15,
            **BASE,
        ),
    ),
]


def test_literal_bytes():
    for text, packet in LITERALS:
        data = bytes.fromhex(f"{packet.opcode:02x}000123 0a0b0c0d 01020304 {text}")
        assert packet.encode() == data, packet
        assert decode(data) == packet


def test_vector_names_fsns_across_the_wrap():
    assert LITERALS[2][1].selected == {0, 0x20}


def test_mcrc_has_the_check_value_of_ethernet():
    assert seal(b"123456789")[-4:] == bytes.fromhex("2639f4cb")


def test_short_packets_are_malformed():
    for _, packet in LITERALS:
        headers = len(packet.encode()) - len(packet.payload)
        for length in range(headers):
            with ktap.raises(Malformed):
                decode(packet.encode()[:length])


def test_vectors_of_the_reference():
    if not VECTORS:
        raise ktap.Skip("METAROCE_VECTORS is not set")
    names = {
        "flow_id": "flow",
        "a": "ack_request",
        "r": "retransmitted",
        "t": "timed_out",
        "rate_hints": "rate",
        "cumulative_fsn": "cumulative",
        "active_port_set": "ports",
        "echo_timestamp": "timestamp",
    }
    vectors = [
        v for v in json.loads(Path(VECTORS).read_text())["vectors"] if v["layer"] == "udp_payload"
    ]
    assert vectors
    for entry in vectors:
        data = bytes.fromhex(entry["hex"])
        packet = decode(data[:-4])
        assert is_sealed(data) and packet.encode() == data[:-4]
        found = vars(packet) | {"payload_hex": packet.payload.hex()}
        found["payload_len"] = len(packet.payload)
        for name, value in entry["fields"].items():
            assert found[names.get(name, name)] == value, (entry["name"], name)


if __name__ == "__main__":
    ktap.main(tier="host")
