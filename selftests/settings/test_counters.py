#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The manual's lists of counters, checked against the source."""

import re

from lib import TREE, ktap


def test_manual_lists_every_counter():
    sources = (TREE / "rust" / name for name in ("driver/counters.rs", "transport/src/counters.rs"))
    defined = [n for s in sources for n in re.findall(r'(?m)^    \w+ c?"(\w+)"', s.read_text())]
    manual = (TREE / "Documentation/counters.rst").read_text()
    listed = re.findall(r"(?m)^([a-z0-9_]+)  +\S", manual)
    assert defined and set(listed) == set(defined), set(listed) ^ set(defined)


def test_manual_lists_what_a_queue_pair_shows():
    shown = re.findall(r'c"(\w+)"', (TREE / "rust/driver/qp/describe.rs").read_text())
    manual = (TREE / "Documentation/settings.rst").read_text()
    section = manual.partition("What a queue pair shows")[2].partition("Tracepoints")[0]
    names = re.findall(r"(?m)^``\S+(?: ``\S+)*  ", section)
    listed = re.findall(r"\w+", " ".join(names))
    assert shown and set(listed) == set(shown), set(listed) ^ set(shown)


ktap.main(tier="host")
