#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The scripted peer against the module: RC QPs, IPv4, and settings made in a profile."""

from lib import ktap
from wire import device, peer
from wire.verbs import QpType

bench = device.cabled_bench(QpType.RC, ipv6=False, profile=True)
ktap.main(peer.cases(), tier="long", fixture=bench)
