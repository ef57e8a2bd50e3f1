# SPDX-License-Identifier: GPL-2.0
"""Reads an experiment's CSV files, from either back end, for benchmarks and tests."""

import csv
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path


def _rows(directory: Path, table: str) -> list[dict[str, str]]:
    with (directory / f"{table}.csv").open(newline="") as file:
        rows = csv.DictReader(file)
        return [{name: cell.removeprefix("'") for name, cell in row.items()} for row in rows]


@dataclass(frozen=True)
class Run:
    """One variant at one swept value. Times are in seconds."""

    directory: Path
    summary: dict[str, str]

    @property
    def mbps(self) -> float:
        """The goodput after the warm-up."""
        return float(self.summary["goodput_bps"] or 0) / 1e6

    def rows(self, table: str, **cells: str) -> list[dict[str, str]]:
        """Its rows of a file, or those of them that have some cells."""
        wanted = (cells | {"run": self.summary["run"]}).items()
        return [row for row in _rows(self.directory, table) if wanted <= row.items()]

    def column(self, table: str, name: str, **cells: str) -> list[float]:
        """The numbers in a column of those `rows`."""
        return [float(row[name]) for row in self.rows(table, **cells) if row[name]]

    def measure(self, name: str) -> float:
        """One of its measures."""
        return self.column("measures", "value", measure=name)[0]

    def mbps_between(self, begin: float, end: float) -> float:
        """The goodput between the ends of two intervals."""
        rows = (row for row in self.rows("goodput") if begin < float(row["time_s"]) <= end)
        return sum(int(row["bytes"]) for row in rows) * 8 / (end - begin) / 1e6

    def longest_gap(self, begin: float) -> float:
        """The longest time without a completion, of those that end after `begin`."""
        ends = (float(row["start_s"]) + float(row["time_s"]) for row in self.rows("completions"))
        times = [0, *sorted(ends), float(self.summary["duration_s"])]
        return max(b - a for a, b in pairwise(times) if b > begin)


Runs = dict[str, Run]


def read(directory: Path) -> Runs:
    """The runs of a report, each named by its variant and its swept value, with a space between."""
    return {
        f"{row['variant']} {row['sweep']}".strip(): Run(directory, row)
        for row in _rows(directory, "summary")
    }
