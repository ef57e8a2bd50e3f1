# SPDX-License-Identifier: GPL-2.0
"""Sockets that record and send IPv4 packets in a fabric, and a scripted peer that has the key."""

import os
import select
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv6Address
from typing import NamedTuple

from lib.fabric import Fabric
from lib.host import Host, Namespace

from .codec import PORT, Codec, Header

SO_RCVBUFFORCE = 33
QKEY = 0x11223344
ECHO, ECHO_REPLY, DATAGRAM, CHALLENGE, ANSWER = 0, 1, 0x8000, 0x8003, 0x8004
CONTROL_SIZE = 20


class Seen(NamedTuple):
    """A UDP datagram."""

    source: str
    port: int
    data: bytes
    # With its IP header.
    whole: bytes


class Tap:
    """Sees the UDP datagrams that reach a host."""

    def __init__(self, receiver: socket.socket) -> None:
        self._socket = receiver

    def next(self, timeout: float = 10) -> Seen:
        """The next one."""
        if not select.select([self._socket], [], [], timeout)[0]:
            raise TimeoutError("no packet came")
        whole, (source, _) = self._socket.recvfrom(1 << 16)
        return Seen(source, int.from_bytes(whole[22:24]), whole[28:], whole)

    def drain(self) -> list[Seen]:
        """All that have come."""
        seen = []
        with suppress(TimeoutError):
            while True:
                seen.append(self.next(0))
        return seen


@contextmanager
def tapping(net: Fabric, host: Host) -> Iterator[Tap]:
    """A tap on `host`. The other sends no batches, which the tap would see as one datagram."""
    other = net.a if host is net.b else net.b
    other.run(f"ethtool -K {other.netdev} tx-udp-segmentation off")
    with host.entered():
        receiver = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)
    with receiver:
        receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        yield Tap(receiver)


def send(space: Namespace, ends: tuple[str, str], *packets: bytes, port: int = PORT) -> None:
    """Send datagrams from the first address, which `space` need not have, to the second."""
    with space.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_TRANSPARENT, 1)
        sender.bind((ends[0], 0))
        for packet in packets:
            sender.sendto(packet, (ends[1], port))


def control(kind: int, body: bytes, qpn: int = 0) -> bytes:
    """A MetaRoCE control packet."""
    return struct.pack("!B3xIIH6x", 0xDF, qpn, qpn, kind) + body + bytes(-len(body) % 4)


def kind_of(packet: bytes) -> int | None:
    """The type of a control packet."""
    return int.from_bytes(packet[12:14]) if packet[0] == 0xDF else None


def datagram(qpn: int, text: str) -> bytes:
    """A UD message."""
    return control(DATAGRAM, struct.pack("!I2xH4x", QKEY, len(text)) + text.encode(), qpn)


def is_data(packet: bytes, codec: Codec) -> bool:
    """Whether an encrypted packet is anything but a challenge or an answer."""
    return kind_of(codec.open(packet)) not in (CHALLENGE, ANSWER)


class Peer:
    """Speaks to b from a's address. `tap` is on a."""

    def __init__(self, net: Fabric, tap: Tap, codec: Codec, version: int = 0, key: int = 0) -> None:
        self._net, self._tap, self._codec = net, tap, codec
        spi = key << 31 | int.from_bytes(os.urandom(3)) + 1
        self.header = Header(version, spi, stream=7, sequence=0)
        self._messages = self.header._replace(stream=8)

    def seal(self, sequence: int, payload: bytes, crypt_offset: int = 0) -> bytes:
        """A packet of its stream."""
        header = self.header._replace(sequence=sequence, crypt_offset=crypt_offset)
        return self._codec.seal(header, payload)

    def send(self, *packets: bytes) -> None:
        """Send them to b."""
        send(self._net.a, (self._net.a.ipv4, self._net.b.ipv4), *packets)

    def receive(self, kind: int) -> tuple[Header, bytes]:
        """The next control packet of that type, without its control header."""
        while True:
            source, _, packet, _ = self._tap.next()
            if source == self._net.b.ipv4 and kind_of(payload := self._codec.open(packet)) == kind:
                return Header.of(packet), payload[CONTROL_SIZE:]

    def message(self, kind: int, body: bytes) -> bytes:
        """Send a challenge or an answer, and return the packet."""
        self._messages = self._messages._replace(sequence=self._messages.sequence + 1)
        self.send(packet := self._codec.seal(self._messages, control(kind, body)))
        return packet

    def question(self) -> bytes:
        """What b's next challenge asks about this peer's stream."""
        about = describe(self.header, self._net.a.ipv4, self._net.b.ipv4)
        while (body := self.receive(CHALLENGE)[1])[16:-4] != about:
            pass
        return body[:-4]

    def confirm(self, floor: int = 0) -> bytes:
        """Answer that, and return the packet."""
        return self.message(ANSWER, self.question() + floor.to_bytes(4))


def describe(header: Header, source: str, destination: str) -> bytes:
    """A stream as a challenge names it."""
    gids = (IPv6Address(f"::ffff:{address}").packed for address in (source, destination))
    return struct.pack("!II", header.spi, header.stream) + b"".join(gids)
