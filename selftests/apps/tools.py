# SPDX-License-Identifier: GPL-2.0
"""qperf, and rdma_cm's multicast through mckey."""

import re

from lib import ktap
from lib.fabric import Fabric
from lib.traffic import crossing

from .programs import KIB, require

QPERF_TESTS = [
    *("rc_bw", "rc_bi_bw", "rc_lat", "rc_rdma_read_bw", "rc_rdma_write_bw"),
    *("rc_rdma_write_poll_lat", "ver_rc_compare_swap", "ver_rc_fetch_add"),
]


def qperf(net: Fabric) -> None:
    """Without rdma_cm it addresses its peer by LID, which Ethernet lacks.

    It posts 64 MiB before it first polls, which takes a second under emulation.
    """
    require("qperf", "qperf")
    client = f"qperf {{peer}} --use_cm 1 --time 4 --timeout 60 {' '.join(QPERF_TESTS)} quit"
    with crossing(net.hosts, 256 * KIB):
        _, output = net.run_pair("qperf", client, timeout=300)
    measured = re.findall(r"^(\w+):\n +\w+ += +[\d.,]*[1-9]", output, re.MULTILINE)
    assert measured == QPERF_TESTS, output


def mckey(net: Fabric) -> None:
    """It waits for every datagram, and the lossy link's router forwards no multicast."""
    count, size = 50, KIB
    command = f"stdbuf -oL mckey -m 239.1.1.1 -b {{addr}} -C {count} -S {size}"
    with (
        crossing((net.b,), count * size),
        net.b.spawn(net.expand(command, net.b)) as receiver,
    ):
        receiver.wait_output("joined dgid")
        ktap.expect(net.a.run(net.expand(f"{command} -s", net.a)), "return status 0")
        ktap.expect(receiver.wait(), "data transfers complete", "return status 0")
