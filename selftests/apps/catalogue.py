# SPDX-License-Identifier: GPL-2.0
"""Every program on a clean and on a lossy link, divided into the quick cases and the rest."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import programs
import storage

from lib import fabric, ktap
from lib.traffic import DRIVER

Program = Callable[[fabric.Fabric], None]

LOSSY = fabric.Faults(loss=1, reorder=25, delay_ms=0.5)

PROGRAMS: dict[str, Program] = {
    **programs.PAIRS,
    "open_mpi": programs.open_mpi,
    "nvme": storage.nvme,
    "nfs": storage.nfs,
}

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


def _clean(program: Program) -> None:
    with fabric.direct(DRIVER) as net:
        program(net)


def _lossy(program: Program) -> None:
    unreliable = isinstance(program, programs.Pair) and program.unreliable
    faults = replace(LOSSY, loss=0) if unreliable else LOSSY
    with fabric.routed(faults, DRIVER) as net:
        program(net)
        assert unreliable or net.drops(), "the link lost nothing"


def cases(quick: bool) -> list[ktap.Case]:
    """The quick cases, or all the others."""
    every = {
        f"{name}/{link}": partial(run, program)
        for name, program in PROGRAMS.items()
        for link, run in (("clean", _clean), ("lossy", _lossy))
    }
    assert every.keys() >= QUICK
    return [(name, case) for name, case in every.items() if (name in QUICK) == quick]
