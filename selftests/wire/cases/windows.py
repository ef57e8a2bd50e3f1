# SPDX-License-Identifier: GPL-2.0
"""Fast start, the baseline congestion control and flows, as far as the wire shows (6.1, 7)."""

import time
from collections import Counter

from wire.controls import Value
from wire.packet import Data
from wire.session import MTU, Peer


def _start(peer: Peer, packets: int = 500, **settings: Value) -> list[Data]:
    peer.configure(**settings)
    peer.connect()
    peer.post(length=packets * MTU)
    return peer.flight()


def _next_round(peer: Peer, sent: list[Data], marks: int = 0) -> list[Data]:
    """Acknowledges a whole flight. As long as data is waiting, the next one fills the window."""
    peer.acknowledge(*sent, ce=marks)
    return peer.flight()


def _per_flow(packets: list[Data]) -> Counter[int]:
    return Counter(packet.flow for packet in packets)


def test_figure_6_2(peer: Peer) -> None:
    sent = _start(peer, 42, tx_flows=8, initial_window=64)
    expected = [(n // 4, n % 4) for n in range(32)] + [(n % 8, 4 + n // 8) for n in range(10)]
    assert [(p.flow, p.fsn) for p in sorted(sent, key=lambda p: p.posn)] == expected
    assert all(packet.ack_request for packet in sent if packet.fsn in (0, 3))


def test_each_flow_keeps_the_next_port(peer: Peer) -> None:
    sent = _start(peer, tx_flows=4, initial_window=16)
    sent += _next_round(peer, sent)
    ports = sorted({(packet.flow, peer.envelope(packet).source_port) for packet in sent})
    first = ports[0][1]
    assert ports == [(flow, 0xC000 | (first + flow) & 0x3FFF) for flow in range(4)]


def test_burst_of_100(peer: Peer) -> None:
    sent = _start(peer, tx_flows=2, fast_start_burst=100, initial_window=110)
    assert _per_flow(sent) == {0: 100, 1: 10}


def test_flow_waits_for_its_own_ack(peer: Peer) -> None:
    sent = _start(peer, tx_flows=4, initial_window=16)
    assert _per_flow(sent) == dict.fromkeys(range(4), 4)
    assert _per_flow(_next_round(peer, [p for p in sent if p.flow == 2])) == {2: 4}


def test_fast_start_outlasts_a_small_exchange(peer: Peer) -> None:
    peer.acknowledge(*_start(peer, 1, initial_window=20))
    peer.completed(1)
    peer.post(length=40 * MTU)
    assert len(peer.flight()) >= 19


def test_mark_ends_fast_start(peer: Peer) -> None:
    peer.acknowledge(*_start(peer, 4, initial_window=20), ce=1)
    peer.completed(1)
    peer.post(length=40 * MTU)
    assert len(peer.flight()) <= 4


def test_fast_start_begins_again_when_idle(peer: Peer) -> None:
    peer.acknowledge(*_start(peer, 4, initial_window=20, fast_start_idle_ms=100), ce=4)
    time.sleep(0.15)
    peer.post(length=40 * MTU)
    assert [packet.fsn for packet in peer.flight()] == list(range(4, 24))


def test_ack_is_requested_when_the_window_fills(peer: Peer) -> None:
    sent = _start(peer, initial_window=10)
    assert sent[-1].ack_request and _next_round(peer, sent)[-1].ack_request


def test_small_window_requests_every_ack(peer: Peer) -> None:
    sent = _next_round(peer, _start(peer, fwnd_max=3))
    assert [packet.ack_request for packet in sent] == [True] * 3


def test_short_packet_requests_an_ack(peer: Peer) -> None:
    sent = _start(peer, 10, initial_window=10)
    for length in (MTU, 5, 20 * MTU):
        peer.post(length=length)
    short = _next_round(peer, sent)[1]
    assert len(short.payload) == 5 and short.ack_request


def test_window_grows_by_epsilon(peer: Peer) -> None:
    """Each of 20 packets adds 5 over the window as it then is."""
    assert len(_next_round(peer, _start(peer, initial_window=20, epsilon=5))) in (24, 25)


def test_window_doubles_below_epsilon(peer: Peer) -> None:
    assert len(_next_round(peer, _start(peer, initial_window=8, epsilon=100))) == 16


def test_marks_shrink_the_window_by_beta(peer: Peer) -> None:
    sent = _start(peer, initial_window=12, beta="0.25")
    assert len(_next_round(peer, sent, marks=12)) == 9


def _flight_after_a_gap(peer: Peer, is_late: bool) -> int:
    """Reports 12 of 20 packets missing. The ack that fills the gap shows which copies came."""
    sent = _start(peer, 20, initial_window=20, **{"lambda": "0.5"})
    peer.transmit(peer.responder.ack(sent[-1], lost=sent[:12]))
    resent = peer.data(12)
    peer.acknowledge(*resent, sent[-1], **({} if is_late else {"timestamp": resent[-1].timestamp}))
    peer.completed(1)
    peer.post(length=40 * MTU)
    return len(peer.flight())


def test_losses_shrink_the_window_by_lambda(peer: Peer) -> None:
    assert _flight_after_a_gap(peer, is_late=False) in (14, 15)


def test_spurious_retransmissions_leave_the_window(peer: Peer) -> None:
    assert _flight_after_a_gap(peer, is_late=True) == 20


def test_window_stops_at_qwnd_min(peer: Peer) -> None:
    sent = _start(peer, initial_window=8, qwnd_min=5, beta=1)
    assert len(_next_round(peer, sent, marks=8)) == 5


def _fwnd_max(peer: Peer, limit: int) -> None:
    sent = _start(peer, fwnd_max=limit, initial_window=300)
    assert len(sent) == limit and len(_next_round(peer, sent[:32])) == 32


def test_fwnd_max_64(peer: Peer) -> None:
    _fwnd_max(peer, 64)


def test_fwnd_max_128(peer: Peer) -> None:
    _fwnd_max(peer, 128)


def test_fwnd_max_256(peer: Peer) -> None:
    _fwnd_max(peer, 256)


def test_gap_does_not_stall_the_flow(peer: Peer) -> None:
    sent = _start(peer, initial_window=10)
    peer.transmit(peer.responder.ack(sent[-1], lost=sent[:1]))
    assert len([packet for packet in peer.flight() if not packet.retransmitted]) >= 8


def test_congested_flow_closes_and_resumes_its_sequence(peer: Peer) -> None:
    sent = _start(peer, tx_flows=2, initial_window=8, beta=1, epsilon=100, average_window=4)
    healthy = [packet for packet in sent if packet.flow == 0]
    peer.acknowledge(sent[-1], ce=4)
    peer.silent(Data)
    while not (reopened := [packet for packet in healthy if packet.flow == 1]):
        healthy = _next_round(peer, healthy)
    assert reopened[0].fsn == 4


def test_flows_open_in_order_as_the_window_grows(peer: Peer) -> None:
    sent = _start(peer, tx_flows=4, initial_window=4, epsilon=100)
    while len(sent) < 60:
        sent = _next_round(peer, sent)
        assert sorted(_per_flow(sent)) == list(range(len(_per_flow(sent))))
    assert len(_per_flow(sent)) == 4


def test_desired_rate_falls_to_zero_at_the_end(peer: Peer) -> None:
    first = _start(peer, 50, initial_window=10)
    sent = second = _next_round(peer, first)
    while sent[-1].posn < 49:
        sent = _next_round(peer, sent)
    assert all(packet.rate >= 1 for packet in first + second) and sent[-1].rate == 0


def test_desired_rate_is_zero_for_a_whole_window(peer: Peer) -> None:
    sent = _start(peer, 280, initial_window=100, fwnd_max=100)
    early = _next_round(peer, sent[:50])
    assert len(early) == 50 and all(packet.rate >= 1 for packet in early)
    sent = _next_round(peer, early)
    sent += _next_round(peer, sent)
    assert [packet.rate for packet in sent if packet.posn > 180] == [0] * 99
