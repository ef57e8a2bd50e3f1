#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Every removal, and more of the races and the scribbling."""

from pathlib import Path

from lib import ktap
from robust import misuse, removal
from robust.support import with_effort

# An emulated debug kernel misses the goal: Documentation/security.rst has its times and profile.
EMULATED = "QEMU TCG" in Path("/proc/cpuinfo").read_text()

ktap.run(
    [
        *removal.cases(removal.PATIENCE if EMULATED else removal.GOAL),
        with_effort(10, misuse.races),
        with_effort(5, misuse.races_with_late_packets),
        with_effort(10, misuse.rings),
    ]
)
