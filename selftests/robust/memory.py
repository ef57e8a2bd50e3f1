# SPDX-License-Identifier: GPL-2.0
"""How much memory the kernel holds, and for what."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from lib import ktap, process

PAGE = os.sysconf("SC_PAGE_SIZE")
# What counts as flat: slabs that are partly used come and go by about half of this.
TOLERANCE = 2 << 20
STACK_DEPOT = Path("/sys/kernel/debug/stackdepot/stats")
DEPOT_POOL = 4 * PAGE
PACKET_BLOCK = 1 << 16
# Bits of /proc/kpageflags.
LRU, SLAB, ANON, HEAD, TAIL = (1 << bit for bit in (5, 7, 12, 15, 16))


def shrink_caches() -> None:
    """Have every shrinker free all that it can."""
    Path("/proc/sys/vm/drop_caches").write_text("3")


def purge_vmalloc() -> None:
    """Have the kernel reuse the addresses of freed stacks and rings, as loading any module does.

    Left alone it takes 64 MiB of new addresses first, on two CPUs. KASAN's shadow of them is 8 MiB,
    and the pages of it that neighbours shared are never freed. So a long test must purge often.
    """
    process.run("modprobe tcp_bbr")
    process.run("rmmod tcp_bbr")


def _kernel() -> int:
    """The bytes that the kernel holds, once it has given back all that it can."""
    purge_vmalloc()
    shrink_caches()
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


def count_blocks(flags: Sequence[int]) -> int:
    """How many plain compound pages of PACKET_BLOCK bytes these page flags show."""
    pages = PACKET_BLOCK // PAGE
    return sum(
        flags[start] & (HEAD | LRU | SLAB | ANON) == HEAD
        and all(page & TAIL for page in flags[start + 1 : start + pages])
        and not any(page & TAIL for page in flags[start + pages : start + pages + 1])
        for start in range(0, len(flags) - pages + 1, pages)
    )


def packet_blocks() -> int:
    """The bytes in blocks like those that the module builds packets in."""
    with open("/proc/kpageflags", "rb", buffering=0) as file:
        flags = memoryview(b"".join(iter(partial(file.read, 1 << 20), b""))).cast("Q")
    return PACKET_BLOCK * count_blocks(flags)


def _parts() -> Counter[str]:
    """The bytes of each slab cache, and of some other uses. They help to find a leak."""
    rows = (line.split() for line in Path("/proc/slabinfo").read_text().splitlines()[2:])
    parts = Counter({f"slab cache {row[0]}": int(row[5]) * int(row[-2]) * PAGE for row in rows})
    uses = r"^(VmallocUsed|Percpu|PageTables): +(\d+)"
    for name, kib in re.findall(uses, Path("/proc/meminfo").read_text(), re.MULTILINE):
        parts[name] = int(kib) << 10
    parts["packet blocks"] = packet_blocks()
    return parts


def _held() -> int:
    return _kernel() - _stack_traces()


@contextmanager
def flat() -> Iterator[None]:
    """Require that the block leaves the kernel with no more memory, stack traces aside."""
    before, parts = _held(), _parts()
    yield
    # Much is freed in the background.
    deadline = time.monotonic() + 30
    while (growth := _held() - before) > TOLERANCE and time.monotonic() < deadline:
        time.sleep(1)
    ktap.log(f"growth of the kernel's memory: {growth >> 10} KiB")
    for name, size in (_parts() - parts).most_common(5):
        ktap.log(f"growth of {name}: {size >> 10} KiB")
    assert growth <= TOLERANCE
