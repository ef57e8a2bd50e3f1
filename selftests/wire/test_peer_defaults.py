#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The scripted peer against the module as it ships: RC QPs, and no setting changed."""

from lib import ktap
from wire import device, peer
from wire.cases import defaults, extensions, greetings, guarantees, plain
from wire.verbs import QpType

# The others count retransmissions and windows, which the shipped timers change at their own pace.
specified = (module for module in peer.SPECIFIED if module not in peer.RACING)
modules = (*specified, guarantees, extensions, greetings, plain, defaults)
ktap.main(peer.cases(modules, racing=True), fixture=device.default_bench(QpType.RC))
