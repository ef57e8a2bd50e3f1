# SPDX-License-Identifier: GPL-2.0
"""Compares the figures of fabric.measure with the goals, and draws them."""

import argparse
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .measure import CONNECTIONS, ECMP_MBIT, LINK_MBIT, LOSSES, PLANE_MBIT, PLANES, Figures

Results = dict[str, Figures]

LABELS = {"metaroce": "metaroce", "bbr": "TCP BBR", "cubic": "TCP CUBIC", "rxe": "rxe"}


@dataclass(frozen=True)
class Goal:
    """A bound on the quotient of a measured value and a base. Both name a figure."""

    title: str
    value: tuple[str, str]
    base: tuple[str, str] | float
    bound: float
    unit: str = "%"
    at_most: bool = False

    def row(self, results: Results) -> str:
        """The line of the table. Raises KeyError if a measurement was left out."""
        base = results[self.base[0]][self.base[1]] if isinstance(self.base, tuple) else self.base
        figure = results[self.value[0]][self.value[1]] / base * (100 if self.unit == "%" else 1)
        met = figure <= self.bound if self.at_most else figure >= self.bound
        goal = f"{'<=' if self.at_most else '>='} {self.bound:g}"
        return f"{self.title:58}{figure:7.1f} {self.unit:5}{goal:8}{'met' if met else 'MISSED'}"


def goals() -> Iterator[Goal]:
    """What the default settings are to reach."""
    for rtt, percent, bound in ((1, 1, 97), (1, 10, 90), (20, 1, 90)):
        path = f"loss/metaroce/{rtt}ms"
        title = f"{percent}% loss, {rtt} ms: of loss-free goodput"
        yield Goal(title, (f"{path}/{percent}", "mbit"), (f"{path}/0", "mbit"), bound)
    for count in PLANES[1:]:
        total = count * PLANE_MBIT
        yield Goal(f"{count} planes: of their sum", (f"planes/{count}", "mbit"), total, 92)
        for kind in ("silent", "carrier"):
            name, title = f"outage/{count}/{kind}", f"{count} planes, {kind} failure:"
            yield Goal(f"{title} longest gap", (name, "gap_ms"), 1, 50, "ms", at_most=True)
            yield Goal(f"{title} of what remains", (name, "during_mbit"), total - PLANE_MBIT, 90)
            yield Goal(f"{title} of their sum, 1 s after healing", (name, "after_mbit"), total, 92)
    yield Goal("unequal ECMP paths: of their sum", ("ecmp/metaroce", "mbit"), sum(ECMP_MBIT), 85)
    few, many = (f"connections/{qps}" for qps in CONNECTIONS)
    for key, what in (("ms_per_qp", "time"), ("idle_kib", "memory")):
        title = f"{CONNECTIONS[1]} QPs: {what} for each, of that with {CONNECTIONS[0]}"
        yield Goal(title, (many, key), (few, key), 100, at_most=True)
    yield Goal("an idle QP, beside its rings", (many, "idle_kib"), 1, 16, "KiB", at_most=True)
    yield Goal("Swift: of the link", ("delay/swift", "mbit"), LINK_MBIT, 90)
    yield Goal("Swift: loaded round trip", ("delay/swift", "rtt_ms"), 1, 5, "ms", at_most=True)


def plot_loss(figure: Figure, results: Results) -> None:
    """Goodput against loss."""
    axes = figure.subplots()
    for (transport, label), marker in zip(LABELS.items(), "os^D", strict=True):
        path = f"loss/{transport}/1ms"
        percents = [0, *(percent for percent in LOSSES[1][1:] if f"{path}/{percent}" in results)]
        goodputs = [results[f"{path}/{percent}"]["mbit"] for percent in percents]
        axes.plot(percents, goodputs, marker=marker, label=label)
    axes.set(title=f"{LINK_MBIT} Mb/s, 1 ms round trip", xticks=LOSSES[1], ylim=(0, None))
    axes.set(xlabel="Packets lost each way (%)", ylabel="Goodput (Mb/s)")
    axes.legend()


def plot_planes(figure: Figure, results: Results) -> None:
    """Goodput against the number of planes."""
    axes = figure.subplots()
    goodputs = [results[f"planes/{count}"]["mbit"] for count in PLANES]
    axes.plot(PLANES, goodputs, marker="o", label="metaroce")
    axes.plot(PLANES, [count * PLANE_MBIT for count in PLANES], "k:", label="line rate")
    axes.set(title="One queue pair", xticks=PLANES, ylim=(0, None))
    axes.set(xlabel=f"Planes of {PLANE_MBIT} Mb/s", ylabel="Goodput (Mb/s)")
    axes.legend()


PLOTS: dict[str, Callable[[Figure, Results], None]] = {
    "goodput-loss.svg": plot_loss,
    "goodput-planes.svg": plot_planes,
}


def main() -> None:
    """Report all that the results suffice for."""
    parser = argparse.ArgumentParser(prog="python3 -m fabric.report", description=__doc__)
    parser.add_argument("directory", type=Path, help="where the plots go")
    parser.add_argument("results", type=Path, nargs="+", help="files that fabric.measure wrote")
    arguments = parser.parse_args()
    results: Results = {}
    for file in arguments.results:
        results |= json.loads(file.read_text())

    print()
    for goal in goals():
        with suppress(KeyError):
            print(goal.row(results))

    # The same figures then give the same small file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "metaroce"})
    for name, plot in PLOTS.items():
        figure = Figure(figsize=(6.4, 3.6), layout="constrained")
        with suppress(KeyError):
            plot(figure, results)
            figure.savefig(arguments.directory / name, metadata={"Date": None, "Creator": None})
            print(f"drew {arguments.directory / name}")


if __name__ == "__main__":
    main()
