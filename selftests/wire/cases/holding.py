# SPDX-License-Identifier: GPL-2.0
"""How the device answers BRNR, HRNR and RNR-Cancel (4.10, 8.5.6)."""

from dataclasses import replace

from lib import ktap
from wire.packet import Data, Op, RnrCancel, Status, vector
from wire.responder import nak
from wire.serial import distance
from wire.session import MTU, Peer
from wire.verbs import Outcome, Wr

LONGEST = 15
"""The backoff code for 163.84 ms, which is long enough to watch the device wait."""


def _waited(first: Data, second: Data) -> int:
    """The longest backoff, by its code, that fits between two packets."""
    return (distance(first.timestamp, second.timestamp, 32) // 5000).bit_length() - 1


def _refuse(peer: Peer, *packets: Data, code: int = LONGEST) -> None:
    peer.transmit(peer.responder.ack(packets[-1], refused=packets, code=code))


def _refused_send(peer: Peer, tag: int = 0) -> Data:
    peer.post(Wr.SEND, tag=tag)
    (send,) = peer.data(1)
    _refuse(peer, send)
    return send


def test_refused_data_takes_a_new_fsn(peer: Peer) -> None:
    peer.connect()
    with peer.counts(brnr_bits_received=1, brnr_probes=1, retransmits=0):
        send = _refused_send(peer)
        (again,) = peer.data(1)
    assert (again.identity, again.csn) == (send.identity, send.csn)
    assert (again.fsn, again.una, again.retransmitted) == (1, 1, False)
    assert _waited(send, again) >= LONGEST
    peer.acknowledge(again)
    peer.completed(1)


def test_abbreviated_rnr_vector(peer: Peer) -> None:
    peer.connect()
    peer.post(Wr.SEND)
    (send,) = peer.data(1)
    brnr = peer.responder.ack(send, refused=[send])
    peer.transmit(replace(brnr, payload=brnr.payload[:36]))
    assert peer.data(1)[0].fsn == 1


def test_brnr_holds_its_tag_alone(peer: Peer) -> None:
    peer.connect(tags=[1])
    send = _refused_send(peer)
    peer.post(Wr.SEND)
    peer.post(Wr.SEND, tag=1)
    peer.deliver(peer.make.read())
    packets = peer.data(3)
    if _waited(send, packets[0]) >= LONGEST:
        raise ktap.Skip("the backoff ended before the work was posted")
    held = [p for p in packets if p.tag == 0 and p.opcode != Op.READ_RESPONSE]
    assert [packet.msn for packet in held] == [0] and _waited(send, held[0]) >= LONGEST


def _resumes_early(peer: Peer, send: Data) -> None:
    (again,) = peer.data(1)
    assert again.identity == send.identity and _waited(send, again) < LONGEST


def test_cancel_ends_a_brnr(peer: Peer) -> None:
    peer.connect()
    with peer.counts(rnr_cancels_received=1):
        send = _refused_send(peer)
        peer.transmit(RnrCancel(flows=8))
        _resumes_early(peer, send)


def test_cancel_without_a_hold_is_dropped(peer: Peer) -> None:
    peer.connect()
    with peer.counts(drop_control=1, rnr_cancels_received=0):
        peer.transmit(RnrCancel(flows=8, posted_csn=0xFFFF))
    peer.silent()
    send = _refused_send(peer)
    assert _waited(send, *peer.data(1)) >= LONGEST


def test_new_backoff_replaces_the_old(peer: Peer) -> None:
    peer.connect()
    peer.post(Wr.SEND, 2 * MTU)
    first, second = peer.data(2)
    brnr = peer.responder.ack(first, refused=[first], code=LONGEST)
    peer.transmit(brnr, peer.responder.ack(second, refused=[first, second], code=1))
    _resumes_early(peer, first)


def test_ack_within_a_refused_message_ends_the_hold(peer: Peer) -> None:
    peer.connect()
    peer.post(Wr.SEND, 2 * MTU)
    first, second = peer.data(2)
    _refuse(peer, first)
    peer.transmit(peer.responder.ack(second, refused=[first], code=LONGEST))
    _resumes_early(peer, first)


def test_sender_of_figures_4_12_and_4_13(peer: Peer) -> None:
    peer.connect(tags=[1, 2])
    sent = []
    for tag in (0, 1, 2, 0, 2, 1, 0, 2):
        peer.post(Wr.SEND, tag=tag)
        sent += peer.data(1)
    _refuse(peer, sent[2], sent[4], sent[7], code=10)
    (probe,) = peer.flight()
    assert (probe.fsn, probe.una, probe.tag, probe.msn) == (8, 8, 2, 0)
    peer.acknowledge(probe)
    assert [(p.fsn, p.una, p.tag, p.msn) for p in peer.data(2)] == [(9, 9, 2, 1), (10, 9, 2, 2)]


def test_brnr_limit(peer: Peer) -> None:
    peer.connect(rnr_retry=2)
    work = peer.post(Wr.SEND)
    for _ in range(3):
        _refuse(peer, *peer.data(1), code=1)
    peer.completed(work, Outcome.RNR_RETRIES_EXCEEDED)


def test_hrnr_holds_requests_but_not_responses(peer: Peer) -> None:
    peer.connect(tags=[1])
    peer.post()
    (write,) = peer.data(1)
    with peer.counts(hrnr_received=1):
        # The vector must be ignored.
        peer.transmit(replace(nak(write, Status.HRNR + LONGEST), payload=vector(0xFFFF, [0])))
        peer.deliver(peer.make.read(), peer.make.atomic(1))
    assert [packet.opcode for packet in peer.data(2)] == [Op.READ_RESPONSE, Op.ATOMIC_RESPONSE]
    peer.post(tag=1)
    resumed = peer.expect(Data)
    assert _waited(write, resumed) >= LONGEST
    peer.no_completion()


def test_cancel_ends_an_hrnr_on_every_tag(peer: Peer) -> None:
    peer.connect(tags=[1, 2])
    for tag in (1, 2):
        peer.post(tag=tag)
    first, _ = peer.data(2)
    peer.transmit(nak(first, Status.HRNR + LONGEST), RnrCancel(flows=8))
    again = peer.expect(Data)
    assert again.identity == first.identity and _waited(first, again) < LONGEST
    peer.post(tag=2)
    peer.acknowledge(again)
    assert peer.expect(Data).tag == 2


def test_hrnr_limit(peer: Peer) -> None:
    peer.configure(hrnr_timeout_ms=100)
    peer.connect()
    work = peer.post()
    while packets := peer.gather(Data, quiet=0.3):
        peer.transmit(nak(packets[-1], Status.HRNR + 12))
    done = peer.completion()
    assert done.wr_id == work and done.status != Outcome.SUCCESS
