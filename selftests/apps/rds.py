# SPDX-License-Identifier: GPL-2.0
"""The kernel's Reliable Datagram Sockets over RDMA."""

import random
import socket

from lib.host import Host
from lib.process import TIMEOUT, run

from .programs import KIB

SO_RDS_TRANSPORT, RDS_TRANS_IB = 8, 0
PORT = 4000
# Around the 4 KiB of one RDS fragment.
SIZES = [1, 4 * KIB - 1, 4 * KIB, 4 * KIB + 1, 100 * KIB] * 20
MESSAGES = list(map(random.Random(0).randbytes, SIZES))


def bind(host: Host) -> socket.socket:
    """A socket on a host in the initial namespace."""
    run("modprobe rds_rdma")
    end = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
    end.setsockopt(socket.SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_IB)
    end.settimeout(TIMEOUT)
    end.bind((host.ipv4, PORT))
    return end


def send(end: socket.socket, peer: Host, message: bytes) -> None:
    """Send `message` to the socket on `peer`."""
    end.sendto(message, (peer.ipv4, PORT))


def expect(end: socket.socket, peer: Host, message: bytes) -> None:
    """Require that `message` is the next to come, and from `peer`."""
    assert end.recvfrom(len(message) + 1) == (message, (peer.ipv4, PORT))
