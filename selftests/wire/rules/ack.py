# SPDX-License-Identifier: GPL-2.0
"""Rules for acks and NAKs.

A packet is captured before the endpoint has processed it, so an ack may lag the capture. It is
held to the packets that it acknowledges itself.
"""

from wire.history import ReceiveFlow
from wire.packet import VECTOR_BYTES, Ack, Data, Status
from wire.rules.rule import Context, Verdict, is_port_set, matches, rule, within_link_rate
from wire.serial import before, distance, wrap


def _flow(ack: Ack, seen: Context) -> ReceiveFlow:
    return seen.history.flows[ack.flow]


def _delivered(ack: Ack, flow: ReceiveFlow) -> list[list[int]]:
    """The arrivals of each packet that `ack` is the first to show as delivered."""
    if not ack.is_cumulative:
        return []
    # Below UNA, an FSN may have been given up by its sender rather than delivered.
    return [flow.by_fsn[f] for f in flow.news(ack) if f in flow.by_fsn and f >= flow.una]


def _offenders(ack: Ack, seen: Context) -> list[Data] | None:
    """The packets that a NAK may be about; None if it may be about one without a METH."""
    flow = _flow(ack, seen)
    if ack.is_cumulative or flow.undefined_opcode:
        return None
    return [arrival.packet for arrival in flow.copies(ack.cumulative)]


@rule(Ack)
def flow_of_fsns(ack: Ack, seen: Context) -> Verdict:
    """What an ack covers arrived on the flow that it names, or was given up there (8.5)."""
    flow = _flow(ack, seen)
    if not flow.arrivals:
        is_empty_report = ack.timestamp in seen.history.probes and ack.max_fsn == wrap(-1)
        return flow.undefined_opcode or is_empty_report
    if not ack.is_cumulative:
        return True
    covered = range(flow.cumulative + 1, flow.fsns(ack.cumulative) + 1)
    return all(fsn in flow.by_fsn or fsn < flow.una for fsn in covered)


@rule(Ack)
def ce_count(ack: Ack, seen: Context) -> Verdict:
    """Each congestion mark is reported once, by the next ack (8.5.1)."""
    flow = _flow(ack, seen)
    due = sum(all(flow.arrivals[i].marked for i in copies) for copies in _delivered(ack, flow))
    return min(due, 15) <= ack.ce <= flow.marks - flow.marks_reported


@rule(Ack)
def tag_of_cdmsn(ack: Ack, seen: Context) -> Verdict:
    """The CDMSN belongs to a tag of the connection (8.5.2)."""
    if not ack.is_cumulative:
        return None
    held = ack.tag == 0 or (ack.src_qp, ack.tag) in seen.facts.initial_msns
    return held or ack.tag in seen.history.received.tags


@rule(Ack)
def cumulative_never_retreats(ack: Ack, seen: Context) -> Verdict:
    """A flow's cumulative FSN never moves back (4.2.3)."""
    flow = _flow(ack, seen)
    return flow.fsns(ack.cumulative) >= flow.cumulative if ack.is_cumulative else None


@rule(Ack)
def max_fsn_leads(ack: Ack, _: Context) -> Verdict:
    """The max FSN is not behind the cumulative FSN (4.2.3)."""
    return not before(ack.max_fsn, ack.cumulative)


@rule(Ack)
def nak_names_packet(ack: Ack, seen: Context) -> Verdict:
    """An HRNR or error NAK has the offending packet's tag, and its FSN twice (8.5.3)."""
    offenders = _offenders(ack, seen)
    if offenders is None:
        return None
    return ack.max_fsn == ack.cumulative and any(p.tag == ack.tag for p in offenders)


@rule(Ack)
def backoff_code(ack: Ack, _: Context) -> Verdict:
    """An RNR's backoff code is at most 15 (8.5.6)."""
    return ack.backoff < 16 if ack.kind in (Status.HRNR, Status.BRNR) else None


