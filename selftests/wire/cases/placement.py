# SPDX-License-Identifier: GPL-2.0
"""The device as a responder: each operation, and the order of completions (chapters 2 and 3)."""

import sys
from dataclasses import replace

from wire.packet import Ack, Data, Op, Reth, Status
from wire.requester import pattern
from wire.session import MTU, SOURCE, Peer
from wire.verbs import WITH_IMM, WITH_INVALIDATE, QpType, Wc

LONG = 2 * MTU + 5
IMMEDIATE = 0x01020304


def _word(value: int) -> bytes:
    """An atomic's target, for a device with this machine's byte order."""
    return value.to_bytes(8, sys.byteorder)


def test_write_is_placed_backwards(peer: Peer) -> None:
    peer.connect()
    assert peer.deliver(*peer.make.split(peer.make.write(pattern(LONG), 3))[::-1]).cdmsn == 0
    peer.holds(0, bytes(3) + pattern(LONG) + bytes(3))
    peer.no_completion()


def test_data_is_in_memory_when_acknowledged(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER)
    for packet in peer.make.split(peer.make.write(pattern(LONG)))[::-1]:
        peer.deliver(packet)
        peer.holds(packet.posn * MTU, packet.payload)


def test_write_with_immediate(peer: Peer) -> None:
    peer.connect()
    for length in (LONG, 0):
        buffer = peer.post_receive(0)
        write = peer.make.write(pattern(length), word=IMMEDIATE)
        peer.deliver(*(peer.make.split(write) if length else [write]))
        done = peer.completed(buffer)
        assert (done.opcode, done.length, done.word) == (Wc.RECV_WRITE_IMM, length, IMMEDIATE)
    peer.holds(0, pattern(LONG))


def test_send_shorter_than_its_buffer(peer: Peer) -> None:
    peer.connect()
    for length in (LONG, 2 * MTU):
        buffer = peer.post_receive()
        first, *rest = peer.make.split(peer.make.send(pattern(length)))
        peer.deliver(*rest)
        peer.no_completion()
        peer.deliver(first)
        assert peer.completed(buffer).length == length
        peer.holds(buffer, pattern(length) + bytes(4))


def test_send_without_send_last(peer: Peer) -> None:
    """It ends with a short packet, or by filling its buffer."""
    peer.connect()
    for length, room in ((LONG, 4 * MTU), (2 * MTU, 2 * MTU)):
        buffer = peer.post_receive(room)
        peer.deliver(*peer.make.split(peer.make.send(pattern(length), opcode=Op.SEND)))
        assert peer.completed(buffer).length == length


def test_empty_send_with_immediate(peer: Peer) -> None:
    peer.connect()
    buffer = peer.post_receive()
    peer.deliver(peer.make.send(b"", word=IMMEDIATE))
    done = peer.completed(buffer)
    assert (done.opcode, done.length, done.word) == (Wc.RECV, 0, IMMEDIATE)
    assert done.flags & WITH_IMM


def test_send_with_invalidate(peer: Peer) -> None:
    peer.connect()
    key = peer.qp.bind_window(peer.region)
    peer.completed(0)
    through_window = Reth(peer.region.address, key, 4)
    peer.deliver(peer.make.write(reth=through_window))
    buffer = peer.post_receive()
    peer.deliver(peer.make.send(opcode=Op.SEND_INVALIDATE, word=key))
    done = peer.completed(buffer)
    assert done.flags & WITH_INVALIDATE and done.word == key
    assert peer.ask(peer.make.write(reth=through_window)).status == Status.ACCESS_ERROR


def test_reads_are_served_together(peer: Peer) -> None:
    peer.connect()
    lengths = (LONG, 0, 7)
    peer.deliver(*(peer.make.read(length, SOURCE) for length in lengths))
    responses = sorted(peer.data(5), key=lambda packet: (packet.msn, packet.posn))
    assert {packet.opcode for packet in responses} == {Op.READ_RESPONSE}
    for msn, length in enumerate(lengths):
        assert b"".join(p.payload for p in responses if p.msn == msn) == pattern(length)


def test_read_with_immediate_waits_for_the_ack(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER)
    buffer = peer.post_receive(0)
    peer.deliver(peer.make.read(LONG, SOURCE, word=IMMEDIATE))
    *most, last = peer.data(3)
    peer.acknowledge(*most)
    peer.no_completion()
    peer.acknowledge(last)
    done = peer.completed(buffer)
    assert (done.opcode, done.length, done.word) == (Wc.RECV_READ_IMM, LONG, IMMEDIATE)


