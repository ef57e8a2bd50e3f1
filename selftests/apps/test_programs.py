#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Unmodified programs, each on a clean and on a lossy link."""

from apps import programs, storage
from lib import ktap

PROGRAMS = {
    **programs.PAIRS,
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

CASES = list(programs.on_both_links(PROGRAMS))
assert {case.name for case in CASES} >= QUICK
ktap.main(case._replace(tier="quick" if case.name in QUICK else "long") for case in CASES)
