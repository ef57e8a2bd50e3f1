# SPDX-License-Identifier: GPL-2.0
"""The scripted peer as a receiver: builds truthful acks for the device's packets."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from wire.packet import RESPONSES, Ack, Data, Echo, Status, vector
from wire.serial import before, wrap

LAG = 20_000_000
"""Ticks taken off each echoed timestamp.

The device then sees a long and steady round trip, beside which this program's pauses are small.
"""


def _echo(packet: Data) -> int:
    return wrap(packet.timestamp - LAG, 32)


def nak(packet: Data, status: int) -> Ack:
    """An HRNR or error NAK for `packet` (table 8.5)."""
    ack = Ack(flow=packet.flow, tag=packet.tag, status=status, timestamp=_echo(packet))
    ack.cumulative, ack.max_fsn, ack.cdmsn = packet.fsn, packet.fsn, packet.msn
    return ack


def echo_response(request: Echo) -> Echo:
    """What any implementation makes of an echo request, be it a greeting or not (8.7.1)."""
    response = replace(request, type=1, connection_id=0, flows=256, ports=0)
    response.dst_qp, response.src_qp = request.src_qp, request.dst_qp
    return response


class Responder:
    def __init__(self, psns: dict[int, int]) -> None:
        self._cdmsns = {tag: wrap(psn - 1) for tag, psn in psns.items()}
        self._missing: dict[tuple[int, int], set[int]] = {}
        self._flows: dict[int, dict[int, Data]] = defaultdict(dict)

    def announce(self, tag: int, msn: int, packets: int) -> None:
        """Notes that the device is to send a message."""
        self._missing[tag, msn] = set(range(packets))

    def note(self, packet: Data) -> bool:
        """Returns whether its FSN is new."""
        is_new = packet.fsn not in self._flows[packet.flow]
        self._flows[packet.flow][packet.fsn] = packet
        return is_new

    def _cdmsn(self, tag: int) -> int:
        while self._missing.get((tag, wrap(self._cdmsns[tag] + 1))) == set():
            self._cdmsns[tag] = wrap(self._cdmsns[tag] + 1)
        return self._cdmsns[tag]

    def ack(
        self, last: Data, lost: Collection[Data] = (), refused: Collection[Data] = (), code: int = 0
    ) -> Ack:
        """Covers the flow of `last` up to it. `code` is the backoff for what is `refused`."""
        flow = self._flows[last.flow]
        rnr = {packet.fsn for packet in refused}
        holes = rnr | {packet.fsn for packet in lost}
        taken = [fsn for fsn in flow if fsn not in holes and not before(last.fsn, fsn)]
        for packet in (flow[fsn] for fsn in taken if flow[fsn].opcode not in RESPONSES):
            self._missing.get((packet.tag, packet.msn), set()).discard(packet.posn)
        # A refused FSN is never delivered, whatever a later ack covers.
        for fsn in rnr:
            flow.pop(fsn, None)
        ack = Ack(flow=last.flow, tag=last.tag, cdmsn=self._cdmsn(last.tag), timestamp=_echo(last))
        ack.cumulative = ack.max_fsn = last.fsn
        if holes:
            ack.cumulative = wrap(min(holes) - 1)
            ack.status = Status.BRNR + code if rnr else Status.SACK
            ack.payload = vector(ack.cumulative, (f for f in taken if before(ack.cumulative, f)))
            ack.payload += vector(ack.cumulative, rnr) if rnr else b""
        return ack
