#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Unmodified programs, each on a clean and on a lossy link."""

from dataclasses import replace
from functools import partial

from apps import programs, storage
from lib import ktap, traffic

PROGRAMS = {
    **programs.PAIRS,
    "open_mpi": programs.open_mpi,
    "nvme": storage.nvme,
    "nfs": storage.nfs,
}

# One or more of each kind. The others are long.
QUICK = {
    "ibv_rc_pingpong/clean",
    "ibv_srq_pingpong/lossy",
    "ibv_ud_pingpong/clean",
    *(f"ib_{test}/clean" for test in programs.PERFTESTS),
    "ib_write_bw_cm/lossy",
    "rping/lossy",
    "fi_pingpong_rdm/clean",
    "ucx_tag_bw/lossy",
    "nvme/clean",
}


def run(program, faults):
    if faults and isinstance(program, programs.Pair) and program.unreliable:
        faults = replace(faults, loss=0)
    with traffic.over(faults) as net:
        program(net)


CASES = {
    f"{name}/{link}": partial(run, program, faults)
    for name, program in PROGRAMS.items()
    for link, faults in (("clean", None), ("lossy", programs.LOSSY))
}
assert CASES.keys() >= QUICK
ktap.main(
    ktap.Case(name, test, "quick" if name in QUICK else "long") for name, test in CASES.items()
)
