#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Each removal within 5 seconds, and more of the races and the scribbling."""

from lib import ktap
from robust import misuse, removal
from robust.support import with_effort

ktap.run(
    [
        *removal.cases(seconds=5),
        with_effort(10, misuse.races),
        with_effort(5, misuse.races_with_late_packets),
        with_effort(10, misuse.rings),
    ]
)