def test_read_does_not_hold_completions(peer: Peer) -> None:
    peer.connect()
    buffer = peer.post_receive()
    peer.deliver(peer.make.read(), peer.make.send())
    peer.completed(buffer)


def test_atomics(peer: Peer) -> None:
    peer.connect()
    peer.agent.store(0, _word(40))
    peer.deliver(peer.make.atomic(2), peer.make.atomic(7, 41), peer.make.atomic(1 << 63, 42))
    responses = [(packet.opcode, packet.msn, packet.original) for packet in peer.data(3)]
    assert responses == [(Op.ATOMIC_RESPONSE, *pair) for pair in enumerate((40, 42, 42))]
    peer.holds(0, _word(1 << 63))


def test_duplicates_are_not_delivered(peer: Peer) -> None:
    peer.connect()
    buffer, _ = peer.post_receive(), peer.post_receive()
    packets = [peer.make.atomic(1), peer.make.write(offset=8), peer.make.send()]
    peer.deliver(*packets)
    peer.completed(buffer)
    peer.agent.store(8, b"mine")
    peer.deliver(*packets)
    peer.no_completion()
    peer.holds(0, _word(1) + b"mine")
    assert len(peer.flight()) == 1


def test_immediate_waits_for_earlier_writes(peer: Peer) -> None:
    peer.connect()
    buffer = peer.post_receive()
    write, signal = peer.make.write(), peer.make.write(offset=8, word=1, flow=1)
    assert peer.deliver(signal).cdmsn == 0xFFFF
    peer.no_completion()
    assert peer.deliver(write).cdmsn == 1
    peer.completed(buffer)


def test_atomic_waits_for_earlier_writes(peer: Peer) -> None:
    peer.connect()
    write, atomic = peer.make.write(_word(10)), peer.make.atomic(1, flow=1)
    peer.deliver(atomic)
    peer.silent(Data)
    peer.holds(0, _word(0))
    peer.deliver(write)
    assert peer.data(1)[0].original == 10
    peer.holds(0, _word(11))


def test_atomic_waits_for_a_read_with_immediate(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER)
    buffer = peer.post_receive(0)
    peer.deliver(peer.make.read(8, word=IMMEDIATE), peer.make.atomic(1))
    (response,) = peer.flight()
    peer.holds(0, _word(0))
    peer.acknowledge(response)
    assert peer.data(1)[0].opcode == Op.ATOMIC_RESPONSE
    peer.completed(buffer)


def test_reordered_sends_keep_their_buffers(peer: Peer) -> None:
    peer.connect()
    buffers = [peer.post_receive() for _ in range(3)]
    first, *rest = (peer.make.send(pattern(8, n), flow=n) for n in range(3))
    peer.deliver(*rest[::-1])
    peer.no_completion()
    peer.deliver(first)
    for n, buffer in enumerate(buffers):
        peer.completed(buffer)
        peer.holds(buffer, pattern(8, n))


def test_csn_of_a_write_is_ignored(peer: Peer) -> None:
    peer.connect()
    buffer = peer.post_receive()
    peer.deliver(peer.make.write(csn=77), peer.make.read(csn=0x8000), peer.make.send())
    peer.completed(buffer)


def test_received_numbers_start_at_the_psn_and_wrap(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER, psns={0: 0xFFFF_FFFE})
    for cdmsn in (0xFFFE, 0xFFFF, 0, 1):
        buffer = peer.post_receive()
        assert peer.deliver(peer.make.send()).cdmsn == cdmsn
        peer.completed(buffer)


def test_ack_goes_back_from_the_port_of_the_data(peer: Peer) -> None:
    peer.connect()
    ports = [peer.envelope(peer.ask(peer.make.write(), port=n)).source_port for n in (50100, 50101)]
    assert ports[0] != ports[1]


def test_end_of_message_is_acknowledged_unasked(peer: Peer) -> None:
    peer.connect()
    packets = peer.make.split(peer.make.write(pattern(2 * MTU)))
    peer.transmit(*(replace(packet, ack_request=False) for packet in packets))
    peer.expect(Ack, lambda ack: ack.cumulative == 1)
