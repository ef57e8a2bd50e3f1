#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
# Packages: open-iscsi
"""iSER, SRP and RDS, each on a clean and on a lossy link."""

from apps import rds
from apps.programs import on_both_links
from apps.scsi import iser, srp
from apps.storage import in_initial_namespace
from lib import ktap
from lib.traffic import crossing


def echo_over_rds(net):
    """Each datagram goes to the other host and comes back."""
    with (
        in_initial_namespace(net) as (a, b),
        rds.bind(a) as at_a,
        rds.bind(b) as at_b,
        crossing((a, b), 2 * sum(rds.SIZES)),
    ):
        for message in rds.MESSAGES:
            rds.send(at_a, b, message)
            rds.expect(at_b, a, message)
            rds.send(at_b, a, message)
            rds.expect(at_a, b, message)


ktap.main(on_both_links({"iser": iser, "srp": srp, "rds": echo_over_rds}), tier="long")
