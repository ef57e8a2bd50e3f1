#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What a sender makes of loss, delay, ECN marks, trimmed packets and a shared queue."""

from collections import Counter

from fabric import topology
from fabric.stream import KIB, streaming, transfer
from fabric.topology import TRIM_PERIOD, TRIMMED_DSCP, Tally, link
from lib import fabric, ktap
from lib.fabric import Faults
from lib.host import configure
from lib.traffic import counting

PACKETS_PER_WRITE = 16


@ktap.mark("quick", "default", tolerated=True)
@ktap.mark("long", "baseline", tolerated=False, cc="baseline")
@ktap.mark("long", "swift", tolerated=False, cc="swift")
def test_heavy_loss(tolerated: bool, **settings: str) -> None:
    with fabric.routed(link(50, loss=10)) as net, counting(net.a) as moved:
        configure(net.a, **settings)
        transfer(net, 32)
        assert net.drops(toward=net.b) and net.a.counters()["retransmits"], "nothing was lost"
        # A busy emulator's delays can make all of that loss count as congestion. Delay has no say
        # in a connection's first round, and each of these ends within it.
        with streaming(net, qps=8, writes=1) as stream:
            stream.reach(8)
    ignored = moved[0]["cc_loss_ignored"]
    assert bool(ignored) == tolerated, f"{ignored} losses were ignored"


def test_swift_answers_delay() -> None:
    with fabric.routed(link(10)) as net, counting(net.a) as moved:
        configure(net.a, cc="swift")
        transfer(net, 32)
        assert not net.drops()
    assert moved[0]["cc_delay_reductions"], "the window never shrank"


@ktap.mark("long")
def test_marks_keep_a_queue_from_dropping() -> None:
    """The baseline fills a queue until it drops, unless the queue marks."""
    drops = {}
    for marking in (False, True):
        with fabric.routed() as net, counting(net.a) as moved:
            configure(net.a, cc="baseline")
            router = net.routers[0]
            router.batch(
                "tc",
                "qdisc add dev to_b root handle 1: tbf rate 40mbit burst 10k latency 1s",
                # With so long a target, CoDel itself neither drops nor marks.
                "qdisc add dev to_b parent 1: codel limit 40 target 1s interval 2s"
                + (" ce_threshold 4ms" if marking else ""),
            )
            transfer(net, 160)
            drops[marking] = topology.queue_statistics(router, "codel")["drops"]
        assert bool(moved[0]["cnp_received"]) == marking
    assert drops[False] and not drops[True], f"drops, by marking: {drops}"


@ktap.mark("quick", "on", enabled=True)
@ktap.mark("long", "off", enabled=False)
def test_trimming(enabled: bool) -> None:
    writes = 32
    with fabric.routed(Faults(delay_ms=1)) as net:
        if enabled:
            configure(*net.hosts, trim_dscp=TRIMMED_DSCP)
        topology.trim(net.routers[0])
        tally = Tally(net.b, trimmed=f"ip dscp {TRIMMED_DSCP}")
        with counting(*net.hosts) as moved:
            transfer(net, writes)
        trimmed = tally.read()["trimmed"]
    sender, receiver = moved
    ktap.log(f"{trimmed} trimmed\nsender: {dict(sender)}\nreceiver: {dict(receiver)}")
    assert trimmed >= writes * PACKETS_PER_WRITE // TRIM_PERIOD
    assert receiver["data_received"] == writes * PACKETS_PER_WRITE, "a trimmed packet was taken"
    if not enabled:
        assert receiver["drop_crc"] and not receiver["trim_notices_sent"]
        return
    # A stalled emulator causes needless retransmissions, and nobody asks again for those.
    assert trimmed / 2 < receiver["trim_notices_sent"] <= trimmed
    assert trimmed / 2 < sender["retransmits_trim"] <= receiver["trim_notices_sent"]
    assert not receiver["drop_crc"] and not sender["path_failovers"]


@ktap.mark("long")
def test_many_share_one_queue() -> None:
    qps, writes = 400, 4
    shallow = Faults(rate_mbit=50, delay_ms=0.5, limit=100)
    with fabric.routed(shallow) as net:
        with streaming(net, size=8 * KIB, qps=qps, depth=2, writes=writes) as stream:
            stream.reach(qps * writes)
        assert Counter(qp for qp, _ in stream.completions()) == dict.fromkeys(range(qps), writes)


ktap.main()
