# SPDX-License-Identifier: GPL-2.0
"""The state of switch.bpf.c, which explains the fields. It is mapped into this process."""

import ctypes
import mmap
import random
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import Structure, c_uint32, c_uint64
from pathlib import Path

from lib.process import run

from .plan import Properties, Route, Variant

MAX_HOSTS = 64
MAX_NODES = MAX_HOSTS + 256
MAX_LINKS = 4096
MAX_CHOICES = 1 << 18
FIRST_IFINDEX = 100
ETF_DELTA_NS = 1_000_000_000

HEADER_BYTES = {"metaroce": 94, "rocev2": 58, "rxe": 58, "cubic": 66, "bbr": 66}
CERTAIN = 1 << 32
UNLIMITED = 1 << 62
OBJECT = "/usr/local/bin/switch.bpf.o"
PINS = Path("/run/switches")
PROGRAM = PINS / "forward"


def _words(names: str) -> list[tuple[str, type[c_uint64]]]:
    return [(name, c_uint64) for name in names.split()]


class _Properties(Structure):
    _fields_ = _words(
        "is_up mbps delay_ns queue_bytes ecn_low ecn_high loss trim_dscp jitter_ns reorder "
        "policer_mbps burst_bytes"
    )


class LinkState(Structure):
    """A link's properties, queue and counters."""

    _fields_ = [
        ("properties", _Properties),
        *_words("far_node is_from_host header_bytes random idle_at full_at"),
        *_words("offered refused lost marked trimmed payload_bytes transit_ns late_ns"),
    ]

    def depth(self, tai_ns: int) -> int:
        """The bytes in its queue at a time."""
        return int(max(self.idle_at - tai_ns, 0) * self.properties.mbps // 8000)


class _Fabric(Structure):
    _fields_ = [
        *_words("seed sprays"),
        ("links", LinkState * MAX_LINKS),
        ("routes", c_uint32 * 2 * MAX_HOSTS * MAX_NODES),
        ("choices", c_uint32 * MAX_CHOICES),
    ]


def link_states(snapshot: bytes) -> list[LinkState]:
    """Read what `Switches.snapshot` gave."""
    size = ctypes.sizeof(LinkState)
    return [LinkState.from_buffer_copy(snapshot, at) for at in range(0, len(snapshot), size)]


class Switches:
    """The links and routes of one variant at a time."""

    def __init__(self, memory: mmap.mmap) -> None:
        self._fabric = _Fabric.from_buffer(memory)
        self._links = self._nodes = self._used_choices = 0
        self._groups: dict[tuple[int, ...], int] = {}

    def reset(self, variant: Variant) -> None:
        """Lay out a variant's links, which are down and on no route."""
        self._links, self._nodes = len(variant.links), len(variant.names)
        self._groups, self._used_choices = {}, 0
        seeds = random.Random(variant.seed)
        self._fabric.seed = seeds.getrandbits(64)
        self._fabric.sprays = variant.spray
        for number, link in enumerate(variant.links):
            self._fabric.links[number] = LinkState(
                far_node=link.target,
                is_from_host=link.source < variant.hosts,
                header_bytes=HEADER_BYTES[variant.workloads[0].transport],
                random=seeds.getrandbits(64),
            )

    def set_link(self, number: int, properties: Properties, trim_dscp: int) -> None:
        """Change what a link does to the frames that come from now on."""
        ecn_low, ecn_high = properties.ecn_bytes or (UNLIMITED, UNLIMITED)
        self._fabric.links[number].properties = _Properties(
            is_up=properties.state == "up",
            mbps=properties.mbps,
            delay_ns=properties.delay_ns,
            queue_bytes=UNLIMITED if properties.queue_bytes is None else properties.queue_bytes,
            ecn_low=ecn_low,
            ecn_high=ecn_high,
            loss=round(properties.loss * CERTAIN),
            trim_dscp=trim_dscp if properties.trim else 0,
            jitter_ns=properties.jitter_ns,
            reorder=round(properties.reorder * CERTAIN),
            policer_mbps=properties.policer_mbps or 0,
            burst_bytes=properties.burst_bytes,
        )

    def prepare(self, routes: list[Route]) -> bytes:
        """A table for `set_routes`, which then takes no time."""
        table = (c_uint32 * 2 * MAX_HOSTS * self._nodes)()
        for route in routes:
            entry = (c_uint32 * 2)(self._group(tuple(route.via)), len(route.via))
            for host in route.hosts:
                table[route.switch][host] = entry
        return bytes(table)

    def set_routes(self, table: bytes) -> None:
        """Replace all routes."""
        ctypes.memmove(self._fabric.routes, table, len(table))

    def snapshot(self) -> bytes:
        """The state of the links."""
        return ctypes.string_at(self._fabric.links, self._links * ctypes.sizeof(LinkState))

    def _group(self, links: tuple[int, ...]) -> int:
        if links not in self._groups:
            first, end = self._used_choices, self._used_choices + len(links)
            if end > MAX_CHOICES:
                raise ValueError(f"the routes have more than {MAX_CHOICES} next hops in all")
            self._fabric.choices[first:end] = links
            self._groups[links], self._used_choices = first, end
        return self._groups[links]


@contextmanager
def loaded() -> Iterator[Switches]:
    """Load the program, for filters to take from PROGRAM."""
    PINS.mkdir(exist_ok=True)
    run(["mount", "-t", "bpf", "bpf", PINS])
    try:
        run(["bpftool", "prog", "load", OBJECT, PROGRAM, "pinmaps", PINS])
        libbpf = ctypes.CDLL("libbpf.so.1")
        with open(libbpf.bpf_obj_get(bytes(PINS / "state")), "r+b", buffering=0) as state:
            memory = mmap.mmap(state.fileno(), ctypes.sizeof(_Fabric))
        yield Switches(memory)
    finally:
        run(["umount", PINS])
