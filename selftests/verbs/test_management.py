#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Management datagrams, on which rdma_cm depends."""

import socket
import struct
import zlib
from functools import partial

from lib import fabric, ktap
from lib.host import Host
from lib.process import wait_for

RECEIVES_OF_QP1 = 512


def datagram_to_qp1(length: int) -> bytes:
    base = struct.pack("!BxHII", 0xDF, 0, 1, 1)
    packet = base + struct.pack("!HHIIBxHI", 0x8000, 0, 0, 0x80010000, 0, length, 0) + bytes(length)
    return packet + struct.pack("<I", zlib.crc32(packet))


def has_dropped_all(host: Host) -> bool:
    return host.counters()["drop_no_receive"] > RECEIVES_OF_QP1


def test_oversized_datagrams_leave_rdma_cm_working() -> None:
    with fabric.direct() as net:
        for host, peer in (net.hosts, net.hosts[::-1]):
            with peer.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
                for _ in range(RECEIVES_OF_QP1 + 1):
                    sender.sendto(datagram_to_qp1(260), (host.ipv4, 2766))
            wait_for(partial(has_dropped_all, host), "the drops")
        net.run_pair("rping -s -a {addr} -V -C 3", "rping -c -a {peer} -V -C 3")


ktap.main()
