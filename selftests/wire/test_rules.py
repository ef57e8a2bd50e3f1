#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Shows that the checker passes a correct conversation, and that each of its rules can fail."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from lib import ktap
from wire.checker import Checker
from wire.frame import CE, Encapsulation, Frame, build, parse, write_pcap
from wire.history import Facts, Work
from wire.packet import (
    GREETING_ID,
    Ack,
    AtomicEth,
    Data,
    Echo,
    Greeting,
    GreetingFlag,
    Op,
    Reth,
    RnrCancel,
    Status,
    seal,
    vector,
)
from wire.rules import RULES

DEVICE, PEER = "fd00::1", "fd00::2"
QP, PEER_QP = 0x11, 0x22
MTU = 256
FULL = bytes(MTU)
IMMEDIATE = 0x01020304
WRITE = Reth(0x1000, 7, 2 * MTU + 5)
READ = Reth(0x2000, 8, MTU + 4)

FACTS = Facts(
    mtu=MTU,
    link_gbps=100,
    tx_flows=4,
    rx_flows=8,
    ports=0b11,
    remote_qps={QP: PEER_QP},
    initial_msns={(QP, 0): 0, (QP, 2): 0},
    posted_csns={(QP, 0): {0}, (QP, 2): {3}},
    work={
        (QP, 0, 0): Work(MTU + 1, immediate=IMMEDIATE),
        (QP, 0, 1): Work(WRITE.length, immediate=IMMEDIATE),
        (QP, 0, 2): Work(8, operand=5),
        (QP, 0, 3): Work(READ.length),
        (QP, 0, 4): Work(4),
    },
    originals={(QP, 0, 1): 41},
    probes={(2, 0)},
)


def nak(status, **more):
    return Ack(status=status, tag=0, cumulative=0, max_fsn=0, timestamp=90, **more)


SEND_END = Data(opcode=Op.SEND_IMM, fsn=1, posn=1, word=IMMEDIATE, payload=b"x", timestamp=2)
ECHO = Echo(flow=1, identifier=9, timestamp=77, tag=2, flows=16, payload=b"ping")

# The steps whose names begin with "<" are the peer's.
CONVERSATION = {
    "send": Data(opcode=Op.SEND, payload=FULL, rate=100, timestamp=1),
    "send end": SEND_END,
    "timeout": replace(SEND_END, retransmitted=True, timed_out=True, timestamp=3),
    "write": Data(opcode=Op.WRITE_IMM, fsn=2, msn=1, reth=WRITE, payload=FULL),
    "write more": Data(opcode=Op.WRITE_IMM, fsn=3, msn=1, posn=1, reth=WRITE, payload=FULL),
    "write end": Data(
        opcode=Op.WRITE_IMM_LAST, fsn=4, msn=1, posn=2, reth=WRITE, word=IMMEDIATE, payload=bytes(5)
    ),
    "add": Data(opcode=Op.FETCH_ADD, fsn=5, msn=2, atomic=AtomicEth(8, 9, 5)),
    "read": Data(opcode=Op.READ, fsn=6, msn=3, reth=READ),
    "plain write": Data(opcode=Op.WRITE, fsn=7, msn=4, reth=Reth(0, 1, 4), payload=bytes(4)),
    "<early": Data(opcode=Op.READ, flow=3, reth=READ, timestamp=90),
    "hrnr": nak(Status.HRNR + 3, flow=3),
    "hrnr cancel": RnrCancel(flows=8),
    "<read": Data(opcode=Op.READ, reth=READ, timestamp=10),
    "<marked": Data(opcode=Op.FETCH_ADD, fsn=2, msn=1, atomic=AtomicEth(8, 9, 1), timestamp=11),
    "sack": Ack(status=1, max_fsn=2, cdmsn=1, ce=1, timestamp=11, payload=vector(0, [2], 4)),
    "response": Data(opcode=Op.READ_RESPONSE, fsn=8, payload=FULL),
    "response end": Data(opcode=Op.READ_RESPONSE, fsn=9, posn=1, payload=bytes(4)),
    "original": Data(opcode=Op.ATOMIC_RESPONSE, fsn=10, msn=1, original=41),
    "<send": Data(opcode=Op.SEND_LAST, fsn=1, tag=2, timestamp=12),
    "brnr": Ack(
        status=Status.BRNR + 15,
        max_fsn=2,
        tag=2,
        cdmsn=0xFFFF,
        timestamp=12,
        payload=vector(0, [2]) + vector(0, [1]),
    ),
    "cancel": RnrCancel(flows=8, tag=2, posted_csn=3, rate=50),
    "<send again": Data(opcode=Op.SEND_LAST, fsn=4, una=4, tag=2, timestamp=13),
    "ack": Ack(cumulative=4, max_fsn=4, tag=2, ports=0b11, rate=100, timestamp=13),
    "<stray": Data(opcode=Op.SEND_LAST, flow=9, msn=2, timestamp=90),
    "flow nak": nak(Status.FLOW_UNSUPPORTED, flow=9, cdmsn=2, rate=8),
    "<bad key": Data(opcode=Op.READ, flow=1, msn=2, reth=READ, timestamp=90),
    "nak": nak(Status.ACCESS_ERROR, flow=1, cdmsn=2),
    "<echo": ECHO,
    "reply": replace(ECHO, type=1, flows=8, ports=0b11, error=3),
    "echo": Echo(flow=2, flows=4),
}

