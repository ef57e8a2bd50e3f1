#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Holds Documentation/conformance.rst to the tree: what it names exists, and its totals add up."""

import re
from collections import Counter
from typing import NamedTuple

from lib import TREE, ktap

PAGE = TREE / "Documentation/conformance.rst"
LEVELS = ("MUST", "Should", "may")
EXCUSES = ("Not needed", "Not provided", "Not met")

# Where tests live, and how each language declares one.
TESTS = {
    "selftests/**/*.py": r"^def test_(\w+)\(",
    "selftests/**/*.c": r"^TEST\((\w+)\)",
    "rust/*/src/**/*.rs": r"#\[test\]\s+fn (\w+)\(",
    "rust/*/tests/**/*.rs": r"#\[test\]\s+fn (\w+)\(",
}
TABLES = {
    "rust/transport/src/settings/mod.rs": r"^    \w+ (\w+): (?:Device|Profile),",
    "rust/transport/src/counters.rs": r'^    \w+ "(\w+)" "',
}
VERBS_ATTRIBUTES = {"rq_psn", "sq_psn", "rnr_retry", "retry_cnt", "timeout"}


class Row(NamedTuple):
    requirement: str
    level: str
    evidence: str

    @property
    def excuse(self):
        return next(filter(self.evidence.startswith, EXCUSES), None)


def rows():
    lines = re.findall(r"^   (\S.*) \| (.+) \| (.+)$", PAGE.read_text(), re.MULTILINE)
    return [Row(*line) for line in lines]


def literals(text):
    return re.findall(r"``(.+?)``", text)


def declared(places):
    """Each name that the patterns find, with the stem of its file."""
    return {
        (path.stem, name)
        for files, pattern in places.items()
        for path in TREE.glob(files)
        for name in re.findall(pattern, path.read_text(), re.MULTILINE)
    }


def test_every_row_is_read():
    assert len(rows()) == len(re.findall(r"^ .*\|.*\|", PAGE.read_text(), re.MULTILINE)) > 300


def test_every_row_has_a_test_or_a_reason():
    for row in rows():
        assert set(row.level.split(", ")) <= {*LEVELS, "extension"}, row
        assert row.excuse or row.evidence.startswith("``"), row
        assert row.excuse != "Not provided" or row.level.startswith("may"), row


def test_named_tests_exist():
    named = {name for row in rows() for name in literals(row.evidence)}
    departures = PAGE.read_text().partition("\nDepartures\n")[2].partition("\nRequirements\n")[0]
    cited = re.findall(r"``(\w+\.\w+)``", departures)
    assert cited
    named.update(cited)
    missing = named - {f"{stem}.{name}" for stem, name in declared(TESTS)}
    assert not missing, f"no such tests: {' '.join(sorted(missing))}"


def test_named_settings_and_counters_exist():
    named = {name for row in rows() for name in literals(row.requirement)}
    missing = named - {name for _, name in declared(TABLES)} - VERBS_ATTRIBUTES
    assert not missing, f"no such settings or counters: {' '.join(sorted(missing))}"


def test_totals_add_up():
    counts = Counter((row.level.split(", ")[0], row.excuse) for row in rows())
    for level in LEVELS:
        needless, *absent = (counts[level, excuse] for excuse in EXCUSES)
        expected = f"{counts[level, None]} +{needless} +{sum(absent)}"
        assert re.search(f"^{level} +{expected}$", PAGE.read_text(), re.MULTILINE), expected


ktap.main(tier="host")
