# SPDX-License-Identifier: GPL-2.0
"""This module's greeting, and what changes on the wire when the peer greets too."""

from dataclasses import replace

from wire.packet import Ack, Data, Echo, Greeting, GreetingFlag, Status
from wire.requester import pattern
from wire.session import EPOCH, MTU, Peer
from wire.verbs import Outcome, QpType, Wr


def _greeted(peer: Peer) -> Echo:
    peer.answers_echoes = False
    peer.connect(kind=QpType.RC)
    return peer.greet()


def test_returned_greeting_is_the_last(peer: Peer) -> None:
    peer.connect(psns={0: 0x123456})
    ack = peer.deliver(peer.make.write())
    peer.post()
    (packet,) = peer.flight()
    flags = GreetingFlag.SEND_LAST | GreetingFlag.HAS_RECEIVE_PSN
    assert [echo.greeting for echo in peer.echoes] == [Greeting(flags, 1, receive_psn=0x123456)]
    assert ack.connection_id == packet.connection_id == 0


def test_every_packet_has_the_connection_id(peer: Peer) -> None:
    reply = _greeted(peer)
    assert reply.greeting and reply.greeting.is_reply and reply.greeting.peer_epoch == EPOCH
    ack = peer.deliver(peer.make.read())
    assert {packet.connection_id for packet in (reply, ack, *peer.data(1))} == {peer.connection_id}


def test_packet_with_another_id_is_dropped(peer: Peer) -> None:
    _greeted(peer)
    write = peer.make.write()
    with peer.counts(drop_epoch=1):
        peer.transmit(replace(write, connection_id=peer.connection_id - 1))
    peer.silent()
    peer.holds(0, bytes(4))
    peer.deliver(write)


def test_order_is_left_to_the_responder(peer: Peer) -> None:
    _greeted(peer)
    peer.post(Wr.WRITE, 2 * MTU)
    peer.post(Wr.READ)
    assert len(peer.flight()) == 3


def test_request_completes_by_the_cdmsn_alone(peer: Peer) -> None:
    _greeted(peer)
    work = peer.post()
    (packet,) = peer.data(1)
    peer.acknowledge(packet, cdmsn=0xFFFF)
    peer.no_completion()
    peer.acknowledge(packet)
    peer.completed(work)


def test_probe_is_answered_with_the_cdmsn(peer: Peer) -> None:
    _greeted(peer)
    peer.deliver(peer.make.write(flow=1))
    peer.transmit(Echo(timestamp=77))
    assert peer.expect(Ack, lambda ack: ack.timestamp == 77).cdmsn == 0


def test_posn_has_32_bits(peer: Peer) -> None:
    """By its lower half alone, this would be the write's only packet."""
    _greeted(peer)
    assert peer.ask(peer.make.write(posn=1 << 16)).status == Status.INVALID_REQUEST
    peer.holds(0, bytes(4))


def test_padding_is_exact(peer: Peer) -> None:
    _greeted(peer)
    buffer = peer.post_receive(7)
    assert peer.ask(peer.make.send(pattern(8))).status == Status.INVALID_REQUEST
    peer.completed(buffer, Outcome.LOCAL_LENGTH)
    peer.silent(Data)
