# SPDX-License-Identifier: GPL-2.0
"""How the device reads acks, and what it sends again (4.2.3, 4.5 to 4.8, 8.5)."""

import itertools
from dataclasses import replace

from wire.packet import Ack, Data, Status, vector
from wire.responder import LAG
from wire.serial import distance, wrap
from wire.session import MTU, Peer

MILLISECOND = 1_000_000
# A timeout that is quick, and yet longer than this program takes to answer.
RTO = {"rto_min_us": 200_000, "rto_max_ms": 200}


def _in_flight(peer: Peer, count: int) -> list[Data]:
    """Has the device send `count` messages of one packet. Their identifiers are 1 and up."""
    peer.connect()
    for _ in range(count):
        peer.post()
    return peer.data(count)


def _resent(peer: Peer, ack: Ack) -> list[int]:
    peer.transmit(ack)
    packets = peer.gather(Data)
    assert all(p.retransmitted and p.ack_request and not p.timed_out for p in packets)
    return [packet.fsn for packet in packets]


def _timeout(peer: Peer) -> Data:
    packet = peer.expect(Data, lambda packet: packet.timed_out)
    assert packet.retransmitted and packet.ack_request
    return packet


def _gap(first: Data, second: Data) -> float:
    """The milliseconds between two packets, by the device's own clock."""
    return distance(first.timestamp, second.timestamp, 32) / MILLISECOND


def test_figure_4_8(peer: Peer) -> None:
    """The figure's retransmissions. Its new packets depend on the window, and are left out."""
    peer.configure(qwnd_min=10)
    sent = _in_flight(peer, 10)
    steps = [(1, [], []), (3, [2], [2]), (4, [2], []), (7, [2, 5, 6], [5, 6])]
    steps += [(8, [2, 5, 6], []), (9, [5, 6], [])]
    with peer.counts(retransmits=3, retransmits_sack=3, retransmits_timeout=0):
        for last, lost, again in steps:
            assert _resent(peer, peer.responder.ack(sent[last], [sent[n] for n in lost])) == again


def test_first_sack_resends_only_the_gap(peer: Peer) -> None:
    sent = _in_flight(peer, 4)
    peer.transmit(peer.responder.ack(sent[1], lost=sent[:1]))
    (again,) = peer.flight()
    assert (again.fsn, again.identity, again.payload) == (0, sent[0].identity, sent[0].payload)
    assert peer.envelope(again).source_port == peer.envelope(sent[0]).source_port
    assert _resent(peer, peer.responder.ack(sent[2], lost=sent[:1])) == []


def _after_a_lost_retransmission(peer: Peer) -> list[int]:
    """What an ack causes that shows a gap, and a packet sent after the gap was filled."""
    peer.configure(qwnd_min=2)
    sent = _in_flight(peer, 2)
    assert _resent(peer, peer.responder.ack(sent[1], lost=sent[:1])) == [0]
    peer.post()
    ack = peer.responder.ack(peer.data(1)[0], lost=sent[:1])
    return _resent(peer, replace(ack, timestamp=wrap(ack.timestamp + LAG, 32)))


def test_gap_is_filled_once(peer: Peer) -> None:
    assert _after_a_lost_retransmission(peer) == []


def test_timed_mode_fills_a_gap_again(peer: Peer) -> None:
    peer.configure(sack="timed")
    assert _after_a_lost_retransmission(peer) == [0]


def test_sack_can_be_ignored(peer: Peer) -> None:
    peer.configure(sack="off", rto_burst=0, **RTO)
    sent = _in_flight(peer, 4)
    peer.transmit(peer.responder.ack(sent[3], lost=[sent[0], sent[2]]))
    assert [_timeout(peer).fsn for _ in range(2)] == [0, 2]
    peer.silent(Data)


def test_sack_can_be_delayed(peer: Peer) -> None:
    peer.configure(sack="delayed", sack_tolerance="0.25", fwnd_max=16)
    sent = _in_flight(peer, 16)
    assert _resent(peer, peer.responder.ack(sent[4], lost=sent[:1])) == []
    assert _resent(peer, peer.responder.ack(sent[5], lost=sent[:1])) == [0]


def test_abbreviated_sack(peer: Peer) -> None:
    sent = _in_flight(peer, 3)
    ack = peer.responder.ack(sent[2], lost=[sent[1]])
    assert _resent(peer, replace(ack, payload=ack.payload[:4])) == [1]
    peer.completed(1)


def test_cumulative_fsn_of_a_short_ack_counts(peer: Peer) -> None:
    sent = _in_flight(peer, 4)
    shapes = [(Status.SACK, 0), (Status.BRNR, 0), (Status.BRNR, 16), (Status.BRNR, 32)]
    for work, (packet, (status, length)) in enumerate(zip(sent, shapes, strict=True), 1):
        peer.acknowledge(packet, status=status, payload=bytes(length), cdmsn=0xFFFF)
        peer.completed(work)


def test_uncalled_for_vectors_are_ignored(peer: Peer) -> None:
    sent = _in_flight(peer, 3)
    peer.acknowledge(sent[0], payload=vector(0, [1, 2]) * 2)
    peer.completed(1)
    peer.no_completion()
    peer.silent(Data)


