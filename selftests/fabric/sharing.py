# SPDX-License-Identifier: GPL-2.0
"""Measures how metaroce shares a host and a path, beside rxe or TCP, and compares with targets."""

import argparse
import operator
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from lib.process import CommandError

from . import neighbours
from .measure import Figures

RELATIONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}
LINE = "{:19}{:30}{:>9}{:>17}{:>18}  {:26}{}"


@dataclass(frozen=True)
class Row:
    """A measurement. Each target is "FIGURE RELATION BOUND", and the table shows the first."""

    name: str
    title: str
    measure: Callable[[str], Figures]
    peer: str | None
    targets: tuple[str, ...]
    cpus: int = 1

    def met(self, figures: Figures) -> bool:
        """Whether the figures reach every target."""
        return all(
            RELATIONS[relation](figures[name], float(bound))
            for name, relation, bound in map(str.split, self.targets)
        )

    def line(self, ours: Figures, theirs: Figures) -> str:
        """The line of the table. A measurement that failed has no figures."""

        def cell(figures: Figures, name: str) -> str:
            return f"{figures[name]:.2f}" if name in figures else "-"

        shown, _, bound = self.targets[0].partition(" ")
        return LINE.format(
            self.name,
            self.title,
            cell(ours, shown),
            f"{self.peer} {cell(theirs, shown)}" if self.peer else "-",
            f"{cell(ours, 'dropped')} ({cell(theirs, 'dropped')})",
            ", ".join([bound, *self.targets[1:]]),
            ("met" if self.met(ours) else "MISSED") if ours else "FAILED",
        )


FEW_DROPS = "dropped <= 5"
ROWS = (
    Row("sends", "data packets for a message", neighbours.sends, "rxe", ("packets <= 1.5",)),
    Row("dark", "worst write, ms", neighbours.dark_host, "rxe", ("worst_ms < 50",)),
    Row("slow", "to the other host, Mb/s", neighbours.slow_host, "rxe", ("mbit >= 85",)),
    Row("small", "writes, 480 QPs over 48", neighbours.small_writes, "rxe", ("ratio >= 7",)),
    *(
        Row(
            f"cubic/{flows}",
            "the lesser side's share, %",
            partial(neighbours.beside_cubic, flows=flows),
            "cubic",
            ("lesser_share >= 25", FEW_DROPS),
        )
        for flows in (1, 8)
    ),
    Row("policer", "goodput, Mb/s", neighbours.policer, "cubic", ("mbit >= 42", FEW_DROPS)),
    Row("incast", "link busy, %", neighbours.incast, "cubic", ("busy >= 90", FEW_DROPS)),
    Row("far", "goodput, Mb/s", neighbours.far, "rxe", ("mbit >= 6",)),
    Row("qdisc", "resent, %", neighbours.own_queue, "cubic", ("resent <= 1", "mbit >= 90")),
    Row("reorder", "LOSSY in 3 reports", neighbours.reordering, "cubic", ("lossy_reports < 1",)),
    Row("qps/4000", "goodput, Mb/s", neighbours.thousands, None, ("mbit >= 180", FEW_DROPS)),
    Row(
        "qps/40000", "goodput, Mb/s", neighbours.tens_of_thousands, None, ("mbit >= 180", FEW_DROPS)
    ),
    Row("xps", "resent, %", neighbours.xps, "cubic", ("resent <= 0.5",), cpus=2),
)


def attempt(row: Row, transport: str) -> Figures:
    """Make one measurement, and print its figures or why there are none."""
    try:
        figures = row.measure(transport)
    except (CommandError, TimeoutError) as error:
        print(f"{row.name} {transport}: failed: {str(error)[-500:]}", flush=True)
        return {}
    shown = (f"{name} {round(value, 2):g}" for name, value in figures.items() if value)
    print(f"{row.name} {transport}: {', '.join(shown)}", flush=True)
    return figures


def main() -> None:
    """Measure those of the chosen rows that are for this number of CPUs."""
    parser = argparse.ArgumentParser(prog="python3 -m fabric.sharing", description=__doc__)
    parser.add_argument("names", nargs="*", help="only these rows; cubic means cubic/1 and cubic/8")
    parser.add_argument("--alone", action="store_true", help="leave out rxe and TCP")
    arguments = parser.parse_args()
    names = set(arguments.names)
    known = {row: {row.name, row.name.partition("/")[0]} for row in ROWS}
    if names.difference(*known.values()):
        parser.error(f"the rows are: {' '.join(row.name for row in ROWS)}")
    chosen = [row for row in ROWS if not names or names & known[row]]

    lines, failed = [], []
    for row in chosen:
        if row.cpus != os.cpu_count():
            print(f"{row.name}: left for a machine with {row.cpus} CPU{'s' * (row.cpus > 1)}")
            continue
        ours = attempt(row, "metaroce")
        theirs = attempt(row, row.peer) if row.peer and not arguments.alone else {}
        lines.append(row.line(ours, theirs))
        failed += [] if ours else [row.name]
    heading = LINE.format("row", "figure", "metaroce", "peer", "dropped, % (peer)", "target", "")
    print("", heading.rstrip(), *lines, sep="\n")
    if failed:
        sys.exit(f"failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
