#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Unmodified programs with rxe at one end, on a clean and on a lossy link."""

import os

from apps import programs, storage
from lib import ktap
from roce import links

os.environ |= links.UCX_ON_RXE
# libfabric sizes a completion queue by this, and by default beyond rxe's limit.
os.environ["FI_UNIVERSE_SIZE"] = "4"

PROGRAMS = {
    **programs.PAIRS,
    # With fewer receives than sends, fio's server must post them again faster than they are acked.
    "fio_send": programs.fio("send", receives=512),
    "nfs": storage.nfs,
}
OVER_IPV6 = [
    *(f"ibv_{kind}_pingpong" for kind in ("rc", "uc", "ud")),
    *("ib_write_bw", "ib_read_bw", "ib_atomic_lat", "rping", "ucmatose"),
]
QUICK = {"rping/clean/to_rxe", "rping/ipv6/from_rxe"}

CASES = []
for name, program in PROGRAMS.items():
    CASES += links.cases(f"{name}/clean", program)
    if not getattr(program, "unreliable", False):
        CASES += links.cases(f"{name}/lossy", program, links.LOSSY)
    if name in OVER_IPV6:
        CASES += links.cases(f"{name}/ipv6", program, ipv6=True)

assert {case.name for case in CASES} >= QUICK
ktap.main(case._replace(tier="quick" if case.name in QUICK else "long") for case in CASES)
