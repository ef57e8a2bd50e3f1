#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The scripted peer against the module: DRIVER QPs, IPv6, and the device's own settings."""

from lib import ktap
from wire import device, peer
from wire.cases import extensions, guarantees
from wire.verbs import QpType

if __name__ == "__main__":
    with (
        device.cabled() as net,
        device.bench(net, QpType.DRIVER, ipv6=True, profile=False) as bench,
    ):
        ktap.run(peer.cases(bench, (*peer.SPECIFIED, guarantees, extensions)))
