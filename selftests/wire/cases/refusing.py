# SPDX-License-Identifier: GPL-2.0
"""The device as a receiver that is not ready: BRNR, HRNR and RNR-Cancel (4.10)."""

from lib import ktap
from wire.packet import Ack, RnrCancel, Status
from wire.requester import pattern
from wire.session import MTU, Peer
from wire.verbs import Outcome, QpType, State

MSN_RANGE = 2048


def test_brnr_then_cancel(peer: Peer) -> None:
    peer.connect()
    send = peer.make.send()
    with peer.counts(brnr_sent=1, rnr_cancels_sent=1):
        nak = peer.ask(send)
        assert (nak.cumulative, nak.max_fsn, nak.refused) == (0xFFFF, 0, {0})
        buffer = peer.post_receive()
        assert peer.expect(RnrCancel).posted_csn == 0
    assert peer.deliver(peer.make.again(send, una=1)).status == Status.IN_ORDER
    peer.completed(buffer)
    peer.post_receive()
    peer.silent(RnrCancel)


def test_brnr_backoff_is_configured(peer: Peer) -> None:
    peer.configure(brnr_backoff=13)
    peer.connect(kind=QpType.DRIVER)
    assert peer.ask(peer.make.send()).status == Status.BRNR + 13


def test_immediates_need_a_receive(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER)
    assert peer.ask(peer.make.write(word=1)).refused == {0}
    assert peer.ask(peer.make.read(word=1)).refused == {0, 1}


def test_refused_fsn_stays_refused(peer: Peer) -> None:
    """Its data comes again under a new FSN, so delivering a late copy would deliver it twice."""
    peer.connect()
    send = peer.make.send()
    assert peer.ask(send).refused == {0}
    peer.post_receive()
    assert peer.ask(send).refused == {0}
    peer.no_completion()


def test_figures_4_12_and_4_13(peer: Peer) -> None:
    peer.connect(tags=[1, 2])
    for tag in (0, 0, 0, 1, 1):
        peer.post_receive(tag=tag)
    packets = [peer.make.send(tag=tag) for tag in (0, 1, 2, 0, 2, 1, 0, 2)]
    *_, nak = map(peer.ask, packets)
    assert (nak.cumulative, nak.max_fsn, nak.selected, nak.refused) == (1, 7, {3, 5, 6}, {2, 4, 7})
    for _ in range(3):
        peer.post_receive(tag=2)
    for fsn, old in enumerate((2, 4, 7), 8):
        ack = peer.ask(peer.make.again(packets[old], una=8))
        assert (ack.status, ack.cumulative) == (Status.IN_ORDER, fsn)
    assert all(peer.completion().status == Outcome.SUCCESS for _ in packets)


def test_accepted_message_is_not_refused_later(peer: Peer) -> None:
    peer.connect()
    first, second, last = peer.make.split(peer.make.write(pattern(3 * MTU), word=1))
    if peer.ask(first).refused:
        buffer = peer.post_receive()
        peer.deliver(second, last, peer.make.again(first))
    else:
        peer.deliver(second, last)
        buffer = peer.post_receive()
    peer.completed(buffer)


def test_cancel_for_each_tag(peer: Peer) -> None:
    peer.connect(tags=[1, 2], psns={1: 5 << 16, 2: 9 << 16})
    assert [peer.ask(peer.make.send(tag=tag)).kind for tag in (1, 2)] == [Status.BRNR] * 2
    for tag, csn in ((2, 9), (1, 5)):
        peer.post_receive(tag=tag)
        cancel = peer.expect(RnrCancel)
        assert (cancel.tag, cancel.posted_csn) == (tag, csn)


def test_unknown_tag(peer: Peer) -> None:
    peer.connect()
    nak = peer.ask(peer.make.write(tag=9))
    assert nak.kind in (Status.BRNR, Status.HRNR) and not nak.covers(0)
    peer.holds(0, bytes(4))
    peer.deliver(peer.make.write())


