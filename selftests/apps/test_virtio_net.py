#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Programs between two VMs over virtio-net. Run this with the lab's --pair."""

from functools import partial

from apps import parallel, programs
from apps.two_vms import mpi, run
from lib import ktap
from lib.fabric import Faults

NAMES = ["ibv_rc_pingpong", "ib_write_bw", "ib_read_bw_cm", "ib_atomic_lat", "rping", "ucx_tag_bw"]


@ktap.mark("pair", "ucx/clean", options=parallel.OVER_UCX)
@ktap.mark("pair", "ucx/lossy", options=parallel.OVER_UCX, faults=programs.LOSSY)
@ktap.mark("pair", "libfabric/clean", options=parallel.OVER_LIBFABRIC)
@ktap.mark("pair", "libfabric/lossy", options=parallel.OVER_LIBFABRIC, faults=programs.LOSSY)
def test_open_mpi(options: str, faults: Faults | None = None) -> None:
    mpi("apps_collectives", options, 3 * 256 * programs.KIB, faults)


@ktap.mark("pair", "ucx", options=parallel.OVER_UCX)
@ktap.mark("pair", "libfabric", options=parallel.OVER_LIBFABRIC)
def test_large_mpi_message(options: str) -> None:
    mpi("apps_large_message", options, 300 << 20)


ktap.main(
    ktap.Case(f"{name}/{link}", partial(run, programs.PAIRS[name], faults), "pair")
    for link, faults in (("clean", None), ("lossy", programs.LOSSY))
    for name in NAMES
)
