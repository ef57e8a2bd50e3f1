#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
# Packages: libgloo-dev libmpich-dev mpich qperf
"""The libraries of parallel programs, qperf and mckey, with rxe at one end."""

import os
from functools import partial

from apps import parallel, tools
from lib import ktap
from lib.process import CommandError
from roce import links

os.environ |= links.UCX_ON_RXE


def under_loss(program, net):
    """rxe repeats its last-WQE event for a packet that comes as a queue pair closes.

    UCX then aborts on that host, which earns a single second try.
    """
    try:
        program(net)
    except CommandError as error:
        if "wait_ctx->cb_id" not in str(error):
            raise
        ktap.log(f"trying again: {error}")
        program(net)


# When rxe sends, mckey's receiver waits for ever, even on rxe.
CASES = [case for case in links.cases("mckey/clean", tools.mckey) if case.name.endswith("to_rxe")]
for program in (parallel.open_mpi, parallel.mpich, parallel.openshmem, parallel.gloo, tools.qperf):
    CASES += links.cases(f"{program.__name__}/clean", program)
    CASES += links.cases(f"{program.__name__}/lossy", partial(under_loss, program), links.LOSSY)

ktap.main(CASES, tier="long")
