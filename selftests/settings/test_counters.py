#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Documentation/counters.rst, checked against the source."""

import re

from lib import TREE, ktap


def test_manual_lists_every_counter():
    sources = (TREE / "rust" / name for name in ("driver/counters.rs", "transport/src/counters.rs"))
    defined = [n for s in sources for n in re.findall(r'(?m)^    \w+ c?"(\w+)"', s.read_text())]
    manual = (TREE / "Documentation/counters.rst").read_text()
    listed = re.findall(r"(?m)^([a-z0-9_]+)  +\S", manual)
    assert defined and set(listed) == set(defined), set(listed) ^ set(defined)


ktap.main(tier="host")
