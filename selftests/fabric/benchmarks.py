# SPDX-License-Identifier: GPL-2.0
"""Runs the scenarios of `make resilience` or `make sharing`, and compares them with their goals."""

import argparse
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from lib import TREE

from .goals import RESILIENCE, SHARING, Benchmark
from .scenario import results
from .scenario.results import Runs

SETS = {"resilience": RESILIENCE, "sharing": SHARING}
PEERS = {"bbr": "TCP BBR", "cubic": "TCP CUBIC", "rxe": "rxe"}
LOSSES = (0, 1, 5, 10)


def scenario(benchmark: Benchmark) -> Path:
    """Its file."""
    return TREE / f"examples/scenarios/lab/{benchmark.scenario}.toml"


def variants(benchmark: Benchmark) -> list[str]:
    """The names of its variants, or one empty name if it has none."""
    described = tomllib.loads(scenario(benchmark).read_text()).get("variant", [{"name": ""}])
    return list(benchmark.variants) or [variant["name"] for variant in described]


def selects(name: str, benchmark: Benchmark, variant: str) -> bool:
    """Whether a name from the command line, BENCHMARK or BENCHMARK/VARIANT, means a variant."""
    return f"{benchmark.name}/{variant}/".startswith(f"{name}/")


def experiment(benchmark: Benchmark, chosen: list[str], directory: Path) -> Runs | None:
    """Run some variants in the lab. Returns nothing if that fails."""
    print(f"\n== {benchmark.name}: {scenario(benchmark).relative_to(TREE)}", flush=True)
    command = [str(TREE / "rust/sim/experiment"), str(scenario(benchmark)), "lab", str(directory)]
    command += [f"--variant={variant}" for variant in chosen if variant]
    if subprocess.call(command, env=os.environ | {"CPUS": str(benchmark.cpus or "")}):
        return None
    return results.read(directory / benchmark.scenario)


def plot_loss(runs: Runs, file: Path) -> None:
    """Draw the manual's plot of goodput against loss."""
    # The same figures then give the same small file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "metaroce"})
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for (variant, label), marker in zip(
        ({"metaroce": "metaroce"} | PEERS).items(), "os^D", strict=True
    ):
        if f"{variant} 0%" in runs:
            goodputs = [runs[f"{variant} {loss}%"].mbps for loss in LOSSES]
            axes.plot(LOSSES, goodputs, marker=marker, label=label)
    axes.set(title="200 Mb/s, 1 ms round trip", xticks=LOSSES, ylim=(0, None))
    axes.set(xlabel="Packets lost each way (%)", ylabel="Goodput (Mb/s)")
    axes.legend()
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def main() -> None:
    """A missed goal is shown. Only a scenario that cannot run is a failure."""
    parser = argparse.ArgumentParser(prog="python3 -m fabric.benchmarks", description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("directory", type=Path, help="where the reports go")
    parser.add_argument("names", nargs="*", help="only these, each BENCHMARK or BENCHMARK/VARIANT")
    parser.add_argument("--alone", action="store_true", help="leave out rxe and TCP")
    arguments = parser.parse_intermixed_args()
    benchmarks = SETS[arguments.set]
    known = [(benchmark, variant) for benchmark in benchmarks for variant in variants(benchmark)]
    for name in arguments.names:
        if not any(selects(name, *pair) for pair in known):
            names = dict.fromkeys(f"{b.name}/{variant}".rstrip("/") for b, variant in known)
            parser.error(f"there is no {name}, but: {' '.join(names)}")

    lines, failed = [], []
    for benchmark in benchmarks:
        chosen = [
            variant
            for variant in variants(benchmark)
            if any(
                selects(name, benchmark, variant) for name in arguments.names or [benchmark.name]
            )
            if not (arguments.alone and variant.rpartition("/")[2] in PEERS)
        ]
        if not chosen:
            continue
        if not (runs := experiment(benchmark, chosen, arguments.directory)):
            failed.append(benchmark.scenario)
            continue
        is_whole = chosen == variants(benchmark)
        goals = (goal for goal in benchmark.goals if is_whole or runs.keys() >= {*goal.runs})
        lines += [f"{benchmark.scenario:17}{goal.line(runs)}" for goal in goals]
        if benchmark.scenario == "random-loss":
            plot_loss(runs, arguments.directory / "goodput-loss.svg")
    print("", *lines, sep="\n")
    if failed:
        sys.exit(f"failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
