# SPDX-License-Identifier: GPL-2.0
"""metaroce against rxe, case by case, in one run."""

import itertools
import json
import platform
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from lib.process import CommandError

from .cases import Case, Link
from .testbed import Testbed

OURS, THEIRS = "metaroce", "rxe"

# By case and column, a figure for each repetition.
Samples = dict[tuple[str, str], list[float]]


@dataclass(frozen=True)
class Row:
    """The outcome of a case. The figures are medians, and `advantage` is over `versus`."""

    case: str
    title: str
    driver: str
    unit: str
    metaroce: float
    rxe: float | None
    advantage: float
    versus: str
    goal: float | None
    samples: dict[str, list[float]]


def outputs(
    bed: Testbed, cases: list[Case], repeat: int, scale: int
) -> Iterator[tuple[Case, str, str]]:
    """Run every case, and yield it with the table's column and the client's output.

    The drivers take turns, so that a slow spell of the host hits both.
    """
    groups: dict[tuple[Link, str], list[tuple[Case, str]]] = defaultdict(list)
    for case in cases:
        groups[case.link, case.driver].append((case, OURS))
        if not case.like:
            groups[case.link, THEIRS].append((case, THEIRS))
    for _, ((link, driver), group) in itertools.product(range(repeat), groups.items()):
        with bed.connect(driver, link) as run:
            for case, column in group:
                try:
                    yield case, column, run(case.command(scale))
                except CommandError as error:
                    # On two CPUs rxe can fail with many queue pairs, and no ratio depends on that.
                    if column == OURS or not case.versus:
                        raise
                    cause = str(error).partition("\n")[0]
                    print(f"{driver}, {case.title}: failed: {cause}", file=sys.stderr)


def serve(bed: Testbed, cases: list[Case], repeat: int, scale: int) -> None:
    """Be the other end of `measure`."""
    for _ in outputs(bed, cases, repeat, scale):
        pass


def measure(bed: Testbed, cases: list[Case], repeat: int, scale: int) -> Samples:
    """Collect the figures, and show each as it comes."""
    samples: Samples = defaultdict(list)
    for case, column, output in outputs(bed, cases, repeat, scale):
        figure = case.run.figure(output)
        samples[case.name, column].append(figure)
        print(f"{column}, {case.name}: {figure:.4g} {case.run.metric}", file=sys.stderr)
    return samples


def summarise(cases: list[Case], samples: Samples) -> Iterator[Row]:
    """A row for each case."""
    for case in cases:
        figures = {OURS: samples[case.name, OURS], THEIRS: samples[case.like or case.name, THEIRS]}
        ours = median(figures[OURS])
        theirs = median(figures[THEIRS]) if figures[THEIRS] else None
        base = median(samples[case.versus, OURS] if case.versus else figures[THEIRS])
        yield Row(
            case=case.name,
            title=case.title,
            driver=case.driver,
            unit=case.run.metric,
            metaroce=ours,
            rxe=theirs,
            advantage=case.run.metric.advantage(ours, base),
            versus=f"own {case.versus}" if case.versus else THEIRS,
            goal=case.goal,
            samples=figures,
        )


def table(rows: list[Row], goals: bool) -> str:
    """The rows as text. The goals hold only on the counted clock."""
    lines = [f"{'':28}{OURS:>10}{THEIRS:>10}{'':6}{'advantage':>10}{'goal':>19}"]
    if not goals:
        lines = [lines[0].removesuffix("goal").rstrip()]
    for row in rows:
        theirs = "failed" if row.rxe is None else f"{row.rxe:.2f}"
        line = f"{row.title:28}{row.metaroce:10.2f}{theirs:>10} {row.unit:5}"
        line += f"{row.advantage:9.2f}x {row.versus:12}"
        if goals and row.goal:
            line += f"{row.goal:5g}x {'met' if row.advantage >= row.goal else 'MISSED'}"
        lines.append(line.rstrip())
    return "\n".join(lines)


def write_json(path: Path, bed: Testbed, counted: bool, rows: list[Row]) -> None:
    """Save the rows, with what they were measured on."""
    report = {
        "kernel": platform.release(),
        "clock": "counted" if counted else "wall",
        "link": bed.description,
        "rows": [asdict(row) for row in rows],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(report, indent=2) + "\n")
