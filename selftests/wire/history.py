# SPDX-License-Identifier: GPL-2.0
"""What the checker knows when it judges a packet: the capture so far, and facts given to it."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from wire.frame import CE, Frame
from wire.packet import (
    RESERVED_ATOMICS,
    RESPONSES,
    SEND_ENDS,
    SENDS,
    WRITES,
    Ack,
    Data,
    Echo,
    Op,
    Packet,
    Status,
    connection_id,
)
from wire.serial import Unwrapper

_UNSPECIFIED = RESERVED_ATOMICS | {Op.FLUSH}


class Work(NamedTuple):
    """A work request, as the application posted it."""

    length: int
    immediate: int | None = None
    operand: int | None = None


@dataclass(kw_only=True)
class Facts:
    """What no capture shows about the endpoint under test. Keys begin with its QP number."""

    mtu: int
    link_gbps: int | None = None
    tx_flows: int | None = None
    rx_flows: int | None = None
    ports: int | None = None
    """The set of active ports."""
    remote_qps: dict[int, int] = field(default_factory=dict)
    initial_msns: dict[tuple[int, int], int] = field(default_factory=dict)
    """The first MSN expected, by QP and tag."""
    posted_csns: dict[tuple[int, int], set[int]] = field(default_factory=dict)
    """Each CSN that was at some time the highest posted, by QP and tag."""
    work: dict[tuple[int, int, int], Work] = field(default_factory=dict)
    """By QP, tag and MSN."""
    originals: dict[tuple[int, int, int], int] = field(default_factory=dict)
    """What each atomic that arrives will find in memory, by QP, tag and MSN."""
    probes: set[tuple[int, int]] = field(default_factory=set)
    """The flows and tags that the endpoint was told to ping."""


class Message:
    """The packets seen of one message."""

    def __init__(self, first: Data) -> None:
        self.first = first
        self.opcodes: set[int] = set()
        self.posns: set[int] = set()
        self.highest = 0
        self.end: int | None = None
        """The POSN of a send's last-packet opcode."""

    def add(self, packet: Data) -> None:
        self.opcodes.add(packet.opcode)
        self.posns.add(packet.posn)
        self.highest = max(self.highest, packet.posn)
        if packet.opcode in SEND_ENDS:
            self.end = packet.posn

    def may_be_whole(self, mtu: int) -> bool:
        """A send need not mark its end, so one without gaps may be whole."""
        last = 0
        if self.first.opcode in SENDS:
            last = self.highest if self.end is None else self.end
        elif self.first.opcode in WRITES and self.first.reth:
            last = max(self.first.reth.length - 1, 0) // mtu
        return all(posn in self.posns for posn in range(last + 1))


class Messages:
    """The requests and responses that travel one way."""

    def __init__(self) -> None:
        self._msns: dict[tuple[bool, int], Unwrapper] = defaultdict(Unwrapper)
        self._messages: dict[tuple[bool, int, int], Message] = {}
        self.tags: set[int] = set()

    def add(self, packet: Data) -> None:
        stream = (packet.opcode in RESPONSES, packet.tag)
        key = (*stream, self._msns[stream].follow(packet.msn))
        self._messages.setdefault(key, Message(packet)).add(packet)
        self.tags.add(packet.tag)

    def request(self, tag: int, msn: int) -> Message | None:
        return self._messages.get((False, tag, self._msns[False, tag](msn)))


class Arrival(NamedTuple):
    packet: Data
    marked: bool


