# SPDX-License-Identifier: GPL-2.0
"""Turns the recordings in DIRECTORY into the CSV files that Documentation/reports.rst describes."""

import csv
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from . import netlink, traffic
from .commands import log_file
from .network import address
from .plan import Connection, Variant, load
from .recording import Recording, Replies, Sample
from .switches import FIRST_IFINDEX, link_states

Row = tuple[object, ...]

NS = 1e9
COLLECTIVES = ("all-to-all", "ring-all-reduce", "tree-all-reduce")
COUNTERS = (
    "retransmits",
    "timeouts",
    "cnp_received",
    "rp_cnp_handled",
    "entropy_changes",
    "path_failovers",
)
# A run is not to be trusted if frames take this much longer than their links say.
MOST_LATENESS = 0.25
# A spreadsheet would take a cell that starts with one of these for a formula.
UNSAFE_STARTS = tuple("=+-@'\t\r\n ")
LOG_LINES_SHOWN = 10


def _seconds(ns: float | None) -> float | None:
    return None if ns is None else ns / NS


def _ideal_ns(connection: Connection, message: int) -> float:
    return connection.size(message) * 8000 / connection.mbps


def _ports(sample: Sample, replies: Replies) -> list[Counter[str]]:
    """The depth of each link's queue, and its counts since the set-up."""
    ports = [
        Counter(
            depth=link.depth(sample.tai_ns),
            offered=link.offered,
            refused=link.refused,
            lost=link.lost,
            marked=link.marked,
            trimmed=link.trimmed,
            payload=link.payload_bytes,
            transit=link.transit_ns,
            late=link.late_ns,
        )
        for link in link_states(sample.links)
    ]
    for reply in replies.qdiscs:
        for ifindex, backlog, drops in netlink.root_qdiscs(reply):
            if ifindex >= FIRST_IFINDEX:
                ports[ifindex - FIRST_IFINDEX].update(depth=backlog, offered=drops, refused=drops)
    return ports


def _spread(count: int, times: list[float]) -> Iterator[tuple[float, int]]:
    """Share a count out among some intervals."""
    for index, time in enumerate(times):
        yield time, (count + index) // len(times)


def _counters(replies: Replies) -> Counter[str]:
    totals: Counter[str] = Counter()
    for reply in replies.counters:
        totals.update(netlink.counters(reply))
    return totals


