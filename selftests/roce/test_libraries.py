#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
# Packages: libgloo-dev libmpich-dev mpich qperf
"""The libraries of parallel programs, qperf and mckey, with rxe at one end."""

import os
import re
from functools import partial

from apps import parallel, tools
from lib import ktap
from lib.process import CommandError
from roce import links

os.environ |= links.UCX_ON_RXE


def under_loss(program, net):
    """rxe repeats its last-WQE event for a packet that comes as a queue pair closes.

    UCX then aborts on that host, after every rank has checked its results.
    """
    try:
        program(net)
    except CommandError as error:
        ranks = re.search(r"of (\d+) checked", str(error))
        if not ranks or "wait_ctx->cb_id" not in str(error):
            raise
        parallel.expect_ranks(str(error), int(ranks[1]))
        ktap.log("UCX aborted as it closed")


# When rxe sends, mckey's receiver waits for ever, even on rxe.
CASES = [case for case in links.cases("mckey/clean", tools.mckey) if case.name.endswith("to_rxe")]
for program in (parallel.open_mpi, parallel.mpich, parallel.openshmem, parallel.gloo, tools.qperf):
    CASES += links.cases(f"{program.__name__}/clean", program)
    CASES += links.cases(f"{program.__name__}/lossy", partial(under_loss, program), links.LOSSY)

ktap.main(CASES, tier="long")
