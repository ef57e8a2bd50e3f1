# SPDX-License-Identifier: GPL-2.0
"""Finds the checks of each group."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lab import LAB, TREE
from lib.ktap import EXIT_SKIP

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
class Tier:
    """How to run one program's cases of a tier. `lab` is None if they need no VM.

    A program gets a fresh VM, so that it cannot spoil the next. In a `shared` tier a suite's
    programs have one between them, which saves the time to boot.
    """

    group: str
    seconds: int
    lab: tuple[str, ...] | None = ()
    shared: bool = False


TIERS = {
    "host": Tier("unit", 600, lab=None),
    "quick": Tier("quick", 600, shared=True),
    "long": Tier("long", 2400),
    "host-long": Tier("long", 2400, lab=None),
    "pair": Tier("long", 1200, ("--pair",)),
    "counted": Tier("long", 2400, ("--counted",)),
    "debug": Tier("debug", 1800),
    "soak": Tier("soak", 300),
}
# Runs each of its arguments, and fails if any of them does.
RUN_EACH = f'for p; do echo "# $p"; "./$p" || [ $? = {EXIT_SKIP} ] || s=1; done; exit ${{s-0}}'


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


@cache
def tiers_of(program: Path) -> set[str]:
    """The tiers in which a program has cases. A broken one has none."""
    # Without bytecode, which goes to the lab's cache, each listing compiles the standard library.
    command = ["env", "-u", "PYTHONDONTWRITEBYTECODE", sys.executable, str(program), "--list"]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    return {line.partition(" ")[0] for line in listing.stdout.splitlines()} & TIERS.keys()


def packages_of(programs: list[Path]) -> list[str]:
    """The Debian packages that the programs' "# Packages:" lines ask the lab to install."""
    text = "".join(program.read_text() for program in programs)
    return sorted({*" ".join(re.findall(r"^# Packages: (.*)", text, re.MULTILINE)).split()})


def selftest(programs: list[Path], tier_name: str, kernel: str, soak_seconds: int) -> Check:
    """The cases that some programs of one suite have in a tier."""
    tier, suite, names = TIERS[tier_name], programs[0].parent, [path.name for path in programs]
    seconds = len(programs) * tier.seconds * (DEBUG_SLOWDOWN if kernel == "debug" else 1)
    command = ["env", f"SELFTEST_TIER={tier_name}"]
    if tier.group == "soak":
        seconds += soak_seconds
        command += [f"SOAK_SECONDS={soak_seconds}"]
    command += ["sh", "-c", RUN_EACH, "sh", *names]
    if tier.lab is None:
        command = ["timeout", str(seconds), *command]
    else:
        lab = [str(LAB / "run"), *tier.lab, "--kernel", kernel, "--timeout", str(seconds)]
        lab += [f"--packages={name}" for name in packages_of(programs)]
        command = ["env", "METAROCE_NO_BUILD=1", *lab, "--", *command]
    name = suite.name if tier.shared else f"{suite.name}/{names[0]}"
    return Check(name, command, from_ktap, suite, tier.lab is not None)


def in_group(
    group: str, wanted: Callable[[str], bool], kernel: str, soak_seconds: int
) -> Iterator[Check]:
    """The checks of a group, as far as their names are `wanted`."""
    if group == "lint":
        yield from (check for check in linters() if wanted(check.name))
        return
    if group == "unit" and wanted(cargo().name):
        yield cargo()
    batches: dict[tuple[str, Path], list[Path]] = {}
    for program in sorted(TREE.glob("selftests/*/test_*.py")):
        if not wanted(name := f"{program.parent.name}/{program.name}"):
            continue
        if not tiers_of(program):
            yield Check(f"{name} --list", ["false"], from_status)
        for tier in sorted(tiers_of(program)):
            if TIERS[tier].group == group:
                owner = program.parent if TIERS[tier].shared else program
                batches.setdefault((tier, owner), []).append(program)
    for (tier, _), programs in batches.items():
        yield selftest(programs, tier, kernel, soak_seconds)
