# SPDX-License-Identifier: GPL-2.0
"""How the device's requests fail (5.3, 5.4, 10.4)."""

import time
from dataclasses import replace

from wire.packet import Data, Status
from wire.responder import nak
from wire.session import MTU, Peer
from wire.verbs import QP_ERROR_EVENTS, Outcome, State, eventually

_OUTCOMES = {
    Status.INVALID_REQUEST: ("nak_invalid_received", Outcome.REMOTE_INVALID_REQUEST),
    Status.ACCESS_ERROR: ("nak_access_received", Outcome.REMOTE_ACCESS),
    Status.OPERATIONAL_ERROR: ("nak_operational_received", Outcome.REMOTE_OPERATION),
}


def _fails_with(peer: Peer, status: Status) -> None:
    counter, outcome = _OUTCOMES[status]
    peer.connect()
    works = [peer.post() for _ in range(3)]
    first, second, _ = peer.data(3)
    peer.acknowledge(first)
    with peer.counts(**{counter: 1}):
        peer.transmit(nak(second, status))
    for work, expected in zip(works, (Outcome.SUCCESS, outcome, Outcome.FLUSHED), strict=True):
        peer.completed(work, expected)
    peer.completed(peer.post(), Outcome.FLUSHED)
    assert peer.qp.state == State.ERROR


def test_invalid_request_nak(peer: Peer) -> None:
    _fails_with(peer, Status.INVALID_REQUEST)


def test_access_nak(peer: Peer) -> None:
    _fails_with(peer, Status.ACCESS_ERROR)


def test_operational_nak(peer: Peer) -> None:
    _fails_with(peer, Status.OPERATIONAL_ERROR)


def test_reserved_status_is_a_nak(peer: Peer) -> None:
    peer.connect()
    work = peer.post()
    with peer.counts(nak_unknown_received=1):
        peer.transmit(nak(peer.data(1)[0], 0x65))
    done = peer.completion()
    assert done.wr_id == work and done.status not in (Outcome.SUCCESS, Outcome.RETRIES_EXCEEDED)


def test_nak_does_not_acknowledge_earlier_packets(peer: Peer) -> None:
    """The earlier request may be flushed, or wait for its own ack."""
    peer.connect()
    peer.post()
    peer.post()
    with peer.counts(nak_access_received=1):
        peer.transmit(nak(peer.data(2)[1], Status.ACCESS_ERROR))
    done = peer.completion_so_far()
    assert done is None or done.status != Outcome.SUCCESS


def test_request_has_a_bad_key(peer: Peer) -> None:
    peer.connect()
    peer.completed(peer.post(lkey=peer.region.lkey ^ 1), Outcome.LOCAL_PROTECTION)
    peer.silent(Data)


def test_flow_nak_moves_data_to_a_lower_flow(peer: Peer) -> None:
    peer.configure(tx_flows=2)
    peer.connect()
    work = peer.post(length=8 * MTU)
    sent = peer.data(8)
    with peer.counts(nak_flow_received=1):
        peer.transmit(replace(nak(sent[4], Status.FLOW_UNSUPPORTED), rate=1))
    peer.acknowledge(*sent[:4])
    moved: list[Data] = []
    while len(moved) < 4:
        moved += peer.data(1)
        peer.acknowledge(moved[-1])
    assert sorted((p.flow, p.posn) for p in moved) == [(0, posn) for posn in range(4, 8)]
    peer.completed(work)


def test_flow_nak_for_flow_0_is_ignored(peer: Peer) -> None:
    peer.connect()
    work = peer.post()
    (packet,) = peer.data(1)
    peer.transmit(nak(packet, Status.FLOW_UNSUPPORTED))
    peer.no_completion()
    peer.acknowledge(packet)
    peer.completed(work)


def _gives_up(peer: Peer, seconds: float) -> None:
    start = time.monotonic()
    buffer, work = peer.post_receive(), peer.post()
    done = {peer.completion()[:2] for _ in range(2)}
    assert done == {(work, Outcome.RETRIES_EXCEEDED), (buffer, Outcome.FLUSHED)}
    assert time.monotonic() - start > 0.9 * seconds
    assert peer.qp.state == State.ERROR


def test_silent_peer(peer: Peer) -> None:
    peer.connect(timeout=16, retry_count=1)
    _gives_up(peer, 2 * 4.096e-6 * 2**16)


def test_timeout_of_the_device(peer: Peer) -> None:
    peer.configure(qp_timeout=16)
    peer.connect(timeout=0, retry_count=0)
    _gives_up(peer, 4.096e-6 * 2**16)


def test_wqe_timeout(peer: Peer) -> None:
    peer.configure(wqe_timeout_ms=100)
    peer.connect()
    work = peer.post()
    done = peer.completion()
    assert done.wr_id == work and done.status != Outcome.SUCCESS


def test_unacknowledged_response_raises_an_event(peer: Peer) -> None:
    peer.connect(timeout=16, retry_count=0)
    peer.deliver(peer.make.read())
    assert eventually(peer.agent.event, "an asynchronous error") in QP_ERROR_EVENTS
    peer.reaches(State.ERROR)
