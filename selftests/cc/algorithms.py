# SPDX-License-Identifier: GPL-2.0
"""The objects of the examples and of the tests, and what a connection shows of its algorithm."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from lib import TREE, ktap
from lib.host import Host
from lib.process import run

LIST = Path("/sys/module/metaroce/cc_algorithms")


@cache
def example(name: str) -> Path:
    """The object of an example, compiled as a user would."""
    source, built = TREE / "examples/cc", Path("/tmp/metaroce-cc", f"{name}.bpf.o")
    if not source.exists():
        raise ktap.Skip("the examples are not beside the tests")
    run(["make", "-C", source, f"O={built.parent}", built])
    return built


def own(name: str) -> Path:
    """The object of this suite's cc_NAME.bpf.c."""
    return Path(f"/usr/local/bin/cc_{name}.bpf.o")


def names() -> list[str]:
    """The algorithms that are loaded."""
    return re.findall(r"^(\S+) \d+$", LIST.read_text(), re.MULTILINE) if LIST.exists() else []


@contextmanager
def loaded(*objects: Path) -> Iterator[None]:
    """Load these. Afterwards, unload whatever has been loaded since."""
    before = set(names())
    try:
        if objects:
            run(["metaroce", "cc", "load", *objects])
        yield
    finally:
        if left := set(names()) - before:
            run(["metaroce", "cc", "unload", *left])


def connections(host: Host) -> list[dict[str, str]]:
    """What each of a host's RC connections shows before its flows."""
    lines = run(f"rdma -dd resource show qp link {host.device} type RC").split("link ")[1:]
    return [dict(re.findall(r"drv_(\w+) (\S+)", line.split("drv_flow ")[0])) for line in lines]
