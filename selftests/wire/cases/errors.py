# SPDX-License-Identifier: GPL-2.0
"""The NAKs that the device sends, and the order of its checks (5.5)."""

from dataclasses import replace

from lib import ktap
from wire.packet import Ack, Data, Op, Packet, Reth, Status
from wire.requester import pattern
from wire.session import END, MTU, Peer
from wire.verbs import CQ_ERROR_EVENT, QP_ERROR_EVENTS, Access, Outcome, State, eventually

_RNR = (Status.HRNR, Status.BRNR)


def _is_fatal(peer: Peer, packet: Packet) -> None:
    buffer = peer.post_receive()
    with peer.counts(nak_invalid_sent=1):
        peer.transmit(packet)
        assert peer.expect(Ack).status == Status.INVALID_REQUEST
    peer.reaches(State.ERROR)
    assert peer.completion().wr_id == buffer


def _is_denied(peer: Peer, packet: Data) -> None:
    with peer.counts(nak_access_sent=1):
        peer.transmit(packet)
        assert peer.expect(Ack, lambda ack: not ack.is_cumulative).status == Status.ACCESS_ERROR
    assert eventually(peer.agent.event, "an asynchronous error") in QP_ERROR_EVENTS
    peer.silent(Data)
    peer.holds(0, bytes(8))


def _key(peer: Peer, without: Access) -> int:
    return peer.agent.register(0, MTU, Access.REMOTE & ~without).rkey


def test_undefined_opcode(peer: Peer) -> None:
    peer.connect()
    _is_fatal(peer, Packet(opcode=0xC5))


def test_reserved_atomic(peer: Peer) -> None:
    peer.connect()
    _is_fatal(peer, peer.make.atomic(1, opcode=0xD3))


def test_misaligned_atomic(peer: Peer) -> None:
    peer.connect()
    _is_fatal(peer, peer.make.atomic(1, offset=4))
    peer.holds(0, bytes(16))


def test_empty_write(peer: Peer) -> None:
    peer.connect()
    with peer.counts(drop_zero_length=1):
        _is_fatal(peer, peer.make.write(b""))


def test_unknown_key(peer: Peer) -> None:
    peer.connect()
    peer.deliver(peer.make.write(offset=8))
    _is_denied(peer, peer.make.write(reth=Reth(peer.region.address, peer.region.rkey ^ 1, 4)))


def test_write_past_the_region(peer: Peer) -> None:
    """The first packet fits, but the message does not."""
    peer.connect()
    _is_denied(peer, peer.make.split(peer.make.write(pattern(MTU + 1), END - MTU))[0])


def test_address_that_wraps(peer: Peer) -> None:
    peer.connect()
    _is_denied(peer, peer.make.read(reth=Reth(2**64 - 4, peer.region.rkey, 8)))


def test_region_is_not_writable(peer: Peer) -> None:
    peer.connect()
    key = _key(peer, Access.REMOTE_WRITE)
    _is_denied(peer, peer.make.write(reth=Reth(peer.region.address, key, 4)))


def test_region_is_not_readable(peer: Peer) -> None:
    peer.connect()
    key = _key(peer, Access.REMOTE_READ)
    _is_denied(peer, peer.make.read(reth=Reth(peer.region.address, key, 4)))


def test_region_takes_no_atomics(peer: Peer) -> None:
    peer.connect()
    packet = peer.make.atomic(1)
    assert packet.atomic
    packet.atomic = packet.atomic._replace(rkey=_key(peer, Access.REMOTE_ATOMIC))
    _is_denied(peer, packet)


def test_empty_read_needs_no_key(peer: Peer) -> None:
    peer.connect()
    peer.deliver(peer.make.read(reth=Reth(0, 0, 0)))
    assert peer.data(1)[0].opcode == Op.READ_RESPONSE


def test_send_overruns_its_buffer(peer: Peer) -> None:
    peer.connect()
    buffer = peer.post_receive(4)
    assert peer.ask(peer.make.send(pattern(8))).status == Status.INVALID_REQUEST
    peer.completed(buffer, Outcome.LOCAL_LENGTH)
    peer.holds(buffer + 4, bytes(4))


