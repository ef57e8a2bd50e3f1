# SPDX-License-Identifier: GPL-2.0
"""Packets that arrive one by one, and differ in nothing but their FSN, POSN and A bit.

A device may take a short cut for those. It must still notice whatever sets one of them apart.
"""

from dataclasses import replace
from typing import Any

from wire.frame import CE
from wire.packet import Ack, Data, Reth, Status
from wire.requester import pattern
from wire.session import MTU, Peer

PACKETS = 6
MESSAGE = pattern(PACKETS * MTU)


def _begin(peer: Peer, **fields: Any) -> list[Data]:
    """Sends the first two packets of a write, and returns the others."""
    packets = peer.make.split(peer.make.write(MESSAGE, ack_request=False, **fields))
    peer.stop_clock()
    peer.transmit(packets[0])
    peer.deliver(replace(packets[1], ack_request=True))
    return packets[2:]


def test_ack_comes_only_on_request(peer: Peer) -> None:
    peer.connect()
    with peer.counts(data_received=PACKETS, acks_sent=3):
        third, fourth, *rest = _begin(peer)
        peer.transmit(third)
        assert peer.ask(replace(fourth, ack_request=True)).cumulative == fourth.fsn
        peer.transmit(*rest)
        assert peer.expect(Ack).cdmsn == 0
    peer.holds(0, MESSAGE)


def test_mark_is_reported(peer: Peer) -> None:
    peer.connect()
    third, fourth, *_ = _begin(peer)
    assert peer.ask(third, traffic_class=CE).ce == 1
    assert peer.ask(replace(fourth, ack_request=True)).ce == 0


def test_gap_is_reported(peer: Peer) -> None:
    peer.connect()
    third, fourth, *rest = _begin(peer)
    assert peer.ask(fourth).selected == {fourth.fsn}
    peer.deliver(third)
    peer.transmit(*rest)
    peer.expect(Ack, lambda ack: ack.cdmsn == 0)
    peer.holds(0, MESSAGE)


def test_duplicate_is_placed_once(peer: Peer) -> None:
    peer.connect()
    third, *_ = _begin(peer)
    peer.transmit(third)
    with peer.counts(duplicates=1):
        assert peer.ask(third).cumulative == third.fsn
    peer.holds(0, MESSAGE[: 3 * MTU] + bytes(MTU))


def test_key_is_deregistered_midway(peer: Peer) -> None:
    peer.connect()
    region = peer.agent.register(0, len(MESSAGE))
    third, *_ = _begin(peer, reth=Reth(region.address, region.rkey, len(MESSAGE)))
    peer.agent.call("drop")
    assert peer.ask(third).status == Status.ACCESS_ERROR
    peer.holds(0, MESSAGE[: 2 * MTU] + bytes(MTU))
