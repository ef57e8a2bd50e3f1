#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Scenarios in the lab: links and events do what they say, and the simulator agrees."""

import tempfile
from functools import cache
from pathlib import Path

from fabric.scenario import results
from fabric.scenario.commands import log_file
from lib import TREE, ktap
from lib.process import Process, run

SECONDS = 1200
FRAME = 4190
# What a link of 50 Mb/s carries of full packets' payloads.
FULL = 50 * 4096 / FRAME

HEAD = """
version = 1
duration = "600ms"
warm_up = "200ms"
interval = "50ms"
link = [{ name = "all", rate = "50Mb/s", delay = "250us", queue = "40 packets" }]
"""
LINKS = """
topology = { kind = "star", hosts = 3 }
workload = { kind = "stream", from = "host1", to = "host0", size = "64KiB" }

[[variant]]
name = "plain"

[[variant]]
name = "rxe"
workload.transport = "rxe"

[[variant]]
name = "cubic"
workload.transport = "cubic"

[[variant]]
name = "far"
link.all.delay = "10ms"
workload = { size = "64B", depth = 1 }

[[variant]]
name = "lossy"
link.all.loss = "2%"

[[variant]]
name = "policed"
link.all.policer = "20Mb/s"
link.all.burst = "32kB"

[[variant]]
name = "marking"
link.all.ecn = "4 packets"
workload = { from = "host1-2", transport = "rocev2" }

[[variant]]
name = "trimming"
link.all = { queue = "4 packets", trim = true }
workload.from = "host1-2"

[[variant]]
name = "slowed"
event = [{ at = "300ms", node = "host1", rate = "25Mb/s" }]

[[variant]]
name = "unplugged"
topology.planes = 2
event = [
    { at = "100ms", node = "host1", plane = 1, action = "down" },
    { at = "300ms", node = "host1", plane = 1, action = "restore" },
]

[[variant]]
name = "cut off"
duration = "6s"
event = [{ at = "100ms", node = "switch0", action = "fail" }]
"""
SPINES = """
topology = { kind = "leaf-spine", hosts = 2, leaves = 2, spines = 2 }
workload = { kind = "stream", from = "host0", to = "host1", transport = "cubic", qps = 16 }
event = [{ at = "0s", from = "leaf0", to = "spine0", loss = "100%" }]
sweep = { topology.balance = ["hash", "spray"] }
"""
COMMANDS = """
version = 1
duration = "60s"
topology = { kind = "star", hosts = 2 }

[[variant]]
name = "=1+1"
workload = [
    { kind = "command", on = "host1", run = "ibv_rc_pingpong -e -n 50 -d $LAB_DEVICE -g $LAB_GID" },
    { kind = "command", on = "host0", start = "1s", run = '''
        cat here; $LAB_SSH host1 hostname; ibv_rc_pingpong -e -n 50 -d $LAB_DEVICE -g $LAB_GID host1
    ''' },
]

[[variant]]
name = "failing"
workload = [{ kind = "command", on = "host0", run = "echo sorry; exit 3" }]
"""
MPI = """
version = 1
duration = "120s"
topology = { kind = "star", hosts = 2 }
link = { rate = "1Gb/s" }
workload = { kind = "command", on = "host0", run = "mpirun --host $LAB_HOSTS apps_collectives" }
"""

_work = tempfile.TemporaryDirectory()
WORK = Path(_work.name)


def experiment(scenario: Path, on: str, *options: str, status: int = 0) -> results.Runs:
    program = Process([TREE / "rust/sim/experiment", scenario, on, WORK / on, *options])
    program.wait(SECONDS, check=False)
    assert program.status == status, program.output
    assert (WORK / on / scenario.stem / "report.html").exists()
    return results.read(WORK / on / scenario.stem)


@cache
def typed(name: str, text: str, status: int = 0) -> results.Runs:
    (WORK / f"{name}.toml").write_text(text)
    return experiment(WORK / f"{name}.toml", "lab", status=status)


def link(variant: str) -> results.Run:
    return typed("links", HEAD + LINKS)[variant]


def near(value: float, wanted: float, tolerance: float = 0.05) -> bool:
    ktap.log(f"{value:.4g}, against {wanted:.4g}")
    return abs(value - wanted) <= tolerance * wanted


def test_each_transport_gets_the_rate():
    for variant in ("plain", "rxe", "cubic"):
        assert near(link(variant).mbps, FULL) and not link(variant).summary["error"]
    assert link("plain").column("flows", "window_packets") and link("cubic").column(
        "flows", "rtt_s"
    )


