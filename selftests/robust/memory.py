# SPDX-License-Identifier: GPL-2.0
"""How much memory the kernel holds, and for what."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from lib import ktap

PAGE = os.sysconf("SC_PAGE_SIZE")
STACK_DEPOT = Path("/sys/kernel/debug/stackdepot/stats")
DEPOT_POOL = 4 * PAGE
PACKET_BLOCK = 1 << 16
# Bits of /proc/kpageflags.
LRU, SLAB, ANON, HEAD, TAIL = (1 << bit for bit in (5, 7, 12, 15, 16))


def _kernel() -> int:
    """The bytes that the kernel holds, once it has given back all that it can."""
    Path("/proc/sys/vm/drop_caches").write_text("3")
    for cache in Path("/sys/kernel/slab").iterdir():
        if not cache.is_symlink():
            # This also empties KASAN's quarantine.
            (cache / "shrink").write_text("1")
    zones = Path("/proc/zoneinfo").read_text()
    names = "count:|pages free|nr_zone_(?:in)?active_(?:anon|file)|nr_zone_unevictable"
    others = sum(map(int, re.findall(rf"^ +(?:{names}) +(\d+)$", zones, re.MULTILINE)))
    return (sum(map(int, re.findall(r"managed +(\d+)", zones))) - others) * PAGE


def _stack_traces() -> int:
    """The bytes in which KASAN and kmemleak keep every trace that they have seen, for good."""
    return int(STACK_DEPOT.read_text().split()[1]) * DEPOT_POOL if STACK_DEPOT.exists() else 0


def packet_blocks() -> int:
    """The bytes in plain compound pages of the size that the module builds packets in."""
    with open("/proc/kpageflags", "rb", buffering=0) as file:
        flags = memoryview(b"".join(iter(partial(file.read, 1 << 20), b""))).cast("Q")
    step = PACKET_BLOCK // PAGE
    edges = zip(flags[::step], flags[step - 1 :: step], flags[step::step], strict=False)
    return PACKET_BLOCK * sum(
        first & (HEAD | LRU | SLAB | ANON) == HEAD and last & TAIL != 0 and following & TAIL == 0
        for first, last, following in edges
    )


def _slabs() -> Counter[str]:
    """The bytes of each slab cache's pages."""
    rows = (line.split() for line in Path("/proc/slabinfo").read_text().splitlines()[2:])
    return Counter({row[0]: int(row[5]) * int(row[-2]) * PAGE for row in rows})


def _survey() -> dict[str, int]:
    total = _kernel()
    parts = {"stack traces": _stack_traces(), "packet blocks": packet_blocks()}
    return parts | {"the rest": total - sum(parts.values())}


@contextmanager
def flat(tolerance: int, packet_cache: int = 0) -> Iterator[None]:
    """Require that the block leaves the kernel with at most `tolerance` more bytes.

    Beyond that, packet blocks may grow by `packet_cache`, and stack traces by any amount.
    """
    before, slabs = _survey(), _slabs()
    yield
    # Much is freed in the background.
    deadline = time.monotonic() + 30
    while True:
        growth = {name: size - before[name] for name, size in _survey().items()}
        excess = growth["the rest"] + max(growth["packet blocks"] - packet_cache, 0)
        if excess <= tolerance or time.monotonic() > deadline:
            break
        time.sleep(1)
    for name, size in growth.items():
        ktap.log(f"growth of the kernel's memory, {name}: {size >> 10} KiB")
    for name, size in (_slabs() - slabs).most_common(5):
        ktap.log(f"of which the slab cache {name}: {size >> 10} KiB")
    assert excess <= tolerance
