# SPDX-License-Identifier: GPL-2.0
"""What the device accepts as a packet (4.1, 5.2, 8.1.5), and echo (8.7)."""

from dataclasses import replace

from wire.packet import Ack, Data, Echo, Op, Packet, RnrCancel, Status, seal
from wire.requester import pattern
from wire.session import Peer
from wire.verbs import Outcome, State, Wr


def _had_no_effect(peer: Peer, write: Data) -> None:
    peer.silent()
    peer.holds(0, bytes(4))
    peer.deliver(write)
    peer.holds(0, write.payload)


def test_wrong_mcrc(peer: Peer) -> None:
    peer.connect()
    write = peer.make.write()
    sealed = seal(peer.encode(write))
    with peer.counts(drop_crc=3):
        for index in (13, -5, -1):
            spoilt = bytearray(sealed)
            spoilt[index] ^= 0x10
            peer.transmit_bytes(bytes(spoilt))
    _had_no_effect(peer, write)


def test_zero_udp_checksum(peer: Peer) -> None:
    peer.connect()
    assert peer.ask(peer.make.write(), checksum=False).covers(0)


def test_reserved_bits_are_ignored(peer: Peer) -> None:
    peer.connect()
    peer.deliver(peer.make.write(reserved=True))
    work = peer.post()
    peer.acknowledge(*peer.data(1), reserved=True)
    peer.completed(work)


def test_wrong_version(peer: Peer) -> None:
    peer.connect()
    write = peer.make.write()
    with peer.counts(drop_version=2):
        peer.transmit(replace(write, version=1), replace(write, version=8))
    _had_no_effect(peer, write)


def test_wrong_transport_type(peer: Peer) -> None:
    peer.connect()
    write = peer.make.write()
    with peer.counts(drop_transport=3):
        peer.transmit(*(replace(write, opcode=opcode) for opcode in (0x06, 0x86, 0xE6)))
    _had_no_effect(peer, write)


def test_wrong_source_qp(peer: Peer) -> None:
    peer.connect()
    write = peer.make.write()
    with peer.counts(drop_source_qp=2):
        peer.transmit(*(replace(write, src_qp=peer.number ^ bit) for bit in (1 << 20, 1 << 31)))
    _had_no_effect(peer, write)


def test_short_packets(peer: Peer) -> None:
    peer.connect()
    write = peer.make.write()
    bare = [replace(write, payload=b""), peer.make.atomic(1), peer.make.send(b"", word=1)]
    packets: list[Packet] = [*bare, Ack(), RnrCancel(), Echo(), Packet(opcode=Op.SEND)]
    with peer.counts(drop_short=len(packets)):
        for packet in packets:
            peer.transmit_bytes(seal(peer.encode(packet)[:-4]))
    _had_no_effect(peer, write)


def test_padding_is_derived(peer: Peer) -> None:
    """The Pad field is believed, and a packet that is not padded at all is accepted."""
    peer.connect()
    for length, pad in ((1, 3), (2, 2), (3, 1), (1, 15), (5, 0)):
        buffer = peer.post_receive()
        peer.deliver(peer.make.send(pattern(length), pad=pad))
        assert peer.completed(buffer).length == length


def test_undisclosed_padding(peer: Peer) -> None:
    peer.connect()
    buffer = peer.post_receive(5)
    peer.deliver(peer.make.send(pattern(8)))
    assert peer.completed(buffer).length == 5
    peer.holds(buffer, pattern(5) + bytes(3))
    peer.deliver(replace(peer.make.write(pattern(5)), payload=pattern(8)))
    peer.holds(0, pattern(5) + bytes(3))
    work = peer.post(Wr.READ, 5, offset=64)
    (request,) = peer.data(1)
    peer.acknowledge(request)
    peer.deliver(peer.make.response(request, pattern(8)))
    peer.completed(work)
    peer.holds(64, pattern(5) + bytes(3))


def test_unknown_qp(peer: Peer) -> None:
    peer.connect()
    unknown = peer.qp.number ^ 0x800000
    nak = peer.ask(peer.make.write(dst_qp=unknown, fsn=7, msn=9))
    assert (nak.kind, nak.src_qp) == (Status.HRNR, unknown)


def test_qp_in_error(peer: Peer) -> None:
    peer.connect()
    buffer = peer.post_receive()
    peer.move(State.ERROR)
    peer.completed(buffer, Outcome.FLUSHED)
    with peer.counts(nak_operational_sent=1):
        assert peer.ask(peer.make.write()).status == Status.OPERATIONAL_ERROR
    peer.holds(0, bytes(4))


def test_flows_are_allocated_on_demand(peer: Peer) -> None:
    peer.connect()
    for flow in (7, 1, 5):
        assert peer.deliver(peer.make.write(flow=flow)).flow == flow


def test_unsupported_flow(peer: Peer) -> None:
    peer.configure(rx_flows=4)
    peer.connect()
    peer.facts.rx_flows = 4
    write = peer.make.write(flow=4)
    with peer.counts(nak_flow_sent=1):
        assert peer.ask(write).status == Status.FLOW_UNSUPPORTED
    _had_no_effect(peer, peer.make.again(write, flow=3))


def _ping(peer: Peer, request: Echo) -> Echo:
    peer.transmit(request)
    return peer.expect(Echo, lambda echo: echo.is_response)


def test_echo(peer: Peer) -> None:
    """The checker compares the rest of each response with its request."""
    peer.connect(tags=[3])
    for identifier, length in enumerate((0, 4, 1000), 0xFF00):
        request = Echo(identifier=identifier, flow=1, tag=3, timestamp=5, payload=pattern(length))
        response = _ping(peer, request)
        assert (response.error, response.payload) == (0, request.payload)


def test_echo_errors(peer: Peer) -> None:
    peer.connect()
    assert _ping(peer, Echo(dst_qp=peer.qp.number ^ 0x800000)).error == 1
    assert _ping(peer, Echo(tag=9)).error == 3
    assert _ping(peer, Echo(flow=0xFFF)).error == 6
