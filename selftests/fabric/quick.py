#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The cases that `make test` runs."""

from fabric import congestion, layer2, paths
from lib import ktap

ktap.run([*paths.QUICK, *congestion.QUICK, *layer2.QUICK])
