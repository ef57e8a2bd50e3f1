#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A silent peer holds up no other, and a late packet is told from a lost one."""

from fabric.load import probing, rounds
from fabric.star import star
from fabric.stream import streaming, transfer
from fabric.topology import DEAD
from lib import fabric, ktap
from lib.fabric import Fabric, Faults


def test_dark_host_holds_up_no_other() -> None:
    with star(1) as (net, (healthy,)), probing(net.a, net.b, qps=200) as crowd:
        net.set_faults(DEAD, toward=net.b)
        # Resent data shows that a round has begun, and it cannot end.
        resent = net.a.counters()["retransmits"]
        crowd.wait_until(lambda: net.a.counters()["retransmits"] > resent, "a retransmission")
        finished = len(rounds(crowd))
        transfer(Fabric(net.a, healthy), 16)
        assert len(rounds(crowd)) == finished, "the dark host answered"
        assert not net.a.counters()["retry_exceeded"], "the writes waited for others to give up"


def test_reordering_counts_as_spurious() -> None:
    with fabric.routed() as net:
        net.set_faults(Faults(reorder=25, delay_ms=20), toward=net.b)
        with streaming(net) as stream:
            stream.until(lambda: net.a.counters()["retransmits_spurious"], "a spurious resend")
        counters = net.a.counters()
        assert not net.drops()
        assert counters["retransmits_spurious"] <= counters["retransmits"]


ktap.main()
