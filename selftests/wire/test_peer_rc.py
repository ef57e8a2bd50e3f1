#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The scripted peer against the module: RC QPs, IPv4, and settings made in a profile."""

from lib import ktap
from wire import device, peer
from wire.verbs import QpType

if __name__ == "__main__":
    with device.cabled() as net, device.bench(net, QpType.RC, ipv6=False, profile=True) as bench:
        ktap.run(peer.cases(bench))
