#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""200 rounds of loading, traffic and unloading must leak nothing."""

from functools import partial

from lib import ktap
from robust import removal

ktap.run([("reloading", partial(removal.reloading, 200))])
