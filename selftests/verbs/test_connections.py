#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A connection takes packets only from its peer, and its results survive its end."""

import os
import signal
import socket

from lib import fabric, harness, ktap
from lib.fabric import Faults
from lib.host import Namespace, configure
from lib.traffic import DRIVER, over
from verbs import stranger
from wire.packet import UDP_PORT, Op, Status

NOBODY = 65534
IPV6_FREEBIND = 78
# nftables' words for what a router drops.
ACKS_TOWARD_A = f"oifname to_a udp dport {UDP_PORT} @th,64,8 {Op.ACK}"
LONG_TOWARD_B = "oifname to_b udp length gt 1000"
ACCESS_NAKS = f"{ACKS_TOWARD_A} @th,208,8 {Status.ACCESS_ERROR}"
HELD = "region_deregistered_under_a_held_write"


def test_earlier_connection() -> None:
    with over(Faults(delay_ms=10)) as net:
        harness.run("verbs_reconnect", net)


@ktap.mark("quick", "destroy", case="destroyed_receiver_still_acks", lost=ACKS_TOWARD_A)
@ktap.mark("quick", "reset", case="reset_receiver_still_acks", lost=ACKS_TOWARD_A)
@ktap.mark("quick", "reader", case="destroyed_reader_still_acks", lost=ACKS_TOWARD_A)
@ktap.mark("quick", "held", case=HELD, lost=LONG_TOWARD_B)
@ktap.mark("quick", "held_and_nak_lost", case=HELD, lost=LONG_TOWARD_B, always_lost=ACCESS_NAKS)
@ktap.mark("quick", "rnr", case="send_that_overtakes_uses_no_rnr_retry", lost=LONG_TOWARD_B)
def test_during_loss(case: str, lost: str, always_lost: str = "") -> None:
    with fabric.routed(driver=DRIVER) as net:
        router = net.routers[0]
        rule = f"iifname @lossy {lost} counter drop" + (
            f"\n{always_lost} drop" if always_lost else ""
        )
        chain = f"chain forward {{\ntype filter hook forward priority 0\n{rule}\n}}"
        router.run("nft -f -", stdin=f"table ip loss {{\nset lossy {{ type ifname; }}\n{chain}\n}}")
        nft, links = f"ip netns exec {router.netns} nft", "element ip loss lossy { to_a, to_b }"
        toggle = f"{nft} create {links} 2>/dev/null || {nft} delete {links}"
        harness.run("verbs_loss", net, case, disruption=toggle)
        assert "counter packets 0 " not in router.run("nft list ruleset"), "nothing was lost"


def send_as_nobody(space: Namespace, source: str, destination: str, packet: bytes) -> None:
    family = socket.AF_INET6 if ":" in source else socket.AF_INET
    with space.entered():
        os.seteuid(NOBODY)
        try:
            with socket.socket(family, socket.SOCK_DGRAM) as sender:
                if family == socket.AF_INET6:
                    sender.setsockopt(socket.IPPROTO_IPV6, IPV6_FREEBIND, 1)
                sender.bind((source, 0))
                sender.sendto(packet, (destination, UDP_PORT))
        finally:
            os.seteuid(0)


@ktap.mark("quick", "third_host/ipv4", local=False, source=f"10.0.2.{fabric.ROUTER}")
@ktap.mark("quick", "third_host/ipv6", local=False, source=f"fd00:0:2::{fabric.ROUTER}")
@ktap.mark("quick", "local_user/ipv4", local=True, source="10.0.2.1")
@ktap.mark("quick", "local_user/ipv6_as_the_peer", local=True, source="fd00:0:1::1")
def test_stranger(local: bool, source: str) -> None:
    """The packet is what the peer's first write would be."""
    with fabric.routed() as net:
        ends = [(host, host.ipv6 if ":" in source else host.ipv4) for host in net.hosts]
        for host, address in ends:
            host.gid_index(address)
        with harness.start("verbs_source", net, ends=ends) as program:
            space = net.b if local else net.routers[0]
            send_as_nobody(space, source, ends[1][1], stranger.first_write(program))
            stranger.await_outcome(program, net.b)
            os.killpg(program.popen.pid, signal.SIGTERM)
            harness.finish(program)
        assert net.b.counters()["drop_source_address"] == 1


@ktap.mark("quick", "1", limit=1)
@ktap.mark("long", "5", limit=5)
def test_more_reads_than_the_responder_serves(limit: int) -> None:
    with over(Faults(delay_ms=1, reorder=25)) as net:
        configure(net.b, responder_reads=limit)
        harness.run("verbs_transfer", net, "reads many_small_reads fetch_add_applies_once")
        counters = net.b.counters()
    # Without an RNR-Cancel, the reader sits out a whole backoff for each refusal.
    assert counters["rnr_cancels_sent"] or not counters["hrnr_sent"], counters["hrnr_sent"]


ktap.main()
