# SPDX-License-Identifier: GPL-2.0
"""What the guest keeps of a run."""

import pickle
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from . import netlink
from .network import Network, driver

# A netlink request takes about 0.1 ms from the fabric's CPU. So there is at most one in this time,
# and only so many queue pairs are asked for their flows.
NS_PER_REQUEST = 2_000_000
MOST_QUEUE_PAIRS = 32


@dataclass(frozen=True)
class Replies:
    """What the kernel says of the hosts."""

    qdiscs: list[bytes]
    counters: list[bytes]
    # One for each of the recording's `watched`.
    queue_pairs: list[bytes]


@dataclass(frozen=True)
class Sample:
    """The state of a fabric at one time. A run's first and last have replies, and some others."""

    time_ns: int
    tai_ns: int
    links: bytes
    replies: Replies | None


@dataclass(frozen=True)
class Outcome:
    """How a command went. Its status is None if it was still running at the end."""

    command: int
    ended_ns: int
    status: int | None


@dataclass
class Recording:
    """One run. Its first sample is from just before the start."""

    samples: list[Sample] = field(default_factory=list)
    # Hosts, each with one of its connections, or with None for whatever queue pairs it has.
    watched: list[tuple[int, int | None]] = field(default_factory=list)
    # The log of fabric_traffic.
    traffic: str = ""
    outcomes: list[Outcome] = field(default_factory=list)
    # Why it could not run.
    error: str = ""

    def save(self, directory: Path, run: int) -> None:
        """Write it to an experiment's directory."""
        (directory / f"raw/{run}.pickle").write_bytes(pickle.dumps(self))

    @staticmethod
    def load(directory: Path, run: int) -> "Recording":
        """Read what `save` wrote."""
        recording: Recording = pickle.loads((directory / f"raw/{run}.pickle").read_bytes())
        return recording


class Sampler:
    """Takes samples of a network. `numbers` are those of the connections' queue pairs, or zero."""

    def __init__(self, net: Network, numbers: list[int], stack: ExitStack) -> None:
        self._net = net
        self._rdma = stack.enter_context(netlink.connect())
        self._hosts = []
        for host in net.hosts:
            with host.entered():
                self._hosts.append(stack.enter_context(netlink.connect(socket.NETLINK_ROUTE)))

        variant, indices = net.variant, netlink.devices()
        is_ours = driver(variant) == "metaroce"
        devices = [indices[host.device] for host in net.hosts] if is_ours else []
        self._counters = [netlink.counters_request(device) for device in devices]
        self.watched: list[tuple[int, int | None]] = []
        if is_ours and any(numbers):
            made = [connection for connection, number in enumerate(numbers) if number]
            chosen = made[:: -(-len(made) // MOST_QUEUE_PAIRS)]
            self.watched += ((variant.connections[c].source, c) for c in chosen)
        elif is_ours:
            self.watched += ((host, None) for host in range(variant.hosts))
        self._queue_pairs = [
            (c is None, netlink.queue_pair_request(devices[h], None if c is None else numbers[c]))
            for h, c in self.watched
        ]
        requests = len(self._hosts) + len(self._counters) + len(self._queue_pairs)
        self._pause_ns, self._asked_ns = requests * NS_PER_REQUEST, 0

    def take(self, time_ns: int, is_boundary: bool) -> Sample:
        """A sample, with the time that it stands for. A boundary always has replies."""
        tai_ns, links = time.clock_gettime_ns(time.CLOCK_TAI), self._net.switches.snapshot()
        if not is_boundary and time_ns < self._asked_ns + self._pause_ns:
            return Sample(time_ns, tai_ns, links, None)
        self._asked_ns = time_ns
        replies = Replies(
            [netlink.dump(host, netlink.QDISCS_REQUEST) for host in self._hosts],
            [netlink.ask(self._rdma, request) for request in self._counters],
            [self._ask(is_dump, request) for is_dump, request in self._queue_pairs],
        )
        return Sample(time_ns, tai_ns, links, replies)

    def _ask(self, is_dump: bool, request: bytes) -> bytes:
        if not is_dump:
            return netlink.ask(self._rdma, request)
        # A program may have thousands of queue pairs. Closing the socket ends the dump.
        with netlink.connect() as kernel:
            return netlink.ask(kernel, request)
