#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The verbs suite's C cases, which check every byte, over RoCEv2: with rxe, and with ourselves."""

import socket
from contextlib import ExitStack, contextmanager
from functools import partial

from lib import harness, ktap
from lib.traffic import crossing
from roce import links

BASICS = "sends writes_with_immediate reads fetch_add_applies_once"
REFUSED = """wrong_remote_key region_lacks_the_right region_in_another_domain region_deregistered
    range_ends_one_byte_past_the_region range_starts_before_the_region queue_pair_lacks_the_right
    late_receive_is_filled_once missing_receive_exhausts_rnr_retries
    peer_that_connects_late_gets_the_data"""
WINDOWS = "window_limits_the_rights freed_window_closes"
# rxe's ICRC of a flush is wrong: its table of opcodes gives that one no payload offset, so it takes
# the headers in twice. Each end drops the other's flushes.
NO_FLUSH = "!atomic_write_follows_data_and_flush_follows_both"

# Each program's cases in a role; by default, all. Most requests go from a to b. What is left out
# with rxe either puts nothing on the wire, or meets a fault of rxe: see also differences.py.
CASES = {
    "transfer": {},
    "ordering": {
        # rxe stores a packet in any order, and fails a connection for a duplicate read whose region
        # has gone.
        "to_rxe": f"{NO_FLUSH} !packet_lands_in_ascending_whole_words "
        "!region_may_go_once_the_reader_has_finished",
        # rxe accepts responses of any size.
        "from_rxe": f"{NO_FLUSH} !mtu_mismatch_fails_a_read",
    },
    "errors": {
        "to_rxe": f"{REFUSED} misaligned_atomic",
        "from_rxe": f"{REFUSED} range_wraps_around receive_into_a_read_only_region "
        "send_longer_than_the_receive send_a_few_bytes_longer_than_the_receive",
    },
    "memory": {
        "to_rxe": WINDOWS,
        "from_rxe": f"{WINDOWS} window_limits_the_range "
        "send_with_invalidate_waits_for_earlier_writes",
    },
    "queues": dict.fromkeys(links.WITH_RXE, "only_a_solicited_message_wakes_a_solicited_wait"),
}
ALSO_HOSTILE = ("transfer", "ordering")


def run(role, program, cases, faults=None):
    with links.link(role, faults) as net, crossing(net.hosts, 1):
        harness.run(program, net, cases, env=links.SHORT_TIMEOUT)


@contextmanager
def member(net):
    """rxe never joins an IP multicast group, so a socket does: verbs_datagram's group."""
    with net.b.entered(), socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as holder:
        index = socket.if_nametoindex(net.b.netdev).to_bytes(4, "little")
        if net.ipv6:
            group = socket.inet_pton(socket.AF_INET6, "ff0e::9")
            holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, group + index)
        else:
            group = socket.inet_aton("239.1.1.9")
            holder.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group + bytes(4) + index)
        yield


def datagrams(role, ipv6):
    with links.link(role, ipv6=ipv6) as net, crossing(net.hosts, 1), ExitStack() as stack:
        cases = ""
        if net.b.driver == "rxe":
            stack.enter_context(member(net))
            # rxe leaves it at zero.
            cases = "!service_level_tells_the_ip_version"
        if net.a.driver == "rxe":
            # rxe's library accepts any opcode.
            cases += " !only_sends_are_accepted"
        harness.run("verbs_datagram", net, cases)


def every_opcode(role, ipv6):
    with links.link(role, ipv6=ipv6) as net, crossing(net.hosts, 1):
        harness.run("roce_opcodes", net, "!flushes")


@ktap.mark("quick")
def test_basics_survive_a_hostile_link():
    run("to_rxe", "verbs_transfer", BASICS, links.HOSTILE)


def table():
    yield ktap.Case("opcodes/ipv4", partial(every_opcode, "to_rxe", False), "quick")
    yield ktap.Case("opcodes/ipv6", partial(every_opcode, "from_rxe", True))
    for role in links.ROLES:
        for name, chosen in CASES.items():
            test = partial(run, role, f"verbs_{name}", chosen.get(role, ""))
            yield ktap.Case(f"{name}/clean/{role}", test)
            if name in ALSO_HOSTILE:
                yield ktap.Case(f"{name}/hostile/{role}", partial(test, links.HOSTILE))
        for family in ("ipv4", "ipv6"):
            yield ktap.Case(f"datagram/{family}/{role}", partial(datagrams, role, family == "ipv6"))


ktap.main(table(), tier="long")