# For each rule: the step to change, and how. "envelope" changes the frame around it.
FAULTS = [
    ("reserved_bits", "ack", {"reserved": True}),
    ("whole_words", "send end", {"pad": 0}),
    ("version", "send", {"version": 1}),
    ("plain_qp_numbers", "send", {"dst_qp": 2 << 24 | PEER_QP}),
    ("answer_swaps_qps", "ack", {"dst_qp": QP, "src_qp": PEER_QP}),
    ("answer_swaps_qps", "reply", {"dst_qp": QP, "src_qp": PEER_QP}),
    ("end_of_send", "send", {"opcode": Op.SEND_LAST}),
    ("end_of_send", "timeout", {"opcode": Op.SEND, "word": None, "posn": 2}),
    ("hop_limit_mark", "send", {"envelope": {"hop_limit": 192}}),
    ("hop_limit_mark", "timeout", {"envelope": {"hop_limit": 192, "source_port": 50000}}),
    ("udp_checksum", "send", {"envelope": {"checksum_ok": False}}),
    ("mcrc", "echo", {"envelope": {"data": Echo(flow=2, flows=4).encode() + bytes(4)}}),
    ("una_trails_fsn", "write", {"una": 3}),
    ("tag_of_request", "write", {"tag": 1}),
    ("retransmission_marks", "timeout", {"retransmitted": False}),
    ("retransmission_marks", "timeout", {"fsn": 20}),
    ("retransmission_marks", "timeout", {"msn": 1}),
    ("pad_count", "write end", {"payload": bytes(6)}),
    ("pad_count", "plain write", {"pad": 4}),
    ("response_msn", "response", {"msn": 1}),
    ("response_msn", "original", {"msn": 5}),
    ("write_has_payload", "plain write", {"payload": b""}),
    ("desired_rate", "send", {"rate": 101}),
    ("retransmission_time", "timeout", {"timestamp": 2}),
    ("same_reth", "write more", {"reth": WRITE._replace(address=WRITE.address + MTU)}),
    ("whole_length", "write", {"reth": WRITE._replace(length=MTU)}),
    ("within_length", "write end", {"payload": bytes(12)}),
    ("within_length", "response end", {"posn": 2}),
    ("ends_at_length", "write end", {"payload": bytes(4)}),
    ("ends_at_length", "response", {"payload": bytes(8)}),
    ("write_immediate_opcodes", "write", {"opcode": Op.WRITE}),
    ("write_immediate_opcodes", "write end", {"opcode": Op.WRITE_IMM, "word": None}),
    ("immediate_comes_last", "write", {"opcode": Op.WRITE_IMM_LAST, "word": IMMEDIATE}),
    ("immediate_position", "send end", {"word": 0x78000000, "payload": b"\1"}),
    ("immediate_byte_order", "write end", {"word": 0x04030201}),
    ("atomic_is_one_packet", "add", {"posn": 1}),
    ("addend_field", "add", {"atomic": AtomicEth(8, 9, 0, 5)}),
    ("fetch_add_compare", "add", {"atomic": AtomicEth(8, 9, 5, 5)}),
    ("original_value", "original", {"original": 42}),
    ("flow_of_fsns", "ack", {"flow": 5}),
    ("flow_of_fsns", "ack", {"cumulative": 5, "max_fsn": 5}),
    ("ce_count", "sack", {"ce": 0}),
    ("ce_count", "brnr", {"ce": 1}),
    ("tag_of_cdmsn", "ack", {"tag": 1}),
    ("cumulative_never_retreats", "brnr", {"cumulative": 0xFFFF}),
    ("max_fsn_leads", "ack", {"max_fsn": 3}),
    ("nak_names_packet", "nak", {"cumulative": 0xFFFF, "max_fsn": 0xFFFF}),
    ("nak_names_packet", "hrnr", {"tag": 2}),
    ("backoff_code", "brnr", {"status": Status.BRNR + 16}),
    ("cdmsn_is_cumulative", "sack", {"cdmsn": 2}),
    ("cdmsn_is_cumulative", "brnr", {"cdmsn": 0xFFFE}),
    ("nak_names_message", "nak", {"cdmsn": 1}),
    ("active_ports", "ack", {"ports": 2}),
    ("target_rate", "ack", {"rate": 10000}),
    ("supported_flows", "flow nak", {"rate": 7}),
    ("nak_has_no_rate", "nak", {"rate": 100}),
    ("echoed_timestamp", "sack", {"timestamp": 10}),
    ("echoed_timestamp", "nak", {"timestamp": 0}),
    ("hrnr_has_no_vector", "hrnr", {"payload": bytes(32)}),
    ("sack_has_vector", "sack", {"payload": b""}),
    ("brnr_has_both_vectors", "brnr", {"payload": vector(0, [2], 4) + vector(0, [1], 4)}),
    ("vectors_are_disjoint", "brnr", {"payload": vector(0, [1, 2]) + vector(0, [1])}),
    ("vector_bit_order", "sack", {"payload": b"\2\0\0\0"}),
    ("cancel_names_tag", "hrnr", {"status": Status.OPERATIONAL_ERROR}),
    ("cancel_posted_csn", "cancel", {"posted_csn": 4}),
    ("cancel_of_hrnr", "hrnr cancel", {"tag": 2}),
    ("cancel_flow_count", "cancel", {"flows": 4}),
    ("cancel_rate", "cancel", {"rate": 101}),
    ("response_identifier", "reply", {"identifier": 10}),
    ("echo_subject", "echo", {"flow": 0}),
    ("echo_repeats_header", "reply", {"timestamp": 78}),
    ("echo_ports", "reply", {"ports": 1}),
    ("echo_request_error", "echo", {"error": 1}),
    ("echo_response_error", "reply", {"error": 2}),
    ("echo_repeats_payload", "reply", {"payload": b"pong"}),
    ("echo_flow_count", "reply", {"flows": 16}),
    ("echo_flow_count", "echo", {"flows": 0}),
    ("format", "read", {"reth": None}),
]


