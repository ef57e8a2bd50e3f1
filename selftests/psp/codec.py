# SPDX-License-Identifier: GPL-2.0
"""PSP with OpenSSL's ciphers. It shares no code with the module."""

import struct
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.cmac import CMAC

from .keys import Keys

PORT = 1000
NEXT_HEADER = 253
HEADER_SIZE = 16
CIPHERS = ("aes-gcm-128", "aes-gcm-256")


class Header(NamedTuple):
    """The fields that vary."""

    version: int
    spi: int
    stream: int
    sequence: int
    crypt_offset: int = 0

    @classmethod
    def of(cls, packet: bytes) -> "Header":
        """Decode the start of a packet, whose other fields must be as the manual says."""
        next_header, length, offset, flags, *rest = struct.unpack_from("!4B3I", packet)
        assert (next_header, length, flags & ~4) == (NEXT_HEADER, 1, 1), packet[:4].hex()
        return cls(flags >> 2, rest[0], rest[1], rest[2], offset)

    def encode(self) -> bytes:
        """Its bytes."""
        fixed = (NEXT_HEADER, 1, self.crypt_offset, self.version << 2 | 1)
        return struct.pack("!4B3I", *fixed, self.spi, self.stream, self.sequence)


class Codec(Protocol):
    """An implementation of PSP that has the keys."""

    def seal(self, header: Header, payload: bytes) -> bytes:
        """The packet."""
        ...

    def open(self, packet: bytes) -> bytes:
        """The payload. It raises unless the packet is authentic."""
        ...


@dataclass
class OpenSsl:
    """A `Codec`."""

    keys: Keys

    def _cipher(self, header: Header) -> AESGCM:
        bits, key = 128 << header.version, b""
        for counter in range(1, bits // 128 + 1):
            mac = CMAC(AES(self.keys.masters[header.spi >> 31]))
            mac.update(struct.pack("!I4sII", counter, b"Pv%d" % header.version, header.spi, bits))
            key += mac.finalize()
        return AESGCM(key)

    def seal(self, header: Header, payload: bytes) -> bytes:
        """See `Codec`."""
        clear = 4 * header.crypt_offset
        start = header.encode() + payload[:clear]
        return start + self._cipher(header).encrypt(start[4:HEADER_SIZE], payload[clear:], start)

    def open(self, packet: bytes) -> bytes:
        """See `Codec`."""
        header = Header.of(packet)
        clear = HEADER_SIZE + 4 * header.crypt_offset
        text = self._cipher(header).decrypt(packet[4:HEADER_SIZE], packet[clear:], packet[:clear])
        return packet[HEADER_SIZE:clear] + text
