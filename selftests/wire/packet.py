# SPDX-License-Identifier: GPL-2.0
"""The packet formats of chapter 8 and its extensions. Anything can be encoded, valid or not."""

import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import Any, NamedTuple, Self

from wire.serial import before, wrap

UDP_PORT = 2766
VECTOR_BYTES = 32
GREETING_ID = 0xFFFF
UNRELIABLE_TYPE = 0x8002


class Op(IntEnum):
    SEND = 0xC0
    SEND_IMM = 0xC1
    WRITE_IMM_LAST = 0xC2
    SEND_INVALIDATE = 0xC3
    SEND_LAST = 0xC4
    WRITE = 0xC6
    WRITE_IMM = 0xC7
    READ = 0xCC
    READ_IMM = 0xCD
    FLUSH = 0xCE
    READ_RESPONSE = 0xCF
    RNR_CANCEL = 0xD0
    ACK = 0xD1
    ATOMIC_RESPONSE = 0xD2
    FETCH_ADD = 0xD4
    COMPARE_SWAP = 0xD5
    RELIABLE_CONTROL = 0xDE
    CONTROL = 0xDF


SEND_ENDS = frozenset({Op.SEND_IMM, Op.SEND_INVALIDATE, Op.SEND_LAST})
SENDS = SEND_ENDS | {Op.SEND}
WRITES = frozenset({Op.WRITE, Op.WRITE_IMM, Op.WRITE_IMM_LAST})
READS = frozenset({Op.READ, Op.READ_IMM, Op.FLUSH})
"""A flush is answered like a read of no bytes."""
RESERVED_ATOMICS = frozenset({0xD3, 0xD6, 0xD7})
ATOMICS = RESERVED_ATOMICS | {Op.FETCH_ADD, Op.COMPARE_SWAP}
RESPONSES = frozenset({Op.READ_RESPONSE, Op.ATOMIC_RESPONSE})
IMMEDIATES = frozenset({Op.SEND_IMM, Op.WRITE_IMM_LAST, Op.READ_IMM})
DATA = SENDS | WRITES | READS | ATOMICS | RESPONSES | {Op.RELIABLE_CONTROL}


class Status(IntEnum):
    """An ack's status. HRNR and BRNR have a backoff code added."""

    IN_ORDER = 0x00
    SACK = 0x01
    HRNR = 0x20
    BRNR = 0x40
    FLOW_UNSUPPORTED = 0x60
    INVALID_REQUEST = 0x61
    ACCESS_ERROR = 0x62
    OPERATIONAL_ERROR = 0x63


class Malformed(ValueError):
    """The bytes are too few for the headers that their opcode calls for."""


class Reth(NamedTuple):
    address: int
    rkey: int
    length: int


class AtomicEth(NamedTuple):
    address: int
    rkey: int
    operand: int
    compare: int = 0


_BASE = struct.Struct("!BBHII")
_METH = struct.Struct("!HHBBHHHII")
_RETH = struct.Struct("!QII")
_ATOMIC = struct.Struct("!QIQQ")
_WORD = struct.Struct("!I")
_QUAD = struct.Struct("!Q")
_ACK = struct.Struct("!BBHHBBHHHHI")
_CANCEL = struct.Struct("!BBHHH")
_CONTROL = struct.Struct("!HHI")
_ECHO = struct.Struct("!BBHHH")
_UNRELIABLE = struct.Struct("!HBBIQI")
_GREETING = struct.Struct("!4sHxxIIII")
_MAGIC = b"MRG1"
_HIGH = 0xFFFF_0000


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, layout: struct.Struct) -> tuple[int, ...]:
        if len(self.rest) < layout.size:
            raise Malformed(f"{len(self.rest)} bytes left for a header of {layout.size}")
        fields = layout.unpack_from(self.rest)
        self.rest = self.rest[layout.size :]
        return fields


