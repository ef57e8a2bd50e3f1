# SPDX-License-Identifier: GPL-2.0
"""ib_write_bw over MetaRoCE, our RoCEv2 and rxe, through a router that loses packets."""

from contextlib import ExitStack
from dataclasses import replace

from lib import fabric
from lib.fabric import Fabric, Faults
from lib.process import CommandError

from .perftest import Run

COLUMNS = {"metaroce": "MetaRoCE", "rocev2": "our RoCEv2", "rxe": "rxe"}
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
        + "".join(f"{title:>12}" for title in COLUMNS.values())
    )
    with ExitStack() as stack:
        nets = [stack.enter_context(fabric.routed(driver=driver)) for driver in COLUMNS]
        for loss in LOSSES:
            print(f"{loss:12}% ", end="", flush=True)
            for net in nets:
                print(f"{goodput(net, loss):>12}", end="", flush=True)
            print()