class ReceiveFlow:
    """The data that reached the endpoint on one flow, and what it has said about it."""

    def __init__(self) -> None:
        self.arrivals: list[Arrival] = []
        self.fsns = Unwrapper(0)
        self.by_fsn: dict[int, list[int]] = {}
        """Indices into `arrivals`, by extended FSN."""
        self.by_timestamp: dict[int, int] = {}
        """The index of the latest arrival with each timestamp."""
        self.una = 0
        self.undefined_opcode = False
        self.marks = 0
        self.marks_reported = 0
        self.cumulative = -1
        self.selected: set[int] = set()

    def add(self, packet: Data, marked: bool) -> None:
        self.by_fsn.setdefault(self.fsns(packet.fsn), []).append(len(self.arrivals))
        self.by_timestamp[packet.timestamp] = len(self.arrivals)
        self.arrivals.append(Arrival(packet, marked))
        self.una = max(self.una, self.fsns(packet.una))
        self.marks += marked

    def copies(self, fsn: int) -> list[Arrival]:
        return [self.arrivals[index] for index in self.by_fsn.get(self.fsns(fsn), [])]

    def news(self, ack: Ack) -> list[int]:
        """The extended FSNs that `ack` is the first to acknowledge."""
        covered = range(self.cumulative + 1, self.fsns(ack.cumulative) + 1)
        return [f for f in (*covered, *map(self.fsns, ack.selected)) if f not in self.selected]

    def acknowledge(self, ack: Ack) -> None:
        self.marks_reported += ack.ce
        if ack.is_cumulative:
            self.selected.update(map(self.fsns, ack.selected | ack.refused))
            self.cumulative = self.fsns.follow(ack.cumulative)


class Departure(NamedTuple):
    packet: Data
    source_port: int


class Greetings:
    """What the two ends of a connection have told each other."""

    def __init__(self) -> None:
        self.epochs: set[int] = set()
        self.peer_epochs: set[int] = set()
        self.returned = False

    def add(self, echo: Echo, outbound: bool) -> None:
        if not (greeting := echo.greeting):
            return
        if not echo.is_response or greeting.is_reply:
            (self.epochs if outbound else self.peer_epochs).add(greeting.epoch)
        elif not outbound and echo.error == 0:
            self.returned = True

    @property
    def connection_ids(self) -> set[int]:
        return {connection_id(own, other) for own in self.epochs for other in self.peer_epochs}

    @property
    def peer_may_greet(self) -> bool:
        """The endpoint has greeted, and the peer has not shown that it lacks the extensions."""
        return bool(self.epochs) and (bool(self.peer_epochs) or not self.returned)


class History:
    """One connection, as the endpoint under test has seen it."""

    def __init__(self) -> None:
        self.heard = False
        self.sent = Messages()
        self.received = Messages()
        self.flows: dict[int, ReceiveFlow] = defaultdict(ReceiveFlow)
        self.cdmsns: dict[int, int] = {}
        self.refused_tags: set[int] = set()
        self.hrnr_sent = False
        self.hrnr_received = False
        self.echoes: dict[int, list[Echo]] = defaultdict(list)
        self.greetings = Greetings()
        self.probes: set[int] = set()
        """The timestamps of the echo requests that came with a connection id. Acks answer them."""
        self._fsns: dict[int, Unwrapper] = defaultdict(Unwrapper)
        self._departures: dict[tuple[int, int], Departure] = {}

    def earlier(self, packet: Data) -> Departure | None:
        """The latest transmission under this packet's flow and FSN."""
        return self._departures.get((packet.flow, self._fsns[packet.flow](packet.fsn)))

    def receive(self, packet: Packet, frame: Frame) -> None:
        self.heard = True
        if isinstance(packet, Data):
            self.received.add(packet)
            self.flows[packet.flow].add(packet, frame.ecn == CE)
            self.flows[packet.flow].undefined_opcode |= packet.opcode in _UNSPECIFIED
        elif isinstance(packet, Ack):
            self.hrnr_received |= packet.kind == Status.HRNR
        elif isinstance(packet, Echo):
            self.greetings.add(packet, outbound=False)
            if not packet.is_response:
                self.echoes[packet.identifier].append(packet)
                if packet.connection_id and not packet.greeting:
                    self.probes.add(packet.timestamp)
        elif type(packet) is Packet:
            self.flows[packet.flow].undefined_opcode = True

    def send(self, packet: Packet, frame: Frame) -> None:
        if isinstance(packet, Data):
            self.sent.add(packet)
            fsn = self._fsns[packet.flow].follow(packet.fsn)
            self._departures[packet.flow, fsn] = Departure(packet, frame.source_port)
        elif isinstance(packet, Ack):
            flow = self.flows[packet.flow]
            flow.acknowledge(packet)
            self.refused_tags.update(a.packet.tag for f in packet.refused for a in flow.copies(f))
            self.hrnr_sent |= packet.kind == Status.HRNR
            if packet.is_cumulative:
                self.cdmsns[packet.tag] = packet.cdmsn
