#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""No way of going wrong is counted as a pass."""

from lib import ktap
from runner.results import from_cargo, from_ktap


def test_ktap_cases_are_counted_once():
    output = (
        "KTAP version 1\n1..3\n  1..1\n  ok 1 in\nok 1 a\n# ok 9\nok 2 b # SKIP why\nnot ok 3 c\n"
    )
    results = from_ktap(output, 1)
    assert str(results) == "1 passed, 1 failed, 1 skipped"
    assert results.failed == ["c"]


def test_a_program_that_stops_early_fails():
    assert str(from_ktap("1..2\nok 1 a\n", 0)) == "1 passed, 1 failed"


def test_the_plans_of_a_pair_add_up():
    assert str(from_ktap("1..1\n1..1\nok 1 a\nok 1 a\n", 0)) == "2 passed, 0 failed"
    assert str(from_ktap("1..1\n1..1\nok 1 a\n", 0)) == "1 passed, 1 failed"


def test_a_silent_program_fails():
    assert str(from_ktap("", 0)) == "0 passed, 1 failed"


def test_a_kernel_report_after_the_last_case_fails():
    assert str(from_ktap("1..1\nok 1 a\n", 125)) == "1 passed, 1 failed"


def test_an_empty_plan_is_a_skip():
    assert str(from_ktap("1..0 # SKIP why\n", 4)) == "0 passed, 0 failed, 1 skipped"


def test_cargo_totals_are_summed():
    output = (
        "test result: ok. 3 passed; 0 failed; 1 ignored; 0 measured\n"
        "test wire::short ... FAILED\n"
        "test result: FAILED. 2 passed; 1 failed; 0 ignored; 0 measured\n"
    )
    assert str(from_cargo(output, 101)) == "5 passed, 1 failed, 1 skipped"


def test_cargo_that_crashes_or_runs_nothing_fails():
    assert from_cargo("test result: ok. 3 passed; 0 failed; 0 ignored\n", 101).failed
    assert from_cargo("", 0).failed


ktap.main(tier="host")
