# SPDX-License-Identifier: GPL-2.0
"""What the default settings are to reach in the scenarios of examples/scenarios/lab."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import mean

from .scenario.commands import log_file
from .scenario.results import Run, Runs


@dataclass(frozen=True)
class Goal:
    """A bound on a figure. That takes the runs with these names, which may have been left out."""

    title: str
    runs: tuple[str, ...]
    figure: Callable[..., float]
    at_least: float | None = None
    at_most: float | None = None

    def line(self, runs: Runs) -> str:
        """The line of the table."""
        figure = self.figure(*(runs[name] for name in self.runs))
        if self.at_least is not None:
            bound, met = f">= {self.at_least:g}", figure >= self.at_least
        else:
            bound, met = f"<= {self.at_most:g}", figure <= (self.at_most or 0)
        return f"{self.title:60}{figure:8.2f}  {bound:8}{'met' if met else 'MISSED'}"


@dataclass(frozen=True)
class Benchmark:
    """A scenario, or some of its variants, and the name by which ARGS chooses it."""

    name: str
    scenario: str
    goals: list[Goal]
    variants: tuple[str, ...] = ()
    # On the wall clock, which several CPUs need.
    cpus: int | None = None


def _mbps(run: Run) -> float:
    return run.mbps


def _percent(run: Run, base: Run) -> float:
    return 100 * run.mbps / base.mbps


def _measure(name: str) -> Callable[[Run], float]:
    return lambda run: run.measure(name)


def _few_drops(run: str = "metaroce") -> Goal:
    return Goal(f"{run}: dropped, %", (run,), _measure("dropped"), at_most=5)


def _under_loss(loss: str, bound: float) -> Goal:
    runs = (f"metaroce {loss}", "metaroce 0%")
    return Goal(f"{loss} loss: % of the loss-free goodput", runs, _percent, bound)


def _share(run: Run, begin: float, end: float, mbps: float) -> float:
    return 100 * run.mbps_between(begin, end) / mbps


def _outage(kind: str, planes: int) -> Iterator[Goal]:
    runs, title = (f"{kind} {planes}",), f"{planes} planes, {kind}:"
    during = partial(_share, begin=0.3, end=1.3, mbps=100 * (planes - 1))
    after = partial(_share, begin=2.3, end=2.5, mbps=100 * planes)
    yield Goal(f"{title} longest gap, ms", runs, lambda run: run.longest_gap(0.3) * 1e3, at_most=50)
    yield Goal(f"{title} % of what remains", runs, during, 90)
    yield Goal(f"{title} % of their sum, 1 s after healing", runs, after, 92)


def _round_trip_ms(run: Run) -> float:
    flows = (row for row in run.rows("flows") if float(row["time_s"]) > 1 and int(row["bytes"]))
    return 1e3 * mean(float(row["rtt_s"]) for row in flows)


def _worst_probe_ms(run: Run) -> float:
    rows = run.rows("completions", workload="probe")
    times = [float(row["time_s"]) for row in rows if float(row["start_s"]) >= 0.3]
    # A probe that never completed has no row.
    last = max((float(row["start_s"]) + float(row["time_s"]) for row in rows), default=0)
    return 1e3 * max([*times, float(run.summary["duration_s"]) - last - 0.01])


def _lesser_share(run: Run) -> float:
    both = [run.measure(f"{workload} goodput") for workload in ("first", "joining")]
    return 100 * min(both) / sum(both)


def _lossy_reports(run: Run) -> float:
    return log_file(run.directory, int(run.summary["run"]), 0).read_text().count("LOSSY")


def _goodput(at_least: float, run: str = "metaroce") -> Goal:
    return Goal(f"{run}: goodput, Mb/s", (run,), _mbps, at_least)


RESILIENCE = [
    Benchmark("loss", "random-loss", [_under_loss("1%", 97), _under_loss("10%", 90)]),
    Benchmark("loss", "random-loss-far", [_under_loss("1%", 90)]),
    Benchmark(
        "planes",
        "planes",
        [Goal(f"{n} planes: goodput, Mb/s", (str(n),), _mbps, 92 * n) for n in (4, 8)],
    ),
    Benchmark(
        "outage",
        "outage",
        [goal for n in (4, 8) for kind in ("silent", "carrier") for goal in _outage(kind, n)],
    ),
    Benchmark(
        "ecmp",
        "unequal-paths",
        [
            Goal(
                "mean goodput, Mb/s",
                tuple(f"metaroce {seed}" for seed in (1, 2, 3)),
                lambda *runs: mean(map(_mbps, runs)),
                425,
            )
        ],
    ),
    Benchmark(
        "connections",
        "connections",
        [Goal("4000 QPs: % of the goodput of 400", ("4000", "400"), _percent, 100)],
        variants=("400", "4000"),
    ),
    Benchmark(
        "delay",
        "queueing-delay",
        [
            _goodput(180, "cc=swift"),
            Goal("swift: round trip, ms", ("cc=swift",), _round_trip_ms, None, 5),
        ],
    ),
]

OURS = ("metaroce",)
SHARING = [
    Benchmark("sends", "small-sends", [Goal("resent, %", ("",), _measure("resent"), at_most=50)]),
    Benchmark("dark", "dark-host", [Goal("worst write, ms", OURS, _worst_probe_ms, at_most=50)]),
    Benchmark(
        "slow",
        "slow-host",
        [Goal("the single QP, Mb/s", OURS, lambda run: run.measure("single goodput") / 1e6, 85)],
    ),
    Benchmark(
        "small",
        "small-writes",
        [Goal("480 QPs: % of the writes of 48", ("metaroce 480", "metaroce 48"), _percent, 700)],
    ),
    Benchmark(
        "cubic",
        "beside-cubic",
        [
            goal
            for run in ("1/metaroce", "8/metaroce")
            for goal in (
                Goal(f"{run}: the lesser side's share, %", (run,), _lesser_share, 25),
                _few_drops(run),
            )
        ],
    ),
    Benchmark("policer", "policer", [_goodput(42), _few_drops()]),
    Benchmark("incast", "shallow-incast", [_goodput(88), _few_drops()]),
    Benchmark("far", "far", [_goodput(6)]),
    Benchmark(
        "qdisc", "own-queue", [_goodput(90), Goal("resent, %", OURS, _measure("resent"), at_most=1)]
    ),
    Benchmark(
        "reorder", "reordering", [Goal("LOSSY in 3 reports", ("",), _lossy_reports, at_most=0)]
    ),
    Benchmark(
        "qps",
        "connections",
        [goal for run in ("4000", "40000") for goal in (_goodput(180, run), _few_drops(run))],
        variants=("4000", "40000"),
    ),
    Benchmark(
        "xps",
        "transmit-queues",
        [Goal("resent, %", ("",), _measure("resent"), at_most=0.5)],
        cpus=2,
    ),
]
