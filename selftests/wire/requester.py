# SPDX-License-Identifier: GPL-2.0
"""The scripted peer as a sender: builds and numbers packets, which a case may then spoil."""

from collections import Counter
from dataclasses import replace
from typing import Any

from wire.packet import IMMEDIATES, SENDS, AtomicEth, Data, Op, Reth
from wire.serial import wrap
from wire.verbs import Region


def pattern(length: int, start: int = 0) -> bytes:
    """Bytes whose period divides no MTU, so that a misplaced packet shows."""
    period = bytes(range(1, 252))
    return (period * ((start + length) // len(period) + 1))[start : start + length]


class Requester:
    """Each packet takes the next FSN of its flow, and each request the next MSN of its tag.

    Offsets are into `region`. Further keyword arguments replace fields of the packet.
    """

    def __init__(self, region: Region, mtu: int, psns: dict[int, int]) -> None:
        self._region = region
        self._mtu = mtu
        self._fsns: Counter[int] = Counter()
        self._msns = Counter({tag: psn & 0xFFFF for tag, psn in psns.items()})
        self._csns = Counter({tag: psn >> 16 for tag, psn in psns.items()})

    @staticmethod
    def _take(counter: Counter[int], key: int) -> int:
        counter[key] += 1
        return wrap(counter[key] - 1)

    def again(self, packet: Data, **fields: Any) -> Data:
        """The same data under a new FSN."""
        fsn = self._take(self._fsns, fields.get("flow", packet.flow))
        return replace(packet, **{"fsn": fsn} | fields)

    def _request(self, packet: Data, fields: dict[str, Any]) -> Data:
        packet = replace(packet, **{"ack_request": True} | fields)
        numbers = {"msn": self._take(self._msns, packet.tag)}
        if packet.opcode in SENDS | IMMEDIATES:
            numbers["csn"] = self._take(self._csns, packet.tag)
        return self.again(packet, **numbers | fields)

    def _reth(self, offset: int, length: int) -> Reth:
        return Reth(self._region.address + offset, self._region.rkey, length)

    def send(self, payload: bytes = b"data", **fields: Any) -> Data:
        opcode = Op.SEND_IMM if "word" in fields else Op.SEND_LAST
        return self._request(Data(opcode=opcode, payload=payload), fields)

    def write(self, payload: bytes = b"data", offset: int = 0, **fields: Any) -> Data:
        opcode = Op.WRITE_IMM_LAST if "word" in fields else Op.WRITE
        reth = self._reth(offset, len(payload))
        return self._request(Data(opcode=opcode, reth=reth, payload=payload), fields)

    def read(self, length: int = 4, offset: int = 0, **fields: Any) -> Data:
        opcode = Op.READ_IMM if "word" in fields else Op.READ
        return self._request(Data(opcode=opcode, reth=self._reth(offset, length)), fields)

    def atomic(
        self, operand: int, compare: int | None = None, offset: int = 0, **fields: Any
    ) -> Data:
        """A fetch-add, or with `compare` a compare-and-swap."""
        opcode = Op.FETCH_ADD if compare is None else Op.COMPARE_SWAP
        header = AtomicEth(self._region.address + offset, self._region.rkey, operand, compare or 0)
        return self._request(Data(opcode=opcode, atomic=header), fields)

    def response(self, request: Data, value: bytes | int, **fields: Any) -> Data:
        """The response to the device's read or atomic."""
        packet = Data(opcode=Op.READ_RESPONSE, tag=request.tag, msn=request.msn, ack_request=True)
        if isinstance(value, int):
            return self.again(packet, opcode=Op.ATOMIC_RESPONSE, original=value, **fields)
        return self.again(packet, payload=value, **fields)

    def split(self, whole: Data) -> list[Data]:
        """Cuts the packet that was built last into packets of one MTU."""
        earlier: dict[int, int] = dict.fromkeys(SENDS, Op.SEND)
        earlier[Op.WRITE_IMM_LAST] = Op.WRITE_IMM
        packets = []
        for posn, start in enumerate(range(0, len(whole.payload), self._mtu)):
            packet = replace(whole, posn=posn, payload=whole.payload[start : start + self._mtu])
            if start + self._mtu < len(whole.payload):
                packet = replace(packet, opcode=earlier.get(whole.opcode, whole.opcode), word=None)
            packets.append(self.again(packet) if posn else packet)
        return packets
