# SPDX-License-Identifier: GPL-2.0
"""What this module's RC queue pairs keep in order, beyond the specification."""

from wire.packet import Ack, Data
from wire.requester import pattern
from wire.session import MTU, Peer
from wire.verbs import QpType, Wr


def test_last_packet_lands_last(peer: Peer) -> None:
    peer.connect(kind=QpType.RC)
    data = pattern(2 * MTU + 8)
    first, middle, last = peer.make.split(peer.make.write(data))
    with peer.counts(held=1):
        peer.deliver(last, middle)
    peer.holds(0, bytes(MTU) + middle.payload + bytes(8))
    assert peer.deliver(first).cdmsn == 0
    peer.holds(0, data)


def test_flag_waits_for_earlier_data(peer: Peer) -> None:
    peer.connect(kind=QpType.RC)
    data, flag = peer.make.write(), peer.make.write(b"flag", offset=1024, flow=1)
    assert peer.deliver(flag).cdmsn == 0xFFFF
    peer.holds(1024, bytes(4))
    assert peer.deliver(data).cdmsn == 1
    peer.holds(1024, b"flag")


def test_later_write_wins(peer: Peer) -> None:
    peer.connect(kind=QpType.RC)
    earlier = peer.make.split(peer.make.write(pattern(3 * MTU)))
    later = peer.make.split(peer.make.write(pattern(2 * MTU, 7), offset=100, flow=1))
    peer.deliver(*later, *earlier)
    peer.holds(0, pattern(100) + pattern(2 * MTU, 7) + pattern(MTU - 100, 2 * MTU + 100))


def test_read_sees_an_earlier_write(peer: Peer) -> None:
    peer.connect(kind=QpType.RC)
    write, read = peer.make.write(), peer.make.read(flow=1)
    peer.deliver(read)
    peer.silent(Data)
    peer.deliver(write)
    assert peer.data(1)[0].payload == write.payload


def test_packet_that_cannot_be_held_is_not_acknowledged(peer: Peer) -> None:
    peer.configure(hold_packets=1)
    peer.connect(kind=QpType.RC)
    first, second, third = (peer.make.write(pattern(4, n), flow=n) for n in range(3))
    peer.deliver(second)
    with peer.counts(drop_hold_limit=1):
        peer.transmit(third)
    assert not any(ack.covers(third.fsn) for ack in peer.gather(Ack))
    peer.deliver(first, third)
    peer.holds(0, third.payload)


def test_driver_queue_pair_holds_nothing(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER)
    _, last = peer.make.split(peer.make.write(pattern(2 * MTU)))
    with peer.counts(held=0):
        peer.deliver(last, peer.make.write(b"flag", offset=1024))
    peer.holds(MTU, last.payload)
    peer.holds(1024, b"flag")


def test_only_24_bits_of_a_psn_count(peer: Peer) -> None:
    peer.connect(kind=QpType.RC, psns={0: 0xAB12_3456})
    buffer = peer.post_receive()
    peer.deliver(peer.make.send(csn=0x12))
    peer.completed(buffer)
    peer.post(Wr.SEND)
    assert [(packet.csn, packet.msn) for packet in peer.data(1)] == [(0x12, 0x3456)]
