# SPDX-License-Identifier: GPL-2.0
"""Runs a test program's cases and prints their results as KTAP."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import NoReturn

Test = Callable[[], object]
Case = Test | tuple[str, Test]

EXIT_PASS = 0
EXIT_FAIL = 1
EXIT_SKIP = 4


class Skip(Exception):
    """Raised by a case that cannot run here, with the reason."""


def log(text: object) -> None:
    """Print a diagnostic."""
    for line in str(text).splitlines():
        print(f"# {line}", flush=True)


def cases(namespace: dict[str, object]) -> list[Case]:
    """The functions named `test_*` in `globals()`, in order."""
    return [
        value
        for name, value in namespace.items()
        if name.startswith("test_") and inspect.isfunction(value)
    ]


def _named(case: Case) -> tuple[str, Test]:
    return case if isinstance(case, tuple) else (case.__name__.removeprefix("test_"), case)


def _run_case(number: int, name: str, test: Test) -> int:
    try:
        test()
    except Skip as reason:
        print(f"ok {number} {name} # SKIP {reason}", flush=True)
        return EXIT_SKIP
    except Exception:
        log(traceback.format_exc())
        print(f"not ok {number} {name}", flush=True)
        return EXIT_FAIL
    print(f"ok {number} {name}", flush=True)
    return EXIT_PASS


def run(all_cases: Iterable[Case]) -> NoReturn:
    """Run the cases and exit with kselftest's status.

    A case is a function or a (name, function) pair, and fails by raising. Arguments on the command
    line select cases by name, with wildcards.
    """
    patterns = sys.argv[1:] or ["*"]
    chosen = [
        (name, test)
        for name, test in map(_named, all_cases)
        if any(fnmatchcase(name, pattern) for pattern in patterns)
    ]
    if not chosen:
        sys.exit(f"no case matches {' '.join(patterns)}")
    print(f"KTAP version 1\n1..{len(chosen)}", flush=True)
    results = {_run_case(number, *case) for number, case in enumerate(chosen, 1)}
    if EXIT_FAIL in results:
        sys.exit(EXIT_FAIL)
    sys.exit(EXIT_PASS if EXIT_PASS in results else EXIT_SKIP)
