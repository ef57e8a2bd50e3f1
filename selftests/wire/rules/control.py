# SPDX-License-Identifier: GPL-2.0
"""Rules for RNR-Cancel and echo."""

from wire.packet import Echo, RnrCancel
from wire.rules.rule import Context, Verdict, is_port_set, matches, rule, within_link_rate

_ECHO_ERRORS = (0, 1, 3, 4, 5, 6)


def _ends_hrnr(cancel: RnrCancel, seen: Context) -> bool:
    return seen.history.hrnr_sent and cancel.tag not in seen.history.refused_tags


def _was_posted(cancel: RnrCancel, seen: Context) -> Verdict:
    posted = seen.facts.posted_csns.get((cancel.src_qp, cancel.tag))
    return None if posted is None else cancel.posted_csn in posted


def _requests(echo: Echo, seen: Context) -> list[Echo]:
    """The requests that a response may answer."""
    return seen.history.echoes[echo.identifier] if echo.is_response else []


def _is_flow_count(count: int, fact: int | None) -> Verdict:
    return count > 0 and matches(count, fact) is not False


@rule(RnrCancel)
def cancel_names_tag(cancel: RnrCancel, seen: Context) -> Verdict:
    """The cancel of a BRNR names a tag that was refused (8.6)."""
    return None if _ends_hrnr(cancel, seen) else cancel.tag in seen.history.refused_tags


@rule(RnrCancel)
def cancel_posted_csn(cancel: RnrCancel, seen: Context) -> Verdict:
    """The cancel of a BRNR has the tag's highest posted CSN (8.6)."""
    return None if _ends_hrnr(cancel, seen) else _was_posted(cancel, seen)


@rule(RnrCancel)
def cancel_of_hrnr(cancel: RnrCancel, seen: Context) -> Verdict:
    """The cancel of an HRNR speaks for tag 0 (8.6)."""
    if not _ends_hrnr(cancel, seen):
        return None
    return cancel.tag == 0 and _was_posted(cancel, seen) is not False


@rule(RnrCancel)
def cancel_flow_count(cancel: RnrCancel, seen: Context) -> Verdict:
    """A cancel has the number of receive flows, as far as eight bits can (8.6)."""
    flows = seen.facts.rx_flows
    return _is_flow_count(cancel.flows, None if flows is None else min(flows, 0xFF))


@rule(RnrCancel)
def cancel_rate(cancel: RnrCancel, seen: Context) -> Verdict:
    """A cancel's rate hint is in Gb/s, so it does not exceed the link's rate (8.6)."""
    return within_link_rate(cancel.rate, seen.facts)


@rule(Echo)
def response_identifier(echo: Echo, seen: Context) -> Verdict:
    """A response has the identifier of a request (8.7)."""
    return bool(_requests(echo, seen)) if echo.is_response else None


@rule(Echo)
def echo_subject(echo: Echo, seen: Context) -> Verdict:
    """A request names the flow and tag in question (8.7.1)."""
    if echo.is_response or echo.greeting or not seen.facts.probes:
        return None
    return (echo.flow, echo.tag) in seen.facts.probes


@rule(Echo)
def echo_repeats_header(echo: Echo, seen: Context) -> Verdict:
    """A response has its request's flow, tag and timestamp (8.7.1)."""
    asked = [(r.flow, r.tag, r.timestamp) for r in _requests(echo, seen)]
    return (echo.flow, echo.tag, echo.timestamp) in asked if asked else None


@rule(Echo)
def echo_ports(echo: Echo, seen: Context) -> Verdict:
    """An echo has its own sender's port set (8.7.1)."""
    return is_port_set(echo.ports, seen.facts)


@rule(Echo)
def echo_request_error(echo: Echo, _: Context) -> Verdict:
    """A request reports no error (8.7.1)."""
    return None if echo.is_response else echo.error == 0


@rule(Echo)
def echo_response_error(echo: Echo, _: Context) -> Verdict:
    """A response's error is one of table 8.6 (8.7.1)."""
    return echo.error in _ECHO_ERRORS if echo.is_response else None


@rule(Echo)
def echo_repeats_payload(echo: Echo, seen: Context) -> Verdict:
    """A response has its request's payload (8.7.1), unless it is the reply to a greeting."""
    if echo.greeting and echo.greeting.is_reply:
        return any(request.greeting for request in _requests(echo, seen))
    asked = [request.payload for request in _requests(echo, seen)]
    return echo.payload in asked if asked else None


@rule(Echo)
def echo_flow_count(echo: Echo, seen: Context) -> Verdict:
    """A request counts its sender's transmit flows, a response its receive flows (8.7.1)."""
    own = seen.facts.rx_flows if echo.is_response else seen.facts.tx_flows
    return _is_flow_count(echo.flows, own)
