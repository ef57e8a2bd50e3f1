# SPDX-License-Identifier: GPL-2.0
"""Rules for the METH, the RETH, immediate data and atomics."""

from wire.history import Work
from wire.packet import ATOMICS, IMMEDIATES, READS, RESPONSES, SENDS, WRITES, Data, Op
from wire.rules.rule import Context, Verdict, matches, rule, within_link_rate
from wire.serial import before

_PLACED = WRITES | {Op.READ_RESPONSE}


def _work(packet: Data, seen: Context) -> Work | None:
    return seen.facts.work.get((packet.src_qp, packet.tag, packet.msn))


def _excess(packet: Data, seen: Context) -> int | None:
    """How far past the end of its message a packet reaches; negative if it stops short."""
    end = packet.posn * seen.facts.mtu + len(packet.payload)
    if packet.opcode in SENDS:
        work = _work(packet, seen)
        return end - work.length if work else None
    reth = packet.reth
    if packet.opcode == Op.READ_RESPONSE:
        request = seen.history.received.request(packet.tag, packet.msn)
        if request and request.first.opcode == Op.FLUSH:
            return end
        reth = request.first.reth if request else None
    return end - reth.length if reth and packet.opcode in _PLACED else None


def _swapped(word: int) -> int:
    return int.from_bytes(word.to_bytes(4, "big"), "little")


@rule(Data)
def una_trails_fsn(packet: Data, _: Context) -> Verdict:
    """UNA is not ahead of the packet's own FSN (4.9)."""
    return not before(packet.fsn, packet.una)


@rule(Data)
def tag_of_request(packet: Data, seen: Context) -> Verdict:
    """A request has the tag that it was posted on (8.2)."""
    if packet.opcode in RESPONSES or not seen.facts.work:
        return None
    return _work(packet, seen) is not None


@rule(Data)
def retransmission_marks(packet: Data, seen: Context) -> Verdict:
    """An FSN sent again has R and the same data; T comes only with R (8.2)."""
    earlier = seen.history.earlier(packet)
    if earlier and earlier.packet.identity != packet.identity:
        return False
    if seen.history.hrnr_received or not (earlier or packet.retransmitted or packet.timed_out):
        return None
    return packet.retransmitted and earlier is not None


@rule(Data)
def pad_count(packet: Data, seen: Context) -> Verdict:
    """A nonzero Pad field counts the bytes that were added (8)."""
    if not packet.pad:
        return None
    return (seen.frame.filled or packet.pad < 4) and _excess(packet, seen) in (None, 0)


@rule(Data, RESPONSES)
def response_msn(packet: Data, seen: Context) -> Verdict:
    """A response has the MSN of a request of its kind (2.2)."""
    request = seen.history.received.request(packet.tag, packet.msn)
    kinds = READS if packet.opcode == Op.READ_RESPONSE else ATOMICS
    return request is not None and not request.opcodes.isdisjoint(kinds)


@rule(Data, {Op.WRITE, Op.WRITE_IMM})
def write_has_payload(packet: Data, _: Context) -> Verdict:
    """Opcodes c6 and c7 are never empty (8.2.3)."""
    return bool(packet.payload)


@rule(Data)
def desired_rate(packet: Data, seen: Context) -> Verdict:
    """The desired rate does not exceed the link's (8.2.1)."""
    return within_link_rate(packet.rate, seen.facts)


@rule(Data)
def retransmission_time(packet: Data, seen: Context) -> Verdict:
    """A retransmission is stamped afresh (8.2.2)."""
    earlier = seen.history.earlier(packet)
    # The clock wraps in four seconds, so a later stamp need not compare as later.
    return earlier.packet.timestamp != packet.timestamp if earlier else None


@rule(Data, WRITES)
def same_reth(packet: Data, seen: Context) -> Verdict:
    """All packets of a write have one RETH (8.3)."""
    message = seen.history.sent.request(packet.tag, packet.msn)
    return message.first.reth == packet.reth if message else None


@rule(Data, WRITES | READS)
def whole_length(packet: Data, seen: Context) -> Verdict:
    """The RETH has the length of the message, not of the packet (8.3)."""
    length = packet.reth.length if packet.reth else 0
    if work := _work(packet, seen):
        return length == work.length
    return length > packet.posn * seen.facts.mtu if packet.posn else None


@rule(Data, _PLACED)
def within_length(packet: Data, seen: Context) -> Verdict:
    """No packet reaches past the end of its message, but for undisclosed padding (8.3)."""
    excess = _excess(packet, seen)
    if excess is None:
        return None
    return excess <= (0 if packet.pad else 3) and len(packet.payload) <= seen.facts.mtu


@rule(Data, _PLACED)
def ends_at_length(packet: Data, seen: Context) -> Verdict:
    """Only a packet that reaches the end of its message is short (2.3, 8.3)."""
    excess = _excess(packet, seen)
    if excess is None:
        return None
    return excess >= 0 or len(packet.payload) >= seen.facts.mtu


@rule(Data, WRITES)
def write_immediate_opcodes(packet: Data, seen: Context) -> Verdict:
    """A write with immediate is c7 up to its last packet, which is c2 (8.1.1)."""
    message = seen.history.sent.request(packet.tag, packet.msn)
    opcodes = {packet.opcode} | (message.opcodes if message else set())
    work = _work(packet, seen)
    if opcodes == {Op.WRITE} and (not work or work.immediate is None):
        return None
    unfinished = (_excess(packet, seen) or 0) < 0
    return Op.WRITE not in opcodes and (packet.opcode == Op.WRITE_IMM_LAST or unfinished)


@rule(Data, IMMEDIATES)
def immediate_comes_last(packet: Data, seen: Context) -> Verdict:
    """Immediate data is in the last packet of its message (8.4)."""
    message = seen.history.sent.request(packet.tag, packet.msn)
    return (_excess(packet, seen) or 0) >= 0 and (not message or message.highest <= packet.posn)


@rule(Data, IMMEDIATES)
def immediate_position(packet: Data, seen: Context) -> Verdict:
    """Immediate data comes straight after the RETH, or the METH in a send (8.4)."""
    work = _work(packet, seen)
    if not work or work.immediate is None:
        return None
    return packet.word in (work.immediate, _swapped(work.immediate))


@rule(Data, IMMEDIATES)
def immediate_byte_order(packet: Data, seen: Context) -> Verdict:
    """Immediate data keeps the order of its bytes (8.4)."""
    work = _work(packet, seen)
    return matches(packet.word, work.immediate if work else None)


@rule(Data, ATOMICS | {Op.ATOMIC_RESPONSE})
def atomic_is_one_packet(packet: Data, _: Context) -> Verdict:
    """An atomic and its response have POSN 0 (8.8.1)."""
    return packet.posn == 0


@rule(Data, {Op.FETCH_ADD})
def addend_field(packet: Data, seen: Context) -> Verdict:
    """A fetch-add has its addend in the swap field (8.8.1)."""
    work = _work(packet, seen)
    return matches(packet.atomic.operand, work.operand) if work and packet.atomic else None


@rule(Data, {Op.FETCH_ADD})
def fetch_add_compare(packet: Data, _: Context) -> Verdict:
    """A fetch-add has 0 in the compare field (8.8.1)."""
    return packet.atomic is not None and packet.atomic.compare == 0


@rule(Data, {Op.ATOMIC_RESPONSE})
def original_value(packet: Data, seen: Context) -> Verdict:
    """An atomic's response holds what was in memory before it (8.8.2)."""
    key = (packet.src_qp, packet.tag, packet.msn)
    return matches(packet.original, seen.facts.originals.get(key))
