#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The full versions: removals within 5 seconds, 200 reloads, a million packets."""

import os
from functools import partial

from lib import ktap
from robust import misuse, removal

EFFORT = os.environ.get("ROBUST_EFFORT")


def with_effort(effort: int, test: ktap.Test) -> ktap.Case:
    def run() -> None:
        os.environ["ROBUST_EFFORT"] = EFFORT or str(effort)
        test()

    return test.__name__, run


ktap.run(
    [
        *removal.cases(seconds=5),
        ("reloading", partial(removal.reloading, 200)),
        with_effort(20, misuse.races),
        with_effort(10, misuse.races_with_late_packets),
        with_effort(30, misuse.rings),
        with_effort(100, misuse.packets),
    ]
)