def greeting(flags, epoch, peer_epoch=0, **fields):
    payload = Greeting(flags, epoch, peer_epoch).encode()
    return Echo(identifier=GREETING_ID, payload=payload, **fields)


ID = {"connection_id": 47}
LONG = Reth(0, 1, MTU * 0x10001)

# Two ends that greet, with the epochs 1 and 300.
EXTENDED = {
    "greeting": greeting(0, 1),
    "solicited": Data(opcode=Op.SEND_LAST, solicited=True),
    "<greeting": greeting(0, 300),
    "greeting reply": greeting(GreetingFlag.REPLY, 1, 300, type=1, **ID),
    "long": Data(opcode=Op.WRITE, fsn=1, msn=1, posn=0x10000, reth=LONG, payload=FULL, **ID),
    "flush": Data(opcode=Op.FLUSH, fsn=2, msn=2, reth=READ, **ID),
    "<flush": Data(opcode=Op.FLUSH, flow=1, reth=READ, timestamp=5, **ID),
    "flushed": Data(opcode=Op.READ_RESPONSE, fsn=3, **ID),
    "<probe": Echo(timestamp=6, **ID),
    "report": Ack(cumulative=0xFFFF, max_fsn=0xFFFF, timestamp=6, **ID),
}

RETURNED = greeting(0, 1, type=1)
EXTENDED_FAULTS = [
    ("reserved_bits", "solicited", ID),
    ("reserved_bits", "long", {"connection_id": 48}),
    ("reserved_bits", "greeting", {"identifier": 0}),
    ("format", "<greeting", {"type": 1, "payload": RETURNED.payload}),
    ("echo_repeats_payload", "<greeting", {"payload": b"ping"}),
    ("within_length", "long", {"posn": 0x10001}),
    ("within_length", "flushed", {"payload": bytes(4)}),
    ("desired_rate", "long", {"rate": 101}),
    ("echoed_timestamp", "<probe", {"connection_id": 0}),
    ("flow_of_fsns", "report", {"cumulative": 0, "max_fsn": 0}),
]


