#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""UC behaves as InfiniBand has it, in both protocols."""

from collections.abc import Callable
from functools import partial

from fabric import topology
from lib import fabric, harness, ktap
from lib.fabric import Faults
from lib.traffic import crossing, over

PROGRAM = "verbs_unreliable"
DAMAGED = "damaged_message_is_dropped_whole"
HOSTILE = "stream_on_a_hostile_link"
FAILOVER = "stream_moves_to_another_path"
SLOW = "slow_link_holds_the_sender_back"
# nftables' words for the packets to drop.
LOSSES = {
    "head": "udp length gt 1000",
    "tail": "udp length 700-800",
    "outage": "meta l4proto udp",
}


def clean(protocol: str) -> None:
    others = " ".join(f"!{case}" for case in (DAMAGED, HOSTILE, FAILOVER, SLOW))
    with fabric.direct(protocol) as net, crossing(net.hosts, 1):
        harness.run(PROGRAM, net, others)


def damaged(protocol: str) -> None:
    with fabric.routed(driver=protocol) as net:
        router = net.routers[0]
        nft, link = f"ip netns exec {router.netns} nft", "element ip loss lossy { to_a }"
        toggle = f"{nft} create {link} 2>/dev/null || {nft} delete {link}"
        for name, lost in LOSSES.items():
            rule = f"iifname @lossy {lost} counter drop"
            chain = f"chain forward {{\ntype filter hook forward priority 0\n{rule}\n}}"
            table = f"table ip loss {{\nset lossy {{ type ifname; }}\n{chain}\n}}"
            router.run("nft -f -", stdin=f"flush ruleset\n{table}")
            harness.run(PROGRAM, net, DAMAGED, disruption=toggle)
            assert "counter packets 0 " not in router.run("nft list ruleset"), f"no {name} was lost"


def hostile(protocol: str) -> None:
    faults = Faults(loss=3, corrupt=3)
    if protocol == "metaroce":
        # InfiniBand would deliver a message twice, or after a later one.
        faults = Faults(loss=3, corrupt=3, duplicate=10, reorder=10, delay_ms=0.5)
    with over(faults, driver=protocol) as net:
        harness.run(PROGRAM, net, HOSTILE)


def backpressure(protocol: str) -> None:
    with fabric.direct(protocol) as net:
        net.a.batch("tc", "qdisc add dev eth0 root tbf rate 50mbit burst 16kb limit 400kb")
        net.b.keep_order("eth0")
        harness.run(PROGRAM, net, SLOW)


def programs(protocol: str) -> None:
    with fabric.direct(protocol) as net, crossing(net.hosts, 50 * 65536):
        net.run_pair("ibv_uc_pingpong -d {dev} -g {gid} -n 20 -c")
        net.run_pair("ib_write_bw -d {dev} -x {gid} -c UC -n 100 -F")


@ktap.mark("quick", "own_port", side="to_a")
@ktap.mark("quick", "peers_port", side="to_b")
def test_failover(side: str) -> None:
    with topology.planes(2) as net:
        unplug = f"ip -n {net.routers[0].netns} link set {side} down"
        harness.run(PROGRAM, net, FAILOVER, disruption=unplug)
        assert net.a.counters()["path_failovers"] > 0


SUBJECTS: tuple[Callable[[str], None], ...] = (clean, damaged, hostile, backpressure, programs)

ktap.main(
    ktap.Case(f"{subject.__name__}/{protocol}", partial(subject, protocol), "quick")
    for subject in SUBJECTS
    for protocol in ("metaroce", "rocev2")
)
