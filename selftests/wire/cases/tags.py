# SPDX-License-Identifier: GPL-2.0
"""Tags: their own numbers, order and errors (5.3, 10.6)."""

from wire.packet import Ack, Status
from wire.responder import nak
from wire.session import Peer
from wire.verbs import Outcome, Wr

PSNS = {0: 0x0001_0002, 1: 0x0300_0400, 7: 0xFFFF_FFFF, 255: 0x8000_0000}


def test_tags_number_their_own_messages(peer: Peer) -> None:
    peer.connect(tags=[1, 7, 255], psns=PSNS)
    for tag, psn in PSNS.items():
        work = peer.post(Wr.SEND, tag=tag)
        (packet,) = peer.data(1)
        assert (packet.tag, packet.csn << 16 | packet.msn) == (tag, psn)
        peer.acknowledge(packet)
        assert peer.completed(work).qp == peer.tags[tag].number
        buffer = peer.post_receive(tag=tag)
        peer.deliver(peer.make.send(tag=tag))
        assert peer.completed(buffer).qp == peer.tags[tag].number


def test_gap_in_one_tag_does_not_hold_another(peer: Peer) -> None:
    peer.connect(tags=[1])
    buffers = [peer.post_receive(tag=tag) for tag in (1, 0, 0)]
    late = peer.make.send()
    peer.deliver(peer.make.send(), peer.make.send(tag=1), late)
    for buffer in buffers:
        peer.completed(buffer)


def test_every_tag_gets_its_cdmsn(peer: Peer) -> None:
    peer.connect(tags=[1, 2])
    peer.transmit(*(peer.make.write(tag=tag) for tag in (0, 1, 2)))
    for tag in (0, 1, 2):
        peer.expect(Ack, lambda ack: (ack.tag, ack.cdmsn) == (tag, 0))  # noqa: B023


def test_nak_is_confined_to_its_tag(peer: Peer) -> None:
    peer.connect(tags=[1])
    failing = peer.post(tag=1)
    peer.transmit(nak(peer.data(1)[0], Status.ACCESS_ERROR))
    peer.completed(failing, Outcome.REMOTE_ACCESS)
    work = peer.post()
    peer.acknowledge(*peer.data(1))
    peer.completed(work)


def test_bad_request_is_confined_to_its_tag(peer: Peer) -> None:
    peer.connect(tags=[1])
    small, buffer = peer.post_receive(4, tag=1), peer.post_receive()
    assert peer.ask(peer.make.send(bytes(16), tag=1)).status == Status.INVALID_REQUEST
    peer.completed(small, Outcome.LOCAL_LENGTH)
    peer.deliver(peer.make.send(una=1))
    peer.completed(buffer)
