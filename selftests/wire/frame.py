# SPDX-License-Identifier: GPL-2.0
"""What surrounds a packet: Ethernet, IP and UDP, and the pcap files that hold them."""

import socket
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from wire.packet import UDP_PORT, is_sealed

ECT0 = 0b10
CE = 0b11

_VLAN = (0x8100, 0x88A8)
_PCAP_MAGICS = (0xA1B2C3D4, 0xA1B23C4D)
_LINK_ETHERNET = 1


class Encapsulation(Enum):
    """The values are EtherTypes."""

    IPV4 = 0x0800
    IPV6 = 0x86DD
    ETHERNET = 0x88B6
    ESUN = 0xFC0E


@dataclass(kw_only=True)
class Frame:
    """A packet with its envelope. Addresses are IP addresses, or MAC addresses at layer 2."""

    data: bytes
    source: str
    destination: str
    encapsulation: Encapsulation = Encapsulation.IPV6
    source_port: int = 0
    traffic_class: int = 0
    hop_limit: int = 64
    checksum_ok: bool | None = None
    """Whether the UDP checksum is zero or correct; None where none was seen."""

    @property
    def has_mcrc(self) -> bool:
        return self.encapsulation is not Encapsulation.ETHERNET

    @property
    def intact(self) -> bool:
        return not self.has_mcrc or is_sealed(self.data)

    @property
    def body(self) -> bytes:
        """The packet without its mCRC."""
        return self.data[:-4] if self.has_mcrc else self.data

    @property
    def filled(self) -> bool:
        """Whether the packet may have been padded to Ethernet's minimum of 60 bytes."""
        room = {Encapsulation.ETHERNET: 46, Encapsulation.ESUN: 42}.get(self.encapsulation)
        return room is not None and len(self.data) in (room, room + 2)

    @property
    def ecn(self) -> int:
        return self.traffic_class & 0b11


class CaptureError(ValueError):
    """A file is not a capture that can be checked."""


def _checksum(data: bytes) -> int:
    """The Internet checksum: 2^16 is 1 modulo 0xffff, so one division adds up the words."""
    return 0xFFFF - int.from_bytes(data + bytes(len(data) % 2), "big") % 0xFFFF


def _udp_checksum(addresses: bytes, datagram: bytes) -> int:
    pseudo_header = addresses + struct.pack("!HH", socket.IPPROTO_UDP, len(datagram))
    return _checksum(pseudo_header + datagram[:6] + datagram[8:])


def _parse_ip(kind: Encapsulation, data: bytes, port: int) -> Frame | None:
    if kind is Encapsulation.IPV4:
        first, traffic_class, fragment, hops, protocol = struct.unpack_from("!BB4xHBB", data)
        if fragment & 0x3FFF:
            return None
        family, addresses, udp = socket.AF_INET, data[12:20], data[(first & 0xF) * 4 :]
    else:
        first, protocol, hops = struct.unpack_from("!I2xBB", data)
        traffic_class = first >> 20 & 0xFF
        family, addresses, udp = socket.AF_INET6, data[8:40], data[40:]
    if protocol != socket.IPPROTO_UDP:
        return None
    source_port, destination_port, length, checksum = struct.unpack_from("!4H", udp)
    if destination_port != port:
        return None
    half = len(addresses) // 2
    return Frame(
        data=udp[8:length],
        source=socket.inet_ntop(family, addresses[:half]),
        destination=socket.inet_ntop(family, addresses[half:]),
        encapsulation=kind,
        source_port=source_port,
        traffic_class=traffic_class,
        hop_limit=hops,
        checksum_ok=checksum in (0, _udp_checksum(addresses, udp[:length])),
    )


