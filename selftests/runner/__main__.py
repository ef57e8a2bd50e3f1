# SPDX-License-Identifier: GPL-2.0
"""The runner's command line and its report."""

import argparse
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase

from . import checks
from .checks import Check
from .results import Results


def parse_arguments() -> tuple[argparse.Namespace, list[Check]]:
    """Read the command line and choose the checks. Exits if there are none."""
    parser = argparse.ArgumentParser(
        prog="selftests/run",
        description="Run groups of checks. The last line counts the cases.",
    )
    add = parser.add_argument
    add("groups", nargs="+", choices=checks.GROUPS)
    add(
        "--only",
        action="append",
        metavar="PATTERN",
        help="a suite, or SUITE/PROGRAM with wildcards",
    )
    add("--kernel", choices=("stock", "debug"), default="stock", help="(default: stock)")
    add("--soak-seconds", type=int, default=1800, metavar="N", help="(default: 1800)")
    arguments = parser.parse_args()
    patterns = [only if "/" in only else f"{only}/*" for only in arguments.only or ["*"]]

    def wanted(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns)

    chosen = [
        check
        for group in arguments.groups
        for check in checks.in_group(group, wanted, arguments.kernel, arguments.soak_seconds)
    ]
    if not chosen:
        parser.error(f"no such check in {' '.join(arguments.groups)}")
    return arguments, chosen


class Report:
    """Runs checks, and keeps their results for the end."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._done: list[tuple[str, float, Results]] = []

    @property
    def total(self) -> Results:
        """The results so far."""
        return sum((results for _, _, results in self._done), Results())

    def run(self, check: Check) -> bool:
        """Run a check with its output shown as it comes. Returns whether it passed."""
        print(f"== {check.name}", flush=True)
        start = time.monotonic()
        lines = []
        with subprocess.Popen(
            ["setpriv", "--pdeathsig", "TERM", *check.command],
            cwd=check.directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                print(f"   {line.rstrip()}", flush=True)
                lines.append(line)
        results = check.read("".join(lines), process.returncode)
        self._done.append((check.name, time.monotonic() - start, results))
        return not results.failed

    def show(self) -> None:
        """Print a row for each check, and the totals."""
        print()
        for name, seconds, results in self._done:
            print(f"{name:<36}{seconds:5.0f} s  {results}")
            for case in results.failed:
                print(f"    FAILED: {case}")
        print(f"{'all':<36}{time.monotonic() - self._start:5.0f} s\n\n{self.total}")


def main() -> int:
    """Run the chosen checks, those in VMs last and only if everything builds."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    arguments, chosen = parse_arguments()
    report = Report()
    in_vm = [check for check in chosen if check.in_vm]
    # Much of a cold build keeps only one CPU busy, so the other checks run beside it.
    with ThreadPoolExecutor() as pool:
        built = pool.submit(report.run, checks.build(arguments.kernel)) if in_vm else None
        for check in chosen:
            if not check.in_vm:
                report.run(check)
    if built and built.result():
        for check in in_vm:
            report.run(check)
    report.show()
    return 1 if report.total.failed else 0


sys.exit(main())
