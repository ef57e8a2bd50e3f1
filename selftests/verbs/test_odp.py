#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""On-demand paging, in both protocols."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from apps.programs import LOSSY, Pair, perftest, pingpong
from lib import fabric, harness, ktap, process
from lib.traffic import over

CGROUPS = Path("/sys/fs/cgroup")
HOSTILE = fabric.Faults(loss=2, duplicate=2, reorder=10, delay_ms=0.5)
# These need a link that loses nothing, or a cgroup or a disk.
UNRELIABLE = "ud_sends ud_receives uc_sends uc_receives"
ON_DISK = "writes_reach_a_file faults_have_the_rights_of_the_program"
APART = f"{UNRELIABLE} {ON_DISK} page_table_is_charged_and_freed secret_memory_is_refused"


def _without(cases: str) -> str:
    return " ".join(f"!{case}" for case in cases.split())


@contextmanager
def _disk() -> Iterator[str]:
    """A block device of 16 MiB."""
    process.run("modprobe loop")
    with tempfile.NamedTemporaryFile() as image:
        image.truncate(16 << 20)
        device = process.run(f"losetup --find --show {image.name}").strip()
        try:
            yield device
        finally:
            process.run(f"losetup --detach {device}")


@contextmanager
def _swap() -> Iterator[None]:
    with _disk() as device:
        process.run(f"mkswap {device}")
        process.run(f"swapon {device}")
        try:
            yield
        finally:
            process.run(f"swapoff {device}")


@ktap.mark("quick", "metaroce", driver="metaroce", faults=None)
@ktap.mark("long", "metaroce_hostile", driver="metaroce", faults=HOSTILE)
@ktap.mark("long", "rocev2", driver="rocev2", faults=None)
@ktap.mark("long", "rocev2_hostile", driver="rocev2", faults=HOSTILE)
def test_reliable(driver: str, faults: fabric.Faults | None) -> None:
    with over(faults, driver=driver) as net:
        harness.run(
            "verbs_odp", net, _without(APART if driver == "metaroce" else f"{APART} direct_verbs")
        )


@ktap.mark("long", "metaroce", driver="metaroce")
@ktap.mark("long", "rocev2", driver="rocev2")
def test_unreliable(driver: str) -> None:
    with fabric.direct(driver) as net:
        harness.run("verbs_odp", net, UNRELIABLE)


@ktap.mark("quick", "brief", driver="metaroce", faults=None, effort=1)
@ktap.mark("long", "metaroce", driver="metaroce", faults=None, effort=10)
@ktap.mark("long", "metaroce_hostile", driver="metaroce", faults=HOSTILE, effort=1)
@ktap.mark("long", "rocev2", driver="rocev2", faults=None, effort=10)
@ktap.mark("long", "rocev2_hostile", driver="rocev2", faults=HOSTILE, effort=1)
def test_races(driver: str, faults: fabric.Faults | None, effort: int) -> None:
    with over(faults, driver=driver) as net, _swap():
        before = harness.resources()
        harness.run("verbs_odp_races", net, "!device_removal", effort=effort)
        harness.await_resources(before)


@ktap.mark("long")
@ktap.mark("debug", "debug_kernel")
def test_device_removal() -> None:
    with fabric.direct() as net:
        delete = f"timeout 60 rdma link delete {net.b.device}"
        harness.run("verbs_odp_races", net, "device_removal", disruption=delete)


@ktap.mark("quick", "metaroce", driver="metaroce")
@ktap.mark("long", "rocev2", driver="rocev2")
def test_stalled(driver: str) -> None:
    with fabric.direct(driver) as net:
        delete = f"timeout 60 rdma link delete {net.b.device}"
        harness.run("verbs_odp_stalled", net, "!removal_does_not_wait")
        harness.run("verbs_odp_stalled", net, "removal_does_not_wait", disruption=delete)


@ktap.mark("long")
def test_secret_memory() -> None:
    with fabric.direct() as net:
        harness.run("verbs_odp", net, "secret_memory_is_refused")


@ktap.mark("long")
def test_file() -> None:
    with fabric.direct() as net, _disk() as device, ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        process.run(f"mkfs.ext4 -q -m 50 {device}")
        process.run(f"mount {device} {directory}")
        stack.callback(process.run, f"umount {directory}")
        harness.run("verbs_odp", net, ON_DISK, env={"ODP_DIRECTORY": directory})


@ktap.mark("long")
def test_accounting() -> None:
    group = CGROUPS / f"odp{os.getpid()}"
    (CGROUPS / "cgroup.subtree_control").write_text("+memory")
    group.mkdir()
    try:
        with fabric.direct() as net:
            env = {"ODP_CGROUP": str(group)}
            harness.run("verbs_odp", net, "page_table_is_charged_and_freed", env=env)
    finally:
        group.rmdir()


def _perftest(test: str) -> Pair:
    pair = perftest(test, rdma_cm=False)
    return Pair(f"{pair.server} --odp", None, pair.payload, pair.result)


PROGRAMS = {
    "ibv_rc_pingpong": pingpong("rc", "-o"),
    "ibv_rc_pingpong_prefetch": pingpong("rc", "-o -P"),
    "ibv_srq_pingpong": pingpong("srq", "-o"),
    **{f"ib_{verb}_bw": _perftest(f"{verb}_bw") for verb in ("write", "read", "send", "atomic")},
}


def _pinned_at_rxe(program: Pair, net: fabric.Fabric) -> Pair:
    """rxe in Linux 7.2 misplaces data within an on-demand page, which the pingpongs notice."""
    pinned = program.server.replace(" -o", "").replace(" -P", "")
    client, server = (pinned if host.driver == "rxe" else program.server for host in net.hosts)
    return replace(program, server=server, client=f"{client} {{peer}}")


def run_program(program: Pair, driver: str, faults: fabric.Faults | None) -> None:
    with over(faults, driver=driver) as net:
        _pinned_at_rxe(program, net)(net)
        ours = [host for host in net.hosts if host.driver != "rxe"]
        counts = [int((host.sysfs / "hw_counters/page_faults").read_text()) for host in ours]
        assert any(counts) != ("-P" in program.server.split()), counts


ktap.main(
    ktap.Case(f"{name}/{link}", partial(run_program, program, driver, faults), "long")
    for name, program in PROGRAMS.items()
    for link, driver, faults in (
        ("metaroce", "metaroce", None),
        ("metaroce_lossy", "metaroce", LOSSY),
        ("rocev2", "rocev2", None),
        ("from_rxe", "rxe+rocev2", None),
        ("to_rxe", "rocev2+rxe", None),
    )
)
