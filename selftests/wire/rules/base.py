# SPDX-License-Identifier: GPL-2.0
"""Rules for every packet, its base header and its envelope."""

from wire.frame import Encapsulation
from wire.packet import SEND_ENDS, SENDS, Ack, Data, Echo, Packet, RnrCancel
from wire.rules.rule import Context, Verdict, rule


@rule(Packet)
def reserved_bits(packet: Packet, seen: Context) -> Verdict:
    """No reserved bit is set (8), but for those that greetings have given a meaning."""
    greetings = seen.history.greetings
    if isinstance(packet, Data) and packet.solicited and not greetings.peer_may_greet:
        return False
    return not packet.reserved and packet.connection_id in {0, *greetings.connection_ids}


@rule(Packet)
def whole_words(_: Packet, seen: Context) -> Verdict:
    """A packet is made of whole 32-bit words, unless filled to Ethernet's minimum (8)."""
    return seen.frame.filled or len(seen.frame.data) % 4 == 0


@rule(Packet)
def version(packet: Packet, _: Context) -> Verdict:
    """The version is 0 (8.1.2)."""
    return packet.version == 0


@rule(Packet)
def plain_qp_numbers(packet: Packet, seen: Context) -> Verdict:
    """The QP fields hold the two QP numbers and no tag (8.1.4)."""
    if not isinstance(packet, Data | RnrCancel) or not seen.facts.remote_qps:
        return None
    return packet.dst_qp == seen.facts.remote_qps.get(packet.src_qp)


@rule(Packet)
def answer_swaps_qps(packet: Packet, seen: Context) -> Verdict:
    """An ack or echo response has the QP fields of what it answers, exchanged (8.1.4)."""
    answers = isinstance(packet, Ack) or (isinstance(packet, Echo) and packet.is_response)
    return seen.history.heard if answers else None


@rule(Data, SENDS)
def end_of_send(packet: Data, seen: Context) -> Verdict:
    """Nothing in a send comes after the opcode that marks its end (8.8.3)."""
    message = seen.history.sent.request(packet.tag, packet.msn)
    if packet.opcode not in SEND_ENDS:
        return packet.posn < message.end if message and message.end is not None else None
    work = seen.facts.work.get((packet.src_qp, packet.tag, packet.msn))
    if work and (packet.posn + 1) * seen.facts.mtu < work.length:
        return False
    return not message or message.highest <= packet.posn


@rule(Packet)
def hop_limit_mark(packet: Packet, seen: Context) -> Verdict:
    """Only a retransmission from an unchanged port has an IPv6 hop limit above 127 (4.6)."""
    if seen.frame.encapsulation is not Encapsulation.IPV6 or not isinstance(packet, Data):
        return None
    earlier = seen.history.earlier(packet)
    same_path = earlier is not None and earlier.source_port == seen.frame.source_port
    return same_path or seen.frame.hop_limit < 0x80


@rule(Packet)
def udp_checksum(_: Packet, seen: Context) -> Verdict:
    """The UDP checksum is right, or is 0 (4.1)."""
    return seen.frame.checksum_ok


@rule(Packet)
def mcrc(_: Packet, seen: Context) -> Verdict:
    """The mCRC is right (4.1)."""
    return seen.frame.intact if seen.frame.has_mcrc else None
