# SPDX-License-Identifier: GPL-2.0
"""Starts this suite's C programs, and watches the kernel around them."""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lib import ktap, process
from lib.fabric import Fabric
from lib.process import Environment, Process
from verbs.suite import finish

MIB = 1 << 20
LONGEST_RUN = 4500
CHOSEN_EFFORT = os.environ.get("ROBUST_EFFORT")


def start(name: str, net: Fabric, cases: str = "", env: Environment = None) -> Process:
    """Start robust_NAME between the hosts. Only robust_packets needs, and holds, a namespace."""
    places = [word for host in net.hosts for word in (host.device, host.ipv4)]
    command = [f"robust_{name}", *places, *cases.split()]
    return net.a.spawn(command, env) if name == "packets" else Process(command, env)


def run(name: str, net: Fabric, cases: str = "", env: Environment = None) -> None:
    """Run robust_NAME, or some of its cases."""
    program = start(name, net, cases, env)
    program.wait(LONGEST_RUN, check=False)
    finish(program)


def with_effort(effort: int, test: ktap.Test) -> ktap.Case:
    """A case whose programs do this many times their least work, or $ROBUST_EFFORT times."""

    def scaled() -> None:
        os.environ["ROBUST_EFFORT"] = CHOSEN_EFFORT or str(effort)
        test()

    return test.__name__, scaled


@contextmanager
def traffic(net: Fabric, *cases: str) -> Iterator[list[Process]]:
    """Keep cases of robust_traffic going during the block. They must then end well."""
    with ExitStack() as stack:
        programs = [stack.enter_context(start("traffic", net, case)) for case in cases]
        for program in programs:
            program.wait_output("# running", process.TIMEOUT)
        yield programs
        for program in programs:
            if program.status is None:
                os.killpg(program.popen.pid, signal.SIGTERM)
        for program in programs:
            finish(program)


@contextmanager
def quiet_log() -> Iterator[None]:
    """Require that the block makes the kernel log next to nothing."""
    before = process.run("dmesg").count("\n")
    yield
    added = process.run("dmesg").splitlines()[before:]
    assert len(added) < 10, "\n".join(added[:40])