class Results:
    """The rows of one run, without its number."""

    def __init__(self, variant: Variant, recording: Recording) -> None:
        self._variant, self._recording = variant, recording
        self._log = traffic.Log.parse(recording.traffic)
        self._series, _ = traffic.series(variant)
        # Where each interval ends.
        self._times = [sample.time_ns / NS for sample in recording.samples[1:]]
        # By the number of their sample.
        self._replies = {n: it.replies for n, it in enumerate(recording.samples) if it.replies}
        self._counters = {n: _counters(replies) for n, replies in self._replies.items()}
        self._ports, latest = [], 0
        for number, sample in enumerate(recording.samples):
            latest = number if sample.replies else latest
            self._ports.append(_ports(sample, self._replies[latest]))

    @cached_property
    def failed_commands(self) -> dict[int, str]:
        """What went wrong with each command that failed."""
        failed = {}
        statuses = {outcome.command: outcome.status for outcome in self._recording.outcomes}
        for number, command in enumerate(self._variant.commands):
            name = self._variant.workloads[command.workload].name
            subject = f"{name} on {self._variant.names[command.host]}"
            if status := statuses.get(number):
                failed[number] = f"{subject} ended with status {status}"
            elif status is None and not command.background and not self._recording.error:
                failed[number] = f"{subject} did not finish"
        return failed

    def problems(self) -> Iterator[str]:
        """Why the run failed, did not finish, or cannot be trusted."""
        variant, recording, failures = self._variant, self._recording, self._log.failures
        if recording.error:
            yield recording.error
            return
        yield from self.failed_commands.values()
        if failures:
            first, when, cause = failures[0]
            yield (
                f"{len(failures)} of {len(variant.connections)} connections failed, first "
                f"{variant.connections[first].name} at {when / NS:.3g} s: {cause}"
            )
        elif left := sum(map(self._is_unfinished, range(len(variant.connections)))):
            yield f"{left} of {len(variant.connections)} connections did not finish"
        if self._lateness() > MOST_LATENESS:
            yield "the guest's CPU could not keep up with the links: lower their rates"

    def runs(self) -> Iterator[Row]:
        """The run itself."""
        v = self._variant
        yield (
            *(v.variant, v.sweep, v.sweep_value, self._times[-1] if self._times else 0),
            *(v.warm_up_ns / NS, v.ideal_bps, _seconds(v.ideal_ns), "; ".join(self.problems())),
        )

    def goodput(self) -> Iterator[Row]:
        """What the connections delivered or, if there are only commands, what reached the hosts."""
        if not self._variant.connections:
            yield from self._received()
            return
        for interval, series, count in self._log.delivered:
            name, _, group = self._series[series]
            yield self._times[interval], name, group, count
        for interval in set(range(len(self._times))) - {row[0] for row in self._log.delivered}:
            yield self._times[interval], "", "", 0

    def flows(self) -> Iterator[Row]:
        """Windows and round trips."""
        variant = self._variant
        delivered: Counter[tuple[str, int]] = Counter()
        for old, new in pairwise(self._replies):
            for name, flow in self._flows(self._replies[new]):
                number, plane, rtt = flow["flow"], flow["plane"], flow["srtt_us"] / 1e6 or None
                more = max(flow["delivered_bytes"] - delivered[name, number], 0)
                delivered[name, number] = flow["delivered_bytes"]
                for time, count in _spread(more, self._times[old:new]):
                    yield time, name, number, plane, flow["window"], rtt, count
        for interval, number, window, rtt_us in self._log.tcp:
            name = variant.connections[number].name
            yield self._times[interval], name, 0, 0, window, rtt_us / 1e6, None

    def queues(self) -> Iterator[Row]:
        """The ports at which anything was queued, dropped, marked or trimmed."""
        names = self._variant.names
        for time, (before, after) in zip(self._times, pairwise(self._ports), strict=True):
            for link, old, new in zip(self._variant.links, before, after, strict=True):
                more = new - old
                cells = (new["depth"], more["refused"] + more["lost"])
                if any(row := (*cells, more["marked"], more["trimmed"])):
                    yield time, names[link.source], names[link.target], link.plane, *row

    def counters(self) -> Iterator[Row]:
        """The devices' counters of loss and congestion."""
        for old, new in pairwise(self._counters):
            more = self._counters[new] - self._counters[old]
            for name in COUNTERS:
                shares = _spread(more[name], self._times[old:new])
                yield from ((time, name, count) for time, count in shares if count)

    def completions(self) -> Iterator[Row]:
        """A row for each message, request, collective or command that has ended."""
        variant = self._variant
        members: list[list[int]] = [[] for _ in variant.workloads]
        for number, connection in enumerate(variant.connections):
            members[connection.workload].append(number)
        for workload, numbers in zip(variant.workloads, members, strict=True):
            if workload.kind == "request-response":
                rows = self._requests(numbers)
            elif workload.kind in COLLECTIVES and workload.ideal_ns:
                rows = self._collective(numbers, workload.start_ns, workload.ideal_ns)
            else:
                rows = self._messages(numbers)
            for size, start, end, ideal in rows:
                yield workload.name, size, start / NS, (end - start) / NS, ideal / NS
        for outcome in self._recording.outcomes:
            command = variant.commands[outcome.command]
            if outcome.status == 0 and not command.background:
                name, start = variant.workloads[command.workload].name, command.start_ns
                yield name, 0, start / NS, (outcome.ended_ns - start) / NS, None

    def measures(self) -> Iterator[Row]:
        """The lab's own delay and, after the warm-up, the goodputs and what was lost."""
        if not self._times:
            return
        yield "lateness", 100 * self._lateness(), "%"
        variant = self._variant
        times = [sample.time_ns for sample in self._recording.samples]
        warm = max(n for n in self._replies if times[n] <= variant.warm_up_ns)
        if len(variant.workloads) > 1:
            totals = dict.fromkeys((series.workload for series in self._series), 0)
            for interval, series, count in self._log.delivered:
                totals[self._series[series].workload] += count * (interval >= warm)
            for workload, total in totals.items():
                own = variant.workloads[workload]
                if (span := times[-1] - max(times[warm], own.start_ns)) > 0:
                    yield f"{own.name} goodput", total * 8 * NS / span, "b/s"
        sent = self._counters[len(times) - 1] - self._counters[warm]
        if sent["data_sent"]:
            yield "resent", 100 * sent["retransmits"] / sent["data_sent"], "%"
        ports = (new - old for old, new in zip(self._ports[warm], self._ports[-1], strict=True))
        worst = max(ports, key=lambda port: port["refused"])
        yield "dropped", 100 * worst["refused"] / max(worst["offered"], 1), "%"

    def _lateness(self) -> float:
        """How much longer frames took to reach a switch than their links say, as a fraction."""
        links = zip(self._variant.links, self._ports[0], self._ports[-1], strict=True)
        inner = (new - old for link, old, new in links if link.target >= self._variant.hosts)
        totals = sum(inner, Counter[str]())
        return totals["late"] / max(totals["transit"], 1)

    def _is_unfinished(self, connection: int) -> bool:
        count = self._variant.connections[connection].count
        return count is not None and len(self._log.messages[connection]) < count

    def _flows(self, replies: Replies) -> Iterator[tuple[str, dict[str, int]]]:
        """The flows that have had an ack, and their connections' names."""
        variant = self._variant
        names = {address(host): variant.names[host] for host in range(variant.hosts)}
        for (host, own), reply in zip(self._recording.watched, replies.queue_pairs, strict=True):
            for qp in netlink.queue_pairs(reply):
                if own is None:
                    name = f"{variant.names[host]}>{names.get(qp.peer, qp.peer)}#{qp.number}"
                else:
                    name = variant.connections[own].name
                yield from (
                    (name, flow) for flow in qp.flows if flow["srtt_us"] or flow["delivered"]
                )

    def _received(self) -> Iterator[Row]:
        variant = self._variant
        for time, (before, after) in zip(self._times, pairwise(self._ports), strict=True):
            hosts: Counter[int] = Counter()
            for link, old, new in zip(variant.links, before, after, strict=True):
                if link.target < variant.hosts:
                    hosts[link.target] += new["payload"] - old["payload"]
            for host, count in (+hosts or {0: 0}).items():
                yield time, f"to {variant.names[host]}", "", count

    def _messages(self, numbers: list[int]) -> Iterator[tuple[int, int, int, float]]:
        for number in numbers:
            c = self._variant.connections[number]
            for message, (posted, completed) in enumerate(self._log.messages[number]):
                yield c.size(message), posted, completed, c.rtt_ns + _ideal_ns(c, message)

    def _requests(self, numbers: list[int]) -> Iterator[tuple[int, int, int, float]]:
        connections = self._variant.connections
        for number in numbers:
            response = connections[number]
            if not self._variant.is_response(response):
                continue
            (asking,) = response.after
            pairs = zip(self._log.messages[asking], self._log.arrivals[number], strict=False)
            for message, ((posted, _), arrived) in enumerate(pairs):
                ideal = _ideal_ns(connections[asking], message) + _ideal_ns(response, message)
                yield response.size(message), posted, arrived, response.rtt_ns + ideal

    def _collective(
        self, numbers: list[int], start: int, ideal: int
    ) -> Iterator[tuple[int, int, int, float]]:
        if not any(map(self._is_unfinished, numbers)):
            rows = list(self._messages(numbers))
            yield sum(row[0] for row in rows), start, max(row[2] for row in rows), ideal


