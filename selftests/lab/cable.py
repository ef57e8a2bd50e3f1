# SPDX-License-Identifier: GPL-2.0
"""The Ethernet link between two guests."""

import fcntl
import os
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from . import say

TUNSETIFF = 0x400454CA
IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x2, 0x1000, 0x4000
LARGEST_MTU = 65000
TAPS = ("tap0", "tap1")


@dataclass(frozen=True)
class Plug:
    """One end of the link: a file descriptor that QEMU inherits."""

    fd: int
    is_tap: bool

    def backend(self, name: str) -> str:
        """The value of QEMU's -netdev."""
        if self.is_tap:
            return f"tap,id={name},fd={self.fd}"
        return f"stream,id={name},server=off,addr.type=fd,addr.str={self.fd}"


def _bridged_taps() -> list[Plug]:
    """Move this thread to a new network namespace, which lasts while the taps are open."""
    os.unshare(os.CLONE_NEWNET)
    plugs = []
    commands = ["link add cable type bridge mcast_snooping 0"]
    for name in TAPS:
        fd = os.open("/dev/net/tun", os.O_RDWR)
        request = struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI | IFF_VNET_HDR)
        fcntl.ioctl(fd, TUNSETIFF, request)
        plugs.append(Plug(fd, is_tap=True))
        commands.append(f"link set {name} master cable mtu {LARGEST_MTU}")
    commands += [f"link set {name} up" for name in (*TAPS, "cable")]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
    return plugs


def cable() -> list[Plug]:
    """The two ends of a link that reaches nothing else.

    Only over taps does QEMU give virtio-net its offloads, but making them takes root.
    """
    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(_bridged_taps).result()
    except (OSError, subprocess.CalledProcessError) as error:
        say(f"the link will be slow and without offloads, for want of a bridge of taps: {error}")
        return [Plug(end.detach(), is_tap=False) for end in socket.socketpair()]
