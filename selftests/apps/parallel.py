# SPDX-License-Identifier: GPL-2.0
"""The libraries of parallel programs: MPI, OpenSHMEM and Gloo."""

import tempfile
from functools import cache
from pathlib import Path

from lib.fabric import Fabric
from lib.process import run
from lib.traffic import crossing

from .programs import KIB, UCX_TRANSPORTS, require

OPEN_MPI = "--allow-run-as-root --oversubscribe"
OVER_UCX = "--mca pml ucx --mca pml_ucx_devices any"
OVER_LIBFABRIC = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include 'verbs;ofi_rxm'"
SECONDS = 300

_programs = tempfile.TemporaryDirectory()


@cache
def _compiled(compiler: str, source: str, libraries: str = "") -> Path:
    """Build a program here, because only this guest has its library."""
    program = Path(_programs.name, source).with_suffix("")
    run(f"{compiler} -o {program} {Path(__file__).with_name(source)} {libraries}", SECONDS)
    return program


def expect_ranks(output: str, ranks: int) -> None:
    """Require that every rank has found its results right."""
    assert output.count(f"of {ranks} checked its results") == ranks, output


def _launch(net: Fabric, launcher: str, ranks: int, program: object, payload: int) -> None:
    """Run ranks on alternate devices. They share a namespace, to reach their launcher."""
    # mpirun 5.0.7 crashes on a list of programs, so each rank picks its own device.
    rank = (
        f"devices=({net.a.device} {net.b.device}); "
        f"UCX_NET_DEVICES=${{devices[${{PMI_RANK-$PMIX_RANK}} % 2]}}:1 exec {program}"
    )
    command = f"env {UCX_TRANSPORTS} {launcher} -np {ranks} bash -c '{rank}'"
    with crossing(net.hosts, payload):
        expect_ranks(net.a.run(command, SECONDS), ranks)


def open_mpi(net: Fabric) -> None:
    """All-reduce and all-to-all among four ranks."""
    _launch(net, f"mpirun.openmpi {OPEN_MPI} {OVER_UCX}", 4, "apps_collectives", 3 * 8 * 256 * KIB)


def mpich(net: Fabric) -> None:
    """The same between two ranks, which may not use shared memory."""
    require("mpicc.mpich", "mpich,libmpich-dev")
    program = _compiled("mpicc.mpich", "apps_collectives.c")
    _launch(net, "MPIR_CVAR_NOLOCAL=1 mpiexec.mpich", 2, program, 3 * 2 * 256 * KIB)


def openshmem(net: Fabric) -> None:
    """Put, get and fetch-add, with Open MPI's library."""
    _launch(net, f"oshrun {OPEN_MPI} {OVER_UCX}", 2, "apps_shmem", 10 * 4 * 256 * KIB)


def gloo(net: Fabric) -> None:
    """A ring all-reduce over Gloo's ibverbs transport."""
    require("/usr/include/gloo", "libgloo-dev")
    program = _compiled("g++", "apps_gloo.cc", "-lgloo")
    with tempfile.TemporaryDirectory() as store, crossing(net.hosts, 5 * 2 * 512 * KIB):
        zero, one = (
            net.expand(f"{program} {rank} {{dev}} {{gid}} {store}", host)
            for rank, host in enumerate(net.hosts)
        )
        with net.b.spawn(one) as other:
            expect_ranks(net.a.run(zero) + other.wait(), 2)