@rule(Ack)
def cdmsn_is_cumulative(ack: Ack, seen: Context) -> Verdict:
    """The CDMSN starts below the first MSN and passes only whole messages (8.5.5)."""
    previous = seen.history.cdmsns.get(ack.tag)
    initial = seen.facts.initial_msns.get((ack.src_qp, ack.tag))
    if previous is None and initial is not None:
        previous = wrap(initial - 1)
    if not ack.is_cumulative or previous is None:
        return None
    steps = distance(previous, ack.cdmsn)
    passed = (seen.history.received.request(ack.tag, wrap(previous + 1 + n)) for n in range(steps))
    return steps >= 0 and all(m and m.may_be_whole(seen.facts.mtu) for m in passed)


@rule(Ack)
def nak_names_message(ack: Ack, seen: Context) -> Verdict:
    """An HRNR or error NAK has the offending message's MSN as its CDMSN (8.5.5)."""
    offenders = _offenders(ack, seen)
    return any(p.msn == ack.cdmsn for p in offenders) if offenders else None


@rule(Ack)
def active_ports(ack: Ack, seen: Context) -> Verdict:
    """The port set has a bit for each active port, or is 0 (8.5.7)."""
    return is_port_set(ack.ports, seen.facts)


@rule(Ack)
def target_rate(ack: Ack, seen: Context) -> Verdict:
    """The rate hint is in Gb/s, so it does not exceed the link's rate (8.5.8)."""
    return within_link_rate(ack.rate, seen.facts) if ack.is_cumulative else None


@rule(Ack)
def supported_flows(ack: Ack, seen: Context) -> Verdict:
    """A flow NAK has the number of supported flows as its rate hint (8.5.8)."""
    if ack.status != Status.FLOW_UNSUPPORTED:
        return None
    return 1 <= ack.rate <= ack.flow and matches(ack.rate, seen.facts.rx_flows) is not False


@rule(Ack)
def nak_has_no_rate(ack: Ack, _: Context) -> Verdict:
    """An HRNR or any other NAK has a rate hint of 0 (8.5.8)."""
    return None if ack.is_cumulative or ack.status == Status.FLOW_UNSUPPORTED else ack.rate == 0


@rule(Ack)
def echoed_timestamp(ack: Ack, seen: Context) -> Verdict:
    """The timestamp is that of the flow's latest arrival (4.5.1)."""
    flow = _flow(ack, seen)
    if (flow.undefined_opcode and not ack.is_cumulative) or ack.timestamp in seen.history.probes:
        return None
    latest = max((copies[0] for copies in _delivered(ack, flow)), default=0)
    return flow.by_timestamp.get(ack.timestamp, -1) >= latest


@rule(Ack)
def hrnr_has_no_vector(ack: Ack, seen: Context) -> Verdict:
    """An HRNR ends with its header (8.5.6)."""
    if ack.kind != Status.HRNR:
        return None
    return not any(ack.payload) if seen.frame.filled else not ack.payload


@rule(Ack)
def sack_has_vector(ack: Ack, _: Context) -> Verdict:
    """A SACK or BRNR has a SACK vector that reaches the max FSN (8.5)."""
    if ack.kind not in (Status.SACK, Status.BRNR):
        return None
    bits = min(max(distance(ack.cumulative, ack.max_fsn), 1), 8 * VECTOR_BYTES)
    return 8 * len(ack.payload) >= bits


@rule(Ack)
def brnr_has_both_vectors(ack: Ack, _: Context) -> Verdict:
    """A BRNR has a SACK vector of 32 bytes, and an RNR vector after it (8.5.10)."""
    return len(ack.payload) > VECTOR_BYTES if ack.kind == Status.BRNR else None


@rule(Ack)
def vectors_are_disjoint(ack: Ack, _: Context) -> Verdict:
    """No FSN is both acknowledged and refused (8.5.10)."""
    return ack.selected.isdisjoint(ack.refused) if ack.kind == Status.BRNR else None


@rule(Ack)
def vector_bit_order(ack: Ack, seen: Context) -> Verdict:
    """Read from the low bit of the first word, the vectors name packets that arrived (8.5.9)."""
    if ack.kind not in (Status.SACK, Status.BRNR):
        return None
    named = ack.selected | ack.refused
    reaches_max = 0 < distance(ack.cumulative, ack.max_fsn) <= 8 * VECTOR_BYTES
    if reaches_max and ack.max_fsn not in named:
        return False
    flow = _flow(ack, seen)
    return all(flow.fsns(fsn) in flow.by_fsn for fsn in named)
