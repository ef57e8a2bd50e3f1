#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Programs between two VMs over virtio-net. Run this with the lab's --pair."""

import os
import re
from functools import cache, partial

from apps import programs
from lib import ktap
from lib.fabric import Fabric, Faults
from lib.host import Host, Port
from lib.process import TIMEOUT, words
from lib.rendezvous import Rendezvous
from lib.traffic import DRIVER, crossing

NAMES = ["ibv_rc_pingpong", "ib_write_bw", "ib_read_bw_cm", "ib_atomic_lat", "rping", "ucx_tag_bw"]
SERVING = os.environ.get("LAB_NODE") == "1"


@cache
def join() -> tuple[Fabric, Rendezvous]:
    """A fabric whose host a is this VM, and a connection to the other VM's copy of this script."""
    if "LAB_PEER" not in os.environ:
        raise ktap.Skip("needs the lab's --pair")
    here, there = (
        Host(None, "mr0", [Port("eth0", os.environ[name], "")])
        for name in ("LAB_ADDRESS", "LAB_PEER")
    )
    here.add_device(DRIVER)
    return Fabric(here, there), Rendezvous(here.ipv4, there.ipv4, SERVING, TIMEOUT)


def run(pair: programs.Pair, faults: Faults | None) -> None:
    """Run this VM's end of a pair."""
    net, other = join()
    here = net.a
    here.run(f"tc qdisc replace dev eth0 root {faults.netem() if faults else 'pfifo'}")
    with crossing((here,), 1):
        if SERVING:
            with here.serve(net.expand(pair.server, here), port=pair.port) as server:
                other.meet("listening")
                server.wait()
        else:
            other.meet("listening")
            output = here.run(net.expand(pair.client or [*words(pair.server), "{peer}"], here))
            assert re.search(pair.result, output), output
    other.meet("done")


ktap.main(
    ktap.Case(f"{name}/{link}", partial(run, programs.PAIRS[name], faults), "pair")
    for link, faults in (("clean", None), ("lossy", programs.LOSSY))
    for name in NAMES
)
