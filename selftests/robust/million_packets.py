#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A million mutated and replayed packets, and a flood."""

from lib import ktap
from robust import misuse, support

ktap.run([support.with_effort(100, test) for test in (misuse.packets, misuse.strangers)])
