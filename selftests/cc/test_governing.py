#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A loaded algorithm decides how fast a queue pair sends.

On a busy host only an upper bound holds. The counted clock shows the rate itself.
"""

import time
from statistics import median

from cc.algorithms import connections, example, loaded, own
from fabric import topology
from fabric.stream import KIB, streaming
from lib import fabric, ktap
from lib.fabric import Faults
from lib.host import configure

WRITE = 64 * KIB
# Four packets of 4 KiB in 10 ms.
FIXED_MBIT = 13.1
# The payload that a link of 200 Mb/s has room for.
LINK_MBIT = 195.5


def goodput(stream, seconds):
    """In Mb/s, between the first and the last completion of the next `seconds` or a little more."""
    first = stream.count
    time.sleep(seconds)
    stream.advance(2)
    times = [when for _, when in stream.completions()[first:]]
    return (len(times) - 1) * WRITE * 8 / (times[-1] - times[0]) / 1e6


@ktap.mark("quick", "bound", least=0)
@ktap.mark("counted", "rate", least=0.95)
def test_fixed(least):
    with loaded(example("fixed")), fabric.routed(Faults(delay_ms=5)) as net:
        configure(net.a, cc="fixed")
        with streaming(net, size=WRITE) as stream:
            stream.reach(2)
            mbit = goodput(stream, 1)
    ktap.log(f"{mbit:.2f} Mb/s")
    assert least * FIXED_MBIT < mbit < 1.04 * FIXED_MBIT


@ktap.mark("quick", "bound", least=0)
@ktap.mark("counted", "rate", least=0.98)
def test_pacing(least):
    with loaded(own("paced")), fabric.direct() as net:
        configure(net.a, cc="paced")
        with streaming(net, size=WRITE) as stream:
            stream.reach(2)
            assert connections(net.a)[0]["pacing_kbps"] == "8000"
            mbit = goodput(stream, 1)
    ktap.log(f"{mbit:.2f} Mb/s")
    assert least * 8 < mbit < 1.1 * 8


@ktap.mark("counted", "dctcp", name="dctcp", longest_ms=4)
@ktap.mark("counted", "timely", name="timely", longest_ms=5)
def test_full_link_and_short_queue(name, longest_ms):
    with loaded(example(name)), fabric.routed() as net:
        router = net.routers[0]
        router.batch(
            "tc",
            "qdisc add dev to_a root netem delay 1ms",
            "qdisc add dev to_b root handle 1: tbf rate 200mbit burst 10k latency 1s",
            # With so long a target, CoDel itself neither drops nor marks.
            "qdisc add dev to_b parent 1: codel limit 1000 target 1s interval 2s ce_threshold 2ms",
        )
        configure(net.a, cc=name)
        with streaming(net, size=WRITE, depth=64) as stream:
            stream.reach(64)
            mbit = goodput(stream, 1)
            rtt_ms = median(int(connections(net.a)[0]["srtt_us"]) / 1000 for _ in range(5))
        drops = topology.queue_statistics(router, "codel")["drops"]
    ktap.log(f"{mbit:.1f} Mb/s, round trip {rtt_ms:.2f} ms, {drops} drops")
    assert mbit > 0.95 * LINK_MBIT and rtt_ms < longest_ms and not drops


ktap.main()
