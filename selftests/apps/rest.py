#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Every program and link that quick.py leaves out."""

import catalogue

from lib import ktap

ktap.run(catalogue.cases(quick=False))
