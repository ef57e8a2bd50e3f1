# SPDX-License-Identifier: GPL-2.0
"""This module's extensions: byte by byte when on, and without effect when off."""

import sys
from dataclasses import replace

from wire.frame import ECT0
from wire.packet import Control, Data, Op, Status
from wire.requester import pattern
from wire.session import MTU, Peer
from wire.verbs import State

MIN_MAX, AND_OR = 0xD6, 0xD7
TRIM_NOTICE = 0x8001
TRIM_DSCP = 9


def test_reducing_atomics(peer: Peer) -> None:
    peer.configure(reducing_atomics="on")
    peer.connect()
    peer.agent.store(0, (1 << 63).to_bytes(8, sys.byteorder))
    steps = [(MIN_MAX, 0, 12), (MIN_MAX, 1, 5), (MIN_MAX, 1, 14), (AND_OR, 0, 7), (AND_OR, 1, 9)]
    packets = [peer.make.atomic(value, choice, opcode=opcode) for opcode, choice, value in steps]
    peer.deliver(*packets, *packets)
    assert [packet.original for packet in peer.flight()] == [1 << 63, 12, 12, 14, 6]
    peer.holds(0, (15).to_bytes(8, sys.byteorder))


def _is_invalid(peer: Peer, choice: int) -> None:
    peer.connect()
    peer.transmit(peer.make.atomic(1, choice, opcode=AND_OR))
    peer.reaches(State.ERROR)
    peer.holds(0, bytes(8))


def test_reducing_atomics_are_off_by_default(peer: Peer) -> None:
    with peer.counts(nak_invalid_sent=1):
        _is_invalid(peer, 1)


def test_unknown_reduction(peer: Peer) -> None:
    peer.configure(reducing_atomics="on")
    with peer.counts(nak_invalid_sent=1):
        _is_invalid(peer, 2)


def _trim(peer: Peer, packet: Data) -> None:
    """Sends what a switch would leave of `packet`."""
    peer.transmit_bytes(peer.encode(packet)[:64], traffic_class=TRIM_DSCP << 2 | ECT0)


def test_trimmed_packet_is_reported_and_not_placed(peer: Peer) -> None:
    peer.configure(trimming="on", trim_dscp=TRIM_DSCP)
    peer.connect()
    write = peer.make.write(pattern(MTU), fsn=7, una=7)
    with peer.counts(trim_notices_sent=1):
        _trim(peer, write)
        notice = peer.expect(Control)
    assert (notice.type, notice.identifier, notice.timestamp) == (TRIM_NOTICE, 7, write.timestamp)
    peer.holds(0, bytes(16))
    ack = peer.ask(replace(write, una=0))
    assert (ack.status, ack.cumulative) == (Status.SACK, 0xFFFF)


def _notice(packet: Data) -> Control:
    return Control(
        type=TRIM_NOTICE, flow=packet.flow, identifier=packet.fsn, timestamp=packet.timestamp
    )


def test_trim_notice_resends_one_packet(peer: Peer) -> None:
    peer.configure(trimming="on")
    peer.connect()
    peer.post(length=3 * MTU)
    first, trimmed, _ = peer.data(3)
    with peer.counts(trim_notices_received=1, retransmits_trim=1, entropy_changes=0):
        peer.transmit(_notice(trimmed), _notice(trimmed))
        peer.acknowledge(first)
        (again,) = peer.flight()
    assert (again.opcode, again.fsn, again.retransmitted) == (Op.WRITE, trimmed.fsn, True)


def test_trimming_is_off_by_default(peer: Peer) -> None:
    peer.connect()
    peer.post()
    with peer.counts(drop_crc=1, drop_control=1):
        peer.transmit(_notice(*peer.data(1)))
        _trim(peer, peer.make.write(pattern(MTU)))
    peer.silent()
