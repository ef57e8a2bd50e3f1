#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
# Packages: open-iscsi
"""iSER, SRP and RDS, each on a clean and on a lossy link."""

import os
import socket
from contextlib import ExitStack

from apps.programs import KIB, on_both_links
from apps.scsi import iser, srp
from apps.storage import in_initial_namespace
from lib import ktap
from lib.process import TIMEOUT, run
from lib.traffic import crossing

SO_RDS_TRANSPORT, RDS_TRANS_IB = 8, 0
RDS_PORT = 4000
# Around the 4 KiB of one RDS fragment.
RDS_SIZES = [1, 4 * KIB - 1, 4 * KIB, 4 * KIB + 1, 100 * KIB] * 20


def rds(net):
    """Each datagram goes to the other host and comes back."""
    run("modprobe rds_rdma")
    with in_initial_namespace(net) as hosts, ExitStack() as stack:
        a, b = (
            stack.enter_context(socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)) for _ in hosts
        )
        for end, host in zip((a, b), hosts, strict=True):
            end.setsockopt(socket.SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_IB)
            end.settimeout(TIMEOUT)
            end.bind((host.ipv4, RDS_PORT))
        with crossing(hosts, 2 * sum(RDS_SIZES)):
            for message in map(os.urandom, RDS_SIZES):
                for sender, receiver in ((a, b), (b, a)):
                    sender.sendto(message, receiver.getsockname())
                    assert receiver.recvfrom(len(message) + 1) == (message, sender.getsockname())


ktap.main(on_both_links({"iser": iser, "srp": srp, "rds": rds}), tier="long")
