#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A selection of unmodified programs, one or more of each kind."""

import catalogue

from lib import ktap

ktap.run(catalogue.cases(quick=True))
