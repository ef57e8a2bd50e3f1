# SPDX-License-Identifier: GPL-2.0
"""Runs programs between the two VMs of the lab's --pair. Both VMs make the same calls."""

import os
import re
import socket
from functools import cache
from pathlib import Path

from lib import ktap
from lib.fabric import Fabric, Faults, each_end
from lib.host import Host, Port
from lib.process import TIMEOUT, words
from lib.rendezvous import Rendezvous
from lib.traffic import DRIVER, crossing

from . import parallel, programs

SERVING = os.environ.get("LAB_NODE") == "1"
LAUNCH_PORT = 18516


@cache
def _connect() -> tuple[Fabric, Rendezvous]:
    if "LAB_PEER" not in os.environ:
        raise ktap.Skip("needs the lab's --pair")
    here, there = (
        Host(None, "rdma0", [Port("eth0", os.environ[name], "")])
        for name in ("LAB_ADDRESS", "LAB_PEER")
    )
    return Fabric(here, there), Rendezvous(here.ipv4, there.ipv4, SERVING, TIMEOUT)


def join(driver: str, faults: Faults | None) -> tuple[Fabric, Rendezvous]:
    """A fabric whose host a is this VM, and a connection to the other VM's copy of the script.

    `driver` names the client's first. `faults` happen to the packets that this VM sends.
    """
    net, other = _connect()
    here, own = net.a, each_end(driver)[SERVING]
    if here.driver != own or not here.sysfs.exists():
        here.delete_device()
        here.add_device(own)
    here.run(f"tc qdisc replace dev eth0 root {faults.netem() if faults else 'pfifo'}")
    return net, other


def run(pair: programs.Pair, faults: Faults | None, driver: str = DRIVER) -> None:
    """Run this VM's end of a pair."""
    net, other = join(driver, faults)
    here = net.a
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


def _run_daemon(here: Host, other: Rendezvous, env: dict[str, str]) -> None:
    """Run the one command that `launch_agent` sends from the other VM."""
    with socket.create_server((here.ipv4, LAUNCH_PORT)) as listener:
        listener.settimeout(TIMEOUT)
        other.meet("listening")
        with listener.accept()[0] as agent:
            here.run(["sh", "-c", agent.makefile().readline()], parallel.SECONDS, env=env)


def mpi(
    program: str, options: str, payload: int, faults: Faults | None = None, driver: str = DRIVER
) -> None:
    """Open MPI with a rank in each VM. The second must receive `payload` bytes."""
    net, other = join(driver, faults)
    here = net.a
    env = dict(word.split("=") for word in net.expand(programs.UCX, here)[1:])
    with crossing((here,), payload if SERVING else 1):
        if SERVING:
            _run_daemon(here, other, env)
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
