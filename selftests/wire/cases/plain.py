# SPDX-License-Identifier: GPL-2.0
"""What this module does for a peer that has only the specification."""

import time

from wire.packet import Ack, Data, Op, Status
from wire.requester import pattern
from wire.responder import nak
from wire.serial import wrap
from wire.session import MTU, Peer
from wire.verbs import Outcome, QpType, State, Wr


def _goes_in_steps(peer: Peer, *steps: list[tuple[int, int]]) -> None:
    """Each step has MSNs and POSNs, and is sent only when the step before is acknowledged."""
    for step in steps:
        sent = peer.data(len(step)) + peer.gather(Data)
        assert sorted((packet.msn, packet.posn) for packet in sent) == step
        peer.acknowledge(*sent)


def test_last_packet_waits_for_the_others(peer: Peer) -> None:
    peer.connect(kind=QpType.RC)
    work = peer.post(Wr.WRITE, 3 * MTU)
    _goes_in_steps(peer, [(0, 0), (0, 1)], [(0, 2)])
    peer.completed(work)


def test_flag_waits_for_an_earlier_send(peer: Peer) -> None:
    peer.connect(kind=QpType.RC)
    peer.post(Wr.SEND, 2 * MTU)
    peer.post(Wr.WRITE)
    _goes_in_steps(peer, [(0, 0), (0, 1)], [(1, 0)])


def _after_a_write(peer: Peer, opcode: Wr, length: int, **fields: int) -> None:
    peer.connect(kind=QpType.RC)
    peer.post(Wr.WRITE, 8, address=4096, rkey=7)
    peer.post(opcode, length, **fields)


def test_overlapping_write_waits(peer: Peer) -> None:
    _after_a_write(peer, Wr.WRITE, 2 * MTU, address=4096 + 7, rkey=7)
    _goes_in_steps(peer, [(0, 0)], [(1, 0)], [(1, 1)])


def test_write_with_another_key_waits(peer: Peer) -> None:
    _after_a_write(peer, Wr.WRITE, 2 * MTU, address=0, rkey=8)
    _goes_in_steps(peer, [(0, 0)], [(1, 0)], [(1, 1)])


def test_adjacent_write_holds_only_its_last_packet(peer: Peer) -> None:
    _after_a_write(peer, Wr.WRITE, 2 * MTU, address=4096 + 8, rkey=7)
    _goes_in_steps(peer, [(0, 0), (1, 0)], [(1, 1)])


def test_end_of_a_send_waits_for_a_write(peer: Peer) -> None:
    _after_a_write(peer, Wr.SEND, 2 * MTU)
    _goes_in_steps(peer, [(0, 0), (1, 0)], [(1, 1)])


def test_read_waits_for_a_write(peer: Peer) -> None:
    _after_a_write(peer, Wr.READ, 8)
    _goes_in_steps(peer, [(0, 0)], [(1, 0)])


def test_atomic_waits_for_a_write(peer: Peer) -> None:
    _after_a_write(peer, Wr.FETCH_ADD, 8)
    _goes_in_steps(peer, [(0, 0)], [(1, 0)])


def test_order_is_kept_for_a_peer_without_echo(peer: Peer) -> None:
    peer.answers_echoes = False
    _after_a_write(peer, Wr.READ, 8)
    _goes_in_steps(peer, [(0, 0)], [(1, 0)])


def test_driver_queue_pair_waits_for_nothing(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER)
    peer.post(Wr.WRITE, 2 * MTU)
    peer.post(Wr.READ)
    _goes_in_steps(peer, [(0, 0), (0, 1), (1, 0)])


def test_read_without_a_response_fails(peer: Peer) -> None:
    peer.connect(timeout=16, retry_count=1)
    start, work = time.monotonic(), peer.post(Wr.READ)
    assert peer.serve()[:2] == (work, Outcome.RETRIES_EXCEEDED)
    assert time.monotonic() - start > 0.9 * 2 * 4.096e-6 * 2**16
    assert any(not echo.greeting for echo in peer.echoes), "no probe was answered"
    assert peer.qp.state == State.ERROR


def test_send_without_send_last_completes_promptly(peer: Peer) -> None:
    """Well within `rto_max_ms`, which is 2000."""
    peer.configure(rto_min_us=2000)
    peer.connect()
    buffer, start = peer.post_receive(MTU), time.monotonic()
    peer.deliver(peer.make.send(pattern(MTU), opcode=Op.SEND))
    assert peer.completed(buffer).length == MTU
    assert time.monotonic() - start < 1


def test_cdmsn_completes_when_one_flow_gets_no_acks(peer: Peer) -> None:
    peer.configure(tx_flows=2)
    peer.connect()
    work = peer.post(length=8 * MTU)
    sent = peer.data(8)
    heard, unheard = ([packet for packet in sent if packet.flow == flow] for flow in (0, 1))
    assert peer.responder.ack(unheard[-1]).cdmsn == wrap(-1)
    peer.acknowledge(heard[-2])
    peer.no_completion()
    peer.acknowledge(heard[-1])
    peer.completed(work)


def test_nak_after_the_ack_fails_a_read(peer: Peer) -> None:
    peer.connect()
    work = peer.post(Wr.READ)
    (request,) = peer.data(1)
    peer.acknowledge(request)
    peer.transmit(nak(request, Status.ACCESS_ERROR))
    peer.completed(work, Outcome.REMOTE_ACCESS)


def test_padding_is_exact_once_the_peer_has_counted_some(peer: Peer) -> None:
    peer.connect()
    peer.deliver(peer.make.write(b"odd"))
    buffer = peer.post_receive(5)
    assert peer.ask(peer.make.send(pattern(8))).status == Status.INVALID_REQUEST
    peer.completed(buffer, Outcome.LOCAL_LENGTH)


def test_flush_is_an_invalid_request(peer: Peer) -> None:
    peer.connect()
    peer.transmit(peer.make.read(opcode=Op.FLUSH))
    assert peer.expect(Ack).status == Status.INVALID_REQUEST


def test_time_wait_repeats_only_old_acks(peer: Peer) -> None:
    peer.connect()
    old, new = peer.make.write(), peer.make.write(offset=8)
    peer.deliver(old)
    peer.agent.call("drop")
    peer.agent.store(0, b"mine")
    with peer.counts(time_wait_acks=1):
        assert peer.deliver(old).cdmsn == old.msn
        assert peer.ask(new).kind == Status.HRNR
    peer.holds(0, b"mine" + bytes(8))
