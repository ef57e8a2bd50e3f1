# SPDX-License-Identifier: GPL-2.0
"""The acks that the device sends (4.2, 4.9, 8.5)."""

from dataclasses import replace

from wire.frame import CE, ECT0
from wire.packet import Ack, Data, Status
from wire.requester import pattern
from wire.session import MTU, Peer


def _stream(peer: Peer, count: int) -> list[Data]:
    """Packets that give the device no reason of their own for an ack."""
    return peer.make.split(peer.make.write(pattern((count + 1) * MTU), ack_request=False))[:count]


def _state(ack: Ack) -> tuple[int, int, int, set[int]]:
    return ack.status, ack.cumulative, ack.max_fsn, ack.selected


def test_ack_on_request(peer: Peer) -> None:
    peer.connect()
    (packet,) = _stream(peer, 1)
    with peer.counts(acks_sent=1, acks_sent_sack=0, acks_sent_cnp=0):
        ack = peer.ask(replace(packet, ack_request=True))
    assert _state(ack) == (Status.IN_ORDER, 0, 0, set()) and ack.cdmsn == 0xFFFF


def test_gap_is_reported_unasked(peer: Peer) -> None:
    peer.connect()
    packets = _stream(peer, 200)
    with peer.counts(acks_sent_sack=3):
        assert _state(peer.ask(packets[1])) == (Status.SACK, 0xFFFF, 1, {1})
        assert _state(peer.ask(packets[199])) == (Status.SACK, 0xFFFF, 199, {1, 199})
        assert _state(peer.ask(packets[33])) == (Status.SACK, 0xFFFF, 199, {1, 33, 199})
    assert _state(peer.ask(replace(packets[0], ack_request=True))) == (1, 1, 199, {33, 199})


def test_old_packet_is_answered_unasked(peer: Peer) -> None:
    peer.connect()
    first, second = _stream(peer, 2)
    peer.transmit(first)
    peer.deliver(replace(second, ack_request=True))
    assert _state(peer.ask(first)) == (Status.IN_ORDER, 1, 1, set())


def test_packet_beyond_the_window_changes_nothing(peer: Peer) -> None:
    peer.connect()
    peer.deliver(peer.make.write(offset=8))
    with peer.counts(drop_fsn_range=1):
        peer.transmit(peer.make.write(fsn=20000, una=100, ack_request=False))
        assert _state(peer.expect(Ack)) == (Status.IN_ORDER, 0, 0, set())
    peer.holds(0, bytes(4))


def test_una_of_a_duplicate_is_not_applied(peer: Peer) -> None:
    peer.connect()
    packet = _stream(peer, 6)[5]
    peer.deliver(packet)
    assert _state(peer.ask(replace(packet, una=5))) == (Status.SACK, 0xFFFF, 5, {5})


def test_una_skips_packets_that_never_came(peer: Peer) -> None:
    peer.connect()
    assert _state(peer.ask(peer.make.write(fsn=9, una=9))) == (Status.IN_ORDER, 9, 9, set())
    assert _state(peer.ask(peer.make.write(fsn=10, una=2))) == (Status.IN_ORDER, 10, 10, set())


def test_flows_keep_their_own_state(peer: Peer) -> None:
    peer.connect()
    peer.deliver(peer.make.write(flow=1), peer.make.write(flow=1))
    assert _state(peer.ask(peer.make.write(flow=0, fsn=1))) == (Status.SACK, 0xFFFF, 1, {1})
    peer.silent()
    assert _state(peer.ask(peer.make.write(flow=1))) == (Status.IN_ORDER, 2, 2, set())


def test_mark_is_reported_once(peer: Peer) -> None:
    peer.connect()
    with peer.counts(acks_sent_cnp=1):
        assert [peer.ask(peer.make.write(), traffic_class=ecn).ce for ecn in (CE, ECT0)] == [1, 0]


def test_no_mark_is_lost_to_saturation(peer: Peer) -> None:
    peer.connect()
    *packets, last = _stream(peer, 40)
    peer.transmit(*packets, traffic_class=CE)
    marks = peer.ask(replace(last, ack_request=True)).ce
    assert marks + sum(ack.ce for ack in peer.gather(Ack)) == len(packets)


def test_retransmissions_received_are_counted(peer: Peer) -> None:
    peer.connect()
    packet = peer.make.write(retransmitted=True)
    with peer.counts(necessary_retransmits=1, spurious_retransmits=2, spurious_timeouts=1):
        peer.deliver(packet, packet, replace(packet, timed_out=True))


def test_ack_has_a_target_rate(peer: Peer) -> None:
    peer.connect()
    assert peer.deliver(peer.make.write(rate=1)).rate >= 1


def test_target_rate_is_capped(peer: Peer) -> None:
    peer.configure(rate_cap_gbps=2)
    peer.connect()
    assert peer.deliver(peer.make.write(rate=1)).rate == 2


def test_traffic_classes(peer: Peer) -> None:
    peer.configure(ack_dscp=40, data_dscp=10)
    peer.connect()
    ack = peer.deliver(peer.make.read())
    assert [peer.envelope(p).traffic_class >> 2 for p in (ack, *peer.data(1))] == [40, 10]
