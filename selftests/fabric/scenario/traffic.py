# SPDX-License-Identifier: GPL-2.0
"""Drives fabric_traffic, which has all the connections of a variant, and reads its log."""

import os
import select
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lib.process import CommandError, run

from .network import Network, address, profiles
from .plan import TCP, Connection, Variant

ENDLESS = (1 << 63) - 1
# Beyond this many connections, goodput is summed by sending host.
MOST_SERIES = 512
# Above the guest's own, so that taking a sample delays no message.
PRIORITY = 2
# For making or destroying all connections.
PATIENCE_SECONDS = 600


class Series(NamedTuple):
    """Connections whose goodput is counted together."""

    name: str
    workload: int
    # Fairness is judged within a group.
    group: str


def series(variant: Variant) -> tuple[list[Series], list[int]]:
    """The series, and the one that each connection is in."""

    def of(connection: Connection) -> Series:
        workload = variant.workloads[connection.workload]
        group = workload.name if workload.kind == "request-response" else ""
        group += " responses" if variant.is_response(connection) else ""
        name = connection.name
        if len(variant.connections) > MOST_SERIES:
            name = f"{variant.names[connection.source]}: {group or workload.name}"
        return Series(name, connection.workload, group)

    numbers: dict[Series, int] = {}
    chosen = [numbers.setdefault(of(c), len(numbers)) for c in variant.connections]
    return list(numbers), chosen


def _describe(net: Network) -> Iterator[list[object]]:
    """The words that read_plan() takes."""
    variant = net.variant
    groups, chosen = series(variant)
    own_profiles = profiles(variant)
    followers = defaultdict(list)
    for number, connection in enumerate(variant.connections):
        for other in connection.after:
            followers[other].append(number)

    yield [variant.mtu, len(groups), variant.hosts]
    for number, host in enumerate(net.hosts):
        yield [f"/run/netns/{host.netns}", host.device, address(number)]
    yield [len(variant.connections)]
    for number, c in enumerate(variant.connections):
        transport = variant.workloads[c.workload].transport
        yield [
            *(c.source, c.target, chosen[number]),
            *(transport if transport in TCP else "-", own_profiles.get(c.workload, "-")),
            *(ENDLESS if c.count is None else c.count, c.depth, c.start_ns, c.period_ns, c.lead),
            *(len(c.sizes), *c.sizes, len(c.after), *c.after),
            *(len(followers[number]), *followers[number]),
        ]


class Traffic:
    """A fabric_traffic that has made its connections."""

    def __init__(self, program: subprocess.Popen[bytes], log: Path) -> None:
        assert program.stdin and program.stdout
        self._program, self._log = program, log
        self._orders, self._reports = program.stdin, program.stdout
        self.numbers = [int(word) for word in self._report().split()]

    def fileno(self) -> int:
        """Becomes readable when `confirm_done` has something to say."""
        return self._reports.fileno()

    def confirm_done(self) -> None:
        """Check that it is the finite connections that have ended, and not the program."""
        self._report()

    def order(self) -> None:
        """Start the run, and after that take a sample."""
        # A program that has failed says why when it is next heard.
        with suppress(BrokenPipeError):
            self._orders.write(b".")

    def finish(self) -> str:
        """End the run, and return the log."""
        self._orders.close()
        self._await(descriptor := os.pidfd_open(self._program.pid))
        os.close(descriptor)
        if self._program.wait():
            raise self._failure()
        return self._log.read_text()

    def _await(self, descriptor: int) -> None:
        """A program that is stuck in the kernel cannot be killed, so that ends the experiment."""
        if not select.select([descriptor], [], [], PATIENCE_SECONDS)[0]:
            stack = Path(f"/proc/{self._program.pid}/stack").read_text()
            print(f"\nfabric_traffic hangs:\n{stack}", file=sys.stderr, flush=True)
            os._exit(1)

    def _report(self) -> bytes:
        self._await(self.fileno())
        if line := self._reports.readline():
            return line
        raise self._failure()

    def _failure(self) -> CommandError:
        assert self._program.stderr
        cause = self._program.stderr.read().decode(errors="replace").strip()
        return CommandError(f"fabric_traffic: exit status {self._program.wait()} {cause}")


@contextmanager
def connected(net: Network) -> Iterator[Traffic]:
    """Make the connections of a network's variant."""
    variant = net.variant
    for algorithm in {workload.transport for workload in variant.workloads}.intersection(TCP):
        run(f"modprobe tcp_{algorithm}")
    # Each end of a connection has two mappings.
    Path("/proc/sys/vm/max_map_count").write_text(str(65536 + 4 * len(variant.connections)))
    with tempfile.TemporaryDirectory() as directory:
        plan, log = Path(directory, "plan"), Path(directory, "log")
        plan.write_text("".join(" ".join(map(str, line)) + "\n" for line in _describe(net)))
        command = ["chrt", "--fifo", str(PRIORITY), "fabric_traffic", str(plan), str(log)]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=pipe) as program:
            try:
                yield Traffic(program, log)
            finally:
                program.kill()


@dataclass
class Log:
    """What fabric_traffic saw. Messages and arrivals are in order, by connection."""

    messages: dict[int, list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))
    arrivals: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    failures: list[tuple[int, int, str]] = field(default_factory=list)
    # Each row starts with the number of an interval.
    delivered: list[tuple[int, ...]] = field(default_factory=list)
    tcp: list[tuple[int, ...]] = field(default_factory=list)

    @staticmethod
    def parse(text: str) -> "Log":
        """Read what `Traffic.finish` returned."""
        log = Log()
        for line in text.splitlines():
            match line.split():
                case "message", connection, posted, completed:
                    log.messages[int(connection)].append((int(posted), int(completed)))
                case "arrival", connection, when:
                    log.arrivals[int(connection)].append(int(when))
                case "failure", connection, when, *cause:
                    log.failures.append((int(connection), int(when), " ".join(cause)))
                case "bytes", *numbers:
                    log.delivered.append(tuple(map(int, numbers)))
                case "tcp", *numbers:
                    log.tcp.append(tuple(map(int, numbers)))
        return log
