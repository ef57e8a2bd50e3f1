# SPDX-License-Identifier: GPL-2.0
"""What the benchmark measures, and the goals on the counted clock."""

from dataclasses import dataclass, replace

from lib.fabric import MTU

from .perftest import Metric, Run, Workload

KIB = 1 << 10
MIB = 1 << 20


@dataclass(frozen=True)
class Link:
    """The state of the link during a case."""

    mtu: int = MTU
    offloads: bool = True
    # One of examples/cc, for both ends to run instead of the default.
    algorithm: str | None = None


@dataclass(frozen=True)
class Case:
    """A row of the table.

    `goal` is the advantage to reach over rxe or, if `versus` names a case, over our figure there.
    `driver` is a fabric's: the client's, and then the server's. A case that repeats the run of
    another, `like`, takes rxe's figure from there.
    """

    name: str
    title: str
    run: Run
    iterations: int
    goal: float | None
    link: Link = Link()
    queue_pairs: int = 1
    versus: str | None = None
    driver: str = "metaroce"
    like: str | None = None

    def command(self, scale: int) -> str:
        """The server's command, for `scale` times the usual number of messages."""
        many = f" -q {self.queue_pairs}" if self.queue_pairs > 1 else ""
        return self.run.command(f"-n {self.iterations * scale}{many}")


WRITE = Run("ib_write_bw", MIB)
SEND_EVENTS = Case("send-events", "1 MiB send, -e", Run("ib_send_bw", MIB, "-e"), 64, goal=3.9)


def _rocev2(name: str, title: str, driver: str, goal: float) -> Case:
    title = f"  {title}"
    return replace(
        SEND_EVENTS, name=name, title=title, goal=goal, driver=driver, like=SEND_EVENTS.name
    )


def _writes(queue_pairs: int, depth: int, goal: float) -> Case:
    name, title = f"writes-{queue_pairs}x{depth}", f"32 B write, {queue_pairs} x {depth} deep"
    run = Workload("writes", 32, f"-t {depth}")
    return Case(name, title, run, 8000, goal, queue_pairs=queue_pairs)


CASES = {
    case.name: case
    for case in (
        Case("write", "1 MiB write", WRITE, 64, goal=6),
        Case("read", "1 MiB read", Run("ib_read_bw", MIB), 64, goal=6),
        Case("send", "1 MiB send", Run("ib_send_bw", MIB), 64, goal=6),
        SEND_EVENTS,
        _rocev2("rocev2", "over RoCEv2", "rocev2", goal=3),
        _rocev2("to-rxe", "over RoCEv2, to rxe", "rocev2+rxe", goal=1),
        _rocev2("from-rxe", "over RoCEv2, from rxe", "rxe+rocev2", goal=1),
        Case("rate", "64 B write", Run("ib_write_bw", 64, metric=Metric.RATE), 20_000, goal=5),
        Case(
            "latency",
            "64 B send latency, -e",
            Run("ib_send_lat", 64, "-e", Metric.LATENCY),
            1000,
            goal=1.7,
        ),
        _writes(queue_pairs=1, depth=64, goal=4.5),
        _writes(queue_pairs=40, depth=1, goal=2),
        _writes(queue_pairs=40, depth=16, goal=3),
        Case(
            "mtu1500",
            "1 MiB write, MTU 1500",
            Run("ib_write_bw", MIB, "-m 1024"),
            32,
            goal=10,
            link=Link(mtu=1500),
        ),
        Case(
            "no-offloads", "1 MiB write, offloads off", WRITE, 64, goal=3, link=Link(offloads=False)
        ),
        Case(
            "many",
            "64 KiB write, 256 QPs",
            Run("ib_write_bw", 64 * KIB),
            16,
            goal=0.85,
            queue_pairs=256,
            versus="write",
        ),
        Case("connect", "connect a QP", Workload("connect", 0, "-t 16"), 400, 1, queue_pairs=100),
        Case("destroy", "destroy a QP", Workload("destroy", 0, "-t 16"), 400, 1, queue_pairs=100),
        Case("deregister", "deregister 64 KiB", Workload("deregister", 64 * KIB), 500, goal=1),
    )
}


def _loaded(name: str, title: str) -> Case:
    link = Link(algorithm="dctcp")
    return replace(
        CASES[name], name=f"bpf-{name}", title=title, goal=0.95, link=link, versus=name, like=name
    )


CASES |= {
    case.name: case
    for case in (
        _loaded("write", "1 MiB write, BPF dctcp"),
        _loaded("rate", "64 B write, BPF dctcp"),
        _loaded("latency", "64 B latency, BPF dctcp"),
    )
}
