#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A little of everything. The bound on removals only tells a slow machine from a hang."""

from lib import ktap
from robust import limits, misuse, removal

ktap.run(
    [
        *removal.cases(seconds=30),
        misuse.races,
        misuse.rings,
        misuse.packets,
        limits.cgroup,
        *limits.program_cases("keys_are_unrelated", "reads_in_flight", "address_pairs"),
    ]
)
