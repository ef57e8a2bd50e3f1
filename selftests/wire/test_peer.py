#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The scripted peer against the module: DRIVER QPs, IPv6, and the device's own settings."""

from lib import ktap
from wire import device, peer
from wire.cases import extensions, greetings, guarantees, plain
from wire.verbs import QpType

bench = device.cabled_bench(QpType.DRIVER, ipv6=True, profile=False)
ktap.main(peer.cases((*peer.SPECIFIED, guarantees, extensions, greetings, plain)), fixture=bench)