@dataclass(kw_only=True)
class Packet:
    """The base header. As it stands, a packet whose opcode is not defined."""

    opcode: int
    flow: int = 0
    dst_qp: int = 0
    src_qp: int = 0
    version: int = 0
    connection_id: int = 0
    """The base header's reserved byte, which two ends use once they have greeted each other."""
    reserved: bool = False
    """Decoded: some bit is set that no extension uses. To encode: set every reserved bit."""
    payload: bytes = b""

    def encode(self) -> bytes:
        """The packet without its mCRC."""
        word = self.version << 12 | self.flow
        spare = self._spare(0xFF) | self.connection_id
        return _BASE.pack(self.opcode, spare, word, self.dst_qp, self.src_qp) + self._body()

    def _spare(self, mask: int) -> int:
        return mask if self.reserved else 0

    def _body(self) -> bytes:
        return self.payload

    def _parse(self, reader: _Reader) -> None:
        self.payload = reader.rest


@dataclass(kw_only=True)
class Data(Packet):
    """A packet with a METH."""

    fsn: int = 0
    una: int = 0
    tag: int = 0
    ack_request: bool = False
    retransmitted: bool = False
    timed_out: bool = False
    solicited: bool = False
    pad: int | None = None
    """The Pad field and the bytes that it counts. None pads to four bytes."""
    posn: int = 0
    """With a connection id it has 32 bits, and the upper 16 are in the field of the rate."""
    csn: int = 0
    msn: int = 0
    rate: int = 0
    timestamp: int = 0
    reth: Reth | None = None
    atomic: AtomicEth | None = None
    word: int | None = None
    """Immediate data, or the key to invalidate."""
    original: int | None = None

    def _body(self) -> bytes:
        pad = -len(self.payload) % 4 if self.pad is None else self.pad
        flags = self.ack_request << 7 | self.retransmitted << 6 | self.timed_out << 5
        flags |= self.solicited << 4 | self._spare(0x10) | pad
        rate = self.posn & _HIGH | self.rate
        numbers = (wrap(self.posn), self.csn, self.msn, rate, self.timestamp)
        return b"".join(
            (
                _METH.pack(self.fsn, self.una, self.tag, flags, *numbers),
                _RETH.pack(*self.reth) if self.reth else b"",
                _ATOMIC.pack(*self.atomic) if self.atomic else b"",
                b"" if self.word is None else _WORD.pack(self.word),
                b"" if self.original is None else _QUAD.pack(self.original),
                self.payload,
                bytes(pad),
            )
        )

    def _parse(self, reader: _Reader) -> None:
        self.fsn, self.una, self.tag, flags, *numbers = reader.take(_METH)
        self.posn, self.csn, self.msn, self.rate, self.timestamp = numbers
        if self.connection_id:
            self.posn, self.rate = self.rate & _HIGH | self.posn, wrap(self.rate)
        self.ack_request = bool(flags & 0x80)
        self.retransmitted = bool(flags & 0x40)
        self.timed_out = bool(flags & 0x20)
        self.solicited = bool(flags & 0x10)
        self.pad = flags & 0x0F
        if self.opcode in WRITES or self.opcode in READS:
            self.reth = Reth(*reader.take(_RETH))
        if self.opcode in ATOMICS:
            self.atomic = AtomicEth(*reader.take(_ATOMIC))
        if self.opcode in IMMEDIATES or self.opcode == Op.SEND_INVALIDATE:
            (self.word,) = reader.take(_WORD)
        if self.opcode == Op.ATOMIC_RESPONSE:
            (self.original,) = reader.take(_QUAD)
        if self.pad > len(reader.rest):
            raise Malformed(f"{len(reader.rest)} bytes left for padding of {self.pad}")
        self.payload = reader.rest[: len(reader.rest) - self.pad]

    @property
    def identity(self) -> tuple[int, int, int, int]:
        """What a flow and FSN stand for (2.5)."""
        return (self.tag, self.opcode, self.msn, self.posn)


def vector(cumulative: int, fsns: Iterable[int], length: int = VECTOR_BYTES) -> bytes:
    """The bit vector that names `fsns` (8.5.9), cut to `length` bytes."""
    bits = sum(1 << wrap(fsn - cumulative - 1) for fsn in set(fsns))
    words = (bits >> shift & 0xFFFFFFFF for shift in range(0, 8 * VECTOR_BYTES, 32))
    return struct.pack("!8I", *words)[:length]


