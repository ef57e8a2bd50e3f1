# SPDX-License-Identifier: GPL-2.0
"""Runs the C programs that are built on harness.h, and watches the kernel around them."""

import os
import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from . import ktap, process
from .fabric import Fabric
from .host import Host
from .process import Process

TIMEOUT = 900
# For programs that fill a device or repeat their work, perhaps on the debug kernel.
LONG_TIMEOUT = 4500


def start(
    program: str,
    net: Fabric,
    cases: str = "",
    *,
    ends: Sequence[tuple[Host, str]] = (),
    disruption: str = "",
    effort: int = 1,
    env: Mapping[str, str] | None = None,
) -> Process:
    """Start a program, or some of its cases. It gets two `ends`: by default a and b.

    Cases named as !NAME are left out, and then all others run.
    `disruption` is the shell command for disrupt(), and `effort` the factor for scaled().
    """
    ends = ends or [(host, net.address(host)) for host in net.hosts]
    ports = [word for host, address in ends for word in (host.device, address)]
    env = {"ROBUST_EFFORT": os.environ.get("ROBUST_EFFORT") or str(effort), **(env or {})}
    cases = os.environ.get("SELFTEST_C_CASES", cases)
    return Process([program, "-x", disruption, *ports, *cases.split()], env)


def finish(program: Process, timeout: float = TIMEOUT) -> None:
    """Wait for a program, and show its results as a nested test's. A skip there is one here."""
    with program:
        try:
            program.wait(timeout, check=False)
        finally:
            ktap.log(program.output)
    assert program.status == 0, f"exit status {program.status}"
    if skipped := re.findall(r"^ok \d+ (\w+) # SKIP", program.stdout, re.MULTILINE):
        raise ktap.Skip(" ".join(skipped))


def run(program: str, net: Fabric, cases: str = "", timeout: float = TIMEOUT, **more: Any) -> None:
    """Start a program and finish it."""
    finish(start(program, net, cases, **more), timeout)


@contextmanager
def traffic(net: Fabric, *cases: str) -> Iterator[list[Process]]:
    """Keep cases of robust_traffic going during the block. They must then end well."""
    with ExitStack() as stack:
        programs = [stack.enter_context(start("robust_traffic", net, case)) for case in cases]
        for program in programs:
            program.wait_output("# running", process.TIMEOUT)
        yield programs
        for program in programs:
            if program.status is None:
                os.killpg(program.popen.pid, signal.SIGTERM)
        for program in programs:
            finish(program)


def resources() -> str:
    """How many objects of each kind every device has."""
    return process.run("rdma resource show")


def await_resources(before: str, timeout: float = 30) -> None:
    """Wait until the devices have the objects that they had `before`."""
    process.wait_for(lambda: resources() == before, "resources to be freed", timeout)


@contextmanager
def quiet_log() -> Iterator[None]:
    """Require that the block makes the kernel log next to nothing."""
    before = process.run("dmesg").count("\n")
    yield
    added = process.run("dmesg").splitlines()[before:]
    assert len(added) < 10, "\n".join(added[:40])
