# SPDX-License-Identifier: GPL-2.0
"""Reads results from a check's output and exit status."""

import re
from dataclasses import dataclass, field

from lib.ktap import EXIT_PASS, EXIT_SKIP

KTAP_PLAN = re.compile(r"^1\.\.(\d+)", re.MULTILINE)
KTAP_RESULT = re.compile(r"^(ok|not ok) \d+ ?(.*)$", re.MULTILINE)
KTAP_SKIP = re.compile(r"#\s*SKIP\b", re.IGNORECASE)
CARGO_TOTALS = re.compile(
    r"^test result: \w+\. (\d+) passed; \d+ failed; (\d+) ignored", re.MULTILINE
)
CARGO_FAILURE = re.compile(r"^test (.*) \.\.\. FAILED$", re.MULTILINE)


@dataclass
class Results:
    """How many cases passed or were skipped, and which failed."""

    passed: int = 0
    skipped: int = 0
    failed: list[str] = field(default_factory=list)

    def __add__(self, other: "Results") -> "Results":
        return Results(
            self.passed + other.passed, self.skipped + other.skipped, self.failed + other.failed
        )

    def __str__(self) -> str:
        skipped = f", {self.skipped} skipped" if self.skipped else ""
        return f"{self.passed} passed, {len(self.failed)} failed{skipped}"


def from_status(_output: str, status: int) -> Results:
    """One result, for a check that only succeeds or fails."""
    return Results(failed=[f"exit status {status}"]) if status else Results(passed=1)


def from_ktap(output: str, status: int) -> Results:
    """The top-level cases. Leaving the plan, or ending badly after good cases, is a failure too."""
    results = Results()
    lines = KTAP_RESULT.findall(output)
    for verdict, description in lines:
        if verdict != "ok":
            results.failed.append(description)
        elif KTAP_SKIP.search(description):
            results.skipped += 1
        else:
            results.passed += 1
    # Each program in a VM, and each VM of a pair, prints a plan.
    plans = [int(count) for count in KTAP_PLAN.findall(output)]
    if not plans:
        results.failed.append(f"no plan, exit status {status}")
    elif sum(plans) != len(lines):
        results.failed.append(f"{len(lines)} results for {sum(plans)} cases, exit status {status}")
    elif status not in (EXIT_PASS, EXIT_SKIP) and not results.failed:
        results.failed.append(f"exit status {status}")
    elif not lines:
        results.skipped = 1
    return results


def from_cargo(output: str, status: int) -> Results:
    """The tests of `cargo test`. Ignored ones count as skipped."""
    results = Results(failed=CARGO_FAILURE.findall(output))
    for passed, ignored in CARGO_TOTALS.findall(output):
        results += Results(int(passed), int(ignored))
    if not results.failed and (status or not results.passed):
        results.failed.append(f"{results.passed} tests passed, exit status {status}")
    return results
