# SPDX-License-Identifier: GPL-2.0
"""A stream of checked writes from a to b, and the times at which they complete."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from lib.fabric import Fabric
from lib.process import Process

KIB = 1 << 10
MIB = 1 << 20


@dataclass
class Stream:
    """A running fabric_stream. Times are those of `time.monotonic`."""

    program: Process
    size: int

    def _lines(self) -> list[list[str]]:
        whole, _, _ = self.program.stdout.rpartition("\n")
        return [line.split() for line in whole.splitlines()]

    @property
    def count(self) -> int:
        """How many writes have completed."""
        return self.program.stdout.count("\n") - 1

    def completions(self) -> list[tuple[int, float]]:
        """The queue pair and the time of each completion."""
        return [(int(qp), float(when)) for qp, when in self._lines()[1:]]

    def until(self, probe: Callable[[], object], what: str, timeout: float = 60) -> None:
        """Poll `probe`, unless the stream fails first."""
        self.program.wait_until(probe, what, timeout)

    def reach(self, count: int, timeout: float = 120) -> None:
        """Wait until `count` writes have completed in all."""
        self.until(lambda: self.count >= count, f"{count} completions", timeout)

    def advance(self, count: int) -> None:
        """Wait for `count` more completions."""
        self.reach(self.count + count)


@contextmanager
def streaming(
    net: Fabric,
    size: int = 64 * KIB,
    qps: int = 1,
    depth: int = 8,
    writes: int | None = None,
    addresses: Sequence[str] | None = None,
    paths: Sequence[tuple[str, str]] = (),
    one_sided: bool = False,
) -> Iterator[Stream]:
    """Stream while the block runs, or until each queue pair has made `writes`. None may fail.

    `addresses` are those of a and b, IPv4 by default. `paths` are further pairs of GIDs, which
    b is not told if they are `one_sided`.
    """
    # Real-time priority keeps the script's own work out of the times.
    command: list[object] = ["chrt", "--fifo", 1, "fabric_stream", "-q", qps, "-s", size]
    command += ["-d", depth, *(["-n", writes] if writes else [])]
    command += [f"-p{source},{destination}" for source, destination in paths]
    command += ["-o"] if one_sided else []
    for host, address in zip(net.hosts, addresses or (None, None), strict=True):
        # This waits until the address has a GID.
        host.gid_index(address)
        command += [host.device, address or host.ipv4]
    with Process(command) as program:
        program.wait_output("start", timeout=300)
        yield Stream(program, size)
        if program.status is not None:
            raise program.error("the stream failed")


def transfer(net: Fabric, writes: int, addresses: Sequence[str] | None = None) -> None:
    """Make and check some writes of 64 KiB."""
    with streaming(net, writes=writes, addresses=addresses) as stream:
        stream.reach(writes)
