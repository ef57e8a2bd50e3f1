#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
# Packages: libgloo-dev libmpich-dev mpich qperf
"""The libraries of parallel programs, qperf and mckey, with rxe at one end."""

import os

from apps import parallel, tools
from lib import ktap
from roce import links

os.environ |= links.UCX_ON_RXE

# When rxe sends, mckey's receiver waits for ever, even on rxe.
CASES = [case for case in links.cases("mckey/clean", tools.mckey) if case.name.endswith("to_rxe")]
for program in (parallel.open_mpi, parallel.mpich, parallel.openshmem, parallel.gloo, tools.qperf):
    CASES += links.cases(f"{program.__name__}/clean", program)
    CASES += links.cases(f"{program.__name__}/lossy", program, links.LOSSY)

ktap.main(CASES, tier="long")
