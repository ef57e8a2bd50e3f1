#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Queue pairs share bursts, and so do acks and answers. No byte or completion is lost by it."""

from lib import fabric, harness, ktap
from lib.traffic import counting, over


@ktap.mark("quick", "clean", faults=None)
@ktap.mark("long", "lossy", faults=fabric.Faults(loss=1, duplicate=1))
def test_delivers(faults):
    with over(faults) as net:
        harness.run("verbs_batching", net)


# What waits depends on timing, which only the counted clock repeats.
@ktap.mark("counted", "queue_pairs", case="short_writes_on_many_queue_pairs", packets=3)
@ktap.mark("counted", "unanswered", case="unanswered_message_completes", packets=1.4)
@ktap.mark(
    "counted", "destroyed", case="message_completes_when_its_receiver_is_destroyed", packets=1.4
)
def test_shares_bursts(case, packets):
    with fabric.direct() as net, counting(*net.hosts) as moved:
        harness.run("verbs_batching", net, case)
    for counters in moved:
        assert counters["tx_packets"] > packets * counters["tx_batches"], counters
        assert counters["retransmits"] == 0, counters


ktap.main()
