# SPDX-License-Identifier: GPL-2.0
"""One case's conversation with the device: its verbs on one side, its packets on the other."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from lib import ktap
from wire.checker import Checker
from wire.controls import Controls
from wire.frame import ECT0, Frame
from wire.history import Facts, Work
from wire.link import Link
from wire.packet import (
    GREETING_ID,
    Ack,
    Data,
    Echo,
    Greeting,
    GreetingFlag,
    Packet,
    connection_id,
    seal,
)
from wire.requester import Requester, pattern
from wire.responder import Responder, echo_response
from wire.serial import wrap
from wire.verbs import (
    PATIENCE,
    Access,
    Agent,
    Attributes,
    Completion,
    Outcome,
    Qp,
    QpType,
    Request,
    State,
    Wr,
    eventually,
)

MTU = 256
QUIET = 0.04
"""Seconds to wait for what must not happen."""
GREETING_WAIT = 0.2
FIRST_PORT = 50000
EPOCH = 300
"""This end's, where a case has it greet."""

# The device's memory: zeros for the peer to aim at, receive buffers, and `pattern` to send.
RECEIVES, SOURCE, END = 1 << 16, 1 << 17, 1 << 18

_IMMEDIATE = (Wr.WRITE_IMM, Wr.SEND_IMM, Wr.READ_IMM)
_ONE_PACKET = (Wr.READ, Wr.READ_IMM, Wr.FETCH_ADD, Wr.COMPARE_SWAP)
_qp_numbers = itertools.count(0x4000)


@dataclass(frozen=True)
class Bench:
    """What all cases share."""

    agent: Agent
    link: Link
    controls: Controls
    qp_type: QpType = QpType.DRIVER
    link_gbps: int | None = None
    hides_retransmissions: bool = False
    """For a device whose timers outrun a script: a case sees each FSN once."""


