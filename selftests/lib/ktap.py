# SPDX-License-Identifier: GPL-2.0
"""Runs a test program's cases and prints their results as KTAP. See selftests/README.md."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple, NoReturn

TIERS = ("quick", "host", "long", "host-long", "pair", "counted", "debug", "soak")

EXIT_PASS = 0
EXIT_FAIL = 1
EXIT_SKIP = 4

Test = Callable[..., object]


class Case(NamedTuple):
    """A function that fails by raising. With no tier, it has that of its program."""

    name: str
    test: Test
    tier: str | None = None


class Skip(Exception):
    """Raised by a case that cannot run here, with the reason."""


_marked: dict[Test, list[Case]] = {}


def mark(tier: str, variant: str = "", /, **arguments: object) -> Callable[[Test], Test]:
    """Make a case of a function, in `tier`. Several marks make several, named NAME/VARIANT."""

    def decorate(test: Test) -> Test:
        name = f"{test.__name__.removeprefix('test_')}/{variant}".removesuffix("/")
        _marked.setdefault(test, []).insert(0, Case(name, partial(test, **arguments), tier))
        return test

    return decorate


def log(text: object) -> None:
    """Print a diagnostic."""
    for line in str(text).splitlines():
        print(f"# {line}", flush=True)


def expect(output: str, *parts: str) -> None:
    """Require that each of `parts` is in `output`."""
    assert all(part in output for part in parts), f"{parts} are not all in:\n{output}"


@contextmanager
def raises(kind: type[Exception], *parts: str) -> Iterator[None]:
    """Require that the block raises, with each of `parts` in the message."""
    try:
        yield
    except kind as error:
        expect(str(error), *parts)
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def _functions() -> Iterator[Case]:
    for name, test in vars(sys.modules["__main__"]).items():
        if name.startswith("test_") and inspect.isfunction(test):
            yield from _marked.get(test, [Case(name.removeprefix("test_"), test)])


def _run_case(number: int, case: Case, *arguments: object) -> int:
    try:
        case.test(*arguments)
    except Skip as reason:
        print(f"ok {number} {case.name} # SKIP {reason}", flush=True)
        return EXIT_SKIP
    except Exception:
        log(traceback.format_exc())
        print(f"not ok {number} {case.name}", flush=True)
        return EXIT_FAIL
    print(f"ok {number} {case.name}", flush=True)
    return EXIT_PASS


def main(
    more: Iterable[Case] = (),
    tier: str = "quick",
    fixture: AbstractContextManager[object] | None = None,
) -> NoReturn:
    """Run `more` and the program's functions named `test_*`, and exit with kselftest's status.

    Cases with no mark are in `tier`. `fixture` is entered once, and each case is given its value.
    The command line chooses cases by name, with wildcards, and $SELFTEST_TIER by tier.
    """
    cases = [case._replace(tier=case.tier or tier) for case in (*more, *_functions())]
    if unknown := {case.tier for case in cases} - {*TIERS}:
        sys.exit(f"no such tier: {unknown}")
    if sys.argv[1:] == ["--list"]:
        print(*(f"{case.tier} {case.name}" for case in cases), sep="\n")
        sys.exit(EXIT_PASS)
    patterns = sys.argv[1:] or ["*"]
    cases = [case for case in cases if any(fnmatchcase(case.name, p) for p in patterns)]
    if not cases:
        sys.exit(f"no case matches {' '.join(patterns)}")
    cases = [case for case in cases if os.environ.get("SELFTEST_TIER") in (None, case.tier)]
    print(f"KTAP version 1\n1..{len(cases)}{'' if cases else ' # SKIP other tiers'}", flush=True)
    with ExitStack() as stack:
        shared = [stack.enter_context(fixture)] if fixture and cases else []
        results = {_run_case(number, case, *shared) for number, case in enumerate(cases, 1)}
    if EXIT_FAIL in results:
        sys.exit(EXIT_FAIL)
    sys.exit(EXIT_PASS if EXIT_PASS in results else EXIT_SKIP)
