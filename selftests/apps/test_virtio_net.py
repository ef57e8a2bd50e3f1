#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Programs between two VMs over virtio-net. Run this with the lab's --pair."""

import os
import re
import socket
from functools import cache, partial
from pathlib import Path

from apps import parallel, programs
from lib import ktap
from lib.fabric import Fabric, Faults
from lib.host import Host, Port
from lib.process import TIMEOUT, words
from lib.rendezvous import Rendezvous
from lib.traffic import DRIVER, crossing

NAMES = ["ibv_rc_pingpong", "ib_write_bw", "ib_read_bw_cm", "ib_atomic_lat", "rping", "ucx_tag_bw"]
SERVING = os.environ.get("LAB_NODE") == "1"
LAUNCH_PORT = 18516


@cache
def join() -> tuple[Fabric, Rendezvous]:
    """A fabric whose host a is this VM, and a connection to the other VM's copy of this script."""
    if "LAB_PEER" not in os.environ:
        raise ktap.Skip("needs the lab's --pair")
    here, there = (
        Host(None, "mr0", [Port("eth0", os.environ[name], "")])
        for name in ("LAB_ADDRESS", "LAB_PEER")
    )
    here.add_device(DRIVER)
    return Fabric(here, there), Rendezvous(here.ipv4, there.ipv4, SERVING, TIMEOUT)


def impair(host: Host, faults: Faults | None) -> None:
    """Set what happens to the packets that this VM sends."""
    host.run(f"tc qdisc replace dev eth0 root {faults.netem() if faults else 'pfifo'}")


def run(pair: programs.Pair, faults: Faults | None) -> None:
    """Run this VM's end of a pair."""
    net, other = join()
    here = net.a
    impair(here, faults)
    with crossing((here,), 1):
        if SERVING:
            with here.serve(net.expand(pair.server, here), port=pair.port) as server:
                other.meet("listening")
                server.wait()
        else:
            other.meet("listening")
            output = here.run(net.expand(pair.client or [*words(pair.server), "{peer}"], here))
            assert re.search(pair.result, output), output
    other.meet("done")


def run_daemon(here: Host, other: Rendezvous, env: dict[str, str]) -> None:
    """Run the one command that `launch_agent` sends from the other VM."""
    with socket.create_server((here.ipv4, LAUNCH_PORT)) as listener:
        listener.settimeout(TIMEOUT)
        other.meet("listening")
        with listener.accept()[0] as agent:
            here.run(["sh", "-c", agent.makefile().readline()], parallel.SECONDS, env=env)


def mpi(program: str, options: str, payload: int, faults: Faults | None = None) -> None:
    """Open MPI with a rank in each VM. The second must receive `payload` bytes."""
    net, other = join()
    here = net.a
    env = dict(word.split("=") for word in net.expand(programs.UCX, here)[1:])
    impair(here, faults)
    with crossing((here,), payload if SERVING else 1):
        if SERVING:
            run_daemon(here, other, env)
        else:
            other.meet("listening")
            output = here.run(
                f"mpirun.openmpi {parallel.OPEN_MPI} {options} --host {here.ipv4},{net.b.ipv4} "
                f"--prtemca plm_ssh_agent {Path(__file__).resolve().with_name('launch_agent')} "
                f"--leave-session-attached --bind-to none -np 2 {program}",
                parallel.SECONDS,
                env=env | {"LAUNCH_PORT": str(LAUNCH_PORT)},
            )
            parallel.expect_ranks(output, 2)
    other.meet("done")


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