@dataclass(kw_only=True)
class Ack(Packet):
    """An ack or NAK. The payload is its bit vectors."""

    opcode: int = Op.ACK
    ce: int = 0
    tag: int = 0
    cumulative: int = 0
    max_fsn: int = 0
    status: int = Status.IN_ORDER
    cdmsn: int = 0
    ports: int = 0
    rate: int = 0
    timestamp: int = 0

    def _body(self) -> bytes:
        sequence = (self._spare(0xF0) | self.ce, self.tag, self.cumulative, self.max_fsn)
        state = (self.status, self._spare(0xFF), self.cdmsn, self.ports, self._spare(0xFFFF))
        return _ACK.pack(*sequence, *state, self.rate, self.timestamp) + self.payload

    def _parse(self, reader: _Reader) -> None:
        first, self.tag, self.cumulative, self.max_fsn, self.status, *rest = reader.take(_ACK)
        spare, self.cdmsn, self.ports, more_spare, self.rate, self.timestamp = rest
        self.ce = first & 0x0F
        self.reserved |= bool(first >> 4 or spare or more_spare)
        self.payload = reader.rest

    @property
    def kind(self) -> int:
        """The status without its backoff code."""
        group = self.status & 0xE0
        return group if group in (Status.HRNR, Status.BRNR) else self.status

    @property
    def backoff(self) -> int:
        return self.status - self.kind

    @property
    def is_cumulative(self) -> bool:
        """False where the sequence fields name an offending packet instead (table 8.5)."""
        return self.kind in (Status.IN_ORDER, Status.SACK, Status.BRNR)

    @property
    def selected(self) -> set[int]:
        """The FSNs in the SACK vector."""
        present = self.kind in (Status.SACK, Status.BRNR)
        return self._named(self.payload[:VECTOR_BYTES]) if present else set()

    @property
    def refused(self) -> set[int]:
        """The FSNs in the RNR vector."""
        return self._named(self.payload[VECTOR_BYTES:]) if self.kind == Status.BRNR else set()

    def covers(self, fsn: int) -> bool:
        """Whether this says that `fsn` was delivered."""
        return self.is_cumulative and (not before(self.cumulative, fsn) or fsn in self.selected)

    def _named(self, data: bytes) -> set[int]:
        words = struct.unpack_from("!8I", data.ljust(VECTOR_BYTES, b"\0"))
        bits = sum(word << 32 * index for index, word in enumerate(words))
        offsets = (bit for bit in range(bits.bit_length()) if bits >> bit & 1)
        return {wrap(self.cumulative + 1 + offset) for offset in offsets}


@dataclass(kw_only=True)
class RnrCancel(Packet):
    opcode: int = Op.RNR_CANCEL
    flows: int = 1
    tag: int = 0
    posted_csn: int = 0
    rate: int = 0

    def _body(self) -> bytes:
        return _CANCEL.pack(self.flows, self.tag, self.posted_csn, self._spare(0xFFFF), self.rate)

    def _parse(self, reader: _Reader) -> None:
        self.flows, self.tag, self.posted_csn, spare, self.rate = reader.take(_CANCEL)
        self.reserved |= bool(spare)


@dataclass(kw_only=True)
class Control(Packet):
    """An unreliable control packet."""

    opcode: int = Op.CONTROL
    type: int = 0
    identifier: int = 0
    timestamp: int = 0

    def _body(self) -> bytes:
        return _CONTROL.pack(self.type, self.identifier, self.timestamp) + self._message()

    def _message(self) -> bytes:
        return self.payload

    def _parse(self, reader: _Reader) -> None:
        self.type, self.identifier, self.timestamp = reader.take(_CONTROL)
        self.payload = reader.rest


class GreetingFlag(IntFlag):
    REPLY = 1
    STRICT = 2
    SEND_LAST = 4
    HAS_RECEIVE_PSN = 8
    HAS_SEND_PSN = 16


