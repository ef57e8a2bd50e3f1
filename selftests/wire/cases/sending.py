# SPDX-License-Identifier: GPL-2.0
"""The device as a requester: each operation, and the order of completions (chapters 2, 3 and 8).

The checker holds every packet to the work request behind it.
"""

import sys
import time
from functools import partial

from wire.frame import ECT0
from wire.packet import Ack, AtomicEth, Data, Op, Reth
from wire.requester import pattern
from wire.serial import distance
from wire.session import MTU, Peer
from wire.verbs import QpType, Wc, Wr

LONG = 2 * MTU + 5
WORD = 0x01020304


def _sends(peer: Peer, opcode: Wr, length: int, opcodes: list[Op]) -> list[Data]:
    work = peer.post(opcode, length, word=WORD, address=0x1000, rkey=7)
    packets = peer.data(len(opcodes))
    assert [(p.posn, p.opcode) for p in packets] == list(enumerate(opcodes))
    assert b"".join(packet.payload for packet in packets) == pattern(length)
    assert all(len(packet.payload) == peer.facts.mtu for packet in packets[:-1])
    assert packets[-1].ack_request and packets[-1].pad == -length % 4
    assert all(peer.envelope(packet).ecn == ECT0 for packet in packets)
    peer.acknowledge(*packets)
    peer.completed(work)
    return packets


def test_sends(peer: Peer) -> None:
    peer.connect()
    _sends(peer, Wr.SEND, 2 * MTU, [Op.SEND, Op.SEND_LAST])
    _sends(peer, Wr.SEND, 0, [Op.SEND_LAST])
    _sends(peer, Wr.SEND_IMM, LONG, [Op.SEND, Op.SEND, Op.SEND_IMM])
    assert _sends(peer, Wr.SEND_INVALIDATE, MTU + 2, [Op.SEND, Op.SEND_INVALIDATE])[1].word == WORD


def test_send_last_can_be_turned_off(peer: Peer) -> None:
    peer.configure(send_last="off")
    peer.connect()
    _sends(peer, Wr.SEND, LONG, [Op.SEND] * 3)


def test_writes(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER)
    assert {p.reth for p in _sends(peer, Wr.WRITE, LONG, [Op.WRITE] * 3)} == {(0x1000, 7, LONG)}
    _sends(peer, Wr.WRITE_IMM, MTU + 3, [Op.WRITE_IMM, Op.WRITE_IMM_LAST])
    _sends(peer, Wr.WRITE_IMM, 0, [Op.WRITE_IMM_LAST])


def _mtu(mtu: int, peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER, mtu=mtu)
    _sends(peer, Wr.WRITE, mtu + 1, [Op.WRITE] * 2)
    peer.deliver(*peer.make.split(peer.make.write(pattern(mtu + 1))))
    peer.holds(0, pattern(mtu + 1))


def test_mtu_1024(peer: Peer) -> None:
    _mtu(1024, peer)


def test_mtu_2048(peer: Peer) -> None:
    _mtu(2048, peer)


def test_mtu_4096(peer: Peer) -> None:
    _mtu(4096, peer)


def test_mtu_8192(peer: Peer) -> None:
    _mtu(8192, peer)


def test_reads_complete_in_order(peer: Peer) -> None:
    peer.connect()
    works = [peer.post(Wr.READ, LONG, offset=n * 1024, address=n, rkey=7) for n in range(2)]
    first, second = peer.data(2)
    assert (second.opcode, second.reth) == (Op.READ, Reth(1, 7, LONG))
    peer.acknowledge(second)
    peer.deliver(*peer.make.split(peer.make.response(second, pattern(LONG, 1)))[::-1])
    peer.no_completion()
    peer.deliver(*peer.make.split(peer.make.response(first, pattern(LONG))))
    for n, work in enumerate(works):
        peer.completed(work)
        peer.holds(n * 1024, pattern(LONG, n))


