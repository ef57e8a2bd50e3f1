#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Devices filled to each of their limits."""

from pathlib import Path

from lib import ktap
from robust import limits

COUNTED = "domains address_handles regions windows completion_queues shared_receive_queues"
OTHERS = "queue_pairs multicast_groups_and_members deepest_queues_fill_and_complete longest_message"

# Each ring is a mapping.
Path("/proc/sys/vm/max_map_count").write_text(str(1 << 20))
ktap.run(
    [
        limits.planes,
        limits.flows_and_profiles,
        *limits.program_cases(*f"{COUNTED} {OTHERS}".split()),
    ]
)