def _is_discarded(peer: Peer, counter: str, **spoilt: int) -> None:
    """An ack that would complete the second of three messages, but for the `spoilt` fields."""
    sent = _in_flight(peer, 3)
    peer.acknowledge(sent[0])
    peer.completed(1)
    if "timestamp" in spoilt:
        spoilt["timestamp"] = wrap(sent[1].timestamp - spoilt["timestamp"], 32)
    with peer.counts(**{counter: 1}, acks_received=0, cnp_received=0):
        peer.acknowledge(sent[1], ce=1, **spoilt)
    peer.no_completion()
    peer.acknowledge(sent[1])
    peer.completed(2)


def test_stale_ack(peer: Peer) -> None:
    _is_discarded(peer, "ack_stale", cumulative=0, max_fsn=0)


def test_ack_of_an_unsent_cumulative_fsn(peer: Peer) -> None:
    _is_discarded(peer, "ack_bad_cumulative", cumulative=3, max_fsn=3)


def test_ack_of_an_unsent_max_fsn(peer: Peer) -> None:
    _is_discarded(peer, "ack_bad_max", max_fsn=3)


def test_ack_of_an_unsent_message(peer: Peer) -> None:
    _is_discarded(peer, "ack_bad_cdmsn", cdmsn=3)


def test_ack_with_max_before_cumulative(peer: Peer) -> None:
    _is_discarded(peer, "ack_bad_order", cumulative=2)


def test_ack_that_is_too_old(peer: Peer) -> None:
    """Older than twice the longest timeout."""
    peer.configure(rto_max_ms=1000)
    _is_discarded(peer, "ack_too_old", timestamp=2100 * MILLISECOND)


def test_round_trips_are_counted(peer: Peer) -> None:
    (packet,) = _in_flight(peer, 1)
    with peer.counts(rtt_over_64ms=1, rtt_under_64ms=0):
        peer.acknowledge(packet, timestamp=wrap(packet.timestamp - 70 * MILLISECOND, 32))
    peer.completed(1)


def test_timeout_takes_a_new_port(peer: Peer) -> None:
    peer.configure(**RTO)
    (sent,) = _in_flight(peer, 1)
    with peer.counts(retransmits=1, retransmits_timeout=1, entropy_changes=1):
        again = _timeout(peer)
        peer.acknowledge(again)
    assert (again.flow, again.fsn) == (sent.flow, sent.fsn) and 200 <= _gap(sent, again) < 900
    peer.completed(1)
    peer.post()
    (later,) = peer.data(1)
    ports = [peer.envelope(packet).source_port for packet in (sent, again, later)]
    assert ports[0] != ports[1] == ports[2] and later.fsn == 1


def test_timeouts_can_keep_the_port(peer: Peer) -> None:
    peer.configure(rto_entropy_retries=1, rto_min_us=20_000, rto_max_ms=20)
    packets = [*_in_flight(peer, 1), _timeout(peer), _timeout(peer)]
    ports = [peer.envelope(packet).source_port for packet in packets]
    assert ports[0] == ports[1] != ports[2]


def test_timeouts_back_off(peer: Peer) -> None:
    peer.configure(rto_linear_retries=1, rto_min_us=20_000, default_rtt_us=1000)
    packets = [*_in_flight(peer, 1), *(_timeout(peer) for _ in range(5))]
    gaps = list(itertools.starmap(_gap, itertools.pairwise(packets)))
    assert min(gaps) >= 20 and gaps[-1] >= 160, gaps


def test_timeout_has_an_offset(peer: Peer) -> None:
    peer.configure(rto_min_us=10, rto_offset_us=400_000)
    first, second = _in_flight(peer, 2)
    peer.acknowledge(first)
    assert _gap(second, _timeout(peer)) >= 400


def test_new_packet_restarts_the_timer_and_an_ack_does_not(peer: Peer) -> None:
    peer.configure(rto_min_us=600_000, rto_max_ms=600)
    (first,) = _in_flight(peer, 1)
    peer.gather(Data, quiet=0.1)
    peer.post()
    (second,) = peer.data(1)
    peer.gather(Data, quiet=0.3)
    peer.acknowledge(first)
    assert 600 <= _gap(second, _timeout(peer)) < 900


def test_partial_timeout_continues_from_its_end(peer: Peer) -> None:
    """As in figure 4.10."""
    peer.configure(rto_burst=2, **RTO)
    sent = _in_flight(peer, 6)
    burst = [_timeout(peer), _timeout(peer)]
    assert [packet.fsn for packet in burst] == [0, 1]
    peer.acknowledge(burst[0], timestamp=burst[0].timestamp)
    assert peer.expect(Data).fsn == sent[2].fsn


def test_timeout_ignores_the_window(peer: Peer) -> None:
    peer.configure(rto_burst=0, **RTO)
    peer.connect()
    peer.post(length=8 * MTU)
    peer.acknowledge(*peer.data(8)[:2], ce=2)
    assert [_timeout(peer).fsn for _ in range(12)] == [*range(2, 8)] * 2


def test_eager_tail(peer: Peer) -> None:
    peer.configure(eager_tail="on")
    peer.acknowledge(*_in_flight(peer, 1))
    peer.completed(1)
    with peer.counts(retransmits_tail=1, timeouts=0):
        peer.post(length=2 * MTU)
        _, last, probe = (peer.expect(Data) for _ in range(3))
        peer.acknowledge(probe)
    assert (probe.fsn, probe.retransmitted, probe.timed_out) == (last.fsn, True, False)
