#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The metaroce command, against real devices."""

from cli import test_config, test_doctor, test_watch
from lib import ktap

ktap.run(case for part in (test_config, test_doctor, test_watch) for case in ktap.cases(vars(part)))
