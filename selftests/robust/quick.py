#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A little of everything. The bound on removals only tells a slow machine from a hang."""

from lib import ktap
from robust import limits, misuse, removal

REMOVALS = ("rdma_link_delete", "netns_delete", "unloading", "sigkill")

ktap.run(
    [
        *removal.cases(removal.PATIENCE, *REMOVALS),
        misuse.races,
        misuse.rings,
        misuse.packets,
        misuse.strangers,
        misuse.held_packets,
        limits.small_limits,
        limits.packet_pages,
    ]
)