def frames(step=None, envelope=None, conversation=CONVERSATION, **changes):
    for name, packet in conversation.items():
        ends = [(DEVICE, QP), (PEER, PEER_QP)]
        (source, src_qp), (destination, dst_qp) = reversed(ends) if name[0] == "<" else ends
        own = {"src_qp": src_qp, "dst_qp": dst_qp} | (changes if name == step else {})
        frame = Frame(
            data=seal(replace(packet, **own).encode()),
            source=source,
            destination=destination,
            traffic_class=CE if name == "<marked" else 0,
            checksum_ok=True,
        )
        yield replace(frame, **envelope) if envelope and name == step else frame


def check(conversation, facts=FACTS):
    checker = Checker([DEVICE], facts)
    for number, frame in enumerate(conversation, 1):
        checker.observe(number, frame)
    return checker


def test_correct_conversation_passes_every_rule():
    checker = check(frames())
    assert not checker.violations, checker.report()
    assert all(checker.judged[rule.name] for rule in RULES), checker.report()


def check_extended(conversation=EXTENDED, step=None, **changes):
    return check(frames(step, None, conversation, **changes), Facts(mtu=MTU, link_gbps=100))


def test_extensions_pass_between_ends_that_greet():
    checker = check_extended()
    assert not checker.violations, checker.report()


def test_peer_that_returns_the_greeting_gets_no_solicited_bit():
    plain = {"greeting": EXTENDED["greeting"], "<back": RETURNED, "send": EXTENDED["solicited"]}
    assert [violation.rule for violation in check_extended(plain).violations] == ["reserved_bits"]


def test_every_rule_has_a_fault():
    assert len(RULES) == 61
    assert {rule.name for rule in RULES} | {"format"} == {rule for rule, _, _ in FAULTS}


def test_every_reserved_bit_is_seen():
    masks = {
        "send": {1: 0xFF, 17: 0x10},
        "ack": {12: 0xF0, 19: 0xFF, 24: 0xFF, 25: 0xFF},
        "cancel": {16: 0xFF, 17: 0xFF},
        "reply": {24: 0xFF, 25: 0xFF},
    }
    correct = dict(zip(CONVERSATION, frames(), strict=True))
    for step, by_offset in masks.items():
        for offset, mask in by_offset.items():
            for bit in (1 << n for n in range(8) if mask >> n & 1):
                data = bytearray(correct[step].body)
                data[offset] |= bit
                checker = check(frames(step, {"data": seal(bytes(data))}))
                assert [v.rule for v in checker.violations] == ["reserved_bits"], (step, offset)


def test_envelopes_survive_a_capture():
    addresses = {
        Encapsulation.IPV4: ("10.0.0.1", "10.0.0.2"),
        Encapsulation.IPV6: (DEVICE, PEER),
    }
    for kind, (source, destination) in addresses.items():
        given = {"source_port": 50000, "traffic_class": 0x62, "hop_limit": 9, "checksum_ok": True}
        frame = Frame(data=b"odd", source=source, destination=destination, **given)
        frame.encapsulation = kind
        assert parse(build(frame)) == frame
        assert parse(build(frame)[:-1] + b"x").checksum_ok is False


def test_command_line():
    def checked(conversation, address=DEVICE):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "capture.pcap")
            write_pcap(path, conversation)
            command = [sys.executable, "-m", "wire.checker", path, address, f"--mtu={MTU}"]
            return subprocess.run(command, capture_output=True, text=True, check=False)

    assert checked(frames()).returncode == 0
    broken = checked(frames("write", una=3))
    assert broken.returncode == 1 and "frame 4 breaks una_trails_fsn" in broken.stdout
    absent = checked(frames(), "fd00::3")
    assert absent.returncode == 2 and "no MetaRoCE packet" in absent.stderr


def breaks(rule, step, changes):
    checker = check(frames(step, **changes))
    assert rule in {violation.rule for violation in checker.violations}, checker.report()


def breaks_extended(rule, step, changes):
    checker = check_extended(step=step, **changes)
    assert rule in {violation.rule for violation in checker.violations}, checker.report()


def cases(judge, faults, prefix=""):
    names = (f"{prefix}{rule}_in_{step.strip('<').replace(' ', '_')}" for rule, step, _ in faults)
    return [ktap.Case(n, partial(judge, *fault)) for n, fault in zip(names, faults, strict=True)]


if __name__ == "__main__":
    extended = cases(breaks_extended, EXTENDED_FAULTS, "extended_")
    ktap.main(cases(breaks, FAULTS) + extended, tier="host")
