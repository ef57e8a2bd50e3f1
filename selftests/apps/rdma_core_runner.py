# SPDX-License-Identifier: GPL-2.0
"""Runs each of rdma-core's tests in a process of its own, since some can crash the interpreter.

The arguments are the directory that holds `tests`, then options of its run_tests.py. Each test
yields a line of JSON: its name, "pass", "fail" or "skip", and the reason.
"""

import importlib
import json
import os
import signal
import sys
import unittest
from collections.abc import Iterator
from typing import NoReturn

TEST_SECONDS = 120


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    """The tests of a suite and of the suites in it."""
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from flatten(member)
        else:
            yield member


def run(test: unittest.TestCase, report: int) -> NoReturn:
    """Run a test, write its line and exit."""
    signal.alarm(TEST_SECONDS)
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    problems = result.errors + result.failures
    verdict = "fail" if problems else "skip" if result.skipped else "pass"
    why = "".join(text for _, text in problems + result.skipped)
    os.write(report, f"{json.dumps([test.id(), verdict, why])}\n".encode())
    os._exit(0)


def main() -> None:
    """Load the tests once, and fork for each."""
    directory = sys.argv.pop(1)
    sys.path[:0] = [directory, f"{directory}/tests"]
    importlib.import_module("args_parser").parser.parse_args()
    suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module("tests"))
    report = os.dup(1)
    os.dup2(2, 1)
    for test in flatten(suite):
        if not (child := os.fork()):
            run(test, report)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            line = json.dumps([test.id(), "fail", f"exit status {status}"])
            os.write(report, f"{line}\n".encode())


main()