class Peer:
    """Every packet that the device sends is also put to the checker of section 9.2."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.agent = bench.agent
        self.configure = bench.controls.configure
        self.number = next(_qp_numbers)
        self.tags: dict[int, Qp] = {}
        self.facts = Facts(mtu=MTU, link_gbps=bench.link_gbps)
        self.checker = Checker([bench.link.remote], self.facts)
        self.transcript: list[str] = []
        self.echoes: list[Echo] = []
        """The device's echo requests, greetings among them."""
        self.answers_echoes = True
        self.connection_id = 0
        self._inbox: list[Packet] = []
        self._envelopes: dict[int, tuple[Packet, Frame]] = {}
        self._wr_ids = itertools.count(1)
        self._clock: Iterator[int] = itertools.count(1)
        self._next_receive = RECEIVES
        self.agent.store(0, b"\0", SOURCE)
        self.agent.store(SOURCE, pattern(251), (END - SOURCE) // 251)
        self.region = self.agent.register(0, END, Access.REMOTE | Access.MW_BIND)

    def connect(
        self,
        state: State = State.RTS,
        tags: Sequence[int] = (),
        shared: Sequence[int] = (),
        psns: dict[int, int] | None = None,
        kind: QpType | None = None,
        completions: int = 512,
        **attributes: Any,
    ) -> None:
        """Makes a QP with further `tags`, of which `shared` use one SRQ, and takes it to `state`.

        `psns` has initial sequence numbers by tag, for both directions.
        """
        self._cq = self.agent.call("cq", completions)[0]
        srq = self.agent.call("srq")[0] if shared else 0
        kind = QpType.DRIVER if tags else kind or self.bench.qp_type
        for tag in (0, *tags):
            source = tag << 24 | self.qp.number if tag else 0
            self.tags[tag] = Qp(self.agent, kind, self._cq, srq if tag in shared else 0, source)
        self._given_psns = dict.fromkeys(self.tags, 0) | (psns or {})
        bits = 24 if kind == QpType.RC else 32
        self._psns = {tag: wrap(psn, bits) for tag, psn in self._given_psns.items()}
        # On RC a write waits for what is before it, and a send waits only for writes.
        self._usual = Wr.SEND if kind == QpType.RC else Wr.WRITE
        self._attributes = Attributes(
            remote_qp=self.number,
            remote_address=self.bench.link.local,
            gid_index=self.agent.gid_index(self.bench.link.remote),
            **{"mtu": MTU} | attributes,
        )
        self.facts.mtu = self._attributes.mtu
        self.facts.remote_qps[self.qp.number] = self.number
        for tag, psn in self._psns.items():
            self.facts.initial_msns[self.qp.number, tag] = psn & 0xFFFF
            self.facts.posted_csns[self.qp.number, tag] = {wrap((psn >> 16) - 1)}
        self._msns = {tag: itertools.count(psn & 0xFFFF) for tag, psn in self._psns.items()}
        self.make = Requester(self.region, self.facts.mtu, self._psns)
        self.responder = Responder(self._psns)
        self.move(*(step for step in (State.INIT, State.RTR, State.RTS) if step <= state))

    @property
    def qp(self) -> Qp:
        return self.tags[0]

    def move(self, *states: State) -> None:
        for state in states:
            for tag, psn in sorted(self._given_psns.items(), reverse=True):
                step = self.tags[tag].number_for if tag else self.qp.move
                step(state, replace(self._attributes, rq_psn=psn, sq_psn=psn))
            # A device that greets does so now, and must not learn of this peer midway in a case.
            known = len(self.echoes)
            while state == State.RTR and len(self.echoes) == known and self._listen(GREETING_WAIT):
                pass

    def post(self, opcode: Wr | None = None, length: int = 4, tag: int = 0, **fields: Any) -> int:
        """Has the device start a message. Returns its identifier, which counts from 1.

        Without `opcode` it is a write or a send, whichever the device sends without waiting.
        """
        opcode = self._usual if opcode is None else opcode
        fields = {"offset": 0 if opcode in _ONE_PACKET else SOURCE} | fields
        lkey = fields.pop("lkey", self.region.lkey)
        request = Request(opcode=opcode, length=length, **fields)
        msn, wr_id = wrap(next(self._msns[tag])), next(self._wr_ids)
        immediate = request.word if opcode in _IMMEDIATE else None
        self.facts.work[self.qp.number, tag, msn] = Work(length, immediate, request.compare_add)
        packets = 1 if opcode in _ONE_PACKET else max(-(-length // self.facts.mtu), 1)
        self.responder.announce(tag, msn, packets)
        self.tags[tag].post(wr_id, lkey, request)
        return wr_id

    def post_receive(self, length: int = 4 * MTU, tag: int = 0, lkey: int | None = None) -> int:
        """Returns the buffer's offset, which is also the work request's identifier."""
        offset, self._next_receive = self._next_receive, self._next_receive + length + 64
        posted = self.facts.posted_csns[self.qp.number, tag]
        posted.add(wrap((self._psns[tag] >> 16) + len(posted) - 1))
        self.tags[tag].post_receive(offset, lkey or self.region.lkey, offset, length)
        return offset

    def completion(self) -> Completion:
        return eventually(lambda: self.agent.poll(self._cq), "a completion")

    def completed(self, wr_id: int, status: Outcome = Outcome.SUCCESS) -> Completion:
        """The next completion, which must be this one."""
        found = self.completion()
        assert (found.wr_id, found.status) == (wr_id, status), f"{found}, not {wr_id} {status!r}"
        return found

    def completion_so_far(self) -> Completion | None:
        time.sleep(QUIET)
        return self.agent.poll(self._cq)

    def no_completion(self) -> None:
        found = self.completion_so_far()
        assert found is None, f"unexpected {found}"

    def holds(self, offset: int, data: bytes) -> None:
        """The device's memory must have `data` at `offset`."""
        found = self.agent.load(offset, len(data))
        assert found == data, f"memory at {offset} holds {found.hex()}, not {data.hex()}"

    def reaches(self, state: State) -> None:
        eventually(lambda: self.qp.state == state or None, f"the QP to reach {state.name}")

    @contextmanager
    def counts(self, **increases: int) -> Iterator[None]:
        """The block must raise these counters by exactly so much, if they can be read."""
        read = self.bench.controls.counter
        start = {name: read(name) for name in increases} if read else {}
        yield
        if read:
            deadline = time.monotonic() + PATIENCE / 5
            while (found := {name: read(name) - start[name] for name in start}) != increases:
                assert time.monotonic() < deadline, f"counted {found}, not {increases}"
                time.sleep(0.01)

    def _log(self, arrow: str, packet: Packet) -> None:
        fields = vars(packet) | {"payload": len(packet.payload)}
        shown = " ".join(f"{name}={value}" for name, value in fields.items() if value)
        self.transcript.append(f"{arrow} {packet.opcode:02x} {shown}")

    def stop_clock(self) -> None:
        """Gives all further packets one timestamp, as those of a burst have."""
        self._clock = itertools.repeat(next(self._clock))

    def encode(self, packet: Packet) -> bytes:
        """Addresses and stamps `packet`, and returns it without an mCRC."""
        packet.dst_qp = packet.dst_qp or self.qp.number
        packet.src_qp = packet.src_qp or self.number
        packet.connection_id = packet.connection_id or self.connection_id
        if isinstance(packet, Data):
            packet.timestamp = next(self._clock)
        self._log("->", packet)
        return packet.encode()

    def transmit_bytes(
        self, data: bytes, port: int = FIRST_PORT, traffic_class: int = ECT0, checksum: bool = True
    ) -> None:
        link = self.bench.link
        frame = Frame(
            data=data,
            source=link.local,
            destination=link.remote,
            encapsulation=link.encapsulation,
            source_port=port,
            traffic_class=traffic_class,
        )
        self.checker.observe(len(self.transcript), frame)
        link.send(frame, checksum)

    def transmit(self, *packets: Packet, **envelope: Any) -> None:
        for packet in packets:
            own = {"port": FIRST_PORT + packet.flow} | envelope
            self.transmit_bytes(seal(self.encode(packet)), **own)

    def _listen(self, timeout: float) -> bool:
        """Takes one frame off the wire, if one comes."""
        frame = self.bench.link.receive(timeout)
        # What is left of earlier cases is addressed to other QPs.
        is_ours = frame and int.from_bytes(frame.data[4:8], "big") == self.number
        if frame and is_ours and (packet := self.checker.observe(len(self.transcript) + 1, frame)):
            self._log("<-", packet)
            self._envelopes[id(packet)] = (packet, frame)
            self._take(packet)
        return frame is not None

    def _take(self, packet: Packet) -> None:
        if isinstance(packet, Echo) and not packet.is_response:
            self.echoes.append(packet)
            if self.answers_echoes:
                self.transmit(echo_response(packet))
            return
        is_repeated = isinstance(packet, Data) and not self.responder.note(packet)
        if not (is_repeated and self.bench.hides_retransmissions):
            self._inbox.append(packet)

    def envelope(self, packet: Packet) -> Frame:
        """The frame in which one of the device's packets came."""
        return self._envelopes[id(packet)][1]

    def expect[P: Packet](self, kind: type[P], wanted: Callable[[P], object] = bool) -> P:
        """Takes the device's first packet of `kind` that is `wanted`."""
        deadline = time.monotonic() + PATIENCE
        index = 0
        while True:
            while index == len(self._inbox):
                assert time.monotonic() < deadline, f"waited in vain for {kind.__name__}"
                self._listen(deadline - time.monotonic())
            packet = self._inbox[index]
            if isinstance(packet, kind) and wanted(packet):
                del self._inbox[index]
                return packet
            index += 1

    def gather[P: Packet](self, kind: type[P], quiet: float = QUIET) -> list[P]:
        """Takes all packets of `kind` that come until the device falls quiet."""
        deadline = time.monotonic() + PATIENCE
        known, until = len(self._inbox), time.monotonic() + quiet
        while self._listen(until - time.monotonic()):
            assert time.monotonic() < deadline, "the device does not fall quiet"
            if len(self._inbox) != known:
                known, until = len(self._inbox), time.monotonic() + quiet
        found = [packet for packet in self._inbox if isinstance(packet, kind)]
        self._inbox = [packet for packet in self._inbox if not isinstance(packet, kind)]
        return found

    def silent(self, kind: type[Packet] = Packet) -> None:
        """The device must send nothing of `kind`, unless by timeout."""
        found = [p for p in self.gather(kind) if not (isinstance(p, Data) and p.timed_out)]
        assert not found, f"{len(found)} unexpected packets"

    def data(self, count: int) -> list[Data]:
        """The device's next data packets, leaving out those sent by timeout."""
        return [self.expect(Data, lambda packet: not packet.timed_out) for _ in range(count)]

    def serve(self) -> Completion:
        """Acknowledges all that comes, and answers echoes, until there is a completion."""

        def step() -> Completion | None:
            self.acknowledge(*self.gather(Data, quiet=0))
            return self.agent.poll(self._cq)

        return eventually(step, "a completion")

    def flight(self) -> list[Data]:
        """All data packets that the device can send now, which must be at least one."""
        return self.data(1) + [packet for packet in self.gather(Data) if not packet.timed_out]

    def greet(self, addresses: bytes = b"") -> Echo:
        """Greets the device, and uses the connection id from then on. Returns the reply."""
        theirs = self.echoes[0].greeting
        assert theirs, "the device has not greeted"
        own = Greeting(GreetingFlag.SEND_LAST, EPOCH, theirs.epoch, addresses=addresses)
        self.connection_id = connection_id(EPOCH, theirs.epoch)
        self.transmit(Echo(identifier=GREETING_ID, payload=own.encode()))
        return self.expect(Echo)

    def ask(self, packet: Data, **envelope: Any) -> Ack:
        """Sends `packet`, and returns the ack that it causes."""
        self.transmit(packet, **envelope)
        return self.expect(Ack, lambda ack: ack.timestamp == packet.timestamp)

    def deliver(self, *packets: Data) -> Ack:
        """Sends packets, each of which must be acknowledged. Returns the last ack."""
        for packet in packets:
            ack = self.ask(packet)
            assert ack.covers(packet.fsn), f"FSN {packet.fsn} was not acknowledged"
        return ack

    def acknowledge(self, *packets: Data, **fields: Any) -> None:
        """Acknowledges each flow up to the last of `packets` that is on it."""
        for last in {packet.flow: packet for packet in packets}.values():
            self.transmit(replace(self.responder.ack(last), **fields))


def converse(bench: Bench, case: Callable[[Peer], None]) -> None:
    """Runs a case on a new QP. If it fails, prints the packets that were exchanged."""
    peer = Peer(bench)
    try:
        case(peer)
        peer.gather(Packet, quiet=0)
        assert not peer.checker.violations, "\n".join(map(str, peer.checker.violations[:5]))
    except (AssertionError, OSError):
        for number, line in list(enumerate(peer.transcript, 1))[-40:]:
            ktap.log(f"{number:3} {line}")
        raise
    finally:
        bench.agent.call("reset")
        bench.controls.restore()
