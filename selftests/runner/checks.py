# SPDX-License-Identifier: GPL-2.0
"""Finds the checks of each group."""

import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lab import LAB, TREE

from .results import Results, from_cargo, from_ktap, from_status

GROUPS = ("lint", "unit", "quick", "long", "debug", "soak")
# The checks of the debug kernel slow everything by about this much.
DEBUG_SLOWDOWN = 4


@dataclass(frozen=True)
class Check:
    """A command, to be run in `directory`, and the way to read its results."""

    name: str
    command: list[str]
    read: Callable[[str, int], Results]
    directory: Path = TREE
    in_vm: bool = False


@dataclass(frozen=True)
class Kind:
    """How to run the programs of one of lib.mk's lists. `lab` is None if they need no VM."""

    group: str
    seconds: int
    lab: tuple[str, ...] | None = ()


KINDS = {
    "HOST": Kind("unit", 600, lab=None),
    "QUICK": Kind("quick", 600),
    "LONG": Kind("long", 2400),
    "PAIR": Kind("long", 1200, ("--pair",)),
    "COUNTED": Kind("long", 2400, ("--counted",)),
    "DEBUG": Kind("debug", 1800),
    "SOAK": Kind("soak", 300),
}


def linters() -> Iterator[Check]:
    """One check for each linter."""
    lint = str(TREE / "scripts/lint")
    for name in subprocess.check_output([lint, "--list"], text=True).split():
        yield Check(f"lint/{name}", [lint, name], from_status)


def cargo() -> Check:
    """The tests of the crates that build on the host."""
    command = ["cargo", "test", "--locked", "--workspace", "--no-fail-fast"]
    # The only ignored tests are those that read the reference's vectors.
    if "METAROCE_VECTORS" in os.environ:
        command += ["--", "--include-ignored"]
    return Check("rust/tests", command, from_cargo, TREE / "rust")


def build(kernel: str) -> Check:
    """Builds all that the VMs need."""
    return Check("build", [str(LAB / "run"), "--kernel", kernel, "--build-only"], from_status)


def listed_programs() -> Iterator[tuple[Path, str, str]]:
    """Each selftest's suite, kind and name."""
    for makefile in sorted(TREE.glob("selftests/*/Makefile")):
        make = ["env", "MAKEFLAGS=", "make", "-s", "-C", str(makefile.parent), "list"]
        for line in subprocess.check_output(make, text=True).splitlines():
            kind, *names = line.split()
            yield from ((makefile.parent, kind, name) for name in names)


def selftests(group: str, kernel: str, soak_seconds: int) -> Iterator[Check]:
    """The programs of a group. Each gets a fresh VM, so that none can spoil the next."""
    for suite, kind_name, name in listed_programs():
        kind = KINDS[kind_name]
        if kind.group != group:
            continue
        program = [f"./{name}"]
        seconds = kind.seconds * (DEBUG_SLOWDOWN if kernel == "debug" else 1)
        if group == "soak":
            seconds += soak_seconds
            program = ["env", f"SOAK_SECONDS={soak_seconds}", *program]
        if kind.lab is None:
            command = ["timeout", str(seconds), *program]
        else:
            lab = [str(LAB / "run"), *kind.lab, "--kernel", kernel, "--timeout", str(seconds)]
            command = ["env", "METAROCE_NO_BUILD=1", *lab, "--", *program]
        yield Check(f"{suite.name}/{name}", command, from_ktap, suite, kind.lab is not None)


def in_group(group: str, kernel: str, soak_seconds: int) -> Iterator[Check]:
    """Every check of a group."""
    if group == "lint":
        yield from linters()
    elif group == "unit":
        yield cargo()
    yield from selftests(group, kernel, soak_seconds)