def test_hrnr_before_rtr_then_one_cancel(peer: Peer) -> None:
    peer.connect(State.INIT, tags=[1])
    buffer = peer.post_receive(tag=1)
    send = peer.make.send(tag=1)
    with peer.counts(hrnr_sent=1):
        assert peer.ask(send).kind == Status.HRNR
    peer.move(State.RTR)
    assert peer.expect(RnrCancel).tag == 0
    peer.silent(RnrCancel)
    peer.deliver(send)
    peer.completed(buffer)


def test_cancel_follows_an_hrnr_for_reads(peer: Peer) -> None:
    peer.configure(responder_reads=1)
    peer.connect()
    peer.deliver(peer.make.read())
    (response,) = peer.data(1)
    excess = peer.make.read()
    assert peer.ask(excess).kind == Status.HRNR
    peer.silent(RnrCancel)
    peer.acknowledge(response)
    assert peer.expect(RnrCancel).tag == 0
    peer.deliver(excess)
    peer.silent(RnrCancel)


def test_cancel_follows_an_hrnr_for_the_msn_range(peer: Peer) -> None:
    peer.connect(kind=QpType.DRIVER)
    first, second = peer.make.write(), peer.make.write()
    ahead = peer.make.write(msn=MSN_RANGE + 1, flow=1)
    if peer.ask(ahead).kind != Status.HRNR:
        raise ktap.Skip(f"the device tracks more than {MSN_RANGE} messages, or sends a BRNR")
    peer.deliver(first)
    peer.silent(RnrCancel)
    peer.deliver(second)
    assert peer.expect(RnrCancel).tag == 0
    peer.deliver(ahead)
    peer.silent(RnrCancel)


def test_shared_queue_gives_buffers_in_arrival_order(peer: Peer) -> None:
    peer.connect(shared=[0])
    buffers = [peer.post_receive() for _ in range(2)]
    first, second = (peer.make.send(text) for text in (b"one", b"two"))
    peer.deliver(second)
    peer.no_completion()
    peer.deliver(first)
    taken = [peer.completion().wr_id for _ in buffers]
    assert taken == buffers[::-1]
    peer.holds(taken[0], b"one")
    peer.holds(taken[1], b"two")


def test_shared_queue_does_not_deadlock(peer: Peer) -> None:
    """Two buffers, posted again as they complete, and four sends that arrive backwards."""
    peer.connect(shared=[0])
    pending = [peer.make.send(pattern(4, n)) for n in range(4)][::-1]
    for _ in range(2):
        peer.post_receive()
    for n in range(4):
        acks: list[Ack] = [peer.ask(packet) for packet in pending]
        refused = [p for p, ack in zip(pending, acks, strict=True) if not ack.covers(p.fsn)]
        pending = [peer.make.again(packet) for packet in refused]
        peer.holds(peer.completion().wr_id, pattern(4, n))
        peer.post_receive()


def test_cancel_on_a_shared_queue_promises_one(peer: Peer) -> None:
    peer.connect(tags=[1], shared=[0, 1])
    assert peer.ask(peer.make.send()).kind == Status.BRNR
    peer.facts.posted_csns[peer.qp.number, 0].add(0)
    for _ in range(3):
        peer.post_receive(tag=1)
    assert peer.expect(RnrCancel).posted_csn == 0
    peer.silent(RnrCancel)


def test_drawn_buffer_is_flushed_and_the_rest_stay(peer: Peer) -> None:
    peer.connect(tags=[1], shared=[0])
    drawn, _, private = peer.post_receive(), peer.post_receive(), peer.post_receive(tag=1)
    peer.deliver(peer.make.split(peer.make.send(pattern(2 * MTU)))[0])
    peer.move(State.ERROR)
    flushed = {peer.completion()[:2] for _ in range(2)}
    assert flushed == {(drawn, Outcome.FLUSHED), (private, Outcome.FLUSHED)}
    peer.no_completion()
