# SPDX-License-Identifier: GPL-2.0
"""ib_write_bw over metaroce and over rxe, through a router that loses packets."""

from dataclasses import replace

from lib import fabric
from lib.fabric import Fabric, Faults
from lib.process import CommandError

from .perftest import Run
from .speed import DRIVERS

PATH = Faults(rate_mbit=200, delay_ms=0.5, limit=1000)
LOSSES = (0, 1, 10)
RUN = Run("ib_write_bw", 1 << 16)
LENGTH = "--duration 1 --margin 0"


def goodput(net: Fabric, loss: float) -> str:
    """A cell of the table."""
    net.set_faults(replace(PATH, loss=loss))
    try:
        _, output = net.run_pair(RUN.command(LENGTH))
    except CommandError as error:
        # Giving up on the peer is a result. Any other failure is the lab's.
        if "Failed status 12" not in str(error):
            raise
        return "gave up"
    return f"{RUN.figure(output) * 1000:.1f}"


def show() -> None:
    """Print the table, each cell as it is measured."""
    print(
        f"ib_write_bw in Mb/s, on a {PATH.rate_mbit:g} Mb/s path with a round trip of "
        f"{2 * PATH.delay_ms:g} ms\n\n{'loss each way':14}"
        + "".join(f"{loss:9}%" for loss in LOSSES)
    )
    for driver in DRIVERS:
        print(f"{driver:14}", end="", flush=True)
        with fabric.routed(driver=driver) as net:
            for loss in LOSSES:
                print(f"{goodput(net, loss):>10}", end="", flush=True)
        print()
