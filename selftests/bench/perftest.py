# SPDX-License-Identifier: GPL-2.0
"""Command lines for perftest and bench_verbs, and the figures in their output."""

from dataclasses import dataclass
from enum import StrEnum

# Of a report's row: millions of messages a second, or the median latency in microseconds.
RESULT_COLUMN = 4


class Metric(StrEnum):
    """What a run measures. The value is its unit."""

    BANDWIDTH = "Gb/s"
    RATE = "k/s"
    LATENCY = "us"

    def advantage(self, ours: float, theirs: float) -> float:
        """How many times better `ours` is."""
        return theirs / ours if self is Metric.LATENCY else ours / theirs


@dataclass(frozen=True)
class Run:
    """One invocation of a perftest program, on messages of `size` bytes."""

    program: str
    size: int
    options: str = ""
    metric: Metric = Metric.BANDWIDTH

    def command(self, length: str) -> str:
        """The server's command, with a fabric's placeholders. `length` says when to stop."""
        peak = "" if self.metric is Metric.LATENCY else "--noPeak"
        device = "-d {dev} -x {gid} -F"
        return f"{self.program} {device} -s {self.size} {length} {self.options} {peak}"

    def operations(self, iterations: int, queue_pairs: int) -> int:
        """How many messages a run has."""
        return iterations * queue_pairs

    def figure(self, output: str) -> float:
        """The result, from the client's output."""
        # The message rate has more digits than the bandwidth beside it.
        factors = {Metric.BANDWIDTH: self.size * 8 / 1000, Metric.RATE: 1000, Metric.LATENCY: 1}
        for columns in map(str.split, output.splitlines()):
            if len(columns) > RESULT_COLUMN and columns[0] == str(self.size):
                return float(columns[RESULT_COLUMN]) * factors[self.metric]
        raise ValueError(f"{self.program} printed no result:\n{output}")


@dataclass(frozen=True)
class Workload(Run):
    """One invocation of bench_verbs. `program` is the workload's name."""

    metric: Metric = Metric.RATE

    def command(self, length: str) -> str:
        """See `Run`."""
        size = f"-s {self.size}" if self.size else ""
        return f"bench_verbs {size} {length} {self.options} {{dev}} {{addr}} {self.program}"

    def operations(self, iterations: int, queue_pairs: int) -> int:
        """Its count is that of all queue pairs together."""
        return iterations

    def figure(self, output: str) -> float:
        """See `Run`."""
        rate, found, _ = output.partition(" per second")
        if not found:
            raise ValueError(f"bench_verbs printed no result:\n{output}")
        return float(rate) / 1000