def test_read_with_immediate(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER)
    work = peer.post(Wr.READ_IMM, word=WORD)
    peer.post(Wr.SEND)
    request, send = peer.data(2)
    assert (request.opcode, request.csn, send.csn) == (Op.READ_IMM, 0, 1)
    peer.acknowledge(request)
    peer.deliver(peer.make.response(request, b"data"))
    assert peer.completed(work).opcode == Wc.READ


def test_atomic_requests(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER)
    post = partial(peer.post, length=8, address=8, rkey=7, compare_add=5)
    works = [post(Wr.FETCH_ADD), post(Wr.COMPARE_SWAP, swap=6, offset=8)]
    add, swap = peer.data(2)
    assert (add.opcode, add.atomic) == (Op.FETCH_ADD, AtomicEth(8, 7, 5, 0))
    assert (swap.opcode, swap.atomic) == (Op.COMPARE_SWAP, AtomicEth(8, 7, 6, 5))
    peer.acknowledge(swap)
    peer.deliver(peer.make.response(add, 41), peer.make.response(swap, 1 << 60))
    for work in works:
        peer.completed(work)
    peer.holds(0, b"".join(value.to_bytes(8, sys.byteorder) for value in (41, 1 << 60)))


def test_outstanding_reads_are_limited(peer: Peer) -> None:
    peer.connect(rd_atomic=2)
    for opcode in (Wr.READ, Wr.READ, Wr.FETCH_ADD):
        peer.post(opcode, 8)
    first, second = peer.data(2)
    peer.acknowledge(second)
    peer.silent(Data)
    peer.deliver(peer.make.response(first, bytes(8)))
    assert peer.data(1)[0].msn == 2


def test_fence(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER)
    peer.post()
    peer.post(Wr.READ)
    peer.post(fence=True)
    peer.post()
    write, read = peer.flight()
    peer.transmit(peer.responder.ack(read, lost=[write]))
    peer.deliver(peer.make.response(read, b"data"))
    assert {packet.msn for packet in peer.gather(Data)} <= {write.msn}
    peer.acknowledge(read)
    for msn in (2, 3):
        (packet,) = peer.data(1)
        assert packet.msn == msn
        peer.acknowledge(packet)


def test_completions_wait_for_earlier_requests(peer: Peer) -> None:
    peer.connect()
    works = [peer.post(), peer.post(Wr.SEND)]
    first, second = peer.data(2)
    peer.transmit(peer.responder.ack(second, lost=[first]))
    peer.no_completion()
    peer.acknowledge(second)
    for work in works:
        peer.completed(work)


def test_sent_numbers_start_at_the_psn_and_wrap(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER, psns={0: 0xFFFF_FFFE})
    for opcode in (Wr.SEND, Wr.WRITE, Wr.WRITE_IMM, Wr.SEND):
        peer.post(opcode)
    packets = peer.data(4)
    assert [packet.msn for packet in packets] == [0xFFFE, 0xFFFF, 0, 1]
    assert [packet.csn for packet in packets if packet.opcode != Op.WRITE] == [0xFFFF, 0, 1]


def test_stray_responses_are_dropped(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER)
    works = [peer.post(), peer.post(Wr.READ)]
    write, read = peer.data(2)
    with peer.counts(drop_response=3):
        peer.transmit(peer.make.response(write, b"none", flow=1))
        peer.transmit(peer.make.response(read, b"none", flow=1, msn=9))
        peer.transmit(peer.make.response(read, 1, flow=1, msn=0xFFFF))
    assert not any(ack.covers(fsn) for ack in peer.gather(Ack) for fsn in range(3))
    peer.acknowledge(read)
    peer.deliver(peer.make.response(read, b"data"))
    for work in works:
        peer.completed(work)
    peer.holds(0, b"data")


def test_timestamps_count_nanoseconds(peer: Peer) -> None:
    peer.connect()
    start = time.monotonic_ns()
    peer.post()
    (first,) = peer.data(1)
    peer.acknowledge(first)
    time.sleep(0.1)
    peer.post()
    (second,) = peer.data(1)
    ticks = distance(first.timestamp, second.timestamp, 32)
    assert 50_000_000 < ticks < 2 * (time.monotonic_ns() - start)
