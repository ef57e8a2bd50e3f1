#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A silent peer holds up no other, a late packet is told from a lost one, and idling is cheap."""

import re
import time
from pathlib import Path

from fabric.stream import KIB, streaming, transfer
from fabric.topology import link
from lib import fabric, ktap
from lib.fabric import Faults
from lib.process import Process


def test_dark_host_holds_up_no_other() -> None:
    """To a device each address is a peer, so b's IPv6 address stands for the dark host."""
    with fabric.routed() as net:
        ends = [word for host in net.hosts for word in (host.device, host.ipv6)]
        for host in net.hosts:
            host.gid_index(host.ipv6)
        with Process(["chrt", "--fifo", 2, "fabric_probe", 200, *ends]) as crowd:
            crowd.wait_until(lambda: crowd.stdout, "the first round")
            net.routers[0].batch("ip", f"route add blackhole {net.b.ipv6}")
            # Resent data shows that a round has begun, and it cannot end.
            resent = net.a.counters()["retransmits"]
            crowd.wait_until(lambda: net.a.counters()["retransmits"] > resent, "a retransmission")
            rounds = crowd.stdout
            transfer(net, 16)
            assert crowd.stdout == rounds, "the dark host answered"
            assert crowd.status is None, crowd.output
        assert not net.a.counters()["retry_exceeded"], "the writes waited for others to give up"


def kernel_bytes() -> int:
    """The kernel's memory that objects can occupy."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(fields[f].split()[0]) for f in ("SUnreclaim", "VmallocUsed", "Percpu")) * KIB


@ktap.mark("counted")
def test_idle_queue_pairs_keep_little_memory() -> None:
    qps, writes = 4000, 4
    with fabric.routed(link(200)) as net:
        before = kernel_bytes()
        with streaming(net, 16 * KIB, qps, depth=2, writes=writes) as stream:
            stream.reach(qps * writes, 600)
            # For RCU to free what they no longer need.
            time.sleep(1)
            grown = kernel_bytes() - before
            maps = Path(f"/proc/{stream.program.popen.pid}/maps").read_text()
    spans = re.findall(r"^(\w+)-(\w+) .*uverbs\d+$", maps, re.MULTILINE)
    rings = sum(int(end, 16) - int(start, 16) for start, end in spans)
    each = (grown - rings) / (2 * qps) / KIB
    ktap.log(f"{each:.1f} KiB beside its rings")
    assert 0 < each <= 16


def test_reordering_counts_as_spurious() -> None:
    with fabric.routed() as net:
        net.set_faults(Faults(reorder=25, delay_ms=20), toward=net.b)
        with streaming(net) as stream:
            stream.until(lambda: net.a.counters()["retransmits_spurious"], "a spurious resend")
        counters = net.a.counters()
        assert not net.drops()
        assert counters["retransmits_spurious"] <= counters["retransmits"]


ktap.main()
