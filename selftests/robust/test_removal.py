#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Things that are taken away under traffic, while programs hold the device."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lib import fabric, harness, ktap, process
from lib.fabric import Fabric
from lib.process import Process, wait_for

GOAL = 5
# Tells a slow machine from a removal that waits for the programs, which all run for longer.
PATIENCE = 60
# An emulated debug kernel misses the goal: Documentation/security.rst has its times.
ON_DEBUG_KERNEL = PATIENCE if "QEMU TCG" in Path("/proc/cpuinfo").read_text() else GOAL


def timed(test: ktap.Test) -> ktap.Test:
    """The marks that every removal has."""
    ktap.mark("debug", "debug_kernel", seconds=ON_DEBUG_KERNEL)(test)
    return ktap.mark("long", "goal", seconds=GOAL)(test)


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Require that the block takes no longer."""
    start = time.monotonic()
    yield
    taken = time.monotonic() - start
    ktap.log(f"took {taken:.2f} s of the {seconds} allowed")
    assert taken < seconds


def _remove_device(command: str, seconds: float, driver: str = "metaroce") -> None:
    with fabric.direct(driver) as net, harness.traffic(net, "holder") as (holder,):
        holder.wait_output("# moving")
        with within(seconds):
            process.run(command.format(a=net.a))
            net.a.await_removal(PATIENCE)
        holder.wait_output("# failed")


@ktap.mark("quick", seconds=PATIENCE)
@timed
def test_rdma_link_delete(seconds: float) -> None:
    _remove_device("rdma link delete {a.device}", seconds)


@timed
def test_rocev2_link_delete(seconds: float) -> None:
    _remove_device("rdma link delete {a.device}", seconds, "rocev2")


@timed
def test_auto_netns_delete(seconds: float) -> None:
    _remove_device("ip netns delete {a.netns}", seconds, "auto")


@timed
def test_ip_link_delete(seconds: float) -> None:
    _remove_device("ip -n {a.netns} link delete eth0", seconds)


@ktap.mark("quick", seconds=PATIENCE)
@timed
def test_netns_delete(seconds: float) -> None:
    _remove_device("ip netns delete {a.netns}", seconds)


@ktap.mark("quick", seconds=PATIENCE)
@timed
def test_unloading(seconds: float) -> None:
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


@timed
def test_mtu_changes(seconds: float) -> None:
    """A connection outlasts an MTU that still fits it, and fails under one that does not."""
    with fabric.direct() as net, harness.traffic(net, "holder") as (holder,):
        _change(net, seconds, "link set eth0 mtu 1500")
        _moves_again(holder)
        _change(net, seconds, "link set eth0 mtu 600")
        holder.wait_output("# failed")


@timed
def test_address_changes(seconds: float) -> None:
    """A connection outlasts changes to other addresses, and fails without its own."""
    with fabric.direct() as net, harness.traffic(net, "holder") as (holder,):
        _change(net, seconds, *(f"address {do} 10.9.0.1/24 dev eth0" for do in ("add", "delete")))
        _moves_again(holder)
        _change(net, seconds, "address flush dev eth0")
        holder.wait_output("# failed")


@ktap.mark("quick", seconds=PATIENCE)
@timed
def test_sigkill(seconds: float) -> None:
    """The kernel destroys what a killed program leaves."""
    with fabric.direct() as net:
        before = harness.resources()
        with harness.start("robust_traffic", net, "holder") as holder:
            holder.wait_output("# moving")
            with within(seconds):
                holder.kill()
                harness.await_resources(before, PATIENCE)


@timed
def test_under_perftest(seconds: float) -> None:
    """The case in which rxe's removal waits for the programs to exit."""
    with fabric.direct() as net, net.pair("ib_write_bw -d {dev} -x {gid} -D 100") as programs:
        wait_for(lambda: net.b.counters()["rx_bytes"] > 1 << 20, "traffic")
        assert all(program.status is None for program in programs)
        with within(seconds):
            process.run(f"ip -n {net.b.netns} link delete eth0")
            for host in net.hosts:
                host.await_removal(PATIENCE)


ktap.main()
