# SPDX-License-Identifier: GPL-2.0
"""The scripted peer's end of the wire: ordinary UDP sockets, which need no privilege."""

import select
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple, Self

from wire.frame import Encapsulation, Frame

_BUFFER = 4 << 20
_SO_RCVBUFFORCE = 33


class _Family(NamedTuple):
    """Linux's socket options for one version of IP."""

    encapsulation: Encapsulation
    level: int
    traffic_class: int
    report: tuple[int, int]
    no_checksum: tuple[int, int]


_FAMILIES = {
    # IP_RECVTTL and SO_NO_CHECK
    socket.AF_INET: _Family(
        Encapsulation.IPV4,
        socket.IPPROTO_IP,
        socket.IP_TOS,
        (socket.IP_RECVTOS, 12),
        (socket.SOL_SOCKET, 11),
    ),
    # UDP_NO_CHECK6_TX
    socket.AF_INET6: _Family(
        Encapsulation.IPV6,
        socket.IPPROTO_IPV6,
        socket.IPV6_TCLASS,
        (socket.IPV6_RECVTCLASS, socket.IPV6_RECVHOPLIMIT),
        (socket.IPPROTO_UDP, 101),
    ),
}
_UDP_NO_CHECK6_RX = 102


class Link:
    """Exchanges frames between `local` and `remote`, which both listen on `port`."""

    def __init__(self, local: str, remote: str, port: int) -> None:
        # In the form in which sockets report them.
        self.local, self.remote = (str(ip_address(address)) for address in (local, remote))
        self._port = port
        self._family = socket.AF_INET6 if ":" in local else socket.AF_INET
        self._options = _FAMILIES[self._family]
        self.encapsulation = self._options.encapsulation
        self._senders: dict[int, socket.socket] = {}
        self._receiver = self._bind(port)
        for option in self._options.report:
            self._receiver.setsockopt(self._options.level, option, 1)
        self._receiver.setsockopt(socket.IPPROTO_UDP, _UDP_NO_CHECK6_RX, 1)
        self._receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER)
        with suppress(PermissionError):
            self._receiver.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for endpoint in (self._receiver, *self._senders.values()):
            endpoint.close()

    def _bind(self, port: int) -> socket.socket:
        endpoint = socket.socket(self._family, socket.SOCK_DGRAM)
        endpoint.bind((self.local, port))
        return endpoint

    def send(self, frame: Frame, checksum: bool = True) -> None:
        if frame.source_port not in self._senders:
            self._senders[frame.source_port] = self._bind(frame.source_port)
        sender = self._senders[frame.source_port]
        sender.setsockopt(self._options.level, self._options.traffic_class, frame.traffic_class)
        sender.setsockopt(*self._options.no_checksum, not checksum)
        sender.sendto(frame.data, (self.remote, self._port))

    def receive(self, timeout: float) -> Frame | None:
        if not select.select([self._receiver], [], [], max(timeout, 0))[0]:
            return None
        data, ancillary, _, (source, port, *_) = self._receiver.recvmsg(1 << 16, 256)
        fields = {kind: int.from_bytes(value, sys.byteorder) for _, kind, value in ancillary}
        traffic_class = fields.pop(self._options.traffic_class)
        (hop_limit,) = fields.values()
        return Frame(
            data=data,
            source=source,
            destination=self.local,
            encapsulation=self.encapsulation,
            source_port=port,
            traffic_class=traffic_class,
            hop_limit=hop_limit,
        )
