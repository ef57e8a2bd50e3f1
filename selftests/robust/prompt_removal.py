#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Each removal under traffic within 5 seconds."""

from lib import ktap
from robust import removal

ktap.run(removal.cases(removal.GOAL))
