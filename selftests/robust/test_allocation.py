#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Allocations that fail: one at a time in the verbs, and at random under traffic."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lib import fabric, harness, ktap, process
from lib.process import Process, wait_for
from lib.traffic import counting

DEBUGFS = Path("/sys/kernel/debug")


def module_text() -> tuple[int, int]:
    """Bounds on the addresses of the module's code."""
    symbols = (line.split() for line in Path("/proc/kallsyms").read_text().splitlines())
    own = [int(s[0], 16) for s in symbols if s[-1] == "[metaroce]" and s[1] in "tT"]
    return min(own), max(own) + 4096


@contextmanager
def injecting(depth: int, percent: int = 0) -> Iterator[None]:
    """Let those allocations fail that have the module within `depth` frames of their stack."""
    if not (DEBUGFS / "failslab").exists():
        raise ktap.Skip("the kernel has no fault injection")
    start, end = module_text()
    settings = {"verbose": 0, "times": -1, "ignore-gfp-wait": "N", "stacktrace-depth": depth}
    settings |= {"require-start": hex(start), "require-end": hex(end), "probability": percent}
    injectors = [DEBUGFS / "failslab", DEBUGFS / "fail_page_alloc"]
    (DEBUGFS / "fail_page_alloc/min-order").write_text("0")
    (DEBUGFS / "fail_page_alloc/ignore-gfp-highmem").write_text("N")
    for injector, (name, value) in itertools.product(injectors, settings.items()):
        (injector / name).write_text(str(value))
    try:
        yield
    finally:
        for injector in injectors:
            (injector / "probability").write_text("0")


@ktap.mark("debug", "metaroce", driver="metaroce")
@ktap.mark("debug", "rocev2", driver="rocev2", cases="!tags")
def test_verbs(driver: str, cases: str = "") -> None:
    """Only MetaRoCE has tags."""
    with fabric.direct(driver) as net, injecting(depth=32):
        harness.run("robust_allocation", net, cases, harness.LONG_TIMEOUT)


def each_failure(command: str, netns: str | None = None) -> Iterator[bool]:
    """Run a command with each allocation failing in turn, and yield whether it worked.

    A failure may be harmless, so this ends only after several successes in a row.
    """
    prefix = ["nsenter", f"--net=/run/netns/{netns}"] if netns else []
    successes = 0
    for nth in itertools.count(1):
        run = Process([*prefix, "sh", "-c", f"echo {nth} >/proc/self/fail-nth; exec {command}"])
        run.wait(check=False)
        successes = 0 if run.status else successes + 1
        yield not run.status
        if successes == 4:
            ktap.log(f"{nth - successes} failures: {command}")
            assert nth > successes
            return


def test_adding_a_device() -> None:
    with fabric.direct(driver=None) as net:
        add = f"rdma link add {net.a.device} type metaroce netdev eth0"
        with injecting(depth=8):
            for worked in each_failure(add, net.a.netns):
                if worked:
                    process.run(f"rdma link delete {net.a.device}")
                net.a.await_removal()
        for host in net.hosts:
            host.add_device()
        with harness.traffic(net, "small_packets"):
            pass


def test_traffic() -> None:
    cases = ("small_packets", "large_packets_to_a_shared_queue", "long_lists")
    with (
        fabric.routed(fabric.Faults(loss=1, reorder=10)) as net,
        counting(*net.hosts) as moved,
        harness.traffic(net, *cases),
        injecting(depth=10, percent=10),
    ):
        # A running connection seldom allocates on receiving: a slow host sees two drops a minute.
        wait_for(lambda: all(h.counters()["drop_no_memory"] > 10 for h in net.hosts), "drops", 900)
    assert all(counters["tx_no_memory"] for counters in moved)


def test_rocev2_traffic() -> None:
    """Over a bare veth pair every buffer is used again, and nothing is allocated."""
    with (
        fabric.routed(fabric.Faults(loss=1), "rocev2") as net,
        harness.traffic(net, "small_packets", "long_lists"),
        injecting(depth=10, percent=10),
    ):
        wait_for(lambda: all(h.counters()["tx_no_memory"] > 2 for h in net.hosts), "drops", 900)


ktap.main(tier="debug")
