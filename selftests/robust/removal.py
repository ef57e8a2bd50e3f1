# SPDX-License-Identifier: GPL-2.0
"""Things that are taken away under traffic, while programs hold the device."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from lib import fabric, ktap, process
from lib.fabric import Fabric
from lib.process import Process, wait_for
from verbs.suite import await_resources, resources

from . import memory, support

GOAL = 5
# Tells a slow machine from a removal that waits for the programs, which all run for longer.
PATIENCE = 60


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Require that the block takes no longer."""
    start = time.monotonic()
    yield
    taken = time.monotonic() - start
    ktap.log(f"took {taken:.2f} s of the {seconds} allowed")
    assert taken < seconds


def _remove_device(command: str, seconds: float) -> None:
    with fabric.direct() as net, support.traffic(net, "holder") as (holder,):
        holder.wait_output("# moving")
        with within(seconds):
            process.run(command.format(a=net.a))
            net.a.await_removal(PATIENCE)
        holder.wait_output("# failed")


def unloading(seconds: float) -> None:
    """Programs do not pin the module."""
    try:
        _remove_device("rmmod metaroce", seconds)
    finally:
        process.run("modprobe metaroce")


def _moves_again(holder: Process) -> None:
    seen = holder.stdout.count("moving")
    holder.wait_until(lambda: holder.stdout.count("moving") > seen + 2, "traffic to resume")


def _change(net: Fabric, seconds: float, *commands: str) -> None:
    with within(seconds):
        net.a.batch("ip", *commands)


def mtu_changes(seconds: float) -> None:
    """A connection outlasts an MTU that still fits it, and fails under one that does not."""
    with fabric.direct() as net, support.traffic(net, "holder") as (holder,):
        _change(net, seconds, "link set eth0 mtu 1500")
        _moves_again(holder)
        _change(net, seconds, "link set eth0 mtu 600")
        holder.wait_output("# failed")


def address_changes(seconds: float) -> None:
    """A connection outlasts changes to other addresses, and fails without its own."""
    with fabric.direct() as net, support.traffic(net, "holder") as (holder,):
        _change(net, seconds, *(f"address {do} 10.9.0.1/24 dev eth0" for do in ("add", "delete")))
        _moves_again(holder)
        _change(net, seconds, "address flush dev eth0")
        holder.wait_output("# failed")


def sigkill(seconds: float) -> None:
    """The kernel destroys what a killed program leaves."""
    with fabric.direct() as net:
        before = resources()
        with support.start("traffic", net, "holder") as holder:
            holder.wait_output("# moving")
            with within(seconds):
                holder.kill()
                await_resources(before, PATIENCE)


def under_perftest(seconds: float) -> None:
    """The case in which rxe's removal waits for the programs to exit."""
    with fabric.direct() as net, net.pair("ib_write_bw -d {dev} -x {gid} -D 100") as programs:
        wait_for(lambda: net.b.counters()["rx_bytes"] > support.MIB, "traffic")
        assert all(program.status is None for program in programs)
        with within(seconds):
            process.run(f"ip -n {net.b.netns} link delete eth0")
            for host in net.hosts:
                host.await_removal(PATIENCE)


def reloading(rounds: int) -> None:
    """Load the module, move data through it and unload it, over and over."""
    with fabric.direct(driver=None) as net:

        def cycle() -> None:
            # The first `rdma link add` loads it.
            for host in net.hosts:
                host.add_device()
            with support.start("traffic", net, "holder") as holder:
                holder.wait_output("# moving")
                process.run("rmmod metaroce")
            assert not Path("/sys/module/metaroce").exists()

        cycle()
        with memory.flat():
            for done in range(1, rounds + 1):
                cycle()
                if done % 10 == 0:
                    ktap.log(f"{done} of {rounds} rounds")
    process.run("modprobe metaroce")


def cases(seconds: float, *names: str) -> list[ktap.Case]:
    """The named removals, or all. Each must finish within `seconds`."""
    tests: dict[str, Callable[[float], None]] = {
        "rdma_link_delete": partial(_remove_device, "rdma link delete {a.device}"),
        "ip_link_delete": partial(_remove_device, "ip -n {a.netns} link delete eth0"),
        "netns_delete": partial(_remove_device, "ip netns delete {a.netns}"),
    }
    for test in (unloading, mtu_changes, address_changes, sigkill, under_perftest):
        tests[test.__name__] = test
    return [(f"removal/{name}", partial(tests[name], seconds)) for name in names or tests]
