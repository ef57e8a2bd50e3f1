# SPDX-License-Identifier: GPL-2.0
"""Whole transfers, for a device whose flows, timers and congestion control are as shipped."""

import time
from dataclasses import replace

from wire.packet import Data, Op
from wire.requester import pattern
from wire.session import MTU, Peer
from wire.verbs import Outcome, Wr

PACKETS = 200


def _repairs(peer: Peer, opcode: Wr, lost: set[int]) -> None:
    """The first copy of each POSN in `lost` is ignored. Every other packet gets a truthful ack."""
    peer.bench = replace(peer.bench, hides_retransmissions=False)
    peer.connect()
    work = peer.post(opcode, PACKETS * MTU)
    arrived: dict[int, Data] = {}
    holes: dict[int, Data] = {}
    latest: dict[int, Data] = {}
    while len(arrived) < PACKETS:
        packet = peer.expect(Data)
        if packet.posn in lost:
            lost.remove(packet.posn)
            holes[packet.posn] = packet
            continue
        arrived[packet.posn] = packet
        holes.pop(packet.posn, None)
        last = max(packet, latest.get(packet.flow, packet), key=lambda it: it.fsn)
        latest[packet.flow] = last
        missing = [it for it in holes.values() if it.flow == last.flow and it.fsn < last.fsn]
        peer.transmit(replace(peer.responder.ack(last, missing), timestamp=packet.timestamp))
    assert peer.serve()[:2] == (work, Outcome.SUCCESS)
    assert b"".join(arrived[posn].payload for posn in range(PACKETS)) == pattern(PACKETS * MTU)
    assert len(latest) > 1, "only one flow was used"


def test_write_survives_losses(peer: Peer) -> None:
    _repairs(peer, Wr.WRITE, set(range(0, PACKETS, 11)))


def test_send_survives_the_loss_of_its_tail(peer: Peer) -> None:
    _repairs(peer, Wr.SEND, {PACKETS - 2, PACKETS - 1})


def test_send_without_send_last_completes_promptly(peer: Peer) -> None:
    """Before `rto_max_ms`, which is 200."""
    peer.connect()
    buffer, start = peer.post_receive(MTU), time.monotonic()
    peer.deliver(peer.make.send(pattern(MTU), opcode=Op.SEND))
    assert peer.completed(buffer).length == MTU
    assert time.monotonic() - start < 0.15
