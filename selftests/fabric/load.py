# SPDX-License-Identifier: GPL-2.0
"""Traffic of any transport between two hosts, and meters for it."""

import itertools
import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lib.fabric import Fabric
from lib.host import Host, Namespace
from lib.process import Process

from .stream import KIB, streaming

# A count that only grows.
Meter = Callable[[], int]

_ports = itertools.count(5201)


def ends(source: Host, target: Host) -> list[str]:
    """The last arguments of fabric_stream and fabric_probe."""
    return [source.device, source.ipv4, target.device, target.ipv4]


@contextmanager
def probing(source: Host, target: Host, qps: int = 1) -> Iterator[Process]:
    """Run fabric_probe, from the end of its first round. It must outlast the block."""
    with Process(["chrt", "--fifo", 2, "fabric_probe", qps, *ends(source, target)]) as probe:
        probe.wait_until(lambda: probe.stdout, "the first round")
        yield probe
        if probe.status is not None:
            raise probe.error("the probe failed")


def rounds(probe: Process) -> list[float]:
    """How many seconds each round of a probe took."""
    return [float(line) for line in probe.stdout.split()]


@contextmanager
def _cubic(source: Host, target: Host, flows: int) -> Iterator[Meter]:
    port = next(_ports)

    def received() -> int:
        sockets = target.run(f"ss -tinH sport = {port}")
        return sum(map(int, re.findall(r"bytes_received:(\d+)", sockets)))

    client = f"iperf3 -c {{peer}} -p {port} -C cubic -P {flows} --time 60"
    with Fabric(source, target).pair(f"iperf3 -s -1 -p {port}", client) as (_, calling):
        calling.wait_until(lambda: received() > 16 * KIB, "TCP's first data")
        yield received
        if calling.status is not None:
            raise calling.error("ended early")


@contextmanager
def bulk(
    transport: str, source: Host, target: Host, flows: int = 1, depth: int = 8
) -> Iterator[Meter]:
    """Send without pause on queue pairs or TCP connections. The meter counts delivered bytes."""
    if transport == "cubic":
        with _cubic(source, target, flows) as meter:
            yield meter
    else:
        with streaming(Fabric(source, target), qps=flows, depth=depth) as stream:
            yield lambda: stream.count * stream.size


def rates(seconds: float, *meters: Meter) -> list[float]:
    """How far each meter moves in a second, over the next `seconds`."""
    before = [(meter(), time.monotonic()) for meter in meters]
    time.sleep(seconds)
    return [
        (meter() - count) / (time.monotonic() - when)
        for meter, (count, when) in zip(meters, before, strict=True)
    ]


def mbit(bytes_per_second: float) -> float:
    """The same rate in Mb/s."""
    return bytes_per_second * 8 / 1e6


@dataclass(frozen=True)
class Queue:
    """The way out of a netdev: its root qdisc, and the filters before that."""

    space: Namespace
    netdev: str

    def shape(self, qdisc: str) -> None:
        """Replace the root qdisc."""
        self.space.batch("tc", f"qdisc replace dev {self.netdev} root {qdisc}")

    def totals(self) -> tuple[int, int, int]:
        """The bytes and the packets that have left, and the packets dropped."""
        qdiscs = json.loads(self.space.run(f"tc -j -s qdisc show dev {self.netdev}"))
        root = next(qdisc for qdisc in qdiscs if qdisc.get("root"))
        policed = sum(qdisc["drops"] for qdisc in qdiscs if qdisc["kind"] == "clsact")
        return root["bytes"], root["packets"], root["drops"] + policed

    def watch(self, seconds: float, *meters: Meter) -> tuple[list[float], dict[str, float]]:
        """The `rates` of the meters, and what the queue did meanwhile."""
        before, begin = self.totals(), time.monotonic()
        measured = rates(seconds, *meters)
        after, end = self.totals(), time.monotonic()
        size, passed, dropped = (new - old for old, new in zip(before, after, strict=True))
        return measured, {
            "link_mbit": mbit(size / (end - begin)),
            "dropped": 100 * dropped / max(1, passed + dropped),
            "dropped_since_start": 100 * after[2] / max(1, after[1] + after[2]),
        }
