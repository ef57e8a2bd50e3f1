#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
# Packages: qperf
"""qperf, and rdma_cm's multicast through mckey."""

from apps.programs import on_both_links
from apps.tools import mckey, qperf
from lib import ktap
from lib.traffic import over


def test_mckey():
    with over(None) as net:
        mckey(net)


ktap.main(on_both_links({"qperf": qperf}), tier="long")
