# SPDX-License-Identifier: GPL-2.0
"""The verbs of the device under test, called through wire_agent."""

import errno
import os
import select
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from ipaddress import IPv6Address
from typing import NamedTuple, Self

MEMORY_SIZE = 1 << 20
PATIENCE = 10.0
"""Seconds to wait for what must happen."""


class Access(IntFlag):
    LOCAL_WRITE = 1
    REMOTE_WRITE = 2
    REMOTE_READ = 4
    REMOTE_ATOMIC = 8
    MW_BIND = 16
    REMOTE = LOCAL_WRITE | REMOTE_WRITE | REMOTE_READ | REMOTE_ATOMIC


class QpType(IntEnum):
    RC = 2
    DRIVER = 0xFF


class State(IntEnum):
    RESET = 0
    INIT = 1
    RTR = 2
    RTS = 3
    ERROR = 6


class Wr(IntEnum):
    WRITE = 0
    WRITE_IMM = 1
    SEND = 2
    SEND_IMM = 3
    READ = 4
    COMPARE_SWAP = 5
    FETCH_ADD = 6
    SEND_INVALIDATE = 9
    READ_IMM = 11


class Wc(IntEnum):
    """A completion's opcode."""

    SEND = 0
    WRITE = 1
    READ = 2
    RECV = 128
    RECV_WRITE_IMM = 129
    RECV_READ_IMM = 135


class Outcome(IntEnum):
    """A completion's status."""

    SUCCESS = 0
    LOCAL_LENGTH = 1
    LOCAL_PROTECTION = 4
    FLUSHED = 5
    REMOTE_INVALID_REQUEST = 9
    REMOTE_ACCESS = 10
    REMOTE_OPERATION = 11
    RETRIES_EXCEEDED = 12
    RNR_RETRIES_EXCEEDED = 13


WITH_IMM = 2
WITH_INVALIDATE = 8
CQ_ERROR_EVENT = 0
QP_ERROR_EVENTS = (1, 2, 3)

_SEND_FENCE = 1
_RQ_PSN = 1 << 12
_SQ_PSN = 1 << 16
# The attributes that ibv_modify_qp(3) requires for each state, by their bits in the mask.
_REQUIRED = {
    State.INIT: (3, 4, 5),
    State.RTR: (7, 8, 12, 15, 17, 20),
    State.RTS: (9, 10, 11, 13, 16),
}


class Completion(NamedTuple):
    wr_id: int
    status: int
    opcode: int
    length: int
    qp: int
    flags: int
    word: int
    """Immediate data, or the key that was invalidated."""


class Region(NamedTuple):
    handle: int
    address: int
    lkey: int
    rkey: int


def eventually[T](probe: Callable[[], T | None], what: str) -> T:
    """The first result of `probe` that is not None."""
    deadline = time.monotonic() + PATIENCE
    while (result := probe()) is None:
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.005)
    return result


def _gid(address: str) -> tuple[int, int]:
    return divmod(int(IPv6Address(address if ":" in address else f"::ffff:{address}")), 1 << 64)


class Agent:
    """A wire_agent process. Offsets are into its memory."""

    def __init__(self, command: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._process.communicate(timeout=PATIENCE)
        finally:
            self._process.kill()

    def _request(self, command: str, numbers: Sequence[int], text: str = "") -> list[str]:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(f"{command} {' '.join(f'{n:d}' for n in numbers)}:{text}\n")
        self._process.stdin.flush()
        if not select.select([self._process.stdout], [], [], 6 * PATIENCE)[0]:
            raise TimeoutError(f"wire_agent did not answer {command}")
        status, *results = self._process.stdout.readline().split() or [str(errno.EPIPE)]
        if code := abs(int(status)):
            raise OSError(code, f"{command}: {os.strerror(code)}")
        return results

    def call(self, command: str, *numbers: int) -> list[int]:
        return [int(result) for result in self._request(command, numbers)]

    def store(self, offset: int, data: bytes, repeat: int = 1) -> None:
        self._request("store", (offset, len(data) * repeat), data.hex())

    def load(self, offset: int, length: int) -> bytes:
        return bytes.fromhex("".join(self._request("load", (offset, length))))

    def register(self, offset: int, length: int, access: Access = Access.REMOTE) -> Region:
        return Region(*self.call("mr", offset, length, access))

    def gid_index(self, address: str) -> int:
        return self.call("gid", *_gid(address))[0]

    def poll(self, cq: int) -> Completion | None:
        fields = self.call("poll", cq)
        return Completion(*fields) if fields else None

    def event(self) -> int | None:
        return next(iter(self.call("event")), None)


@dataclass(kw_only=True)
class Attributes:
    """What ibv_modify_qp is given."""

    remote_qp: int
    remote_address: str
    gid_index: int
    mtu: int = 256
    rq_psn: int = 0
    sq_psn: int = 0
    timeout: int = 20
    retry_count: int = 7
    rnr_retry: int = 7
    min_rnr_timer: int = 12
    rd_atomic: int = 16
    hop_limit: int = 64


@dataclass(frozen=True, kw_only=True)
class Request:
    """A send work request."""

    opcode: Wr
    length: int
    offset: int = 0
    fence: bool = False
    word: int = 0
    """Immediate data, or the key to invalidate."""
    address: int = 0
    rkey: int = 0
    compare_add: int = 0
    swap: int = 0


class Qp:
    """A queue pair, or with `source_qpn` a further tag of one (10.6.1)."""

    def __init__(
        self, agent: Agent, kind: QpType, cq: int, srq: int = 0, source_qpn: int = 0
    ) -> None:
        self._agent = agent
        self._handle, self.number = agent.call("qp", kind, cq, srq, source_qpn)

    def _modify(self, mask: int, state: State, to: Attributes) -> None:
        path = (to.mtu.bit_length() - 8, to.remote_qp, to.rq_psn, to.sq_psn)
        retries = (to.timeout, to.retry_count, to.rnr_retry, to.min_rnr_timer, to.rd_atomic)
        route = (to.hop_limit, to.gid_index, *_gid(to.remote_address))
        self._agent.call("modify", self._handle, mask, state, *path, *retries, *route)

    def move(self, state: State, attributes: Attributes) -> None:
        self._modify(sum(1 << bit for bit in (0, *_REQUIRED.get(state, ()))), state, attributes)

    def number_for(self, state: State, attributes: Attributes) -> None:
        """Gives a tag the sequence numbers that `state` needs, with no transition (10.3)."""
        if mask := {State.RTR: _RQ_PSN, State.RTS: _SQ_PSN}.get(state):
            self._modify(mask, state, attributes)

    @property
    def state(self) -> State:
        return State(self._agent.call("state", self._handle)[0])

    def post(self, wr_id: int, lkey: int, wr: Request) -> None:
        local = (self._handle, wr.offset, wr.length, lkey, wr_id)
        remote = (wr.word, wr.address, wr.rkey, wr.compare_add, wr.swap)
        self._agent.call("send", *local, wr.opcode, _SEND_FENCE * wr.fence, *remote)

    def post_receive(self, wr_id: int, lkey: int, offset: int, length: int) -> None:
        self._agent.call("recv", self._handle, offset, length, lkey, wr_id)

    def bind_window(self, region: Region) -> int:
        """Posts the bind of a window for remote writes, and returns its key."""
        return self._agent.call("window", self._handle, region.handle)[1]
