#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Marks choose the cases that run, and a program that shares a VM cannot fail unseen."""

import tempfile
from pathlib import Path

from lib import ktap
from lib.process import Process
from runner.checks import selftest, tiers_of

MARKED = """
def test_unmarked(): pass
@ktap.mark("host", "one", number=1)
@ktap.mark("host", "two", number=2)
@ktap.mark("long", "three", number=3)
def test_odd(number): assert number % 2
ktap.main()
"""
SKIPPING = "def test_nothing(): raise ktap.Skip('why')\nktap.main(tier='host')"


def run(*sources):
    """The tiers of each program, and the results of their host cases."""
    with tempfile.TemporaryDirectory() as directory:
        programs = [Path(directory, f"test_{number}.py") for number in range(len(sources))]
        for program, source in zip(programs, sources, strict=True):
            program.write_text(f"#!/usr/bin/env python3\nfrom lib import ktap\n{source}")
            program.chmod(0o755)
        check = selftest(programs, "host", "stock", 0)
        process = Process(["env", "-C", check.directory, *check.command])
        output = process.wait(check=False)
        return [*map(tiers_of, programs)], check.read(output, process.status)


def test_a_tier_runs_its_own_cases_with_their_arguments():
    tiers, results = run(MARKED, SKIPPING)
    assert tiers == [{"quick", "host", "long"}, {"host"}], tiers
    assert (results.passed, results.skipped, results.failed) == (1, 1, ["odd/two"]), results


def test_a_program_that_cannot_start_fails_beside_others():
    tiers, results = run(MARKED.replace("long", "planted"), SKIPPING)
    assert not tiers[0] and results.failed == ["exit status 1"], (tiers, results)


ktap.main(tier="host")