def test_a_write_takes_the_delay_of_four_links():
    assert near(link("far").column("completions", "time_s")[-1], 0.04, 0.01)


def test_loss_is_counted_and_repaired():
    drops = sum(link("lossy").column("queues", "drops", to="host0"))
    packets = sum(link("lossy").column("goodput", "bytes")) / 4096
    assert near(drops / packets, 0.02, 0.6)
    assert sum(link("lossy").column("counters", "count", counter="retransmits")) >= drops


def test_a_policer_bounds_the_rate():
    assert 10 < link("policed").mbps < 21


def test_a_queue_marks():
    assert sum(link("marking").column("queues", "marks", to="host0"))
    assert link("marking").rows("counters", counter="rp_cnp_handled")


def test_a_queue_trims_instead_of_dropping():
    trimming = link("trimming")
    assert sum(trimming.column("queues", "trims", to="host0"))
    assert not sum(trimming.column("queues", "drops")) and trimming.mbps > FULL / 2


def test_a_link_slows_down():
    assert near(link("slowed").mbps_between(0.1, 0.3), FULL)
    assert near(link("slowed").mbps_between(0.4, 0.6), FULL / 2, 0.2)


def test_a_plane_goes_and_returns():
    assert near(link("unplugged").mbps_between(0.15, 0.3), FULL, 0.1)
    assert near(link("unplugged").mbps_between(0.45, 0.6), 2 * FULL, 0.1)


def test_a_queue_pair_that_gives_up_is_a_result():
    ktap.expect(link("cut off").summary["error"], "1 of 1 connections failed", "retry")


def test_switches_hash_or_spray():
    """Some hashed flows meet the dead link, and the rest fill the path. All sprayed ones do."""
    runs = typed("spines", HEAD + SPINES)
    assert sum(runs["balance=hash"].column("queues", "drops", to="spine0"))
    assert runs["balance=hash"].mbps > FULL / 2 > 2 * runs["balance=spray"].mbps


def test_commands():
    (WORK / "here").write_text("beside the scenario\n")
    runs = typed("commands", COMMANDS, status=1)
    passing, failing = runs["=1+1"], runs["failing"]
    output = log_file(passing.directory, 0, 1).read_text()
    ktap.expect(output, "beside the scenario\nhost1\n", "50 iters")
    assert not passing.summary["error"] and float(passing.summary["duration_s"]) < 60
    assert near(sum(passing.column("goodput", "bytes")), 2 * 50 * 4096)
    assert ",'=1+1," in (passing.directory / "runs.csv").read_text()
    assert "status 3" in failing.summary["error"]
    assert log_file(failing.directory, 1, 0).read_text() == "sorry\n"


def test_mpirun_crosses_the_fabric():
    (one,) = typed("mpi", MPI).values()
    assert log_file(one.directory, 0, 0).read_text().count("of 2 checked its results") == 2
    assert sum(one.column("goodput", "bytes")) > 1 << 20


def test_a_loaded_algorithm_governs():
    run(["make", "-s", "-C", TREE / "examples/cc", f"O={WORK}"])
    text = HEAD.replace("250us", "2500us") + LINKS.partition("[[variant]]")[0]
    (one,) = typed("fixed", f'bpf = "fixed.bpf.o"\n{text}').values()
    # Four packets in a round trip, which includes the time to send one over two links.
    assert near(one.mbps, 4 * 4096 * 8 / (10_000 + 2 * FRAME * 8 / 50), 0.15)


@ktap.mark("host-long", "spine_failure", name="spine-failure")
@ktap.mark("host-long", "plane_failure", name="plane-failure")
@ktap.mark("host-long", "requests", name="requests")
def test_the_simulator_agrees(name):
    """Where the paths that flows happen to take decide the result, it varies with the seed."""
    scenario = TREE / f"examples/scenarios/{name}.toml"
    simulated = [experiment(scenario, "sim", f"--set=seed={seed}") for seed in range(1, 9)]
    for variant, real in experiment(scenario, "lab").items():
        goodputs = [runs[variant].mbps for runs in simulated]
        ktap.log(f"{variant}: {real.mbps:.1f}, against {min(goodputs):.1f} to {max(goodputs):.1f}")
        assert 0.9 * min(goodputs) <= real.mbps <= 1.1 * max(goodputs)


ktap.main(tier="host-long")
