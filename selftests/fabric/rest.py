#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The cases that `make test-long` runs."""

from fabric import congestion, layer2, paths
from lib import ktap

ktap.run([*paths.LONG, *congestion.LONG, *layer2.LONG])