def parse(ethernet: bytes, port: int = UDP_PORT) -> Frame | None:
    """Unwraps an Ethernet frame, or gives None if it does not hold MetaRoCE."""
    offset = 12
    while (ethertype := int.from_bytes(ethernet[offset : offset + 2], "big")) in _VLAN:
        offset += 4
    data = ethernet[offset + 2 :]
    try:
        kind = Encapsulation(ethertype)
        if kind in (Encapsulation.IPV4, Encapsulation.IPV6):
            return _parse_ip(kind, data, port)
        traffic_class = 0
        if kind is Encapsulation.ESUN:
            (header,) = struct.unpack_from("!I", data)
            traffic_class, data = (header >> 26 & 7) << 5 | header >> 24 & 3, data[4:]
    except (ValueError, struct.error):
        return None
    return Frame(
        data=data,
        source=ethernet[6:12].hex(":"),
        destination=ethernet[:6].hex(":"),
        encapsulation=kind,
        traffic_class=traffic_class,
    )


def _build_ip(frame: Frame) -> bytes:
    family = socket.AF_INET if frame.encapsulation is Encapsulation.IPV4 else socket.AF_INET6
    addresses = b"".join(socket.inet_pton(family, a) for a in (frame.source, frame.destination))
    udp = struct.pack("!4H", frame.source_port, UDP_PORT, 8 + len(frame.data), 0) + frame.data
    udp = udp[:6] + _udp_checksum(addresses, udp).to_bytes(2, "big") + udp[8:]
    if family == socket.AF_INET6:
        first = 6 << 28 | frame.traffic_class << 20
        header = struct.pack("!IHBB", first, len(udp), socket.IPPROTO_UDP, frame.hop_limit)
        return header + addresses + udp
    fields = (0x45, frame.traffic_class, 20 + len(udp), frame.hop_limit, socket.IPPROTO_UDP)
    header = struct.pack("!BBH4xBB", *fields)
    return header + _checksum(header + addresses).to_bytes(2, "big") + addresses + udp


def build(frame: Frame) -> bytes:
    """The Ethernet frame that `parse` reads as `frame`."""
    ethertype = frame.encapsulation.value.to_bytes(2, "big")
    if frame.encapsulation in (Encapsulation.IPV4, Encapsulation.IPV6):
        return bytes(12) + ethertype + _build_ip(frame)
    header = bytes.fromhex((frame.destination + frame.source).replace(":", "")) + ethertype
    if frame.encapsulation is Encapsulation.ESUN:
        header += bytes([(frame.traffic_class >> 5) << 2 | frame.ecn, 0, 0, 0])
    return header + frame.data


def read_pcap(path: Path, port: int = UDP_PORT) -> Iterator[tuple[int, Frame]]:
    """The MetaRoCE frames of a capture, each with its number in the file."""
    content = path.read_bytes()
    if len(content) < 24:
        raise CaptureError(f"{path} is not a pcap file")
    orders = [o for o in "<>" if struct.unpack_from(o + "I", content)[0] in _PCAP_MAGICS]
    if not orders:
        raise CaptureError(f"{path} is not a pcap file (convert pcapng with editcap -F pcap)")
    if struct.unpack_from(orders[0] + "I", content, 20)[0] != _LINK_ETHERNET:
        raise CaptureError(f"{path} was not captured on one Ethernet interface")
    offset, number = 24, 0
    while offset + 16 <= len(content):
        stored, length = struct.unpack_from(orders[0] + "8xII", content, offset)
        ethernet = content[offset + 16 : offset + 16 + stored]
        offset, number = offset + 16 + stored, number + 1
        if frame := parse(ethernet, port):
            if len(ethernet) < length:
                raise CaptureError(f"frame {number} of {path} is cut short (capture with -s 0)")
            yield number, frame


def write_pcap(path: Path, frames: Iterable[Frame]) -> None:
    with path.open("wb") as file:
        file.write(struct.pack("<IHH8xII", _PCAP_MAGICS[0], 2, 4, 0xFFFF, _LINK_ETHERNET))
        for number, ethernet in enumerate(map(build, frames)):
            file.write(struct.pack("<4I", 0, number, len(ethernet), len(ethernet)) + ethernet)