TABLES: dict[Callable[[Results], Iterator[Row]], str] = {
    Results.runs: "variant sweep sweep_value duration_s warm_up_s ideal_bps ideal_s error",
    Results.goodput: "time_s connection group bytes",
    Results.flows: "time_s connection flow plane window_packets rtt_s bytes",
    Results.queues: "time_s from to plane depth_bytes drops marks trims",
    Results.counters: "time_s counter count",
    Results.completions: "workload bytes start_s time_s ideal_s",
    Results.measures: "measure value unit",
}


def _cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(UNSAFE_STARTS) else value


def _complain(directory: Path, run: int, variant: Variant, results: Results) -> None:
    for problem in results.problems():
        print(f"{variant.name or 'the run'}: {problem}", file=sys.stderr)
    for command in results.failed_commands:
        if (log := log_file(directory, run, command)).exists():
            lines = log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
            print(f"{log} ends:", *lines, sep="\n  ", file=sys.stderr)


def main() -> int:
    """Returns 1 if a variant could not run, or one of its commands failed."""
    directory, status = Path(sys.argv[1]), 0
    with ExitStack() as stack:
        writers = {}
        for table, columns in TABLES.items():
            path = directory / f"{table.__name__}.csv"
            writers[table] = csv.writer(stack.enter_context(path.open("w", newline="")))
            writers[table].writerow(["run", *columns.split()])
        for run, variant in enumerate(load(directory).variants):
            recording = Recording.load(directory, run)
            results = Results(variant, recording)
            for table, writer in writers.items():
                writer.writerows((run, *map(_cell, row)) for row in table(results))
            _complain(directory, run, variant, results)
            status |= bool(recording.error or results.failed_commands)
    shutil.rmtree(directory / "raw")
    return status


if __name__ == "__main__":
    sys.exit(main())
