#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Rounds of loading, traffic and unloading must leak nothing."""

from pathlib import Path

from lib import fabric, harness, ktap, process
from robust import memory

ROUNDS = 200


@ktap.mark("debug")
def test_reloading() -> None:
    with fabric.direct(driver=None) as net:

        def cycle() -> None:
            # The first `rdma link add` loads it.
            for host in net.hosts:
                host.add_device()
            with harness.start("robust_traffic", net, "holder") as holder:
                holder.wait_output("# moving")
                process.run("rmmod metaroce")
            assert not Path("/sys/module/metaroce").exists()

        cycle()
        with memory.flat():
            for done in range(1, ROUNDS + 1):
                cycle()
                if done % 10 == 0:
                    ktap.log(f"{done} of {ROUNDS} rounds")
    process.run("modprobe metaroce")


ktap.main()