class Greeting(NamedTuple):
    """The payload of an echo by which two metaroce ends recognise each other."""

    flags: int
    epoch: int
    peer_epoch: int = 0
    receive_psn: int = 0
    send_psn: int = 0
    addresses: bytes = b""
    """Sixteen bytes each."""

    def encode(self) -> bytes:
        return _GREETING.pack(_MAGIC, *self[:-1]) + self.addresses

    @classmethod
    def parse(cls, payload: bytes) -> Self | None:
        if len(payload) < _GREETING.size or not payload.startswith(_MAGIC):
            return None
        _, *fields = _GREETING.unpack_from(payload)
        return cls._make((*fields, payload[_GREETING.size :]))

    @property
    def is_reply(self) -> bool:
        """False for a greeting that was only returned, as any echo is."""
        return bool(self.flags & GreetingFlag.REPLY)


def connection_id(epoch: int, peer_epoch: int) -> int:
    return wrap(epoch + peer_epoch, 32) % 255 + 1


@dataclass(kw_only=True)
class Echo(Control):
    """Control type 0, a request, or 1, its response."""

    tag: int = 0
    error: int = 0
    flows: int = 1
    ports: int = 0

    def _message(self) -> bytes:
        header = _ECHO.pack(self.tag, self.error, self.flows, self._spare(0xFFFF), self.ports)
        return header + self.payload

    def _parse(self, reader: _Reader) -> None:
        super()._parse(reader)
        self.tag, self.error, self.flows, spare, self.ports = reader.take(_ECHO)
        self.reserved |= bool(spare)
        self.payload = reader.rest

    @property
    def is_response(self) -> bool:
        return self.type == 1

    @property
    def greeting(self) -> Greeting | None:
        return Greeting.parse(self.payload) if self.identifier == GREETING_ID else None


class UnreliableFlag(IntFlag):
    WRITE = 1
    IMMEDIATE = 2
    INVALIDATE = 4
    SOLICITED = 8


@dataclass(kw_only=True)
class Unreliable(Packet):
    """Control type 0x8002: part of a message of an unreliable connection."""

    opcode: int = Op.CONTROL
    flags: int = 0
    pad: int | None = None
    """As for `Data`."""
    posn: int = 0
    message: int = 0
    word: int = 0
    """Immediate data, or the key to invalidate."""
    address: int = 0
    rkey: int = 0
    length: int = 0
    """Of the whole message."""

    def _body(self) -> bytes:
        pad = -len(self.payload) % 4 if self.pad is None else self.pad
        fields = (UNRELIABLE_TYPE, self.flags, pad, self.posn, self.message, self.word)
        reth = _RETH.pack(self.address, self.rkey, self.length)
        return _UNRELIABLE.pack(*fields) + reth + self.payload + bytes(pad)

    def _parse(self, reader: _Reader) -> None:
        _, self.flags, pad, self.posn, self.message, self.word = reader.take(_UNRELIABLE)
        self.address, self.rkey, self.length = reader.take(_RETH)
        self.pad = pad & 0x0F
        self.reserved |= bool(pad >> 4 or self.flags >> 4)
        if self.pad > len(reader.rest):
            raise Malformed(f"{len(reader.rest)} bytes left for padding of {self.pad}")
        self.payload = reader.rest[: len(reader.rest) - self.pad]


def _format(opcode: int, body: bytes) -> type[Packet]:
    if opcode in DATA:
        return Data
    if opcode == Op.CONTROL and body.startswith(UNRELIABLE_TYPE.to_bytes(2)):
        return Unreliable
    if opcode == Op.CONTROL:
        return Echo if body[:2] in (b"\0\0", b"\0\1") else Control
    formats: dict[int, type[Packet]] = {Op.ACK: Ack, Op.RNR_CANCEL: RnrCancel}
    return formats.get(opcode, Packet)


def decode(data: bytes) -> Packet:
    """Parses a packet whose mCRC has been taken off."""
    reader = _Reader(data)
    opcode, spare, word, dst_qp, src_qp = reader.take(_BASE)
    base: dict[str, Any] = {"flow": word & 0xFFF, "version": word >> 12, "connection_id": spare}
    packet = _format(opcode, reader.rest)(opcode=opcode, dst_qp=dst_qp, src_qp=src_qp, **base)
    packet._parse(reader)
    return packet


def seal(data: bytes) -> bytes:
    """Appends the mCRC, low byte first as in Ethernet (4.1)."""
    return data + zlib.crc32(data).to_bytes(4, "little")


def is_sealed(data: bytes) -> bool:
    return len(data) >= 4 and seal(data[:-4]) == data