def test_write_overruns_its_length(peer: Peer) -> None:
    peer.connect()
    packet = peer.make.write(pattern(MTU), posn=1)
    assert peer.ask(packet).status == Status.INVALID_REQUEST
    peer.holds(0, bytes(2 * MTU))


def test_write_changes_its_reth(peer: Peer) -> None:
    """The device may refuse the packet or go by the first RETH, but not by the second."""
    peer.connect()
    first, second = peer.make.split(peer.make.write(pattern(2 * MTU)))
    peer.deliver(first)
    moved = Reth(peer.region.address + 4096, peer.region.rkey, 2 * MTU)
    answer = peer.ask(replace(second, reth=moved))
    peer.holds(4096, bytes(2 * MTU))
    if answer.covers(second.fsn):
        raise ktap.Skip("the device goes by the first RETH")
    assert answer.status == Status.INVALID_REQUEST


def test_full_completion_queue(peer: Peer) -> None:
    peer.connect(completions=1)
    for _ in range(20):
        peer.post_receive(4)
    peer.transmit(*(peer.make.send() for _ in range(20)))
    events = sorted(eventually(peer.agent.event, "an asynchronous error") for _ in range(2))
    assert events[0] == CQ_ERROR_EVENT and events[1] in QP_ERROR_EVENTS
    peer.gather(Ack)
    assert peer.agent.event() is None


def test_receive_has_a_bad_key(peer: Peer) -> None:
    peer.connect()
    buffer = peer.post_receive(lkey=peer.region.lkey ^ 1)
    assert peer.ask(peer.make.send()).status in (Status.ACCESS_ERROR, Status.OPERATIONAL_ERROR)
    peer.completed(buffer, Outcome.LOCAL_PROTECTION)


def test_key_cannot_be_invalidated(peer: Peer) -> None:
    peer.connect()
    buffer = peer.post_receive()
    peer.transmit(peer.make.send(opcode=Op.SEND_INVALIDATE, word=peer.region.rkey ^ 1))
    assert peer.expect(Ack, lambda ack: not ack.is_cumulative).status == Status.ACCESS_ERROR
    done = peer.completion()
    assert done.wr_id == buffer and done.status != Outcome.SUCCESS


def test_msn_out_of_range(peer: Peer) -> None:
    peer.connect()
    write = peer.make.write()
    with peer.counts(drop_msn_range=2):
        for msn in (0xFFFF, 0x7000):
            nak = peer.ask(peer.make.again(write, msn=msn, flow=1))
            assert nak.kind in _RNR and not nak.covers(0) and not nak.covers(1)
    peer.holds(0, bytes(4))
    assert peer.deliver(write).cdmsn == 0


def test_reads_beyond_the_limit(peer: Peer) -> None:
    peer.configure(responder_reads=2, hrnr_backoff=7)
    peer.connect()
    peer.deliver(peer.make.read(), peer.make.atomic(1))
    excess = peer.make.read()
    with peer.counts(hrnr_sent=1):
        assert peer.ask(excess).status == Status.HRNR + 7
    peer.acknowledge(*peer.data(2))
    peer.deliver(excess)
    assert peer.data(1)[0].msn == excess.msn


def test_fsn_is_checked_before_the_message(peer: Peer) -> None:
    peer.connect()
    write = peer.make.write()
    peer.deliver(write)
    for fsn in (0, 20000):
        peer.transmit(replace(write, fsn=fsn, msn=1, reth=Reth(0, 0, 4)))
        assert peer.expect(Ack).status == Status.IN_ORDER
    peer.deliver(peer.make.write())


def test_message_is_checked_before_its_contents(peer: Peer) -> None:
    peer.connect()
    assert peer.ask(peer.make.write(msn=0x7000, posn=9)).kind in _RNR
    assert peer.qp.state == State.RTS
